"""The rules of history for runs.

Admission, `check`, the auditor and the history verifier all call these. `admit_checkpoint` needs a view
of the whole log; `check_writer`, `extend_run` and `check_fork` need only the entries in question.
"""

import re
from typing import Protocol

from msgspec import UNSET, Struct

from moorlog.errors import Conflict, Refused
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.fields import MAX_SAFE_INTEGER
from moorlog.evidence.grants import GrantView, Rights, authorize, check_origin
from moorlog.evidence.models import ID_PREFIX, Checkpoint, Evidence, Labels, Status
from moorlog.evidence.provenance import ProvenanceView, admit_computation, labels_of

_NUMBER = re.compile(r"0|[1-9][0-9]{0,15}")


class Tip(Struct, frozen=True, gc=False):
    """A run as of its newest entry: all that is needed to check or make the next one.

    Attributes:
        run_id: The run's id.
        writer: The name of the key that writes it.
        sequence: How many checkpoints it has.
        entry_id: The newest entry's id.
        index: The newest entry's place in the log, from 0.
        checkpoint_id: The newest checkpoint's id.
        status: The status that closed the run, or None while it is open.
        fork_of: The id of the checkpoint that the run forked, or None.
        labels: The newest checkpoint's labels, or None.
    """

    run_id: str
    writer: str
    sequence: int
    entry_id: str
    index: int
    checkpoint_id: str
    # The n of the run's newest `checkpoint:{run}:{n}` id, if it has had one.
    number: int | None = None
    status: Status | None = None
    fork_of: str | None = None
    labels: Labels | None = None


class View(GrantView, ProvenanceView, Protocol):
    """The log as it stands before the entry being checked."""

    def tip(self, run_id: str) -> Tip | None:
        """Return the run's tip, or None if it has no entries."""
        ...

    def find_checkpoint(self, checkpoint_id: str) -> LoggedEntry | None:
        """Return the checkpoint with this id, or None if the log has none."""
        ...


def split_id(checkpoint_id: str) -> tuple[str, int] | None:
    """Return the run and number of a `checkpoint:{run}:{n}` id, or None for any other id."""
    if not checkpoint_id.startswith(ID_PREFIX):
        return None
    run_id, _, digits = checkpoint_id.removeprefix(ID_PREFIX).rpartition(":")
    if not _NUMBER.fullmatch(digits):
        return None
    number = int(digits)
    if number > MAX_SAFE_INTEGER:
        return None
    return run_id, number


def source_ids(fork_of: str) -> list[str]:
    """Return the checkpoint ids that a `fork_of` can mean, since it may carry one extra `checkpoint:`."""
    if fork_of.startswith(ID_PREFIX):
        return [fork_of, fork_of.removeprefix(ID_PREFIX)]
    return [fork_of]


def admit_checkpoint(entry: Entry, body: Checkpoint, index: int, view: View) -> Tip:
    """Check every rule for a checkpoint about to take `index`, and return its run's new tip.

    `body` is the entry's. Raises `Conflict` if it does not extend its run, and `Refused` for any other rule.
    """
    # 1. It is meant for this log, and signed by a writer who may write this run.
    check_origin(entry, view.origin)
    rights = check_writer(entry, body, view.rights(body.writer))

    # 2. It extends its run, or starts one, perhaps as a fork.
    evidence = body.evidence
    tip = view.tip(evidence.parent_run_id)
    source = None
    if tip is None and body.fork and evidence.fork_of:
        source = _find_source(evidence.fork_of, body.fork.source, view)
    new_tip = extend_run(tip, entry, body, index, source)

    # 3. Its id is new. A structured id names its run and grows within it, so only an opaque one can be taken.
    is_opaque_id = not evidence.checkpoint_id.startswith(ID_PREFIX)
    if is_opaque_id and view.find_checkpoint(evidence.checkpoint_id) is not None:
        raise Refused(f"the checkpoint id {evidence.checkpoint_id!r} is already taken", "duplicate_id")

    # 4. Its inputs, reads and labels obey their rules. Most checkpoints have none, and inherit none.
    tip_labels = None if tip is None else tip.labels
    if body.computation is not UNSET or source is not None or tip_labels is not None:
        admit_computation(body, tip_labels, source, rights, view)
    return new_tip


def _find_source(fork_of: str, entry_id: str, view: View) -> Entry | None:
    """Return the logged checkpoint that `fork_of` means and that has this entry id, or None if there is none."""
    for checkpoint_id in source_ids(fork_of):
        logged = view.find_checkpoint(checkpoint_id)
        if logged is not None and logged.entry.id == entry_id:
            return logged.entry
    return None


def check_writer(entry: Entry, body: Checkpoint, rights: Rights | None) -> Rights:
    """Raise `Refused` unless the entry is signed by its writer, and the writer may write its run.

    `rights` are those that the writer holds at the entry's index, or None. They are returned.
    """
    rights = authorize(entry, rights, "WRITE")
    prefix = rights.prefix
    if prefix and not body.evidence.parent_run_id.startswith(prefix):
        raise Refused(f"{body.writer!r} may write only runs whose id starts with {prefix!r}", "forbidden")
    return rights


