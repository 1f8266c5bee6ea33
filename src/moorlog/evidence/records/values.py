"""Turning Python values into the JSON of a record, with nothing dropped or rounded.

A value that JSON lacks becomes a tag: an object with one member, such as `{"$decimal": "4.00"}`. A user's member
name that could be mistaken for a tag, or for one of SD-JWT's reserved names, gets one more `$` in front.
"""

import base64
import dataclasses
import datetime
import enum
import json
import math
import os
import uuid
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

from moorlog.errors import InputError
from moorlog.evidence.fields import MAX_SAFE_INTEGER

# How deep objects and arrays may lie inside an event, the event itself included.
MAX_DEPTH = 32
TAGS = frozenset({"$bytes", "$decimal", "$duration", "$float", "$integer", "$repr", "$text", "$time", "$uuid"})
SD_JWT_NAMES = frozenset({"_sd", "_sd_alg", "..."})

# The built-in types come first, since asking an abstract class is slow.
_MAPPINGS = (dict, Mapping)
_CONTAINERS = (dict, list, tuple, Mapping, Set)

# What `json.loads` returns.
Json = Any


def to_json(value: object, *, lenient: bool = False, depth: int = 0) -> Json:
    """Return the JSON that stands for `value` in a record.

    Raises `InputError` for a type that has no such form, for two keys with one name, and for too deep a value.
    With `lenient`, which is for adapters that must not fail the agent, each of those is written as its `repr`.
    """
    if value is None or type(value) is bool:
        return value
    if type(value) is str:
        return value if _is_unicode(value) else {"$text": json.dumps(value)}
    if type(value) is int:
        # `Decimal` has no limit on the number of digits, as `str` has.
        return value if abs(value) <= MAX_SAFE_INTEGER else {"$integer": str(Decimal(value))}
    if type(value) is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    try:
        return _compound_to_json(value, lenient, depth)
    except InputError:
        if not lenient:
            raise
        return {"$repr": repr(value).encode(errors="backslashreplace").decode()}


def _compound_to_json(value: object, lenient: bool, depth: int) -> Json:
    if isinstance(value, _CONTAINERS):
        if depth >= MAX_DEPTH:
            raise InputError(f"a record's nesting is over the limit of {MAX_DEPTH}", "bad_record")
        if isinstance(value, _MAPPINGS):
            return _object_to_json(value, lenient, depth + 1)
        items = [to_json(item, lenient=lenient, depth=depth + 1) for item in value]
        return sorted(items, key=json.dumps) if isinstance(value, Set) else items
    tag = _tag_for(value)
    if tag is not None:
        return tag
    return to_json(_plain_form(value), lenient=lenient, depth=depth)


def _object_to_json(value: Mapping[object, object], lenient: bool, depth: int) -> Json:
    members = {}
    for key, item in value.items():
        name = escape_name(key if type(key) is str else str(key.value if isinstance(key, enum.Enum) else key))
        if name in members:
            raise InputError(f"a record has two keys that are both written {name[:80]!r}", "bad_record")
        members[name] = to_json(item, lenient=lenient, depth=depth)
    return members


def _tag_for(value: object) -> Json | None:
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(bytes(value)).decode()}
    if isinstance(value, datetime.date | datetime.time):
        return {"$time": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        microseconds = value // datetime.timedelta(microseconds=1)
        # Arithmetic would round to the precision of the program's decimal context.
        seconds = Decimal(f"{microseconds}e-6")
        return {"$duration": f"{seconds:f}"}
    if isinstance(value, uuid.UUID):
        return {"$uuid": str(value)}
    return None


def _plain_form(value: Any) -> object:
    """Return a built-in value with the same content as an instance of another class."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "__pydantic_fields__"):
        return dict(value)
    if hasattr(kind, "__struct_fields__"):
        return {name: getattr(value, name) for name in kind.__struct_fields__}
    if hasattr(kind, "tolist"):  # The arrays and scalars of NumPy, and `array.array`.
        return value.tolist()
    raise InputError(f"a record cannot hold a {kind.__name__}; turn it into JSON data first", "bad_record")


def exact_number(text: str) -> float | Decimal:
    """Return the number that JSON writes as `text`: a float, or a `Decimal` where a float would round it."""
    number = float(text)
    if Decimal(repr(number)) == Decimal(text):
        return number
    return Decimal(text)


def _is_unicode(text: str) -> bool:
    """Whether the text has no lone surrogate, such as half an emoji."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def escape_name(name: str) -> str:
    """Return how a user's member name is written in a record."""
    if not _is_unicode(name):
        return "$" + json.dumps(name)
    if name.startswith("$") or name in SD_JWT_NAMES:
        return "$" + name
    return name


def unescape_name(written: str) -> str:
    """Undo `escape_name`. Raises `InputError` if it never returns `written`, so that each name has one spelling."""
    name = written.removeprefix("$")
    if written.startswith('$"'):
        try:
            name = json.loads(name)
        except ValueError as error:
            raise InputError(f"the name {written[:80]!r} is wrongly escaped") from error
    if escape_name(name) != written:
        raise InputError(f"the name {written[:80]!r} is reserved, or wrongly escaped")
    return name


def is_tag(value: Json) -> bool:
    """Whether the JSON of a record is a tag, which stands for one value and is disclosed whole."""
    if type(value) is not dict or len(value) != 1:
        return False
    ((name, text),) = value.items()
    return name in TAGS and type(text) is str


def is_scalar(value: Json) -> bool:
    """Whether the JSON of a record has no fields of its own."""
    return not isinstance(value, (dict, list)) or is_tag(value)
