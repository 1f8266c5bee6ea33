"""The reads and writes of a session that holds items, as the adapter kit wants them."""

import json
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from agents import RunContextWrapper, TResponseInputItem
from agents.extensions.memory.advanced_sqlite_session import AdvancedSQLiteSession
from agents.memory.session import Session, SessionABC, _CompactionSnapshot, _session_accepts_wrapper
from agents.memory.session_settings import resolve_session_limit

from moorlog.errors import Conflict, VerificationError
from moorlog.runtime.adapter import Branch, Change, ConversationId, Conversations, Event, Fork, Stored, packed_bytes
from moorlog.runtime.openai_agents.events import added_events, compaction_event, removed_events

PREFIX = "openai-agents/"
MAIN_BRANCH = "main"
# A limit that takes every item, for a session whose settings would cut a read that has none.
_ALL_ITEMS = 2**31 - 1
# What the SDK asks a store about itself. Its other private members would read or write behind our back.
_FORWARDED_PRIVATE_NAMES = ("_compaction_scope", "_ignore_ids_for_matching")
_CLEARED_EVENT = {"type": "state", "name": "items", "value": []}


class Caller(NamedTuple):
    """What a call of the session knows, and a compaction session in between does not pass on."""

    run: RunContextWrapper[Any] | None
    approver: str | None


# None while a compaction session is acting by itself.
CALLER: ContextVar[Caller | None] = ContextVar("moorlog_caller", default=None)


class _NoSnapshot(Exception):
    """The store has no snapshot to give."""


class _NotReplaced(Exception):
    """The store has declined to replace its items, and has written nothing."""


