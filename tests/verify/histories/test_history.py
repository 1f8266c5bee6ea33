"""Histories from a real log, through the library and the commands."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

import moorlog
from moorlog.errors import InputError, MoorlogError, Refused, Unavailable, VerificationError
from moorlog.log.query import histories
from moorlog.verify.histories.file import MAX_HISTORY_BYTES
from tests.saved import flipped
from tests.support import chain


@pytest.fixture
def tree(log, monkeypatch, tmp_path):
    """Run a, its fork b, and b's fork c, which is closed. Each goes on after it was forked."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOORLOG_LOG", "log")
    monkeypatch.setenv("MOORLOG_POLICY", "log/policy")
    a = log.run("a")
    receipts = [a.checkpoint({"step": step}) for step in (1, 2, 3)]
    b = log.fork(receipts[1].checkpoint_id, "b")
    b.checkpoint(b"b 1", checkpoint_id="opaque")
    b.checkpoint(b"b 2")
    log.fork("opaque", "c").checkpoint(b"c 1", status="completed")
    return log


def ids(entries):
    return [logged.entry.checkpoint.evidence.checkpoint_id for logged in entries]


def test_a_fork_carries_its_ancestry_to_the_root(tree, policy):
    history = tree.history("c")
    assert ids(history.ancestry) == ["checkpoint:a:1", "checkpoint:a:2", "opaque"]
    assert [logged.entry.kind for logged in history.grants] == ["genesis", "grant"]
    verdict = moorlog.verify(history, policy, run="c", owner="log/keys/owner.pub", state=b"c 1")
    assert set(verdict.established) == {"logged", "signed", "state", "linked", "sealed"}
    assert (verdict.forked_from, verdict.length, verdict.status) == (["opaque", "checkpoint:a:2"], 1, "completed")


def test_the_latest_and_absence_stay_small(log, writer, policy):
    log.submit(chain(writer, "long", 600))
    whole, latest, absent = log.history("long"), log.history("long", latest=True), log.history("none")
    assert (len(whole.checkpoints), ids(latest.checkpoints)) == (600, ["checkpoint:long:600"])
    assert len(bytes(absent)) < len(bytes(latest)) < 3000
    assert moorlog.verify(latest, policy, state=b"long 600").kind == "latest"
    assert moorlog.verify(absent, policy, run="none", absent=True).kind == "absence"


def test_asking_again_adds_no_seal(tree):
    assert tree.history("a").head.size == tree.history("none").head.size == tree.head().size


def test_a_reader_gets_only_what_is_sealed(tree, log_dir):
    sealed = bytes(tree.history("a"))
    tree.run("b").checkpoint(b"unsealed")
    (log_dir / "keys" / "log.key").unlink()
    with moorlog.connect(log_dir) as reader:
        assert bytes(reader.history("a")) == sealed
        with pytest.raises(Unavailable, match="covers 'checkpoint:b:2' yet"):
            reader.history("b")


def test_ancestry_outside_a_readers_prefix_is_withheld(tree):
    head = tree.history("b").head
    with tree.backend.store.snapshot() as snapshot:
        assert b'"parent_run_id":"a"' not in histories.make_history(snapshot, head, "b", True, "b")
        with pytest.raises(Refused, match="may not read"):
            histories.make_history(snapshot, head, "b", False, "b")


def test_a_history_past_the_limit_is_refused_with_advice(tree, monkeypatch):
    monkeypatch.setattr(histories, "MAX_HISTORY_BYTES", len(bytes(tree.history("a"))) - 1)
    with pytest.raises(Refused, match="ask for its latest"):
        tree.history("a")
    assert tree.history("a", latest=True).checkpoints


def test_every_changed_byte_and_every_cut_is_refused(tree, policy):
    data = bytes(tree.history("a", latest=True))
    for at in range(len(data)):
        with pytest.raises(MoorlogError):
            moorlog.verify(flipped(data, at), policy)
        with pytest.raises(InputError if at < 25 else VerificationError) as caught:
            moorlog.verify(data[:at], policy)
        assert caught.value.code == "malformed"


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.decode(errors="replace").encode(),
        lambda data: data.decode("cp437").encode("utf-16"),
    ],
    ids=["crlf", "utf-8", "powershell"],
)
def test_a_history_saved_as_text_is_named_so(tree, policy, save):
    with pytest.raises(MoorlogError, match="saved as text"):
        moorlog.verify(save(bytes(tree.history("a"))), policy)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n\r\n", b" \t\n"])
