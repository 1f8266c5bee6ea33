"""The shape of a flow checkpoint.

Checkpoints stay plain dicts, because the rules compare whole values, with the fields that are not named here.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast
from urllib.parse import quote

import msgspec
from msgspec import Meta

from moorlog.evidence.formats.rule import InvalidState, member
from moorlog.evidence.formats.values import convert, parse, wrong_shape
from moorlog.evidence.models import Status

FLOW_FORMAT = "flow-run/v1"
FLOW_RUNS = "flow/"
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
    """One version of a flow run."""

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


PROFILE_PARTS = {
    "WorkCtrlFlow": ["snapshot"],
    "AICtrlWorkflow": ["snapshot", "ai"],
    "AIDataWorkflow": ["runGraph", "ai"],
}
_CONTROL_ENDS: dict[str, Status] = {"Completed": "completed", "Failed": "failed"}
_DATA_ENDS: dict[str, Status] = {"Succeeded": "completed", "Failed": "failed", "Cancelled": "cancelled"}
# The members of these are checked one at a time. msgspec would not say which key is at fault, and its copy of them
# all would set off full passes of the garbage collector.
_KEYED: dict[str, Any] = {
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
    value = parse(data)
    rest, keyed = value, {}
    for path in _KEYED:
        rest, keyed[path] = _set_aside(rest, path.split("."))
    profile = convert(rest, FlowCheckpoint)["profile"]
    for path, model in _KEYED.items():
        for key, item in keyed[path].items():
            try:
                msgspec.convert(item, model)
            except msgspec.ValidationError as error:
                raise wrong_shape(error, member(path, key)) from None
    for part in PROFILE_PARTS[profile["kind"]]:
        if part not in profile:
            raise InvalidState("shape", f"profile.{part}", f"is missing, and a {profile['kind']} needs it")
    return cast(FlowCheckpoint, value)


def flow_run_id(instance_id: str, run_id: str) -> str:
    """The instance's part is escaped, so that no two pairs give one id."""
    return f"{FLOW_RUNS}{quote(instance_id, safe='')}/{run_id}"


def ending(checkpoint: FlowCheckpoint) -> tuple[str, Status | None]:
    """The field that holds a checkpoint's status and, if that is terminal, the status that closes its run."""
    if checkpoint["profile"]["kind"] == "AIDataWorkflow":
        field, ends, status = "controllerSidecars.status", _DATA_ENDS, checkpoint["controllerSidecars"].get("status")
    else:
        field, ends, status = "profile.snapshot.status", _CONTROL_ENDS, checkpoint["profile"]["snapshot"].get("status")
    return field, ends.get(status) if isinstance(status, str) else None


def _set_aside(value: Any, path: list[str]) -> tuple[Any, Object]:
    """`value` with the object at `path` emptied, and that object. One that is not there counts as empty."""
    if not isinstance(value, dict) or (path and path[0] not in value):
        return value, {}
    if not path:
        return {}, value
    rest, found = _set_aside(value[path[0]], path[1:])
    return {**value, path[0]: rest}, found
