"""The bodies of entries.

Fields are declared in sorted order, so that msgspec's encoding of a body is already canonical.
`__post_init__` holds the limits that a type cannot state, for decoded and constructed bodies alike.
"""

import re
from typing import Annotated, ClassVar, Literal, final

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import astuple

from moorlog.errors import InputError
from moorlog.tlog.keys import Algorithm, PublicKey, check_name

AEP_VERSION = "aep/v0.1"
MAX_ID_BYTES = 1024
MAX_SAFE_INTEGER = (1 << 53) - 1
MAX_TIME_MS = 253_402_300_799_999  # The end of the year 9999, which is as far as RFC 3339 goes.
ID_PREFIX = "checkpoint:"
MAX_ITEMS = 512  # In each list of a computation.
MAX_LABELS = 64
MAX_PATH_SEGMENTS = 16

_HASH = re.compile(r"[0-9a-f]{64}")
_DIGEST = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,63}:[0-9a-fA-F]{1,512}")
_SALTED = re.compile(r"hmac-sha256:[0-9a-f]{64}")
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,127}")


def _listing(limit: int) -> Meta:
    """A list with no item twice, which is left out when it is empty."""
    return Meta(min_length=1, max_length=limit, extra_json_schema={"uniqueItems": True})


Status = Literal["completed", "failed", "cancelled"]
ForkReason = Literal["retry", "branch", "rollback", "experiment", "recovery", "other"]
Access = Literal["READ", "WRITE", "OWNER", "NONE"]

Id = Annotated[str, Meta(min_length=1, description="At most 1,024 bytes of UTF-8")]
SourceId = Annotated[str, Meta(min_length=1, description="At most 1,035 bytes of UTF-8")]
Hash = Annotated[str, Meta(extra_json_schema={"pattern": f"^{_HASH.pattern}$"})]
Count = Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)]
AnyDigest = Annotated[str, Meta(extra_json_schema={"pattern": f"^{_DIGEST.pattern}$"})]
Label = Annotated[str, Meta(extra_json_schema={"pattern": f"^{_LABEL.pattern}$"})]
LabelSet = Annotated[tuple[Label, ...], _listing(MAX_LABELS)]
Segments = Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_PATH_SEGMENTS)]


def check_id(value: str, what: str, limit: int = MAX_ID_BYTES) -> None:
    if type(value) is str and 0 < len(value) <= limit and value.isascii():
        return
    if not isinstance(value, str) or not value:
        raise InputError(f"{what} must be a non-empty string")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise InputError(f"{what} is not valid Unicode") from None
    if size > limit:
        raise InputError(f"{what} is over the limit of {limit:,} bytes")


def is_hash(value: object) -> bool:
    return isinstance(value, str) and _HASH.fullmatch(value) is not None


def check_hash(value: str, what: str) -> None:
    if not isinstance(value, str) or not _HASH.fullmatch(value):
        raise InputError(f"{what} must be 64 lower-case hex digits")


def _check_digest(value: str, what: str) -> None:
    if not isinstance(value, str) or not _DIGEST.fullmatch(value):
        raise InputError(f"{what} must be algorithm:hex, not {str(value)[:80]!r}")


def entry_key(vkey: str) -> PublicKey:
    key = PublicKey.parse(vkey)
    if key.algorithm is not Algorithm.ED25519:
        raise InputError(f"{key.label!r} cannot sign entries, which take a plain Ed25519 key")
    if str(key) != vkey:
        raise InputError(f"the id of the key {key.name!r} must be in lower case")
    return key


class _Model(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True, gc=False):
    pass


class RecordSignature(_Model, frozen=True):
    """A signature that an AEP record carries itself."""

    alg: str
    key_id: str
    sig: str


class Evidence(_Model, frozen=True, kw_only=True):
    """An AEP CheckpointEvidence record: a run had this state at this time."""

    checkpoint_id: Id
    created_at_ms: Annotated[int, Meta(ge=0, le=MAX_TIME_MS)] | Annotated[float, Meta(ge=0, le=MAX_TIME_MS)]
    # Null and absent mean the same, but AEP signs them differently, so both are kept.
    fork_of: SourceId | UnsetType | None = UNSET
    parent_run_id: Id
    schema_version: str
    signature: RecordSignature | UnsetType = UNSET
    state_digest: AnyDigest
    trace_id: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        check_id(self.parent_run_id, "parent_run_id")
        check_id(self.checkpoint_id, "checkpoint_id")
        if self.fork_of:
            check_id(self.fork_of, "fork_of", MAX_ID_BYTES + len(ID_PREFIX))
        if not _DIGEST.fullmatch(self.state_digest):
            raise InputError(f"state_digest must be algorithm:hex, not {self.state_digest[:80]!r}")


