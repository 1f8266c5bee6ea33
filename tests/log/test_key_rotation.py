import shutil

import pytest

import moorlog
from moorlog import Policy, PrivateKey, VerificationError
from moorlog.log.recovery.check import check
from moorlog.tlog.keys import Algorithm
from moorlog.witness.collect.publish_head import publish
from tests.served import empty_site, site  # noqa: F401
from tests.support import ORIGIN
from tests.witness.world import mock, nodes


def only(lines):
    return Policy(f"{lines}quorum none\n")


def test_both_keys_sign_until_the_old_one_is_retired(command, grow, log_dir, policy):
    before = grow()
    new = only(command("rotate", log_dir).stdout)
    with moorlog.connect(log_dir) as log:
        moorlog.verify(bytes(log.history("run")), new)
    during = grow()
    for trusted in (policy, new):
        moorlog.verify(bytes(during), trusted)
    assert "under way" in command("rotate", log_dir, code=2).stderr

    command("rotate", log_dir, "--retire")
    for path in log_dir.glob("keys/retired-*.key"):
        path.unlink()
    after = grow()
    with pytest.raises(VerificationError):
        moorlog.verify(bytes(after), policy)
    for receipt in (before, during, after):
        moorlog.verify(bytes(receipt), Policy.load(log_dir / "policy"))
    assert moorlog.PrivateKey.load(log_dir / "keys/log.key").key == new.logs[0].key
    assert "no rotation" in command("rotate", log_dir, "--retire", code=2).stderr
    check(log_dir)


def test_every_type_of_key_is_rotated_again_and_again(command, grow, tmp_path):
    moorlog.init(log_dir := tmp_path / "hybrid", ORIGIN, ml_dsa=True)
    for _ in range(2):
        new = only(command("rotate", log_dir).stdout)
        command("rotate", log_dir, "--retire")
        assert grow(path=log_dir).head.log_keys == new.log_keys(ORIGIN)
    assert len(new.logs) == 2


def test_a_rotation_that_crashed_before_its_commit_is_taken_up_again(command, grow, log_dir, tmp_path):
    shutil.copytree(log_dir / "data", tmp_path / "data")
    first = command("rotate", log_dir).stdout
    shutil.copytree(tmp_path / "data", log_dir / "data", dirs_exist_ok=True)
    assert "no rotation" in command("rotate", log_dir, "--retire", code=2).stderr
    assert command("rotate", log_dir).stdout == first
    assert len(grow().head.log_keys) == 2


def test_a_store_from_before_a_rotation_learns_of_it_by_catching_up(command, grow, log_dir, tmp_path):
    shutil.copytree(log_dir / "data", tmp_path / "data")
    command("rotate", log_dir)
    command("rotate", log_dir, "--retire")
    keys = grow().head.log_keys
    command("backup", log_dir, tmp_path / "saved")
    shutil.copytree(tmp_path / "data", log_dir / "data", dirs_exist_ok=True)
    command("restore", tmp_path / "saved", log_dir)
    assert grow().head.log_keys == keys


@pytest.mark.slow
def test_a_witness_goes_on_cosigning_across_a_rotation(command, grow, log_dir, tmp_path):
    with nodes(tmp_path, 1) as (witness,):
        file = log_dir / "policy"
        file.write_text(file.read_text().replace("quorum none", f"{witness.line}quorum w0"))
        witness.launch(file.read_text()).ready()
        grow()
        command("rotate", log_dir)
        grow()
        assert witness.size(ORIGIN) == 8
        assert "would stop cosigning: w0" in command("rotate", log_dir, "--retire", "--if-ready", code=2).stderr
        witness.kill()
        witness.launch(file.read_text()).ready()
        only_note = "note: a mirror or client that now rejects the log's heads needs the new line, and a restart\n"
        assert command("rotate", log_dir, "--retire", "--if-ready").stderr == only_note
        grow()
        assert witness.size(ORIGIN) == 11

        command("rotate", log_dir)
        # As in 0.1.0, a witness that lacks the key does not stop the command.
        assert "until they do: w0" in command("rotate", log_dir, "--retire").stderr
        witness.kill()
        command("rotate", log_dir)
        assert "did not say" in command("rotate", log_dir, "--retire").stderr


