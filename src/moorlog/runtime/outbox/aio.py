"""The asyncio twins of `Outbox` and `QueuedRun`.

Each call runs the blocking one on a thread. A call that is cancelled still finishes there, so its entry may be queued.
"""

from collections.abc import Callable
from functools import partial
from typing import Self, TypeVar

from moorlog.evidence.models import ForkReason
from moorlog.evidence.rules import Tip
from moorlog.files import StrPath
from moorlog.protocol.backend import Wait
from moorlog.runtime.aio import AsyncLog, Threads, Twin, awaited, blocking_log
from moorlog.runtime.first_use import OpenedOnFirstUse
from moorlog.runtime.log import Log
from moorlog.runtime.outbox.outbox import CLOSING_SECONDS, MAX_BACKLOG, Outbox
from moorlog.runtime.outbox.queued_run import QueuedRun
from moorlog.verify.receipt import Receipt

T = TypeVar("T")


class AsyncQueuedRun(Twin):
    """A `QueuedRun` whose methods are awaited."""

    checkpoint = awaited(QueuedRun.checkpoint)

    @property
    def id(self) -> str:
        """The run's id."""
        return str(self._blocking.id)

    async def tip(self) -> Tip | None:
        """Return the run's newest entry in the outbox, logged or not."""
        run: QueuedRun = self._blocking
        return await self._call(lambda: run.tip)


class AsyncOutbox(Twin):
    """An `Outbox` whose methods are awaited. It takes the same arguments.

    Making one touches neither the disk nor the log. `async with`, or else the first call, opens it.
    """

    def __init__(
        self,
        log: AsyncLog | Log,
        path: StrPath | None = None,
        *,
        wait: Wait | None = None,
        max_backlog: int = MAX_BACKLOG,
        patience: float = 1.0,
    ) -> None:
        open_it = partial(Outbox, blocking_log(log), path, wait=wait, max_backlog=max_backlog, patience=patience)
        self._outbox = OpenedOnFirstUse(open_it)
        # These are not the log's threads, since an outbox may be closed after its log.
        self._threads = Threads()

    receipt = awaited(Outbox.receipt)
    flush = awaited(Outbox.flush)
    backlog = awaited(Outbox.backlog)
    retry = awaited(Outbox.retry)
    discard = awaited(Outbox.discard)
    rotate = awaited(Outbox.rotate)

    @property
    def blocking(self) -> Outbox:
        """The `Outbox` itself, for its attributes and for other threads. This opens it if nothing has yet."""
        return self._outbox.get()

    async def run(self, run_id: str) -> AsyncQueuedRun:
        """Start a run, or continue it, as `Outbox.run` does."""
        run = await self._call(lambda: self.blocking.run(run_id))
        return AsyncQueuedRun(run, self._threads)

    async def fork(self, checkpoint: Receipt | str, run_id: str, *, reason: ForkReason | None = None) -> AsyncQueuedRun:
        """Start a run that branches from a checkpoint, as `Outbox.fork` does."""
        run = await self._call(lambda: self.blocking.fork(checkpoint, run_id, reason=reason))
        return AsyncQueuedRun(run, self._threads)

    async def close(self, timeout: float = CLOSING_SECONDS) -> None:
        """Deliver for up to `timeout` seconds, and close. Whoever opens the outbox next delivers the rest."""
        outbox = self._outbox.opened
        if outbox is not None:
            await self._call(partial(outbox.close, timeout))

    async def __aenter__(self) -> Self:
        await self._outbox.aget()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _target(self) -> Outbox:
        return self.blocking


# What a framework's adapter takes as its `log`.
LogOrOutbox = Log | AsyncLog | Outbox | AsyncOutbox


def outbox_of(log: LogOrOutbox) -> Outbox:
    """Return the outbox that is given, or open a connection's default one. This blocks; see `opened_with_outbox`."""
    if isinstance(log, Outbox):
        return log
    if isinstance(log, AsyncOutbox):
        return log.blocking
    return Outbox(log)


def opened_with_outbox(log: LogOrOutbox, open_it: Callable[[Outbox], T]) -> OpenedOnFirstUse[T]:
    """Return what `open_it` makes of the outbox of `log`, for an adapter's constructor.

    With a blocking `log` it is opened now, so that errors show at once. With an asyncio one, that waits for its first
    use, since the constructor may be running on an event loop.
    """
    opened = OpenedOnFirstUse(lambda: open_it(outbox_of(log)))
    if not isinstance(log, AsyncLog | AsyncOutbox):
        opened.get()
    return opened
