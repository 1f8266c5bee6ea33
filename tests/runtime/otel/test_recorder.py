"""The span recorder, on spans that are made by hand with the real SDK."""

import json
import os
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, DEFAULT_ON

import moorlog
from moorlog.errors import InputError, Unavailable
from moorlog.evidence.records import commit
from moorlog.runtime.otel import RecordUnsampled, SpanRecorder, conversation, omitting, writer
from moorlog.runtime.outbox import Outbox
from tests.pages import blocks_in
from tests.runtime.otel.reading import gaps_of, records_of, story_of, verdict_of
from tests.support import ROOT

GROUP = "otel/c/"


def messages(texts, roles=("user", "assistant")):
    parts = [[{"type": "text", "content": text}] for text in texts]
    return json.dumps([{"role": roles[n % len(roles)], "parts": parts[n]} for n in range(len(texts))])


def chat_attributes(*texts):
    """The user and the model take turns, and the last text is the model's answer."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "c",
        "gen_ai.input.messages": messages(texts[:-1]),
        "gen_ai.output.messages": messages(texts[-1:], ["assistant"]),
    }


def chat(provider, *texts, changes=None):
    attributes = {**chat_attributes(*texts), **(changes or {})}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    span = provider.get_tracer("test").start_span("chat model", attributes=attributes)
    span.end()
    return f"{span.get_span_context().trace_id:032x}"


def said(log, group=GROUP):
    return [event[2] for event in story_of(log, group) if event[0] == "message"]


def test_a_repeated_word_is_kept_while_the_window_slides(start, recording_log):
    provider, recorder = start()
    traces = [chat(provider, "yes", "ok"), chat(provider, "yes", "ok"), chat(provider, "yes", "ok", "yes", "ok")]
    assert recorder.force_flush()
    assert said(recording_log) == ["yes", "ok"] * 3
    assert gaps_of(recording_log, GROUP) == set()
    entries = [entry for _, entry in recording_log.entries() if entry.kind == "checkpoint"]
    assert [entry.checkpoint.evidence.trace_id for entry in entries] == traces


def test_history_that_was_not_seen_is_recorded_once_and_as_made_later(start, recording_log):
    provider, recorder = start()
    chat(provider, "a", "b", "c", "d")
    chat(provider, "a", "edited", "c", "d", "e", "f")
    assert recorder.force_flush()
    assert said(recording_log) == ["a", "b", "c", "d", "edited", "e", "f"]
    assert ["backfilled" in record for record in records_of(recording_log, GROUP)] == [True, False, True, False]


def test_a_sub_agent_stays_in_its_callers_case_and_a_rewritten_answer_shows(start, recording_log):
    provider, recorder = start()
    outer = {**chat_attributes("hi", "rewritten"), "gen_ai.operation.name": "invoke_agent"}
    with provider.get_tracer("test").start_as_current_span("invoke_agent", attributes=outer):
        chat(provider, "hi", "rude", changes={"gen_ai.conversation.id": "inner"})
    assert recorder.force_flush()
    assert said(recording_log) == ["hi", "rude", "rewritten"]


def test_a_tool_that_ran_with_other_arguments_than_were_asked_for_shows_both(start, recording_log):
    provider, recorder = start()
    call = {"type": "tool_call", "id": "1", "name": "pay", "arguments": '{"sum": 4}'}
    chat(provider, "pay", "", changes={"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [call]}])})
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "pay",
        "gen_ai.tool.call.id": "1",
        "gen_ai.tool.call.arguments": '{"sum": 40.000000000000000001}',
        "error.type": "Declined",
    }
    with conversation("c"):
        provider.get_tracer("test").start_span("execute_tool", attributes=attributes).end()
    assert recorder.force_flush()
    assert story_of(recording_log, GROUP)[1:] == [
        ("tool_call", "pay", {"sum": 4}),
        ("tool_call", "pay", {"sum": {"$decimal": "40.000000000000000001"}}),
        ("error", "Declined"),
    ]


@pytest.mark.parametrize(
    ("settings", "changes", "gaps"),
    [
        ({"sampler": DEFAULT_ON}, {}, {"sampled"}),
        ({}, {"gen_ai.input.messages": None}, {"no_content"}),
        ({}, {"gen_ai.output.messages": None}, {"no_content"}),
        ({}, {"gen_ai.output.messages": '[1, {"role": "assistant"}]'}, {"unreadable"}),
        # Some versions of the SDK drop the first attribute and some the last, so neither may hold a message.
        ({"span_limits": SpanLimits(max_span_attributes=4)}, {"server.port": 443}, {"dropped"}),
        ({"span_limits": SpanLimits(max_span_attribute_length=70)}, {}, {"truncated", "unreadable"}),
    ],
)
def test_a_gap_is_told_to_the_developer_and_the_reader(start, recording_log, caplog, settings, changes, gaps):
    provider, recorder = start(**settings)
    for _ in range(2):
        chat(provider, "hi", "hello there", changes=changes)
    assert recorder.force_flush()
    assert gaps_of(recording_log, GROUP) == gaps
    assert verdict_of(recording_log, GROUP).records.incomplete == 2
    assert [caplog.text.count(f"({gap})") for gap in gaps] == [1] * len(gaps)


def test_the_mark_outlasts_withholding_and_opens_the_timeline(start, recording_log, command, log_dir, tmp_path):
    provider, recorder = start(sampler=DEFAULT_ON)
    chat(provider, "hi", "hello")
    assert recorder.force_flush()
    (tmp_path / "case").write_bytes(bytes(recording_log.case(GROUP, withhold=["$..error_type", "$..message"])))
    given = (tmp_path / "case", "--policy", log_dir / "policy")
    assert "1 record marked incomplete" in command("verify", *given).stdout
    command("report", *given, "--out", tmp_path / "page.html")
    assert "may not tell all that happened" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_span_with_no_conversation_is_filed_under_its_trace(start, recording_log):
    provider, recorder = start()
    trace_id = chat(provider, "hi", "hello", changes={"gen_ai.conversation.id": None})
    assert recorder.force_flush()
    assert gaps_of(recording_log, f"otel/trace:{trace_id}/") == {"no_conversation"}


def test_a_step_that_is_too_large_leaves_a_mark(start, recording_log, monkeypatch):
    monkeypatch.setattr(commit, "MAX_RECORD_BYTES", 1000)
    provider, recorder = start()
    chat(provider, "x" * 1000, "hello")
    chat(provider, "a", "b")
    assert recorder.force_flush()
    assert (gaps_of(recording_log, GROUP), said(recording_log)) == ({"unreadable"}, ["a", "b"])


def test_unsampled_spans_can_be_recorded_without_being_exported(start, recording_log):
    provider, recorder = start(sampler=RecordUnsampled(ALWAYS_OFF))
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    chat(provider, "hi", "hello")
    assert recorder.force_flush()
    assert (said(recording_log), gaps_of(recording_log, GROUP)) == (["hi", "hello"], set())
    assert not exporter.get_finished_spans()


@pytest.mark.parametrize("secret", [None, b"s" * 16])
def test_any_id_has_a_group_of_its_own(recording_log, secret):
    provider = TracerProvider(RecordUnsampled(DEFAULT_ON), shutdown_on_exit=False)
    recorder = SpanRecorder(recording_log, provider, secret=secret)
    ids = ["order", "order/1@2", "..", "é\n\ud800", "x" * 5000]
    for number, conversation_id in enumerate(ids):
        with conversation(conversation_id):
            chat(provider, "hi", str(number))
    assert recorder.force_flush()
    assert [said(recording_log, recorder.group(it)) for it in ids] == [["hi", str(n)] for n in range(len(ids))]
    assert ("order" in recorder.group("order")) == (secret is None)


def test_the_agent_does_not_wait_for_a_stuck_outbox_and_an_overflow_is_marked(start, recording_log, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING_SPANS", 3)
    provider, recorder = start()
    agent = threading.Thread(target=lambda: [chat(provider, "hi", str(number)) for number in range(20)])
    with recorder.outbox.queue_writer().write():
        agent.start()
        agent.join(20)
        assert not agent.is_alive()
    assert recorder.force_flush()
    assert said(recording_log)[:6] == ["hi", "0", "hi", "1", "hi", "2"]
    assert gaps_of(recording_log, GROUP) == {"overflow"}


def test_a_stuck_outbox_keeps_only_so_many_groups_to_mark(start, recording_log, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_WAITING_SPANS", 0)
    monkeypatch.setattr(writer, "MAX_OVERFLOWED_GROUPS", 3)
    monkeypatch.setattr(writer, "_BATCH", 2)
    provider, recorder = start()
    with recorder._writer._lock:
        for number in range(20):
            attributes = chat_attributes("hi", "ho") | {"gen_ai.conversation.id": str(number)}
            provider.get_tracer("test").start_span("chat", attributes=attributes).end()
    assert recorder.force_flush()
    assert len(list(recording_log.runs("otel/"))) == 3
    assert gaps_of(recording_log, "otel/2/") == {"overflow"}
    assert "17 lost spans" in caplog.text


def test_closing_in_an_outage_with_a_full_outbox_loses_nothing(start, recording_log, monkeypatch, caplog):
    def down(*arguments, **options):
        raise Unavailable("the log is down")

    outbox = Outbox(recording_log, max_backlog=1)
    outbox_run = outbox.run("filler")
    provider, recorder = start(outbox)
    with monkeypatch.context() as patch:
        patch.setattr(recording_log, "submit", down)
        outbox_run.checkpoint({})
        for number in range(3):
            chat(provider, "hi", str(number))
        unfinished = provider.get_tracer("test").start_span("chat", attributes=chat_attributes("last", "words"))
        outbox.close()
    unfinished.end()
    assert "ignores spans" in caplog.text
    assert not recorder.force_flush()

    Outbox(recording_log).flush()
    assert said(recording_log) == ["hi", "0", "hi", "1", "hi", "2", "last", "words"]
    assert gaps_of(recording_log, GROUP) == {"unfinished"}


def test_a_set_up_that_would_record_nothing_is_refused(log_dir, recording_log, monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    with moorlog.connect(log_dir) as no_store, pytest.raises(InputError) as raised:
        SpanRecorder(no_store, provider)
    assert raised.value.code == "no_record_store"
    with pytest.raises(InputError, match="NoOpTracerProvider"):
        SpanRecorder(recording_log, trace.NoOpTracerProvider())
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with pytest.raises(InputError, match="OTEL_SDK_DISABLED"):
        SpanRecorder(recording_log, provider)


@pytest.mark.slow
def test_the_guide_runs_and_leaving_python_loses_nothing(recording_log, tmp_path):
    agent = """
