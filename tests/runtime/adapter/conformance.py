"""The suite that every adapter passes.

Write a `Driver` for the framework, and in a test file:

    class TestConformance(Conformance):
        driver_class = MyDriver

The driver must be importable by its module's name, since some tests run it in other processes. Its store is a file in
the directory that it is given, so that those share it.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import pytest

import moorlog
from moorlog.runtime.adapter import Conversations, loading
from moorlog.runtime.adapter.tracking import Tracked
from moorlog.runtime.outbox import Outbox

ROOT = Path(__file__).parents[3]
EVERY_EVENT = frozenset({"message", "tool_call", "tool_result", "approval_request", "approval", "handoff"})


class Driver(ABC):
    """Uses one framework as an application would, with its fake model. With no `outbox`, it uses no moorlog."""

    prefix: str
    # The types of event that `work` leads to.
    event_types = EVERY_EVENT
    # Whether the store takes turns from two processes at once. If it may refuse one, `turn` tries again.
    allows_races = True

    def __init__(self, directory: Path, outbox: Outbox | None):
        self.directory = directory
        self.outbox = outbox

    def conversation_id(self, chat: str) -> str:
        """The id that the adapter gives the kit for a chat."""
        return chat

    @abstractmethod
    async def turn(self, chat: str, text: str) -> None:
        """Run the agent once, in a chat that may be new. The user says `text`, and the model `re: ` and that."""

    @abstractmethod
    async def work(self, chat: str) -> None:
        """Run an agent that calls the tool `refund` with `{"iban": "DE89"}`, has that approved, and hands off."""

    @abstractmethod
    async def texts(self, chat: str, last: int | None = None) -> list[str]:
        """Load a chat, or its last items, as the framework does. Return what was said, or [] if there is no chat."""

    @abstractmethod
    async def undo(self, chat: str) -> None:
        """Take back the last turn in the framework's own way: by popping, rewinding or branching."""

    @abstractmethod
    async def delete(self, chat: str) -> None:
        """Delete a chat."""

    @abstractmethod
    def rows(self, chat: str) -> list[str]:
        """Return a chat's items as the store keeps them, in order, each as text in which what was said shows."""

    @abstractmethod
    def set_rows(self, chat: str, rows: list[str]) -> None:
        """Make these the items of a chat that exists, behind the adapter's back. They may be another chat's."""

    @abstractmethod
    async def audit(self, log: moorlog.Log, chats: list[str]):
        """Return the report of the adapter's audit."""

    @abstractmethod
    async def backfill(self, chats: list[str], accept: bool):
        """Return the report of the adapter's backfill."""

    def close(self) -> None:  # noqa: B027
        """Close the store."""


class Site:
    """A log, a store, and the machines that use them."""

    def __init__(self, driver_class, directory, has_records):
        self.driver_class = driver_class
        self.directory = directory
        self.records = directory / "records" if has_records else None
        self.opened = ExitStack()
        self.log = self.opened.enter_context(moorlog.connect(directory / "log", records=self.records))

    def machine(self, name="a"):
        """Start a machine. One that has had this name before has its outbox."""
        return self._driver(Outbox(self.log, self.directory / f"outbox-{name}"))

    def bare(self):
        return self._driver(None)

    def process(self, name, *arguments):
        driver = f"{self.driver_class.__module__}:{self.driver_class.__name__}"
        options = [driver, self.directory, self.records or "", name, *arguments]
        return subprocess.Popen([sys.executable, "-m", __name__, *map(str, options)], cwd=ROOT)

    def group(self, driver, chat):
        return Conversations(self.log, prefix=driver.prefix).group(driver.conversation_id(chat))

    def events(self, driver, chat):
        """Return the events in a chat's case, which must verify."""
        driver.outbox.flush()
        group = self.group(driver, chat)
        return case_events(self.log, group)

    def _driver(self, outbox):
        driver = self.driver_class(self.directory, outbox)
        self.opened.callback(driver.close)
        return driver


def case_events(log, group):
    """Return the events of a group's case, which must verify, in the log's order."""
    case = log.case(group)
    verdict = moorlog.verify(bytes(case), log.policy, group=group)
    steps = [step for run in verdict.runs for step in run.checkpoints]
    steps.sort(key=lambda step: step.index)
    return [event for step in steps if step.record for event in step.record["events"]]


