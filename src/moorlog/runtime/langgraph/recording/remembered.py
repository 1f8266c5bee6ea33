"""What the recorder remembers of each thread, and what it lets go of as the thread goes on."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorlog.runtime.adapter.recent import put_newest
from moorlog.runtime.langgraph.recording.approvals import Approvals
from moorlog.runtime.langgraph.recording.differences import Shown
from moorlog.runtime.langgraph.recording.steps import Step
from moorlog.runtime.langgraph.run_ids import Locator

_MAX_STEPS_IN_THREAD = 256
_MAX_ERRORS = 64

# A checkpoint's log namespace and id.
Key = tuple[str, str]


class Batch(NamedTuple):
    """One task's writes, as trees."""

    locator: Locator
    # That of the intent.
    number: int
    task: str
    path: str
    writes: Sequence[tuple[str, Any]]
    approver: Any = None
    # Whether it is by `update_state`.
    is_edit: bool = False


class Finished(NamedTuple):
    """A checkpoint that has a child, and may still get the writes that led to it."""

    child_id: str
    covers: list[str]
    step: Step


@dataclass
class RememberedThread:
    """What is remembered of one thread."""

    # The checkpoints without a child, the least recently used first.
    open: OrderedDict[Key, Step] = field(default_factory=OrderedDict)
    finished: OrderedDict[Key, Finished] = field(default_factory=OrderedDict)
    # Writes to checkpoints that have not been stored yet.
    early: dict[Key, list[Batch]] = field(default_factory=dict)
    # By a checkpoint that has not been stored yet, the first checkpoints of the subgraphs that it has called.
    early_calls: dict[Key, list[tuple[Locator, Step]]] = field(default_factory=dict)
    # The newest errors, each with the namespace that it was raised in.
    errors: deque[tuple[str, bytes]] = field(default_factory=lambda: deque(maxlen=_MAX_ERRORS))
    approvals: Approvals = field(default_factory=Approvals)

    def open_step(self, key: Key, step: Step) -> None:
        """Remember a checkpoint as one that a graph may go on from."""
        self.finished.pop(key, None)
        put_newest(self.open, key, step, _MAX_STEPS_IN_THREAD)

    def finish_step(self, key: Key, finished: Finished) -> None:
        """Remember that a checkpoint now has a child."""
        self.open.pop(key, None)
        # The one before it has a child that is stored, so its values and its subgraphs' are needed no more.
        _, checkpoint_id = key
        for earlier_key, earlier in reversed(self.finished.items()):
            if earlier.child_id == checkpoint_id:
                self.finished[earlier_key] = earlier._replace(step=_without_values(earlier.step))
                if self.subgraphs_of(earlier_key):
                    self._forget_subgraphs(earlier_key)
                break
        self.finished[key] = finished
        if len(self.finished) > _MAX_STEPS_IN_THREAD:
            self.finished.popitem(last=False)

    def subgraphs_of(self, caller: Key) -> list[Step]:
        """Return the newest step of each subgraph that a checkpoint has called."""
        return [step for step in self.open.values() if step.caller == caller]

    def shown_by_subgraphs(self, caller: Key) -> Shown:
        """Return the values that the records of a checkpoint's subgraphs have shown."""
        return [shown for step in self.subgraphs_of(caller) for shown in shown_in(step)]

    def shown_by_outer_graph(self, caller: Key) -> Shown:
        """Return the values of the newest step in the caller's namespace.

        With `durability="exit"`, a subgraph is stored first, and its caller may never be.
        """
        namespace, _ = caller
        steps = [step for (other_namespace, _), step in self.open.items() if other_namespace == namespace]
        return [shown for step in steps[-1:] for shown in shown_in(step)]

    def was_raised_in_subgraph(self, task: str, error: bytes) -> bool:
        """Return whether a task's error came from a subgraph, whose namespace holds the id of the calling task."""
        return any(f":{task}" in namespace and other == error for namespace, other in self.errors)

    def _forget_subgraphs(self, caller: Key) -> None:
        for key in [key for key, step in self.open.items() if step.caller == caller]:
            del self.open[key]
            self._forget_subgraphs(key)
        for key in [key for key, finished in self.finished.items() if finished.step.caller == caller]:
            del self.finished[key]
            self._forget_subgraphs(key)


def key_of(locator: Locator) -> Key:
    """Return what a checkpoint is remembered by, within its thread."""
    return locator.log_namespace, locator.id


def shown_in(step: Step) -> Shown:
    """Return the values that a step holds, those of its delta channels too."""
    return [*step.values.items(), *step.replayed.items()]


def _without_values(step: Step) -> Step:
    sends = [(node, b"") for node, _ in step.sends]
    return Step(triggered=step.triggered, sends=sends, requests=step.requests, answer_counts=step.answer_counts)
