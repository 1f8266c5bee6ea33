"""Reading text as people save it, and writing it for them to read."""

import json
import re
import time

from moorlog.errors import InputError

# CRLF, also with its CR repeated by a second conversion, or a lone CR.
# The look-behind scans a run of CRs once, where it would otherwise be scanned again from each of them.
_FOREIGN_LINE_END = re.compile(r"(?<!\r)\r+\n|\r")


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, without a byte-order mark.

    `errors` is as for `bytes.decode`. Raises `InputError`, which names the line, if the bytes cannot be decoded.
    """
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not valid {error.encoding.upper()}; save the file as UTF-8") from error


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """Return what `decode_text` does, with LF line ends. Raises as it does."""
    text = decode_text(data, errors)
    if "\r" not in text:
        return text
    return _FOREIGN_LINE_END.sub("\n", text)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 entry" or "2 entries"."""
    if number == 1:
        return f"{number} {noun}"
    if noun.endswith("ry"):
        return f"{number} {noun[:-1]}ies"
    return f"{number} {noun}s"


def iso_time(seconds: float) -> str:
    """Return a POSIX time as a date and time in UTC, or as the bare number if the calendar does not reach it."""
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
    except (OverflowError, OSError):
        return f"POSIX time {seconds}"


def is_later_format(name: object, current: str) -> bool:
    """Return whether `name` is a later version of the format `current`, whose name ends in its version, 1."""
    later = re.escape(current.removesuffix("1")) + "(?:[2-9]|[1-9][0-9]{1,8})"
    return isinstance(name, str) and re.fullmatch(later, name) is not None


def is_white_space(data: bytes) -> bool:
    """Return whether bytes are only spaces, tabs and line ends, such as an editor adds to the end of a file."""
    return not data.strip(b" \t\r\n")
