"""The check on load. It is written once, for `sync_async` to run against a blocking store or an asynchronous one."""

import asyncio
import time
from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from moorlog.errors import InputError, Unavailable, VerificationError
from moorlog.runtime.adapter.changes import ConversationId, Stored
from moorlog.runtime.adapter.steps import Content
from moorlog.runtime.adapter.sync_async import Calls, call
from moorlog.runtime.adapter.tracking import Tracked
from moorlog.runtime.adapter.writing import StepWriter

# How long other machines get to deliver the steps that would explain what a store holds.
DELIVERY_SECONDS = 1.0
# How long a write that is under way on this machine gets to end.
_WRITE_SECONDS = 30.0
_POLL_SECONDS = 0.02
# Checking this much takes no longer than a trip to another thread and back.
_MAX_QUICK_ITEMS = 100
_MAX_QUICK_BYTES = 100_000


class Reader:
    """An adapter's function for reading its store, under the names that `sync_async` calls."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read
        self.aread = read
        self.sleep = time.sleep
        self.asleep = asyncio.sleep


class Load:
    """One load of a conversation, or of its `last` items. Make it before the read. That may wait on the log."""

    def __init__(self, writer: StepWriter, conversation_id: ConversationId, last: int | None) -> None:
        if last is not None and last < 0:
            raise InputError("a load cannot read fewer than 0 items")
        self._writer = writer
        self._conversation_id = conversation_id
        self._last = last
        # Every step that this finds must be in what is read afterwards.
        self._tracked = writer.caught_up(conversation_id)
        with self._tracked.lock:
            self._required_count = len(self._tracked.history.steps)
        self._digester = self._tracked.digester(writer.names.secret)

    def passes_at_once(self, stored: Stored[Any]) -> bool:
        """Return True if a short read is plainly what was anchored. This never waits, so an event loop may call it.

        False decides nothing: `check` must then be run.
        """
        if len(stored.items) + len(stored.values) > _MAX_QUICK_ITEMS:
            return False
        if sum(map(len, chain(stored.items, stored.values.values()))) > _MAX_QUICK_BYTES:
            return False
        found = self._digester.content(stored, is_whole=self._last is None)
        if not self._tracked.lock.acquire(blocking=False):
            return False
        try:
            return not self._tracked.history.needs_replay and self._is_certainly_anchored(found)
        finally:
            self._tracked.lock.release()

    def check(self, stored: Stored[Any], reader: Reader) -> Calls[Stored[Any]]:
        """Return what was read, or else a read of the whole conversation, if it is what was anchored."""
        tracked = self._tracked
        found = self._digester.content(stored, is_whole=self._last is None)
        with tracked.lock:
            if self._is_certainly_anchored(found):
                return stored
        if self._last is not None:
            stored = yield call(reader, "read", None)
            found = self._digester.content(stored)

        # Steps that raced, or that ended since, may explain it. The store is not read again, so a busy one holds still.
        began = time.monotonic()
        tried_count = -1
        while True:
            seconds = DELIVERY_SECONDS
            if tracked.has_open_write():
                seconds = _WRITE_SECONDS
            is_last_try = time.monotonic() - began > seconds
            with tracked.lock:
                tracked.catch_up()
                history = tracked.history
                if len(history.steps) > tried_count:
                    tried_count = len(history.steps)
                    explanation = history.explain(found, set(islice(history.steps, self._required_count)))
                    if explanation is not None:
                        if explanation.order or explanation.never:
                            self._writer.settle(tracked, explanation)
                        return stored
                if is_last_try:
                    raise _refusal(tracked, self._conversation_id, found)
            yield call(reader, "sleep", _POLL_SECONDS)

    def _is_certainly_anchored(self, found: Content) -> bool:
        anchored = self._tracked.history.certain_content()
        if anchored is None or anchored.values != found.values:
            return False
        if self._last is None:
            return anchored.items == found.unsorted(anchored.items).items
        return anchored.items[max(len(anchored.items) - self._last, 0) :] == found.items


def _refusal(tracked: Tracked, conversation_id: ConversationId, found: Content) -> Exception:
    code, message = tracked.history.difference(found)
    if tracked.silence is not None and tracked.history.is_continued_by(found):
        return Unavailable(f"only the log can vouch for the conversation {conversation_id!r}: {tracked.silence}")
    if code == "unanchored" and not tracked.history.is_restored(found):
        advice = "flush the outbox of the machine that wrote it or, if you trust the store, backfill it"
    else:
        advice = "restore the store or, if you meant the change, backfill it and accept that"
    return VerificationError(f"the conversation {conversation_id!r} is refused: {message}; {advice}", code)