def test_white_space_after_a_history_is_ignored(tree, policy, ending):
    data = bytes(tree.history("a"))
    assert moorlog.verify(data + ending, policy).summary == moorlog.verify(data, policy).summary


def test_converted_line_ends_accuse_nobody(tree, policy):
    with pytest.raises(moorlog.VerificationError) as caught:
        moorlog.verify(bytes(tree.history("a")).replace(b"\n", b"\r\n"), policy)
    assert moorlog.outcome_of(caught.value) == "cannot_check"


def test_an_oversized_file_is_refused(tree, command):
    with Path("large").open("wb") as file:
        file.write(bytes(tree.history("a")))
        file.truncate(MAX_HISTORY_BYTES + 1)
    assert "limit" in command("verify", "large", code=2).stderr


def test_the_commands(tree, command):
    for name, arguments, length in [("a", [], 3), ("b", ["--latest"], 2), ("none", [], 0)]:
        assert json.loads(command("history", name, "--out", name, "--json", *arguments).stdout)["length"] == length
    assert (
        "has 3 checkpoints in the name of 'writer', still open" in command("verify", "a", "--require", "linked").stdout
    )
    assert "ends at 'checkpoint:b:1'" in command("verify", "b").stdout
    assert "only the run's tip" in command("verify", "b", "--require", "linked", code=1).stderr
    assert "--absent" in command("verify", "none", code=1).stderr
    assert "no run with exactly the id 'none'" in command("verify", "none", "--absent", "--run", "none").stdout
    assert "audited" in command("verify", "a", "--owner", "log/keys/owner.pub", "--require", "complete", code=1).stderr


@pytest.fixture
def states(tree, command):
    """One state named after its checkpoint, one after its digest, and one after nothing."""
    command("history", "a", "--out", "a")
    Path("states/deeper").mkdir(parents=True)
    digest = sha256(b'{"step":2}').hexdigest()
    files = [Path("states", name) for name in ("checkpoint_a_1.json", f"sha256-{digest}", "deeper/any name")]
    for step, file in enumerate(files, 1):
        file.write_bytes(f'{{\r\n "step": {step}\r\n}}'.encode("utf-8-sig"))
    Path("states/.DS_Store").write_bytes(b"\xff\0")
    Path("states/loop").symlink_to(".")
    return files


def outcomes(command, *more, code):
    report = json.loads(command("verify", "a", "--state", "states", "--json", *more, code=code).stdout)
    return list(report["states"].values()), report.get("code") or "state" in report["established"]


def test_a_directory_of_states(states, command):
    assert outcomes(command, code=0) == (["match"] * 3, True)
    states[2].unlink()
    assert outcomes(command, code=1) == (["match", "match", "missing"], "state_missing")
    assert outcomes(command, "--allow-missing", code=0) == (["match", "match", "missing"], False)
    assert (
        "`state` is not"
        in command("verify", "a", "--state", "states", "--allow-missing", "--require", "state", code=1).stderr
    )
    states[0].write_text('{"step": 2}')
    assert outcomes(command, "--allow-missing", code=1) == (["differ", "match", "missing"], "state_mismatch")


def test_salted_states_match_only_with_their_salt(log, policy, tmp_path):
    (states := tmp_path / "states").mkdir()
    (states / "one").write_bytes(b"yes")
    log.run("a").checkpoint(b"yes", salt=b"s" * 16)
    history = log.history("a")
    with pytest.raises(VerificationError, match="--salt") as caught:
        moorlog.verify(history, policy, state=states)
    assert caught.value.code == "state_missing"
    assert "state" in moorlog.verify(history, policy, state=states, salt=b"s" * 16).established
    (states / "one.salt").write_bytes(b"s" * 16)
    assert "state" in moorlog.verify(history, policy, state=states).established
