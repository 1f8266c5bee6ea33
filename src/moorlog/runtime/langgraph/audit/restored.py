"""Finding the checkpoints that were deleted on purpose, and are in the store again."""

from moorlog.runtime.langgraph.audit.rows import Row
from moorlog.runtime.langgraph.index.thread_index import ThreadIndex
from moorlog.runtime.langgraph.run_ids import CheckpointKey, Locator, checkpoint_key, generation_of
from moorlog.runtime.outbox import Outbox

RESTORED = "it was deleted and is in the store again, or follows one that was"


def restored_rows(outbox: Outbox, log_thread: str, rows: list[Row]) -> set[Locator]:
    """Return the rows that the log has as deleted, and the rows that follow those and were never anchored.

    `rows` are a thread's, parents first, and the outbox must have taken in what the log has of that thread.
    """
    with outbox.queue_writer().read() as txn:
        thread = ThreadIndex(txn, log_thread)
        indexed_rows = [(row, thread.get(row.locator.log_namespace, row.locator.id)) for row in rows]
    unanchored = [(row, indexed) for row, indexed in indexed_rows if not indexed.anchored_digest]
    if not unanchored:
        return set()

    deleted = _deleted_with_thread(outbox, log_thread, thread.generation)
    restored: set[Locator] = set()
    for row, indexed in unanchored:
        was_removed = bool(indexed.entry_id) or (indexed.log_namespace, indexed.id) in deleted
        if was_removed or row.parent() in restored:
            restored.add(row.locator)
    return restored


def _deleted_with_thread(outbox: Outbox, log_thread: str, generation: int) -> set[CheckpointKey]:
    """Return the checkpoints of a thread's earlier generations, which its index no longer has."""
    if generation == 1:
        return set()
    prefix = log_thread + "@"
    outbox.flush(prefix=prefix)
    keys = set()
    for tip in outbox.log.runs(prefix):
        if tip.writer == outbox.writer and 0 < generation_of(log_thread, tip.run_id) < generation:
            for logged in outbox.log.checkpoints(tip.run_id):
                keys.add(checkpoint_key(logged.entry.checkpoint.evidence.checkpoint_id))
    return keys
