"""The ways in which editors, checkouts and clipboards save a text file."""

import pytest

SAVINGS = {
    "clean": lambda text: text.encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-bom": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16-le-no-bom": lambda text: text.encode("utf-16-le"),
    "utf-16-be-no-bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "crlf-twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "padded-lines": lambda text: ("  " + text.replace("\n", " \t\n  ")).encode(),
    "no-final-newline": lambda text: text.rstrip("\n").encode(),
}

each_saving = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


def flipped(data, at, bit=1):
    """`data` with one bit changed."""
    changed = bytearray(data)
    changed[at] ^= bit
    return bytes(changed)


def mishandled(case, trust):
    """Yield what mail programs and editors make of a case and a trust file, each with the kind that it looks like."""
    yield b"\xef\xbb\xbf" + case, "case that was saved as text"
    yield case.decode(errors="replace").encode(), "case that was saved as text"
    yield case.decode("latin-1").encode("utf-16"), "case that was saved as text"
    yield b"Dear Ann,\r\n\r\n" + trust, "message with a trust file inside it"
    yield b"> " + trust.replace(b"\n", b"\n> "), "message with a trust file inside it"
    yield b"{\\rtf1\\ansi " + trust + b"}", "Rich Text document"
    yield b"From: a@example.com\r\nMIME-Version: 1.0\r\n\r\n" + trust, "mail message"
