"""An anchored graph does what a bare one does, and the log takes its shape."""

import asyncio
import inspect
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import moorlog
from moorlog.runtime.langgraph import AnchoredSaver
from moorlog.runtime.outbox import Outbox
from tests.runtime.langgraph.graphs import THREAD, Delta, Plain, anchors, line, say


def values(graph, config=THREAD):
    """Not `next`: LangGraph lets a later step change a join's barrier while its checkpoint waits to be stored."""
    return [it.values for it in graph.get_state_history(config)]


def travel(graph, durability):
    """Interrupts, answers, a replay, edits of the past and a second turn."""
    results = [graph.invoke({"log": ["in"]}, THREAD, durability=durability)]
    asked = graph.get_state(THREAD).config
    results.append(graph.invoke(Command(resume="yes"), THREAD, durability=durability))
    results.append(graph.invoke(Command(resume="no"), asked, durability=durability))
    results.append(graph.invoke(None, asked, durability=durability))
    results.append(graph.invoke(Command(resume="maybe", update={"log": ["too"]}), THREAD, durability=durability))
    results.append(graph.invoke(None, graph.update_state(asked, {"log": ["edit"]}, "ask"), durability=durability))
    graph.update_state(asked, None, "__copy__")
    results.append(graph.invoke({"log": ["again"]}, THREAD, durability=durability))
    return [result["log"] for result in results], values(graph)


@pytest.mark.parametrize("durability", ["async", "sync", "exit"])
@pytest.mark.parametrize("state", [Plain, Delta])
def test_a_graph_gives_what_it_gives_unwrapped_and_another_machine_verifies_it(inner, machine, state, durability):
    nodes = (("z", "y", "x"), line(None, "deep", state=state), "ask", "c")
    expected = travel(line(inner, *nodes, state=state), durability)
    inner.delete_thread("t")
    saver = machine(inner)
    assert travel(line(saver, *nodes, state=state), durability) == expected
    saver.flush()
    elsewhere = machine(inner)
    assert values(line(elsewhere, *nodes, state=state)) == expected[1]
    assert len(list(elsewhere.list(None))) == len(list(inner.list(None)))


def test_one_line_anchors_each_checkpoint_in_one_run_and_closing_the_log_delivers(log_dir, policy):
    inner = InMemorySaver()
    with moorlog.connect(log_dir) as log:
        line(AnchoredSaver(inner, log), "a", "b").invoke({"log": []}, THREAD)
    ids = sorted(it.checkpoint["id"] for it in inner.list(THREAD))
    with moorlog.connect(log_dir) as log:
        run = [it.entry.checkpoint.evidence.checkpoint_id for it in log.checkpoints(f"langgraph/t@1/{ids[0]}")]
        assert run == [f"langgraph/t@1/{it}" for it in ids] and len(run) == 4
        assert "logged" in moorlog.verify(AnchoredSaver(inner, log).receipt(THREAD), policy).established


def test_a_second_child_is_a_fork_and_a_subgraph_is_a_child_run(sqlite, machine, log):
    saver = machine(sqlite)
    graph = line(saver, "a", line(None, "deep"), "c")
    graph.invoke({"log": []}, THREAD, durability="sync")
    past = next(it for it in graph.get_state_history(THREAD) if it.next == ("node1",)).config
    edited = graph.update_state(past, {"log": ["edit"]})
    saver.flush()
    (fork,) = [body for body in anchors(log) if body.fork]
    assert fork.evidence.fork_of.endswith(past["configurable"]["checkpoint_id"])
    assert fork.evidence.checkpoint_id.endswith(edited["configurable"]["checkpoint_id"])
    (child,) = [body for body in anchors(log) if body.computation]
    assert "/node1:" in child.evidence.parent_run_id and child.computation.inputs == (fork.fork.source,)


def test_each_answer_is_anchored_though_the_next_overwrites_it(sqlite, machine, log):
    saver = machine(sqlite)
    graph = line(saver, lambda state: {"log": [interrupt(1), interrupt(2), interrupt(3)]})
    graph.invoke({"log": []}, THREAD)
    asked, digests = graph.get_state(THREAD).config, []
    for answer in "abc":
        digests.append(saver.receipt(asked).evidence.state_digest)
        result = graph.invoke(Command(resume=answer), THREAD)
    digests.append(saver.receipt(asked).evidence.state_digest)
    assert result["log"] == ["a", "b", "c"] and len(set(digests)) == 4
    assert set(digests[1:]) <= {body.evidence.state_digest for body in anchors(log, changes=True)}


