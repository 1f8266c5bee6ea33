"""A log keeps to each witness's rate. Tests of a witness that is not local only compute, and send nothing."""

import time
from contextlib import closing, contextmanager
from email.utils import formatdate
from types import SimpleNamespace

import pytest

import moorlog
from moorlog.errors import InputError, Refused, Unavailable
from moorlog.log.directory import Directory
from moorlog.log.local import LocalLog
from moorlog.tlog.head import parse_head
from moorlog.tlog.keyfile import PrivateKey
from moorlog.tlog.keys import Algorithm
from moorlog.witness.client import AddCheckpointRequest
from moorlog.witness.collect import pace as pace_module
from moorlog.witness.collect.collector import Collector
from moorlog.witness.collect.pace import Pace
from moorlog.witness.collect.rates import parse_rate, set_rate
from moorlog.witness.politeness import is_local, retry_after
from tests.support import service
from tests.witness.world import mock, until

KEYS = {name: PrivateKey.generate(name, Algorithm.ED25519_COSIGNATURE) for name in "ab"}
PUBLIC = "https://witness.example.com"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9, time=lambda: clock.now)
    monkeypatch.setattr(pace_module, "time", clock)
    return clock


@pytest.fixture
def restart(tmp_path, clock):
    return lambda url=PUBLIC: Pace(Directory(tmp_path), url, ["a"])


def refusal(status, **details):
    error = Refused("no")
    error.details.update(status=status, **details)
    return error


@contextmanager
def witness(log_dir, names="a", *, signs=None, refuse=None):
    """One server for the witnesses in `names`, which are all in the quorum. Yields the paths that it is asked for."""
    asked = []

    def answer(path, body):
        asked.append(path)
        if not body:
            return 404, b""
        state, _ = parse_head(AddCheckpointRequest.parse(body).head)
        return refuse or (200, b"".join(bytes(state.sign(KEYS[name])) for name in signs or names))

    with mock(answer) as url:
        lines = [f"log {moorlog.Policy.load(log_dir / 'policy').logs[0].key}"]
        lines += [f"witness {name} {KEYS[name].key} {url}{'/' * at}" for at, name in enumerate(names)]
        (log_dir / "policy").write_text("\n".join([*lines, f"group all all {' '.join(names)}", "quorum all\n"]))
        yield asked


def anchor(where, timeout=30, **options):
    with moorlog.connect(where, **options) as log:
        return log.run("a").checkpoint(b"state", wait="witnessed", timeout=timeout)


def why_late(where, **options):
    with pytest.raises(Unavailable) as late:
        anchor(where, 0.05, **options)
    assert late.value.code == "witness_timeout"
    return str(late.value)


def test_only_this_machine_and_private_networks_are_local():
    for host in ("127.0.0.1", "[::1]", "localhost", "w1", "10.1.2.3", "192.168.0.9", "w.cluster.local", "w.internal."):
        assert is_local(f"http://{host}:80/x")
    for host in ("witness.example.com", "localhost.example.com", "1.2.3.4", "[2600::1]", "local.example.org."):
        assert not is_local(f"https://{host}")


def test_retry_after_is_seconds_or_a_date_in_any_of_its_three_forms():
    sent = {"date": "Sun, 06 Nov 1994 08:49:37 GMT"}
    for text in ("3600", "Sun, 06 Nov 1994 09:49:37 GMT", "Sunday, 06-Nov-94 09:49:37 GMT", "Sun Nov  6 09:49:37 1994"):
        assert retry_after({**sent, "retry-after": text}) == 3600
    for text in ("", "soon", "-5", "٣", "Sun, 06 Nov 1993 09:49:37 GMT", f"Sun, 06 Nov {'9' * 30} 09:49:37 GMT"):
        assert retry_after({**sent, "retry-after": text}) == 0
    assert retry_after({"retry-after": "9" * 5000}) == 86_400
    assert 0 < retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600


def test_rates_are_read_as_requests_a_day():
    assert [parse_rate(text) for text in ("288/d", "2/h", "6/m", "1/s")] == [288, 48, 8640, 86_400]
    for text in ("288", "0/d", "-1/d", "1/w", ""):
        with pytest.raises(InputError):
            parse_rate(text)


def test_a_file_of_rates_from_a_later_release_is_refused_and_kept(log_dir):
    directory = Directory(log_dir)
    set_rate(directory, "format", 5)
    set_rate(directory, "a", 5)
    later = '{"format": "moorlog/witness-rates/v2", "a": {"burst": 3}}'
    directory.witness_rates.write_text(later)
    with pytest.raises(moorlog.Unsupported):
        set_rate(directory, "a", 6)
    assert directory.witness_rates.read_text() == later


def test_a_crash_loop_keeps_to_the_default_rate_of_a_public_witness(restart, clock):
    sent = []
    for _ in range(60):
        pace = restart()
        sent.append((pace.claim_first_look(5), pace.claim_cosignature(5), pace.claim_poll()))
        clock.now += 1
    assert [sum(kind) for kind in zip(*sent, strict=True)] == [6, 6, 1]