def said(*texts):
    return [line for text in texts for line in (text, f"re: {text}")]


def talk(driver, chat, *texts):
    for text in texts:
        asyncio.run(driver.turn(chat, text))
    if driver.outbox is not None:
        driver.outbox.flush()


def texts(driver, chat, last=None):
    return asyncio.run(driver.texts(chat, last))


def refusal(driver, chat, last=None):
    with pytest.raises(moorlog.VerificationError) as raised:
        texts(driver, chat, last)
    return raised.value.code


def edited(rows, old, new):
    changed = [row.replace(old, new) for row in rows]
    assert changed != rows
    return changed


class Conformance:
    driver_class: type[Driver]

    @pytest.fixture(autouse=True)
    def short_wait_for_other_machines(self, monkeypatch):
        monkeypatch.setattr(loading, "DELIVERY_SECONDS", 0.0)

    @pytest.fixture(params=[False, True], ids=["plain", "records"])
    def any_site(self, request, log_dir):
        site = Site(self.driver_class, log_dir.parent, request.param)
        with site.opened:
            yield site

    @pytest.fixture
    def site(self, log_dir):
        site = Site(self.driver_class, log_dir.parent, has_records=True)
        with site.opened:
            yield site

    def test_the_agent_behaves_as_without_the_adapter(self, site):
        anchored = site.machine()
        bare = site.bare()
        talk(anchored, "with", "one", "two")
        talk(bare, "without", "one", "two")
        assert texts(anchored, "with") == texts(bare, "with") == texts(bare, "without") == said("one", "two")
        assert texts(anchored, "with", last=2) == said("two")
        assert len(bare.rows("with")) == len(bare.rows("without"))
        assert texts(anchored, "unknown") == []

    def test_a_changed_store_is_refused_here_after_a_restart_and_elsewhere(self, any_site):
        first = any_site.machine()
        talk(first, "chat", "one", "two")
        talk(first, "other", "three", "four")
        rows = first.rows("chat")
        changes = {
            "edited": (edited(rows, "re: one", "re: 1"), "modified"),
            "cut at the start": (rows[1:], "modified"),
            "reordered": ([*rows[:-2], rows[-1], rows[-2]], "modified"),
            "swapped": (first.rows("other"), "modified"),
            "rolled back": (rows[:-2], "missing"),
            "emptied": ([], "missing"),
        }
        for number, (name, (changed, code)) in enumerate(changes.items()):
            first.set_rows("chat", changed)
            for driver in (first, any_site.machine(), any_site.machine(f"new-{number}")):
                assert refusal(driver, "chat") == code, name
            with pytest.raises(moorlog.VerificationError):
                talk(first, "chat", "five")
        first.set_rows("chat", rows)
        assert texts(any_site.machine("last"), "chat") == said("one", "two")

    def test_a_turn_that_was_not_anchored_is_refused(self, site):
        anchored = site.machine()
        talk(anchored, "chat", "one")
        talk(site.bare(), "chat", "forged")
        talk(site.bare(), "another", "forged")
        assert refusal(anchored, "chat") in ("unanchored", "modified")
        assert refusal(anchored, "another") == "unanchored"

    def test_the_last_items_are_checked_against_the_end(self, site):
        driver = site.machine()
        talk(driver, "chat", "one", "two")
        rows = driver.rows("chat")
        driver.set_rows("chat", edited(rows, "re: two", "re: 2"))
        assert refusal(site.machine("new"), "chat", last=2) == "modified"
        driver.set_rows("chat", rows[:-2])
        assert refusal(site.machine("newer"), "chat", last=2) == "missing"

    def test_machines_take_turns_and_each_sees_a_rollback_of_the_others_work(self, any_site):
        first = any_site.machine("a")
        second = any_site.machine("b")
        talk(first, "chat", "one")
        talk(second, "chat", "two")
        talk(first, "chat", "three")
        assert texts(second, "chat") == said("one", "two", "three")
        rows = first.rows("chat")
        talk(second, "chat", "four")
        first.set_rows("chat", rows)
        assert refusal(first, "chat") == "missing"

    def test_undoing_is_recorded_and_raises_no_alarm(self, site):
        driver = site.machine()
        talk(driver, "chat", "one", "two")
        rows = driver.rows("chat")
        count = len(site.events(driver, "chat"))
        asyncio.run(driver.undo("chat"))
        assert len(site.events(driver, "chat")) > count
        talk(driver, "chat", "three")
        assert texts(site.machine("new"), "chat") == said("one", "three")
        driver.set_rows("chat", rows)
        assert refusal(driver, "chat") in ("modified", "missing")

    def test_a_deleted_chat_is_gone_and_its_id_can_be_used_again(self, any_site):
        driver = any_site.machine()
        talk(driver, "chat", "one")
        rows = driver.rows("chat")
        asyncio.run(driver.delete("chat"))
        driver.outbox.flush()
        assert texts(any_site.machine("new"), "chat") == []
        talk(driver, "chat", "two")
        assert texts(any_site.machine("newer"), "chat") == said("two")
        driver.set_rows("chat", rows)
        assert refusal(driver, "chat") == "modified"

    def test_only_accept_anchors_a_deleted_chat_that_was_put_back(self, any_site):
        driver = any_site.machine()
        talk(driver, "chat", "one")
        rows = driver.rows("chat")
        asyncio.run(driver.delete("chat"))
        driver.outbox.flush()
        talk(any_site.bare(), "chat", "one")
        driver.set_rows("chat", rows)
        for machine in (driver, any_site.machine("new")):
            report = asyncio.run(machine.backfill(["chat"], accept=False))
            assert "deleted" in report.problems[0].message
            assert refusal(machine, "chat") == "unanchored"
        assert not asyncio.run(driver.backfill(["chat"], accept=True)).problems
        assert texts(any_site.machine("newer"), "chat") == said("one")

    def test_a_case_shows_the_work_once(self, site):
        driver = site.machine()
        talk(driver, "chat", "first words")
        asyncio.run(driver.work("chat"))
        talk(driver, "chat", "last words")
        events = site.events(driver, "chat")
        assert {event["type"] for event in events} - {"state"} == driver.event_types
        assert json.dumps(events).count('"first words"') == 1
        calls = [event for event in events if event["type"] == "tool_call" and event["name"] == "refund"]
        assert [call["arguments"] for call in calls] == [{"iban": "DE89"}]
        site.log.case(site.group(driver, "chat"), withhold_text=["DE89"])

    def test_forget_leaves_no_text_in_the_log_the_records_or_the_outbox(self, site):
        driver = site.machine()
        talk(driver, "chat", "private words")
        asyncio.run(driver.work("chat"))
        talk(driver, "chat", "private regrets")
        asyncio.run(driver.undo("chat"))
        talk(driver, "other", "public words")

        def stored_texts():
            paths = [path for name in ("log", "records", "outbox-a") for path in (site.directory / name).rglob("*")]
            contents = [path.read_bytes() for path in paths if path.is_file()]
            sought = (b"private words", b"private regrets", b"DE89", b"public words")
            return [text for text in sought if any(text in content for content in contents)]

        assert len(stored_texts()) == 4
        moorlog.forget(site.log, site.group(driver, "chat"))
        assert stored_texts() == [b"public words"]
        other = site.machine("new")
        with pytest.raises(moorlog.NotFound):
            texts(other, "chat")
        asyncio.run(other.delete("chat"))
        talk(other, "chat", "again")
        assert texts(site.machine("newer"), "chat") == said("again")
        assert asyncio.run(other.audit(site.log, ["chat", "other"])).problems == []

    def test_entries_have_the_trace_id_of_the_current_span(self, site):
        trace = pytest.importorskip("opentelemetry.trace")
        driver = site.machine()
        context = trace.SpanContext(0xABC, 1, is_remote=False)
        with trace.use_span(trace.NonRecordingSpan(context)):
            talk(driver, "chat", "one")
        entries = site.log.backend.prefixed(site.group(driver, "chat"), -1, 100).entries
        assert {entry.checkpoint.evidence.trace_id for _, entry in entries} == {f"{0xABC:032x}"}

    def test_audit_finds_what_backfill_mends(self, site):
        driver = site.machine()
        talk(site.bare(), "old", "one")
        talk(driver, "edited", "two")
        talk(driver, "sound", "three")
        driver.set_rows("edited", edited(driver.rows("edited"), "re: two", "re: 2"))
        chats = ["old", "edited", "sound"]

        def codes(report):
            return {problem.conversation_id: problem.code for problem in report.problems}

        old, changed = driver.conversation_id("old"), driver.conversation_id("edited")
        assert codes(asyncio.run(driver.audit(site.log, chats))) == {old: "unanchored", changed: "modified"}
        assert codes(asyncio.run(driver.backfill(chats, accept=False))) == {changed: "modified"}
        assert texts(site.machine("new"), "old") == said("one")
        assert "re: one" in json.dumps(site.events(driver, "old"))
        assert refusal(driver, "edited") == "modified"
        assert codes(asyncio.run(driver.backfill(chats, accept=True))) == {}
        assert codes(asyncio.run(driver.audit(site.log, chats))) == {}
        assert texts(site.machine("newer"), "edited") == ["two", "re: 2"]

    @pytest.mark.slow
    @pytest.mark.parametrize("moment", ["before", "after"])
    def test_a_kill_beside_the_stores_write_recovers_and_launders_nothing(self, site, moment):
        earlier = site.machine()
        talk(earlier, "chat", "one")
        rows_before = earlier.rows("chat")
        assert site.process("a", "kill", moment).wait(120) == -signal.SIGKILL
        driver = site.machine()
        rows = driver.rows("chat")
        assert (rows != rows_before) == (moment == "after")

        driver.set_rows("chat", edited(rows, "re: one", "re: 1"))
        assert refusal(driver, "chat") == "modified"
        if moment == "after":
            driver.set_rows("chat", edited(rows, "killed", "forged"))
            assert refusal(driver, "chat") == "modified"
        driver.set_rows("chat", rows)
        recovered = texts(driver, "chat")
        assert ("killed" in recovered) == (moment == "after")
        assert "killed" in json.dumps(site.events(driver, "chat"))

        if moment == "after":
            driver.set_rows("chat", rows_before)
            assert refusal(site.machine("new"), "chat") in ("missing", "modified")
            driver.set_rows("chat", rows)
        talk(driver, "chat", "two")
        assert texts(site.machine("newer"), "chat") == [*recovered, *said("two")]

    @pytest.mark.slow
    @pytest.mark.parametrize("outboxes", ["aa", "ab"])
    def test_two_processes_write_one_chat_at_once(self, site, outboxes):
        if not self.driver_class.allows_races:
            pytest.skip("the store is for one process")
        talk(site.machine("first"), "chat", "one")
        processes = [site.process(name, "race", number) for number, name in enumerate(outboxes)]
        assert [process.wait(120) for process in processes] == [0, 0]
        driver = site.machine("new")
        assert {f"re: {number}.{turn}" for number in (0, 1) for turn in range(8)} <= set(texts(driver, "chat"))
        driver.outbox.flush()

        # That load has settled every race, so now no two neighbours can change places.
        rows = driver.rows("chat")
        other = site.machine("newer")
        for place in range(len(rows) - 1):
            driver.set_rows("chat", [*rows[:place], rows[place + 1], rows[place], *rows[place + 2 :]])
            assert refusal(other, "chat") == "modified"


def die_at_write(moment):
    """Have this process killed once its next write is journalled, or once the store has taken that."""
    method = "begin" if moment == "before" else "end"
    begin = Tracked.begin

    def die(tracked, intent, *outcome):
        if moment == "before":
            begin(tracked, intent)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(Tracked, method, die)


async def wait_for_rival(directory, number):
    (directory / f"ready-{number}").touch()
    while len(list(directory.glob("ready-*"))) < 2:
        await asyncio.sleep(0.01)


async def run_process(driver_name, directory, records, machine, task, argument):
    module, _, name = driver_name.partition(":")
    directory = Path(directory)
    # The machine that runs the tests may be busy.
    loading.DELIVERY_SECONDS = 20.0
    with moorlog.connect(directory / "log", records=records or None) as log:
        outbox = Outbox(log, directory / f"outbox-{machine}")
        driver = getattr(import_module(module), name)(directory, outbox)
        if task == "kill":
            die_at_write(argument)
            await driver.turn("chat", "killed")
        else:
            await wait_for_rival(directory, argument)
            for turn in range(8):
                await driver.turn("chat", f"{argument}.{turn}")
        outbox.flush()
        driver.close()


if __name__ == "__main__":
    asyncio.run(run_process(*sys.argv[1:]))