def test_machines_take_turns_on_a_thread_without_forking_it(inner, machine, log):
    savers = [machine(inner), machine(inner)]
    for turn, message in enumerate([{"log": []}, Command(resume="1"), {"log": []}, Command(resume="2")]):
        result = line(savers[turn % 2], ("p", "ask"), "c").invoke(message, THREAD)
        savers[turn % 2].flush()
    assert result["log"] == ["1", "p", "c", "2", "p", "c"]
    assert len({body.evidence.parent_run_id for body in anchors(log)}) == 1
    assert len(list(machine(inner).list(THREAD))) == len(anchors(log))


def test_a_deleted_thread_closes_its_runs_and_its_id_starts_afresh(inner, machine, log):
    first, second = machine(inner), machine(inner)
    line(first, line(None, "deep"), "ask").invoke({"log": ["old"]}, THREAD)
    first.flush()
    second.delete_thread("t")
    second.flush()
    assert len(list(log.runs())) >= 2 and {tip.status for tip in log.runs()} == {"completed"}
    assert line(first, "a").invoke({"log": ["new"]}, THREAD) == {"log": ["new", "a"]}
    first.flush()
    assert {tip.run_id[:13] for tip in log.runs() if not tip.status} == {"langgraph/t@2"}
    assert line(second, "a").get_state(THREAD).values == {"log": ["new", "a"]}


def test_a_secret_keeps_thread_ids_and_node_names_out_of_the_log(sqlite, machine, log, audit, tmp_path):
    (tmp_path / "secret").write_bytes(b"s" * 32)
    saver = machine(sqlite, secret=b"s" * 32, prefix="app/")
    line(saver, line(None, "a")).invoke({"log": []}, {"configurable": {"thread_id": "ada@example.com"}})
    saver.flush()
    logged = b"".join(bytes(it.entry) for it in log.entries())
    assert b"ada@" not in logged and b"ada%" not in logged and b"node0" not in logged and b'"app/#' in logged
    assert audit("--secret", tmp_path / "secret", "--prefix", "app/") == []
    assert {kind for kind, _ in audit("--prefix", "app/", code=1)} == {"missing", "unanchored"}


def test_any_thread_id_has_a_name_of_its_own(sqlite, machine, audit):
    saver = machine(sqlite)
    ids = [7, "a", "a@1/b", "a%401%2Fb", "a+changes", "ü\n\x1b", "x" * 5000, "x" * 5001]
    for thread_id in ids:
        line(saver, "a").invoke({"log": [thread_id]}, {"configurable": {"thread_id": thread_id}})
    saver.flush()
    assert audit() == []


class Loose(TypedDict):
    log: Annotated[list, operator.add]
    kept: list
    number: float


def test_a_value_changed_in_place_is_anchored_as_the_saver_stored_it(inner, machine):
    def meddle(state):
        state["kept"].append("meddled")
        return {"log": ["m"], "number": 1e22}

    saver = machine(inner)
    config = {**THREAD, "metadata": {"writes": "w", "big": 1e22, "zero": -0.0}}
    line(saver, "a", meddle, "b", meddle, state=Loose).invoke({"kept": [], "number": -0.0}, config)
    saver.flush()
    assert [it.checkpoint for it in machine(inner).list(THREAD)] == [it.checkpoint for it in inner.list(THREAD)]


def test_many_tasks_and_threads_at_once_raise_no_false_alarm_in_a_reader(sqlite, machine, audit):
    builder = StateGraph(Plain).add_node("work", say("w")).add_node("sub", line(None, "deep"))
    builder.add_conditional_edges(START, lambda _: [Send(("work", "sub")[n % 2], {"log": []}) for n in range(8)])
    saver = machine(sqlite)
    graph = builder.compile(checkpointer=saver)
    configs = [{"configurable": {"thread_id": str(n)}} for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(graph.invoke, {"log": []}, config) for config in configs]
        while not all(result.done() for result in results):
            graph.get_state(configs[0], subgraphs=True)
    assert [len(result.result()["log"]) for result in results] == [8, 8, 8]
    saver.flush()
    assert audit() == []


