"""Notes for checkpoints that are stored already, as a backfill or a copy finds them. They are marked as backfilled."""

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.langgraph.checkpoints.packed_lists import is_list
from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import StoredCheckpoint
from moorlog.runtime.langgraph.recording import packed
from moorlog.runtime.langgraph.recording.approvals import APPROVER_KEY, NULL_TASK
from moorlog.runtime.langgraph.recording.notes import Note
from moorlog.runtime.langgraph.recording.recorder import Recorder
from moorlog.runtime.langgraph.recording.remembered import Batch
from moorlog.runtime.langgraph.recording.steps import stored_step
from moorlog.runtime.langgraph.run_ids import Locator

# Returns a checkpoint, or None if it cannot be read.
Read = Callable[[Locator], StoredCheckpoint | None]


def notes_afterwards(
    thread: Iterable[Locator], read: Read, wanted: Collection[Locator], redact: Redact | None
) -> list[Note]:
    """Return the notes of the `wanted` checkpoints, given all of their thread's. No pickle is loaded."""
    notes = []

    def emit(note: Note) -> None:
        if note.locator not in wanted:
            return
        note.ended = True
        note.backfilled = True
        if note.is_checkpoint and note.locator.sibling(note.relative or "") not in wanted:
            for part in note.parts:
                part.also_in = None  # The parent's writes may never have been recorded.
        notes.append(note)

    replay = _Replay(Recorder("", emit, redact, None), read)
    for locator in sorted(thread, key=lambda locator: locator.id):
        stored = read(locator)
        if stored is not None:
            replay.add(stored)
    replay.finish()
    return notes


class _Replay:
    """Shows a recorder a thread in the order in which it happened: a checkpoint's writes come just before its child."""

    def __init__(self, recorder: Recorder, read: Read) -> None:
        self._recorder = recorder
        self._read = read
        self._numbers = itertools.count()
        self._childless: dict[Locator, StoredCheckpoint] = {}
        self._answers_in_tasks: set[bytes] = set()

    def add(self, stored: StoredCheckpoint) -> None:
        parent = stored.locator.sibling(stored.lineage.parent or "")
        metadata = stored.trees.metadata
        approver = metadata.get(APPROVER_KEY) if isinstance(metadata, dict) else None
        if parent in self._childless:
            self._add_writes(self._childless.pop(parent), approver)
        elif parent.id:
            forked = self._read(parent)
            if forked is not None:
                self._recorder.remember(forked)
        number = next(self._numbers)
        self._recorder.checkpoint(stored.locator, number, stored.lineage, lambda _: stored_step(stored, None), approver)
        self._childless[stored.locator] = stored

    def finish(self) -> None:
        for locator in sorted(self._childless, key=lambda locator: -len(locator.namespace)):
            self._add_writes(self._childless[locator], None)

    def _add_writes(self, stored: StoredCheckpoint, approver: Any) -> None:
        by_task: dict[str, list[tuple[str, Any]]] = {}
        for task, channel, tree in stored.trees.pending_writes or ():
            by_task.setdefault(task, []).append((channel, tree))
            answers = packed.pack(tree, None) if channel == RESUME and task != NULL_TASK else b"\x90"
            if is_list(answers):
                self._answers_in_tasks.update(packed.items_of(answers))

        for task, writes in by_task.items():
            batches = [writes]
            if task == NULL_TASK:
                batches = [[write for write in writes if not self._repeats_answer(*write)]]
            elif any(channel not in WRITES_IDX_MAP for channel, _ in writes):
                # The task has finished, so its interrupt came before its last answer.
                interrupts = [(channel, tree) for channel, tree in writes if channel == INTERRUPT]
                batches = [interrupts, [(channel, tree) for channel, tree in writes if channel != INTERRUPT]]
            for batch in batches:
                self._recorder.writes(Batch(stored.locator, next(self._numbers), task, "", batch, approver))

    def _repeats_answer(self, channel: str, tree: Any) -> bool:
        return channel == RESUME and packed.pack(tree, None) in self._answers_in_tasks
