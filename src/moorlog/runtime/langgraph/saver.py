"""The checkpointer that LangGraph is given."""

import asyncio
import builtins
import copy
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, NamedTuple, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from moorlog.errors import InputError, NotFound
from moorlog.protocol.backend import TIMEOUT, Wait
from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.adapter.sync_async import Calls, call, run_async, run_blocking
from moorlog.runtime.aio import AsyncLog
from moorlog.runtime.langgraph.checkpoints.layouts import MEMORY, Saver
from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import CheckpointStore, StoredCheckpoint
from moorlog.runtime.langgraph.index.reconciler import Reconciler
from moorlog.runtime.langgraph.live_recording import LiveRecording
from moorlog.runtime.langgraph.load import CheckpointLoader, logger
from moorlog.runtime.langgraph.maintenance import Maintenance
from moorlog.runtime.langgraph.retention import declare_deleted
from moorlog.runtime.langgraph.run_ids import PREFIX, LogNames
from moorlog.runtime.langgraph.save import CheckpointWriter
from moorlog.runtime.outbox import AsyncOutbox, Outbox
from moorlog.runtime.outbox.aio import LogOrOutbox, opened_with_outbox
from moorlog.verify.receipt import Receipt

T = TypeVar("T")


class _Parts(NamedTuple):
    """The parts of a saver that need its outbox to be open."""

    outbox: Outbox
    reconciler: Reconciler
    loader: CheckpointLoader
    recording: LiveRecording | None
    writer: CheckpointWriter
    maintenance: Maintenance


def _open_parts(store: CheckpointStore, verify: bool, redact: Redact | None, outbox: Outbox) -> _Parts:
    reconciler = outbox.queue_writer().attach(Reconciler)
    loader = CheckpointLoader(store, reconciler, verify)
    recording = None
    if outbox.log.records is not None:
        recording = LiveRecording(store, reconciler, loader, redact)
    writer = CheckpointWriter(store, reconciler, loader, recording)
    maintenance = Maintenance(store, reconciler, loader, writer, redact)
    return _Parts(outbox, reconciler, loader, recording, writer, maintenance)


