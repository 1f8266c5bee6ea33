"""The outbox as its users see it."""

import atexit
import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize, register_after_fork
from pathlib import Path
from typing import Self

from moorlog.errors import InputError, MoorlogError, NotFound, Refused, Unavailable
from moorlog.evidence.entry import Entry
from moorlog.evidence.fields import check_id
from moorlog.evidence.models import ForkReason
from moorlog.files import StrPath
from moorlog.protocol.backend import TIMEOUT, Wait, check_wait
from moorlog.runtime.aio import AsyncLog, blocking_log
from moorlog.runtime.log import Log
from moorlog.runtime.outbox.lookups import TimedLookups
from moorlog.runtime.outbox.queue import Backlog, Queue, Refusal, Transaction, default_path
from moorlog.runtime.outbox.queue_writer import QueueWriter
from moorlog.runtime.outbox.queued_run import QueuedRun
from moorlog.runtime.outbox.recording_outboxes import remember_outbox
from moorlog.runtime.outbox.sender import QUIET_SECONDS, Sender, logger
from moorlog.signers.locations import open_key
from moorlog.text import counted
from moorlog.tlog.keys import Signer
from moorlog.verify.receipt import Receipt

MAX_BACKLOG = 100_000
CLOSING_SECONDS = 2.0
_CHECK_TIP_SECONDS = 10.0

_outboxes: "weakref.WeakSet[Outbox]" = weakref.WeakSet()
# A sender outlives an outbox that is dropped without being closed, for as long as it has work.
_senders: "weakref.WeakSet[Sender]" = weakref.WeakSet()


