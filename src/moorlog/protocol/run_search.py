"""What a search for runs asks for, and what it finds."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from moorlog.errors import InputError
from moorlog.evidence.fields import MAX_ID_BYTES
from moorlog.evidence.models import Checkpoint
from moorlog.evidence.rules import Tip
from moorlog.verify.claims import is_deletion

RunStatus = Literal["open", "completed", "failed", "cancelled", "deleted"]
# Returns the checkpoint of a run that has a given sequence.
ReadCheckpoint = Callable[[Tip, int], Checkpoint]


class FoundRun(Struct, gc=False):
    """A run. `status` is its tip's, but for a run that is `open` or whose thread was `deleted`.

    `created_at_ms` is the time that its newest checkpoint claims. A server of 0.1.0 does not say.
    """

    tip: Tip
    status: RunStatus
    created_at_ms: int | float | None = None


class FoundRuns(NamedTuple):
    """What one stretch of a search found among the `scanned` runs. `next` is the next `after`, or None at the end."""

    runs: list[FoundRun]
    scanned: int
    next: str | None


@dataclass(frozen=True)
class RunFilter:
    """The conditions that a run must all meet. Raises `InputError` if they make no sense.

    `contains` and `writer` match in any letter case. `since` and `until` are POSIX times, and match a run whose
    claimed times, from its first checkpoint to its newest, reach into that period.
    """

    prefix: str = ""
    contains: str = ""
    status: RunStatus | None = None
    writer: str = ""
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        statuses = get_args(RunStatus)
        if self.status is not None and self.status not in statuses:
            raise InputError(f"a run's status is one of {', '.join(statuses)}, not {self.status!r}")
        if max(len(self.contains), len(self.writer)) > MAX_ID_BYTES:
            raise InputError(f"a text to search for has at most {MAX_ID_BYTES:,} characters")
        if self.since is not None and self.until is not None and self.since > self.until:
            raise InputError("the period ends before it starts; swap `since` and `until`")

    def matches(self, tip: Tip, read: ReadCheckpoint) -> bool:
        """Return whether a run that has the prefix meets the rest. It calls `read` only if the tip cannot tell."""
        if self._folded_part not in _fold(tip.run_id):
            return False
        if self.writer and _fold(self.writer) != _fold(tip.writer):
            return False
        if self.status is not None and not _has_status(tip, self.status, read):
            return False
        if self.since is not None and _claimed_time(read(tip, tip.sequence)) < self.since:
            return False
        return self.until is None or _claimed_time(read(tip, 1)) <= self.until

    @cached_property
    def _folded_part(self) -> str:
        return _fold(self.contains)


def run_status(tip: Tip, read: ReadCheckpoint) -> RunStatus:
    """Return a run's status as people are shown it."""
    if tip.status is None:
        return "open"
    if is_deletion(read(tip, tip.sequence)):
        return "deleted"
    return tip.status


def _has_status(tip: Tip, wanted: RunStatus, read: ReadCheckpoint) -> bool:
    is_possible = wanted in (tip.status or "open", "deleted")
    return is_possible and run_status(tip, read) == wanted


def _claimed_time(checkpoint: Checkpoint) -> float:
    return checkpoint.evidence.created_at_ms / 1000


def _fold(text: str) -> str:
    """Return a text in the form that it shares with its other letter cases, however its accents were typed."""
    return unicodedata.normalize("NFC", text.casefold())
