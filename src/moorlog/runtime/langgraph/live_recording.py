"""Showing a recorder what a saver is given, as it happens."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import DeltaChannelHistory

from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.adapter.sync_async import Calls
from moorlog.runtime.langgraph.checkpoints.frozen_checkpoint import FrozenCheckpoint
from moorlog.runtime.langgraph.checkpoints.intents import PutIntent, WritesIntent
from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import CheckpointStore, StoredCheckpoint
from moorlog.runtime.langgraph.index.reconciler import Reconciler
from moorlog.runtime.langgraph.load import CheckpointLoader
from moorlog.runtime.langgraph.recording.approvals import APPROVER_KEY
from moorlog.runtime.langgraph.recording.recorder import Recorder
from moorlog.runtime.langgraph.recording.remembered import Batch
from moorlog.runtime.langgraph.recording.steps import Step, new_step
from moorlog.runtime.langgraph.run_ids import Locator

# LangGraph puts this in the config of a graph that is running, and not in that of `update_state`.
_RUNTIME_KEY = "__pregel_runtime"
_DURABILITY_KEY = "__pregel_durability"


class LiveRecording:
    """Journals a note before each intent. The intent's sync makes the note durable too."""

    def __init__(
        self, store: CheckpointStore, reconciler: Reconciler, loader: CheckpointLoader, redact: Redact | None
    ) -> None:
        self._store = store
        self._reconciler = reconciler
        self._loader = loader
        self._recorder = Recorder(reconciler.owner, reconciler.journal_note, redact, store.codec.thaw)

    def remember(self, stored: StoredCheckpoint) -> None:
        """Take in a verified checkpoint that a graph may go on from."""
        self._recorder.remember(stored)

    def remember_replay(self, config: RunnableConfig, histories: Mapping[str, DeltaChannelHistory]) -> None:
        """Take in what that checkpoint's delta channels are rebuilt from."""
        self._recorder.remember_replay(self._store.names.locate(config), histories, self._store.codec.freeze)

    def checkpoint(self, config: RunnableConfig, intent: PutIntent, frozen: FrozenCheckpoint) -> Calls[None]:
        """Note what a checkpoint adds to its parent, which is loaded if it is not remembered."""
        locator = intent.locator
        if intent.lineage.parent and not self._recorder.is_open(locator.sibling(intent.lineage.parent)):
            yield from self._load(locator.sibling(intent.lineage.parent))

        def make_step(parent: Step) -> Step:
            step = new_step(frozen.checkpoint, frozen.metadata, parent, self._store.codec.thaw, frozen.packed)
            step.is_at_exit = config["configurable"].get(_DURABILITY_KEY) == "exit"
            return step

        approver = config["configurable"].get(APPROVER_KEY)
        self._recorder.checkpoint(locator, intent.number, intent.lineage, make_step, approver)

    def writes(
        self, config: RunnableConfig, intent: WritesIntent, path: str, trees: Sequence[tuple[str, Any]]
    ) -> Calls[None]:
        """Note what a task's writes add."""
        locator = intent.locator
        if not self._recorder.is_known(locator) and self._reconciler.anchored_digest(locator):
            yield from self._load(locator)
        configurable = config["configurable"]
        approver = configurable.get(APPROVER_KEY)
        is_edit = _RUNTIME_KEY not in configurable
        self._recorder.writes(Batch(locator, intent.number, intent.task, path, trees, approver, is_edit))

    def _load(self, locator: Locator) -> Calls[None]:
        stored = yield from self._loader.load(locator)
        if stored is not None:
            self._recorder.remember(stored)
