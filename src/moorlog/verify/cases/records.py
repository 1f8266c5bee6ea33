"""The records that a case discloses, and what it shows of those that it does not."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from moorlog.errors import InputError, Unsupported, VerificationError
from moorlog.evidence.digest import SALTED
from moorlog.evidence.entry import LoggedEntry
from moorlog.evidence.formats.names import REMOVED_FORMAT
from moorlog.evidence.models import Checkpoint
from moorlog.evidence.provenance import labels_of
from moorlog.evidence.records.commit import commitment_in
from moorlog.evidence.records.erasure import ErasedTip, Erasure, is_declaration
from moorlog.evidence.records.opening import OpenedRecord
from moorlog.text import counted
from moorlog.verify.cases.file import CaseFile
from moorlog.verify.verdict import RecordStatus


class StepRecord(NamedTuple):
    """What a case holds of one checkpoint's record."""

    status: RecordStatus
    # If it is `disclosed`, the record, in which fields may be withheld.
    opened: OpenedRecord | None = None
    # If it is `erased`, the checkpoint that declares so.
    declaration: LoggedEntry | None = None


class CaseRecords:
    """A case's records and declarations of erasure. Making one is checking each against its checkpoint.

    `runs` has each run's checkpoints from its first. `signed_by_owners` has the indexes of those whose writer was an
    owner then. Raises `VerificationError` if a record or a declaration is not the one that its checkpoint anchors.
    """

    def __init__(
        self, file: CaseFile, runs: Mapping[str, Sequence[LoggedEntry]], signed_by_owners: Collection[int]
    ) -> None:
        checkpoints = {logged.index: logged for run in runs.values() for logged in run}
        # The disclosed records, by their checkpoints' indexes.
        self.opened = open_records(file, checkpoints)
        # The declarations that count, and those by someone who is neither the run's writer nor an owner.
        self.declarations: list[LoggedEntry] = []
        self.by_strangers: list[LoggedEntry] = []
        # By run id, the earliest declaration that counts for each of the run's first checkpoints.
        self._erased: dict[str, list[LoggedEntry]] = {}

        for declaration, erasure in _open_erasures(file, checkpoints):
            tips = [_find_tip(tip, runs, declaration) for tip in erasure.erased]
            found = [tip for tip in tips if tip is not None]
            is_by_owner = declaration.index in signed_by_owners
            entitled = [tip for tip in found if is_by_owner or tip.writer == declaration.entry.writer]
            if entitled:
                self.declarations.append(declaration)
            if len(entitled) < len(found):
                self.by_strangers.append(declaration)
            for tip in entitled:
                covered = self._erased.setdefault(tip.evidence.parent_run_id, [])
                covered += [declaration] * (tip.sequence - len(covered))

    def of(self, logged: LoggedEntry) -> StepRecord:
        """Return what the case holds of the record of one of its checkpoints."""
        body = logged.entry.checkpoint
        if logged.index in self.opened:
            return StepRecord("disclosed", opened=self.opened[logged.index])
        if commitment_in(body) is None:
            return StepRecord("declaration" if is_declaration(body) else "none")
        covered = self._erased.get(body.evidence.parent_run_id, [])
        if body.sequence <= len(covered):
            return StepRecord("erased", declaration=covered[body.sequence - 1])
        return StepRecord("withheld")


def open_records(file: CaseFile, checkpoints: Mapping[int, LoggedEntry]) -> dict[int, OpenedRecord]:
    """Return a file's records by their entries' indexes. `checkpoints` are the file's, by index.

    Raise `VerificationError` unless each is the one that its checkpoint commits to.
    """
    _check_ascending((record.entry_index for record in file.records), "records")
    opened = {}
    for record in file.records:
        index = record.entry_index
        commitment = None
        if index in checkpoints:
            commitment = commitment_in(checkpoints[index].entry.checkpoint)
        if commitment is None:
            message = f"it has a record for entry {index}, which is no checkpoint of the file that commits to one"
            raise VerificationError(message, "record_mismatch")
        try:
            opened[index] = OpenedRecord(record.disclosed, commitment)
        except VerificationError as error:
            raise VerificationError(f"at {checkpoint_id_of(checkpoints[index])!r}, {error}", error.code) from error
    return opened


