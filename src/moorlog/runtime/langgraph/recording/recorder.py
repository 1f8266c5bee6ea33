"""Following a graph's threads, to say what each write and each checkpoint adds.

LangGraph stores in the background, so calls come in almost any order: a write before its own checkpoint or after the
next one, and a subgraph's checkpoints before their caller's. Only the checkpoints of one namespace keep their order.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import DeltaChannelHistory
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from moorlog.process_forks import renew_locks_after_fork
from moorlog.runtime.adapter.events import Event, Redact, gap_event, to_record
from moorlog.runtime.langgraph.checkpoints.checkpoint_digest import Lineage
from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import StoredCheckpoint
from moorlog.runtime.langgraph.recording import differences, packed
from moorlog.runtime.langgraph.recording.approvals import NULL_TASK
from moorlog.runtime.langgraph.recording.changes import Change, changes_in_write, holds_message
from moorlog.runtime.langgraph.recording.events import error_event, events_of
from moorlog.runtime.langgraph.recording.notes import LOADED, Note, Part
from moorlog.runtime.langgraph.recording.remembered import Batch, Finished, Key, RememberedThread, key_of, shown_in
from moorlog.runtime.langgraph.recording.steps import START, Step, Write, is_bookkeeping, stored_step, without_shown
from moorlog.runtime.langgraph.run_ids import Locator

_MAX_THREADS = 256
_PULL_PATH = "~__pregel_pull, "
_PUSH_PATH = "~__pregel_push, "

logger = logging.getLogger("moorlog.langgraph")


class Recorder:
    """Gives `emit` a note for each write and checkpoint. Python threads may share one.

    Its methods raise only what `emit` does. Any other failure leaves an event that says so.
    """

    def __init__(
        self, owner: str, emit: Callable[[Note], None], redact: Redact | None, thaw: packed.Thaw | None
    ) -> None:
        self._owner = owner
        self._emit = emit
        self._redact = redact
        self._thaw = thaw
        # The least recently used comes first.
        self._threads: OrderedDict[str, RememberedThread] = OrderedDict()
        # Notes are emitted under the lock, so that their order is the one in which they were worked out.
        self._lock = threading.RLock()
        renew_locks_after_fork(self)

    # What is in the store

    def is_open(self, locator: Locator) -> bool:
        """Return whether a checkpoint is remembered, so that a child can be compared with it."""
        with self._lock:
            return key_of(locator) in self._thread(locator).open

    def is_known(self, locator: Locator) -> bool:
        """Return whether a checkpoint is remembered, or is known to have a child."""
        with self._lock:
            thread = self._thread(locator)
            return key_of(locator) in thread.open or key_of(locator) in thread.finished

    def remember(self, stored: StoredCheckpoint) -> None:
        """Take in a verified checkpoint that a graph may go on from. All that it holds has been recorded."""
        with self._lock, _logging_failure():
            thread = self._thread(stored.locator)
            key = key_of(stored.locator)
            step = thread.open.get(key) or stored_step(stored, self._thaw)
            thread.open_step(key, step)
            seen = {(write.task, write.channel) for write in step.writes}
            for task, channel, tree in stored.trees.pending_writes or ():
                value = packed.pack(tree, self._thaw)
                if channel in (INTERRUPT, RESUME):
                    thread.approvals.remember(step, task, channel, value)
                elif channel != ERROR and not is_bookkeeping(channel) and (task, channel) not in seen:
                    node = None if task == NULL_TASK else step.only_next_node()
                    step.writes.append(Write(channel, value, task, node, LOADED))

    def remember_replay(
        self, locator: Locator, histories: Mapping[str, DeltaChannelHistory], freeze: Callable[[Any], Any]
    ) -> None:
        """Take in what a checkpoint's delta channels are rebuilt from."""
        with self._lock, _logging_failure():
            step = self._thread(locator).open.get(key_of(locator))
            for channel, history in histories.items():
                if step is None or channel in step.replayed:
                    continue
                seed: Any = history.get("seed", [])
                values = [getattr(seed, "value", seed), *(value for _, _, value in history["writes"])]
                for value in values:
                    step.replay(channel, packed.pack(freeze(value), self._thaw))

    # What is being stored

    def checkpoint(
        self, locator: Locator, number: int, lineage: Lineage, make_step: Callable[[Step], Step], approver: Any = None
    ) -> None:
        """Note what a checkpoint adds. `make_step` is given its parent's step, and returns its own."""
        note = Note(self._owner, number, locator, [], is_checkpoint=True, relative=lineage.parent)
        with self._lock:
            thread = self._thread(locator)
            parent_key = (locator.log_namespace, lineage.parent or "")
            parent = thread.open.get(parent_key) or Step()
            self._note_early_writes(thread, parent_key, parent)
            step = Step()
            with self._noting_failure(note):
                step = make_step(parent)
                step.caller = lineage.caller
                step.namespace = locator.namespace
                self._compare(thread, note, parent, step, approver)
            self._emit(note)

            if lineage.parent:
                thread.finish_step(parent_key, Finished(locator.id, note.covers, parent))
            thread.open_step(key_of(locator), step)
            if step.source == "input" and START in step.values:
                self._note_input(thread, locator, number, step)
            for callee, first_step in thread.early_calls.pop(key_of(locator), ()):
                self._note_call(Note(self._owner, number, locator, []), callee, first_step, step)
            self._note_early_writes(thread, key_of(locator), step)

    def writes(self, batch: Batch) -> None:
        """Note what a task's writes add."""
        note = Note(self._owner, batch.number, batch.locator, [], expects_child=batch.is_edit)
        with self._lock:
            thread = self._thread(batch.locator)
            key = key_of(batch.locator)
            step = thread.open.get(key)
            finished = thread.finished.get(key)
            if step is None and finished is not None:
                step = finished.step
                note.relative = finished.child_id
                note.covers = finished.covers
            with self._noting_failure(note):
                if step is None:
                    thread.early.setdefault(key, []).append(batch)
                    self._add_interruptions(thread, note, Step(), batch)
                else:
                    self._add_interruptions(thread, note, step, batch)
                    self._add_results(thread, note, step, batch)
            self._emit(note)

    # Checkpoints

    def _compare(self, thread: RememberedThread, note: Note, parent: Step, step: Step, approver: Any) -> None:
        locator = note.locator
        if not note.relative and not locator.namespace:
            note.parts.append(self._part([{"type": "state", "name": "thread_id", "value": locator.thread_id}], {}))

        is_edit = step.source == "update"
        has_skipped_steps = differences.has_skipped_steps(parent, step)
        if has_skipped_steps:
            note.parts.append(self._part(thread.approvals.unseen_answers(parent, approver), _context(locator)))

        shown = thread.shown_by_subgraphs((locator.log_namespace, note.relative or ""))
        if has_skipped_steps:
            shown += thread.shown_by_subgraphs(key_of(locator))
        if parent.source == "input" and step.caller is not None:
            shown += parent.input().items()
        elif not note.relative and step.caller is not None:
            shown += thread.shown_by_outer_graph(step.caller)
        ran = differences.nodes_that_ran(parent, step)
        for changes, write in differences.checkpoint_changes(parent, step, shown):
            channel = changes[0].channel
            nodes = differences.writers_of(changes[0], parent, ran)
            context = _context(locator, nodes if write is None or write.node is None else [write.node])
            if write is not None and write.task == NULL_TASK:
                context = _context(locator) | {"via": "command"}
            if is_edit:
                context = _context(locator) | _edit_context(approver)
            part = self._changes_part(parent, changes, context, channel)
            if write is not None and not is_edit:
                part.also_in = write.number
            note.parts.append(part)

        note.covers = [*step.values]
        step.replayed = {channel: items for channel, items in parent.replayed.items() if channel not in step.values}
        for write in parent.writes:
            if write.channel not in step.values and write.channel not in step.snapshots:
                step.replay(write.channel, write.value)
        for channel, snapshot in step.snapshots.items():
            step.replayed.pop(channel, None)
            step.replay(channel, snapshot)
        # A fork starts as a copy of its parent, sends included.
        has_new_sends = step.source == "loop" or step.sends != parent.sends
        if step.sends and has_new_sends:
            note.parts.append(self._part(differences.send_events(step), _context(locator, ran)))

    def _note_input(self, thread: RememberedThread, locator: Locator, number: int, step: Step) -> None:
        """A run's input counts as a write, so that it is recorded even if the graph gets no further."""
        note = Note(self._owner, number, locator, [])
        if step.caller is None:
            with self._noting_failure(note):
                for channel, value in step.input().items():
                    self._add_result(thread, note, step, Write(channel, value, START, START, number), {})
            self._emit(note)
        elif step.caller in thread.open:
            self._note_call(note, locator, step, thread.open[step.caller])
        else:
            thread.early_calls.setdefault(step.caller, []).append((locator, step))

    def _note_call(self, note: Note, callee: Locator, first_step: Step, caller: Step) -> None:
        """Note what a subgraph was given beyond the state of the graph that called it."""
        with self._noting_failure(note):
            for channel, value in first_step.input().items():
                changes = without_shown(changes_in_write(channel, None, value), value, shown_in(caller))
                note.parts.append(self._part(events_of(changes), _context(callee, [START])))
        self._emit(note)

    # Writes

    def _note_early_writes(self, thread: RememberedThread, key: Key, step: Step) -> None:
        for batch in thread.early.pop(key, ()):
            note = Note(self._owner, batch.number, batch.locator, [], ended=True)
            with self._noting_failure(note):
                self._add_results(thread, note, step, batch)
                for channel, tree in batch.writes:
                    if channel == INTERRUPT:
                        thread.approvals.remember(step, batch.task, channel, packed.pack(tree, self._thaw))
            self._emit(note)

    def _add_interruptions(self, thread: RememberedThread, note: Note, step: Step, batch: Batch) -> None:
        """Add the answers that a task was given, and then the question or the error that stopped it."""
        events: list[Event] = []
        for wanted in (RESUME, INTERRUPT, ERROR):
            for value in (packed.pack(tree, self._thaw) for channel, tree in batch.writes if channel == wanted):
                if wanted == RESUME:
                    events += thread.approvals.answers(step, batch.task, value, batch.approver)
                elif wanted == INTERRUPT:
                    events += thread.approvals.requests(step, batch.task, value)
                elif not thread.was_raised_in_subgraph(batch.task, value):
                    thread.errors.append((batch.locator.namespace, value))
                    events.append(error_event(packed.unpack(value)))
        if events:
            node = _node_of(step, batch)
            note.parts.append(self._part(events, _context(batch.locator, [node] if node else [])))

    def _add_results(self, thread: RememberedThread, note: Note, step: Step, batch: Batch) -> None:
        node = None if batch.task == NULL_TASK else _node_of(step, batch)
        context: dict[str, Any] = {}
        if batch.is_edit:
            context = _edit_context(batch.approver)
        elif batch.task == NULL_TASK:
            context = {"via": "command"}
        # A task that runs again replaces what it wrote, except that each command repeats the earlier ones' writes.
        if batch.task != NULL_TASK:
            step.writes = [write for write in step.writes if write.task != batch.task]
        earlier = {(write.channel, write.value) for write in step.writes if write.task in (NULL_TASK, START)}
        outputs = [tree for channel, tree in batch.writes if channel == "__end__"]
        for channel, tree in batch.writes:
            is_copy_of_output = channel == "__previous__" and tree in outputs
            if channel in (RESUME, INTERRUPT, ERROR) or is_bookkeeping(channel) or is_copy_of_output:
                continue
            write = Write(channel, packed.pack(tree, self._thaw), batch.task, node, batch.number)
            may_repeat = batch.task == NULL_TASK or node == START
            if not may_repeat or (channel, write.value) not in earlier:
                self._add_result(thread, note, step, write, context)

    def _add_result(
        self, thread: RememberedThread, note: Note, step: Step, write: Write, context: dict[str, Any]
    ) -> None:
        channel = write.channel
        is_in_stored_child = channel in note.covers and step.source is None
        if is_in_stored_child:
            return
        step.writes.append(write)
        subgraphs = thread.subgraphs_of(key_of(note.locator))
        shown = [each for subgraph in subgraphs if _is_called_by(subgraph, write) for each in shown_in(subgraph)]
        if write.node == START and step.caller is not None:
            shown += step.input().items()
        current = None if channel == START else step.values.get(channel)
        changes = without_shown(changes_in_write(channel, current, write.value), write.value, shown)
        if channel in step.replayed:
            # No checkpoint will show a delta channel, so only a message with an id can be known to be no news.
            changes = [change for change in changes if not holds_message(step.replayed[channel], change.value)]
        nodes = [write.node] if write.node and not context else []
        note.parts.append(self._changes_part(step, changes, _context(note.locator, nodes) | context, channel))

    # The rest

    def _changes_part(self, step: Step, changes: list[Change], context: dict[str, Any], channel: str) -> Part:
        """A step's write and its next checkpoint mostly have the same changes, which are then worded only once."""
        if "approver" in context:  # That may be any object, which cannot be a key.
            return Part(to_record(events_of(changes), context, self._redact), channel)
        key = (tuple(changes), repr(context))
        if key not in step.worded:
            step.worded[key] = to_record(events_of(changes), context, self._redact)
        return Part(step.worded[key], channel)

    def _part(self, events: list[Event], context: Mapping[str, Any]) -> Part:
        return Part(to_record(events, context, self._redact))

    @contextmanager
    def _noting_failure(self, note: Note) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # No value, however odd, may stop the graph.
            reason = f"part of this step was left out, since recording it raised {type(error).__name__}"
            logger.warning("%s: %s", note.locator, reason, exc_info=True)
            note.parts.append(Part([gap_event(reason)]))

    def _thread(self, locator: Locator) -> RememberedThread:
        thread = self._threads.get(locator.log_thread)
        if thread is not None:
            self._threads.move_to_end(locator.log_thread)
            return thread
        if len(self._threads) >= _MAX_THREADS:
            idle = next((name for name, other in self._threads.items() if not other.early), None)
            if idle is not None:
                del self._threads[idle]
        thread = RememberedThread()
        self._threads[locator.log_thread] = thread
        return thread


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception:  # No value, however odd, may stop the graph.
        logger.warning("a checkpoint cannot be compared with the next, whose record may repeat it", exc_info=True)


