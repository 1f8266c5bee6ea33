"""Which indexes and ids a log could hold. The server is not asked about any others."""

from moorlog.evidence.fields import MAX_ID_BYTES
from moorlog.protocol.backend import LAST_INDEX


def is_index(number: int) -> bool:
    return 0 <= number <= LAST_INDEX


def is_id(text: str) -> bool:
    """Whether a log could hold this id. One that it could not is not found, as in a directory."""
    try:
        return 0 < len(text.encode()) <= MAX_ID_BYTES
    except UnicodeEncodeError:
        return False
