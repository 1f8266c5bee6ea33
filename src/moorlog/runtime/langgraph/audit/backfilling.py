"""Anchoring what a store holds and the log lacks."""

import time
from collections.abc import Sequence

from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.langgraph import load
from moorlog.runtime.langgraph.audit.comparison import Comparison, Difference
from moorlog.runtime.langgraph.audit.report import Progress, StoreReport
from moorlog.runtime.langgraph.audit.restored import RESTORED, restored_rows
from moorlog.runtime.langgraph.audit.rows import Row
from moorlog.runtime.langgraph.databases import SaverDatabase
from moorlog.runtime.langgraph.index.anchoring_thread import AnchoringThread
from moorlog.runtime.langgraph.index.reconciler import Reconciler
from moorlog.runtime.langgraph.index.thread_index import REMOVED, ThreadIndex
from moorlog.runtime.langgraph.logged import anchors
from moorlog.runtime.langgraph.recording.afterwards import notes_afterwards
from moorlog.runtime.langgraph.recording.notes import Note
from moorlog.runtime.langgraph.run_ids import Locator, LogNames
from moorlog.runtime.outbox import Outbox
from moorlog.runtime.outbox.queue_writer import QueueWriter


def backfill(
    database: SaverDatabase,
    outbox: Outbox,
    names: LogNames,
    accept: bool,
    progress: Progress,
    redact: Redact | None = None,
) -> StoreReport:
    """Anchor a store's unanchored checkpoints, deliver the entries, and report the mismatches that are left.

    With `accept`, also anchor modified checkpoints as they are, missing ones as removed, and deleted ones that are
    back. With a record store, what is anchored gets a record that is marked as backfilled, and whose events have
    passed through `redact`.
    """
    report = StoreReport()
    writer = outbox.queue_writer()
    reconciler = writer.attach(Reconciler)
    comparison = Comparison(database, outbox.log, names, outbox.writer)
    for log_thread, rows in comparison.threads(report, progress):
        with writer.read() as txn:
            runs_in_outbox = ThreadIndex(txn, log_thread).run_lengths()
        if runs_in_outbox or comparison.is_in_log(log_thread):
            reconciler.consult_log(log_thread, insist=True)
        restored = set() if accept else restored_rows(outbox, log_thread, rows)
        notes = _notes_for(reconciler, comparison, log_thread, rows, redact)
        with reconciler.update() as update:
            thread = update.thread(log_thread)
            report.erased += comparison.count_erased(thread, rows)
            differences = _report_restored(comparison.differences(thread, rows), restored, report)
            _anchor_differences(writer, thread, differences, notes, accept, report)
            queued = update.txn.queued_count()
        # An agent may share the outbox, and must not find it full.
        if queued >= outbox.max_backlog // 10:
            _deliver(outbox)
    _deliver(outbox)
    return report


def backfill_threads(
    database: SaverDatabase,
    outbox: Outbox,
    names: LogNames,
    accept: bool,
    thread_ids: Sequence[str],
    redact: Redact | None = None,
) -> StoreReport:
    """As `backfill`, for some threads of a store that is in use. Raises `NotFound` for one that nobody knows.

    A running agent's newest work differs from the log for a moment. So each thread is looked at twice, with time
    between for agents to deliver, and only a difference that has stayed just the same counts.
    """
    report = StoreReport()
    writer = outbox.queue_writer()
    reconciler = writer.attach(Reconciler)
    comparison = Comparison(database, outbox.log, names, outbox.writer, thread_ids)

    def look(thread_id: str) -> list[Row]:
        # The log is read first, so that the store has every checkpoint that it tells of.
        reconciler.consult_log(names.thread(thread_id), insist=True)
        database.renew()
        return comparison.rows(thread_id)

    for thread_id in dict.fromkeys(thread_ids):
        log_thread = names.thread(thread_id)
        rows = look(thread_id)
        with reconciler.update() as update:
            at_first = {_identity(each) for each in comparison.differences(update.thread(log_thread), rows)}
        if at_first:
            time.sleep(load.GRACE_SECONDS)
            rows = look(thread_id)
        restored = set() if accept else restored_rows(outbox, log_thread, rows)
        notes = _notes_for(reconciler, comparison, log_thread, rows, redact)
        with reconciler.update() as update:
            thread = update.thread(log_thread)
            report.erased += comparison.count_erased(thread, rows)
            lasting = [each for each in comparison.differences(thread, rows) if _identity(each) in at_first]
            differences = _report_restored(lasting, restored, report)
            _anchor_differences(writer, thread, differences, notes, accept, report)
        report.threads += 1
        report.checkpoints += len(rows)
        _deliver(outbox, log_thread + "@")
    return report


def _notes_for(
    reconciler: Reconciler, comparison: Comparison, log_thread: str, rows: list[Row], redact: Redact | None
) -> list[Note]:
    """Return the events of a thread's rows that differ from the log. There are none without a record store."""
    store = reconciler.writer.log.records
    if store is None:
        return []
    with reconciler.update() as update:
        thread = update.thread(log_thread)
        # The outbox may have taken in the thread while it had no record store.
        unknown = [entry for indexed in thread.anchored() for entry in thread.lacking_salts(indexed)]
        thread.learn_salts(anchors.read_salts(store, unknown))
        wanted = {row.locator for _, _, row in comparison.differences(thread, rows) if row is not None}
    if not wanted:
        return []
    readable = [row.locator for row in rows if row.digests is not None]
    return notes_afterwards(readable, comparison.read_again(set(readable)), wanted, redact)


def _identity(difference: Difference) -> tuple[str | None, ...]:
    """Return something that stays the same for as long as both sides of a difference do."""
    _, indexed, row = difference
    stored_digest = None
    if row is not None and row.digests is not None:
        stored_digest = row.digests.state_digest()
    return indexed.log_namespace, indexed.id, indexed.latest_entry_id, stored_digest


def _report_restored(differences: list[Difference], restored: set[Locator], report: StoreReport) -> list[Difference]:
    """Add the differences of restored rows to the report's problems, and return the others."""
    others = []
    for difference in differences:
        if difference.row is not None and difference.row.locator in restored:
            difference.mismatch.detail = difference.mismatch.detail or RESTORED
            report.problems.append(difference.mismatch)
        else:
            others.append(difference)
    return others


def _anchor_differences(
    writer: QueueWriter,
    thread: AnchoringThread,
    differences: list[Difference],
    notes: list[Note],
    accept: bool,
    report: StoreReport,
) -> None:
    """Anchor what may be anchored of one thread, and count each difference in `report`."""
    to_anchor = {row.locator for mismatch, _, row in differences if row and (accept or mismatch.kind != "modified")}
    thread.notes.add(note for note in notes if note.locator in to_anchor)
    for mismatch, indexed, row in differences:
        if row is None and accept:
            thread.anchor_change(writer, indexed, REMOVED)
            report.changes += 1
            continue
        if row is None or row.digests is None:
            report.problems.append(mismatch)
            continue
        if mismatch.kind == "modified" and not accept:
            report.problems.append(mismatch)
            continue
        if indexed.entry_id:
            report.changes += 1
        else:
            report.anchored += 1
        entry = thread.anchor_as_found(writer, row.locator, row.digests, row.lineage)
        if entry is not None and entry.checkpoint.fork:
            report.forks += 1


def _deliver(outbox: Outbox, prefix: str = "") -> None:
    """Flush, allowing half a minute, and a second more for each hundred entries."""
    outbox.flush(30 + outbox.backlog().queued / 100, prefix=prefix)
