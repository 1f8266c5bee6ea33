"""The bodies of entries: `Checkpoint`, `Genesis`, `Grant`, `Index` and `Seal`, and the parts of a checkpoint.

Fields are declared in sorted order (RFC 8785, section 3.2.3), and a field at its default is left out, so that
msgspec's encoding of a body is already canonical. Renaming or reordering a field changes what is signed.

msgspec checks a field's type and `Meta` only when it decodes. `__post_init__` runs for decoded and constructed
bodies alike, and raises `InputError` for what the types cannot state.

The classes' docstrings, up to their attributes, are also the descriptions in schemas/.
"""

from typing import Annotated, ClassVar, Literal, final

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import astuple

from moorlog.errors import InputError
from moorlog.evidence import fields
from moorlog.evidence.fields import (
    DIGEST,
    MAX_ID_BYTES,
    MAX_ITEMS,
    MAX_PATH_SEGMENTS,
    MAX_TIME_MS,
    SALTED_DIGEST,
    AnyDigest,
    Count,
    Hash,
    Id,
    LabelSet,
    SaltedDigest,
    Segments,
    SourceId,
    check_digest,
    check_hash,
    check_id,
    check_labels,
    check_set,
    nonempty_set,
)
from moorlog.tlog.keys import Algorithm, PublicKey, check_name

AEP_VERSION = "aep/v0.1"
ID_PREFIX = "checkpoint:"

# Programs written for 0.1.0 may import these from here.
MAX_LABELS = fields.MAX_LABELS
MAX_SAFE_INTEGER = fields.MAX_SAFE_INTEGER
Label = fields.Label
is_hash = fields.is_hash

Status = Literal["completed", "failed", "cancelled"]
ForkReason = Literal["retry", "branch", "rollback", "experiment", "recovery", "other"]
Access = Literal["READ", "WRITE", "OWNER", "NONE"]


def _check_address(address: "Address | Read") -> None:
    """Raise `InputError` unless the id, type and path are well formed and within their limits."""
    check_id(address.id, "an address's id")
    if address.type is not UNSET:
        check_id(address.type, "an address's type")
    path = address.path
    if not isinstance(path, tuple) or not all(isinstance(segment, str) for segment in path):
        raise InputError('a path is a tuple of strings, such as ("users", "0")')
    if len(path) > MAX_PATH_SEGMENTS:
        raise InputError(f"a path is over the limit of {MAX_PATH_SEGMENTS} segments; name one of its parents")
    for segment in path:
        # A segment may be empty, as a JSON object's key may.
        if segment != "":
            check_id(segment, "a path's segment")


def entry_key(vkey: str) -> PublicKey:
    """Return the key that a genesis or grant entry names.

    Raises `InputError` unless `vkey` is a plain Ed25519 key, spelled exactly as `str(key)` spells it.
    """
    key = PublicKey.parse(vkey)
    if key.algorithm is not Algorithm.ED25519:
        raise InputError(f"{key.label!r} cannot sign entries, which take a plain Ed25519 key")
    if str(key) != vkey:
        raise InputError(f"the id of the key {key.name!r} must be in lower case")
    return key


class _Model(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True, gc=False):
    pass


class RecordSignature(_Model, frozen=True):
    """A signature that an AEP record carries itself.

    Attributes:
        alg: The signature's algorithm.
        key_id: The id of the key that made it.
        sig: The signature, as text.
    """

    alg: str
    key_id: str
    sig: str


class Evidence(_Model, frozen=True, kw_only=True):
    """An AEP CheckpointEvidence record: a run had this state at this time.

    Attributes:
        checkpoint_id: The checkpoint's id, by default `checkpoint:{run}:{n}`.
        created_at_ms: When it was made, by its writer's word, in milliseconds of POSIX time.
        fork_of: The id of the checkpoint that its run forked. Null and absent mean the same, but AEP signs them
            differently, so both are kept.
        parent_run_id: The id of the run that it belongs to.
        schema_version: The version of AEP, such as `aep/v0.1`.
        signature: The record's own signature, which is not the entry's.
        state_digest: The state's digest, as `algorithm:hex`.
        trace_id: The id of the trace in which it was made.
    """

    checkpoint_id: Id
    created_at_ms: Annotated[int, Meta(ge=0, le=MAX_TIME_MS)] | Annotated[float, Meta(ge=0, le=MAX_TIME_MS)]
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
            # It may be a checkpoint's id with one more prefix before it.
            check_id(self.fork_of, "fork_of", MAX_ID_BYTES + len(ID_PREFIX))
        if not DIGEST.fullmatch(self.state_digest):
            raise InputError(f"state_digest must be algorithm:hex, not {self.state_digest[:80]!r}")


