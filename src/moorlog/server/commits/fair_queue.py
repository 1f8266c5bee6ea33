"""Choosing the entries of each commit, so that no sender keeps the others waiting.

Each sender has a lane for its small requests and one for its large ones, and the lanes take turns. A turn is measured
in time and not in entries, so an entry that is slow to judge uses up its own sender's share, even if it is refused.
"""

import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from time import perf_counter

from moorlog.errors import MoorlogError, Refused
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Checkpoint
from moorlog.log.local import LocalLog
from moorlog.log.sequencing.intake import GROUP, Group
from moorlog.protocol.results import Accepted, Result
from moorlog.server.commits.lane import MAX_SLICES, Lane
from moorlog.server.commits.rate_limits import RateLimits
from moorlog.server.commits.senders import Senders
from moorlog.server.commits.submission import Slice, Submission, UnparsedSubmission
from moorlog.server.http.router import busy

# The most that one sender's large requests may hold before they are parsed.
MAX_LANE_ENTRIES = 16_384
_MAX_LANE_BYTES = 16 << 20
_TURN_SECONDS = 0.001
# How long a commit goes on taking entries: with one lane in use, with several, and once a small request waits for it.
_LONE_COMMIT_SECONDS = 0.1
_SHARED_COMMIT_SECONDS = 0.01
_AWAITED_COMMIT_SECONDS = 0.004
# The log counts as shared for this long after two lanes were last in use.
_SHARED_SECONDS = 1

# A sender, and whether the lane is that of its small requests.
_LaneKey = tuple[str | None, bool]


