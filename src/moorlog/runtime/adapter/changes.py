"""How an adapter describes a framework's store to the kit.

To the kit, a conversation is a list of *items* and some named *values*. Each is bytes, in any encoding that comes out
the same before a write and after a read. Items are messages or events. Values are whatever else the agent will act on,
such as a session's state, or the tool calls that wait for an answer. One that does not exist has neither.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from moorlog.errors import InputError
from moorlog.evidence.models import ForkReason
from moorlog.runtime.adapter.events import Event

T = TypeVar("T")
# Is given the position of an item that was read, and returns what its store sorts it by.
SortKey = Callable[[int], Any]

_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_sorted_msgpack = msgspec.msgpack.Encoder(order="sorted").encode


def json_bytes(value: Any) -> bytes:
    """Encode JSON data as an item or a value. The order of keys does not count, since databases change it."""
    return _sorted_json(value).encode()


def packed_bytes(value: Any) -> bytes:
    """Do as `json_bytes` does, in MessagePack. That is several times as fast, which counts when a load reads much."""
    try:
        return _sorted_msgpack(value)
    except (UnicodeEncodeError, OverflowError):
        # It has half of a surrogate pair, or a huge number. No MessagePack starts with this byte.
        return b"\xc1" + json_bytes(value)


@dataclass(frozen=True)
class Stored(Generic[T]):
    """What one read of a store found. Make `items` and `values` from `result` itself, and never from a second read.

    Attributes:
        result: The framework's own object, which the kit only hands back.
        items: The items that were read, each as bytes.
        values: All of the conversation's values by name, however few items were read.
        sort_key: For a store that sorts its items, as by their times: is given an item's position, and returns what it
            is sorted by. The items may then come either in the order in which they were added or in a stable sort of
            that. The key must depend only on what is in the item's bytes.
    """

    result: T
    items: Sequence[bytes] = ()
    values: Mapping[str, bytes] = field(default_factory=dict)
    sort_key: SortKey | None = None


class Branch(NamedTuple):
    """Stands for a conversation's id, if a store keeps several lists of items in use under that id.

    Each branch is checked and deleted by itself, and all are in the conversation's case.

    Attributes:
        conversation_id: The conversation's id.
        name: The name that tells this list from its others.
    """

    conversation_id: str
    name: str

    def __str__(self) -> str:
        return f"{self.conversation_id} (branch {self.name})"


ConversationId = str | Branch


class Fork(NamedTuple):
    """Says that a change goes on from the first items of a conversation.

    Attributes:
        conversation_id: The change's own conversation, or another that was loaded.
        at: How many of its items the change goes on from.
        reason: Why it branches.
    """

    conversation_id: ConversationId
    at: int
    reason: ForkReason = "branch"


@dataclass(frozen=True, kw_only=True)
class Change:
    """What one atomic write does to a conversation, in the order of these fields.

    The kit vouches for `add` and `values`. So take them from the framework's arguments, or from a `load`, and never
    from an unchecked read of the store. A change with only `events` records something that the store does not hold.

    Attributes:
        delete: Removes every item and value, and closes the run as deleted. The id may be used again. It takes no other
            field.
        keep: Cuts the list to this many items. 0 clears it.
        drop: Removes this many items from the end, or all if there are fewer.
        add: The items to append.
        values: The values to set. None removes one, and those that are not named stay.
        events: What happened, for the timeline, as `schemas/records/` describes it. They are read only if there is a
            record store, so a generator costs nothing without one. An exception from it leaves a gap in the record, and
            stops nothing.
        fork: Starts a run that the log shows as a fork. It changes no item: a new conversation still lists all in
            `add`.
    """

    delete: bool = False
    keep: int | None = None
    drop: int = 0
    add: Sequence[bytes] = ()
    values: Mapping[str, bytes | None] = field(default_factory=dict)
    events: Iterable[Event] = ()
    fork: Fork | None = None

    def __post_init__(self) -> None:
        if self.drop < 0 or (self.keep is not None and self.keep < 0):
            raise InputError("a change cannot keep or drop fewer than 0 items")
        does_more = self.keep is not None or self.drop or self.add or self.values or self.events or self.fork
        if self.delete and does_more:
            raise InputError("a change that deletes a conversation does nothing else; make two changes")


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """Return how many items two lists start with in common. A rewrite keeps those, and adds the rest of `new`."""
    for position, (old_item, new_item) in enumerate(zip(old, new, strict=False)):
        if old_item != new_item:
            return position
    return min(len(old), len(new))
