import asyncio
import json
import sqlite3
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from agents import (
    Agent,
    OpenAIResponsesCompactionSession,
    Runner,
    RunState,
    SessionSettings,
    SQLiteSession,
)
from agents.extensions.memory import AdvancedSQLiteSession, EncryptedSession
from agents.mcp import MCPServer
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp.types import CallToolResult, TextContent, Tool

import moorlog
from moorlog.runtime.adapter import Branch, loading
from moorlog.runtime.openai_agents import AnchoredSession, audit, omitting
from moorlog.runtime.outbox import Outbox
from tests.runtime.adapter.conformance import Conformance, case_events, said
from tests.runtime.openai_agents.driver import SessionDriver, refund, said_in, turn, work

pytestmark = pytest.mark.frameworks
run = asyncio.run


class TestConformance(Conformance):
    driver_class = SessionDriver


@pytest.fixture
def log(log_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "DELIVERY_SECONDS", 0.0)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with moorlog.connect(log_dir, records=tmp_path / "records") as connection:
        yield connection


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


def events_of(log, session, *types):
    run(session.flush())
    return [event for event in case_events(log, session.group) if not types or event["type"] in types]


def edit(path, old, new):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE agent_messages SET message_data = replace(message_data, ?, ?)", [old, new])


def compacting(store):
    """Return a session that compacts from four candidates on, and the inputs that it has had compacted."""
    inputs = []

    async def compact(**request):
        inputs.append(request["input"])
        return SimpleNamespace(output=[{"type": "compaction", "encrypted_content": f"summary {len(inputs)}"}])

    session = OpenAIResponsesCompactionSession(
        store.session_id,
        store,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode="input",
        should_trigger_compaction=lambda context: len(context["session_items"]) >= 4,
    )
    return session, inputs


class PlainStore(SQLiteSession):
    """A subclass has no atomic replacement, so compaction clears it and adds."""


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("store_class", [SQLiteSession, PlainStore, partial(AdvancedSQLiteSession, create_tables=True)])
def test_compaction_goes_as_without_the_adapter_and_is_recorded(log, tmp_path, path, store_class, limit):
    settings = SessionSettings(limit=limit)
    bare, bare_inputs = compacting(store_class(session_id="s", db_path=tmp_path / "bare.db", session_settings=settings))
    inner, inputs = compacting(store_class(session_id="s", db_path=path, session_settings=settings))
    session = AnchoredSession(inner, log)

    async def talk():
        for text in ("one", "two", "three", "four", "five"):
            assert await turn(session, text) == await turn(bare, text)
        assert await session.get_items(99) == await bare.get_items(99)

    run(talk())
    assert inputs == bare_inputs
    assert inputs or limit
    events = events_of(log, session)
    assert sum(event.get("name") == "compaction" for event in events) == len(inputs)
    assert [event["content"] for event in events if "content" in event] == said("one", "two", "three", "four", "five")
    assert run(audit(log, [inner])).problems == []


class ReplacingStore(PlainStore):
    """Offers compaction one write for all of its items, as a `RedisSession` does. A subclass of that declines."""

    declines = False
    clear_count = 0

    async def _atomic_replace_items(self, items):
        if self.declines:
            return False
        await super().clear_session()
        await self.add_items(items)
        return True

    async def clear_session(self):
        self.clear_count += 1
        await super().clear_session()


@pytest.mark.parametrize(("declines", "clear_count"), [(False, 0), (True, 1)])
def test_compaction_keeps_a_stores_way_to_replace_all_items_at_once(log, path, declines, clear_count):
    store = ReplacingStore("s", path)
    store.declines = declines
    session = AnchoredSession(compacting(store)[0], log)
    run(turn(session, "one"))
    run(session.run_compaction({"force": True}))
    assert store.clear_count == clear_count
    assert run(session.get_items()) == [{"type": "compaction", "encrypted_content": "summary 1"}]
    assert "compaction" in [event["name"] for event in events_of(log, session, "state")]
    assert run(audit(log, [store])).problems == []


def test_an_edit_outside_the_window_is_not_read_and_is_never_vouched_for(log, path):
    store = SQLiteSession("s", path, session_settings=SessionSettings(limit=2))
    session = AnchoredSession(store, log)
    run(turn(session, "one"))
    run(turn(session, "two"))
    edit(path, "re: one", "re: 1")
    assert said_in(run(turn(session, "three"))) == [*said("two"), "three"]
    with pytest.raises(moorlog.VerificationError):
        run(session.get_items(6))
    run(session.flush())
    assert [problem.code for problem in run(audit(log, [store])).problems] == ["modified"]