from opentelemetry import trace
from tests.runtime.otel.test_recorder import chat
def agent(prompt):
    chat(trace.get_tracer_provider(), prompt, "Done.")
"""
    afterwards = """
for number in range(200):
    agent(str(number))
"""
    program = agent + blocks_in("opentelemetry.md", "python")[0] + afterwards
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OTEL_TRACES_SAMPLER": "always_off"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    Outbox(recording_log).flush()
    assert said(recording_log, "otel/order-17/") == ["Please refund my order.", "Done."]
    assert said(recording_log)[::2] == [str(number) for number in range(200)]
    assert gaps_of(recording_log, GROUP) == set()


def test_a_hook_keeps_a_field_out_and_forget_leaves_no_text(recording_log, tmp_path):
    provider = TracerProvider(sampler=ALWAYS_ON, shutdown_on_exit=False)
    recorder = SpanRecorder(Outbox(recording_log, tmp_path / "outbox"), provider, redact=omitting("iban"))
    chat(provider, "private words", "ok")
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": "c",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.arguments": '{"iban": "DE89"}',
        "gen_ai.tool.call.result": '{"iban": "DE89", "cents": 400}',
    }
    provider.get_tracer("test").start_span("execute_tool refund", attributes=tool).end()
    assert recorder.force_flush()

    def is_stored(text):
        return any(text in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    assert story_of(recording_log, GROUP)[-1] == ("tool_result", "refund", {"iban": "[not recorded]", "cents": 400})
    assert not is_stored(b"DE89")
    assert is_stored(b"private words")
    moorlog.forget(recording_log, GROUP)
    assert not is_stored(b"private words")