def test_an_asynchronous_graph(store, machine, audit, policy):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(store)) as inner:
            saver = machine(inner)
            graph = line(saver, state=Delta)
            await graph.ainvoke({"log": []}, THREAD)
            assert await graph.ainvoke(Command(resume="yes"), THREAD) == {"log": ["a", "yes", "c"]}
            assert len([it async for it in graph.aget_state_history(THREAD)]) == 5
            moorlog.verify(await saver.areceipt(THREAD), policy)
            await saver.aflush()

    asyncio.run(main())
    assert audit() == []


class Chat(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


def test_a_transcripts_messages_are_covered(machine):
    inner = InMemorySaver()
    graph = line(machine(inner), lambda state: {"messages": [AIMessage("reply")]}, lambda state: {}, state=Chat)
    graph.invoke({"messages": [HumanMessage("one")]}, THREAD)
    past = graph.get_state(THREAD).config
    graph.invoke({"messages": [HumanMessage("two")]}, THREAD)
    result = graph.invoke({"messages": [HumanMessage("three")]}, past)
    assert [it.content for it in result["messages"]] == ["one", "reply", "three", "reply"]
    assert [it.content for it in graph.get_state(THREAD).values["messages"]] == ["one", "reply", "three", "reply"]
    entries = next(it for it in inner.transcript_entries.values() if 1 in it)
    entries[1] = (entries[1][0], inner.serde.dumps_typed(HumanMessage("forged")))
    with pytest.raises(moorlog.VerificationError) as raised:
        graph.get_state(THREAD)
    assert raised.value.code == "modified"


class Reversal:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def test_an_encrypted_store_is_digested_by_its_plain_text(sqlite, machine, command, store, log_dir):
    inner = SqliteSaver(sqlite.conn, serde=EncryptedSerializer(Reversal()))
    saver = machine(inner)
    line(saver).invoke({"log": []}, THREAD)
    saver.flush()
    assert line(machine(inner)).invoke(Command(resume="yes"), THREAD) == {"log": ["a", "yes", "c"]}
    assert "give the key" in command("langgraph", "audit", store, "--log", log_dir, code=1).stdout


@dataclass
class Order:
    item: str


def test_an_allowlist_reaches_the_inner_saver(machine):
    saver = machine(InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)))
    line(saver, "a").invoke({"log": [Order("tea")]}, THREAD)
    assert saver.get(THREAD)["channel_values"]["log"][0] == {"item": "tea"}
    allowed = saver.with_allowlist([(Order.__module__, "Order")])
    assert allowed.get(THREAD)["channel_values"]["log"][0] == Order("tea")


def test_a_strict_saver_has_each_checkpoint_logged_before_the_next_node(sqlite, machine, log):
    def risky(state):
        return {"log": [len(anchors(log))]}

    graph = line(machine(sqlite, wait="logged"), risky, risky)
    assert graph.invoke({"log": []}, THREAD, durability="sync") == {"log": [2, 3]}


def test_bad_arguments_are_named(log, log_dir, tmp_path):
    for arguments, options, complaint in [
        ((SqliteSaver.from_conn_string(":memory:"), log), {}, "needs a `with`"),
        ((InMemorySaver(), log_dir), {}, "moorlog.connect"),
        ((InMemorySaver(), log), {"prefix": "app"}, "must end with '/'"),
        ((InMemorySaver(), log), {"secret": b"short"}, "at least 16"),
    ]:
        with pytest.raises(moorlog.InputError, match=complaint):
            AnchoredSaver(*arguments, **options)
    with AnchoredSaver(InMemorySaver(), Outbox(log, tmp_path / "outbox")) as saver:
        pass
    with pytest.raises(moorlog.InputError, match="is closed"):
        saver.get(THREAD)


def test_help_shows_the_real_arguments():
    assert list(inspect.signature(AnchoredSaver).parameters) == ["saver", "log", "verify", "prefix", "secret", "redact"]
