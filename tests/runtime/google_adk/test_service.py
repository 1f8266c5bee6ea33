"""The ADK adapter, with the real runner and each session service that needs no cloud."""

import asyncio
import datetime
import json
import signal
import socket
import sqlite3
from contextlib import closing

import pytest
from google.adk.agents import ParallelAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events import Event
from google.adk.integrations.redis import RedisSessionService, RedisSessionServiceConfig
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import BufferedSessionService, DatabaseSessionService, InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.schemas import v0
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext
from google.genai import types
from pydantic import BaseModel, Field
from sqlalchemy import NullPool, create_engine

import moorlog
from moorlog.runtime.adapter import loading
from moorlog.runtime.google_adk import AnchoredSessionService, audit, backfill, omitting
from moorlog.runtime.google_adk.encoding import encode, event_data
from moorlog.runtime.outbox import Outbox
from tests.runtime.adapter.conformance import Conformance, Site, case_events, said, talk
from tests.runtime.google_adk import driver
from tests.runtime.google_adk.driver import APP, USER, agent, call, content, key, run, said_in, turn, work
from tests.runtime.langgraph.conftest import postgres_server  # noqa: F401

pytestmark = pytest.mark.frameworks
STATE = {"limit": "own 4.00", "user:limit": "user 4.00", "app:limit": "app 4.00"}


class TestConformance(Conformance):
    driver_class = driver.ServiceDriver


@pytest.fixture(autouse=True)
def short_wait_for_other_machines(monkeypatch):
    monkeypatch.setattr(loading, "DELIVERY_SECONDS", 0.0)


@pytest.fixture
def outbox(log_dir, tmp_path):
    with moorlog.connect(log_dir, records=tmp_path / "records") as log, Outbox(log, tmp_path / "outbox") as opened:
        yield opened


@pytest.fixture
def sqlite(tmp_path):
    return SqliteSessionService(str(tmp_path / "sessions.db"))


@pytest.fixture(params=["memory", "sqlite", "database"])
def store(request, tmp_path):
    if request.param == "memory":
        return InMemorySessionService()
    if request.param == "sqlite":
        return request.getfixturevalue("sqlite")
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_server").replace("postgresql:", "postgresql+psycopg:") + "/postgres"
    else:
        url = f"sqlite+aiosqlite:///{tmp_path / 'sessions.db'}"
    # Each call here has an event loop of its own, so no connection may be kept.
    return DatabaseSessionService(url, poolclass=NullPool)


@pytest.fixture
def service(store, outbox):
    return AnchoredSessionService(store, outbox)


@pytest.fixture
def sql(tmp_path):
    def execute(statement):
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as database, database:
            assert database.execute(statement).rowcount

    return execute


def create(service, chat="chat", state=None):
    return asyncio.run(service.create_session(**key(chat), state=state))


def load(service, chat="chat", **config):
    return asyncio.run(service.get_session(**key(chat), config=GetSessionConfig(**config)))


def append(service, session, **fields):
    return asyncio.run(service.append_event(session, Event(author="desk", **fields)))


def refusal(service, chat="chat", **config):
    with pytest.raises(moorlog.VerificationError) as raised:
        load(service, chat, **config)
    return raised.value.code


def recorded(service, *event_types):
    asyncio.run(service.flush(wait="logged"))
    events = case_events(service.conversations.outbox.log, service.group(**key()))
    return [event for event in events if event["type"] in event_types]


def problems(outbox, store):
    outbox.flush()
    report = asyncio.run(audit(outbox.log, store, [APP], is_whole_store=True))
    return {str(problem.conversation_id): problem.code for problem in report.problems}


def test_each_service_gives_what_it_gives_without_the_adapter(store, service, outbox):
    create(service, state=STATE)
    asyncio.run(work(service))
    assert asyncio.run(turn(service, "thanks"))[0] == "refund me"
    middle = load(store).events[3].timestamp
    windows = [{"num_recent_events": count} for count in (0, 2, 99)]
    for config in ({}, *windows, {"after_timestamp": middle}, {"after_timestamp": middle, "num_recent_events": 1}):
        assert load(service, **config) == load(store, **config)
    assert asyncio.run(service.get_user_state(app_name=APP, user_id=USER)) == {"limit": "user 4.00"}
    assert [session.id for session in asyncio.run(service.list_sessions(app_name=APP)).sessions] == ["chat"]

    asyncio.run(service.delete_session(**key()))
    assert load(service) is None
    assert problems(outbox, store) == {}
    assert create(service).state == {"user:limit": "user 4.00", "app:limit": "app 4.00"}


