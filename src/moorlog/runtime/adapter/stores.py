"""Audit and backfill of a whole store."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from moorlog.runtime.adapter import auditing
from moorlog.runtime.adapter.auditing import ConversationProblem, ConversationReport, EventsFrom
from moorlog.runtime.adapter.changes import ConversationId, Stored
from moorlog.runtime.adapter.conversations import Conversations
from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.adapter.loading import Reader
from moorlog.runtime.adapter.names import ConversationNames
from moorlog.runtime.adapter.sync_async import Calls, call, run_async, run_blocking
from moorlog.runtime.aio import AsyncLog, blocking_log
from moorlog.runtime.log import Log
from moorlog.runtime.outbox.aio import LogOrOutbox

Id = TypeVar("Id", bound=ConversationId)
# Is given an id, perhaps as keyed hashes, and says whether the store would list that conversation if it had it.
CanList = Callable[[ConversationId], bool]


class WholeStore(NamedTuple):
    """An asynchronous store, as audits and backfills need it. `moorlog conversations` takes one.

    Attributes:
        prefix: What the ids of the store's runs start with.
        conversation_ids: The conversations that the store lists.
        read: Is given an id, and returns that whole conversation, unchecked.
        events_from: Is given a whole conversation and a position, and returns the events of the items from there on.
        can_list: Is given an id, perhaps as keyed hashes, and says whether the store would list it if it had it.
    """

    prefix: str
    conversation_ids: Iterable[ConversationId]
    read: Callable[[Any], Awaitable[Stored[Any]]]
    events_from: EventsFrom
    can_list: CanList | None = None

    async def audit(
        self, log: Log | AsyncLog, *, secret: bytes | None, writer: str | None, is_whole_store: bool
    ) -> ConversationReport:
        """Compare this store with the log, as the function `audit` does."""
        names = ConversationNames(self.prefix, secret)
        return await run_async(
            _audit(log, names, self.conversation_ids, Reader(self.read), writer, is_whole_store, self.can_list)
        )

    async def backfill(
        self, log: LogOrOutbox, *, secret: bytes | None, redact: Redact | None, accept: bool
    ) -> ConversationReport:
        """Anchor what the log lacks of this store, as the function `backfill` does."""
        conversations = Conversations(log, prefix=self.prefix, secret=secret, redact=redact)
        report = await run_async(
            _backfill(conversations, self.conversation_ids, Reader(self.read), self.events_from, accept)
        )
        await conversations.aflush()
        return report


def audit(
    log: Log | AsyncLog,
    conversation_ids: Iterable[Id],
    read: Callable[[Id], Stored[Any]],
    *,
    prefix: str,
    secret: bytes | None = None,
    writer: str | None = None,
    is_whole_store: bool = False,
    can_list: CanList | None = None,
) -> ConversationReport:
    """Compare conversations with the log. This needs no key, trusts no outbox, and writes nothing.

    `read` returns a whole conversation, unchecked. With `is_whole_store`, one that the log has under the prefix and
    that is not listed is reported as missing, unless `can_list` says no. `writer` pins whose anchors count; otherwise
    a conversation belongs to whoever anchored it first. Flush the agents' outboxes first, or their last steps are
    reported.

    `prefix` and `secret` are those that the conversations were anchored with.
    """
    names = ConversationNames(prefix, secret)
    return run_blocking(_audit(log, names, conversation_ids, Reader(read), writer, is_whole_store, can_list))


def backfill(
    conversations: Conversations,
    conversation_ids: Iterable[Id],
    read: Callable[[Id], Stored[Any]],
    events_from: EventsFrom,
    *,
    accept: bool = False,
) -> ConversationReport:
    """Anchor the conversations, and the ends of conversations, that the log lacks, and wait until they are logged.

    This vouches for whatever the store holds, so nothing else may write to those conversations meanwhile. One that is
    modified, missing, or back after a deletion is reported, or with `accept` is anchored as it now is. Records are
    marked as backfilled. Raises `Unavailable` if the log is silent.
    """
    report = run_blocking(_backfill(conversations, conversation_ids, Reader(read), events_from, accept))
    conversations.flush()
    return report


def _audit(
    connection: Log | AsyncLog,
    names: ConversationNames,
    conversation_ids: Iterable[Id],
    store: Reader,
    writer: str | None,
    is_whole_store: bool,
    can_list: CanList | None,
) -> Calls[ConversationReport]:
    log = blocking_log(connection)
    report = ConversationReport()
    listed: dict[str, ConversationId] = {
        names.group(conversation_id): conversation_id for conversation_id in conversation_ids
    }
    unlisted = auditing.logged_groups(log, names) - listed.keys() if is_whole_store else set()
    for group in [*listed, *sorted(unlisted)]:
        if group in listed:
            conversation_id = listed[group]
            stored = yield call(store, "read", conversation_id)
        else:
            conversation_id = auditing.name_in(group, names)
            if can_list is not None and not can_list(conversation_id):
                continue
            stored = Stored(None)
        with report.checking(conversation_id):
            problem = auditing.audit_one(log, names, group, conversation_id, stored, writer)
            if problem is not None:
                report.problems.append(problem)
    return report


def _backfill(
    conversations: Conversations, conversation_ids: Iterable[Id], store: Reader, events_from: EventsFrom, accept: bool
) -> Calls[ConversationReport]:
    writer = conversations.step_writer()
    report = ConversationReport()
    for conversation_id in conversation_ids:
        stored = yield call(store, "read", conversation_id)
        with report.checking(conversation_id):
            outcome = auditing.backfill_one(writer, conversation_id, stored, events_from, accept)
            if isinstance(outcome, ConversationProblem):
                report.problems.append(outcome)
            elif outcome:
                report.anchored.append(conversation_id)
    return report
