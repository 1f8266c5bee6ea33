"""The session service that an application gives to the runner."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import update_wrapper
from itertools import chain
from typing import Any, Self, cast

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from moorlog.protocol.backend import TIMEOUT, Wait
from moorlog.runtime.adapter import Change, ConversationId, Conversations, Fork, Redact, Stored
from moorlog.runtime.google_adk.encoding import Data, encode, new_event_data, new_state_data
from moorlog.runtime.google_adk.events import added_events, state_events
from moorlog.runtime.google_adk.store import (
    PREFIX,
    SessionKey,
    Store,
    app_state_id,
    key_of,
    shared_state,
    state_values,
    user_state_id,
)
from moorlog.runtime.outbox.aio import LogOrOutbox

_MAX_JOURNALLINGS = 10

# Is given a session and the user's event that answers a request, and returns who gave that answer.
Approver = Callable[[Session, Event], str | None]


class _NoSession(Exception):
    """The store has no such session, so the read shows nothing of the shared state."""


class _NotStored(Exception):
    """The store has not taken the events that were journalled."""


class _ChangedMeanwhile(_NotStored):
    """While an event was being journalled, another agent changed a list or a dict that is in its state."""


# By these a service says that it has written nothing.
_REFUSALS = (AlreadyExistsError, SessionNotFoundError, StaleSessionError, _NotStored)


class AnchoredSessionService(BaseSessionService):
    """Wraps a session service. It anchors what the runner stores, and checks what the runner loads.

    `log` is a connection or an outbox, blocking or asyncio. `prefix` starts every run id; give each store that shares
    a log its own. `secret` keeps the names of apps, users and sessions out of the log. `redact` keeps fields out of
    records. `approver` is who answers confirmations, or a function that says so for each answer. Without
    `check_shared_state`, `user:` and `app:` state is anchored and audited, but a load does not check it.

    A load raises `VerificationError` if the store was changed. Making one raises `Unsupported` for a service that
    changes its sessions by itself. `list_sessions` checks nothing, and nor does the wrapped `service`.

    Attributes:
        service: The wrapped service.
        approver: Who answers confirmations, or a function that says so.
    """

    def __new__(cls, service: BaseSessionService, *arguments: Any, **options: Any) -> Self:
        # ADK takes a class that overrides `append_events` to store a batch wholly or not at all.
        stores_batches = getattr(type(service), "append_events", None) is not BaseSessionService.append_events
        if stores_batches and cls is AnchoredSessionService:
            return cast(Self, super().__new__(_BatchingSessionService))
        return super().__new__(cls)

    def __init__(
        self,
        service: BaseSessionService,
        log: LogOrOutbox,
        *,
        prefix: str = PREFIX,
        secret: bytes | None = None,
        redact: Redact | None = None,
        approver: str | Approver | None = None,
        check_shared_state: bool = True,
    ) -> None:
        self._store = Store(service)
        self._checks_shared_state = check_shared_state
        self.service = service
        self.conversations = Conversations(log, prefix=prefix, secret=secret, redact=redact)
        self.approver = approver

    # `help()` and the Python reference show the arguments of `__new__`, so it points them to the real ones.
    update_wrapper(__new__, __init__, assigned=["__annotations__"])

    def group(self, *, app_name: str, user_id: str, session_id: str) -> str:
        """Return the group that holds all of a session's runs, as `log.case` and `moorlog forget` take it."""
        return self.conversations.group(self._store.key(app_name, user_id, session_id).conversation_id)

    async def flush(self, timeout: float | None = None, *, wait: Wait | None = None) -> None:
        """Flush the wrapped service. Given either argument, also wait for the log, as the other adapters do.

        A runner calls this with neither as it closes, and that must not fail because the log is silent.
        """
        await self.service.flush()
        if timeout is not None or wait is not None:
            await self.conversations.aflush(TIMEOUT if timeout is None else timeout, wait=wait or "logged")

    async def flush_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Flush one session of the wrapped service. This does not wait for the log."""
        await self.service.flush_session(app_name=app_name, user_id=user_id, session_id=session_id)

    async def close(self) -> None:
        """Close the wrapped service, if it can be closed. The log stays open."""
        if hasattr(self.service, "close"):
            await self.service.close()

    # Reading

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        """Return a session if its events and its state, shared state included, are what was anchored."""
        config = config or GetSessionConfig()
        # Only all of the events can show that none after some time is left out.
        last = config.num_recent_events if config.after_timestamp is None else None
        try:
            session = await self._load(self._store.key(app_name, user_id, session_id), last)
        except _NoSession:
            return None
        if config.after_timestamp is not None:
            session.events = [event for event in session.events if event.timestamp >= config.after_timestamp]
        if config.num_recent_events is not None:
            session.events = session.events[max(len(session.events) - config.num_recent_events, 0) :]
        return session

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """Return a user's state if it is what was anchored."""
        if not self._checks_shared_state:
            return await self.service.get_user_state(app_name=app_name, user_id=user_id)
        state_id = user_state_id(app_name, user_id)
        return (
            await self.conversations.aload(state_id, lambda _: self._store.read_user_state(app_name, user_id))
        ).result

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        """List sessions as the store has them. Neither the list nor the state in it is checked."""
        return await self.service.list_sessions(app_name=app_name, user_id=user_id)

    async def _load(self, key: SessionKey, last: int | None) -> Session:
        """One read gives three conversations. The kit must learn of each before that read, so the loads are nested."""

        async def load_session() -> Session:
            stored = await self.conversations.aload(
                key.conversation_id, lambda count: self._store.read_session(key, count), last=last
            )
            if stored.result is None:
                raise _NoSession
            return stored.result

        async def read_user_state(_: int | None) -> Stored[Session]:
            session = await load_session()
            return Stored(session, values=shared_state(session.state, State.USER_PREFIX))

        async def read_app_state(_: int | None) -> Stored[Session]:
            session = (await self.conversations.aload(user_state_id(key.app_name, key.user_id), read_user_state)).result
            return Stored(session, values=shared_state(session.state, State.APP_PREFIX))

        if not self._checks_shared_state:
            return await load_session()
        return (await self.conversations.aload(app_state_id(key.app_name), read_app_state)).result

    # Writing

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        """Create a session, and anchor that. It comes back with the shared state, so it is then loaded and checked."""
        await self._store.check_schema()
        key = self._store.key(app_name, user_id, session_id or "")
        if not key.session_id:
            key = key._replace(session_id=new_uuid())
        data = new_state_data(state or {}, is_in_memory=self._store.is_in_memory)
        async with self._writing(key, Change(values=key.existence(), events=state_events(data)), data):
            await self.service.create_session(**key._asdict(), state=state)
        try:
            return await self._load(key, None)
        except _NoSession as error:
            raise SessionNotFoundError(f"Session {key.session_id} was deleted as soon as it was made.") from error

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Delete a session, and anchor that. The shared state stays, and the id can be used again."""
        key = self._store.key(app_name, user_id, session_id)
        async with self.conversations.awriting(key.conversation_id, Change(delete=True)):
            await self.service.delete_session(**key._asdict())

    async def append_event(self, session: Session, event: Event) -> Event:
        """Store an event, and anchor it with the state that it sets. Partial events and `temp:` state are not kept."""
        if event.partial:
            return await self.service.append_event(session, event)
        # A service in memory ignores an event that it has already.
        with suppress(_NotStored):
            async with self._appending(session, [event]):
                count = len(session.events)
                event = await self.service.append_event(session, event)
                if self._store.is_in_memory and len(session.events) == count:
                    raise _NotStored
        return event

    @asynccontextmanager
    async def _appending(self, session: Session, events: Sequence[Event]) -> AsyncIterator[None]:
        key = key_of(session)
        fork = await self._fork(key, events)
        approvers = [self._approver_of(session, event) for event in events]
        for attempts_left in reversed(range(_MAX_JOURNALLINGS)):
            state = self._state_set_by(events)
            added = [new_event_data(event, is_in_memory=self._store.is_in_memory) for event in events]
            worded = chain.from_iterable(map(added_events, added, approvers))
            with suppress(_ChangedMeanwhile):
                async with self._writing(key, Change(add=list(map(encode, added)), events=worded, fork=fork), state):
                    if attempts_left and state and encode(state) != encode(self._state_set_by(events)):
                        raise _ChangedMeanwhile
                    yield
                return

    def _state_set_by(self, events: Iterable[Event]) -> Data:
        state: Data = {}
        for event in events:
            state |= new_state_data(event.actions.state_delta, is_in_memory=self._store.is_in_memory)
        return state

    def _writing(self, key: SessionKey, change: Change, state: Data) -> AbstractAsyncContextManager[None]:
        """Journal a change of a session that also sets `state`, some of which may be its user's or its app's."""
        changes: dict[ConversationId, Change] = {key.conversation_id: change}
        for name, value in state.items():
            owner = key.owner_of(name)
            earlier = changes.get(owner, Change())
            changes[owner] = replace(earlier, values={**earlier.values, **state_values({name: value})})
        return self.conversations.awriting_all(changes, refusals=_REFUSALS)

    async def _fork(self, key: SessionKey, events: Iterable[Event]) -> Fork | None:
        """Return the point that a rewind goes back to. The runner may have only the last events, so all are loaded."""
        targets = {event.actions.rewind_before_invocation_id for event in events} - {None}
        session = await self.get_session(**key._asdict()) if targets else None
        for position, event in enumerate(session.events if session else []):
            if event.invocation_id in targets:
                return Fork(key.conversation_id, position, "rollback")
        return None

    def _approver_of(self, session: Session, event: Event) -> str | None:
        if event.author != "user" or not event.get_function_responses():
            return None
        return self.approver(session, event) if callable(self.approver) else self.approver


class _BatchingSessionService(AnchoredSessionService):
    """Wraps a service that stores several events in one write."""

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        whole = [event for event in events if not event.partial]
        if not whole:
            return await self.service.append_events(session, events)
        async with self._appending(session, whole):
            return await self.service.append_events(session, events)
