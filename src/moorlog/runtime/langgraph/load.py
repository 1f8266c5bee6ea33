"""Loading checkpoints, and checking them against their anchors first."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import DeltaChannelHistory, get_checkpoint_id
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef
from msgspec.structs import replace

from moorlog.errors import Unavailable, VerificationError
from moorlog.runtime.adapter.log_questions import LogSilent
from moorlog.runtime.adapter.names import unescape
from moorlog.runtime.adapter.sync_async import Calls
from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import CheckpointStore, StoredCheckpoint
from moorlog.runtime.langgraph.index.reconciler import Finding, Reconciler
from moorlog.runtime.langgraph.index.thread_index import IndexedCheckpoint, all_run_ids
from moorlog.runtime.langgraph.run_ids import Locator, storable
from moorlog.runtime.langgraph.settling import Settler, has_unsettled_races

# How long another machine is given to deliver the anchor of what it has just stored.
GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.05
_MAX_LISTINGS = 3
# LangGraph puts this in the config of a graph that runs inside another's task.
_TASK_ID_KEY = "__pregel_task_id"
_ADVICE = "`moorlog langgraph audit` lists all that differs, and `backfill --accept` anchors the store as it is"
_MESSAGES = {
    "modified": f"is not what was anchored; {_ADVICE}",
    "missing": (
        "is anchored but gone from the store, so the thread was rolled back or cut, or the store is in memory "
        f"and has restarted; {_ADVICE}"
    ),
    "unanchored": "is in the store but was never anchored by this writer; if another machine wrote it, flush that "
    "one's outbox; if that is lost and you trust the store, `moorlog langgraph backfill --thread` anchors it",
}

T = TypeVar("T")

logger = logging.getLogger("moorlog.langgraph")


class ListedButAbsent(VerificationError):
    """The store listed a checkpoint that has no anchor, and then did not find it by its id."""


class CheckpointLoader:
    """Loads checkpoints, and raises `VerificationError` for one that is "modified", "missing" or "unanchored".

    Without `verify` it keeps the index up to date all the same, and returns whatever the store holds.
    """

    def __init__(self, store: CheckpointStore, reconciler: Reconciler, verify: bool) -> None:
        self._store = store
        self._reconciler = reconciler
        self._verify = verify
        self._has_recovered = False
        self._has_warned = False
        self.settler = Settler(store, reconciler, self.read_back)

    # What a saver is asked for

    def get(self, config: RunnableConfig) -> Calls[StoredCheckpoint | None]:
        """Load the checkpoint that `config` names, or else the newest of its thread and namespace."""
        locator = self._store.names.locate(config)
        yield from self.refresh_thread(locator, is_in_task=_TASK_ID_KEY in config["configurable"])
        if locator.id:
            found = yield from self.load(locator, config)
        else:
            found = yield from _listing_again(lambda: self._load_newest(locator, config))
        if found is not None:
            self._reconciler.remember_digests([found])
        return found

    def search(self, config: RunnableConfig | None, **options: Any) -> Calls[list[StoredCheckpoint]]:
        """Load what a saver's `list` gives for these arguments. No checkpoint that it might have given may be gone."""
        return (yield from _listing_again(lambda: self._search(config, options)))

    def _search(self, config: RunnableConfig | None, options: dict[str, Any]) -> Calls[list[StoredCheckpoint]]:
        if config and "thread_id" in config["configurable"]:
            threads = [self._store.names.locate(config)]
        else:
            threads = self._anchored_threads()
        for locator in threads:
            yield from self.refresh_thread(locator)
        refreshed_threads = {locator.log_thread for locator in threads}
        expected = {locator: self._expected_in_list(locator, config, options) for locator in threads}
        listed = yield from self._store.search(config, **options)
        yield from self._check_list(config, options, expected, listed)

        found = []
        for stored in listed:
            if stored.locator.log_thread not in refreshed_threads:
                yield from self.refresh_thread(stored.locator)
                refreshed_threads.add(stored.locator.log_thread)
            checked = yield from self._check_listed(stored)
            found.append(checked)
        self._reconciler.remember_digests(found)
        return found

    def delta_history(self, config: RunnableConfig, channels: Sequence[str]) -> Calls[dict[str, DeltaChannelHistory]]:
        """Return each channel's last whole value among a checkpoint's ancestors, and the writes since, oldest first.

        A saver's own query returns bare values, so the ancestors are walked here and each is checked whole.
        """
        if not channels:
            return {}
        thaw = self._store.codec.thaw
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        without_seed = set(channels)
        visited = set()
        stored = yield from self._load_again(config)
        while without_seed and stored is not None:
            parent_id = stored.lineage.parent
            if not parent_id or parent_id in visited:
                break
            visited.add(parent_id)
            stored = yield from self.load(stored.locator.sibling(parent_id))
            if stored is None:
                break
            for task, channel, tree in reversed(stored.trees.pending_writes or ()):
                if channel in without_seed:
                    histories[channel]["writes"].append((task, channel, thaw(tree)))
            for channel, seed in self._store.thaw_channels(stored, without_seed).items():
                histories[channel]["seed"] = seed
                without_seed.remove(channel)
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def transcript(self, config: RunnableConfig, ref: _TranscriptRef) -> Calls[_Transcript]:
        """Return the messages that this checkpoint, or else its nearest ancestor, has anchored under `ref`."""
        stored = yield from self._load_again(config)
        while stored is not None:
            for transcript in stored.transcripts.values():
                if transcript.transcript_id == ref.transcript_id and len(transcript.entries) >= ref.head:
                    return self._thaw_transcript(transcript, ref.head)
            if not stored.lineage.parent:
                break
            stored = yield from self.load(stored.locator.sibling(stored.lineage.parent))
        raise VerificationError(
            f"no anchored checkpoint here points to the transcript {ref.transcript_id!r}", "missing"
        )

    # Keeping the index up to date

    def refresh_thread(self, locator: Locator, *, is_in_task: bool = False) -> Calls[None]:
        """Bring a thread's anchors up to date, from the journal, the log and whatever a crash left open."""
        self._reconciler.writer.check_open()
        with self._reconciler.update() as update:
            # A subgraph that a task calls is loaded in the middle of a run, whose start has asked the log already.
            is_mid_run = False
            if is_in_task and locator.namespace:
                outer_checkpoints = update.thread(locator.log_thread).anchored("", limit=1)
                is_mid_run = len(outer_checkpoints) > 0
        if not is_mid_run:
            self.consult_log(locator.log_thread)
        if not self._has_recovered:
            yield from self.recover()
        with self._reconciler.update() as update:
            to_read_back = update.to_read_back(locator.log_thread)
            has_races = has_unsettled_races(update.txn)
        for other in to_read_back:
            yield from self.read_back(other)
        self.settler.remember(locator)
        if has_races:
            yield from self.settler.settle(locator.log_thread if self._verify else None)

    def recover(self) -> Calls[None]:
        """Anchor what a killed process had stored, in any thread. A checkpoint that cannot be read is only logged."""
        self._has_recovered = True
        with self._reconciler.update() as update:
            to_read_back = update.to_read_back()
        for locator in to_read_back:
            # The outbox may serve other stores too. Their intents must stay, so we leave alone any checkpoint that
            # is named otherwise than ours, or that our store does not have.
            if locator != self._store.names.locate(locator.config()):
                continue
            try:
                stored = yield from self._store.get(locator.config())
                if stored is not None:
                    yield from self.read_back(locator)
            except Exception as error:
                logger.warning("cannot read %s, which stays unanchored: %s", locator, error)

    def consult_log(self, log_thread: str) -> None:
        """Ask the log about a thread. Only a strict outbox needs an answer; any other warns once and goes on."""
        self._ask_log(lambda insist: self._reconciler.consult_log(log_thread, insist=insist))

    def _ask_log(self, ask: Callable[[bool], None]) -> None:
        is_strict = self._reconciler.writer.wait is not None
        try:
            ask(is_strict)
        except LogSilent as error:
            if is_strict:
                raise
            self._warn_once(error)
        except VerificationError as error:
            if self._verify or error.code != "foreign_entry":
                raise
            self._warn_once(error)
        else:
            self._has_warned = False

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned:
            logger.warning("threads are checked against this machine's outbox alone for now: %s", error)
        self._has_warned = True

    # Checking one checkpoint

    def load(self, locator: Locator, config: RunnableConfig | None = None) -> Calls[StoredCheckpoint | None]:
        """Load one checkpoint of a thread that has been refreshed. `config` is what to ask the saver with."""
        found = yield from self._store.get(config or locator.config())
        if found is None:
            return (yield from self._check_slowly(locator))
        return (yield from self._check(found))

    def read_back(self, locator: Locator) -> Calls[tuple[Finding, StoredCheckpoint | None]]:
        """Read a checkpoint and anchor it if our intents explain it. Returns the finding, and what was read."""
        while True:
            before = self._reconciler.begin_read(locator)
            found = yield from self._store.get(locator.config())
            if found is None and before.deleted_only_with is not None:
                parent = yield from self._store.get(locator.sibling(before.deleted_only_with).config())
                if parent is not None:
                    return "missing", None
            finding = self._reconciler.finish_read(locator, before, found)
            if finding != "stale":
                return finding, found

    def _load_newest(self, locator: Locator, config: RunnableConfig) -> Calls[StoredCheckpoint | None]:
        """An older checkpoint would match its own anchor, so the newest anchored one must not have been left out."""
        expected = self._expected(locator, locator.log_namespace, before=None, limit=1)
        found = yield from self._store.get(config)
        for indexed in expected:
            if found is None or indexed.id > found.locator.id:
                yield from self._check_removed(locator.sibling(indexed.id))
        if found is None:
            return None
        return (yield from self._check_listed(found))

    def _load_again(self, config: RunnableConfig) -> Calls[StoredCheckpoint | None]:
        """Load a checkpoint that has most likely just been loaded, so that its thread needs no refresh."""
        locator = self._store.names.locate(config)
        if locator.id:
            return (yield from self.load(locator))
        return (yield from self.get(config))

    def _check(self, found: StoredCheckpoint) -> Calls[StoredCheckpoint | None]:
        """Return `found` if it matches its anchor, or else what a second look finds."""
        if found.matching(self._reconciler.anchored_digest(found.locator)):
            return found
        return (yield from self._check_slowly(found.locator))

    def _check_listed(self, listed: StoredCheckpoint) -> Calls[StoredCheckpoint]:
        """As `_check`, for a checkpoint that the store chose. Passing over it would hide those that it displaced."""
        checked = yield from self._check(listed)
        if checked is not None:
            return checked
        if not self._verify:
            return listed
        message = f"the store lists {listed.locator}, which has no anchor, but does not find it by its id"
        raise ListedButAbsent(message, "unanchored")

    def _check_slowly(self, locator: Locator) -> Calls[StoredCheckpoint | None]:
        """Read again a checkpoint that seems wrong, since another writer may be ahead of its anchors for a moment.

        The log is asked at least once before this raises, and then again until the grace period is over.
        """
        deadline = None
        while True:
            finding, found = yield from self.read_back(locator)
            if finding == "sound" or not self._verify:
                return found
            if finding == "salted":
                self._reconciler.read_salts(locator)
                continue
            if deadline is not None:
                if time.monotonic() >= deadline:
                    raise VerificationError(f"{locator} {_MESSAGES[finding]}", finding)
                time.sleep(_POLL_SECONDS)
            if finding == "unanchored":
                self._insist_on_log(locator)
                self.settler.remember(locator)
                yield from self.settler.settle(locator.log_thread)
            else:
                self.consult_log(locator.log_thread)
            if deadline is None:
                deadline = time.monotonic() + GRACE_SECONDS

    def _insist_on_log(self, locator: Locator) -> None:
        try:
            self._reconciler.consult_log(locator.log_thread, insist=True)
        except Unavailable as error:
            raise Unavailable(f"{locator} is not in the outbox, so only the log can vouch for it: {error}") from error

    def _thaw_transcript(self, transcript: _Transcript, length: int) -> _Transcript:
        thaw = self._store.codec.thaw
        entries = [entry._replace(value=thaw(entry.value)) for entry in transcript.entries[:length]]
        has_later_entries = transcript.has_later_entries or len(transcript.entries) > length
        return transcript._replace(entries=entries, has_later_entries=has_later_entries)

    # Checking that a list is whole

    def _anchored_threads(self) -> list[Locator]:
        """Locate each thread that the outbox or the log has anchors of."""
        if not self._verify:
            return []
        names = self._store.names
        with self._reconciler.update() as update:
            run_ids = [run_id for run_id in all_run_ids(update.txn) if run_id.startswith(names.prefix)]
        log_threads = {names.thread_of(run_id) for run_id in run_ids}
        self._ask_log(lambda insist: log_threads.update(self._reconciler.follower.logged_threads(names, insist=insist)))
        in_order = sorted(filter(None, log_threads))
        return [Locator(storable(names.thread_id(name)), "", "", name, "") for name in in_order]

    def _expected_in_list(
        self, thread: Locator, config: RunnableConfig | None, options: dict[str, Any]
    ) -> list[IndexedCheckpoint]:
        """Return the checkpoints of a thread that a list must have, unless its filter or its limit leaves them out."""
        asked = config["configurable"] if config else {}
        log_namespace = None
        if asked.get("checkpoint_ns") is not None:
            log_namespace = self._store.names.namespace(asked["checkpoint_ns"])
        before = get_checkpoint_id(options["before"]) if options.get("before") else None
        only_id = asked.get("checkpoint_id")
        limit = None if options.get("filter") or only_id else options.get("limit")
        expected = self._expected(thread, log_namespace, before, limit)
        return [indexed for indexed in expected if not only_id or indexed.id == only_id]

    def _expected(
        self, locator: Locator, log_namespace: str | None, before: str | None, limit: int | None
    ) -> list[IndexedCheckpoint]:
        """Return the checkpoints that the store must list.

        Call this before asking the store, so that a checkpoint that is being written is never taken for a missing one.
        """
        with self._reconciler.update() as update:
            if not self._verify:
                return []
            return update.thread(locator.log_thread).anchored(log_namespace, before, limit)

    def _check_list(
        self,
        config: RunnableConfig | None,
        options: dict[str, Any],
        expected: dict[Locator, list[IndexedCheckpoint]],
        listed: list[StoredCheckpoint],
    ) -> Calls[None]:
        """Raise `VerificationError` if a checkpoint is left out of a list because it is gone or has been edited.

        `expected` has the checkpoints of each thread that the list is about.
        """
        limit = options.get("limit")
        is_full = limit is not None and len(listed) >= limit
        if is_full and not listed:
            return
        # Checkpoints that are newer than the expected ones push the oldest of those out of a full list.
        oldest_id = min(stored.locator.id for stored in listed) if is_full else ""
        listed_keys = {_key_in_log(stored.locator) for stored in listed}
        left_out = []
        for thread, checkpoints in expected.items():
            for indexed in checkpoints:
                # Of a namespace other than the one asked for, only the log's name is known.
                is_same_namespace = indexed.log_namespace == thread.log_namespace
                namespace = thread.namespace if is_same_namespace else unescape(indexed.log_namespace)
                locator = replace(thread, namespace=namespace, id=indexed.id, log_namespace=indexed.log_namespace)
                if _key_in_log(locator) not in listed_keys and indexed.id > oldest_id:
                    left_out.append(locator)
        if not left_out:
            return

        # A filter may rightly leave a checkpoint out, and so may a limit, since savers order threads and namespaces
        # in different ways. Such a checkpoint must be in the whole list, and be what was anchored.
        in_store = {}
        if options.get("filter") or is_full:
            whole_list = yield from self._store.search(config, before=options.get("before"))
            in_store = {_key_in_log(stored.locator): stored for stored in whole_list}
        for locator in left_out:
            stored = in_store.get(_key_in_log(locator))
            if stored is None:
                yield from self._check_removed(locator)
            else:
                yield from self._check(stored)

    def _check_removed(self, left_out: Locator) -> Calls[None]:
        """Raise `VerificationError` for a checkpoint that the store does not list, unless its removal is anchored."""
        stored = yield from self._check_slowly(left_out)
        if stored is not None:
            raise VerificationError(f"the store holds {left_out}, but leaves it out of its lists", "missing")


def _listing_again(load: Callable[[], Calls[T]]) -> Calls[T]:
    """Run a load, and repeat it if a checkpoint that it listed is gone, as one is that has just been deleted."""
    for _ in range(_MAX_LISTINGS - 1):
        with suppress(ListedButAbsent):
            return (yield from load())
    return (yield from load())


def _key_in_log(locator: Locator) -> tuple[str, str, str]:
    return locator.log_thread, locator.log_namespace, locator.id