def extend_run(tip: Tip | None, entry: Entry, body: Checkpoint, index: int, source: Entry | None = None) -> Tip:
    """Check that an entry follows `tip`, which is None for a new run, and return the run's new tip.

    `source` is the earlier checkpoint that a fork's first entry names. The signature is not checked here.
    Raises `Conflict` if the entry follows something else, and `Refused` if it breaks another rule of runs.
    """
    evidence = body.evidence
    run_id = evidence.parent_run_id
    if tip is None:
        if body.sequence != 1 or body.previous is not UNSET:
            raise Conflict(f"run {run_id!r} has no entries, so the next has sequence 1 and no previous")
        number = None
        fork_of = check_fork(body, source)
    else:
        _check_follows(tip, body)
        number = tip.number
        fork_of = tip.fork_of
    if evidence.checkpoint_id.startswith(ID_PREFIX):
        number = _check_number(evidence, number)
    status = None if body.status is UNSET else body.status
    labels = None if body.computation is UNSET else labels_of(body)
    return Tip(
        run_id, body.writer, body.sequence, entry.id, index, evidence.checkpoint_id, number, status, fork_of, labels
    )


def check_alone(body: Checkpoint) -> None:
    """Raise `Refused` if a checkpoint breaks a rule that can be checked with no other entry beside it."""
    first_by_sequence = body.sequence == 1
    first_by_link = body.previous is UNSET
    if first_by_sequence != first_by_link:
        raise Refused("a run's first entry has sequence 1 and no previous, and no other entry has either", "conflict")
    if body.evidence.checkpoint_id.startswith(ID_PREFIX):
        _check_number(body.evidence, None)


def check_fork(body: Checkpoint, source: Entry | None) -> str | None:
    """Return the id of the checkpoint that a run's first entry forks from, or None if it is no fork.

    `source` is that checkpoint's entry, or None if it was not found. Raises `Refused` if the fork is unsound.
    """
    fork_of = body.evidence.fork_of
    if not body.fork and not fork_of:
        return None
    if not body.fork or not fork_of:
        raise Refused("a fork's first entry needs both fork.source and evidence.fork_of", "bad_fork")
    if source is None or source.id != body.fork.source or not isinstance(source.body, Checkpoint):
        raise Refused(f"the fork's source, {fork_of!r}, is not a checkpoint of this log", "unknown_source")
    evidence = source.body.evidence
    names_the_source = evidence.checkpoint_id in source_ids(fork_of)
    is_of_another_run = evidence.parent_run_id != body.evidence.parent_run_id
    if not names_the_source or not is_of_another_run:
        raise Refused("fork_of must be the id of fork.source, a checkpoint of another run", "bad_fork")
    return evidence.checkpoint_id


def _check_follows(tip: Tip, body: Checkpoint) -> None:
    """Raise `Refused` or `Conflict` unless a checkpoint can come right after `tip`."""
    if body.writer != tip.writer:
        raise Refused(f"run {tip.run_id!r} belongs to another writer; fork it or pick another id", "not_run_owner")
    if tip.status:
        raise Refused(f"run {tip.run_id!r} is closed ({tip.status}); fork it to go on", "run_closed")
    if body.sequence != tip.sequence + 1 or body.previous != tip.entry_id:
        raise Conflict(
            f"the entry does not extend run {tip.run_id!r}, whose tip is {tip.checkpoint_id!r} "
            f"(sequence {tip.sequence}, entry {tip.entry_id}); continue from there, or fork",
            tip,
        )
    fork_of = body.evidence.fork_of
    names_another_source = False
    if fork_of:
        names_another_source = tip.fork_of not in source_ids(fork_of)
    if body.fork or names_another_source:
        raise Refused(
            f"only the first entry of run {tip.run_id!r} can fork; later ones omit fork_of or repeat it",
            "bad_fork",
        )


def _check_number(evidence: Evidence, last: int | None) -> int:
    """Return the number in a structured id. Raises `Refused` unless the id names its run and is above `last`."""
    # Nearly every id has the very next number, and comparing is quicker than parsing.
    next_number = 1 if last is None else last + 1
    usual_id = f"{ID_PREFIX}{evidence.parent_run_id}:{next_number}"
    if evidence.checkpoint_id == usual_id and next_number <= MAX_SAFE_INTEGER:
        return next_number

    parts = split_id(evidence.checkpoint_id)
    if parts is None or parts[0] != evidence.parent_run_id:
        form = f"{ID_PREFIX}{evidence.parent_run_id}:N"
        raise Refused(
            f"the id {evidence.checkpoint_id!r} starts with {ID_PREFIX!r}, so it must be "
            f"{form!r} with N in plain decimal, below 2^53",
            "bad_id",
        )
    _, number = parts
    if last is not None and number <= last:
        raise Refused(f"the number in {evidence.checkpoint_id!r} must be above the run's last, {last}", "bad_id")
    return number
