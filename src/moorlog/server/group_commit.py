"""Group commit. There is no timer: what arrives while one commit is being made goes into it, or into the next."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, TypeVar

from moorlog.errors import Damaged, MoorlogError, Refused, Unavailable
from moorlog.evidence.entry import Entry
from moorlog.log.local import LocalLog
from moorlog.log.sequencing.intake import Group
from moorlog.log.sequencing.write_probe import probe_writing
from moorlog.protocol.results import Result
from moorlog.server.commits.fair_queue import FairQueue
from moorlog.server.commits.rate_limits import RateLimits
from moorlog.server.commits.receipts import Receipts
from moorlog.server.commits.submission import LocalSubmission, Outcome, Submission, UnparsedSubmission
from moorlog.server.http.router import busy

T = TypeVar("T")
MAX_QUEUED_ENTRIES = 40_960
_MAX_QUEUED_BYTES = 40 << 20
# Large requests may fill only this part of the queue, so that there is room for small ones.
_LARGE_SHARE = 0.8
# Handing signatures to a worker process takes about as long as checking this many.
_WORTH_A_WORKER = 4
# While the workers are busy with large requests, it takes this many to be worth waiting for one.
_WORTH_A_BUSY_WORKER = 32
# After a failed commit, an idle log tries this often whether it could commit again.
_PROBE_SECONDS = 1.0
# The longest that the thread stands back for the event loop to send the answers of small requests.
_SENDING_SECONDS = 0.005
logger = logging.getLogger("moorlog")


class _Arrival(NamedTuple):
    """The requests of one turn of the event loop, and the group in which the small ones' signatures are checked."""

    small: Sequence[Submission]
    group: Group
    large: Sequence[UnparsedSubmission]


