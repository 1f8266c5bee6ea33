"""Trace, impact and stale at 1,000,000 entries, a tenth of which are one chain, beside a log a hundredth the size."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import moorlog
from benchmarks import processes, workload
from benchmarks.measure import Figure, medians, seconds
from moorlog.evidence.draft import new_evidence, next_checkpoint
from moorlog.evidence.entry import Entry

LARGE, FEW = 1_000_000, 100
QUERIES = ("trace", "impact", "stale")


def run(scratch: Path) -> Iterator[Figure]:
    with (
        moorlog.connect(workload.new_log(scratch / "large")) as large,
        moorlog.connect(workload.new_log(scratch / "small")) as small,
    ):
        depth, shallow = LARGE // 10, LARGE // 1000
        fill(small, shallow)
        chained, plain = fill(large, depth)
        yield Figure("`submit`, each with a read and a write", chained, "entries/s", "plain entries", plain)

        ours, peers = questions(large, depth, FEW), questions(small, shallow, FEW)
        for name in QUERIES:
            big, little = (time * 1e3 for time in medians(50, ours[name], peers[name]))
            yield Figure(f"`{name}` of {FEW} among {LARGE:,}", big, "ms", f"among {LARGE // 100:,}", little, None, 2)

        ours, peers = questions(large, depth, depth - 1), questions(small, shallow, shallow - 1)
        each = {name: seconds(ours[name]) * 1e6 / depth for name in QUERIES}
        for name in QUERIES:
            peer = medians(9, peers[name])[0] * 1e6 / shallow
            yield Figure(f"`{name}`, {depth:,} deep", each[name], "µs each", f"{shallow:,} deep", peer, None, 2)

        (write, ask), (small_write, small_ask) = crowd(large, depth), crowd(small, shallow)
        yield Figure(
            f"a write that makes {depth:,} readers stale", write, "µs each", f"{shallow:,}", small_write, None, 2
        )
        yield Figure(f"`stale`, {depth:,} wide", ask, "µs each", f"{shallow:,} wide", small_ask, None, 2)

        whole, small_whole = (replace_all(*it) for it in ((large, depth), (small, shallow)))
        yield Figure(f"a write that replaces {depth:,} writes", whole, "µs each", f"{shallow:,}", small_whole, None, 2)

        held = depth // 10
        data = bytes(large.history(f"link-{held}", inputs=True))
        verify = partial(moorlog.verify, data, large.policy, require="provenance")
        rate, bare = (held / spent for spent in medians(3, verify, partial(workload.check_signatures, held)))
        yield Figure(f"verifying {held:,} inputs", rate, "entries/s", "bare verification, one core", bare)

    with processes.ours(scratch / "large") as server, moorlog.connect(server.url, policy=large.policy) as remote:
        spent = seconds(partial(expect, depth - 1, lambda: remote.impact("checkpoint:link-0:1"))) * 1e6 / depth
        yield Figure(f"`impact`, {depth:,} deep, over HTTP with proofs", spent, "µs each", "directory", each["impact"])


def one_step(run_id: str, reads: list[moorlog.Read], writes: list[moorlog.Address]) -> Entry:
    evidence = new_evidence(run_id, None, f"sha256:{run_id.encode().hex():0>64}")
    body = next_checkpoint(workload.ORIGIN, workload.WRITER.key.name, None, evidence, reads=reads, writes=writes)
    return Entry.sign(body, workload.WRITER)


def links() -> Iterator[bytes]:
    """Each link is a run of its own, which reads what the one before it wrote."""
    reads = []
    for number in range(LARGE):
        place = address(number)
        entry = one_step(f"link-{number}", reads, [place])
        reads = [moorlog.Read(place.id, place.path, (entry.id,))]
        yield entry.leaf


def address(number: int) -> moorlog.Address:
    return moorlog.Address("memory", ("results", str(number)))


def fill(log: moorlog.Log, depth: int) -> tuple[float, float]:
    """Load the chain in ten parts, with nine times as many plain entries between. Returns the rate of each."""
    chain, others = links(), workload.read_entries(workload.entries(LARGE))
    parts = [(chain, depth // 10), (others, 9 * depth // 10)]
    spent = [[1 / workload.load(log, islice(source, count), count) for source, count in parts] for _ in range(10)]
    chained, plain = (10 / sum(column) for column in zip(*spent, strict=True))
    return chained, plain


def questions(log: moorlog.Log, depth: int, count: int) -> dict[str, Callable[[], None]]:
    """Each has an answer of `count` checkpoints. For `stale`, this overwrites what the first of them read."""
    first, since = depth - 1 - count, log.head().size
    log.run("editor").checkpoint(b"", writes=[address(first)])
    return {
        "trace": partial(expect, count, lambda: log.trace(f"checkpoint:link-{count}:1")),
        "impact": partial(expect, count, lambda: log.impact(f"checkpoint:link-{first}:1")),
        "stale": partial(expect, count, lambda: iter(log.stale(since).checkpoints)),
    }


def crowd(log: moorlog.Log, count: int) -> tuple[float, float]:
    """`count` runs read one address. Returns the µs for each of them of the write to it, and then of `stale`."""
    reads = [moorlog.Read("prompt")]
    workload.load(log, (one_step(f"reader-{number}", reads, []).leaf for number in range(count)), count)
    since, editor = log.head().size, log.run("editor")
    write = seconds(lambda: editor.checkpoint(b"", writes=[moorlog.Address("prompt")]))
    ask = seconds(partial(expect, count, lambda: iter(log.stale(since).checkpoints)))
    return write * 1e6 / count, ask * 1e6 / count


def replace_all(log: moorlog.Log, count: int) -> float:
    """The µs, for each of the `count` links, of a write to the parent of all that they wrote."""
    editor = log.run("editor")
    return seconds(lambda: editor.checkpoint(b"", writes=[moorlog.Address("memory")])) * 1e6 / count


def expect(count: int, ask: Callable[[], Iterator[object]]) -> None:
    if (found := sum(1 for _ in ask())) != count:
        raise RuntimeError(f"the answer has {found} checkpoints, not {count}")
