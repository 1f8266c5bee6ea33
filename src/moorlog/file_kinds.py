"""Telling what a file looks like, so that an error can say when one was given in another's place."""

import re
from typing import TypeVar

from moorlog.errors import MoorlogError
from moorlog.text import decode_saved

E = TypeVar("E", bound=MoorlogError)

# Enough to get past the comments at the top of a policy.
_OPENING_BYTES = 1 << 13

# A file has the first kind whose pattern matches at its start.
_BINARY_KINDS = {
    "history": rb"[\x80-\x8f]\xa6format.moorlog/history/",
    "case": rb"[\x80-\x8f]\xa6format.moorlog/case/",
    "credential": rb"\xd2\x84[\x40-\x59]",
    # A DER sequence that opens with a status (RFC 3161, section 2.4.2), or with a version (RFC 5280, section 4.1).
    "time-stamp": rb"\x30\x82..\x30\x03\x02\x01[\x00\x01]",
    "certificate": rb"\x30\x82..\x30(\x81.|\x82..)\xa0\x03\x02\x01",
    "ZIP archive": rb"PK\x03\x04",
    "gzip archive": rb"\x1f\x8b\x08",
    "PDF document": rb"%PDF-",
}
_TEXT_KINDS = {
    # An editor has put a byte-order mark before the file, or has written its first bytes in another encoding.
    "history that was saved as text": r"(?s).{1,8}format.{1,3}moorlog/history/",
    "case that was saved as text": r"(?s).{1,8}format.{1,3}moorlog/case/",
    "receipt": r"c2sp\.org/tlog-proof@",
    "signed auditor's statement": r"moorlog/auditor/v[0-9]+\s",
    "card": r"moorlog/card/",
    "genesis entry": r"moorlog/genesis/",
    "trust file": r"(#.*\n\s*)*moorlog/trust/",
    "private key": r"PRIVATE\+KEY\+|-----BEGIN [A-Z ]*PRIVATE KEY-----",
    "public key": r"[^\s+]+\+[0-9a-f]{8}\+\S+\s*\Z|-----BEGIN PUBLIC KEY-----",
    "certificate": r"-----BEGIN CERTIFICATE-----",
    "credential": r"eyJ[\w-]+\.eyJ",
    "fraud proof": r'(?s)[\[{].*"moorlog/fraud/',
    "head": r"\S+\n[0-9]+\n[A-Za-z0-9+/]{43}=\n",
    "policy": r"(#.*\n\s*)*(log \S+\+|witness \S+ \S+\+)",
    "web page": r"(?i)<!doctype html|<html",
    "JSON document": r'\{\s*["}]|\[\s*[\[{"]',
    "Rich Text document": r"\{\\rtf",
    "mail message": r"(?is)(Received|Delivered-To|Return-Path): |[a-z-]+: .*\nMIME-Version: ",
    "message with a trust file inside it": r"(?s).*moorlog/trust/v[0-9]+;",
}


def looks_like(data: bytes) -> str | None:
    """Return the kind of file that `data` starts as, such as "receipt", or None. This checks nothing."""
    for kind, binary_pattern in _BINARY_KINDS.items():
        if re.match(binary_pattern, data, re.DOTALL):
            return kind
    text = decode_saved(data[:_OPENING_BYTES], "replace").lstrip()
    for kind, pattern in _TEXT_KINDS.items():
        if re.match(pattern, text):
            return kind
    return None


def name_wrong_kind(error: E, data: bytes, role: str, *accepted: str, path: object = None) -> E:
    """Return `error`, which is about a file that was given as the `role`, with what the file looks like instead.

    The error is returned as it is if the file is of no known kind, or of the kind `role`, or of an `accepted` one.
    Otherwise its message is replaced, since a parser's complaint would mislead and could quote a secret. Its class
    and code stay, and its details gain the cause `wrong_kind`. `path` names the file in the message.
    """
    kind = looks_like(data)
    if kind is None or kind == role or kind in accepted:
        return error
    where = "" if path is None else f"{path}: "
    error.args = (f"{where}the file given as the {role} is not a {role}; it looks like a {kind}",)
    error.details.update(cause="wrong_kind", given_as=role, looks_like=kind)
    return error
