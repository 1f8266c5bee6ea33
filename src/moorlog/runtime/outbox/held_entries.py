"""The entries that an outbox holds back, because the log has refused them or what they build on."""

import msgspec

from moorlog.errors import InputError, Refused
from moorlog.evidence.entry import Entry
from moorlog.evidence.provenance import parent_ids
from moorlog.runtime.outbox.stored_runs import QueuedEntry, StoredRuns


class Refusal(msgspec.Struct, frozen=True):
    """An entry that the log refused.

    Attributes:
        run_id: The entry's run.
        checkpoint_id: The entry's checkpoint id.
        code: The refusal's error code.
        message: The log's reason, for people.
        held: How many entries it holds back, itself included.
    """

    run_id: str
    checkpoint_id: str
    code: str
    message: str
    held: int = 1


class _Hold(msgspec.Struct, array_like=True):
    """Why an entry is held."""

    # Its key in the queue, so that a retry keeps the order.
    serial: bytes
    # The refused entry: this one, or one that it builds on.
    refused_id: str
    refusal: Refusal


class HeldEntries(StoredRuns):
    """The part of a `Transaction` that holds entries back, and later queues them again or discards them."""

    def hold(self, queued: QueuedEntry, refused: Refused) -> None:
        """Hold an entry that the log has refused."""
        evidence = queued.entry.checkpoint.evidence
        refusal = Refusal(evidence.parent_run_id, evidence.checkpoint_id, refused.code, str(refused))
        self._move_to_held(queued, queued.entry.id, refusal)

    def hold_if_blocked(self, queued: QueuedEntry) -> bool:
        """Hold an entry that follows, forks or was made from a held one, and return whether it does."""
        for parent_id in parent_ids(queued.entry.checkpoint):
            hold = self.get("held", parent_id.encode(), _Hold)
            if hold is not None:
                self._move_to_held(queued, hold.refused_id, hold.refusal)
                return True
        return False

    def held_count(self) -> int:
        """Return how many entries are held."""
        return self._count("held")

    def refusal(self, entry_id: str) -> Refusal | None:
        """Return the refusal that holds an entry back, or None if it is not held."""
        hold = self.get("held", entry_id.encode(), _Hold)
        if hold is None:
            return None
        return hold.refusal

    def refusals(self, prefix: str = "") -> dict[str, Refusal]:
        """Return what holds back entries of the runs with this prefix, by the id of each refused entry."""
        return {
            hold.refused_id: hold.refusal
            for entry_id, hold in self._holds().items()
            if not prefix or self.entry(entry_id).checkpoint.evidence.parent_run_id.startswith(prefix)
        }

    def requeue(self, run_id: str | None) -> int:
        """Queue again what refusals in this run, or in any, hold back. Returns how many entries that is."""
        count = 0
        for entry_id, hold in self._holds().items():
            if run_id is None or hold.refusal.run_id == run_id:
                self.delete("held", entry_id.encode())
                self.put("queue", hold.serial, entry_id)
                count += 1
        return count

    def discard(self, run_id: str) -> list[Entry]:
        """Remove a run's refused entry and all that builds on it, and return them in order.

        Raises `InputError` if the run has no refused entry.
        """
        # Entries that build on it may still be queued, if the sender has not reached them.
        for queued in self.queued(self.queued_count()):
            self.hold_if_blocked(queued)
        holds = self._holds()
        discarded_ids = {entry_id for entry_id, hold in holds.items() if hold.refusal.run_id == run_id}
        if not discarded_ids:
            raise InputError(f"the outbox holds no refused entry of run {run_id!r}; `moorlog outbox` lists them")

        discarded = []
        for entry_id in sorted(holds, key=lambda entry_id: holds[entry_id].serial):
            entry = self.entry(entry_id)
            # An entry with two held ancestors is filed under only one of them, so its parents are looked at too.
            has_discarded_parent = any(parent_id in discarded_ids for parent_id in parent_ids(entry.checkpoint))
            if entry_id in discarded_ids or has_discarded_parent:
                discarded_ids.add(entry_id)
                discarded.append(entry)
        for entry in reversed(discarded):
            self._remove_tip(entry)
        self.put("meta", b"discards", self.discard_count() + 1)
        return discarded

    def discard_count(self) -> int:
        """Return how often entries have been discarded. What an adapter stored before that may name lost entries."""
        return self.get("meta", b"discards", int) or 0

    def _holds(self) -> dict[str, _Hold]:
        return {key.decode(): hold for key, hold in self.scan("held", b"", _Hold)}

    def _move_to_held(self, queued: QueuedEntry, refused_id: str, refusal: Refusal) -> None:
        was_queued = self.delete("queue", queued.serial)
        if was_queued:
            self.put("held", queued.entry.id.encode(), _Hold(queued.serial, refused_id, refusal))
