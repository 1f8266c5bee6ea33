"""What becomes of each entry that is submitted to a log."""

import msgspec

from moorlog.errors import InputError, Refused
from moorlog.evidence.entry import Entry
from moorlog.verify.receipt import Receipt


class Accepted(msgspec.Struct, gc=False):
    """An entry that is durably in the log. `duplicate` means that it was there already.

    Attributes:
        index: Its place in the log, from 0.
        entry_id: Its id.
        duplicate: Whether an earlier submission had logged it.
        receipt: Its receipt, if receipts were asked for.
    """

    index: int
    entry_id: str
    duplicate: bool = False
    receipt: Receipt | None = None


Result = Accepted | Refused


def parse_leaf(leaf: bytes) -> Entry | Refused:
    """Return the entry in a submitted leaf, or its refusal, so that one malformed leaf does not fail a batch."""
    try:
        return Entry.parse(leaf)
    except InputError as error:
        return Refused(str(error), error.code)