class AnchoredSaver(BaseCheckpointSaver[Any]):
    """Wraps a checkpointer: anchors what it stores, and verifies what it loads.

    `log` is a connection, or an `Outbox` on one, which sets where entries wait and whether writes wait for
    receipts. `prefix` starts every run id. `secret` keeps thread ids out of the log. With an `AsyncLog` or an
    `AsyncOutbox`, the outbox is opened at the first call, off the event loop.

    If the connection has a record store, each step is recorded. `redact` is then given each event before it is written
    anywhere, and returns the event to record, or None for none.

    A load raises `VerificationError` with the code "modified", "missing" or "unanchored" if the store differs from
    what was anchored. With `verify=False`, checkpoints are anchored but not checked.

    It has the methods of LangGraph's `BaseCheckpointSaver`. Of the optional ones, such as `prune`, it has those that
    the wrapped saver has.

    Attributes:
        saver: The wrapped checkpointer. What is read through it is not checked.
    """

    def __new__(cls, saver: Saver | None = None, *arguments: Any, **options: Any) -> Self:
        # LangGraph's tools tell what a saver can do by which methods its class overrides.
        mixins = tuple(mixin for method, mixin in _OPTIONAL_METHODS.items() if _overrides(saver, method))
        actual_class: type[Self] = _subclass_with(cls, mixins) if mixins else cls
        return super().__new__(actual_class)

    def __init__(
        self,
        saver: Saver,
        log: LogOrOutbox,
        *,
        verify: bool = True,
        prefix: str = PREFIX,
        secret: bytes | None = None,
        redact: Redact | None = None,
    ) -> None:
        if not isinstance(saver, BaseCheckpointSaver):
            raise InputError(f"give a checkpointer, not a {type(saver).__name__}; `from_conn_string` needs a `with`")
        if redact is not None and not callable(redact):
            raise InputError('redact is a function of an event, such as omitting("iban")')
        self._store = CheckpointStore(saver, LogNames(prefix, secret))
        if self._store.layout is None and self._store.codec.has_pickle_fallback:
            # It is not refused, since it works for as long as nothing needs the fallback.
            logger.warning("how %s stores a pickle is not known, so one will be refused", type(saver).__name__)
        self.saver = saver
        self.serde = saver.serde
        self._verify = verify
        self._prefix = prefix
        self._secret = secret
        self._redact = redact
        if isinstance(log, AsyncLog):
            # Clones must share the outbox, even if they are made before it is open.
            log = AsyncOutbox(log)
        self._async_outbox = log if isinstance(log, AsyncOutbox) else None
        self._parts = opened_with_outbox(log, partial(_open_parts, self._store, verify, redact))

    # `help()` and the Python reference show the arguments of `__new__`, so it points them to the real ones.
    update_wrapper(__new__, __init__, assigned=["__annotations__"])

    @property
    def outbox(self) -> Outbox:
        """The outbox in which this saver's entries wait."""
        return self._parts.get().outbox

    @property
    def _reconciler(self) -> Reconciler:
        return self._parts.get().reconciler

    @property
    def _loader(self) -> CheckpointLoader:
        return self._parts.get().loader

    @property
    def _recording(self) -> LiveRecording | None:
        return self._parts.get().recording

    @property
    def _writer(self) -> CheckpointWriter:
        return self._parts.get().writer

    @property
    def _maintenance(self) -> Maintenance:
        return self._parts.get().maintenance

    async def _run_async(self, begin: Callable[[], Calls[T]]) -> T:
        """Open the outbox if need be, and then run the logic that `begin` returns. Neither blocks the event loop."""
        await self._parts.aget()
        return await run_async(begin())

    # What moorlog adds to a checkpointer

    def flush(self, timeout: float = TIMEOUT, *, wait: Wait = "logged", thread_id: Any = None) -> None:
        """Return once all that has been stored is logged, or witnessed. See `Outbox.flush`.

        With a `thread_id`, an entry of another thread that the log has refused is no reason to raise.
        """
        run_blocking(self._loader.recover())
        deliver = self._delivery(timeout, wait, thread_id)
        deliver()
        # A race shows only when the log refuses an entry.
        if run_blocking(self._loader.settler.settle()):
            deliver()

    async def aflush(self, timeout: float = TIMEOUT, *, wait: Wait = "logged", thread_id: Any = None) -> None:
        """As `flush`, for an asynchronous saver."""
        await self._run_async(lambda: self._loader.recover())
        deliver = self._delivery(timeout, wait, thread_id)
        await asyncio.to_thread(deliver)
        if await self._run_async(lambda: self._loader.settler.settle()):
            await asyncio.to_thread(deliver)

    def declare_deleted(
        self, thread_id: Any, *, before: str | None = None, checkpoint_ids: Collection[str] | None = None
    ) -> int:
        """Log that a thread was deleted from the store without this saver, and return how many checkpoints it had.

        `before` and `checkpoint_ids` limit that to the checkpoints with lower ids, and to those that are named.
        Raises `InputError` if the store still has one of them, or if the thread would be left at an earlier state.
        """
        count = run_blocking(declare_deleted(self._store, self._reconciler, thread_id, before, checkpoint_ids))
        self._writer.forget_all()
        self.flush(thread_id=thread_id)
        return count

    async def adeclare_deleted(
        self, thread_id: Any, *, before: str | None = None, checkpoint_ids: Collection[str] | None = None
    ) -> int:
        """As `declare_deleted`, for an asynchronous saver."""
        count = await self._run_async(
            lambda: declare_deleted(self._store, self._reconciler, thread_id, before, checkpoint_ids)
        )
        await asyncio.to_thread(self._writer.forget_all)
        await self.aflush(thread_id=thread_id)
        return count

    def receipt(self, config: RunnableConfig, *, wait: Wait = "logged", timeout: float = TIMEOUT) -> Receipt:
        """Return the receipt for a checkpoint as it now stands, by default the thread's newest.

        The checkpoint is verified first, even with `verify=False`. Raises `NotFound` if the store does not have it.
        """
        return run_blocking(self._receipt(config, wait, timeout))

    async def areceipt(self, config: RunnableConfig, *, wait: Wait = "logged", timeout: float = TIMEOUT) -> Receipt:
        """As `receipt`, for an asynchronous saver."""
        return await self._run_async(lambda: self._receipt(config, wait, timeout))

    def close(self) -> None:
        """Close the outbox. Closing the log, or leaving Python, does too."""
        self.outbox.close()

    async def aclose(self) -> None:
        """As `close`, off the event loop."""
        await asyncio.to_thread(self.close)

    async def __aenter__(self) -> Self:
        await self._parts.aget()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _delivery(self, timeout: float, wait: Wait, thread_id: Any) -> Callable[[], None]:
        """Return a function that flushes the outbox. All of its calls together take at most `timeout`."""
        prefix = "" if thread_id is None else self.group(thread_id)
        time_left = timeout

        def deliver() -> None:
            nonlocal time_left
            started = time.monotonic()
            self.outbox.flush(time_left, wait=wait, prefix=prefix)
            time_left = max(time_left - (time.monotonic() - started), 0)

        return deliver

    def group(self, thread_id: Any) -> str:
        """Return the group that holds all of a thread's runs, as `log.case` and `moorlog.forget` take it."""
        if isinstance(thread_id, Mapping):
            raise InputError('give the thread\'s id, which is config["configurable"]["thread_id"], and not its config')
        return self._store.names.thread(thread_id) + "@"

    def _receipt(self, config: RunnableConfig, wait: Wait, timeout: float) -> Calls[Receipt]:
        verifying_loader = CheckpointLoader(self._store, self._reconciler, verify=True)
        stored = yield from verifying_loader.get(config)
        entry = None
        if stored is not None:
            entry = self._reconciler.latest_entry(stored.locator)
        if entry is None:
            raise NotFound("the store has no such checkpoint")
        return self.outbox.receipt(entry, wait=wait, timeout=timeout)

    # The methods of every checkpointer, which `BaseCheckpointSaver` documents

    @property
    def config_specs(self) -> builtins.list[Any]:
        return self.saver.config_specs

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        saver = self.saver.with_allowlist(extra_allowlist)
        if saver is self.saver:
            return self
        clone = copy.copy(self)
        # A subclass may take other arguments, so its own attributes are copied and only ours are made again.
        AnchoredSaver.__init__(
            clone,
            saver,
            self._async_outbox or self.outbox,
            verify=self._verify,
            prefix=self._prefix,
            secret=self._secret,
            redact=self._redact,
        )
        return clone

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_blocking(self._get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._run_async(lambda: self._get_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        for stored in run_blocking(self._search(config, options)):
            yield self._thaw_for_graph(stored)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for stored in await self._run_async(lambda: self._search(config, options)):
            yield await asyncio.to_thread(self._thaw_for_graph, stored)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_blocking(self._writer.put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._run_async(lambda: self._writer.put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        run_blocking(self._writer.put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._run_async(lambda: self._writer.put_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        run_blocking(self._maintenance.delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._run_async(lambda: self._maintenance.delete_thread(thread_id))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return run_blocking(self._delta_history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._run_async(lambda: self._delta_history(config, channels))

    def _delta_history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Calls[Mapping[str, DeltaChannelHistory]]:
        histories: Mapping[str, DeltaChannelHistory]
        if self._verify:
            histories = yield from self._loader.delta_history(config, channels)
        else:
            histories = yield call(self.saver, "get_delta_channel_history", config=config, channels=channels)
        if self._recording is not None:
            self._recording.remember_replay(config, histories)
        return histories

    def _search(self, config: RunnableConfig | None, options: dict[str, Any]) -> Calls[builtins.list[StoredCheckpoint]]:
        wanted = options.get("filter")
        if not wanted or self._store.layout is not MEMORY:
            return (yield from self._loader.search(config, **options))
        # This saver compares a filter with the loaded metadata, whose objects are still trees until it is verified.
        matches = []
        for stored in (yield from self._loader.search(config, **{**options, "filter": None, "limit": None})):
            metadata = self._store.codec.thaw(stored.trees.metadata)
            if all(value == metadata.get(key) for key, value in wanted.items()):
                matches.append(stored)
        limit = options.get("limit")
        if limit is None:
            return matches
        return matches[: max(limit, 0)]

    def _get_tuple(self, config: RunnableConfig) -> Calls[CheckpointTuple | None]:
        stored = yield from self._loader.get(config)
        if stored is None:
            return None
        if self._recording is not None:
            self._recording.remember(stored)
        return self._thaw_for_graph(stored)

    def _thaw_for_graph(self, stored: StoredCheckpoint) -> CheckpointTuple:
        self._writer.remember(stored)
        return self._store.thaw(stored)


# One mixin for each method that only some savers have. `AnchoredSaver.__new__` adds those of the wrapped saver.


class _WithPrune(AnchoredSaver):
    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run_blocking(self._maintenance.prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._run_async(lambda: self._maintenance.prune(thread_ids, strategy))


class _WithCopyThread(AnchoredSaver):
    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run_blocking(self._maintenance.copy_thread(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._run_async(lambda: self._maintenance.copy_thread(source_thread_id, target_thread_id))


class _WithDeleteForRuns(AnchoredSaver):
    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        run_blocking(self._maintenance.delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._run_async(lambda: self._maintenance.delete_for_runs(run_ids))


class _WithTranscripts(AnchoredSaver):
    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return run_blocking(self._loader.transcript(config, ref))

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await self._run_async(lambda: self._loader.transcript(config, ref))


_OPTIONAL_METHODS = {
    "prune": _WithPrune,
    "copy_thread": _WithCopyThread,
    "delete_for_runs": _WithDeleteForRuns,
    "get_transcript": _WithTranscripts,
}


def _overrides(saver: object, method: str) -> bool:
    """Return whether the saver's class has a method of its own by this name, blocking or asynchronous."""
    for name in (method, "a" + method):
        inherited = getattr(BaseCheckpointSaver, name)
        if getattr(type(saver), name, inherited) is not inherited:
            return True
    return False


def _subclass_with(cls: type, mixins: tuple[type, ...]) -> Any:
    """Return a subclass of `cls` that has the same name, and the methods of the mixins too."""
    bases = [mixin for mixin in mixins if not issubclass(cls, mixin)]
    # Every mixin extends AnchoredSaver already. A user's subclass goes first, so that its methods win.
    if cls is not AnchoredSaver:
        bases.insert(0, cls)
    return type(cls.__name__, tuple(bases), {"__module__": cls.__module__})
