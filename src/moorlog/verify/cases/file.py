"""The `.case` file format."""

from typing import NamedTuple

import msgspec

from moorlog.errors import InputError
from moorlog.evidence.fields import check_id
from moorlog.evidence.records.commit import MAX_FIELDS, Disclosed
from moorlog.tlog.merkle import HASH_BYTES
from moorlog.verify import msgpack_file
from moorlog.verify.msgpack_file import Index, Leaf
from moorlog.verify.verdict import Role

FORMAT = "moorlog/case/v1"
# How the name of this version, and of every later one, starts.
FORMAT_FAMILY = "moorlog/case/"
MAX_CASE_BYTES = 1 << 28
# If the members have more branches than this in all, the file lists none of them. Any writer can branch from any
# run, and must not be able to push a case past its size that way.
MAX_LISTED_BRANCHES = 100_000


class RunProof(NamedTuple):
    """What the seal and the index say of one run."""

    run_id: str
    role: Role
    map_proof: bytes
    branches_proof: bytes
    # For a member, the entry id of each branch's first entry, joined.
    branch_ids: bytes


class EarlierHead(NamedTuple):
    """A cosigned head that dates some of the checkpoints, and the joined hashes that lead from it to the case's."""

    note: bytes
    consistency_proof: bytes


class CarriedRecord(NamedTuple):
    """The record of the checkpoint at an index. Its disclosures are joined by `~`, as in an SD-JWT."""

    entry_index: Index
    key: bytes
    top: bytes
    disclosures: bytes

    @classmethod
    def of(cls, entry_index: int, disclosed: Disclosed) -> "CarriedRecord":
        """Return a record as the file holds it."""
        return cls(entry_index, disclosed.key, disclosed.top, "~".join(disclosed.disclosures).encode())

    @property
    def disclosed(self) -> Disclosed:
        """The record, still unchecked. Opening it refuses what is not ASCII, and more than `MAX_FIELDS` pieces."""
        pieces = self.disclosures.decode("latin-1").split("~", MAX_FIELDS) if self.disclosures else []
        return Disclosed(self.key, self.top, tuple(pieces))


class CarriedQuote(NamedTuple):
    """An enclave's quote that a member's step names, and sets of collateral to judge it by, each as JSON."""

    quote: bytes
    collaterals: list[bytes]


class CaseFile(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A case's parts, none of them checked yet."""

    format: str
    group: str
    head: bytes
    # The grant chain, the runs, their ancestry, the index entry and the seal, each with its index, in the log's order.
    entries: list[tuple[Index, Leaf]]
    hashes: bytes
    grants_proof: bytes
    group_proof: bytes
    namesake_proof: bytes
    runs: list[RunProof]
    earlier_heads: list[EarlierHead]
    # The log leaves these three empty. Whoever has the record store fills them in.
    records: list[CarriedRecord] = []
    # The state of each declaration of erasure, with the index of the checkpoint that anchors it.
    erasures: list[tuple[Index, bytes]] = []
    quotes: list[CarriedQuote] = []

    @classmethod
    def parse(cls, data: bytes) -> "CaseFile":
        """Return the parts of a file. Raise `InputError` if it is malformed, or `Unsupported` for another version."""
        file = msgpack_file.decode(data, cls, FORMAT, MAX_CASE_BYTES)
        check_id(file.group, "its group")
        if not file.group.endswith(("/", "@")):
            raise InputError("its group does not end in `/` or `@`")
        return file

    def __bytes__(self) -> bytes:
        return msgpack_file.encode(self)


def is_case(data: bytes) -> bool:
    """Return whether a file starts as a case of any version does."""
    return msgpack_file.is_of_family(data, FORMAT_FAMILY)


def split_hashes(joined: bytes) -> list[bytes]:
    """Return the hashes that a value holds one after another. Raise `InputError` if the last is cut short."""
    if len(joined) % HASH_BYTES != 0:
        raise InputError(f"a list of hashes is not a multiple of {HASH_BYTES} bytes long")
    return [joined[start : start + HASH_BYTES] for start in range(0, len(joined), HASH_BYTES)]
