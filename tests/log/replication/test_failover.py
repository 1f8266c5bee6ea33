import random
import resource
import shutil
import signal
import threading
import time
from contextlib import ExitStack

import msgspec
import pytest
from obstore.store import S3Store

import moorlog
from moorlog.log.recovery.check import check
from moorlog.storage.object_store import Bucket
from tests.support import ORIGIN, chain, cli, service
from tests.witness.world import nodes, until, web
from tools.ledger import Ledger

pytestmark = pytest.mark.peers


@pytest.fixture
def serve(bucket, log_dir, tmp_path):
    """Start a server on the log's directory or, given a name, on a new one that has only the policy and keys."""
    with ExitStack() as servers:

        def start(name="log", takeover="1s"):
            if not (tmp_path / name).exists():
                shutil.copytree(tmp_path / "kit", tmp_path / name)
            flags = ["--bucket", bucket, "--takeover", takeover, "--seal-interval", "100ms"]
            server = servers.enter_context(service("serve", tmp_path / name, *flags, stderr=None))
            server.path = tmp_path / name
            return server

        shutil.copytree(log_dir / "keys", tmp_path / "kit/keys")
        shutil.copy(log_dir / "policy", tmp_path / "kit")
        yield start


def leads(server):
    return web.get(f"{server.url}/healthz").status_code == 200


def ledger_of(log_dir, *servers):
    ledger = Ledger(log_dir)
    ledger.urls = [server.url for server in servers]
    return ledger


def settle(ledger, bucket, tmp_path):
    """The bucket alone must hold all that was ever handed out."""
    cli("restore", bucket, tmp_path / "judge", "--policy", tmp_path / "kit/policy")
    ledger.settle(tmp_path / "judge")
    assert ledger.receipts


def plain_client(bucket):
    """Return a client for what moorlog never does to a bucket. The fixture has set its endpoint and keys."""
    return S3Store.from_url(bucket, client_options={"allow_http": True})


def test_the_writer_is_killed_under_load_and_its_disk_deleted(serve, log, log_dir, writer, bucket, tmp_path):
    log.submit(chain(writer, "before the bucket", 600))
    log.close()
    ledger = ledger_of(log_dir, server := serve())
    with ledger.load():
        for name in ("second", "third"):
            ledger.wait_for_service()
            server.kill()
            server.wait()
            shutil.rmtree(server.path)
            ledger.urls = [(server := serve(name)).url]
        ledger.wait_for_service()
    settle(ledger, bucket, tmp_path)
    ledger.settle(server.path)
    check(server.path)


def test_a_paused_writer_is_replaced_and_wakes_as_a_standby(serve, log_dir, bucket, tmp_path):
    servers = [serve(), serve("second")]
    ledger = ledger_of(log_dir, *servers)
    with ledger.load():
        for _ in range(2):
            ledger.wait_for_service()
            paused = until(lambda: next(filter(leads, servers), None))
            paused.send_signal(signal.SIGSTOP)
            until(lambda: leads(servers[servers[0] is paused]))  # noqa: B023
            ledger.wait_for_service()
            paused.send_signal(signal.SIGCONT)
            until(lambda: sum(map(leads, servers)) == 1)
    settle(ledger, bucket, tmp_path)
    for server in servers:
        with moorlog.connect(server.path) as local, moorlog.connect(tmp_path / "judge") as judge:
            until(lambda: local.head().size >= judge.head().size)
            local.head(since=judge.head())
        check(server.path)


def test_writers_that_keep_deposing_each_other_make_one_history(
    serve, relay, point_at, log_dir, bucket, tmp_path, capfd
):
    chance = random.Random(1)
    relay.on_head = lambda body, forward: time.sleep(chance.random() ** 3 / 5) or forward()
    point_at(relay.url)
    servers = [serve(name, takeover="30ms") for name in ("log", "second")]
    ledger = ledger_of(log_dir, *servers)
    said = []
    with ledger.load():
        until(lambda: said.append(capfd.readouterr().err) or "".join(said).count("has taken over") > 10)
        servers[1].kill()
        ledger.wait_for_service()
    settle(ledger, bucket, tmp_path)


