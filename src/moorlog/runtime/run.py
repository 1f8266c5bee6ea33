"""A writer's handle on one run."""

import threading
from typing import Unpack

from msgspec.structs import replace

from moorlog.errors import Conflict
from moorlog.evidence.computation import Provenance
from moorlog.evidence.digest import State
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import ForkReason, Status
from moorlog.evidence.rules import Tip, extend_run
from moorlog.process_forks import renew_locks_after_fork
from moorlog.protocol.backend import TIMEOUT, Backend, Wait
from moorlog.runtime.guessable import is_first_guessable, warn_if_private
from moorlog.runtime.interrupts import releasing_locks_if_interrupted
from moorlog.runtime.next_key import add_entry
from moorlog.runtime.records.lines import RunName
from moorlog.runtime.records.steps import RecordArgument, prepare_step
from moorlog.runtime.records.store import RecordStore
from moorlog.runtime.signer_check import SignerCheck
from moorlog.runtime.signing import sign_checkpoint
from moorlog.runtime.tracing import current_trace_id
from moorlog.tlog.head import Head
from moorlog.tlog.keys import Signer
from moorlog.verify.receipt import Receipt
from moorlog.verify.time.beacon import commitment


def check_source(run_id: str, tip: Tip | None, source: Entry | None) -> None:
    """Raise `Conflict` if a run that is to fork `source` exists already, and is not a fork of it."""
    if source and tip and tip.fork_of != source.checkpoint.evidence.checkpoint_id:
        raise Conflict(f"run {run_id!r} exists and is not a fork of that checkpoint; pick a new id", tip)


class Run:
    """Chains checkpoints onto the tip that it last saw. Threads may share one.

    If another writer gets there first, `checkpoint` raises `Conflict` until `refresh` accepts the new tip.

    Attributes:
        id: The run's id.
        tip: The `Tip` that the next checkpoint will follow, or None if the run has no entry yet.
    """

    def __init__(
        self,
        backend: Backend,
        signer_check: SignerCheck,
        signer: Signer,
        run_id: str,
        tip: Tip | None,
        source: Entry | None = None,
        reason: ForkReason | None = None,
        *,
        records: RecordStore | None = None,
    ) -> None:
        check_source(run_id, tip, source)
        self.id = run_id
        self.tip = tip
        self._backend = backend
        self._signer_check = signer_check
        self._signer = signer
        self._held_keys = signer_check.held_keys
        self._source = source
        self._reason = reason
        self._records = records
        self._lock = threading.Lock()
        renew_locks_after_fork(self)
        # Entries that were sent with no answer, or whose call was interrupted. Any one of them may be the tip.
        self._unanswered: set[str] = set()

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
        wait: Wait = "logged",
        timeout: float = TIMEOUT,
        **provenance: Unpack[Provenance],
    ) -> Receipt:
        """Anchor a state (bytes, a `Path`, JSON data or a `Digest`) and return its receipt once it is durable.

        A `status` closes the run. `provenance` says how the checkpoint was made: its code, inputs, reads and labels.
        A `beacon` is a witnessed head, and proves that the entry was written after it was cosigned.
        `trace_id` is by default that of the current OpenTelemetry span, if there is one.
        With `wait="witnessed"`, the receipt meets the policy's quorum; if that takes over `timeout` seconds,
        this raises `Unavailable`, and the checkpoint stays logged.

        `checkpoint_id` is by default `checkpoint:{run}:{n}`, with the run's last number plus one. `salt` is at least 16
        secret bytes, so that the digest hides a state that could be guessed. `state_format` names how the state became
        bytes.

        With a record store, the state's digest is salted, and the step's `record` is kept: a list of events, or False
        for none. By default, JSON data is recorded as one `state` event. If the store fails, nothing is logged.
        """
        digest, kept = prepare_step(self._records, state, salt, state_format, record)
        if trace_id is None:
            trace_id = current_trace_id()

        def append() -> Receipt:
            tip = self._current_tip()
            source = None if tip else self._source
            entry = sign_checkpoint(
                self._backend.origin,
                self._held_keys.in_use(self._signer),
                self.id,
                tip,
                digest,
                checkpoint_id=checkpoint_id,
                source=source,
                reason=self._reason,
                status=status,
                trace_id=trace_id,
                beacon=None if beacon is None else commitment(beacon),
                find=self._find_entry,
                record=None if kept is None else kept.commitment,
                **provenance,
            )
            # An entry that breaks the rules is never sent, since a dishonest log might take it.
            extended = extend_run(tip, entry, entry.checkpoint, -1, source)
            if self._records is not None and kept is not None:
                # The record is durable first, so that no crash leaves a logged entry without it.
                self._records.add({RunName(self._backend.origin, self.id): [kept.line]})
            # It is noted before it is sent, since an interrupt may land anywhere from here on.
            self._unanswered.add(entry.id)
            try:
                receipt = add_entry(self._backend, self._held_keys, entry, wait, timeout)
            except Conflict:
                self._unanswered.discard(entry.id)
                raise
            self.tip = replace(extended, index=receipt.index)
            self._unanswered.clear()
            return receipt

        with self._lock, releasing_locks_if_interrupted():
            try:
                receipt = append()
            except Conflict as conflict:
                # An earlier entry of this handle may still have been on its way, and have got there first.
                lost_to_itself = conflict.tip is not None and conflict.tip.entry_id in self._unanswered
                if not lost_to_itself:
                    raise
                receipt = append()
        if is_first_guessable(self._backend, state, digest):
            warn_if_private(self._backend, self.id)
        return receipt

    def refresh(self) -> Tip | None:
        """Take the log's tip as the one to continue from, and return it."""
        with self._lock:
            self.tip = self._signer_check.checked_tip(self.id, self._held_keys.in_use(self._signer).key)
            return self.tip

    def _find_entry(self, entry_id: str) -> Entry | None:
        receipt = self._backend.receipt("entry", entry_id)
        return receipt.entry if receipt else None

    def _current_tip(self) -> Tip | None:
        """The tip that this handle knows, moved on if an entry that got no answer was logged after all."""
        if self._unanswered:
            logged = self._backend.tip(self.id)
            if logged and logged.entry_id in self._unanswered:
                self.tip = logged
        return self.tip

    def __repr__(self) -> str:
        return f"<Run {self.id!r} at sequence {self.tip.sequence if self.tip else 0}>"
