"""The `.history` file format."""

from typing import Literal

import msgspec

from moorlog.evidence.fields import check_id
from moorlog.verify import msgpack_file
from moorlog.verify.msgpack_file import Index, Leaf

FORMAT = "moorlog/history/v1"
# How the name of this version, and of every later one, starts.
FORMAT_FAMILY = "moorlog/history/"
MAX_HISTORY_BYTES = 1 << 28

Scope = Literal["whole", "latest", "inputs"]


class HistoryFile(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A history's parts, none of them checked yet."""

    format: str
    run: str
    scope: Scope
    head: bytes
    # The grant chain, the run, its ancestry and any inputs, and the seal, each with its index, in the log's order.
    entries: list[tuple[Index, Leaf]]
    hashes: bytes
    run_proof: bytes
    grants_proof: bytes

    @classmethod
    def parse(cls, data: bytes) -> "HistoryFile":
        """Return the parts of a file. Raise `InputError` if it is malformed, or `Unsupported` for another version."""
        file = msgpack_file.decode(data, cls, FORMAT, MAX_HISTORY_BYTES)
        check_id(file.run, "its run id")
        return file

    def __bytes__(self) -> bytes:
        return msgpack_file.encode(self)


def is_history(data: bytes) -> bool:
    """Return whether a file starts as a history of any version does."""
    return msgpack_file.is_of_family(data, FORMAT_FAMILY)
