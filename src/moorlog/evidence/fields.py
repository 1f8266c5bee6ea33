"""The kinds of value that an entry's fields hold: ids, hashes, digests and labels, with their limits and checks."""

import re
from typing import Annotated

from msgspec import Meta

from moorlog.errors import InputError

MAX_ID_BYTES = 1024
MAX_SAFE_INTEGER = (1 << 53) - 1
MAX_TIME_MS = 253_402_300_799_999  # The end of the year 9999, which is as far as RFC 3339 goes.
MAX_ITEMS = 512  # In each list of a computation.
MAX_LABELS = 64
MAX_PATH_SEGMENTS = 16

_HASH = re.compile(r"[0-9a-f]{64}")
DIGEST = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,63}:[0-9a-fA-F]{1,512}")
SALTED_DIGEST = re.compile(r"hmac-sha256:[0-9a-f]{64}")
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,127}")


def nonempty_set(limit: int) -> Meta:
    """Describe a list of at most `limit` items with none twice, which is left out when it is empty."""
    return Meta(min_length=1, max_length=limit, extra_json_schema={"uniqueItems": True})


def _matching(pattern: re.Pattern[str]) -> Meta:
    """Describe a string's pattern in the JSON Schema only. `__post_init__` enforces it, with a clearer message."""
    return Meta(extra_json_schema={"pattern": f"^{pattern.pattern}$"})


Id = Annotated[str, Meta(min_length=1, description="At most 1,024 bytes of UTF-8")]
SourceId = Annotated[str, Meta(min_length=1, description="At most 1,035 bytes of UTF-8")]
Hash = Annotated[str, _matching(_HASH)]
Count = Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)]
AnyDigest = Annotated[str, _matching(DIGEST)]
SaltedDigest = Annotated[str, _matching(SALTED_DIGEST)]
Label = Annotated[str, _matching(_LABEL)]
LabelSet = Annotated[tuple[Label, ...], nonempty_set(MAX_LABELS)]
Segments = Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_PATH_SEGMENTS)]


def check_id(value: str, what: str, limit: int = MAX_ID_BYTES) -> None:
    """Raise `InputError` unless `value` is text of 1 to `limit` bytes in UTF-8. `what` names it in the error."""
    # Nearly every id is ASCII, whose size is known without encoding it.
    if type(value) is str and value.isascii() and 0 < len(value) <= limit:
        return
    if not isinstance(value, str) or not value:
        raise InputError(f"{what} must be a non-empty string")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode") from error
    if size > limit:
        raise InputError(f"{what} is over the limit of {limit:,} bytes")


def is_hash(value: object) -> bool:
    """Return whether `value` is a SHA-256 hash in lower-case hex, as an entry id is."""
    if not isinstance(value, str) or len(value) != 64 or not value.isascii():
        return False
    # Deleting the digits must leave nothing. Nearly every entry comes this way, and `_HASH` takes three times as long.
    return not value.encode().translate(None, b"0123456789abcdef")


def check_hash(value: str, what: str) -> None:
    """Raise `InputError` unless `value` is a SHA-256 hash in lower-case hex. `what` names it in the error."""
    if not is_hash(value):
        raise InputError(f"{what} must be 64 lower-case hex digits")


def check_digest(value: str, what: str) -> None:
    """Raise `InputError` unless `value` has the form `algorithm:hex`. The algorithm need not be a known one."""
    if not isinstance(value, str) or not DIGEST.fullmatch(value):
        raise InputError(f"{what} must be algorithm:hex, not {str(value)[:80]!r}")


def check_set(items: tuple[object, ...], what: str, limit: int) -> None:
    """Raise `InputError` if there are over `limit` items, or if one appears twice."""
    if len(items) > limit:
        raise InputError(f"the list of {what} is over the limit of {limit}")
    if len(set(items)) != len(items):
        raise InputError(f"the list of {what} has an item twice")


def check_labels(labels: tuple[str, ...], what: str) -> None:
    """Raise `InputError` unless these are valid labels, sorted, and each there once."""
    check_set(labels, what, MAX_LABELS)
    for label in labels:
        if not isinstance(label, str) or not _LABEL.fullmatch(label):
            raise InputError(
                f"{str(label)[:80]!r} is not a label: 1 to 128 ASCII letters, digits and _.:/@-, "
                "starting with a letter or digit"
            )
    if list(labels) != sorted(labels):
        raise InputError(f"the labels of {what} must be sorted")
