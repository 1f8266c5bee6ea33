"""`moorlog.forget`: erasing runs' records and salts, and logging that they were erased."""

import logging
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

import msgspec

from moorlog.errors import InputError, NotFound, Refused
from moorlog.evidence.index import as_group, namesake_of
from moorlog.evidence.records.commit import commitment_in
from moorlog.files import StrPath
from moorlog.protocol.backend import TIMEOUT
from moorlog.runtime.erasing import outboxes as outbox_copies
from moorlog.runtime.erasing.declarations import Declaration, Declarer, declaration_for
from moorlog.runtime.erasing.late_steps import has_undeclared_steps, late_declaration
from moorlog.runtime.log import Log
from moorlog.runtime.outbox.queue import Queue
from moorlog.runtime.records.lines import RunName
from moorlog.runtime.records.steps import no_record_store
from moorlog.runtime.records.store import RecordStore, StoredRun

logger = logging.getLogger("moorlog")


class ForgottenRun(msgspec.Struct, frozen=True):
    """A run whose records and salts are erased.

    Attributes:
        run_id: The run's id.
        declaration: The run that declares the erasure, or None if no entry of this run ever reached the log.
    """

    run_id: str
    declaration: str | None


class Forgotten(msgspec.Struct, frozen=True):
    """What `forget` erased or, in a dry run, would erase.

    Attributes:
        dry_run: Whether this was a dry run, which erases nothing.
        runs: The runs whose records and salts are erased.
        skipped: The ids of runs that are old enough, and that this key may not erase.
        outboxes: The directories of the outboxes that were searched.
    """

    dry_run: bool
    runs: list[ForgottenRun]
    skipped: list[str]
    outboxes: list[str]


def forget(
    log: Log,
    group: str | None = None,
    *,
    older_than: float | timedelta | None = None,
    dry_run: bool = False,
    outboxes: Iterable[StrPath] = (),
    timeout: float = TIMEOUT,
) -> Forgotten:
    """Erase the records and salts of a group's runs, or of each run that has stored none for `older_than` seconds.

    Each erasure is declared in the log first, by the run's writer or an owner. Proofs still verify afterwards, and
    salted runs cannot resume. If this is interrupted, call it again. Stop the runs' agents before you call it.

    With `dry_run`, nothing is erased, and the result says what would be.

    This user's outboxes are flushed, for up to `timeout` seconds each, and cleared. `outboxes` names any others.
    Raises `Refused`, and erases nothing, if the key may not erase all of the group or an outbox cannot be flushed.
    Raises `NotFound` if neither the store nor the log knows the group, or if all its records went to another store.
    If only some did, the rest are erased, and a warning is logged.
    """
    if not isinstance(log, Log):
        raise InputError(f"the log must be from moorlog.connect, in asyncio code too; this is {type(log).__name__}")
    store = log.records
    if store is None:
        raise no_record_store("erasing records")
    if isinstance(outboxes, str):
        raise InputError("outboxes takes a list, even of one")
    selection = _Selection(group, older_than)
    declarer = Declarer(log)

    with outbox_copies.open_outboxes(log.origin, store.name, outboxes) as queues:
        # 1. Bring the log up to date, so that the declared tips cover every step whose record is erased.
        if not dry_run:
            for queue in queues:
                outbox_copies.deliver(log, queue, timeout)

        # 2. Choose the runs, and the key that declares each.
        chosen = sorted({*selection.choose(log.origin, store, queues), *selection.erased_too_early(log, store)})
        if not chosen:
            selection.check_known(log)
        selection.check_store(log, store, chosen)
        erased, skipped = _plan(log, declarer, chosen)
        if skipped and group is not None:
            raise Refused(
                f"this key may not erase run {skipped[0]!r}, so nothing was erased; use its writer's key or an owner's",
                "not_run_owner",
            )

        if not dry_run:
            _erase(store, declarer, queues, erased)
            erased |= _declare_late_steps(log, store, declarer, erased)
        runs = [_describe(run, declaration) for run, declaration in erased.items()]
        return Forgotten(dry_run, runs, skipped, [str(queue.path) for queue in queues])


def _plan(log: Log, declarer: Declarer, runs: list[RunName]) -> tuple[dict[RunName, Declaration | None], list[str]]:
    """Return the runs that can be erased, each with its declaration if it is in the log, and the ids of the others."""
    erased: dict[RunName, Declaration | None] = {}
    skipped = []
    for run in runs:
        tip = log.tip(run.run_id)
        signer = declarer.signer_for(run.run_id, tip)
        if signer is None:
            skipped.append(run.run_id)
        elif tip is None:
            erased[run] = None
        else:
            erased[run] = declaration_for(tip, signer)
    return erased, skipped


def _erase(
    store: RecordStore, declarer: Declarer, queues: list[Queue], erased: dict[RunName, Declaration | None]
) -> None:
    """Each step can be repeated, and the files that make a rerun choose a run are deleted only after it is declared."""
    runs = set(erased)
    for queue in queues:
        outbox_copies.check_delivered(queue, runs)

    declared = {run: declaration for run, declaration in erased.items() if declaration is not None}
    _declare(store, declarer, declared)

    for queue in queues:
        outbox_copies.clear(queue, runs)
    for run in erased:
        store.erase(run)


