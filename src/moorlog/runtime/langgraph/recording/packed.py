"""Channels' values as MessagePack, which is quick to compare, and how to read that without importing any class."""

import dataclasses
import datetime
import json
import math
import pathlib
import struct
import uuid
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from typing import Any

import msgspec
import ormsgpack
from langgraph.checkpoint.serde import jsonplus

from moorlog.runtime.langgraph.checkpoints import packed_lists
from moorlog.runtime.langgraph.checkpoints.value_digest import Opaque

# Our own extensions, for what LangGraph could only pickle. They never leave this package.
_EXT_TEXT = 120
_EXT_INTEGER = 121
_EXT_DESCRIPTION = 122
_WITH_FIELDS = (jsonplus.EXT_CONSTRUCTOR_KW_ARGS, jsonplus.EXT_PYDANTIC_V1, jsonplus.EXT_PYDANTIC_V2)
_MAP_STARTS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})
_EXTENSION_STARTS = frozenset({0xC7, 0xC8, 0xC9, *range(0xD4, 0xD9)})
# By NumPy's name for a type, without its byte order, the letter that `struct` has for it.
_NUMPY_TYPES = dict(zip("b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split(), "?bhiqBHIQefd", strict=True))  # noqa: SIM905

_decode_items = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_members = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode

# Returns the value of a pickle.
Thaw = Callable[[Opaque], Any]


class Description:
    """Stands for a value that has no form as data. A record holds the text as a `$repr`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Description) and repr(other) == self._text

    def __hash__(self) -> int:
        return hash(self._text)


def pack(tree: Any, thaw: Thaw | None) -> bytes:
    """Return a tree's MessagePack. Without `thaw`, a pickle is only described."""
    try:
        return ormsgpack.packb(tree, option=ormsgpack.OPT_NON_STR_KEYS)
    except ormsgpack.MsgpackEncodeError:
        return ormsgpack.packb(_packable(tree, thaw), option=ormsgpack.OPT_NON_STR_KEYS)


def open_opaque(opaque: Opaque, thaw: Thaw | None) -> Any:
    """Return the content of a value that is stored as JSON or, with `thaw`, as a pickle. Otherwise describe it."""
    if thaw is not None:
        return thaw(opaque)
    if opaque.kind == "json":
        return json.loads(opaque.content)
    return Description(f"<a {opaque.kind} of {len(opaque.content)} bytes, which was not loaded>")


def _packable(value: Any, thaw: Thaw | None) -> Any:
    """Return a tree for a value, in which only the parts that MessagePack cannot hold are replaced."""
    if isinstance(value, Opaque):
        return _packable(open_opaque(value, thaw), thaw)
    if isinstance(value, ormsgpack.Ext):
        return value
    try:
        return _as_extension_or_data(value)
    except TypeError:
        pass
    if isinstance(value, str):
        return ormsgpack.Ext(_EXT_TEXT, value.encode(errors="surrogatepass"))
    if isinstance(value, int):
        return ormsgpack.Ext(_EXT_INTEGER, hex(value).encode())
    if dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(type(value), "__pydantic_fields__"):
        value = dict(value)
    if isinstance(value, Mapping):
        return {_packable_key(key): _packable(item, thaw) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_packable(item, thaw) for item in value]
    return ormsgpack.Ext(_EXT_DESCRIPTION, _describe(value).encode(errors="backslashreplace"))


def _describe(value: object) -> str:
    try:
        return repr(value)
    except Exception:  # The class is the application's, and may fail in any way.
        return f"<{type(value).__name__}, whose repr failed>"


def _as_extension_or_data(value: Any) -> Any:
    """Return the tree that LangGraph would store for a value. Raises `TypeError` if it would need a pickle."""
    _, content = jsonplus.JsonPlusSerializer().dumps_typed([value])
    (tree,) = ormsgpack.unpackb(content, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
    return tree


def _packable_key(key: object) -> str:
    return str(key).encode(errors="backslashreplace").decode()


# Looking into packed values


def is_extension(packed: bytes) -> bool:
    """Return whether a value is an object, or anything else that MessagePack has no type for."""
    return packed[0] in _EXTENSION_STARTS


def items_of(packed: bytes) -> list[bytes]:
    """Return a list's items."""
    return [bytes(item) for item in _decode_items(packed)]


def list_of(items: list[bytes]) -> bytes:
    """Undo `items_of`."""
    return msgspec.msgpack.encode([msgspec.Raw(item) for item in items])


def extended(old: bytes | None, items: list[bytes]) -> bytes:
    """Return a list, which None stands for if it is empty, with more items."""
    if old is None:
        return list_of(items)
    return packed_lists.joined(old, list_of(items))


def appended_items(old: bytes, new: bytes) -> list[bytes] | None:
    """Return what follows the list `old` in the list `new`, or None if `new` does not start with it."""
    tail = packed_lists.tail_after(old, new)
    return None if tail is None else items_of(tail)


def fields_of(packed: bytes) -> bytes:
    """Return the dictionary of an object's fields. Any other value is returned as it is."""
    if is_extension(packed):
        extension = msgspec.msgpack.decode(packed)
        if extension.code in _WITH_FIELDS:
            return items_of(bytes(extension.data))[2]
    return packed


def members_of(packed: bytes) -> dict[str, bytes] | None:
    """Return the members of a dictionary whose keys are text, or an object's fields. Anything else gives None."""
    packed = fields_of(packed)
    if packed[0] not in _MAP_STARTS:
        return None
    try:
        return {name: bytes(member) for name, member in _decode_members(packed).items()}
    except msgspec.ValidationError:
        return None


def call_of(packed: bytes) -> tuple[str, bytes] | None:
    """Return an object's class name and what it is built from, or None if the value is no object."""
    if not is_extension(packed):
        return None
    extension = msgspec.msgpack.decode(packed)
    if extension.code > jsonplus.EXT_PYDANTIC_V2:
        return None
    _, name, arguments, *_ = items_of(bytes(extension.data))
    return unpack(name), arguments


# Reading packed values


def unpack(packed: bytes) -> Any:
    """Return a value as data. An object becomes its fields, or what it is built from."""
    # msgspec raises `RecursionError` in time. ormsgpack counts depth anew in each object, and can overflow the stack.
    return msgspec.msgpack.decode(packed, ext_hook=_read_extension)


def _read_extension(code: int, view: memoryview) -> Any:
    data = bytes(view)
    if code == _EXT_TEXT:
        return data.decode(errors="surrogatepass")
    if code == _EXT_INTEGER:
        return int(data, 16)
    if code == _EXT_DESCRIPTION:
        return Description(data.decode())
    content = unpack(data)
    if code == jsonplus.EXT_NUMPY_ARRAY:
        return _read_array(*content)
    if code > jsonplus.EXT_PYDANTIC_V2:
        return content
    module, name, arguments, *_ = content
    return _read_object(module.partition(".")[0], name, arguments)


def _read_object(package: str, name: str, arguments: Any) -> Any:
    match package, name:
        case "decimal", "Decimal":
            return Decimal(arguments)
        case "uuid", "UUID":
            return uuid.UUID(arguments)
        case "datetime", "datetime":
            return datetime.datetime.fromisoformat(arguments)
        case "datetime", "date":
            return datetime.date(*arguments)
        case "datetime", "timedelta":
            return datetime.timedelta(*arguments)
        case "datetime", "time" if arguments["tzinfo"] is None:
            return datetime.time(**arguments)
        case "pathlib", _:
            return str(pathlib.PurePosixPath(*arguments))
        case "pydantic", "SecretStr" | "SecretBytes" | "Secret":
            return Description(f"{name}('**********')")
    return arguments


def _read_array(dtype: str, shape: list[int], order: str, content: bytes) -> Any:
    letter = _NUMPY_TYPES.get(dtype[1:])
    if letter is None or order != "C" or 0 in shape:
        return {"dtype": dtype, "shape": shape, "order": order, "data": content}
    byte_order = ">" if dtype.startswith(">") else "<"
    items: list[Any] = list(struct.unpack(f"{byte_order}{math.prod(shape)}{letter}", content))
    for length in reversed(shape):
        items = [items[start : start + length] for start in range(0, len(items), length)]
    return items[0]
