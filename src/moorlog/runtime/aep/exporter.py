"""Exporting a log's checkpoints as AEP records."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal

import msgspec
from msgspec import UNSET

from moorlog.errors import NotFound
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Checkpoint, Evidence, ForkReason
from moorlog.runtime.aep.records import EPOCH, CheckpointRecord, ForkRecord
from moorlog.runtime.log import Log
from moorlog.verify.receipt import Receipt

RecordKind = Literal["evidence", "checkpoint", "fork", "all"]


def export_records(log: Log, kind: RecordKind = "evidence", run_id: str | None = None) -> Iterator[dict[str, Any]]:
    """Return the records of one run, or of every run, in the log's order. Raises `NotFound` for an unknown run.

    An evidence record is exactly what was anchored. The other kinds are made from it.

    `kind` says which records to give, and `run_id` names the one run.
    """
    if run_id is not None and log.tip(run_id) is None:
        raise NotFound(f"the log has no run {run_id!r}")
    return _records(log, kind, run_id)


def _records(log: Log, kind: RecordKind, run_id: str | None) -> Iterator[dict[str, Any]]:
    entries = log.entries() if run_id is None else log.checkpoints(run_id)
    for _, entry in entries:
        body = entry.body
        if not isinstance(body, Checkpoint):
            continue
        if kind in ("evidence", "all"):
            yield msgspec.to_builtins(body.evidence)
        if kind in ("checkpoint", "all"):
            yield msgspec.to_builtins(_checkpoint_record(body.evidence))
        if kind in ("fork", "all") and body.fork:
            source = log.receipt(entry_id=body.fork.source)
            yield msgspec.to_builtins(_fork_record(entry, source, body.fork.reason or "other"))


def _fork_record(entry: Entry, source: Receipt, reason: ForkReason) -> ForkRecord:
    evidence = entry.checkpoint.evidence
    return ForkRecord(
        fork_id=f"fork-{source.checkpoint_id}-{entry.id[:16]}",
        source_checkpoint_id=source.checkpoint_id,
        fork_reason=reason,
        created_at=_created_at(evidence),
        target_branch=evidence.parent_run_id,
        parent_run_id=source.run_id,
    )


def _checkpoint_record(evidence: Evidence) -> CheckpointRecord:
    return CheckpointRecord(
        checkpoint_id=evidence.checkpoint_id,
        state_digest=evidence.state_digest,
        created_at=_created_at(evidence),
        parent_run_id=evidence.parent_run_id,
        fork_of=evidence.fork_of or UNSET,
    )


def _created_at(evidence: Evidence) -> str:
    """Return the evidence's time as RFC 3339 text in UTC."""
    created = EPOCH + timedelta(milliseconds=evidence.created_at_ms)
    return created.isoformat().replace("+00:00", "Z")