class Fork(_Model, frozen=True, kw_only=True):
    """Where a run branched from."""

    reason: ForkReason | UnsetType = UNSET
    source: Hash

    def __post_init__(self) -> None:
        check_hash(self.source, "fork.source")


class Code(_Model, frozen=True):
    """The code that ran: its digest, and the name and version of the part that was called."""

    digest: AnyDigest
    handler: Id | UnsetType = UNSET
    version: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        _check_digest(self.digest, "the code's digest")
        for name, value in (("handler", self.handler), ("version", self.version)):
            if value is not UNSET:
                check_id(value, f"the code's {name}")


class Commitment(_Model, frozen=True, kw_only=True):
    """A private input, as its salted digest. `format` is as a checkpoint's `state_format`."""

    digest: Annotated[str, Meta(extra_json_schema={"pattern": f"^{_SALTED.pattern}$"})]
    format: Id | UnsetType = UNSET
    name: Id

    def __post_init__(self) -> None:
        check_id(self.name, "a commitment's name")
        if self.format is not UNSET:
            check_id(self.format, "a commitment's format")
        if not isinstance(self.digest, str) or not _SALTED.fullmatch(self.digest):
            raise InputError("a commitment's digest must be hmac-sha256: and 64 lower-case hex digits")


class Address(_Model, frozen=True):
    """A place in the agents' data: a document's `id` and `type`, and a `path` into it. No path is all of it."""

    id: Id
    path: Segments = ()
    type: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        _check_address(self)


class Read(_Model, frozen=True):
    """An address that was read. `saw` has the entry id of each checkpoint whose write it saw there."""

    id: Id
    path: Segments = ()
    saw: Annotated[tuple[Hash, ...], _listing(MAX_ITEMS)] = ()
    type: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        _check_address(self)
        if not isinstance(self.saw, tuple):
            raise InputError("saw is a tuple of entry ids, even of one")
        for entry_id in self.saw:
            check_hash(entry_id, "an entry id that a read saw")
        if len(self.saw) > MAX_ITEMS:
            raise InputError(
                f"a read cannot name the writes of more than {MAX_ITEMS} checkpoints; read only the parts that you "
                "need, or gather them in a run that then writes the whole",
                "too_large",
            )
        _check_list(self.saw, "writes that a read saw", MAX_ITEMS)


def _check_address(address: Address | Read) -> None:
    check_id(address.id, "an address's id")
    if address.type is not UNSET:
        check_id(address.type, "an address's type")
    if not isinstance(address.path, tuple) or not all(isinstance(segment, str) for segment in address.path):
        raise InputError('a path is a tuple of strings, such as ("users", "0")')
    if len(address.path) > MAX_PATH_SEGMENTS:
        raise InputError(f"a path is over the limit of {MAX_PATH_SEGMENTS} segments; name one of its parents")
    for segment in filter(None, address.path):
        check_id(segment, "a path's segment")


class Labels(_Model, frozen=True):
    """A checkpoint's labels, the inherited ones too, and those that it removes or vouches for on purpose."""

    confidentiality: LabelSet = ()
    declassified: LabelSet = ()
    endorsed: LabelSet = ()
    integrity: LabelSet = ()

    def __post_init__(self) -> None:
        if not _check_label_sets(self, self.__struct_fields__):
            raise InputError("empty labels are left out")
        if set(self.declassified) & set(self.confidentiality):
            raise InputError("a label cannot be both declassified and in confidentiality")
        if set(self.endorsed) - set(self.integrity):
            raise InputError("an endorsed label must be in integrity")


def _check_label_sets(holder: Struct, names: tuple[str, ...]) -> bool:
    """Return whether any of these fields holds a label."""
    for name in names:
        labels = getattr(holder, name)
        _check_list(labels, name, MAX_LABELS)
        for label in labels:
            if not isinstance(label, str) or not _LABEL.fullmatch(label):
                raise InputError(
                    f"{str(label)[:80]!r} is not a label: 1 to 128 ASCII letters, digits and _.:/@-, "
                    "starting with a letter or digit"
                )
        if list(labels) != sorted(labels):
            raise InputError(f"the labels of {name} must be sorted")
    return any(getattr(holder, name) for name in names)


def _check_list(items: tuple[object, ...], what: str, limit: int) -> None:
    if len(items) > limit:
        raise InputError(f"the list of {what} is over the limit of {limit}")
    if len(set(items)) != len(items):
        raise InputError(f"the list of {what} has an item twice")


