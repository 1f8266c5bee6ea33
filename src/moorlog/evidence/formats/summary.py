"""Execution summaries: what an agent needs to go on after its context is dropped."""

from typing import Any, Literal, get_args

from msgspec import UNSET, Struct, UnsetType

from moorlog.evidence.formats.rule import Faults, InvalidState, enforce
from moorlog.evidence.formats.values import WHITE_SPACE, convert, parse

VERSION = 1

Phase = Literal["investigating", "diagnosed", "implementing", "changed_unverified", "verified", "blocked", "complete"]
_INACTIVE_PHASES = ("blocked", "complete")
_FALLBACK_PHASES = ("investigating", "changed_unverified")


class Goal(Struct, frozen=True):
    """What the run is for, and how to tell that it got there.

    Attributes:
        objective: What the run is to achieve.
        acceptance: The conditions under which it has.
    """

    objective: str
    acceptance: tuple[str, ...] = ()


class Done(Struct, frozen=True):
    """Work that need not be repeated.

    Attributes:
        action: What was done.
        evidence: What shows that it was done.
    """

    action: str
    evidence: tuple[str, ...] = ()


class Progress(Struct, frozen=True):
    """Where the run stands.

    Attributes:
        phase: How far the work has come.
        summary: The same in words.
    """

    phase: Phase
    summary: str


class Watch(Struct, frozen=True):
    """Something to keep in mind, such as a risk or a constraint.

    Attributes:
        kind: What sort of thing it is.
        content: The thing itself, in words.
    """

    kind: str
    content: str


class Next(Struct, frozen=True, omit_defaults=True):
    """A step still to take.

    Attributes:
        action: What to do.
        expected_result: What should come of it.
    """

    action: str
    expected_result: str | None = None


class Summary(Struct, frozen=True, kw_only=True):
    """An execution summary. `used_fallback` is the runtime's word on how it was made, never the model's.

    Attributes:
        version: The format's version.
        goal: What the run is for.
        done: The work so far.
        state: Where the run stands.
        watch: What to keep in mind.
        next: The steps still to take.
        used_fallback: Whether it was made from the prompt and the tools, for lack of a valid candidate.
    """

    version: int = VERSION
    goal: Goal
    done: tuple[Done, ...] = ()
    state: Progress
    watch: tuple[Watch, ...] = ()
    next: tuple[Next, ...] = ()
    used_fallback: bool | UnsetType = UNSET


def read_summary(data: bytes | str) -> Summary:
    """Return the summary in a JSON text. Raises `InvalidState` if it is not valid."""
    return as_summary(parse(data))


def as_summary(value: object) -> Summary:
    """Return parsed JSON as a summary. Raises `InvalidState` if it is not valid."""
    try:
        summary = convert(value, Summary)
    except InvalidState as error:
        if error.field == "state.phase":
            phases = ", ".join(get_args(Phase))
            raise InvalidState(error.rule, error.field, f"must be one of {phases}") from error
        raise
    enforce(InvalidState, RULES, summary)
    return summary


def is_blank(text: str) -> bool:
    """Return whether a text is empty or all white space."""
    return not text.strip(WHITE_SPACE)


def known_version(summary: Summary) -> Faults:
    if summary.version != VERSION:
        yield "version", f"must be {VERSION}, not {summary.version}"


def has_objective(summary: Summary) -> Faults:
    if is_blank(summary.goal.objective):
        yield "goal.objective", "is blank"


def has_state_summary(summary: Summary) -> Faults:
    if is_blank(summary.state.summary):
        yield "state.summary", "is blank"


def active_has_next(summary: Summary) -> Faults:
    if summary.state.phase in _INACTIVE_PHASES:
        return
    if all(is_blank(step.action) for step in summary.next):
        yield "next", f"needs an action while the phase is {summary.state.phase}"


def fallback_is_unverified(summary: Summary) -> Faults:
    if summary.used_fallback and summary.state.phase not in _FALLBACK_PHASES:
        yield "state.phase", f"a fallback has checked nothing, so it cannot say {summary.state.phase}"


RULES = (known_version, has_objective, has_state_summary, active_has_next, fallback_is_unverified)


def _phase_in(phases: tuple[str, ...]) -> dict[str, Any]:
    """Return the JSON Schema of a summary that is in one of these phases."""
    return {"properties": {"state": {"properties": {"phase": {"enum": list(phases)}}}}}


def _not_blank(field: str) -> dict[str, Any]:
    """Return the JSON Schema of an object whose `field` is not blank."""
    return {"properties": {field: {"pattern": f"[^{WHITE_SPACE}]"}}}


# The rules as JSON Schema, to go beside the shape that is generated from `Summary`.
SCHEMA_RULES: dict[str, Any] = {
    "properties": {"version": {"const": VERSION}, "goal": _not_blank("objective"), "state": _not_blank("summary")},
    "anyOf": [
        _phase_in(_INACTIVE_PHASES),
        {"required": ["next"], "properties": {"next": {"contains": _not_blank("action")}}},
    ],
    "if": {"required": ["used_fallback"], "properties": {"used_fallback": {"const": True}}},
    "then": _phase_in(_FALLBACK_PHASES),
}
