"""The session that an application gives to the runner."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agents import OpenAIConversationsSession, OpenAIResponsesCompactionSession, RunContextWrapper, TResponseInputItem
from agents.memory.session import Session, SessionABC

from moorlog.errors import InputError, Unsupported
from moorlog.protocol.backend import TIMEOUT, Wait
from moorlog.runtime.adapter import Conversations, Redact
from moorlog.runtime.openai_agents.store import CALLER, PREFIX, AnchoredStore, Caller
from moorlog.runtime.outbox.aio import LogOrOutbox


class AnchoredSession(SessionABC):
    """Wraps a session. It anchors what the runner stores, and checks what the runner loads.

    `log` is a connection or an outbox, blocking or asyncio. `prefix` starts every run id; give each store that shares
    a log its own. `secret` keeps session ids out of the log. `redact` keeps fields out of records. `approver` is who
    answered the approvals of the run that is resumed next, and may be set at any time.

    A load raises `VerificationError` if the store was changed. Making one raises `Unsupported` for a session that
    changes its items by itself. Other attributes are the wrapped session's, and what those read is not checked.

    Attributes:
        session_id: The wrapped session's id.
        approver: Who answered the approvals of the run that is resumed next, or None.
    """

    def __init__(
        self,
        session: Session,
        log: LogOrOutbox,
        *,
        prefix: str = PREFIX,
        secret: bytes | None = None,
        redact: Redact | None = None,
        approver: str | None = None,
    ) -> None:
        self.conversations = Conversations(log, prefix=prefix, secret=secret, redact=redact)
        self.approver = approver
        self.session_id = session.session_id
        store = AnchoredStore(store_of(session), self.conversations)
        self._stored_id = store.session_id
        self._session: Any = store
        if isinstance(session, OpenAIResponsesCompactionSession):
            # Compaction writes to the store by itself, so the anchoring goes beneath it.
            self._session = copy.copy(session)
            self._session.underlying_session = store

    @property
    def group(self) -> str:
        """The group that holds all of the session's runs, as `log.case` and `moorlog forget` take it."""
        return self.conversations.group(self._stored_id)

    async def flush(self, timeout: float = TIMEOUT, *, wait: Wait = "logged") -> None:
        """Wait until all that is stored is logged, or witnessed. Raises as `Outbox.flush` does."""
        await self.conversations.aflush(timeout, wait=wait, conversation_id=self._stored_id)

    @property
    def session_settings(self) -> Any:
        """The wrapped session's settings, which may be set here too."""
        return self._session.session_settings

    @session_settings.setter
    def session_settings(self, settings: Any) -> None:
        self._session.session_settings = settings

    def __getattr__(self, name: str) -> Any:
        if name == "_session":
            raise AttributeError(name)
        return getattr(self._session, name)

    # The runner gives its context as `wrapper` only if all four of these take it.

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None, **options: Any
    ) -> list[TResponseInputItem]:
        """Return the session's items, or its last `limit`, if they are what was anchored."""
        window = self._take_history_window()
        if window is not None:
            window.reader = self._session.get_items
        with self._calling(wrapper):
            items: list[TResponseInputItem] = await self._session.get_items(limit, **options)
        return items

    _windowed_get_items = get_items

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Store items, and anchor them."""
        with self._calling(wrapper):
            await self._session.add_items(items)

    async def pop_item(self, *, wrapper: RunContextWrapper[Any] | None = None) -> TResponseInputItem | None:
        """Check the newest item, remove it and return it. Raises `Conflict` if another write came in between."""
        with self._calling(wrapper):
            item: TResponseInputItem | None = await self._session.pop_item()
        return item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Delete every item, and anchor that. The session can be used again."""
        with self._calling(wrapper):
            await self._session.clear_session()

    @contextmanager
    def _calling(self, run: RunContextWrapper[Any] | None) -> Iterator[None]:
        token = CALLER.set(Caller(run, self.approver))
        try:
            yield
        finally:
            CALLER.reset(token)


def store_of(session: Session) -> Session:
    """Return the session that holds the items of this one. Raises `Unsupported` if it cannot be anchored."""
    if isinstance(session, OpenAIResponsesCompactionSession):
        session = session.underlying_session
    if isinstance(session, AnchoredSession):
        raise InputError("this session is anchored already; give the one that it wraps")
    if isinstance(session, OpenAIConversationsSession):
        raise Unsupported(
            "OpenAI's server rewrites the items of an OpenAIConversationsSession; use a store of your own"
        )
    if hasattr(session, "underlying_session"):
        raise Unsupported(
            f"a {type(session).__name__} may hide or change items, which cannot be told from an edit; "
            "wrap its underlying_session, and give it that"
        )
    if getattr(session, "_ttl", None) is not None:
        raise Unsupported("a session with a ttl deletes its items by itself, which cannot be told from a rollback")
    return session
