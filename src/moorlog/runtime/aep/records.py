"""Reading a file of AEP records."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType

from moorlog.errors import InputError, MoorlogError, VerificationError
from moorlog.evidence.canonical import canonical_json, check_json
from moorlog.evidence.fields import MAX_TIME_MS
from moorlog.evidence.models import AEP_VERSION, Evidence, ForkReason
from moorlog.evidence.rules import split_id
from moorlog.runtime.aep.json_values import split_values
from moorlog.text import decode_saved
from moorlog.tlog.keys import PublicKey
from moorlog.tlog.text import from_base64

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# For a refusal by the log's rules, the field that it is about.
_FIELD_BY_CODE = {
    "bad_id": "checkpoint_id",
    "duplicate_id": "checkpoint_id",
    "bad_fork": "fork_of",
    "fork_cycle": "fork_of",
    "unknown_source": "fork_of",
    "forbidden": "parent_run_id",
    "not_run_owner": "parent_run_id",
    "run_closed": "parent_run_id",
    "out_of_order": "created_at_ms",
}


class Source(Struct, forbid_unknown_fields=True):
    """The long form of `fork_of`."""

    checkpoint_id: str
    run_id: str | UnsetType = UNSET


class CheckpointRecord(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An AEP Checkpoint record. It can be imported only if it names its run."""

    checkpoint_id: str
    state_digest: str
    created_at: str
    parent_run_id: str | UnsetType = UNSET
    fork_of: str | Source | UnsetType = UNSET


class ForkRecord(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An AEP Fork record: why the run `target_branch` left the run `parent_run_id`."""

    fork_id: str
    source_checkpoint_id: str
    fork_reason: ForkReason
    created_at: str
    target_branch: str | UnsetType = UNSET
    parent_run_id: str | UnsetType = UNSET


class Record(NamedTuple):
    """The evidence for one checkpoint, and where it stands in its file."""

    where: str
    evidence: Evidence
    # False for evidence made from a Checkpoint record, which says less.
    exact: bool


class Problem(NamedTuple):
    """Why a record cannot be imported, and the run that it belongs to, if that is known."""

    where: str
    error: MoorlogError
    run_id: str | None

    def __str__(self) -> str:
        field = self.error.details.get("field") or _FIELD_BY_CODE.get(self.error.code)
        if field is None or str(field) in str(self.error):
            return f"{self.where}: {self.error}"
        return f"{self.where}: {self.error} (in the field {field!r})"


class RecordFile:
    """The records of a file, and the problems of those that are malformed.

    With `key`, each record must be signed by it. Raises `InputError` if the file is not JSON text at all.
    """

    def __init__(self, data: bytes, name: str, key: PublicKey | None = None) -> None:
        self.records: list[Record] = []
        self.forks: list[tuple[str, ForkRecord]] = []
        self.problems: list[Problem] = []
        self._key = key
        try:
            text = decode_saved(data)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        for where, value, fault in split_values(text, name):
            if fault is not None:
                self._reject(where, value, _time_unit_error(value) or _with_field(fault, value))
                continue
            try:
                self._read(where, value)
            except msgspec.ValidationError as error:
                self._reject(where, value, _time_unit_error(value) or InputError(str(error)))
            except MoorlogError as error:
                self._reject(where, value, error)

    def _reject(self, where: str, value: Any, error: MoorlogError) -> None:
        self.problems.append(Problem(where, error, _guess_run_id(value)))

    def _read(self, where: str, value: Any) -> None:
        if not isinstance(value, dict):
            raise InputError("a record must be a JSON object")
        if self._key is not None:
            _check_signature(value, self._key)
        if "fork_id" in value:
            self.forks.append((where, msgspec.convert(value, ForkRecord)))
        elif "created_at" in value and "created_at_ms" not in value:
            evidence = _as_evidence(msgspec.convert(value, CheckpointRecord))
            self.records.append(Record(where, evidence, exact=False))
        else:
            self.records.append(Record(where, msgspec.convert(value, Evidence), exact=True))


def _time_unit_error(record: Any) -> InputError | None:
    """Return the error for a record whose time is too large to be in milliseconds, or None for any other."""
    created = record.get("created_at_ms") if isinstance(record, dict) else None
    if not isinstance(created, int | float) or not MAX_TIME_MS < created <= MAX_TIME_MS * 1_000_000:
        return None
    if created <= MAX_TIME_MS * 1000:
        advice = "microseconds; divide it by 1,000"
    else:
        advice = "nanoseconds; divide it by 1,000,000"
    error = InputError(f"created_at_ms is in milliseconds since 1970, and {created} looks like {advice}")
    error.details = {"cause": "time_unit", "field": "created_at_ms"}
    return error


def _with_field(fault: InputError, record: Any) -> InputError:
    """Return a fault in a record's JSON, with the first field whose value has one in its details."""
    if isinstance(record, dict):
        for field, value in record.items():
            try:
                check_json(value, depth=1)
            except InputError as error:
                error.details["field"] = field[:80]
                return error
    return fault


def _guess_run_id(record: Any) -> str | None:
    """Return the run that a malformed record belongs to, or None if that cannot be told."""
    if not isinstance(record, dict):
        return None
    field = "target_branch" if "fork_id" in record else "parent_run_id"
    run_id = record.get(field)
    if isinstance(run_id, str) and run_id:
        return run_id
    parts = split_id(str(record.get("checkpoint_id")))
    if parts is None:
        return None
    return parts[0]


def _check_signature(record: dict[str, Any], key: PublicKey) -> None:
    """Raise `VerificationError` unless `key` signed the canonical JSON of the record's other fields."""
    signature = record.get("signature")
    if not isinstance(signature, dict) or not isinstance(signature.get("sig"), str):
        raise VerificationError("the record has no signature to check against the given key")
    if str(signature.get("alg")).lower() != "ed25519":
        raise VerificationError(f"the record's signature uses {signature.get('alg')!r}, not ed25519")
    signed = canonical_json({field: value for field, value in record.items() if field != "signature"})
    signature_bytes = from_base64(signature["sig"], "the record's signature")
    if not key.verifies(signed, signature_bytes):
        raise VerificationError("the record's own signature does not match the given key")


def _as_evidence(record: CheckpointRecord) -> Evidence:
    if record.parent_run_id is UNSET:
        raise InputError("the Checkpoint record does not name its run; add parent_run_id")
    fields = {
        "checkpoint_id": record.checkpoint_id,
        "created_at_ms": _milliseconds(record.created_at),
        "parent_run_id": record.parent_run_id,
        "schema_version": AEP_VERSION,
        "state_digest": record.state_digest,
    }
    if isinstance(record.fork_of, Source):
        fields["fork_of"] = record.fork_of.checkpoint_id
    elif record.fork_of is not UNSET:
        fields["fork_of"] = record.fork_of
    return msgspec.convert(fields, Evidence)


def _milliseconds(created_at: str) -> int | float:
    """Return an RFC 3339 time as milliseconds since 1970. The result is an int unless it has a fraction."""
    try:
        created = datetime.fromisoformat(created_at.upper())
    except ValueError as error:
        raise InputError(f"created_at is not an RFC 3339 time: {created_at[:80]!r}") from error
    if created.tzinfo is None:
        raise InputError(f"created_at {created_at!r} has no time zone; add Z or an offset")
    milliseconds = (created - EPOCH) / timedelta(milliseconds=1)
    if not 0 <= milliseconds <= MAX_TIME_MS:
        raise InputError(f"created_at {created_at!r} is not between the years 1970 and 9999")
    if milliseconds.is_integer():
        return int(milliseconds)
    return milliseconds