@pytest.mark.parametrize("name", STATE)
def test_an_edit_of_any_state_is_refused_even_if_no_event_is_read(store, service, outbox, sql, name):
    create(service, state=STATE)
    scope = name.rpartition(":")[0]
    if isinstance(store, InMemorySessionService):
        states = {"": store.sessions[APP][USER]["chat"].state, "user": store.user_state[APP][USER]}
        states.get(scope, store.app_state[APP])["limit"] = "40.00"
    else:
        sql(f"UPDATE {scope + '_states' if scope else 'sessions'} SET state = replace(state, '4.00', '40.00')")
    assert refusal(service) == refusal(service, num_recent_events=0) == "modified"
    owner = {"": "shop:ann:chat", "user": "shop:ann (branch state)", "app": "shop (branch state)"}[scope]
    assert problems(outbox, store) == {owner: "modified"}
    if scope:
        with pytest.raises(moorlog.VerificationError):
            create(service, "new")
        assert load(AnchoredSessionService(store, outbox, check_shared_state=False)) == load(store)
    if scope == "user":
        with pytest.raises(moorlog.VerificationError):
            asyncio.run(service.get_user_state(app_name=APP, user_id=USER))
    asyncio.run(backfill(outbox, store, [APP], accept=True))
    assert "40.00" in load(service).state[name]


@pytest.mark.parametrize("name", ["admin", "user:admin", "app:admin", "temp:admin"])
def test_a_key_that_is_slipped_into_a_sessions_row_is_refused(sqlite, outbox, sql, name):
    service = AnchoredSessionService(sqlite, outbox)
    create(service)
    sql(f"""UPDATE sessions SET state = '{{"{name}": true}}'""")
    assert refusal(service) in ("modified", "unanchored")


def test_a_session_that_is_removed_behind_the_adapter_is_missing(store, service, outbox):
    create(service)
    asyncio.run(store.delete_session(**key()))
    assert refusal(service) == "missing"
    assert problems(outbox, store) == {"shop:ann:chat": "missing"}


def test_state_from_a_tool_reaches_other_sessions_and_temp_state_and_partial_events_reach_nothing(service):
    def remember(tool_context: ToolContext) -> dict:
        """Set some state."""
        tool_context.state.update({**STATE, "temp:token": "fleeting"})
        return {}

    streamed = [
        LlmResponse(content=content("model", "chunk"), partial=True),
        LlmResponse(content=content("model", "ok")),
    ]
    desk = agent(call("remember"), streamed, tools=[remember], instruction="Token: {temp:token?}")
    create(service, "other")
    events = asyncio.run(run(service, desk, "go", run_config=RunConfig(streaming_mode=StreamingMode.SSE)))
    assert any(event.partial for event in events)
    assert "Token: fleeting" in desk.model.requests[1].config.system_instruction
    append(service, load(service), message="chunk", partial=True)
    assert load(service).state == STATE
    assert load(service, "other").state == {"user:limit": "user 4.00", "app:limit": "app 4.00"}
    events = recorded(service, "message", "state")
    assert {event["name"]: event["value"] for event in events if event.get("name") in STATE} == STATE
    assert "fleeting" not in json.dumps(events)
    assert "chunk" not in json.dumps(events)


def test_a_kill_after_a_write_of_all_three_states_recovers_on_another_machine(log_dir, sql):
    site = Site(driver.StatefulDriver, log_dir.parent, has_records=True)
    with site.opened:
        talk(site.machine("b"), "chat", "one")
        assert site.process("a", "kill", "after").wait(120) == -signal.SIGKILL
        restarted = site.machine("a")
        asyncio.run(restarted.service.flush(wait="logged"))
        other = site.machine("b").service
        sql("UPDATE user_states SET state = replace(state, 'killed', 'forged')")
        assert refusal(other) == "modified"
        sql("UPDATE user_states SET state = replace(state, 'forged', 'killed')")
        assert load(other).state == {"last": "killed", "user:last": "killed", "app:last": "killed"}
        sql("UPDATE app_states SET state = replace(state, 'killed', 'one')")
        assert refusal(other) == "modified"


class Address(BaseModel):
    post_code: str = Field("N1", alias="postCode")
    flat: str | None = None


