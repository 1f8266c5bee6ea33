"""What a format's rule is, and how a broken one is reported.

A rule is a function that yields the field and the cause of each fault that it finds. The function's name appears in
errors as `rule`, so programs depend on it and it must not change.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, ParamSpec

from moorlog.errors import InputError, MoorlogError, Refused
from moorlog.evidence.models import Status

P = ParamSpec("P")

Faults = Iterator[tuple[str, str]]

_MAX_KEY_SHOWN = 80


class BrokenRule(MoorlogError):
    """A state, or the step to it, breaks the named `rule` at `field`."""

    def __init__(self, rule: str, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause} (rule {rule})")
        self.rule = rule
        self.field = field
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rule, self.field, self.cause)


class InvalidState(BrokenRule, InputError):
    """The state is wrong in itself, whatever came before it.

    Attributes:
        rule: The name of the rule that it breaks.
        field: Where in the state it breaks it.
        cause: What is wrong there.
    """

    code = "invalid_state"


class BadTransition(BrokenRule, Refused):
    """The state may be valid, but it cannot come at this place in its run.

    Attributes:
        rule: The name of the rule that the step breaks.
        field: Where in the state it breaks it.
        cause: What is wrong there.
    """

    code = "bad_transition"


class Step(NamedTuple):
    """What the rules see of one checkpoint."""

    run_id: str
    sequence: int
    # The id of the entry before it in the run.
    previous: str | None
    state_format: str | None
    status: Status | None
    # The parsed state, or None if it is not available.
    state: Any = None


def enforce(error: type[BrokenRule], rules: Iterable[Callable[P, Faults]], *args: P.args, **kwargs: P.kwargs) -> None:
    """Call each rule with the arguments, in order, and raise `error` at the first fault.

    A rule may therefore assume that the rules before it hold.
    """
    for rule in rules:
        for field, cause in rule(*args, **kwargs):
            raise error(rule.__name__, field, cause)


def member_path(path: str, key: str) -> str:
    """Return the path of the member `key` of the object at `path`. An odd or long key is quoted and cut short."""
    if not key.isidentifier() or len(key) > _MAX_KEY_SHOWN:
        return f"{path}[{key[:_MAX_KEY_SHOWN]!r}]"
    if not path:
        return key
    return f"{path}.{key}"
