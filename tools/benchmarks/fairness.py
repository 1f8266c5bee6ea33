"""A small writer beside bulk clients of another key: how long it waits, and what that costs them."""

import shutil
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import moorlog
from benchmarks import processes, workload
from benchmarks.measure import Figure
from benchmarks.processes import Server, load

BULK_ENTRIES = 200_000
BULK_CLIENTS = 16
ROUNDS = 7
SMALL_WRITER = moorlog.PrivateKey("runtime-b", bytes(range(1, 33)))
# The small writer pauses for a random time below this, so that its requests meet every stage of a commit.
PAUSE = "10ms"
_BULK_SECONDS = 5
# The small writer's time lies within the bulk clients', who take a moment to start and go on until they are answered.
_START_SECONDS = 0.5


def run(scratch: Path) -> Iterator[Figure]:
    bulk_entries = workload.entries(BULK_ENTRIES)
    small_entries = workload.write_entries(
        scratch / "small.entries", 2000, run_of=lambda at: 0, name=lambda number: "small", writer=SMALL_WRITER
    )
    for workers, label in ((0, ""), (2, ", with two workers")):
        rounds = [one_round(scratch / str(number), bulk_entries, small_entries, workers) for number in range(ROUNDS)]
        wait_alone, wait_beside, rate_alone, rate_beside = map(statistics.median, zip(*rounds, strict=True))
        work = f"a small writer's wait, p50, beside {BULK_CLIENTS} bulk clients{label}"
        yield Figure(work, wait_beside, "ms", "alone", wait_alone, at_most=5)
        work = f"their `/add-batch`, beside it{label}"
        yield Figure(work, rate_beside, "entries/s", "alone", rate_alone, at_least=0.85)


def one_round(
    scratch: Path, bulk_entries: Path, small_entries: Path, workers: int
) -> tuple[float, float, float, float]:
    """Return the small writer's wait alone and beside the bulk clients, and their rate alone and beside it."""

    def small_wait(server: Server, seconds: float) -> float:
        flags = {"entries": small_entries, "log_vkey": server.vkey, "pause": PAUSE, "duration": f"{seconds}s"}
        return float(load(server, "latency", **flags)["p50_ms"])

    def bulk_rate(server: Server) -> float:
        flags = {"entries": bulk_entries, "runs": workload.LIVE_RUNS, "duration": f"{_BULK_SECONDS}s"}
        return float(load(server, "batch", connections=BULK_CLIENTS, **flags)["per_second"])

    scratch.mkdir()
    with processes.ours(_new_log(scratch / "alone"), "--workers", workers) as server:
        wait_alone = small_wait(server, 2)
        rate_alone = bulk_rate(server)
    with (
        processes.ours(_new_log(scratch / "together"), "--workers", workers) as server,
        ThreadPoolExecutor() as threads,
    ):
        bulk = threads.submit(bulk_rate, server)
        sleep(_START_SECONDS)
        wait_beside = small_wait(server, _BULK_SECONDS)
        rate_beside = bulk.result()
    shutil.rmtree(scratch)
    return wait_alone, wait_beside, rate_alone, rate_beside


def _new_log(path: Path) -> Path:
    with moorlog.connect(workload.new_log(path)) as log:
        log.grant(SMALL_WRITER.key)
    return path