def _is_called_by(subgraph: Step, write: Write) -> bool:
    """A namespace has the id of the task that called it, or just the node's name if it outlives its calls."""
    return f":{write.task}" in subgraph.namespace or write.node in subgraph.namespace.split("|")


def _node_of(step: Step, batch: Batch) -> str | None:
    """Return the node that a task ran, from its path or else from what its checkpoint scheduled."""
    if batch.path.startswith(_PULL_PATH):
        return batch.path.removeprefix(_PULL_PATH)
    position, _, _ = batch.path.removeprefix(_PUSH_PATH).partition(",")
    if position.isdecimal() and int(position) < len(step.sends):
        node, _ = step.sends[int(position)]
        return node
    if batch.path:
        return None
    return step.only_next_node()


def _context(locator: Locator, nodes: Sequence[str] = ()) -> dict[str, Any]:
    """Return the fields that say where an event happened."""
    context: dict[str, Any] = {}
    if list(nodes) == [START]:
        context["via"] = "input"
    elif len(nodes) == 1:
        context["node"] = nodes[0]
    elif nodes:
        context["nodes"] = list(nodes)
    if locator.namespace:
        # Each part of a namespace is a node's name and a task's id, or the number of a further call by that task.
        names = [part.partition(":")[0] for part in locator.namespace.split("|")]
        context["subgraph"] = "/".join(name for name in names if not name.isdecimal())
    return context


def _edit_context(approver: Any) -> dict[str, Any]:
    if approver is None:
        return {"via": "update_state"}
    return {"via": "update_state", "approver": approver}