class AnchoredStore(SessionABC):
    """A session that anchors and checks the one that it wraps, which holds the items itself."""

    def __init__(self, session: Session, conversations: Conversations) -> None:
        self._session: Any = session
        self._conversations = conversations
        self._takes_wrapper = _session_accepts_wrapper(session)
        self.session_id = session.session_id

    @property
    def session_settings(self) -> Any:
        return getattr(self._session, "session_settings", None)

    @session_settings.setter
    def session_settings(self, settings: Any) -> None:
        self._session.session_settings = settings

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in _FORWARDED_PRIVATE_NAMES:
            raise AttributeError(name)
        return getattr(self._session, name)

    async def get_items(self, limit: int | None = None, branch_id: str | None = None) -> list[TResponseInputItem]:
        window = self._take_history_window()
        limit = resolve_session_limit(limit, self.session_settings)
        if window is not None:
            window.limit = limit
        if limit is not None and limit < 0:
            # Some stores then give every item, and others none.
            limit = None if await self._session.get_items(limit, **self._options()) else 0
        options = self._options() if branch_id is None else {"branch_id": branch_id}

        async def read(last: int | None) -> Stored[list[Any]]:
            return await read_session(self._session, last, **options)

        stored = await self._conversations.aload(await self._id(branch_id), read, last=limit)
        return _last(stored.result, limit)

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if not items:
            await self._session.add_items(items, **self._options())
            return
        as_stored = _as_stored(items)
        caller = CALLER.get()
        events: Iterable[Event] = [compaction_event(as_stored)] if caller is None else added_events(as_stored, *caller)
        async with self._conversations.awriting(await self._id(), Change(add=encode_items(as_stored), events=events)):
            await self._session.add_items(items, **self._options())

    async def pop_item(self) -> TResponseInputItem | None:
        newest = await self.get_items(1)
        if not newest:
            return None
        async with self._conversations.awriting(await self._id(), Change(drop=1, events=removed_events(newest))):
            popped: TResponseInputItem | None = await self._session.pop_item(**self._options())
        if popped is not None and encode_items([popped]) != encode_items(newest):
            raise Conflict(f"session {self.session_id!r} changed during a pop, which removed an unchecked item")
        return popped

    async def clear_session(self) -> None:
        if CALLER.get() is None:
            change = Change(keep=0, events=[_CLEARED_EVENT])
        else:
            change = Change(delete=True)
        async with self._conversations.awriting_all(dict.fromkeys(await conversation_ids(self._session), change)):
            await self._session.clear_session(**self._options())

    # Compaction

    async def _get_compaction_snapshot(self, limit: int, **options: Any) -> _CompactionSnapshot | None:
        """Return the last items, checked, and the way to replace some of them in one write.

        `options` can ask for expired items to be dropped too. That is not done, since the store does not say how many.
        """
        read_snapshot = getattr(self._session, "_get_compaction_snapshot", None)
        conversation_id = await self._id()

        async def read(last: int | None) -> Stored[_CompactionSnapshot]:
            snapshot = None if read_snapshot is None else await read_snapshot(_ALL_ITEMS if last is None else last)
            if snapshot is None:
                raise _NoSnapshot
            return Stored(snapshot, encode_items(snapshot.items))

        try:
            snapshot = (await self._conversations.aload(conversation_id, read, last=limit)).result
        except _NoSnapshot:
            return None
        items = _last(snapshot.items, limit)
        skipped = len(snapshot.items) - len(items)

        async def replace_suffix(start: int, output: list[TResponseInputItem]) -> bool:
            as_stored = _as_stored(output)
            count = len(items[start:])
            change = Change(drop=count, add=encode_items(as_stored), events=[compaction_event(as_stored, count)])
            try:
                async with self._conversations.awriting(conversation_id, change, refusals=(_NotReplaced,)):
                    if not await snapshot.replace_suffix(skipped + start, output):
                        raise _NotReplaced
            except _NotReplaced:
                return False
            return True

        return replace(snapshot, items=items, complete=snapshot.complete and not skipped, replace_suffix=replace_suffix)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Replace every item in one write, as a `RedisSession` can. Return False if the store cannot.

        Compaction looks for this on the class. Without it, it clears and then adds, and a crash between loses all.
        """
        replace_items = getattr(type(self._session), "_atomic_replace_items", None)
        if replace_items is None:
            return False
        as_stored = _as_stored(items)
        change = Change(keep=0, add=encode_items(as_stored), events=[_CLEARED_EVENT, compaction_event(as_stored)])
        try:
            async with self._conversations.awriting(await self._id(), change, refusals=(_NotReplaced,)):
                if not await replace_items(self._session, items):
                    raise _NotReplaced
        except _NotReplaced:
            return False
        return True

    # The branches of an `AdvancedSQLiteSession`

    async def create_branch_from_turn(self, turn_number: int, branch_name: str | None = None) -> str:
        return await self._create_branch("create_branch_from_turn", turn_number, branch_name)

    async def create_branch_from_content(self, search_term: str, branch_name: str | None = None) -> str:
        return await self._create_branch("create_branch_from_content", search_term, branch_name)

    async def delete_branch(self, branch_id: str, force: bool = False) -> None:
        # The store strips the name in the same way.
        conversation_id = await self._id(branch_id.strip())
        async with self._conversations.awriting(conversation_id, Change(delete=True), refusals=(ValueError,)):
            await self._session.delete_branch(branch_id, force)

    async def _create_branch(self, method: str, point: int | str, branch_name: str | None) -> str:
        """Only the store knows the branch's name and length, so it is anchored afterwards, from checked items."""
        create = getattr(self._session, method)
        source_id = await self._id()
        source = await self.get_items(_ALL_ITEMS)
        name: str = await create(point, branch_name)
        copied = (await read_session(self._session, None, branch_id=name)).items
        count = len(copied)
        is_before_a_turn = count < len(source) and dict(source[count]).get("role") == "user"
        if not is_before_a_turn or copied != encode_items(source[:count]):
            raise VerificationError(f"the new branch {name!r} is not a copy of what was anchored", "modified")
        async with self._conversations.awriting(await self._id(name), Change(add=copied, fork=Fork(source_id, count))):
            return name

    async def _id(self, branch_id: str | None = None) -> ConversationId:
        if branch_id is None and _current_branch(self._session) != MAIN_BRANCH:
            # A read takes the session back to its main branch, if another process has cleared it.
            await self._session.get_items(1)
        return _branch_id(self.session_id, branch_id or _current_branch(self._session))

    def _options(self) -> dict[str, Any]:
        """A session may ask for the context of the run that calls it."""
        caller = CALLER.get()
        if caller is None or caller.run is None or not self._takes_wrapper:
            return {}
        return {"wrapper": caller.run}


async def read_session(session: Any, last: int | None, **options: Any) -> Stored[list[Any]]:
    """Read a session's last items, or all of them whatever its settings. Nothing is checked."""
    if last is None and resolve_session_limit(None, getattr(session, "session_settings", None)) is not None:
        last = _ALL_ITEMS
    items = await session.get_items(last, **options)
    return Stored(items, encode_items(items))


async def conversation_ids(session: Session) -> list[ConversationId]:
    """Return the ids that the kit has for a session and each of its branches."""
    names = [MAIN_BRANCH]
    if isinstance(session, AdvancedSQLiteSession):
        names += [branch["branch_id"] for branch in await session.list_branches()]
    return [_branch_id(session.session_id, name) for name in dict.fromkeys(names)]


def encode_items(items: Sequence[Any]) -> list[bytes]:
    """Encode items that are JSON data."""
    return list(map(packed_bytes, items))


def _as_stored(items: list[TResponseInputItem]) -> list[Any]:
    """Return a copy of items as a store gives them back, which is through JSON."""
    copied: list[Any] = json.loads(json.dumps(items))
    return copied


def _last(items: list[Any], limit: int | None) -> list[Any]:
    return items if limit is None else items[max(len(items) - limit, 0) :]


def _current_branch(session: Session) -> str:
    return str(getattr(session, "_current_branch_id", MAIN_BRANCH))


def _branch_id(session_id: str, name: str) -> ConversationId:
    return session_id if name == MAIN_BRANCH else Branch(session_id, name)
