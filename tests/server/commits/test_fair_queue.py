"""Whose entries go into each commit. The clock is the test's own, and each entry takes a set time by it."""

from contextlib import closing

import pytest

from moorlog import Accepted, InputError, PrivateKey
from moorlog.log.local import LocalLog
from moorlog.server.commits import fair_queue
from moorlog.server.commits.rate_limits import RateLimits
from moorlog.server.commits.submission import LocalSubmission
from tests.support import chain


class Bench:
    """A `FairQueue` on a real log, which the test drives as the committing thread would."""

    def __init__(self, log):
        self.log = log
        self.now = 0.0
        self.seconds_per_entry = 0.0006
        self.refusals = {}
        self.use(limits=None)

    def use(self, limits):
        self.queue = fair_queue.FairQueue(self.log, limits, lambda: None, self.refuse)

    def refuse(self, submission, error):
        submission.is_answered = True
        self.refusals[submission] = error

    def send(self, entries):
        submission = LocalSubmission([bytes(entry) for entry in entries], False, None)
        if submission.is_small:
            self.queue.add_small([submission], self.log.intake.start(submission.leaves, False))
        else:
            self.queue.add_large(submission)
        return submission

    def commit(self, receive=lambda: None):
        """Make one commit, and return how many entries it had."""

        def timed():
            for item in self.queue.take(receive):
                self.now += self.seconds_per_entry
                yield item

        while self.queue.prepare(lambda: None) and not self.queue.is_due():
            pass
        results = self.log.sequencer.commit(timed())
        self.queue.committed(results)
        return len(results)

    def finish(self):
        while self.commit():
            pass


@pytest.fixture
def other(log):
    key = PrivateKey.generate("other")
    log.grant(key.key)
    return key


@pytest.fixture
def bench(log_dir, other, monkeypatch):
    with closing(LocalLog(log_dir)) as local:
        start = local.intake.start
        # With no workers, every slice is ready as soon as it is parsed.
        monkeypatch.setattr(local.intake, "start", lambda leaves, *rest, **options: start(leaves, False))
        monkeypatch.setattr("moorlog.server.commits.submission._SLICE_ENTRIES", 8)
        bench = Bench(local)
        monkeypatch.setattr(fair_queue, "perf_counter", lambda: bench.now)
        yield bench


def test_a_lone_batch_takes_one_commit(bench, writer):
    bulk = bench.send(chain(writer, "bulk", 40))
    assert bench.commit() == 40
    assert [result.index for result in bulk.results] == list(range(3, 43))


@pytest.mark.parametrize("same_key", [False, True])
def test_a_small_request_joins_the_commit_that_is_being_made_and_ends_it(bench, writer, other, same_key):
    bulk = bench.send(chain(writer, "bulk", 60))
    small = []

    def receive():
        if bench.now > 0.005 and not small:
            small.append(bench.send(chain(writer if same_key else other, "small", 1)))

    assert bench.commit(receive) == 11
    assert isinstance(small[0].results[0], Accepted)
    bench.finish()
    assert [type(result) for result in bulk.results] == [Accepted] * 60


@pytest.mark.parametrize(("count", "in_first_commit"), [(1, 7), (20, 18)])
def test_a_batch_fills_less_of_a_commit_that_a_small_request_waits_for(bench, writer, other, count, in_first_commit):
    bench.send(chain(writer, "bulk", 60))
    bench.send(chain(other, "other", count))
    assert bench.commit() == in_first_commit


def test_a_small_request_that_came_during_a_commit_does_not_wait_for_parsing(bench, writer, other):
    bulk = bench.send(chain(writer, "bulk", 200))
    bench.commit()
    parsed_before = bulk._parsed_count
    assert parsed_before < 200

    bench.queue.prepare(lambda: bench.send(chain(other, "small", 1)))
    assert bench.queue.is_due()
    assert bulk._parsed_count == parsed_before


def test_small_requests_that_never_pause_leave_a_batch_its_share(bench, writer, other):
    small_entries = iter(chain(other, "small", 200))
    bulk = bench.send(chain(writer, "bulk", 40))
    sent = []
    while len(bulk.results) < 40:
        bench.commit(lambda: sent.append(bench.send([next(small_entries)])))
    assert sum(len(each.results) for each in sent) <= 60


