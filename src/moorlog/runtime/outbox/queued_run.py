"""A writer's handle on one run, through an outbox."""

import threading
from contextlib import suppress
from typing import Unpack

from moorlog.errors import NotFound, Unavailable
from moorlog.evidence.computation import Provenance, named_by_id
from moorlog.evidence.digest import State
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import ForkReason, Status
from moorlog.evidence.rules import Tip
from moorlog.protocol.backend import TIMEOUT, Wait, check_wait
from moorlog.runtime.guessable import is_first_guessable, warn_if_private
from moorlog.runtime.interrupts import releasing_locks_if_interrupted
from moorlog.runtime.outbox.queue_writer import QueueWriter
from moorlog.runtime.records.steps import RecordArgument, prepare_step
from moorlog.runtime.run import check_source
from moorlog.runtime.tracing import current_trace_id
from moorlog.tlog.head import Head
from moorlog.verify.time.beacon import commitment

_ENTRY_ID_LENGTH = 64


class QueuedRun:
    """Chains checkpoints onto the outbox's tip of a run. Threads and processes that share it take turns.

    Attributes:
        id: The run's id.
    """

    def __init__(
        self, writer: QueueWriter, run_id: str, source: Entry | None = None, reason: ForkReason | None = None
    ) -> None:
        self.id = run_id
        self._writer = writer
        self._source = source
        self._reason = reason
        check_source(run_id, self.tip, source)

    @property
    def tip(self) -> Tip | None:
        """The newest entry here, logged or not. The `index` of one made here is -1; its receipt has the real one."""
        with self._writer.read() as txn:
            return txn.tip(self.id)

    def checkpoint(
        self,
        state: State,
        *,
        record: RecordArgument = None,
        status: Status | None = None,
        checkpoint_id: str | None = None,
        salt: bytes | None = None,
        state_format: str | None = None,
        trace_id: str | None = None,
        beacon: Head | None = None,
        wait: Wait | None = None,
        timeout: float = TIMEOUT,
        **provenance: Unpack[Provenance],
    ) -> Entry:
        """Queue a state durably and return its entry. The arguments are those of `Run.checkpoint`.

        With `wait`, or the outbox's, return only once the entry has such a receipt. If that raises, it stays queued.
        Raises `Unavailable`, and queues nothing, if the outbox is full.
        """
        writer = self._writer
        digest, kept = prepare_step(writer.log.records, state, salt, state_format, record)
        if trace_id is None:
            trace_id = current_trace_id()
        writer.check_open()
        check_wait(wait or "logged", writer.log.policy)
        elsewhere = self._fetch_missing(named_by_id(provenance)) if provenance else None

        # The tip is read in the transaction that extends it, since another process may be writing this run too.
        with releasing_locks_if_interrupted(), writer.write() as txn:
            tip = txn.tip(self.id)
            check_source(self.id, tip, self._source)
            writer.check_room(txn, after=tip.entry_id if tip else None)
            entry = writer.append(
                txn,
                self.id,
                digest,
                checkpoint_id=checkpoint_id,
                source=self._source if tip is None else None,
                reason=self._reason,
                status=status,
                trace_id=trace_id,
                beacon=None if beacon is None else commitment(beacon),
                elsewhere=elsewhere,
                kept=kept,
                **provenance,
            )

        backend = writer.log.backend
        if is_first_guessable(backend, state, digest):
            # This may ask the log's server, which must never hold up the agent.
            threading.Thread(
                target=warn_if_private, args=(backend, self.id), name="moorlog-privacy", daemon=True
            ).start()

        wait = wait or writer.wait
        if wait:
            writer.receipt(entry, wait=wait, timeout=timeout)
        return entry

    def _fetch_missing(self, entry_ids: list[str]) -> dict[str, Entry]:
        """Ask the log for those entries that the outbox lacks, to inherit their labels. It may give only some."""
        # A malformed id is reported when the entry is drafted.
        plausible = [entry_id for entry_id in entry_ids if len(entry_id) == _ENTRY_ID_LENGTH and entry_id.isascii()]
        with self._writer.read() as txn:
            missing = [entry_id for entry_id in plausible if not txn.has_entry(entry_id)]
        fetched: dict[str, Entry] = {}

        def fetch() -> None:
            for entry_id in missing:
                with suppress(NotFound):
                    fetched[entry_id] = self._writer.log.receipt(entry_id=entry_id).entry

        if missing:
            with suppress(Unavailable):
                self._writer.ask_log(fetch)
        return fetched

    def __repr__(self) -> str:
        return f"<QueuedRun {self.id!r}>"