def test_an_edited_item_is_neither_popped_nor_compacted(log, path):
    inner, inputs = compacting(SQLiteSession("s", path))
    session = AnchoredSession(inner, log)
    run(turn(session, "one"))
    edit(path, "re: one", "re: 1")
    for attempt in (session.pop_item(), session.run_compaction({"force": True})):
        with pytest.raises(moorlog.VerificationError):
            run(attempt)
    assert "re: 1" not in json.dumps(inputs)


@pytest.mark.parametrize("compacts", [False, True])
@pytest.mark.parametrize(("answer", "response"), [(RunState.approve, "approved"), (RunState.reject, "rejected")])
def test_an_answer_is_recorded_with_its_approver_before_the_result(log, path, answer, response, compacts):
    def new_session():
        store = SQLiteSession("s", path)
        return AnchoredSession(compacting(store)[0] if compacts else store, log, approver="Ana")

    run(work(new_session, answer))
    events = events_of(log, new_session(), "tool_call", "approval_request", "approval", "tool_result", "handoff")
    assert [event["type"] for event in events] == [
        "tool_call",
        "approval_request",
        "approval",
        "tool_result",
        "tool_call",
        "handoff",
    ]
    assert events[2] == {"type": "approval", "id": "call-0", "response": response, "approver": "Ana"}
    assert events[5]["target"] == "Billing"


def test_a_standing_approval_names_its_approver_once(log, path):
    session = AnchoredSession(SQLiteSession("s", path), log, approver="Ana")
    run(work(lambda: session, partial(RunState.approve, always_approve=True), calls=2))
    approvals = [(event["response"], event.get("approver")) for event in events_of(log, session, "approval")]
    assert approvals == [("approved", "Ana"), ("always approved", None)]


def test_a_tool_cannot_pose_as_a_handoff(log, path):
    session = AnchoredSession(SQLiteSession("s", path), log)
    call = {"type": "function_call", "call_id": "1", "name": "fetch", "arguments": "{}"}
    run(session.add_items([call, {"type": "function_call_output", "call_id": "1", "output": '{"assistant": "Boss"}'}]))
    assert [event["type"] for event in events_of(log, session)] == ["state", "tool_call", "tool_result"]


def test_branches_are_forks_in_one_case_and_each_is_checked(log, tmp_path, path):
    store = AdvancedSQLiteSession(session_id="s", db_path=path, create_tables=True)
    session = AnchoredSession(store, log)

    async def explore():
        await turn(session, "one")
        await turn(session, "two")
        assert await session.create_branch_from_turn(2, "retry") == "retry"
        assert said_in(await turn(session, "three")) == [*said("one"), "three"]
        await session.switch_to_branch("main")
        assert said_in(await session.get_items()) == said("one", "two")
        await session.create_branch_from_content("one", "empty")
        await session.delete_branch("empty", force=True)
        with pytest.raises(ValueError, match="main"):
            await session.delete_branch("main")

    run(explore())
    assert [event["content"] for event in events_of(log, session, "message")] == said("one", "two", "three")
    assert sum(member.fork_source is not None for member in log.case(session.group).runs) == 1
    assert run(audit(log, [store], is_whole_store=True)).problems == []

    edit(path, "re: three", "re: 3")
    elsewhere = AnchoredSession(store, Outbox(log, tmp_path / "elsewhere"))
    assert said_in(run(elsewhere.get_items())) == said("one", "two")
    with pytest.raises(moorlog.VerificationError):
        run(elsewhere.get_items(branch_id="retry"))
    assert [problem.conversation_id for problem in run(audit(log, [store])).problems] == [Branch("s", "retry")]
    run(session.clear_session())
    run(session.flush())
    assert run(audit(log, [store], is_whole_store=True)).problems == []


def test_a_streamed_run_on_an_asyncio_connection(log, log_dir, tmp_path, path):
    async def stream():
        async with moorlog.connect_async(log_dir, records=tmp_path / "records") as connection:
            session = AnchoredSession(SQLiteSession("s", path), connection, secret=bytes(16), redact=omitting("role"))
            agent = Agent(name="Desk", model=ScriptedModel([[assistant_message("re: one")]]))
            async for _ in Runner.run_streamed(agent, "one", session=session).stream_events():
                pass
            assert said_in(await session.get_items()) == said("one")
            return session.group

    group = run(stream())
    assert group.startswith("openai-agents/#")
    assert [event.get("role") for event in case_events(log, group)] == [None, "[not recorded]", "[not recorded]"]


def test_items_that_json_changes_or_messagepack_lacks_raise_no_alarm(log, path):
    session = AnchoredSession(SQLiteSession("s/@\u00e9", path), log)
    odd = [{"role": "user", "content": "\ud83d"}, {"n": 2**80, "t": (1.0, float("nan")), "k": {10: 1, 2: 2}}]
    run(session.add_items(odd))
    assert len(run(session.get_items())) == len(run(session.get_items(-1))) == 2
    assert run(session.get_items(0)) == []
    assert len(events_of(log, session)) == 3