class Computation(_Model, frozen=True, kw_only=True):
    """What a checkpoint was made from, by its writer's word."""

    attestation: AnyDigest | UnsetType = UNSET
    code: Code | UnsetType = UNSET
    commitments: Annotated[tuple[Commitment, ...], _listing(MAX_ITEMS)] = ()
    fresh: Annotated[bool, Meta(extra_json_schema={"const": True})] = False
    inputs: Annotated[tuple[Hash, ...], _listing(MAX_ITEMS)] = ()
    labels: Labels | UnsetType = UNSET
    policy: AnyDigest | UnsetType = UNSET
    reads: Annotated[tuple[Read, ...], _listing(MAX_ITEMS)] = ()
    writes: Annotated[tuple[Address, ...], _listing(MAX_ITEMS)] = ()

    def __post_init__(self) -> None:
        for name, digest in (("attestation", self.attestation), ("policy", self.policy)):
            if digest is not UNSET:
                _check_digest(digest, name)
        for entry_id in self.inputs:
            check_hash(entry_id, "an input's entry id")
        _check_list(self.inputs, "inputs", MAX_ITEMS)
        _check_list(tuple(commitment.name for commitment in self.commitments), "commitments", MAX_ITEMS)
        _check_list(self.reads, "reads", MAX_ITEMS)
        _check_list(self.writes, "writes", MAX_ITEMS)
        if self.fresh and not self.reads:
            raise InputError("fresh demands that reads are current, so it takes at least one read")
        if not any(astuple(self)):
            raise InputError("an empty computation is left out")


class Checkpoint(_Model, frozen=True, kw_only=True):
    """One checkpoint of a run."""

    KIND: ClassVar = "moorlog/checkpoint/v1"

    beacon: Hash | UnsetType = UNSET
    computation: Computation | UnsetType = UNSET
    evidence: Evidence
    fork: Fork | UnsetType = UNSET
    origin: str
    previous: Hash | UnsetType = UNSET
    sequence: Count
    state_format: Id | UnsetType = UNSET
    status: Status | UnsetType = UNSET
    writer: str

    def __post_init__(self) -> None:
        if self.state_format:
            check_id(self.state_format, "state_format")
        if self.beacon is not UNSET:
            check_hash(self.beacon, "beacon")
        if self.previous is not UNSET:
            check_hash(self.previous, "previous")


class Genesis(_Model, frozen=True):
    """Leaf 0: names the log and its first owner."""

    KIND: ClassVar = "moorlog/genesis/v1"

    key: str
    origin: str
    writer: str

    def __post_init__(self) -> None:
        if entry_key(self.key).name != self.writer:
            raise InputError("a genesis entry's writer must be the name of its key")


class Grant(_Model, frozen=True, kw_only=True):
    """Replaces whatever key and access `name` had. NONE revokes, and carries no key."""

    KIND: ClassVar = "moorlog/grant/v1"

    access: Access
    # The labels that its checkpoints may take in from other runs, remove, and vouch for.
    clearance: LabelSet = ()
    declassify: LabelSet = ()
    endorse: LabelSet = ()
    key: str | UnsetType = UNSET
    name: str
    origin: str
    prefix: Id | UnsetType = UNSET
    previous: Hash
    writer: str

    def __post_init__(self) -> None:
        check_hash(self.previous, "previous")
        check_id(self.name, "a grant's name")
        check_name(self.name)
        if (self.key is UNSET) != (self.access == "NONE"):
            raise InputError("a grant has a key unless its access is NONE")
        if self.key is not UNSET and entry_key(self.key).name != self.name:
            raise InputError("a grant's name must be the name of its key")
        if self.prefix is not UNSET:
            check_id(self.prefix, "prefix")
            if self.access not in ("READ", "WRITE"):
                raise InputError("only READ and WRITE can be limited to a prefix")
        if _check_label_sets(self, ("clearance", "declassify", "endorse")) and self.access in ("READ", "NONE"):
            raise InputError("rights over labels go with WRITE or OWNER")


@final
class Seal(_Model, frozen=True):
    """The log's commitment to the tip of every chain, over all entries before this one."""

    KIND: ClassVar = "moorlog/seal/v1"

    index: Count
    origin: str
    root: Hash

    def __post_init__(self) -> None:
        check_hash(self.root, "root")


Body = Checkpoint | Genesis | Grant | Seal
BODIES: tuple[type[Body], ...] = (Checkpoint, Genesis, Grant, Seal)
