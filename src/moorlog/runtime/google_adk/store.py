"""What a session service holds, as the adapter kit wants it.

A session is a conversation: its events are the items, and its own state the values. A user's `user:` state and an
app's `app:` state belong to no one session, so each is a conversation of its own, with values and no items.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

from google.adk.sessions import BaseSessionService, InMemorySessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig

from moorlog.errors import InputError, Unsupported
from moorlog.runtime.adapter import Branch, ConversationId, Stored
from moorlog.runtime.google_adk.encoding import Data, encode, event_data, state_data

PREFIX = "google-adk/"
# The name of the value that says that a session exists. The name of each value of state starts with a dot.
_EXISTS = "session"
_SHARED = "state"
_MAX_READS = 5
# Databases round a session's time of update to this.
_ROUNDING_SECONDS = 1e-6


class SessionKey(NamedTuple):
    """What names a session. The fields have the names of a service's arguments."""

    app_name: str
    user_id: str
    session_id: str

    @property
    def conversation_id(self) -> str:
        return _joined(*self)

    def owner_of(self, state_key: str) -> ConversationId:
        """Return the conversation that holds a key of this session's state."""
        if state_key.startswith(State.APP_PREFIX):
            return app_state_id(self.app_name)
        if state_key.startswith(State.USER_PREFIX):
            return user_state_id(self.app_name, self.user_id)
        return self.conversation_id

    def existence(self) -> dict[str, bytes]:
        """Return the value that a session has from its creation."""
        return {_EXISTS: encode(list(self))}


def app_state_id(app_name: str) -> Branch:
    return Branch(_joined(app_name), _SHARED)


def user_state_id(app_name: str, user_id: str) -> Branch:
    return Branch(_joined(app_name, user_id), _SHARED)


def key_of(session: Session) -> SessionKey:
    return SessionKey(session.app_name, session.user_id, session.id)


def state_values(state: Data) -> dict[str, bytes]:
    return {f".{key}": encode(value) for key, value in state.items()}


def shared_state(state: Mapping[str, Any], prefix: str) -> dict[str, bytes]:
    """Return the values of the `user:` or the `app:` part of a session's state."""
    return state_values(state_data({key: value for key, value in state.items() if key.startswith(prefix)}))


class Store:
    """Reads a session service, and checks nothing. Making one raises if the service cannot be anchored."""

    def __init__(self, service: BaseSessionService) -> None:
        if not isinstance(service, BaseSessionService):
            raise InputError(f"a session service is needed; this is {type(service).__name__}")
        # Importing these classes would need packages that are optional, or Google's cloud libraries.
        kinds = {kind.__name__ for kind in type(service).__mro__}
        if "AnchoredSessionService" in kinds:
            raise InputError("this service is anchored already; give the one that it wraps")
        if "BufferedSessionService" in kinds:
            raise Unsupported(
                "a BufferedSessionService returns before its events are stored; "
                "wrap the service that it writes to, and give it that"
            )
        if "VertexAiSessionService" in kinds:
            raise Unsupported("Vertex AI changes and expires sessions by itself; use a store of your own")
        is_redis = "RedisSessionService" in kinds
        if is_redis and cast(Any, service).config.ttl_seconds > 0:
            raise Unsupported(
                "this RedisSessionService lets sessions and state expire, which cannot be told from a rollback; "
                "give it RedisSessionServiceConfig(ttl_seconds=0)"
            )
        self.service = service
        self.is_in_memory = isinstance(service, InMemorySessionService)
        self._is_database = "DatabaseSessionService" in kinds
        self._sorts_events = not self.is_in_memory and not is_redis
        self._strips_ids = self.is_in_memory or "SqliteSessionService" in kinds

    def key(self, app_name: str, user_id: str, session_id: str) -> SessionKey:
        """Return the key under which the service keeps a session."""
        return SessionKey(app_name, user_id, session_id.strip() if self._strips_ids else session_id)

    async def check_schema(self) -> None:
        """Raise `Unsupported` for a database that would not give back what it is given."""
        if not self._is_database:
            return
        database: Any = self.service
        await database.prepare_tables()
        if database._db_schema_version == "0":  # noqa: SLF001
            raise Unsupported("this database has ADK's old schema, which drops fields; run `adk migrate session`")

    async def read_session(self, key: SessionKey, last: int | None = None) -> Stored[Session | None]:
        """Read a session with its last events, or all."""
        await self.check_schema()
        session = await self._read_at_one_moment(key, GetSessionConfig(num_recent_events=last))
        if session is None:
            return Stored(None)
        events = session.events
        own_state = {name: value for name, value in session.state.items() if isinstance(key.owner_of(name), str)}
        values = state_values(state_data(own_state)) | key_of(session).existence()

        def sort_key(position: int) -> Any:
            event = events[position]
            if self._is_database:
                return datetime.fromtimestamp(event.timestamp, UTC), event.id
            return event.timestamp

        items = [encode(event_data(event)) for event in events]
        return Stored(session, items, values, sort_key if self._sorts_events else None)

    async def read_user_state(self, app_name: str, user_id: str) -> Stored[dict[str, Any]]:
        state = await self.service.get_user_state(app_name=app_name, user_id=user_id)
        prefixed = {State.USER_PREFIX + key: value for key, value in state.items()}
        return Stored(state, values=shared_state(prefixed, State.USER_PREFIX))

    async def _read_at_one_moment(self, key: SessionKey, config: GetSessionConfig) -> Session | None:
        """Databases read the state and then the events, so a write in between gives an event without its state."""
        earlier_update_time = None
        for _ in range(_MAX_READS):
            session = await self.service.get_session(**key._asdict(), config=config)
            if session is None or not session.events or session.last_update_time == earlier_update_time:
                break
            if session.events[-1].timestamp <= session.last_update_time + _ROUNDING_SECONDS:
                break
            earlier_update_time = session.last_update_time
        return session


def _joined(*names: str) -> str:
    return ":".join(name.replace("%", "%25").replace(":", "%3A") for name in names)