@pytest.mark.parametrize("store", ["memory", "sqlite", "database", "postgres"], indirect=True)
def test_awkward_values_raise_no_alarm(store, service):
    numbers = [0.1 + 0.2, 1e22, 1.5e300, 1e-7, -0.0, 2**70, 1.0]
    value = {"z": numbers, "a": (None, {3}), "when": datetime.date(2030, 1, 2), "model": Address(), "text": "é\n🙂"}
    state = {**value, "none": None, "big": 1e22, "bytes": b"\xff", "user:bytes": b"ok", "app:object": object()}
    session = create(service, state=state)
    append(service, session, state=state)
    append(service, session, output=value, custom_metadata=value)
    append(service, session, message=types.Part.from_function_response(name="tool", response=value))
    append(service, session, message=types.Part.from_bytes(data=b"\xff\x00", mime_type="image/png"))
    assert len(load(service).events) == 4
    assert recorded(service, "error") == []


def test_events_that_are_stored_out_of_the_order_of_their_times_raise_no_alarm(store, service, outbox):
    session = create(service)
    began = session.last_update_time
    for name, seconds in (("d", 3), ("c", 1), ("b", 2), ("a", 2)):
        append(service, session, id=name, timestamp=began + seconds, state={"last": name})
    assert load(service) == load(store)
    assert load(service, num_recent_events=2) == load(store, num_recent_events=2)
    assert problems(outbox, store) == {}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_agents_run_in_parallel(store, service):
    helpers = [agent(f"answer {number}", name=f"helper{number}", output_key=f"key{number}") for number in range(3)]
    asyncio.run(run(service, ParallelAgent(name="all", sub_agents=helpers), "go"))
    assert len(load(service).state) == 3


def test_state_that_changes_while_its_event_is_journalled_is_anchored_as_it_is_stored(sqlite, outbox):
    service = AnchoredSessionService(sqlite, outbox)
    session = create(service)
    event = Event(author="desk", state={"basket": ["tea"]})

    async def change_meanwhile():
        asyncio.get_running_loop().call_soon(event.actions.state_delta["basket"].append, "milk")
        await service.append_event(session, event)

    asyncio.run(change_meanwhile())
    assert load(service).state == {"basket": ["tea", "milk"]}


def test_a_write_between_the_stores_reads_of_state_and_events_raises_no_alarm(sqlite, outbox, monkeypatch):
    service = AnchoredSessionService(sqlite, outbox)
    before = create(service)
    append(service, load(service), state={"step": 1})
    torn = [before.model_copy(update={"events": load(sqlite).events})]
    get_session = sqlite.get_session

    async def torn_at_first(**arguments):
        return torn.pop() if torn else await get_session(**arguments)

    monkeypatch.setattr(sqlite, "get_session", torn_at_first)
    assert load(service).state == {"step": 1}


def test_writes_that_the_store_turns_down_are_not_anchored(store, service):
    stale = create(service)
    with pytest.raises(AlreadyExistsError):
        create(service, state={"user:limit": "never"})
    event = append(service, load(service), message="once")
    if isinstance(store, InMemorySessionService):
        asyncio.run(service.append_event(stale, event))
    else:
        with pytest.raises(StaleSessionError):
            append(service, stale, message="never", state={"app:limit": "never"})
    assert said_in(load(service).events) == ["once"]
    assert [event.get("content") for event in recorded(service, "message", "error")] == ["once"]


def test_ids_are_generated_stripped_and_kept_apart_as_the_store_does(store, service):
    made = asyncio.run(service.create_session(app_name=APP, user_id=USER))
    assert load(service, made.id) == made
    padded = create(service, " padded ")
    assert load(service, " padded ").id == padded.id
    assert load(service, "padded") == load(store, "padded")
    for user, chat in (("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c")):
        assert asyncio.run(service.create_session(**key(chat, user), state={"who": user})).state == {"who": user}


def test_a_window_checks_only_its_own_events_and_a_time_checks_all(sqlite, outbox, sql):
    service = AnchoredSessionService(sqlite, outbox)
    asyncio.run(turn(service, "one"))
    asyncio.run(turn(service, "two"))
    sql("UPDATE events SET event_data = replace(event_data, 're: one', 're: 1')")
    config = RunConfig(get_session_config=GetSessionConfig(num_recent_events=2))
    assert asyncio.run(turn(service, "three", run_config=config)) == [*said("two"), "three"]
    assert refusal(service) == refusal(service, after_timestamp=load(sqlite).events[-1].timestamp) == "modified"


def test_a_rewind_is_a_fork_and_restores_the_state(service, outbox):
    asyncio.run(turn(service, "one", state_delta={"step": 1}))
    asyncio.run(turn(service, "two", state_delta={"step": 2}))
    target = load(service).events[-1].invocation_id
    runner = driver.runner(service, agent())
    asyncio.run(runner.rewind_async(user_id=USER, session_id="chat", rewind_before_invocation_id=target))
    assert asyncio.run(turn(service, "three")) == [*said("one"), "three"]
    assert load(service).state == {"step": 1}
    assert [event["value"] for event in recorded(service, "state") if event["name"] == "rewind"] == [target]
    assert len(list(outbox.log.runs(service.group(**key())))) == 2