def test_many_requests_give_a_key_no_larger_share(bench, writer, other):
    many = [bench.send(chain(writer, f"many-{number}", 24)) for number in range(4)]
    one = bench.send(chain(other, "one", 96))
    while len(one.results) < 40:
        bench.commit()
    taken_from_many = sum(len(each.results) for each in many)
    # A turn takes two entries.
    assert abs(taken_from_many - len(one.results)) <= 2


def test_slow_entries_end_a_commit_even_if_they_are_refused(bench, writer):
    bench.seconds_per_entry = 0.06
    slow = bench.send(chain(writer, "slow", 21)[1:])
    assert bench.commit() == 2
    assert [result.code for result in slow.results] == ["conflict"] * 2


@pytest.mark.parametrize("kind", ["forged", "copied", "for another log"])
def test_what_a_stranger_sends_in_a_keys_name_uses_neither_its_turn_nor_its_rate(bench, log, writer, kind):
    logged = chain(writer, "logged", 1)
    log.submit(logged)
    bench.use(RateLimits(2, {}, clock=lambda: 0))
    entries = {
        "forged": chain(PrivateKey.generate("writer"), "forged", 1),
        "copied": logged,
        "for another log": chain(writer, "elsewhere", 1, "example.com/other"),
    }[kind]
    bench.send(entries)
    bench.finish()
    flood = [bench.send(entries) for _ in range(40)]
    own = bench.send(chain(writer, "own", 1))
    bench.commit()
    assert isinstance(own.results[0], Accepted)
    assert flood[-1].results == []
    bench.finish()
    assert not bench.refusals


def test_one_key_cannot_fill_the_queue(bench, writer, other, monkeypatch):
    monkeypatch.setattr(fair_queue, "MAX_LANE_ENTRIES", 30)
    first, second, others = (
        bench.send(chain(key, run, 20)) for key, run in [(writer, "a"), (writer, "b"), (other, "c")]
    )
    bench.finish()
    assert (len(first.results), bench.refusals[second].code, len(others.results)) == (20, "busy", 20)


def test_a_batch_passes_a_rate_limit_whole_and_is_then_paid_for(bench, writer, other):
    bench.seconds_per_entry = 0
    bench.use(RateLimits(2, {"other": 1000}, clock=lambda: bench.now))
    batch = bench.send(chain(writer, "batch", 21))
    bench.finish()
    assert len(batch.results) == 21

    late = chain(writer, "late", 1)
    alone = bench.send(late)
    large = bench.send(chain(writer, "large", 20))
    behind_another_key = bench.send(chain(other, "first", 1) + chain(writer, "hidden", 30))
    forged = bench.send(chain(PrivateKey.generate("writer"), "forged", 1))
    bench.finish()
    waits = {submission: error.details["retry_after"] for submission, error in bench.refusals.items()}
    assert waits == {alone: 10, large: 10, behind_another_key: 10}
    assert forged.results[0].code == "unauthorized"
    assert not bench.queue.is_due()

    bench.now += 10
    again = bench.send(late)
    bench.finish()
    assert isinstance(again.results[0], Accepted)


def test_requests_in_one_commit_count_against_each_other(bench, writer):
    bench.use(RateLimits(3, {}, clock=lambda: 0))
    for number in range(10):
        bench.send(chain(writer, f"run-{number}", 1))
    assert (bench.commit(), len(bench.refusals)) == (3, 7)


@pytest.mark.parametrize(
    "options", [["0"], ["-1"], ["nan"], ["10/s"], ["=5"], ["a="], [""], ["1", "2"], ["a=1", "a=2"]]
)
def test_a_bad_rate_limit_is_refused(options):
    with pytest.raises(InputError):
        RateLimits.parse(options)


def test_a_limit_for_one_name_leaves_the_others_free():
    limits = RateLimits.parse(["a=b=0.001"])
    assert limits.refusal("a=b") is None
    for name in ("a=b", "c"):
        limits.charge(name, 1)
    assert limits.refusal("a=b").details["retry_after"] > 900
    assert limits.refusal("c") is None