def checkpoint_id_of(logged: LoggedEntry) -> str:
    """Return the id that its writer gave a checkpoint."""
    return logged.entry.checkpoint.evidence.checkpoint_id


def is_confidential(body: Checkpoint) -> bool:
    """Return whether a checkpoint has confidentiality labels, so that a case has its record only on request."""
    labels = labels_of(body)
    return labels is not None and bool(labels.confidentiality)


def is_notice(body: Checkpoint) -> bool:
    """Return whether a checkpoint only says that something was erased or deleted, and tells of no work.

    An erasure starts a run of its own, and has no status. Otherwise it could pass an agent's run off as completed.
    """
    if is_declaration(body) and (body.sequence != 1 or body.status):
        return False
    return not _has_agents_state(body) and commitment_in(body) is None


def guessing_warnings(checkpoints: Sequence[LoggedEntry], opened: Mapping[int, OpenedRecord]) -> list[str]:
    """Return a warning if a file has both a gap and an unsalted state. Any step's state may hold another's value."""
    recorded = [logged.index for logged in checkpoints if commitment_in(logged.entry.checkpoint) is not None]
    has_gap = any(index not in opened or opened[index].withheld for index in recorded)
    guessable = [logged for logged in checkpoints if _is_guessable(logged.entry.checkpoint)]
    if not has_gap or not guessable:
        return []
    return [
        "A right guess at what is withheld or erased may be confirmed, since the state's digest has no salt at "
        f"{counted(len(guessable), 'checkpoint')}. The first is {checkpoint_id_of(guessable[0])!r}."
    ]


def _is_guessable(body: Checkpoint) -> bool:
    """Return whether a guess at an agent's state can be confirmed from this checkpoint's digest."""
    return _has_agents_state(body) and not body.evidence.state_digest.startswith(f"{SALTED}:")


def _has_agents_state(body: Checkpoint) -> bool:
    return not is_declaration(body) and body.state_format != REMOVED_FORMAT


def _open_erasures(file: CaseFile, checkpoints: Mapping[int, LoggedEntry]) -> list[tuple[LoggedEntry, Erasure]]:
    """Return each declaration of a file with its checkpoint. Raise `VerificationError` if that does not anchor it."""
    _check_ascending((index for index, _ in file.erasures), "declarations of erasure")
    opened = []
    for index, state in file.erasures:
        try:
            if index not in checkpoints:
                raise VerificationError("that is no checkpoint of the file")
            opened.append((checkpoints[index], Erasure.open(checkpoints[index].entry.checkpoint, state)))
        except Unsupported:
            raise
        except (InputError, VerificationError) as error:
            message = f"its declaration of erasure at entry {index} fails: {error}"
            raise VerificationError(message, "bad_erasure") from error
    return opened


def _find_tip(tip: ErasedTip, runs: Mapping[str, Sequence[LoggedEntry]], declaration: LoggedEntry) -> Checkpoint | None:
    """Return the checkpoint that a declaration names, or None unless the file has it, logged before the declaration."""
    run = runs.get(tip.run_id, ())
    if not 1 <= tip.sequence <= len(run):
        return None
    logged = run[tip.sequence - 1]
    if logged.entry.id != tip.entry_id or logged.index >= declaration.index:
        return None
    return logged.entry.checkpoint


def _check_ascending(indexes: Iterable[int], what: str) -> None:
    if any(earlier >= later for earlier, later in pairwise(indexes)):
        raise InputError(f"its {what} are not in the log's order, with at most one for each entry")
