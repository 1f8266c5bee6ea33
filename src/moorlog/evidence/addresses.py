"""When two addresses touch the same data, and how an address is written as text."""

import re

from msgspec import UNSET

from moorlog.errors import InputError
from moorlog.evidence.models import Address, Read

Place = Address | Read
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%;#="}
_PART = "(?:[^%;#=]|%25|%3[BbDd]|%23)"
_TEXT = re.compile(f"({_PART}+)(?:;({_PART}+))?(?:#(/{_PART}*))?")


def overlaps(one: Place, other: Place) -> bool:
    """Whether they are the same, or one is inside the other. Siblings do not overlap."""
    shared = min(len(one.path), len(other.path))
    return one.id == other.id and one.type == other.type and one.path[:shared] == other.path[:shared]


def replaces(newer: Place, older: Place, within: Place) -> bool:
    """Whether a write at `newer` leaves nothing of one at `older` to be seen at `within`, which both overlap."""
    deepest = max(older.path, within.path, key=len)
    return deepest[: len(newer.path)] == newer.path


def address_text(address: Place) -> str:
    """`ID;TYPE#/PATH`, where the path is a JSON Pointer, and each of %;#= within a part is percent-encoded."""
    pointer = "".join("/" + segment.replace("~", "~0").replace("/", "~1") for segment in address.path)
    parts = (("", address.id), (";", address.type), ("#", pointer))
    return "".join(mark + part.translate(_ESCAPES) for mark, part in parts if part)


def parse_address(text: str) -> Address:
    match = _TEXT.fullmatch(text)
    if not match or re.search("~(?![01])", match[3] or ""):
        raise InputError(
            f"{text[:200]!r} is not an address such as notes, notes#/users/0 or notes;text/plain#/title; "
            "within a part, write %25 %3B %23 %3D for % ; # = and, in the path, ~0 ~1 for ~ /"
        )
    name, kind, pointer = (re.sub("%(..)", lambda code: chr(int(code[1], 16)), part) for part in match.groups(""))
    path = tuple(segment.replace("~1", "/").replace("~0", "~") for segment in pointer.split("/")[1:])
    return Address(name, path, kind or UNSET)
