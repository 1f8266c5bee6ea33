"""A thread refunds 4.00, goes back in time, and refunds 40.00. A real auditor stands behind the case of it."""

import json
import time
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import moorlog
from moorlog.errors import VerificationError
from moorlog.runtime.langgraph import AnchoredSaver
from moorlog.verify.cases.file import CaseFile
from moorlog.witness.service.store import init_witness
from tests.dishonest import BOB, draft
from tests.records import files_holding
from tests.runtime.langgraph.graphs import THREAD, line
from tests.support import service
from tests.witness.world import reserved_url


class Refund(TypedDict, total=False):
    cents: int
    approved: bool
    paid: int


def refund_graph(saver):
    def ask(state):
        return {"approved": interrupt(f"Refund {state['cents']}?")}

    def pay(state):
        return {"paid": state["cents"]}

    payment = StateGraph(Refund).add_sequence([pay]).add_edge(START, "pay").compile()
    builder = StateGraph(Refund).add_sequence([ask, ("payment", payment)]).add_edge(START, "ask")
    return builder.compile(checkpointer=saver)


@pytest.fixture
def audited(log_dir, tmp_path):
    """The URL of a served log whose quorum is one real auditor. It writes the file `trust` too."""
    key = init_witness(tmp_path / "auditor", "auditor.example.com", audit=True)
    policy = log_dir / "policy"
    (log_key,) = moorlog.Policy.load(policy).log_keys("example.com/log")
    with reserved_url() as log_url, reserved_url() as auditor_url:
        policy.write_text(f"log {log_key} {log_url}\nwitness auditor {key} {auditor_url}\nquorum auditor\n")
        statement = moorlog.AuditorStatement.load(tmp_path / "auditor" / "auditor.statement")
        owner = moorlog.PrivateKey.load(log_dir / "keys" / "owner.key").key
        trust = moorlog.Trust.make(moorlog.Policy.load(policy), owner=owner, auditors=[statement])
        (tmp_path / "trust").write_bytes(bytes(trust))
        with (
            service("witness", "serve", tmp_path / "auditor", "--policy", policy, listen=auditor_url[7:]),
            service("serve", log_dir, "--seal-interval", "100ms", listen=log_url[7:]),
        ):
            yield log_url


@pytest.fixture
def log(request, log_dir, writer):
    """The audited log where a test asks for it, and otherwise the directory."""
    location = request.getfixturevalue("audited") if "audited" in request.fixturenames else log_dir
    with moorlog.connect(location, key=writer, policy=log_dir / "policy") as connection:
        yield connection


