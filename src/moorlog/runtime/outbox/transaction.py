"""One transaction on an outbox's store, in which entries are queued, marked as logged, or withdrawn."""

import time
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from moorlog.evidence.entry import Entry
from moorlog.evidence.provenance import parent_ids
from moorlog.runtime.outbox.held_entries import HeldEntries, Refusal
from moorlog.runtime.outbox.stored_runs import QueuedEntry
from moorlog.runtime.outbox.tables import short_hash
from moorlog.storage.lmdb_env import Database, Txn
from moorlog.tlog.head import Head
from moorlog.verify.receipt import Receipt


class Backlog(msgspec.Struct, frozen=True):
    """What the log does not have yet of an outbox's entries.

    Attributes:
        queued: How many entries wait to be delivered.
        held: How many are refused, or wait behind one that is.
        logged: How many have a receipt here.
        oldest_seconds: The age of the oldest queued entry, or None if none is queued.
        refusals: The entries that the log refused.
        error: Why the last delivery failed, if it did.
    """

    queued: int
    held: int
    logged: int
    oldest_seconds: float | None
    refusals: list[Refusal]
    error: str | None


class TreeHash(NamedTuple):
    """The size and the root of one of the log's trees."""

    size: int
    root: bytes


class Transaction(HeldEntries):
    """One transaction on an outbox's store."""

    def __init__(self, database: Database, txn: Txn) -> None:
        super().__init__(database, txn)
        # Whether `enqueue` has been called, so that the sender must be woken after the commit.
        self.has_enqueued = False
        # By the id of each entry that `withdraw` has removed, what `record_store_of` gave for it.
        self.withdrawn_record_stores: dict[str, str | None] = {}

    # Queued entries

    def enqueue(self, entry: Entry, source: Entry | None) -> None:
        """Extend a run with a new entry and queue it, or hold it if it builds on a held one."""
        self.put("before", entry.id.encode(), self.tip(entry.checkpoint.evidence.parent_run_id))
        self.extend_run(entry, source)
        serial = self.last_serial() + 1
        self.put("meta", b"serial", serial)
        queued = QueuedEntry(serial.to_bytes(8), entry)
        self.put("queue", queued.serial, entry.id)
        self.hold_if_blocked(queued)
        self.has_enqueued = True

    def last_serial(self) -> int:
        """Return the serial number of the newest entry that was ever queued, or 0."""
        return self.get("meta", b"serial", int) or 0

    def has_queued_up_to(self, serial: int) -> bool:
        """Return whether an entry with this serial number, or a lower one, is still queued."""
        oldest = next(self.scan("queue", b"", str), None)
        if oldest is None:
            return False
        oldest_serial, _ = oldest
        return int.from_bytes(oldest_serial) <= serial

    def set_delivery_error(self, message: str | None) -> None:
        """Record why the last delivery failed, for other processes to show, or that it did not."""
        if message is None:
            self.delete("meta", b"error")
        else:
            self.put("meta", b"error", message)

    # Logged entries

    def mark_logged(self, serial: bytes, receipt: Receipt) -> None:
        """Take an entry out of the queue and keep its receipt. Does nothing if it is no longer queued."""
        was_queued = self.delete("queue", serial)
        if not was_queued:
            return
        self.delete("before", receipt.entry_id.encode())
        self.keep_receipt(receipt)
        self.remember_tree(receipt.head)
        self.put("meta", b"delivered", time.time())
        if receipt.index > (self.newest_logged_index() or 0):
            self.put("meta", b"newest", receipt.index)

    def last_delivery_time(self) -> float | None:
        """Return when an entry was last marked as logged, in Unix time. moorlog 0.1.0 did not keep this."""
        return self.get("meta", b"delivered", float)

    def keep_receipt(self, receipt: Receipt) -> None:
        """Store an entry's receipt, in place of any earlier one."""
        self.put("receipts", receipt.entry_id.encode(), bytes(receipt))

    def kept_receipt(self, entry_id: str) -> bytes | None:
        """Return the bytes of an entry's receipt, which are still to be verified."""
        return self.get("receipts", entry_id.encode(), bytes)

    def newest_logged_index(self) -> int | None:
        """Return the highest index that the log has given to an entry from this outbox."""
        return self.get("meta", b"newest", int)

    def largest_tree(self) -> TreeHash | None:
        """Return the largest tree under which the log has proved something to this outbox."""
        return self.get("meta", b"tree", TreeHash)

    def remember_tree(self, head: Head) -> None:
        """Keep a head's tree, if it is the largest so far."""
        largest = self.largest_tree()
        if largest is None or head.size > largest.size:
            self.put("meta", b"tree", TreeHash(head.size, head.root))

    # Entries that lost a race

    def undelivered_runs(self, prefix: str) -> set[str]:
        """Return the runs with this prefix that have undelivered entries."""
        return {queued.entry.checkpoint.evidence.parent_run_id for queued in self._undelivered(prefix)}

    def undelivered_rivals(self, logged: Entry) -> set[str]:
        """Return the ids of the undelivered entries whose place in their run, or whose id, a logged one has taken."""
        body = logged.checkpoint
        same_place = self.get("members", short_hash(body.evidence.parent_run_id) + body.sequence.to_bytes(8), str)
        same_name = self.find_entry_id(body.evidence.checkpoint_id)
        others = (entry_id for entry_id in (same_place, same_name) if entry_id is not None and entry_id != logged.id)
        return {entry_id for entry_id in others if self.is_undelivered(entry_id)}

    def withdraw(self, entry_ids: Collection[str], prefix: str) -> list[Entry]:
        """Remove undelivered entries, and all that build on them in runs with this prefix. Returns them in order.

        Withdraw only what the log is sure to refuse, since a delivery may be under way.
        """
        withdrawn_ids = set(entry_ids)
        withdrawn = []
        for queued in self._undelivered(prefix):
            entry = queued.entry
            if entry.id in withdrawn_ids or not withdrawn_ids.isdisjoint(parent_ids(entry.checkpoint)):
                withdrawn_ids.add(entry.id)
                withdrawn.append(queued)
        for queued in reversed(withdrawn):
            self.withdrawn_record_stores[queued.entry.id] = self.record_store_of(queued.entry.id)
            self.delete("queue", queued.serial)
            self._remove_tip(queued.entry)
        self.put("meta", b"withdrawals", self.withdrawal_count() + 1)
        return [queued.entry for queued in withdrawn]

    def withdrawal_count(self) -> int:
        """Return how often entries have been withdrawn. Their replacements are at the back of the queue."""
        return self.get("meta", b"withdrawals", int) or 0

    def set_replacement(self, withdrawn_id: str, entry_id: str) -> None:
        """Record which entry has taken a withdrawn one's place."""
        self.put("meta", b"replaced " + withdrawn_id.encode(), entry_id)

    def current_id(self, entry_id: str) -> str:
        """Return the id of the entry that now stands for this one, which is itself unless it was replaced."""
        while not self.has_entry(entry_id):
            replacement = self.get("meta", b"replaced " + entry_id.encode(), str)
            if replacement is None:
                break
            entry_id = replacement
        return entry_id

    def _undelivered(self, prefix: str) -> list[QueuedEntry]:
        """Return the queued and held entries of the runs with this prefix, oldest first."""
        held = [QueuedEntry(hold.serial, self.entry(entry_id)) for entry_id, hold in self._holds().items()]
        undelivered = sorted([*self.queued(self.queued_count()), *held], key=lambda queued: queued.serial)
        return [queued for queued in undelivered if queued.entry.checkpoint.evidence.parent_run_id.startswith(prefix)]

    # The whole

    def backlog(self) -> Backlog:
        """Count the entries in each state, and list the refusals."""
        holds = self._holds().values()
        held_behind = Counter(hold.refused_id for hold in holds)
        refusals = {hold.refused_id: hold.refusal for hold in holds}

        oldest_seconds = None
        error = None
        oldest = self.queued(1)
        if oldest:
            created = oldest[0].entry.checkpoint.evidence.created_at_ms / 1000
            oldest_seconds = max(time.time() - created, 0)
            error = self.get("meta", b"error", str)
        return Backlog(
            queued=self.queued_count(),
            held=len(holds),
            logged=self._count("receipts"),
            oldest_seconds=oldest_seconds,
            refusals=[
                msgspec.structs.replace(refusal, held=held_behind[refused_id])
                for refused_id, refusal in refusals.items()
            ],
            error=error,
        )