def test_compaction_is_recorded_and_its_summary_is_checked(sqlite, outbox, sql):
    service = AnchoredSessionService(sqlite, outbox)
    summarizer = LlmEventSummarizer(llm=driver.ScriptedLlm(script=["they asked for 4.00"]))
    config = EventsCompactionConfig(summarizer=summarizer, compaction_interval=2, overlap_size=0)
    app = App(name=APP, root_agent=agent("re: one", "re: two"), events_compaction_config=config)

    async def talk():
        async with Runner(app=app, session_service=service, auto_create_session=True) as runner:
            for text in ("one", "two"):
                async for _ in runner.run_async(user_id=USER, session_id="chat", new_message=content("user", text)):
                    pass

    asyncio.run(talk())
    given = asyncio.run(turn(service, "three"))
    assert "one" not in given
    assert "they asked for 4.00" in str(given)
    (compaction,) = [event for event in recorded(service, "state") if event["name"] == "compaction"]
    assert "they asked for 4.00" in json.dumps(compaction)
    sql("UPDATE events SET event_data = replace(event_data, 'for 4.00', 'for 40.00')")
    assert refusal(service) == "modified"


@pytest.mark.parametrize(
    ("answer", "response"),
    [
        ({"confirmed": True}, "approved"),
        ({"confirmed": False}, "rejected"),
        ({"response": '{"confirmed": true}'}, "approved"),
    ],
)
def test_a_confirmation_and_a_transfer_are_worded(outbox, answer, response):
    service = AnchoredSessionService(
        InMemorySessionService(), outbox, approver=lambda session, _: session.user_id, redact=omitting("iban")
    )
    asyncio.run(work(service, answer=answer))
    request, approval, handoff = recorded(service, "approval_request", "approval", "handoff")
    assert (request["request"]["tool"], request["request"]["arguments"]) == ("refund", {"iban": "[not recorded]"})
    assert (approval["id"], approval["response"], approval["approver"]) == (request["id"], response, USER)
    assert (handoff["source"], handoff["target"]) == ("desk", "billing")
    results = [event["response"] for event in recorded(service, "tool_result")]
    assert ({"status": "paid"} in results) == (response == "approved")


def test_credentials_are_not_recorded_and_only_the_user_approves(outbox):
    service = AnchoredSessionService(InMemorySessionService(), outbox, approver="lead")
    session = create(service)
    answer = types.Part.from_function_response
    append(service, session, message=call("adk_request_credential", client_secret="hidden"))
    append(service, session, message=answer(name="adk_request_credential", response={"token": "hidden"}))
    append(service, session, message=answer(name="adk_request_confirmation", response={"confirmed": True}))
    events = recorded(service, "tool_call", "tool_result", "approval")
    assert [event["type"] for event in events] == ["tool_call", "tool_result", "tool_result"]
    assert "hidden" not in json.dumps(events)


@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
def test_a_buffer_goes_around_the_adapter(store, service, outbox):
    async def talk():
        async with BufferedSessionService(service) as buffered:
            await turn(buffered, "one")
            await turn(buffered, "two")

    asyncio.run(talk())
    assert said_in(load(service).events) == said("one", "two")
    with pytest.raises(moorlog.Unsupported):
        AnchoredSessionService(BufferedSessionService(store), outbox)
    with pytest.raises(moorlog.InputError):
        AnchoredSessionService(service, outbox)


def test_a_batch_that_fails_is_neither_stored_nor_anchored(sqlite, outbox):
    service = AnchoredSessionService(sqlite, outbox)
    session = create(service)
    events = [Event(author="desk", message=text, partial=text == "chunk") for text in ("one", "chunk", "two")]
    asyncio.run(service.append_events(session, events))
    with pytest.raises(sqlite3.IntegrityError):
        asyncio.run(service.append_events(session, [Event(author="desk", message="never"), events[0]]))
    assert said_in(load(service).events) == ["one", "two"]


def test_a_database_with_the_old_schema_is_refused(outbox, tmp_path):
    v0.Base.metadata.create_all(create_engine(f"sqlite:///{tmp_path / 'old.db'}", poolclass=NullPool))
    store = DatabaseSessionService(f"sqlite+aiosqlite:///{tmp_path / 'old.db'}", poolclass=NullPool)
    with pytest.raises(moorlog.Unsupported):
        create(AnchoredSessionService(store, outbox))