def test_the_second_refund_cannot_be_hidden(audited, log, log_dir, machine, command, tmp_path):
    trust = moorlog.Trust.load(tmp_path / "trust")
    saver = machine(InMemorySaver())
    graph = refund_graph(saver)
    thread = {"configurable": {"thread_id": "order-17"}}

    graph.invoke({"cents": 400}, thread)
    asked = graph.get_state(thread).config
    assert graph.invoke(Command(resume=True), thread)["paid"] == 400
    saver.flush()
    before_retry = log.case("langgraph/order-17@")
    retried_at = moorlog.verify(before_retry, trust, max_age=600).as_of + 1
    time.sleep(max(retried_at - time.time(), 0))

    assert graph.invoke(None, graph.update_state(asked, {"cents": 4000, "approved": True}, "ask"))["paid"] == 4000
    saver.flush()
    second_refund = saver.receipt(thread)
    run_ids = {tip.run_id for tip in log.runs()}
    first_run = before_retry.members[0].run_id

    # The first run's history is complete, and has no word of the retry. It says that it is only one run.
    history = log.history(first_run)
    verdict = moorlog.verify(history, trust, max_age=600, require="complete")
    assert second_refund.entry.leaf not in bytes(history)
    assert "are not covered; a case shows" in verdict.summary

    # A stranger's forks are counted, and neither spoil the case nor show in it.
    with moorlog.connect(audited, key=log_dir / "keys" / "owner.key", policy=log.policy) as owner:
        owner.grant(BOB.key, prefix="theirs/")
    source = second_refund.entry
    log.submit([draft(f"theirs/secret-{number}", signer=BOB, source=source) for number in range(10)])

    file = tmp_path / "order-17.case"
    command("langgraph", "case", "order-17", "--log", audited, "--trust", tmp_path / "trust", "--out", file)
    demands = ["--trust", tmp_path / "trust", "--group", "langgraph/order-17@", "--as-of", retried_at, "--json"]
    verdict = json.loads(command("verify", file, *demands).stdout)
    assert (verdict["outcome"], verdict["warnings"]) == ("proved", [])
    assert [gap["claim"] for gap in verdict["gaps"]] == ["content"]
    assert {"exhaustive", "branches"} <= verdict["established"].keys()
    assert {run["run_id"] for run in verdict["runs"]} == run_ids
    assert len(run_ids) >= 4
    steps = {step["entry_id"]: step for run in verdict["runs"] for step in run["checkpoints"]}
    assert retried_at < steps[second_refund.entry_id]["existed_by"] <= time.time() + 1
    assert verdict["outside_branches"] == 10
    assert b"secret-" not in file.read_bytes()

    # The case from before the retry fails, and so does the new one with the retry struck from its list.
    without_retry = CaseFile.parse(file.read_bytes())
    without_retry.runs = [run for run in without_retry.runs if run.run_id != second_refund.run_id]
    for proof, more, code in [
        (before_retry, {}, "stale"),
        (without_retry, {}, "not_linked"),
        (file, {"written_by": retried_at}, "written_late"),
    ]:
        with pytest.raises(VerificationError) as raised:
            moorlog.verify(proof, trust, as_of=retried_at, **more)
        assert raised.value.code == code


def test_a_thread_with_a_secret_is_found_only_with_it(log, log_dir, machine, command, tmp_path):
    (tmp_path / "secret").write_bytes(b"s" * 16)
    (tmp_path / "wrong").write_bytes(b"w" * 16)
    saver = machine(InMemorySaver(), prefix="shop/", secret=b"s" * 16)
    line(saver, "a").invoke({"log": []}, THREAD)
    saver.delete_thread("t")
    line(saver, "a").invoke({"log": []}, THREAD)
    saver.flush()

    file = tmp_path / "t.case"
    arguments = ["langgraph", "case", "t", "--log", log_dir, "--prefix", "shop/", "--json", "--secret"]
    assert json.loads(command(*arguments, tmp_path / "wrong", "--out", file, code=1).stdout)["code"] == "not_found"
    assert not file.exists()
    command(*arguments, tmp_path / "secret", "--out", tmp_path / "secret", code=2)
    command(*arguments, tmp_path / "secret", "--out", file)
    verdict = moorlog.verify(file, log.policy)
    assert {run.run_id for run in verdict.runs} == {tip.run_id for tip in log.runs()}
    assert {run.deleted for run in verdict.runs} == {True, False}


@pytest.mark.parametrize("secret", [None, bytes(range(32))], ids=["encoded", "hashed"])
def test_a_thread_is_proved_and_erased_by_its_own_id(secret, log_dir, command, tmp_path):
    thread_id = "zoë@example.com/1"
    records = tmp_path / "records"
    with moorlog.connect(log_dir, records=records) as log:
        saver = AnchoredSaver(InMemorySaver(), log, prefix="shop/", secret=secret)
        line(saver, "a").invoke({"log": ["MURMUR"]}, {"configurable": {"thread_id": thread_id}})
        assert log.case(saver.group(thread_id)).members

    forget = ["langgraph", "forget", thread_id, "--log", log_dir, "--records", records, "--prefix", "shop/"]
    if secret:
        command(*forget, code=1)
        (tmp_path / "secret").write_bytes(secret)
        forget += ["--secret", tmp_path / "secret"]
    command(*forget, "--dry-run")
    assert files_holding(b"MURMUR", records)
    command(*forget)
    assert not files_holding(b"MURMUR", tmp_path)
