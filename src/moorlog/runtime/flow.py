"""Flow runs in the log: one run for each, and one entry for each version."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from moorlog.errors import Conflict, Refused
from moorlog.evidence.formats.flow.model import SCHEMA_VERSION, FlowCheckpoint, Object, checked_flow_run_id, run_id_of
from moorlog.evidence.formats.names import FLOW_FORMAT
from moorlog.evidence.formats.rule import BadTransition, InvalidState
from moorlog.evidence.formats.values import serialise
from moorlog.evidence.models import Status
from moorlog.evidence.rules import Tip
from moorlog.files import StrPath
from moorlog.runtime.adapter.anchored_states import AnchoredStates, validate_state
from moorlog.runtime.log import Log
from moorlog.runtime.states import StateStore
from moorlog.verify.receipt import Receipt

__all__ = ["BadTransition", "FlowCheckpoint", "FlowStore", "InvalidState", "VersionConflict", "WorkCtrlStore"]

# The fields of a WorkCtrl snapshot that a checkpoint repeats in its two sidecars.
_CONTROLLER_FIELDS = (
    "status",
    "lastTickNo",
    "branchDecisions",
    "orchestration",
    "openWaitHandles",
    "closedWaitHandles",
    "appliedResumeSignals",
)
_NODE_FIELDS = ("nodeResults", "waitResults")


class VersionConflict(Conflict):
    """The run is not at the version that the caller expected. None stands for a run with no version yet.

    Attributes:
        expected: The version that the caller gave.
        actual: The version that the run is at.
    """

    code = "version_conflict"

    def __init__(self, expected: int | None, tip: Tip | None) -> None:
        self.expected = expected
        self.actual = _version_at(tip)
        super().__init__(f"the flow run's version is {self.actual}, not {expected!r}; load it and try again", tip)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.expected, self.tip)


class FlowStore:
    """Stores the versions of flow runs, and anchors each one that obeys the rules.

    `log` anchors the versions. `states` keeps them, and is a `StateStore` or the directory of one.
    Threads and processes that share a writer's name and a state store may share its runs.
    """

    def __init__(self, log: Log, states: StateStore | StrPath) -> None:
        self._anchored = AnchoredStates(log, states)

    @staticmethod
    def run_id(instance_id: str, run_id: str) -> str:
        """Return a flow run's id in the log."""
        return checked_flow_run_id(instance_id, run_id)

    def load(self, instance_id: str, run_id: str) -> FlowCheckpoint | None:
        """Return the newest version, checked against the log, or None if there is none. The caller may change it."""
        receipt = self._anchored.newest(self.run_id(instance_id, run_id))
        if receipt is None:
            return None
        checkpoint: FlowCheckpoint = self._anchored.read(receipt, FLOW_FORMAT)
        return checkpoint

    def commit(
        self, expected_version: int | None, checkpoint: Mapping[str, Any], *, status: Status | None = None
    ) -> Receipt:
        """Anchor the version after `expected_version`, which is None for a new run, and return its receipt.

        A terminal checkpoint closes its run. Give a `status` of failed or cancelled to close one that is not terminal.

        Raises `VersionConflict` if the run is at another version, and `InvalidState` or `BadTransition` if the
        checkpoint breaks a rule.
        """
        state = validate_state(FLOW_FORMAT, serialise(checkpoint))
        run = self._anchored.log.run(run_id_of(state.parsed))
        if expected_version != _version_at(run.tip):
            raise VersionConflict(expected_version, run.tip)
        try:
            return self._anchored.append(run, state, status=status)
        except Refused as error:
            # Another writer may have got in first. If that writer closed the run, the refusal says so instead.
            if error.code in ("conflict", "run_closed"):
                tip = run.refresh()
                if expected_version != _version_at(tip):
                    raise VersionConflict(expected_version, tip) from error
            raise


class WorkCtrlStore:
    """The store that a WorkCtrl engine expects: it saves and loads snapshots, each as a version of a flow run.

    `flows` keeps the versions. `instance_id`, `definition` and `config` go into each of them. `project_output` is given
    a snapshot, and returns the run's output, or None while there is no new one.
    """

    def __init__(
        self,
        flows: FlowStore,
        *,
        instance_id: str,
        definition: Object,
        config: Any,
        project_output: Callable[[Object], Any] | None = None,
    ) -> None:
        self._flows = flows
        self._instance_id = instance_id
        self._definition = definition
        self._config = config
        self._project_output = project_output

    def load(self, tree_id: str) -> Object | None:
        """Return a run's newest snapshot, or None if it has none."""
        current = self._load_checkpoint(tree_id)
        if current is None:
            return None
        return current["profile"]["snapshot"]

    def save(self, snapshot: Object) -> Receipt:
        """Anchor a snapshot as the next version of the run that its `treeId` names, and return the receipt.

        A run keeps the input and config of its first version, and keeps its output until there is a new one.
        """
        tree_id = _tree_id_of(snapshot)
        current = self._load_checkpoint(tree_id)
        output = None
        if self._project_output is not None:
            output = self._project_output(snapshot)

        checkpoint = {
            "schemaVersion": SCHEMA_VERSION,
            "instanceId": self._instance_id,
            "runId": tree_id,
            "definition": self._definition,
            "version": 0,
            "input": snapshot.get("input"),
            "config": self._config,
            "state": snapshot.get("vars"),
            "output": output,
            "controllerSidecars": {field: snapshot[field] for field in _CONTROLLER_FIELDS if field in snapshot},
            "nodeSidecars": {field: snapshot[field] for field in _NODE_FIELDS if field in snapshot},
            "profile": {"kind": "WorkCtrlFlow", "snapshot": snapshot},
        }
        if current is None:
            return self._flows.commit(None, checkpoint)

        checkpoint["version"] = current["version"] + 1
        checkpoint["input"] = current["input"]
        checkpoint["config"] = current["config"]
        if output is None:
            checkpoint["output"] = current["output"]
        return self._flows.commit(current["version"], checkpoint)

    def remove(self, tree_id: str) -> NoReturn:
        """Raise `Refused`, because nothing is ever removed from a log."""
        raise Refused(f"the flow run {tree_id!r} cannot be removed from a log; erase its states instead", "append_only")

    def _load_checkpoint(self, tree_id: str) -> FlowCheckpoint | None:
        current = self._flows.load(self._instance_id, tree_id)
        if current is None:
            return None
        kind = current["profile"]["kind"]
        if kind != "WorkCtrlFlow":
            raise BadTransition("facts_are_immutable", "profile.kind", f"run {tree_id!r} is {kind}, not WorkCtrlFlow")
        return current


def _tree_id_of(snapshot: object) -> str:
    if isinstance(snapshot, dict):
        tree_id = snapshot.get("treeId")
        if isinstance(tree_id, str) and tree_id:
            return tree_id
    raise InvalidState("shape", "treeId", "a snapshot must be a dict that names its run here")


def _version_at(tip: Tip | None) -> int | None:
    """Return the version of a flow run with this tip. Versions count from 0, and sequences from 1."""
    if tip is None:
        return None
    return tip.sequence - 1
