"""The shape of a flow checkpoint.

Checkpoints stay plain dicts, because the rules compare whole values, with the fields that are not named here.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast
from urllib.parse import quote

import msgspec
from msgspec import Meta

from moorlog.evidence.fields import check_id
from moorlog.evidence.formats.names import FLOW_RUN_PREFIX
from moorlog.evidence.formats.rule import InvalidState, member_path
from moorlog.evidence.formats.values import convert, parse, shape_error
from moorlog.evidence.models import Status

SCHEMA_VERSION = "depa.flow-run-checkpoint/v1"

Object = dict[str, Any]
_Name = Annotated[str, Meta(min_length=1)]
_Natural = Annotated[int, Meta(ge=0)]


class Node(TypedDict):
    """A node of a data workflow, as it stands now."""

    generation: _Natural
    status: str
    nodeType: str
    config: Object
    reusePolicy: Any


class NewNode(TypedDict):
    """The node that an add-node operation declares."""

    id: _Name
    config: NotRequired[Object | None]


class Operation(TypedDict):
    """An add-node with `node`, an update-node with `nodeId` and `changes`, or a remove-node with `nodeId`."""

    op: str
    nodeId: NotRequired[str]
    node: NotRequired[NewNode]
    changes: NotRequired[Object]


class Patch(TypedDict):
    """Changes to the graph, made at one generation."""

    generation: _Natural
    operations: list[Operation]


class Invalidation(TypedDict):
    """A node's result stopped counting at this generation."""

    generation: _Natural
    nodeId: str


class GraphDefinition(TypedDict):
    """The nodes that a data workflow starts with."""

    declarationOrder: list[str]
    nodeById: dict[str, Object]


class Binding(TypedDict):
    """What a data workflow's run is bound to."""

    definition: GraphDefinition


class RunGraph(TypedDict):
    """The state of a data workflow."""

    binding: Binding
    platformDefaultPolicy: NotRequired[Literal["semantic-hash", "never"]]
    currentGeneration: _Natural
    declarationOrder: list[str]
    patchHistory: list[Patch]
    invalidations: list[Invalidation]
    nodes: dict[str, Node]


class Invocation(TypedDict):
    """A call to an agent: pending, and later completed."""

    status: str


class Agents(TypedDict):
    """The agents that a workflow has made, and its calls to them."""

    instancesById: Object
    instanceIdByName: dict[str, str]
    invocationsByKey: dict[str, Invocation]


class Profile(TypedDict):
    """The part of a checkpoint that depends on the kind of flow."""

    kind: Literal["WorkCtrlFlow", "AICtrlWorkflow", "AIDataWorkflow"]
    snapshot: NotRequired[Object]
    runGraph: NotRequired[RunGraph]
    ai: NotRequired[Agents]


class FlowCheckpoint(TypedDict):
    """One version of a flow run.

    Attributes:
        schemaVersion: The format's name.
        instanceId: The id of the flow's instance. It never changes.
        runId: The flow run's id within that instance. It never changes.
        definition: The flow's definition. It never changes.
        version: This version's number, from 0.
        input: What the run was started with. It never changes.
        config: The run's configuration. It never changes.
        state: The run's state.
        output: The run's output so far.
        controllerSidecars: What the flow's controller keeps, such as a data workflow's `status`.
        nodeSidecars: What is kept for the flow's nodes.
        profile: The flow's `kind`, and the parts that depend on it: `snapshot`, `runGraph` and `ai`.
    """

    schemaVersion: Literal["depa.flow-run-checkpoint/v1"]
    instanceId: _Name
    runId: _Name
    definition: Object
    version: _Natural
    input: Any
    config: Any
    state: Any
    output: Any
    controllerSidecars: Object
    nodeSidecars: Object
    profile: Profile