class Fork(_Model, frozen=True, kw_only=True):
    """Where a run branched from.

    Attributes:
        reason: Why the run branched.
        source: The entry id of the checkpoint that it forked.
    """

    reason: ForkReason | UnsetType = UNSET
    source: Hash

    def __post_init__(self) -> None:
        check_hash(self.source, "fork.source")


class Code(_Model, frozen=True):
    """The code that ran: its digest, and the name and version of the part that was called.

    Attributes:
        digest: The code's digest, as `algorithm:hex`.
        handler: The name of the part that was called.
        version: The code's version.
    """

    digest: AnyDigest
    handler: Id | UnsetType = UNSET
    version: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        check_digest(self.digest, "the code's digest")
        if self.handler is not UNSET:
            check_id(self.handler, "the code's handler")
        if self.version is not UNSET:
            check_id(self.version, "the code's version")


class Commitment(_Model, frozen=True, kw_only=True):
    """A private input, as its salted digest. `format` is as a checkpoint's `state_format`.

    Attributes:
        digest: The input's salted digest, as `hmac-sha256:hex`. `open_commitment` checks a value against it.
        format: How the input became the bytes that were digested.
        name: The input's name, which no other commitment of the checkpoint has.
    """

    digest: SaltedDigest
    format: Id | UnsetType = UNSET
    name: Id

    def __post_init__(self) -> None:
        check_id(self.name, "a commitment's name")
        if self.format is not UNSET:
            check_id(self.format, "a commitment's format")
        if not isinstance(self.digest, str) or not SALTED_DIGEST.fullmatch(self.digest):
            raise InputError("a commitment's digest must be hmac-sha256: and 64 lower-case hex digits")


class Address(_Model, frozen=True):
    """A place in the agents' data: a document's `id` and `type`, and a `path` into it. No path is all of it.

    Attributes:
        id: The document's id.
        path: The keys that lead into it, such as `("users", "0")`.
        type: The document's type.
    """

    id: Id
    path: Segments = ()
    type: Id | UnsetType = UNSET

    def __post_init__(self) -> None:
        _check_address(self)


class Read(_Model, frozen=True):
    """An address that was read. `saw` has the entry id of each checkpoint whose write it saw there.

    Attributes:
        id: The document's id, as in an `Address`.
        path: The keys that lead into it.
        saw: The entry ids of the checkpoints whose writes it saw. `Log.read` fills them in.
        type: The document's type.
    """

    id: Id
    path: Segments = ()
    saw: Annotated[tuple[Hash, ...], nonempty_set(MAX_ITEMS)] = ()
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
        check_set(self.saw, "writes that a read saw", MAX_ITEMS)


class Labels(_Model, frozen=True):
    """A checkpoint's labels, the inherited ones too, and those that it removes or vouches for on purpose.

    Attributes:
        confidentiality: The labels that restrict who may take in its data.
        declassified: The confidentiality labels that it removes.
        endorsed: The integrity labels that it adds.
        integrity: The labels that vouch for its data.
    """

    confidentiality: LabelSet = ()
    declassified: LabelSet = ()
    endorsed: LabelSet = ()
    integrity: LabelSet = ()

    def __post_init__(self) -> None:
        check_labels(self.confidentiality, "confidentiality")
        check_labels(self.declassified, "declassified")
        check_labels(self.endorsed, "endorsed")
        check_labels(self.integrity, "integrity")
        if not any(astuple(self)):
            raise InputError("empty labels are left out")
        if not set(self.declassified).isdisjoint(self.confidentiality):
            raise InputError("a label cannot be both declassified and in confidentiality")
        if not set(self.endorsed).issubset(self.integrity):
            raise InputError("an endorsed label must be in integrity")


class Computation(_Model, frozen=True, kw_only=True):
    """What a checkpoint was made from, by its writer's word.

    Attributes:
        attestation: The digest of an attestation, such as an enclave's quote.
        code: The code that ran.
        commitments: Its private inputs, and its step's record, as salted digests.
        fresh: Whether the log was to refuse it if one of its reads was stale already.
        inputs: The entry ids of the checkpoints that it used.
        labels: Its confidentiality and integrity labels.
        policy: The digest of the policy that it ran under.
        reads: What it read, and whose writes it saw.
        writes: What it wrote.
    """

    attestation: AnyDigest | UnsetType = UNSET
    code: Code | UnsetType = UNSET
    commitments: Annotated[tuple[Commitment, ...], nonempty_set(MAX_ITEMS)] = ()
    fresh: Annotated[bool, Meta(extra_json_schema={"const": True})] = False
    inputs: Annotated[tuple[Hash, ...], nonempty_set(MAX_ITEMS)] = ()
    labels: Labels | UnsetType = UNSET
    policy: AnyDigest | UnsetType = UNSET
    reads: Annotated[tuple[Read, ...], nonempty_set(MAX_ITEMS)] = ()
    writes: Annotated[tuple[Address, ...], nonempty_set(MAX_ITEMS)] = ()

    def __post_init__(self) -> None:
        if self.attestation is not UNSET:
            check_digest(self.attestation, "attestation")
        if self.policy is not UNSET:
            check_digest(self.policy, "policy")
        for entry_id in self.inputs:
            check_hash(entry_id, "an input's entry id")
        check_set(self.inputs, "inputs", MAX_ITEMS)
        commitment_names = tuple(commitment.name for commitment in self.commitments)
        check_set(commitment_names, "commitments", MAX_ITEMS)
        check_set(self.reads, "reads", MAX_ITEMS)
        check_set(self.writes, "writes", MAX_ITEMS)
        if self.fresh and not self.reads:
            raise InputError("fresh demands that reads are current, so it takes at least one read")
        if not any(astuple(self)):
            raise InputError("an empty computation is left out")