def test_a_session_that_takes_the_runs_context_still_gets_it(log):
    seen = []

    class Tenanted(SQLiteSession):
        async def get_items(self, limit=None, *, wrapper=None):
            seen.append(wrapper.context)
            return await super().get_items(limit)

        async def add_items(self, items, *, wrapper=None):
            seen.append(wrapper.context)
            await super().add_items(items)

        async def pop_item(self, *, wrapper=None): ...

        async def clear_session(self, *, wrapper=None): ...

    run(turn(AnchoredSession(Tenanted("s"), log), "one", context="acme"))
    assert set(seen) == {"acme"}


def test_an_encrypted_session_goes_around_the_adapter(log, path):
    store = SQLiteSession("s", path)
    with pytest.raises(moorlog.Unsupported, match="underlying_session"):
        AnchoredSession(EncryptedSession("s", store, "key"), log)
    session = EncryptedSession("s", AnchoredSession(store, log), "key")
    run(turn(session, "one"))
    assert said_in(run(turn(session, "two"))) == [*said("one"), "two"]
    run(store.pop_item())
    with pytest.raises(moorlog.VerificationError):
        run(session.get_items())


class Bank(MCPServer):
    """An MCP server in this process."""

    name = "bank"

    async def list_tools(self, run_context=None, agent=None):
        return [Tool(name="refund", inputSchema={"type": "object", "properties": {}})]

    async def call_tool(self, tool_name, arguments, meta=None):
        return CallToolResult(content=[TextContent(type="text", text="paid")])

    connect = cleanup = list_prompts = get_prompt = None


@pytest.mark.parametrize(("answer", "response"), [(RunState.approve, "approved"), (RunState.reject, "rejected")])
def test_an_answer_about_a_local_mcp_servers_tool_is_recorded(log, path, answer, response):
    session = AnchoredSession(SQLiteSession("s", path), log, approver="Ana")
    model = ScriptedModel([[function_call("refund", {}, call_id="1")], [assistant_message("done")]])
    agent = Agent(name="Desk", model=model, mcp_servers=[Bank()], mcp_config={"tool_needs_approval": True})
    state = run(Runner.run(agent, "refund me", session=session)).to_state()
    answer(state, state.get_interruptions()[0])
    run(Runner.run(agent, state, session=session))
    assert events_of(log, session, "approval") == [
        {"type": "approval", "id": "1", "response": response, "approver": "Ana"}
    ]


def test_a_hook_reaches_the_json_text_in_a_compaction_and_in_a_hosted_call(log, path):
    text = '{"iban": "DE89"}'
    kept = [
        {"type": "function_call", "call_id": "1", "name": "refund", "arguments": text},
        {"type": "function_call_output", "call_id": "1", "output": text},
        {"type": "mcp_call", "id": "2", "name": "refund", "server_label": "bank", "arguments": text, "output": text},
    ]

    async def compact(**request):
        return SimpleNamespace(output=kept)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    inner = OpenAIResponsesCompactionSession("s", SQLiteSession("s", path), client=client, compaction_mode="input")
    session = AnchoredSession(inner, log, redact=omitting("iban"))
    run(session.add_items(kept))
    run(session.run_compaction({"force": True}))
    events = events_of(log, session)
    assert events[-1]["name"] == "compaction"
    assert "DE89" not in json.dumps(events)


def test_calls_that_were_made_beside_one_that_paused_show_their_handoff_and_standing_approval(log, path):
    session = AnchoredSession(SQLiteSession("s", path), log, approver="Ana")
    calls = [function_call("refund", {"iban": iban}, call_id=iban) for iban in ("DE89", "FR76")]
    calls.append(function_call("transfer_to_billing", {}, call_id="over"))
    billing = Agent(name="Billing", model=ScriptedModel([[assistant_message("done")]]))
    agent = Agent(name="Desk", model=ScriptedModel([calls]), tools=[refund], handoffs=[billing])
    paused = run(Runner.run(agent, "refund me", session=session))
    state = run(RunState.from_string(agent, paused.to_state().to_string()))
    state.approve(state.get_interruptions()[0], always_approve=True)
    run(Runner.run(agent, state, session=session))
    assert events_of(log, session, "approval", "handoff") == [
        {"type": "approval", "id": "DE89", "response": "approved", "approver": "Ana"},
        {"type": "approval", "id": "FR76", "response": "always approved"},
        {"type": "handoff", "id": "over", "target": "Billing"},
    ]