# The fields that each kind of profile must have.
PROFILE_PARTS = {
    "WorkCtrlFlow": ["snapshot"],
    "AICtrlWorkflow": ["snapshot", "ai"],
    "AIDataWorkflow": ["runGraph", "ai"],
}
# A flow's terminal statuses, each with the status that closes its run in the log.
_CONTROL_CLOSING_STATUSES: dict[str, Status] = {"Completed": "completed", "Failed": "failed"}
_DATA_CLOSING_STATUSES: dict[str, Status] = {"Succeeded": "completed", "Failed": "failed", "Cancelled": "cancelled"}
# Objects whose keys the user chooses, each with the type of its members. The members are checked one at a time:
# msgspec would not say which key is at fault, and copying them all would set off full garbage collections.
_KEYED_OBJECTS: dict[str, Any] = {
    "profile.runGraph.nodes": Node,
    "profile.runGraph.binding.definition.nodeById": dict,
    "profile.ai.instanceIdByName": str,
    "profile.ai.invocationsByKey": Invocation,
}

# What each kind of profile must hold, to go beside the shape that is generated from `FlowCheckpoint`.
SCHEMA_RULES: Object = {
    "properties": {
        "profile": {
            "anyOf": [
                {"properties": {"kind": {"const": kind}}, "required": parts} for kind, parts in PROFILE_PARTS.items()
            ]
        }
    }
}


def read_flow(data: bytes | str) -> FlowCheckpoint:
    """Return the flow checkpoint in a JSON text, with all of its fields. Raises `InvalidState` for a wrong shape."""
    value = parse(data)

    rest = value
    keyed_objects = {}
    for path in _KEYED_OBJECTS:
        rest, keyed_objects[path] = _take_object(rest, path.split("."))

    profile = convert(rest, FlowCheckpoint)["profile"]
    for path, model in _KEYED_OBJECTS.items():
        _check_members(keyed_objects[path], model, path)
    for part in PROFILE_PARTS[profile["kind"]]:
        if part not in profile:
            raise InvalidState("shape", f"profile.{part}", f"is missing, and a {profile['kind']} needs it")
    return cast(FlowCheckpoint, value)


def flow_run_id(instance_id: str, run_id: str) -> str:
    """Return a flow run's id in the log. The instance's part is escaped, so that no two pairs give the same id."""
    return f"{FLOW_RUN_PREFIX}{quote(instance_id, safe='')}/{run_id}"


def checked_flow_run_id(instance_id: str, run_id: str) -> str:
    """Return `flow_run_id` of the two parts. Raises `InputError` if either cannot be part of an id."""
    check_id(instance_id, "instanceId")
    check_id(run_id, "runId")
    return flow_run_id(instance_id, run_id)


def run_id_of(checkpoint: FlowCheckpoint) -> str:
    """Return `checked_flow_run_id` of the instance and the run that a checkpoint names."""
    return checked_flow_run_id(checkpoint["instanceId"], checkpoint["runId"])


def status_field(checkpoint: FlowCheckpoint) -> str:
    """Return the path of the field that holds a checkpoint's status."""
    if checkpoint["profile"]["kind"] == "AIDataWorkflow":
        return "controllerSidecars.status"
    return "profile.snapshot.status"


def closing_status(checkpoint: FlowCheckpoint) -> Status | None:
    """Return the status with which a terminal checkpoint closes its run, or None if it is not terminal."""
    if checkpoint["profile"]["kind"] == "AIDataWorkflow":
        status = checkpoint["controllerSidecars"].get("status")
        closing_statuses = _DATA_CLOSING_STATUSES
    else:
        status = checkpoint["profile"]["snapshot"].get("status")
        closing_statuses = _CONTROL_CLOSING_STATUSES
    if not isinstance(status, str):
        return None
    return closing_statuses.get(status)


def _check_members(members: Object, model: Any, path: str) -> None:
    for key, item in members.items():
        try:
            msgspec.convert(item, model)
        except msgspec.ValidationError as error:
            raise shape_error(error, member_path(path, key)) from error


def _take_object(value: Any, path: list[str]) -> tuple[Any, Object]:
    """Return a copy of `value` in which the object at `path` is empty, and that object.

    If there is no object at `path`, nothing is taken out and the second result is empty.
    """
    if not isinstance(value, dict):
        return value, {}
    if not path:
        return {}, value
    key, *deeper = path
    if key not in value:
        return value, {}
    rest, taken = _take_object(value[key], deeper)
    return {**value, key: rest}, taken