class GroupCommit:
    """Commits the entries of many requests together.

    The event loop parses small requests and starts their signature checks. One thread does so for large ones, and
    orders, commits and proves them all. After each commit, that thread calls `on_commit` with the results and the
    seconds that the commit took.
    """

    def __init__(
        self, log: LocalLog, on_commit: Callable[[Sequence[Result], float], None], limits: RateLimits | None = None
    ) -> None:
        self._log = log
        self._on_commit = on_commit
        # Why the last commit failed, or None if it did not or the cause has passed.
        self.failure: MoorlogError | None = None

        # Only the event loop changes these.
        self.queued_entries = 0
        self._queued_small_entries = 0
        self._queued_bytes = 0
        self._arrived: list[LocalSubmission] = []

        # To the thread. None only wakes it.
        self._inbox = SimpleQueue[_Arrival | None]()
        self._closing = False
        # Only the thread uses these.
        self._queue = FairQueue(log, limits, self._wake, self._refuse)
        self._unanswered = set[Submission]()
        # Whether the inbox has given anything that the queue may not have acted on yet.
        self._has_news = False
        self._thread = threading.Thread(target=self._commit_until_closed, name="moorlog-commit")
        self._thread.start()

    def close(self) -> None:
        """Commit what is queued, and stop the thread."""
        self._closing = True
        self._wake()
        self._thread.join()

    def _wake(self) -> None:
        self._inbox.put(None)

    # These run on the event loop.

    def submit(self, leaves: Sequence[bytes], wants_receipts: bool) -> "asyncio.Future[Outcome]":
        """Queue one or more entries, and return a future of their outcome, set once the accepted ones are durable.

        Raises Unavailable (`busy`) if the queue is full. The future raises Unavailable or Damaged if a commit fails,
        and Unavailable if the sender is over a limit. Some of the entries may then be logged all the same.
        Once queued, entries are committed whether or not anyone still waits for the outcome.
        """
        loop = asyncio.get_running_loop()
        submission = LocalSubmission(leaves, wants_receipts, loop.create_future())
        self.reserve(submission)
        if not self._arrived:
            loop.call_soon(self._hand_over)  # It runs after the other requests of this turn of the loop.
        self._arrived.append(submission)
        return submission.outcome

    def reserve(self, submission: Submission) -> None:
        """Take room in the queue for a request, until it is answered. Raises Unavailable (`busy`) if there is none."""
        share = 1 if submission.is_small else _LARGE_SHARE
        too_many = self.queued_entries + submission.count > share * MAX_QUEUED_ENTRIES
        too_large = self._queued_bytes + submission.size > share * _MAX_QUEUED_BYTES
        if too_many or too_large:
            raise busy("its queue of entries is full")
        self.queued_entries += submission.count
        self._queued_bytes += submission.size
        if submission.is_small:
            self._queued_small_entries += submission.count

    def submit_checked(
        self, small: list[Submission], items: list[Entry | Refused], large: list[UnparsedSubmission]
    ) -> None:
        """Queue a front end's requests, whose room is reserved. `items` has the entries of the small ones, in order."""
        self._inbox.put(_Arrival(small, Group(items, []), large))

    def _hand_over(self) -> None:
        """Start checking the signatures of the small requests that have arrived, and pass all on to the thread."""
        submissions = self._arrived
        self._arrived = []
        small = [submission for submission in submissions if submission.is_small]
        large = [submission for submission in submissions if not submission.is_small]
        leaves = [leaf for submission in small for leaf in submission.leaves]
        workers_are_busy = self.queued_entries > self._queued_small_entries
        worth_a_worker = _WORTH_A_BUSY_WORKER if workers_are_busy else _WORTH_A_WORKER
        try:
            group = self._log.intake.start(leaves, self._queued_small_entries >= worth_a_worker)
        except Exception as error:
            self._deliver_failure(submissions, self._record_failure(error))
            self._wake()
            return
        self._inbox.put(_Arrival(small, group, large))
        if group.checks:
            group.when_checked(self._wake)

    def _deliver(self, submissions: list[Submission], outcomes: list[Outcome]) -> None:
        for submission, outcome in zip(submissions, outcomes, strict=True):
            self._release(submission)
            if not submission.outcome.cancelled():
                submission.outcome.set_result(outcome)

    def _deliver_failure(self, submissions: Sequence[Submission], failure: MoorlogError) -> None:
        for submission in submissions:
            self._release(submission)
            if not submission.outcome.cancelled():
                # Each request gets a copy, since raising one error many times would pile up its traceback.
                error_class = type(failure)
                copy = error_class(str(failure), failure.code)
                copy.details.update(failure.details)
                submission.outcome.set_exception(copy)

    def _release(self, submission: Submission) -> None:
        self.queued_entries -= submission.count
        self._queued_bytes -= submission.size
        if submission.is_small:
            self._queued_small_entries -= submission.count

    # These run in the thread.

    def _commit_until_closed(self) -> None:
        while not self._closing or self._unanswered or not self._inbox.empty():
            try:
                self._has_news = False
                has_more_to_prepare = self._queue.prepare(self._receive)
                if self._queue.is_due():
                    self._commit()
                elif not has_more_to_prepare and not self._has_news:
                    self._wait()
            except Exception as error:
                failure = self._record_failure(error)
                self._queue.clear()
                self._answer(list(self._unanswered), self._deliver_failure, failure)

    def _receive(self) -> None:
        """Queue whatever has arrived. Never waits."""
        while not self._inbox.empty():
            self._has_news = True
            self._enqueue(self._inbox.get())

    def _enqueue(self, arrival: _Arrival | None) -> None:
        if arrival is None:
            return
        self._unanswered.update(arrival.small, arrival.large)
        if arrival.small:
            self._queue.add_small(arrival.small, arrival.group)
        for submission in arrival.large:
            self._queue.add_large(submission)

    def _wait(self) -> None:
        """Wait for something to do. After a failure, find out meanwhile whether its cause has passed."""
        if self._closing and not self._unanswered:
            return
        # Damage does not pass, and a standby is not meant to write.
        may_pass = isinstance(self.failure, Unavailable) and self.failure.code != "standby"
        try:
            self._enqueue(self._inbox.get(timeout=_PROBE_SECONDS if may_pass else None))
        except Empty:
            self._probe()

    def _probe(self) -> None:
        try:
            probe_writing(self._log.sequencer)
        except Exception as error:
            self._record_failure(error)
        else:
            logger.info("can commit again")
            self.failure = None

    def _commit(self) -> None:
        """Make one commit, and answer the requests that it completes."""
        started = time.perf_counter()
        results = self._log.sequencer.commit(self._queue.take(self._receive))
        complete = self._queue.committed(results)
        if not results:
            return  # Every request was over its rate limit, or every turn went to parsing.
        self._on_commit(results, time.perf_counter() - started)
        self.failure = None

        # The small ones do not wait for the receipts of the large ones.
        small = [submission for submission in complete if submission.is_small]
        large = [submission for submission in complete if not submission.is_small]
        self._answer(small, self._deliver, self._outcomes(small))
        if small and self._queue.has_large_lane():
            _let_answers_leave(small[0].outcome.get_loop())
        self._answer(large, self._deliver, self._outcomes(large))

    def _refuse(self, submission: Submission, error: MoorlogError) -> None:
        self._answer([submission], self._deliver_failure, error)

    def _answer(self, submissions: list[Submission], deliver: Callable[[list[Submission], T], None], what: T) -> None:
        """Have the event loop call `deliver` with these requests and `what`. They are then done with."""
        if not submissions:
            return
        self._unanswered.difference_update(submissions)
        for submission in submissions:
            submission.is_answered = True
        # This error means that the loop is closed, so nobody is waiting.
        with suppress(RuntimeError):
            submissions[0].outcome.get_loop().call_soon_threadsafe(deliver, submissions, what)

    def _outcomes(self, submissions: list[Submission]) -> list[Outcome]:
        """Return the outcome of each complete request, with receipts for those that want them."""
        outcomes = [Outcome(submission.results, ()) for submission in submissions]
        # A front end makes the receipts of its own requests.
        wanting = [
            (outcome, submission)
            for outcome, submission in zip(outcomes, submissions, strict=True)
            if type(submission) is LocalSubmission and submission.wants_receipts
        ]
        if wanting:
            with self._log.store.snapshot() as snapshot:
                make_receipt = Receipts(self._log, snapshot).make
                for outcome, submission in wanting:
                    outcome.receipts = list(map(make_receipt, submission.results, submission.leaves))
        return outcomes

    def _record_failure(self, error: Exception) -> MoorlogError:
        """Log why a commit failed, unless the last one failed in the same way. Return the error for its clients."""
        if str(error) != str(self.failure):
            is_unexpected = not isinstance(error, MoorlogError)
            is_standby = isinstance(error, Unavailable) and error.code == "standby"
            level = logging.INFO if is_standby else logging.ERROR
            logger.log(level, "cannot commit: %s", error, exc_info=is_unexpected)
        # Any other kind of error would tell a client that its entry was at fault, and it would not try again.
        if isinstance(error, Unavailable | Damaged):
            self.failure = error
        else:
            self.failure = Unavailable(str(error))
        return self.failure


def _let_answers_leave(loop: asyncio.AbstractEventLoop) -> None:
    """Wait until the event loop has sent the answers that it was just given.

    A thread that went straight on to large requests would keep the interpreter lock, and the answers would wait for it.
    """
    sent = threading.Event()
    # This error means that the loop is closed.
    with suppress(RuntimeError):
        # One turn of the loop delivers the outcomes, and their handlers write in the next.
        loop.call_soon_threadsafe(loop.call_soon, sent.set)
        sent.wait(_SENDING_SECONDS)
