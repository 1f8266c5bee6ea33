"""Strict readers for the small text encodings, and one lenient reader for files as people save them."""

import binascii
import codecs
import os
import re
from pathlib import Path

from moorlog.errors import InputError

StrPath = str | os.PathLike[str]

_DECIMAL = re.compile(r"0|[1-9][0-9]{0,18}")
# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


def to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def from_base64(text: str, what: str, length: int | None = None) -> bytes:
    """Decode the one canonical spelling of a value, so that no two texts mean the same bytes."""
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        data = None
    if data is None or to_base64(data) != text:
        raise InputError(f"{what} is not canonical base64")
    if length is not None and len(data) != length:
        raise InputError(f"{what} is {len(data)} bytes long, not {length}")
    return data


def from_decimal(text: str, what: str) -> int:
    if not _DECIMAL.fullmatch(text) or int(text) >= 1 << 63:
        raise InputError(f"{what} must be a plain decimal number below 2^63, not {text[:40]!r}")
    return int(text)


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """Undo what editors and checkouts do to a text file: a byte-order mark, UTF-16, CRLF or CR."""
    encoding = "utf-8"
    for mark, marked in _MARKS:
        if data.startswith(mark):
            data, encoding = data[len(mark) :], marked
            break
    else:
        # Our files all start with an ASCII character, so a zero byte beside it means UTF-16.
        if b"\0" in data[:2]:
            encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not valid {encoding.upper()}; save the file as UTF-8") from None
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def read_file(path: StrPath, what: str, limit: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {os.fspath(path)}: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{os.fspath(path)} is over the limit of {limit:,} bytes for a {what}")
    return data


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
