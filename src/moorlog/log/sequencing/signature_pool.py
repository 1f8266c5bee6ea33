"""Checks signatures on every core.

With the native module, threads do the checks. With libsodium threads fall short, because each check would win the
interpreter lock back from the thread that orders entries. So then each thread only waits on a worker process.
The workers are plain subprocesses, because `multiprocessing` would run the user's main module again.
"""

import io
import marshal
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from moorlog.log.sequencing import signature_worker
from moorlog.log.sequencing.signatures import (
    Job,
    TableRules,
    check_signatures,
    record_outcomes,
    uses_native,
    worker_request,
)
from moorlog.process_forks import in_forked_child

# One thread parses and orders about as many entries as this many cores can check.
_MAX_WORKERS = 8
# Later versions look for repeated objects, which only costs time here.
_MARSHAL_VERSION = 2

_Worker: TypeAlias = "subprocess.Popen[bytes]"


def cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _ThreadState(threading.local):
    # The thread's own worker, once that has answered a request.
    worker: "_Worker | None" = None


class SignaturePool:
    """Fills in `Entry.checked`. A worker that cannot start, or dies, costs speed and nothing else."""

    def __init__(self) -> None:
        # A worker process idles between requests, so one more than the cores keeps them busy. A thread does not.
        spare_workers = 0 if uses_native() else 1
        self.width = min(cores() + spare_workers, _MAX_WORKERS)
        self._threads = _new_threads(self.width)
        self._this_thread = _ThreadState()
        self._workers: list[_Worker] = []
        # In a frozen or embedded interpreter, sys.executable is the application itself.
        has_python = Path(sys.executable or "").name.startswith("python")
        self._use_workers = has_python and cores() > 1 and not uses_native()
        in_forked_child(self, SignaturePool._leave_workers_to_parent)

    def submit(self, jobs: list[Job], rules: TableRules) -> "Future[None]":
        """Start `check_signatures` in the background."""
        return self._threads.submit(self._check, jobs, rules)

    def close(self) -> None:
        """Cancel the checks that have not started, wait for the rest, and end the workers."""
        self._threads.shutdown(cancel_futures=True)
        while self._workers:
            self._stop_worker(self._workers[-1])

    def _leave_workers_to_parent(self) -> None:
        """Close a forked child's copies of the pipes, without sending what the parent has yet to flush."""
        for worker in self._workers:
            for pipe in (worker.stdin, worker.stdout):
                assert isinstance(pipe, io.BufferedWriter | io.BufferedReader)
                pipe.raw.close()
            worker.poll()  # This finds that it is not this process's child.
        self._workers = []
        self._threads = _new_threads(self.width)

    def _check(self, jobs: list[Job], rules: TableRules) -> None:
        outcomes = None
        if self._use_workers:
            outcomes = self._ask_worker(worker_request(jobs))
        if outcomes is None:
            check_signatures(jobs, rules)
        else:
            record_outcomes(jobs, outcomes)

    def _ask_worker(self, request: signature_worker.Request) -> bytes | None:
        """Return the answer of this thread's worker, or None if it failed."""
        worker = self._this_thread.worker
        has_answered_before = worker is not None
        with suppress(OSError):
            if worker is None:
                worker = self._start_worker()
            results = _exchange(worker, request)
            if len(results) == len(request):
                self._this_thread.worker = worker
                return results

        # A worker that had answered before is replaced. If it never did, another would fail in the same way.
        self._use_workers = has_answered_before
        self._this_thread.worker = None
        if worker is not None:
            self._stop_worker(worker)
        return None

    def _start_worker(self) -> _Worker:
        worker = subprocess.Popen(
            [sys.executable, "-P", signature_worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Its own process group keeps Ctrl-C from it. It ends when its input does.
            process_group=0,
        )
        self._workers.append(worker)
        return worker

    def _stop_worker(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        # Leaving a process's `with` block closes its pipes and waits for it.
        with suppress(OSError), worker:
            worker.kill()


def _new_threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "moorlog-signatures", initializer=_give_way)


def _give_way() -> None:
    """Lower the priority of a thread that checks signatures, as a worker process lowers its own."""
    # On other systems, this would lower that of the whole process.
    if uses_native() and sys.platform == "linux":
        with suppress(OSError):
            os.nice(signature_worker.NICENESS)


def _exchange(worker: _Worker, request: signature_worker.Request) -> bytes:
    """Send a request and return the answer, which is too short if the worker died."""
    assert worker.stdin is not None and worker.stdout is not None
    data = marshal.dumps(request, _MARSHAL_VERSION)
    worker.stdin.write(len(data).to_bytes(4) + data)
    worker.stdin.flush()
    return worker.stdout.read(len(request))