@pytest.mark.parametrize("then_away", [False, True])
def test_the_answer_to_a_conditional_write_is_lost(serve, relay, point_at, log_dir, writer, then_away):
    point_at(relay.url)
    server = serve()
    entry, next_entry = chain(writer, "run", 2)
    lost = []

    def lose(body, forward):
        answer = forward()
        if entry.leaf in body and not lost:
            lost.append(answer[0])
            relay.away = then_away
            return None
        return answer

    relay.on_head = lose
    first = web.post(f"{server.url}/add", content=entry.leaf)
    assert lost == [200] and first.status_code == (503 if then_away else 200)
    relay.away = False
    with moorlog.connect(server.url, policy=log_dir / "policy", retry_for=60) as log:
        assert [result.duplicate for result in log.submit([entry, next_entry])] == [True, False]
    check(log_dir)


def test_a_write_that_lands_late_cannot_replace_a_later_one(serve, relay, point_at, writer, bucket, tmp_path):
    point_at(relay.url)
    server = serve()
    (late,) = chain(writer, "late", 1)
    (other,) = chain(writer, "other", 1)
    held = []
    relay.on_head = lambda body, forward: held.append(forward) if late.leaf in body else forward()
    assert web.post(f"{server.url}/add", content=late.leaf).status_code == 503
    until(lambda: web.post(f"{server.url}/add", content=other.leaf).status_code == 200)
    assert {forward()[0] for forward in held} == {412}
    cli("restore", bucket, tmp_path / "judge", "--policy", tmp_path / "kit/policy")
    with moorlog.connect(tmp_path / "judge") as judge:
        assert [tip.run_id for tip in judge.runs()] == ["other"]


def test_the_bucket_is_away_for_a_while(serve, relay, point_at, log_dir, bucket, tmp_path):
    point_at(relay.url)
    servers = [serve(), serve("second")]
    ledger = ledger_of(log_dir, *servers)
    with ledger.load():
        ledger.wait_for_service()
        relay.away = True
        failures = ledger.failures
        until(lambda: ledger.failures > failures + 100 and not any(map(leads, servers)))
        assert all(web.get(f"{server.url}/checkpoint").status_code == 200 for server in servers)
        relay.away = False
        ledger.wait_for_service()
    until(lambda: any(map(leads, servers)))
    settle(ledger, bucket, tmp_path)


def test_nothing_of_a_commit_is_seen_before_the_bucket_has_it(serve, relay, point_at, log_dir, writer, tmp_path):
    point_at(relay.url)
    (entry,) = chain(writer, "run", 1)
    arrived = threading.Event()
    go_on = threading.Event()

    def hold(body, forward):
        if entry.leaf in body:
            arrived.set()
            go_on.wait(60)
        return forward()

    with nodes(tmp_path, 1) as (witness,), ExitStack() as stack:
        policy = (log_dir / "policy").read_text().replace("quorum none", f"{witness.line}quorum w0")
        (log_dir / "policy").write_text(policy)
        witness.launch(policy).ready()
        server = serve()
        relay.on_head = hold
        local = stack.enter_context(moorlog.connect(log_dir))
        until(lambda: web.get(f"{server.url}/checkpoint").status_code == 200)
        adding = threading.Thread(target=web.post, args=[f"{server.url}/add"], kwargs={"content": entry.leaf})
        adding.start()
        assert arrived.wait(60)
        routes = ["tile/0/000.p/5", "tile/entries/000.p/5", "v1/receipt?index=4", "v1/run?run=run"]
        try:
            assert {web.get(f"{server.url}/{route}").status_code for route in routes} == {404}
            assert web.get(f"{server.url}/v1/head").text.split("\n")[1] == "4" == str(witness.size(ORIGIN))
            assert local.head().size == 4 and adding.is_alive()
        finally:
            go_on.set()
            adding.join()
        until(lambda: witness.size(ORIGIN) == 7)
        assert {web.get(f"{server.url}/{route}").status_code for route in routes} == {200}


def test_standing_by_is_not_logged_as_an_error(serve, writer, capfd):
    serve(takeover="1m")
    standby = serve("standby", takeover="1m")
    assert web.get(f"{standby.url}/healthz").json()["code"] == "standby"
    log = moorlog.connect(standby.url, key=writer, policy=standby.path / "policy", retry_for=0)
    with log, pytest.raises(moorlog.Unavailable):
        log.run("run").checkpoint(b"state")
    lines = [line for line in capfd.readouterr().err.splitlines() if "standing by" in line]
    assert {msgspec.json.decode(line)["level"] for line in lines} == {"info"}, lines


