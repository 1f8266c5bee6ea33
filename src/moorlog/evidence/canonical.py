"""RFC 8785 canonical JSON out, and unambiguous JSON in."""

import json
import math
from typing import Any, NoReturn

import msgspec

from moorlog.errors import InputError
from moorlog.evidence.models import MAX_SAFE_INTEGER, Body, Checkpoint

MAX_DEPTH = 64
_CONTAINERS = (dict, list, tuple)
_encode = msgspec.json.Encoder().encode


def canonical_json(value: object) -> bytes:
    import rfc8785  # Slow to load, and a verifier's usual path has no need of it.

    check_json(value)
    try:
        return rfc8785.dumps(value)  # type: ignore[arg-type]
    except (rfc8785.CanonicalizationError, UnicodeEncodeError) as error:
        raise InputError(f"not JSON data: {error}") from None


def canonical_body(body: Body) -> bytes:
    """The canonical JSON of an entry's body.

    msgspec differs from RFC 8785 only in how it writes whole and tiny floats, and the one float in any
    body is `created_at_ms`. Every other case takes the fast way.
    """
    if type(body) is Checkpoint:
        time = body.evidence.created_at_ms
        if type(time) is float and (time < 1 or time.is_integer()):
            return canonical_json(msgspec.to_builtins(body))
    return _encode(body)


def check_json(value: object, depth: int = 0) -> None:
    """Refuse what two JSON readers could read differently."""
    if isinstance(value, _CONTAINERS):
        if depth >= MAX_DEPTH:
            raise InputError(f"JSON nesting is over the limit of {MAX_DEPTH}")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            if type(item) is not str or not item.isascii():  # Most items are such strings, and need no call.
                check_json(item, depth + 1)
    elif isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise InputError("a string holds a lone surrogate, which is not valid Unicode") from None
    elif isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
        raise InputError("an integer is unsafe in JSON, being 2^53 or more; write it as a string")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError("NaN and infinite numbers are not JSON")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"duplicate key {key[:80]!r}")
        result[key] = value
    return result


def _no_constant(name: str) -> NoReturn:
    raise InputError(f"{name} is not JSON")


_decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant)


def _cause(error: json.JSONDecodeError) -> str:
    """Name the slips that people make, which the decoder reports only as something unexpected."""
    after = error.doc[error.pos : error.pos + 3]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if after == "```":
        return "remove the Markdown fence"
    if "trailing comma" in error.msg or (after[:1] in ("}", "]") and error.doc[: error.pos].rstrip().endswith(",")):
        return "remove the comma before the closing bracket"
    return error.msg if after else "the text ends too soon; is the file cut short?"


def read_json_value(text: str, start: int) -> tuple[Any, int]:
    """Read the value that begins at `start`, strictly, and return it with the offset past it."""
    try:
        value, end = _decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON at line {error.lineno}, column {error.colno}: {_cause(error)}") from None
    except RecursionError:
        raise InputError(f"JSON nesting is over the limit of {MAX_DEPTH}") from None
    except ValueError:
        raise InputError("a number has too many digits") from None
    check_json(value)
    return value, end


def read_json(text: str) -> Any:
    text = text.strip(" \t\r\n")
    value, end = read_json_value(text, 0)
    if end != len(text):
        raise InputError("there is more text after the JSON value")
    return value