class Checkpoint(_Model, frozen=True, kw_only=True):
    """One checkpoint of a run.

    Attributes:
        beacon: The hash of a witnessed head that the writer had seen, which shows that the entry is no older than that.
        computation: What it was made from.
        evidence: Its id, its run, its time and its state's digest.
        fork: On a fork's first checkpoint, where the run branched from.
        origin: The log that it is meant for.
        previous: The entry id of the checkpoint before it in its run.
        sequence: Its place in its run, from 1.
        state_format: How the state became the bytes that were digested.
        status: How the run ended. Any status closes the run.
        writer: The name of the key that signs it.
    """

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
    """Leaf 0: names the log and its first owner.

    Attributes:
        key: The owner's public key, as a vkey.
        origin: The log's name.
        writer: The name of the owner's key, which signs this entry.
    """

    KIND: ClassVar = "moorlog/genesis/v1"

    key: str
    origin: str
    writer: str

    def __post_init__(self) -> None:
        if entry_key(self.key).name != self.writer:
            raise InputError("a genesis entry's writer must be the name of its key")


class Grant(_Model, frozen=True, kw_only=True):
    """Replaces whatever key and access `name` had. NONE revokes, and carries no key.

    Attributes:
        access: What the name may do from now on.
        clearance: The labels that its checkpoints may take in from other runs.
        declassify: The confidentiality labels that its checkpoints may remove.
        endorse: The integrity labels that its checkpoints may vouch for.
        key: The name's public key, as a vkey.
        name: The name that the grant is about.
        origin: The log that it is meant for.
        prefix: Limits READ or WRITE to the runs whose ids start with it.
        previous: The entry id of the grant before it, or of the genesis entry.
        writer: The name of the owner that signs it.
    """

    KIND: ClassVar = "moorlog/grant/v1"

    access: Access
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

        revokes = self.access == "NONE"
        has_key = self.key is not UNSET
        if (revokes and has_key) or (not revokes and not has_key):
            raise InputError("a grant has a key unless its access is NONE")
        if self.key is not UNSET and entry_key(self.key).name != self.name:
            raise InputError("a grant's name must be the name of its key")

        if self.prefix is not UNSET:
            check_id(self.prefix, "prefix")
            if self.access not in ("READ", "WRITE"):
                raise InputError("only READ and WRITE can be limited to a prefix")

        check_labels(self.clearance, "clearance")
        check_labels(self.declassify, "declassify")
        check_labels(self.endorse, "endorse")
        has_label_rights = any((self.clearance, self.declassify, self.endorse))
        if has_label_rights and self.access in ("READ", "NONE"):
            raise InputError("rights over labels go with WRITE or OWNER")


@final
class Seal(_Model, frozen=True):
    """The log's commitment to the tip of every chain, over all entries before this one.

    Attributes:
        index: Its own place in the log.
        origin: The log's name.
        root: The root of the map of tips, in hex.
    """

    KIND: ClassVar = "moorlog/seal/v1"

    index: Count
    origin: str
    root: Hash

    def __post_init__(self) -> None:
        check_hash(self.root, "root")


@final
class Index(_Model, frozen=True):
    """The log's commitment to each group's runs and each run's branches, over all entries before this one.

    Attributes:
        index: Its own place in the log.
        origin: The log's name.
        root: The root of the map of lists, in hex.
    """

    KIND: ClassVar = "moorlog/index/v1"

    index: Count
    origin: str
    root: Hash

    def __post_init__(self) -> None:
        check_hash(self.root, "root")


# The kinds that only the log itself makes. They have no writer and no signature.
Unsigned = Index | Seal
Body = Checkpoint | Genesis | Grant | Index | Seal
BODIES: tuple[type[Body], ...] = (Checkpoint, Genesis, Grant, Index, Seal)