def test_retiring_asks_each_url_once_and_honours_its_pause(command, log_dir):
    asked = []

    def answer(path, body):
        asked.append(path)
        return 429, b"", {"Retry-After": "3600"}

    with mock(answer) as url, (log_dir / "policy").open("a", buffering=1) as policy:
        for name in ("a", "b"):
            policy.write(f"witness {name} {PrivateKey.generate(name, Algorithm.ED25519_COSIGNATURE).key} {url}\n")
        for _ in range(2):
            command("rotate", log_dir)
            assert "did not say" in command("rotate", log_dir, "--retire").stderr
    assert asked == ["add-checkpoint"]


def test_a_process_that_has_the_log_open_follows_both_steps(command, log, log_dir):
    run = log.run("run")
    run.checkpoint(b"1")
    new = only(command("rotate", log_dir).stdout)
    assert len(run.checkpoint(b"2").head.log_keys) == 2
    command("rotate", log_dir, "--retire")
    assert run.checkpoint(b"3").head.log_keys == new.log_keys(ORIGIN)
    check(log_dir)


def test_a_process_that_was_idle_through_both_steps_reads_and_writes(command, log_dir):
    with moorlog.connect(log_dir, log_key=moorlog.PrivateKey.load(log_dir / "keys/log.key")) as log:
        log.run("run").checkpoint(b"1")
        new = only(command("rotate", log_dir).stdout)
        command("rotate", log_dir, "--retire")
        assert log.head().log_keys == new.log_keys(ORIGIN)
        assert log.run("run").checkpoint(b"2").head.log_keys == new.log_keys(ORIGIN)


def test_a_head_that_was_with_the_witnesses_during_a_rotation_is_served_with_the_new_key(command, log, log_dir):
    local = log.backend
    in_flight = local.sequencer.seal()
    new = only(command("rotate", log_dir).stdout)
    publish(local, in_flight, [])
    moorlog.verify(bytes(log.history("run")), new, absent=True)


def test_the_new_key_can_be_given(command, grow, log_dir, tmp_path):
    command("keygen", "other", "--out", tmp_path / "other.key")
    assert ORIGIN in command("rotate", log_dir, "--log-key", tmp_path / "other.key", code=2).stderr
    vkey = command("keygen", ORIGIN, "--out", tmp_path / "new.key").stdout
    assert command("rotate", log_dir, "--log-key", tmp_path / "new.key").stdout == f"log {vkey}"
    assert len(grow().head.log_keys) == 2


@pytest.mark.parametrize("kind", ["policy", "trust"])
def test_a_running_client_takes_the_new_key_only_from_its_own_file(kind, command, site, tmp_path):  # noqa: F811
    def copy_from_the_log():
        policy = Policy.load(site.directory / "policy")
        trust = moorlog.Trust.make(policy, owner=site.directory / "keys/owner.pub")
        (tmp_path / "trusted").write_text(policy.text if kind == "policy" else str(trust))

    copy_from_the_log()
    with moorlog.connect(site.url, key=site.key("writer"), **{kind: tmp_path / "trusted"}) as client:
        client.run("run").checkpoint(b"1")
        command("rotate", site.directory)
        command("rotate", site.directory, "--retire")
        with pytest.raises(VerificationError, match="rotated"):
            client.head()
        copy_from_the_log()
        site.service.log.sequencer.seal()
        assert client.resume("run", b"1").checkpoint(b"2")


def test_both_steps_say_who_must_be_restarted(command, log_dir):
    assert "restart" in command("rotate", log_dir).stderr
    assert "restart" in command("rotate", log_dir, "--retire").stderr