class FairQueue:
    """The requests that wait for a commit. Only the thread that commits may use it.

    `wake` is called, from any thread, when signature checks have ended. `refuse` answers a request with an error.
    """

    def __init__(
        self,
        log: LocalLog,
        limits: RateLimits | None,
        wake: Callable[[], None],
        refuse: Callable[[Submission, MoorlogError], None],
    ) -> None:
        self._log = log
        self._limits = limits
        self._wake = wake
        self._refuse = refuse
        self._senders = Senders()

        # The requests whose senders are not known yet, in the order of their arrival.
        self._small_arrivals: list[tuple[Sequence[Submission], Group]] = []
        self._large_arrivals = deque[UnparsedSubmission]()
        # The lane whose turn is next comes first.
        self._lanes = OrderedDict[_LaneKey, Lane]()
        self._newest_lane: _LaneKey | None = None
        self._shared_until = -math.inf

        # The entries of the commit that is being made, the request of each, and how many each sender has there.
        self._taken_items: list[Entry | Refused] = []
        self._taken_from: list[Submission] = []
        self._taken_by_sender = Counter[str | None]()
        # When that commit took its last entry, and how long the one before went on after taking its last.
        self._taken_at = 0.0
        self._storing_seconds = 0.0

    def add_small(self, submissions: Sequence[Submission], group: Group) -> None:
        """Queue small requests. `group` has all their entries, in order."""
        self._small_arrivals.append((submissions, group))

    def add_large(self, submission: UnparsedSubmission) -> None:
        self._large_arrivals.append(submission)

    def clear(self) -> None:
        """Forget every request. Whoever calls this answers them."""
        self._small_arrivals.clear()
        self._large_arrivals.clear()
        self._lanes.clear()
        self._forget_taken()

    # Between commits

    def prepare(self, receive: Callable[[], None]) -> bool:
        """Sort and parse requests until a commit should come first. Return whether there may be more to prepare.

        `receive` adds any requests that have arrived meanwhile.
        """
        started = perf_counter()
        while True:
            receive()
            self._sort_small_arrivals()
            if self._is_shared() and self.is_due():
                return True  # A shared commit does its own parsing.
            has_sorted = self._sort_large_arrivals()
            has_parsed = self._parse_next_slice()
            if not has_sorted and not has_parsed:
                return False
            if perf_counter() - started > self._commit_seconds(self._has_small_lane()):
                return True

    def is_due(self) -> bool:
        """Return whether it is worth starting a commit."""
        return any(lane.is_due() for lane in self._lanes.values())

    def has_large_lane(self) -> bool:
        """Return whether any large request waits."""
        return any(not lane.is_small for lane in self._lanes.values())

    def _sort_small_arrivals(self) -> None:
        """Move the small requests whose signatures are checked into their senders' lanes."""
        arrivals = self._small_arrivals
        self._small_arrivals = []
        slices = []
        for submissions, group in arrivals:
            if not group.is_checked():
                self._small_arrivals.append((submissions, group))
                continue
            start = 0
            for submission in submissions:
                end = start + submission.count
                slices.append(Slice(submission, deque(group.items[start:end]), (), True))
                start = end
        if not slices:
            return
        with self._log.store.snapshot() as snapshot:
            senders = self._senders.of([each.items[0] for each in slices], snapshot)
        for each, sender in zip(slices, senders, strict=True):
            self._lane_of(sender, is_small=True).slices.append(each)

    def _sort_large_arrivals(self) -> bool:
        """Move large requests into their senders' lanes, for the time of one turn. Return whether there was any."""
        if not self._large_arrivals:
            return False
        turn_ends = perf_counter() + _TURN_SECONDS
        while True:
            self._sort_large(self._large_arrivals.popleft())
            if not self._large_arrivals or perf_counter() >= turn_ends:
                return True

    def _sort_large(self, submission: UnparsedSubmission) -> None:
        """Put a large request into its sender's lane, or refuse it before any more work is spent on it."""
        first_item = submission.first_item()
        with self._log.store.snapshot() as snapshot:
            (sender,) = self._senders.of([first_item], snapshot)
        if self._limits is not None and sender is not None and _checkpoint_writer(first_item) is not None:
            refusal = self._limits.refusal(sender)
            if refusal is not None:
                self._refuse(submission, refusal)
                return
        lane = self._lane_of(sender, is_small=False)
        too_many = lane.unparsed_entries + submission.count > MAX_LANE_ENTRIES
        too_large = lane.unparsed_bytes + submission.size > _MAX_LANE_BYTES
        if too_many or too_large:
            self._refuse(submission, busy("this sender's part of its queue of entries is full"))
        else:
            lane.add_unparsed(submission)

    def _lane_of(self, sender: str | None, is_small: bool) -> Lane:
        key = (sender, is_small)
        if key != self._newest_lane:
            if self._newest_lane is not None:
                self._shared_until = perf_counter() + _SHARED_SECONDS
            self._newest_lane = key
        lane = self._lanes.get(key)
        if lane is None:
            lane = Lane(sender, is_small)
            self._lanes[key] = lane
        return lane

    def _parse_next_slice(self) -> bool:
        """Parse a slice of the first lane that can take one, which is that lane's turn. Return whether any could."""
        for lane in self._lanes.values():
            if self._parse_slice(lane):
                self._end_turn(lane)
                return True
        return False

    def _parse_slice(self, lane: Lane) -> bool:
        intake = self._log.intake
        # The workers check slices in the order given, so a lane that gave them many would hold up the others.
        max_checking = intake.width + 1 if self._is_shared() else MAX_SLICES
        return lane.parse_slice(intake, max_checking, self._wake)

    def _end_turn(self, lane: Lane) -> None:
        key = (lane.sender, lane.is_small)
        if lane.is_empty():
            del self._lanes[key]
        else:
            self._lanes.move_to_end(key)

    def _has_small_lane(self) -> bool:
        return any(lane.is_small for lane in self._lanes.values())

    def _is_shared(self) -> bool:
        return len(self._lanes) > 1 or perf_counter() < self._shared_until

    def _commit_seconds(self, small_one_waits: bool) -> float:
        """Return how long a commit may go on taking entries."""
        if not self._is_shared():
            return _LONE_COMMIT_SECONDS
        seconds = _AWAITED_COMMIT_SECONDS if small_one_waits else _SHARED_COMMIT_SECONDS
        # Where storing is slow, as it is through a bucket, very short commits would cost much and gain little.
        return min(max(seconds, self._storing_seconds / 4), _LONE_COMMIT_SECONDS)

    # During a commit

    def take(self, receive: Callable[[], None]) -> Iterator[Entry | Refused]:
        """Yield the entries of one commit. The time until the next is asked for counts as each entry's own.

        `receive` adds any requests that have arrived meanwhile, and a small one can still join this commit.
        """
        started = perf_counter()
        small_one_waits = self._has_small_lane()
        while len(self._taken_items) < GROUP:
            lane = yield from self._next_turn()
            if lane is None:
                break
            receive()
            self._sort_small_arrivals()
            if self._is_shared():
                self._sort_large_arrivals()
            small_one_waits = small_one_waits or self._has_small_lane()
            self._end_turn(lane)
            if perf_counter() - started >= self._commit_seconds(small_one_waits):
                yield from self._take_last_turns(lane)
                break
        self._taken_at = perf_counter()

    def _next_turn(self) -> Generator[Entry | Refused, None, Lane | None]:
        """Give a turn to the first lane that can use one, and yield its entries. Return that lane, if there is one.

        While the log is shared, a turn may parse a slice instead. A small request that arrives during the parsing
        then finds a commit open, and needs no further one with its own sync.
        """
        for lane in self._lanes.values():
            if self._is_shared() and self._parse_slice(lane):
                return lane
            if lane.is_ready():
                yield from self._take_turn(lane)
                return lane
        return None

    def _take_last_turns(self, just_served: Lane) -> Iterator[Entry | Refused]:
        """Yield entries of other lanes' small requests, which would otherwise wait for a whole further commit."""
        closes = perf_counter() + _TURN_SECONDS
        for lane in list(self._lanes.values()):
            if lane.is_small and lane is not just_served:
                yield from self._take_turn(lane)
                self._end_turn(lane)
                if perf_counter() >= closes:
                    return

    def _take_turn(self, lane: Lane) -> Iterator[Entry | Refused]:
        """Yield a lane's checked entries until its time is up, and at least one if its rate limits allow."""
        turn_ends = perf_counter() + _TURN_SECONDS
        while lane.is_ready():
            submission = lane.slices[0].submission
            items = lane.slices[0].items
            if submission.is_answered:
                lane.slices.popleft()
                continue
            while items:
                item = items.popleft()
                if not items:
                    lane.slices.popleft()
                if self._limits is not None and not self._passes_limits(self._limits, item, submission, lane):
                    break
                self._taken_items.append(item)
                self._taken_from.append(submission)
                yield item
                if perf_counter() >= turn_ends:
                    return

    def _passes_limits(self, limits: RateLimits, item: Entry | Refused, submission: Submission, lane: Lane) -> bool:
        """Return whether an entry may go into the commit. If it may not, the rest of its request is refused."""
        writer = _checkpoint_writer(item)
        if writer is None:
            return True
        if writer not in submission.allowed_writers:
            refusal = limits.refusal(writer, self._taken_by_sender[writer])
            if refusal is None:
                submission.allowed_writers += (writer,)
            elif self._is_signed(item, writer):
                self._refuse(submission, refusal)
                return False
        if writer == lane.sender:
            self._taken_by_sender[writer] += 1
        return True

    def _is_signed(self, item: Entry | Refused, writer: str) -> bool:
        with self._log.store.snapshot() as snapshot:
            rights = snapshot.rights(writer)
        return rights is not None and isinstance(item, Entry) and item.is_signed_by(rights.key)

    def committed(self, results: Sequence[Result]) -> list[Submission]:
        """Take the results of the entries that `take` gave. Return the requests that now have all of theirs."""
        self._storing_seconds = perf_counter() - self._taken_at
        complete = []
        for submission, result in zip(self._taken_from, results, strict=True):
            submission.results.append(result)
            if len(submission.results) == submission.count:
                complete.append(submission)
        if any(type(result) is Accepted and result.duplicate for result in results):
            self._senders.saw_copy()
        if self._limits is not None:
            self._charge(self._limits, results)
        self._forget_taken()
        return complete

    def _charge(self, limits: RateLimits, results: Sequence[Result]) -> None:
        """Charge each writer for its newly logged checkpoints. Only those are sure to be its own doing."""
        logged = Counter[str]()
        for item, result in zip(self._taken_items, results, strict=True):
            is_new = isinstance(result, Accepted) and not result.duplicate
            writer = _checkpoint_writer(item)
            if is_new and writer is not None:
                logged[writer] += 1
        for writer, count in logged.items():
            limits.charge(writer, count)

    def _forget_taken(self) -> None:
        self._taken_items = []
        self._taken_from = []
        self._taken_by_sender.clear()


def _checkpoint_writer(item: Entry | Refused) -> str | None:
    """Return the writer that a checkpoint names, or None for any other item. Rate limits never hold up a grant."""
    if isinstance(item, Entry) and isinstance(item.body, Checkpoint):
        return item.body.writer
    return None
