"""The envelope of a paused conversation, and its JSON. Fields are declared in the order that Go writes them."""

from typing import TYPE_CHECKING, Annotated, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from moorlog.errors import InputError
from moorlog.evidence.formats.parked.gojson import TIME_PATTERN, ZERO_TIME, Members, marshal, parse_structure, time_ns
from moorlog.evidence.formats.rule import InvalidState, member_path
from moorlog.evidence.formats.values import ROOT, as_text, shape_error

VERSION = 1

# The text of a JSON value. It is decoded as `Raw`, so that nothing is re-encoded, and then held as bytes.
if TYPE_CHECKING:
    RawJSON = bytes
else:
    RawJSON = msgspec.Raw

_Int64 = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
_Time = Annotated[str, Meta(extra_json_schema={"pattern": f"^{TIME_PATTERN}$"})]
_ZERO_NS = time_ns(ZERO_TIME)
# Go leaves out every other field when it is empty.
_ALWAYS_WRITTEN = {"version", "provider", "model", "reconciler_key", "run_id", "turn", "remaining_turns", "id", "name"}
_RAW_FIELDS = ("provider_state", "loop_state", "input_json")


class PendingToolCall(Struct, frozen=True):
    """A tool call that waits for a person's answer.

    Attributes:
        id: The call's id, which is required.
        name: The tool's name.
        input_json: The call's arguments, as JSON text in bytes.
    """

    id: str = ""
    name: str = ""
    input_json: RawJSON = b""

    def __post_init__(self) -> None:
        _hold_as_bytes(self, "input_json")


class Envelope(Struct, frozen=True, kw_only=True):
    """All that is needed to resume a conversation on the same provider, model and configuration.

    Attributes:
        version: The format's version, which must be 1.
        provider: The model's provider. `check_resumable` compares it.
        model: The model's name. `check_resumable` compares it.
        sdk_version: The version of the provider's SDK, which is not compared.
        config_digest: What `config_digest` gave for the configuration. It is required, and is compared.
        reconciler_key: The application's key for the conversation.
        run_id: The application's own id for the run.
        turn: The turn at which the conversation was parked.
        remaining_turns: How many turns it has left, which must be above 0.
        reason: Why it was parked.
        pending_tool_calls: The calls that wait for an answer. There must be at least one.
        provider_state: The provider's state of the conversation, as JSON text in bytes. It is required.
        loop_state: The agent loop's own state, as JSON text in bytes.
        state_ref: The application's reference to any state that is kept elsewhere.
        trace_id: The id of the conversation's trace.
        deadline: The time after which it cannot be resumed. It is RFC 3339 text, so that its nanoseconds and offset
            survive.
    """

    version: _Int64 = VERSION
    provider: str = ""
    model: str = ""
    sdk_version: str = ""
    config_digest: str = ""
    reconciler_key: str = ""
    run_id: str = ""
    turn: _Int64 = 0
    remaining_turns: _Int64 = 0
    reason: str = ""
    pending_tool_calls: tuple[PendingToolCall, ...] = ()
    provider_state: RawJSON = b""
    loop_state: RawJSON = b""
    state_ref: str = ""
    trace_id: str = ""
    deadline: _Time | None = None

    def __post_init__(self) -> None:
        _hold_as_bytes(self, "provider_state")
        _hold_as_bytes(self, "loop_state")
        calls = self.pending_tool_calls
        is_sequence = isinstance(calls, list | tuple)
        if not is_sequence or not all(isinstance(call, PendingToolCall) for call in calls):
            raise InvalidState("shape", "pending_tool_calls", "must be a sequence of PendingToolCall")
        force_setattr(self, "pending_tool_calls", tuple(calls))
        force_setattr(self, "deadline", _checked_deadline(self.deadline))

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        """Return the envelope in a JSON text, even if it could not be parked. Unknown fields are ignored.

        Raises `InvalidState` if the text is not JSON, or does not have an envelope's shape.
        """
        text = as_text(data)
        try:
            members = parse_structure(text)
        except InputError as error:
            raise InvalidState("json", ROOT, str(error)) from error
        _check_keys(members, cls, "")

        try:
            envelope = msgspec.json.decode(text, type=cls)
        except msgspec.ValidationError as error:
            raise shape_error(error) from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidState("json", ROOT, str(error)) from error

        fields = dict(members)
        for position, call in enumerate(fields.get("pending_tool_calls", ())):
            _check_keys(call, PendingToolCall, f"pending_tool_calls[{position}]")
        if "version" not in fields:
            # A file that names no version must not be taken for the current version.
            return msgspec.structs.replace(envelope, version=0)
        return envelope

    def to_json(self) -> bytes:
        """Return the envelope as Go writes it. Fields that hold JSON text are copied byte for byte."""
        return _write_struct(self)


class Suspension(Envelope, frozen=True, kw_only=True):
    """An envelope, with the question that is put to a person.

    Attributes:
        question: The question. The other fields are those of `Envelope`.
    """

    question: str = ""


def _hold_as_bytes(struct: Struct, field: str) -> None:
    """Check that a field holds JSON text, and store it as bytes without the white space around it."""
    value = getattr(struct, field)
    if not isinstance(value, msgspec.Raw | bytes):
        raise InvalidState("shape", field, "must be JSON text as bytes, such as json.dumps(value).encode()")
    if value and isinstance(value, bytes):
        # This is spliced into the envelope's own JSON, so it has to be exactly one value.
        try:
            parse_structure(value.decode())
        except (InputError, UnicodeDecodeError) as error:
            raise InvalidState("json", field, str(error)) from error
    force_setattr(struct, field, bytes(value).strip(b" \t\r\n"))


def _checked_deadline(value: object) -> str | None:
    """Return a deadline as RFC 3339 text, or None for no deadline, which Go writes as its zero time."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise InvalidState("shape", "deadline", "must be RFC 3339 text, such as an aware datetime's isoformat()")
    try:
        nanoseconds = time_ns(value)
    except InputError as error:
        raise InvalidState("shape", "deadline", str(error)) from error
    if nanoseconds == _ZERO_NS:
        return None
    return value


def _check_keys(members: object, model: type[Struct], path: str) -> None:
    """Raise `InvalidState` if an object repeats a key, or spells a field of `model` in another case.

    Go matches keys in any case and lets the last one win, so it could read such a file as another envelope.
    """
    if not isinstance(members, Members):
        return
    seen = set()
    for key, _ in members:
        if key in seen:
            raise InvalidState("json", member_path(path, key), "is given twice")
        folded = key.casefold()
        if key != folded and folded in model.__struct_fields__:
            raise InvalidState("shape", member_path(path, key), f"must be spelled {folded}")
        seen.add(key)


def _write_struct(struct: Struct) -> bytes:
    members = []
    for field, value in msgspec.structs.asdict(struct).items():
        if field == "deadline" and value is None:
            value = ZERO_TIME
        if value or field in _ALWAYS_WRITTEN:
            members.append(b'"%s":%s' % (field.encode(), _write_value(field, value)))
    return b"{%s}" % b",".join(members)


def _write_value(field: str, value: object) -> bytes:
    if field == "pending_tool_calls" and isinstance(value, tuple):
        calls = [_write_struct(call) for call in value]
        return b"[%s]" % b",".join(calls)
    if field in _RAW_FIELDS and isinstance(value, bytes):
        return value
    try:
        return marshal(value)
    except InputError as error:
        raise InvalidState("json", field, str(error)) from error