def test_a_store_that_is_behind_looks_however_soon(restart):
    assert restart().claim_first_look(5) and restart().claim_cosignature(9)
    assert not restart().claim_first_look(9)
    assert restart().claim_first_look(8)


@pytest.mark.parametrize(("status", "longest"), [(404, 3600), (500, 300)])
def test_pauses_double_across_restarts_until_a_success(restart, clock, status, longest):
    for failures in range(11):
        assert restart().claim_cosignature(1)
        restart().failed(refusal(status))
        assert restart().hold().seconds == min(10 * 2**failures, longest)
        clock.now += restart().hold().seconds
    restart().succeeded()
    restart().failed(refusal(status))
    assert restart().hold().seconds == 10


def test_a_pause_stops_every_request_and_is_never_shortened(restart, clock):
    restart().heed(refusal(429, retry_after=3600))
    clock.now += 600
    restart().failed(refusal(503, retry_after=1))
    pace = restart()
    assert pace.hold().seconds == 3000
    assert not (pace.claim_first_look(1) or pace.claim_cosignature(1) or pace.claim_poll())


def test_a_clock_that_is_set_back_costs_one_interval(restart, clock):
    assert restart().claim_cosignature(1)
    clock.now -= 1e6
    assert not restart().claim_cosignature(1)
    clock.now += 10
    assert restart().claim_cosignature(1)


def test_the_rate_holds_in_memory_if_its_file_cannot_be_written(restart, tmp_path):
    (tmp_path / "witness-pace").write_text("")
    pace = restart()
    assert [pace.claim_cosignature(1) for _ in range(3)] == [True, False, False]


def test_two_keys_at_one_url_take_one_request(log_dir):
    with witness(log_dir, "ab") as asked:
        assert anchor(log_dir).head.witnesses().keys() == {"a", "b"}
    assert asked.count("add-checkpoint") == 1 and len(asked) == 2
    assert not (log_dir / "witness-pace").exists()


def test_a_key_that_is_missing_from_the_answer_fails_alone(log_dir):
    with witness(log_dir, "ab", signs="a"), closing(LocalLog(log_dir)) as log, closing(Collector(log)) as collector:
        collector.start()
        collector.request_head(1)
        until(lambda: collector.standings["b"].failures)
        assert collector.standings["a"].cosigned_at and collector.standings["a"].problem is None


@pytest.mark.slow
@pytest.mark.parametrize("served", [False, True], ids=["directory", "server"])
def test_waiters_send_nothing_more_and_are_told_why(log_dir, writer, command, served):
    with witness(log_dir) as asked:
        command("witness", "rate", log_dir, "a", "1/h")
        anchor(log_dir)
        assert "24/d" in command("witness", "rate", log_dir).stdout
        if served:
            with service("serve", log_dir) as server:
                assert all("24 requests a day" in why_late(server.url, key=writer) for _ in range(3))
                assert asked.count("add-checkpoint") == 1
                command("witness", "rate", log_dir, "a", "unlimited")
                assert anchor(server.url, key=writer).head.witnessed()
        else:
            assert all("24 requests a day" in why_late(log_dir) for _ in range(3))
            assert asked.count("add-checkpoint") == 1
        command("witness", "rate", log_dir, "stranger", "1/h", code=2)


@pytest.mark.slow
@pytest.mark.parametrize("header", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"])
def test_retry_after_outlasts_a_restart_even_for_a_local_witness(log_dir, header):
    with witness(log_dir, refuse=(429, b"", {"retry-after": header})) as asked:
        with closing(LocalLog(log_dir)) as log, closing(Collector(log, 0.01)) as collector:
            collector.start()
            until(lambda: collector.standings["a"].failures)
        assert all("Retry-After" in why_late(log_dir) for _ in range(3))
    assert len(asked) == 2  # One look, and one request for a cosignature.


@pytest.mark.slow
def test_witnesses_with_different_rates_cosign_the_same_heads(log_dir):
    def answer(path, body):
        if not body:
            return 404, b""
        return 200, bytes(parse_head(AddCheckpointRequest.parse(body).head)[0].sign(KEYS[path[0]]))

    with mock(answer) as url:
        lines = "".join(f"witness {name} {key.key} {url}/{name}\n" for name, key in KEYS.items())
        policy = (log_dir / "policy").read_text().replace("quorum none", f"{lines}group both all a b\nquorum both")
        (log_dir / "policy").write_text(policy)
        set_rate(Directory(log_dir), "a", parse_rate("20/s"))
        set_rate(Directory(log_dir), "b", parse_rate("3/s"))
        with moorlog.connect(log_dir) as log:
            for _ in range(3):
                assert log.run("a").checkpoint(b"state", wait="witnessed").head.witnesses().keys() == {"a", "b"}


def test_a_date_too_large_for_any_clock_asks_for_no_pause():
    assert retry_after({"retry-after": f"Thu, 31 Dec 2026 {'9' * 400}:00:00 GMT"}) == 0
