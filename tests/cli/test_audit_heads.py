"""Which heads `moorlog audit` and its like accept: cosigned ones, and those of the history seen before."""

import json
import shutil
import time
from pathlib import Path

import pytest

import moorlog
from moorlog.verify.auditor_statement import AuditorStatement
from tests.dishonest import AUDITOR, NO_QUORUM, OWNER, POLICY, WITNESS, Operator, draft
from tests.served import empty_site, site  # noqa: F401


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOORLOG_RETRY_FOR", "0s")


def publish(operator, *cosigners):
    operator.publish(Path("tiles"))
    Path("tiles/checkpoint").write_bytes(operator.head(cosigners=cosigners))


def trusting(policy, auditors=()):
    trust = moorlog.Trust.make(moorlog.Policy(policy), owner=OWNER.key, auditors=auditors)
    Path("trust").write_bytes(bytes(trust))
    return "audit", "--log", "tiles", "--trust", "trust", "--fresh"


@pytest.fixture
def operator():
    operator = Operator(int(time.time()))
    operator.seal()
    return operator


def test_a_trust_file_demands_the_quorum(operator, command):
    audit = trusting(POLICY)
    publish(operator)
    assert json.loads(command(*audit, "--json", code=1).stdout)["code"] == "no_quorum"
    publish(operator, WITNESS)
    assert "unwitnessed" not in command(*audit).stdout


def test_a_trust_file_with_no_quorum_demands_its_auditors(operator, command):
    audit = trusting(NO_QUORUM, [AuditorStatement.sign(AUDITOR)])
    publish(operator, WITNESS)
    assert json.loads(command(*audit, "--json", code=1).stdout)["code"] == "claim_missing"
    publish(operator, AUDITOR)
    command(*audit)


def test_the_result_stops_at_the_witnessed_head_and_the_replay_does_not(operator, command):
    audit = trusting(POLICY)
    witnessed = operator.head(cosigners=[WITNESS])
    publish(operator)
    Path("tiles/sealed").write_bytes(witnessed)
    operator.add(draft("a"))
    publish(operator)
    report = json.loads(command(*audit, "--json").stdout)
    assert (report["size"], report["witnessed"], report["unwitnessed_entries"]) == (4, True, 1)
    assert command(*audit).stdout.startswith("ok: the first 4 entries")
    operator.add(draft("a", state="a second first checkpoint"))
    publish(operator)
    assert json.loads(command(*audit, "--json", code=1).stdout)["code"] == "bad_entry"


@pytest.mark.parametrize("text", [POLICY, NO_QUORUM], ids=["quorum", "none"])
def test_with_a_policy_the_first_line_says_that_a_head_is_unwitnessed(operator, command, text):
    Path("policy").write_text(text)
    publish(operator)
    assert "unwitnessed" in command("audit", "--log", "tiles", "--policy", "policy", "--fresh").stdout


def grow(directory, run, count):
    with moorlog.connect(directory) as log:
        for _ in range(count):
            log.run(run).checkpoint(b"")


@pytest.mark.parametrize("fork_length", [2, 3])
@pytest.mark.parametrize("first", [["head"], ["audit", "--fresh"]], ids=["head", "audit"])
def test_a_fork_that_one_command_would_reject_is_rejected_by_all(site, log_dir, command, first, fork_length):  # noqa: F811
    where = ("--log", site.url, "--policy", log_dir / "policy")
    fork = shutil.copytree(log_dir, Path("fork").absolute())
    grow(log_dir, "a", 2)
    grow(fork, "b", fork_length)
    command(*first, *where)
    site.serve(fork)
    for words in (["head"], ["audit", "--fresh"], ["audit"]):
        assert json.loads(command(*words, *where, "--json", code=1).stdout)["code"] == "misbehaviour"
    findings = json.loads(command("doctor", site.url, "--json", code=1).stdout)["findings"]
    assert "split-view" in [finding["check"] for finding in findings if finding["status"] == "risk"]
    assert "rewritten" in command("mirror", "copy", *where, "--listen", "127.0.0.1:0", code=1).stderr


def test_a_copy_that_is_behind_is_neither_accused_nor_passed_in_silence(site, log_dir, command):  # noqa: F811
    policy = ("--policy", log_dir / "policy")
    behind = shutil.copytree(log_dir, Path("behind").absolute())
    grow(log_dir, "a", 2)
    seen = json.loads(command("audit", "--log", site.url, *policy, "--fresh", "--json").stdout)["size"]
    command("trust", *policy, "--owner", log_dir / "keys" / "owner.pub", "--out", "trust")
    site.serve(behind)

    audit = ("audit", "--log", site.url, "--fresh")
    assert json.loads(command(*audit, *policy, "--json").stdout)["uncompared_size"] == seen
    assert "could not be compared" in command(*audit, *policy).stdout
    assert "cannot be compared" in command(*audit, "--trust", "trust", code=3).stderr


@pytest.mark.parametrize("first", [["head"], ["audit", "--fresh"]], ids=["head", "audit"])
def test_a_shorter_fork_is_rejected_by_head_and_doctor(site, log_dir, command, first):  # noqa: F811
    where = ("--log", site.url, "--policy", log_dir / "policy")
    fork = shutil.copytree(log_dir, Path("fork").absolute())
    grow(log_dir, "a", 2)
    grow(fork, "b", 1)
    command(*first, *where)
    site.serve(fork)
    assert json.loads(command("head", *where, "--json", code=1).stdout)["code"] == "misbehaviour"
    findings = json.loads(command("doctor", site.url, "--json", code=1).stdout)["findings"]
    assert "split-view" in [finding["check"] for finding in findings if finding["status"] == "risk"]
