"""Writing canonical JSON (RFC 8785), and reading only JSON that every reader takes the same way."""

import json
import math
from typing import Any, NoReturn

import msgspec

from moorlog.errors import InputError
from moorlog.evidence.fields import MAX_SAFE_INTEGER
from moorlog.evidence.models import Body, Checkpoint

MAX_DEPTH = 64
_FIRST_WITH_EXPONENT = 10**21
_CONTAINERS = (dict, list, tuple)
_encode = msgspec.json.Encoder().encode


def canonical_json(value: object) -> bytes:
    """Return the canonical JSON of `value` (RFC 8785, section 3.2). Raises `InputError` if it is not JSON data."""
    import rfc8785  # Slow to load, and a verifier's usual path has no need of it.

    check_json(value)
    try:
        return rfc8785.dumps(value)  # type: ignore[arg-type]
    except (rfc8785.CanonicalizationError, UnicodeEncodeError) as error:
        raise InputError(f"not JSON data: {error}") from error


def load_canonical_json() -> None:
    """Import now all that `canonical_json` would on its first use, which includes the codec that sorts keys.

    If a process forks while one of its threads is importing a module, the child hangs on that module's lock.
    """
    canonical_json({"key": 0})


def canonical_body(body: Body) -> bytes:
    """Return the canonical JSON of an entry's body.

    The models declare their fields in the order of RFC 8785, section 3.2.3. So msgspec's encoding differs from
    the canonical one only in how it writes whole and tiny floats (section 3.2.2.3), and the one float in any body
    is `created_at_ms`. Every other case is left to msgspec, which is much faster.
    """
    if type(body) is Checkpoint:
        created_at = body.evidence.created_at_ms
        if type(created_at) is float and (created_at < 1 or created_at.is_integer()):
            return canonical_json(msgspec.to_builtins(body))
    return _encode(body)


def check_json(value: object, depth: int = 0) -> None:
    """Raise `InputError` if two JSON readers could read `value` differently (RFC 8785, section 3.1).

    That rules out lone surrogates, integers that a double may not hold, NaN, infinities and deep nesting.
    `depth` is the number of containers that `value` is in.
    """
    if isinstance(value, _CONTAINERS):
        if depth >= MAX_DEPTH:
            raise InputError(f"JSON nesting is over the limit of {MAX_DEPTH}")
        items = (*value.keys(), *value.values()) if isinstance(value, dict) else value
        for item in items:
            # Most items are ASCII strings, which are always safe and need no call.
            if type(item) is not str or not item.isascii():
                check_json(item, depth + 1)
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise InputError("a string holds a lone surrogate, which is not valid Unicode") from error
    elif isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
        raise InputError("an integer is unsafe in JSON, being 2^53 or more; write it as a string")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError("NaN and infinite numbers are not JSON")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's members as a dict. Raises `InputError` if a key appears twice."""
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"duplicate key {key[:80]!r}")
        result[key] = value
    return result


def _no_constant(name: str) -> NoReturn:
    """Refuse NaN and Infinity, which Python's decoder would accept."""
    raise InputError(f"{name} is not JSON")


def _as_written_float(number: int) -> int | float:
    """Return the float that canonical JSON writes with exactly this integer's digits, or else the integer.

    Floats from 2^53 to 10^21 are written with no point or exponent (RFC 8785, section 3.2.2.3), so they come back as
    integers. Each has one such spelling, so no two integers are taken for the same float.
    """
    if not MAX_SAFE_INTEGER < abs(number) < _FIRST_WITH_EXPONENT:
        return number
    nearest = float(number)
    if canonical_json(nearest) != b"%d" % number:
        return number
    return nearest


def restore_floats(value: object, depth: int = 0) -> object:
    """Return a state that was parsed from canonical JSON, with its large floats as floats again.

    Raises `InputError` if it is nested too deeply.
    """
    if type(value) is int:
        return _as_written_float(value)
    if isinstance(value, _CONTAINERS) and depth >= MAX_DEPTH:
        raise InputError(f"the state cannot be digested: JSON nesting is over the limit of {MAX_DEPTH}", "bad_state")
    if isinstance(value, dict):
        return {key: restore_floats(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [restore_floats(item, depth + 1) for item in value]
    return value


def _read_integer(digits: str) -> int | float:
    return _as_written_float(int(digits))


_decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant, parse_int=_read_integer)


def _explain(error: json.JSONDecodeError) -> str:
    """Name the slips that people make, which the decoder reports only as something unexpected."""
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 3]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if after == "```":
        return "remove the Markdown fence"
    bracket_follows_comma = before.endswith(",") and after.startswith(("}", "]"))
    if bracket_follows_comma or "trailing comma" in error.msg:
        return "remove the comma before the closing bracket"
    if not after:
        return "the text ends too soon; is the file cut short?"
    return error.msg


def read_json_value(text: str, start: int) -> tuple[Any, int]:
    """Return the JSON value that begins at offset `start`, and the offset past it.

    Raises `InputError` if it is malformed, has a key twice, or fails `check_json`.
    """
    try:
        value, end = _decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(f"invalid JSON at line {error.lineno}, column {error.colno}: {_explain(error)}") from error
    except RecursionError as error:
        raise InputError(f"JSON nesting is over the limit of {MAX_DEPTH}") from error
    except ValueError as error:
        raise InputError("a number has too many digits") from error
    check_json(value)
    return value, end


def read_json(text: str) -> Any:
    """Return the one JSON value in `text`. Raises `InputError` as `read_json_value` does, or if more follows."""
    text = text.strip(" \t\r\n")
    value, end = read_json_value(text, 0)
    if end != len(text):
        raise InputError("there is more text after the JSON value")
    return value
