"""Reading a stored value for a record, with no class imported."""

from decimal import Decimal

import msgspec
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from moorlog.runtime.langgraph.recording import packed


def test_keys_of_any_type_come_back():
    value = {1: b"a", (2, "b"): [2**64 - 1, -0.5], None: {"cents": Decimal("4.00")}}
    _, stored = JsonPlusSerializer().dumps_typed(value)
    assert packed.unpack(stored) == value


def test_lists_in_objects_in_lists_cannot_overflow_the_stack():
    stored = b"\x01"
    for _ in range(400):
        stored = msgspec.msgpack.encode(msgspec.msgpack.Ext(50, b"\x91" * 200 + stored))
    with pytest.raises(RecursionError):
        packed.unpack(stored)