class Outbox:
    """Signs, chains and stores entries in a local directory, and delivers them in the background.

    Threads may share one, and processes may each open the same directory. `wait` makes it strict: each
    checkpoint then waits for that receipt. `patience` is the most seconds that a look-up in the log may take.
    Raises `InputError` if the directory is the outbox of another log or writer.

    Its calls block, whichever kind of connection it is given. On an event loop, use `AsyncOutbox`.

    `path` is by default a directory in the user's state directory. Once `max_backlog` entries wait, a further
    checkpoint raises `Unavailable`.

    Attributes:
        log: The blocking `Log` that it delivers to.
        path: Its directory.
        writer: The name of the key that signs its entries.
        wait: The receipt that each checkpoint waits for, or None.
        max_backlog: The most entries that may wait.
        patience: The most seconds that a look-up in the log may take.
    """

    def __init__(
        self,
        log: Log | AsyncLog,
        path: StrPath | None = None,
        *,
        wait: Wait | None = None,
        max_backlog: int = MAX_BACKLOG,
        patience: float = 1.0,
    ) -> None:
        log = blocking_log(log)
        check_wait(wait or "logged", log.policy)
        if max_backlog < 1:
            raise InputError("max_backlog must be at least 1")
        signer = log.signer()
        self.log = log
        self.wait = wait
        self.max_backlog = max_backlog
        self.patience = patience
        self.writer = signer.key.name

        if path is None:
            path = default_path(log.policy, log.origin, self.writer)
        self._queue = Queue(Path(path), (log.origin, self.writer))
        self.path = self._queue.path
        if log.records is not None:
            with self._queue.write() as txn:
                txn.use_record_store(log.records.name)
            remember_outbox(log.records.name, self.path)
        self._sender = Sender(log, self.path, signer)
        self._lookups = TimedLookups()
        self._closed = False
        self._pid = os.getpid()

        log.flush_before_cases(self)
        # Leaving Python closes the outbox, and so does closing the log. Neither keeps it alive until then.
        _outboxes.add(self)
        _senders.add(self._sender)
        log.on_close(partial(_close_or_finish, weakref.ref(self), weakref.ref(self._sender)))
        _finish_when_worker_ends(self._sender)
        # A worker that has opened this while importing the main module drops its finalizers before it runs.
        register_after_fork(self._sender, _finish_when_worker_ends)
        with self._queue.read() as txn:
            if txn.queued_count() > 0:
                self._sender.wake()

    # Writing

    def run(self, run_id: str) -> QueuedRun:
        """Start a run, or continue it: from the log's tip if that is newer and the log answers in time."""
        self._catch_up_with_log(run_id)
        return QueuedRun(self.queue_writer(), run_id)

    def fork(self, checkpoint: Receipt | str, run_id: str, *, reason: ForkReason | None = None) -> QueuedRun:
        """Start a run that branches from a checkpoint, given by receipt or id. It may still be queued.

        `reason` says why, and goes into the run's first entry.
        """
        source = self._find_entry(checkpoint) if isinstance(checkpoint, str) else None
        self._catch_up_with_log(run_id)
        if source is None:
            source = self.log.as_receipt(checkpoint).entry
        return QueuedRun(self.queue_writer(), run_id, source, reason)

    def queue_writer(self) -> QueueWriter:
        """Return the interface that a framework's adapter writes through. It keeps this outbox alive."""
        return QueueWriter(self, self._queue, self._sender, self._lookups)

    # Waiting for the log

    def receipt(self, checkpoint: Entry | str, *, wait: Wait = "logged", timeout: float = TIMEOUT) -> Receipt:
        """Return the receipt of an entry or a checkpoint id. It is kept, so asking again needs no network.

        If an adapter has signed the entry again after a lost race, this is the new entry's receipt.
        Raises `NotFound` if the outbox lacks the entry, `Refused` if it is held, and `Unavailable` when the time is up.
        """
        check_wait(wait, self.log.policy)
        deadline = time.monotonic() + timeout
        with self._queue.read() as txn:
            first_id = checkpoint.id if isinstance(checkpoint, Entry) else txn.find_entry_id(checkpoint)
        if first_id is None:
            raise NotFound(f"the outbox does not hold {checkpoint!r}")
        entry_id = first_id

        def is_delivered(txn: Transaction) -> bool:
            nonlocal entry_id
            entry_id = txn.current_id(entry_id)
            if not txn.has_entry(entry_id):
                raise NotFound(f"the outbox does not hold {checkpoint!r}")
            refusal = txn.refusal(entry_id)
            if refusal is not None and not self._sender.is_resolving(txn, refusal.run_id):
                raise _refused(refusal)
            return not txn.is_undelivered(entry_id)

        self._wait_until(is_delivered, deadline)
        with self._queue.read() as txn:
            kept = txn.kept_receipt(entry_id)
        if kept:
            receipt = Receipt.open(kept, self.log.policy)
            if wait != "witnessed" or receipt.head.witnessed():
                return receipt
        receipt = self._fetch_receipt(wait, deadline, entry_id=entry_id)
        with self._queue.write() as txn:
            txn.keep_receipt(receipt)
        return receipt

    def flush(self, timeout: float = TIMEOUT, *, wait: Wait = "logged", prefix: str = "") -> None:
        """Return once all that was queued before the call is logged, or witnessed.

        Raises `Unavailable` when the time is up, and `Refused` if anything is held. Neither loses an entry.
        With a `prefix`, only held entries of the runs whose ids start with it count.
        """
        check_wait(wait, self.log.policy)
        deadline = time.monotonic() + timeout
        self._deliver_queued(deadline, prefix=prefix)
        with self._queue.read() as txn:
            refusals = list(txn.refusals(prefix).values())
            newest_index = txn.newest_logged_index()
        if refusals:
            raise _refused(refusals[0])
        if wait == "witnessed" and newest_index is not None:
            # A witnessed head that covers the newest entry covers all the others.
            self._fetch_receipt(wait, deadline, index=newest_index)

    # Looking after the outbox

    def backlog(self) -> Backlog:
        """Return what the log does not have yet, and why."""
        self._sender.queue_pending()
        with self._queue.read() as txn:
            return txn.backlog()

    def retry(self, run_id: str | None = None) -> int:
        """Queue again what a refusal in this run, or in any, holds back. Returns how many entries that is."""
        with self._queue.write() as txn:
            count = txn.requeue(run_id)
        self._sender.wake(hurry=True)
        return count

    def discard(self, run_id: str) -> list[Entry]:
        """Give up a run's refused entry and all that builds on it. Returns them; nothing else keeps them."""
        with self._queue.write() as txn:
            return txn.discard(run_id)

    def rotate(self, key: Signer | StrPath) -> None:
        """Sign with the writer's new key from now on, what is queued included, and read a private log with it."""
        signer = open_key(key, name=self.writer)
        if signer.key.name != self.writer:
            raise InputError(f"the new key must be named {self.writer!r}, as the runs belong to that name")
        if hasattr(self.log.backend, "key"):  # Only a remote log is read with a key.
            self.log.backend.key = signer
        self._sender.signer = signer
        self._sender.wake(hurry=True)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def close(self, timeout: float = CLOSING_SECONDS) -> None:
        """Deliver for up to `timeout` seconds, and close. Whoever opens the outbox next delivers the rest."""
        is_forked_child = self._pid != os.getpid()
        if self._closed or is_forked_child:
            return
        self._closed = True
        try:
            self._deliver_queued(time.monotonic() + timeout, outlast_outage=False)
        except (MoorlogError, RuntimeError) as error:  # An exiting interpreter may start no thread.
            logger.warning("entries stay in %s until it is next opened or flushed: %s", self.path, error)
        finally:
            self._sender.stop()
            self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _find_entry(self, checkpoint_id: str) -> Entry | None:
        with self._queue.read() as txn:
            entry_id = txn.find_entry_id(checkpoint_id)
            if entry_id is None:
                return None
            return txn.entry(entry_id)

    def _catch_up_with_log(self, run_id: str) -> None:
        """Go on from the log's tip, if another machine has written the run since this outbox last did."""
        check_id(run_id, "a run id")
        with self._queue.read() as txn:
            if txn.has_undelivered_tip(run_id):
                return
            known = txn.tip(run_id)

        with suppress(Unavailable):
            logged = self._lookups.ask(lambda: self.log.tip(run_id), self.patience)
            if logged is None or (known is not None and logged.sequence <= known.sequence):
                return
            # The log would now refuse whatever did not follow this tip, so its check gets time of its own.
            key = self._sender.signer.key
            self._lookups.ask(lambda: self.log.signer_check.check_tip(logged, key), _CHECK_TIP_SECONDS)
            with self._queue.write() as txn:
                txn.continue_from(logged)

    def _deliver_queued(self, deadline: float, outlast_outage: bool = True, prefix: str = "") -> None:
        """Wait until all that is queued now has left the queue. Entries that are queued meanwhile need not.

        An entry that loses a race is waited for in its new form, if its run has the `prefix`.
        """
        self._sender.queue_pending()
        with self._queue.read() as txn:
            last_serial = txn.last_serial()
            withdrawals = txn.withdrawal_count()

        def is_done(txn: Transaction) -> bool:
            nonlocal last_serial, withdrawals
            if txn.withdrawal_count() != withdrawals:
                withdrawals = txn.withdrawal_count()
                last_serial = txn.last_serial()
            return not txn.has_queued_up_to(last_serial) and not self._sender.is_resolving(txn, prefix)

        self._wait_until(is_done, deadline, outlast_outage)

    def _wait_until(self, is_done: Callable[[Transaction], bool], deadline: float, outlast_outage: bool = True) -> None:
        """Wait for deliveries, by any process. Raises `Unavailable` at the deadline.

        If a delivery fails meanwhile, its error is raised. With `outlast_outage`, an unreachable log is tried again.
        """
        began = time.monotonic()
        is_first_round = True
        while True:
            with self._sender.progress:
                with self._queue.read() as txn:
                    if is_done(txn):
                        return
                    queued = txn.queued_count()
                failure = self._sender.failure
                # The cause of a failure from before this call may have been mended since.
                if failure is not None and failure.began >= began:
                    will_try_again = outlast_outage and isinstance(failure.error, Unavailable)
                    if not will_try_again:
                        raise failure.error
                if time.monotonic() >= deadline:
                    reason = "the log has not answered" if failure is None else failure.error
                    raise Unavailable(f"{counted(queued, 'entry')} still queued: {reason}")
                # A failing log is tried at once the first time, and from then on at the sender's own pace.
                self._sender.wake(hurry=is_first_round or failure is None)
                # Another process's deliveries notify nobody here, so the wait is short.
                self._sender.progress.wait(QUIET_SECONDS)
            is_first_round = False

    def _fetch_receipt(
        self, wait: Wait, deadline: float, *, entry_id: str | None = None, index: int | None = None
    ) -> Receipt:
        seconds_left = max(deadline - time.monotonic(), 0)

        def fetch() -> Receipt:
            return self.log.receipt(entry_id=entry_id, index=index, wait=wait, timeout=seconds_left)

        return self._lookups.ask(fetch, seconds_left + self.patience, insist=True)


def _refused(refusal: Refusal) -> Refused:
    return Refused(
        f"the log refused {refusal.checkpoint_id!r}: {refusal.message}; `moorlog outbox` shows what it holds back",
        refusal.code,
    )


def _close_or_finish(outbox_reference: "weakref.ref[Outbox]", sender_reference: "weakref.ref[Sender]") -> None:
    outbox = outbox_reference()
    if outbox is not None:
        outbox.close()
    _finish_if_alive(sender_reference)


def _finish_if_alive(reference: "weakref.ref[Sender]") -> None:
    sender = reference()
    if sender is not None:
        sender.finish(CLOSING_SECONDS)


@atexit.register
def _close_all() -> None:
    for outbox in list(_outboxes):
        outbox.close()
    for sender in list(_senders):
        sender.finish(CLOSING_SECONDS)


def _finish_when_worker_ends(sender: Sender) -> None:
    """A forked worker of `multiprocessing` ends without `atexit`, but runs that package's own finalizers.

    This closes no outbox, since the worker's other threads may still be writing then.
    """
    Finalize(sender, _finish_if_alive, [weakref.ref(sender)], exitpriority=0)