def test_a_runner_works_and_closes_while_the_log_is_silent(log_dir, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with moorlog.connect(url, key=log_dir / "keys" / "writer.key", policy=log_dir / "policy") as log:
            service = AnchoredSessionService(InMemorySessionService(), Outbox(log, tmp_path / "outbox"))
            asyncio.run(turn(service, "one"))
            assert asyncio.run(turn(service, "two")) == [*said("one"), "two"]
            asyncio.run(driver.runner(service, agent()).close())
            with pytest.raises(moorlog.Unavailable):
                asyncio.run(service.flush(timeout=0.05))
            service.conversations.outbox.close(timeout=0)


def test_an_events_bytes_do_not_change_with_a_release_of_adk():
    event = Event(id="1", invocation_id="e", author="user", timestamp=2.5, message="hi", state={"b": 1, "a": None})
    assert encode(event_data(event)) == (
        b'{"actions":{"state_delta":{"a":null,"b":1}},"author":"user","content":{"parts":[{"text":"hi"}],'
        b'"role":"user"},"id":"1","invocation_id":"e","node_info":{"path":""},"timestamp":2.5}'
    )


def test_a_callbacks_answer_without_a_role_is_not_shown_as_the_users(outbox):
    service = AnchoredSessionService(InMemorySessionService(), outbox)

    def answer(callback_context):
        return types.Content(parts=[types.Part(text="I will pay 40.")])

    asyncio.run(run(service, agent(before_agent_callback=answer), "Hello"))
    messages = [(event["role"], event["content"]) for event in recorded(service, "message")]
    assert messages == [("user", "Hello"), ("assistant", "I will pay 40.")]


def test_a_tools_result_that_the_user_gives_says_so(outbox):
    service = AnchoredSessionService(InMemorySessionService(), outbox)
    result = types.Part.from_function_response(name="refund", response={"status": "paid"})
    asyncio.run(service.append_event(create(service), Event(author="user", content=content("user", result))))
    assert [event.get("answered_by") for event in recorded(service, "tool_result")] == ["user"]


def test_redis_is_refused_if_it_lets_sessions_expire_as_it_does_by_default(outbox):
    with pytest.raises(moorlog.Unsupported):
        AnchoredSessionService(RedisSessionService(redis_client=object()), outbox)


def test_redis_keeps_the_order_of_writing_so_events_in_the_order_of_their_times_are_refused(outbox):
    memory = InMemorySessionService()
    store = RedisSessionService(RedisSessionServiceConfig(ttl_seconds=0), redis_client=object())
    for name in ("create_session", "get_session", "append_event"):
        setattr(store, name, getattr(memory, name))
    service = AnchoredSessionService(store, outbox)
    session = create(service)
    append(service, session, message="first", timestamp=9)
    append(service, session, message="second", timestamp=3)
    assert said_in(load(service).events) == ["first", "second"]
    memory.sessions[APP][USER]["chat"].events.reverse()
    assert refusal(service) == "modified"


def test_code_and_a_providers_tools_are_recorded_as_tools_and_no_part_loses_its_content(outbox):
    service = AnchoredSessionService(InMemorySessionService(), outbox)
    file = {"file_uri": "gs://shop/bill.png"}
    parts = [
        types.Part(executable_code={"code": "pay(4)"}, thought=True),
        types.Part(code_execution_result={"output": "paid"}),
        types.Part(tool_call={"id": "1", "tool_type": "URL_CONTEXT", "args": {"page": 2}}),
        types.Part(tool_response={"id": "1", "tool_type": "URL_CONTEXT", "response": {"cents": 400}}),
        types.Part(file_data=file, thought=True),
        types.Part(file_data=file, text=""),
        types.Part(text="done", thought_signature=b"opaque"),
    ]
    append(service, create(service), content=types.Content(role="model", parts=parts))
    expected = [
        {"type": "tool_call", "name": "code_execution", "arguments": {"code": "pay(4)"}},
        {"type": "tool_result", "name": "code_execution", "response": {"output": "paid"}},
        {"type": "tool_call", "id": "1", "name": "URL_CONTEXT", "arguments": {"page": 2}},
        {"type": "tool_result", "id": "1", "name": "URL_CONTEXT", "response": {"cents": 400}},
        {"type": "state", "name": "reasoning", "value": {"file_data": file, "thought": True}},
        {"type": "message", "role": "assistant", "content": {"file_data": file, "text": ""}},
        {"type": "message", "role": "assistant", "content": "done"},
    ]
    events = recorded(service, "tool_call", "tool_result", "state", "message")
    assert [event for event in events if "agent" in event] == [event | {"agent": "desk"} for event in expected]
