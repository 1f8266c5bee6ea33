"""The asyncio twin of `Log` and `Run`.

Each call runs the blocking one on a thread, so there is one implementation of every check. A call that is
cancelled still finishes there: its entry may be logged, and its `Run` then knows.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from itertools import islice
from types import GenericAlias
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, get_args

from moorlog.errors import InputError
from moorlog.evidence.entry import LoggedEntry
from moorlog.evidence.rules import Tip
from moorlog.process_forks import in_forked_child
from moorlog.protocol.backend import PAGE
from moorlog.runtime.connect import connect
from moorlog.runtime.log import Log
from moorlog.runtime.provenance import Staleness
from moorlog.runtime.records.store import RecordStore
from moorlog.runtime.run import Run
from moorlog.tlog.policy import Policy

P = ParamSpec("P")
T = TypeVar("T")
_THREADS = 64
# How long one request of an endless iterator waits for news. Cancelling the iterator takes up to this long.
_POLL_SECONDS = 1


class Threads:
    """A pool of threads. A forked child gets a new one, since the old would wait for threads that it lacks."""

    def __init__(self) -> None:
        self._renew()
        in_forked_child(self, Threads._renew)

    def _renew(self) -> None:
        self.pool = ThreadPoolExecutor(_THREADS, "moorlog-async")


class Twin:
    """Holds a blocking object, and the threads on which its methods run."""

    def __init__(self, blocking: Any, threads: Threads) -> None:
        self._blocking = blocking
        self._threads = threads

    async def _call(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads.pool, copy_context().run, work)

    def _target(self) -> Any:
        """Return the blocking object. An awaited method calls this on its thread, so it may block."""
        return self._blocking


def awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Twin, P], Coroutine[Any, Any, T]]:
    """Turn a blocking method into one that is awaited."""

    @wraps(method)
    async def twin(self: Twin, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._call(lambda: method(self._target(), *args, **kwargs))

    return twin


def _show_signature(twin: Any, blocking: Callable[..., Any], returns: object) -> None:
    """Have `help()` and the Python reference show a twin with the blocking arguments, and its own return type."""
    twin.__signature__ = inspect.signature(blocking).replace(return_annotation=returns)
    twin.__annotations__ = {**blocking.__annotations__, "return": returns}


def _iterated(method: Callable[Concatenate[Any, P], Iterator[T]]) -> Callable[Concatenate[Twin, P], AsyncIterator[T]]:
    """Turn a blocking method that yields into one for `async for`, which fetches a page at a time."""

    @wraps(method)
    async def twin(self: Twin, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = method(self._blocking, *args, **kwargs)
        while page := await self._call(lambda: list(islice(items, PAGE))):
            for item in page:
                yield item

    item_type = get_args(method.__annotations__["return"])
    _show_signature(twin, method, GenericAlias(AsyncIterator, item_type))
    return twin


class AsyncRun(Twin):
    """A `Run` whose methods are awaited."""

    checkpoint = awaited(Run.checkpoint)
    refresh = awaited(Run.refresh)

    @property
    def id(self) -> str:
        """The run's id."""
        return str(self._blocking.id)

    @property
    def tip(self) -> Tip | None:
        """The tip that the next checkpoint will follow, or None if the run has no entry yet."""
        run: Run = self._blocking
        return run.tip


def _opening(
    method: Callable[Concatenate[Any, P], Run],
) -> Callable[Concatenate[Twin, P], Coroutine[Any, Any, AsyncRun]]:
    """Turn a blocking method that returns a `Run` into one that is awaited and returns an `AsyncRun`."""

    @wraps(method)
    async def twin(self: Twin, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun:
        run = await self._call(partial(method, self._blocking, *args, **kwargs))
        return AsyncRun(run, self._threads)

    _show_signature(twin, method, AsyncRun)
    return twin


class AsyncLog(Twin):
    """A `Log` whose methods are awaited, and whose lists are read with `async for`."""

    _blocking: Log

    run = _opening(Log.run)
    fork = _opening(Log.fork)
    resume = _opening(Log.resume)
    submit = awaited(Log.submit)
    grant = awaited(Log.grant)
    revoke = awaited(Log.revoke)
    hold_next_key = awaited(Log.hold_next_key)
    head = awaited(Log.head)
    receipt = awaited(Log.receipt)
    history = awaited(Log.history)
    case = awaited(Log.case)
    prove_inclusion = awaited(Log.prove_inclusion)
    prove_consistency = awaited(Log.prove_consistency)
    tip = awaited(Log.tip)
    rights = awaited(Log.rights)
    read = awaited(Log.read)
    stale = awaited(Log.stale)
    runs = _iterated(Log.runs)
    checkpoints = _iterated(Log.checkpoints)
    forks = _iterated(Log.forks)
    find_state = _iterated(Log.find_state)
    grants = _iterated(Log.grants)
    trace = _iterated(Log.trace)
    impact = _iterated(Log.impact)

    @property
    def blocking(self) -> Log:
        """The `Log` itself, for code that runs on another thread."""
        return self._blocking

    @property
    def origin(self) -> str:
        """The log's name, which is the first line of its heads."""
        return self._blocking.origin

    @property
    def policy(self) -> Policy:
        """The keys and witnesses by which this connection judges the log's heads."""
        return self._blocking.policy

    @property
    def records(self) -> RecordStore | None:
        """Where this connection keeps records and salts, if anywhere."""
        return self._blocking.records

    async def entries(self, start: int = 0, *, follow: bool = False) -> AsyncIterator[LoggedEntry]:
        """Every entry from index `start`. With `follow`, go on for ever, yielding new ones as they come."""
        after = max(start, 0) - 1
        wait = _POLL_SECONDS if follow else 0
        while True:
            page = await self._call(partial(self._blocking.backend.entries, after, PAGE, wait))
            if not page and not follow:
                return
            for logged in page:
                yield logged
            after += len(page)

    async def watch_stale(self, since: int = 0, *, partial: bool = False) -> AsyncIterator[Staleness]:
        """Go on for ever, yielding each time that more has gone stale."""
        while True:
            found = await self.stale(since, partial=partial, timeout=_POLL_SECONDS)
            if found.checkpoints:
                yield found
            since = found.size

    async def close(self) -> None:
        """Wait for the calls that are under way, and close the connection."""
        await asyncio.to_thread(self._threads.pool.shutdown)
        await asyncio.to_thread(self._blocking.close)

    async def __aenter__(self) -> Self:
        try:
            await self._call(lambda: self.origin)  # It may take a request, which must not block the loop later.
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def blocking_log(log: Log | AsyncLog) -> Log:
    """Return the blocking form of either kind of connection. Raises `InputError` for anything else."""
    if isinstance(log, AsyncLog):
        return log.blocking
    if not isinstance(log, Log):
        raise InputError(f"the log must be from moorlog.connect or connect_async; this is {type(log).__name__}")
    return log


def _connecting(function: Callable[P, Log]) -> Callable[P, AsyncLog]:
    """Wrap `connect`, so that type checkers see the same arguments on its twin."""

    def connect_async(*args: P.args, **kwargs: P.kwargs) -> AsyncLog:
        """Open a log as `connect` does, with the same arguments. Use the result in `async with`; it is not awaited."""
        return AsyncLog(function(*args, **kwargs), Threads())

    return connect_async


connect_async = _connecting(connect)