def _declare_late_steps(
    log: Log, store: RecordStore, declarer: Declarer, erased: dict[RunName, Declaration | None]
) -> dict[RunName, Declaration]:
    """Declare what was logged after the plan and erased all the same, and return those declarations."""
    late = {}
    for run, first in erased.items():
        declaration = late_declaration(log, declarer, store.read(*run), first)
        if declaration is not None:
            late[run] = declaration
    _declare(store, declarer, late)
    return late


def _declare(store: RecordStore, declarer: Declarer, declared: dict[RunName, Declaration]) -> None:
    declarer.log_all(declared.values())
    store.add_tombstones({run: bytes(declaration.erasure) for run, declaration in declared.items()})


def _describe(run: RunName, declaration: Declaration | None) -> ForgottenRun:
    return ForgottenRun(run.run_id, None if declaration is None else declaration.erasure.run_id)


class _Selection:
    """Which runs to erase: those of a group, or those of an age. Raises `InputError` unless exactly one is given."""

    def __init__(self, group: str | None, older_than: float | timedelta | None) -> None:
        if (group is None) == (older_than is None):
            raise InputError("say what to forget: either a group, or an age (--older-than)")
        # Every run id starts with the empty group.
        self._group = "" if group is None else as_group(group)
        self._cutoff_ms = None if older_than is None else (time.time() - _seconds(older_than)) * 1000

    def choose(self, origin: str, store: RecordStore, queues: list[Queue]) -> list[RunName]:
        """Return, in order, the selected runs of which the store or an outbox holds anything."""
        found = set()
        too_new = set()
        for stored in self._candidates(origin, store, queues):
            found.add(stored.run)
            if self._cutoff_ms is not None and any(step.written_at_ms > self._cutoff_ms for step in stored.steps()):
                too_new.add(stored.run)
        return sorted(found - too_new)

    def erased_too_early(self, log: Log, store: RecordStore) -> list[RunName]:
        """Return the group's runs that were erased before their last step was logged.

        An age chooses none, so that a job which runs unattended never declares a loss that nobody has looked at.
        """
        if not self._group:
            return []
        return [stored.run for stored in self._erased_before(log.origin, store) if has_undeclared_steps(log, stored)]

    def check_known(self, log: Log) -> None:
        """Raise `NotFound` if the log has no run of the group, so that a slip does not pass for an erasure."""
        if self._group and next(self._logged_run_ids(log), None) is None:
            raise NotFound(
                f"neither the log nor the record store has a run in {self._group!r}; "
                "check the group's name, and the secret if there is one"
            )

    def check_store(self, log: Log, store: RecordStore, chosen: list[RunName]) -> None:
        """Say if a run of the group has records that this store never held, since those will not be erased.

        That is a warning if the store knows other runs of the group. Otherwise this raises `NotFound`.
        """
        if not self._group:
            return
        known = {run.run_id for run in chosen}
        known |= {stored.run.run_id for stored in self._erased_before(log.origin, store)}
        unknown = (run_id for run_id in self._logged_run_ids(log) if run_id not in known)
        elsewhere = next((run_id for run_id in unknown if _has_records(log, run_id)), None)
        if elsewhere is None:
            return
        problem = f"run {elsewhere!r} has records that are not in {store.name}"
        advice = "give the record store that the run was written with"
        if not known:
            raise NotFound(f"{problem}, so nothing was erased; {advice}", "no_record")
        logger.warning("%s; to erase those too, forget the group again and %s", problem, advice)

    def _logged_run_ids(self, log: Log) -> Iterator[str]:
        for tip in log.runs(self._group):
            yield tip.run_id
        namesake = namesake_of(self._group)
        if namesake and _can_see(log, namesake):
            yield namesake

    def _erased_before(self, origin: str, store: RecordStore) -> Iterator[StoredRun]:
        yield from store.erased_runs(origin, self._group)
        namesake = namesake_of(self._group)
        if namesake:
            stored = store.read(origin, namesake)
            if stored.tombstones():
                yield stored

    def _candidates(self, origin: str, store: RecordStore, queues: list[Queue]) -> Iterator[StoredRun]:
        yield from store.runs(origin, self._group)
        namesake = namesake_of(self._group)
        if namesake:
            stored = store.read(origin, namesake)
            if stored.exists():
                yield stored
        for queue in queues:
            for _, stored in queue.pending_records.files():
                if stored.run.run_id.startswith(self._group) or stored.run.run_id == namesake:
                    yield stored


def _can_see(log: Log, run_id: str) -> bool:
    """Return whether the log has a run that this key may read. A key for one group may not read its namesake."""
    try:
        return log.tip(run_id) is not None
    except Refused as error:
        if error.code != "forbidden":
            raise
        return False


def _has_records(log: Log, run_id: str) -> bool:
    return any(commitment_in(logged.entry.checkpoint) is not None for logged in log.checkpoints(run_id))


def _seconds(age: float | timedelta) -> float:
    if isinstance(age, timedelta):
        age = age.total_seconds()
    # Written with `not`, so that NaN is refused too.
    if not isinstance(age, int | float) or not age >= 0:
        raise InputError("an age is a timedelta or a number of seconds, and is not negative")
    return age