def test_a_client_with_several_urls_follows_the_writer(serve, log_dir, writer):
    first = serve(takeover="1m")
    second = serve("second", takeover="1m")
    with moorlog.connect([second.url, first.url], key=writer, policy=log_dir / "policy", retry_for=30) as log:
        run = log.run("run")
        run.checkpoint(b"one")
        first.terminate()  # A clean stop hands over at once.
        first.wait()
        assert run.checkpoint(b"two").checkpoint_id == "checkpoint:run:2"
        assert len(log.history("run").checkpoints) == 2


def test_a_log_on_a_bucket_signs_in_no_other_way(serve, command, log_dir, bucket, tmp_path):
    server = serve()
    anchor = ["anchor", log_dir / "policy", "--run", "run", "--log"]
    assert "commits through the bucket" in command(*anchor, log_dir, code=2).stderr
    command("backup", log_dir, tmp_path / "saved", "--keys")
    command("restore", tmp_path / "saved", tmp_path / "restored")
    command("restore", bucket, tmp_path / "kit")
    for path in (tmp_path / "restored", tmp_path / "kit"):
        assert "commits through the bucket" in command(*anchor, path, code=2).stderr
    server.terminate()
    server.wait()

    def refusal(path, url, code):
        return cli("serve", path, "--listen=127.0.0.1:0", *(["--bucket", url] if url else []), code=code).stderr

    assert "commits through the bucket" in refusal(log_dir, None, 2)
    assert "two buckets" in refusal(log_dir, f"{bucket}-other", 2)
    moorlog.init(tmp_path / "twin", ORIGIN)
    assert "not this log's" in refusal(tmp_path / "twin", bucket, 1)
    assert "does not exist" in refusal(tmp_path / "twin", "s3://absent/log", 3)
    (log_dir / "bucket").unlink()
    command(*anchor, log_dir)
    assert "fewer than this store" in refusal(log_dir, bucket, 3)
    plain_client(bucket).delete("head")
    assert "has lost this log's head" in refusal(log_dir, bucket, 3)


def test_a_bucket_is_published_audited_and_mirrored(serve, command, log_dir, writer, bucket, tmp_path):
    server = serve()
    trust = ["--policy", log_dir / "policy"]
    with moorlog.connect(server.url, policy=log_dir / "policy") as log:
        for run in ("a", "b"):
            log.submit(chain(writer, run, 300))
            command("publish", log_dir, bucket)
            assert "obey the rules" in command("audit", "--log", bucket, *trust).stdout
    assert Bucket(bucket).get("tile/0/001") and not list(plain_client(bucket).list("tile/0/001.p"))
    with service("mirror", tmp_path / "mirror", "--log", bucket, *trust) as mirror:
        command("history", "b", "--log", mirror.url, *trust, "--out", tmp_path / "b.history")
    assert "b" in command("verify", tmp_path / "b.history", *trust).stdout


def test_a_commit_that_reached_the_bucket_and_not_the_disk_is_taken_up(serve, log_dir, writer):
    server = serve()
    entries = [entry.leaf for entry in chain(writer, "run", 500)]
    usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, ((log_dir / "data/data.mdb").stat().st_size, usual[1]))
    assert web.post(f"{server.url}/add-batch", content=msgspec.msgpack.encode(entries)).status_code == 503
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)
    until(lambda: web.get(f"{server.url}/v1/receipt?checkpoint=checkpoint:run:500").status_code == 200)
    check(log_dir)


def test_the_logs_key_is_rotated_while_a_writer_and_a_standby_run(serve, command, log_dir, writer, bucket):
    leader = serve(takeover="3s")
    standby = serve("standby", takeover="3s")
    urls = [leader.url, standby.url]
    with moorlog.connect(urls, key=writer, policy=log_dir / "policy", retry_for=60) as log:
        run = log.run("run")
        run.checkpoint(b"before")
        new_key = command("rotate", leader.path).stdout.split()[1]
        shutil.copy(leader.path / "keys/log-next.key", standby.path / "keys")
        command("rotate", standby.path)
        assert len(run.checkpoint(b"during").head.signatures) == 2
        for server in (leader, standby):
            command("rotate", server.path, "--retire")
        run.checkpoint(b"after")
        leader.terminate()
        leader.wait()
        assert [str(key) for key in run.checkpoint(b"from the standby").head.log_keys] == [new_key]
    check(standby.path)
