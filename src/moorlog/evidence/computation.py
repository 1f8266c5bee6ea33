"""Turning what a writer says about a checkpoint into its `computation`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypedDict, TypeVar

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.digest import JSON_FORMAT, Digest, State, check_state, digest_state
from moorlog.evidence.entry import Entry
from moorlog.evidence.fields import is_hash
from moorlog.evidence.models import Address, Checkpoint, Code, Commitment, Computation, Labels, Read
from moorlog.evidence.provenance import inherit, labels_of, used_ids
from moorlog.evidence.rules import Tip

T = TypeVar("T")
# Returns the entry with this id, or None if it cannot be had.
Find = Callable[[str], Entry | None]


class HasEntry(Protocol):
    """Anything that holds an entry, such as a receipt."""

    @property
    def entry(self) -> Entry:
        """The entry that it holds."""


class Provenance(TypedDict, total=False):
    """The keyword arguments with which a writer says how a checkpoint was made. All are optional.

    Attributes:
        code: The code that ran.
        inputs: The checkpoints that it used: entry ids, entries, or things that hold one, such as receipts.
        private: By name, a private input and its secret salt. Only a salted digest goes into the log.
        reads: What it read, as `Log.read` returns it.
        writes: What it wrote.
        fresh: Has the log refuse the checkpoint if one of its reads is stale already.
        confidentiality: Confidentiality labels to add to the inherited ones.
        declassify: Confidentiality labels to remove from the inherited ones.
        endorse: Integrity labels to vouch for.
        policy: The policy that it ran under: a digest as `algorithm:hex`, or a state to digest.
        attestation: An attestation, in either of those forms.
    """

    code: Code | None
    inputs: Iterable[str | Entry | HasEntry]
    private: Mapping[str, tuple[State, bytes]] | None
    reads: Iterable[Read]
    writes: Iterable[Address]
    fresh: bool
    confidentiality: Iterable[str]
    declassify: Iterable[str]
    endorse: Iterable[str]
    policy: State
    attestation: State


def make_computation(
    said: Provenance, tip: Tip | None, source: Entry | None, find: Find | None
) -> Computation | UnsetType:
    """Return the computation of the checkpoint that follows `tip`, or UNSET if there is nothing to record.

    `said` is what the writer says of it, and `source` is the checkpoint that a fork starts from. Its labels are
    inherited from all its parents; `find` gives those that are named only by id.
    Raises `TypeError` for an unknown key in `said`, and `InputError` for a bad value.
    """
    unknown = said.keys() - Provenance.__annotations__.keys()
    if unknown:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not isinstance(said.get("code"), Code | None):
        raise InputError("code must be a moorlog.Code")
    inputs = dict(_id_and_entry(given) for given in _listed(said.get("inputs"), object, "inputs"))
    fields: dict[str, Any] = {
        "attestation": optional_digest(said.get("attestation")),
        "code": said.get("code") or UNSET,
        "commitments": _commitments(said.get("private") or {}),
        "fresh": bool(said.get("fresh")),
        "inputs": tuple(inputs),
        "policy": optional_digest(said.get("policy")),
        "reads": _without_repeats(_listed(said.get("reads"), Read, "reads")),
        "writes": _without_repeats(_listed(said.get("writes"), Address, "writes")),
    }
    unlabelled = Computation(**fields) if any(fields.values()) else UNSET

    parent_labels: list[Labels | None] = []
    if tip is not None:
        parent_labels.append(tip.labels)
    elif source is not None:
        parent_labels.append(labels_of(source.checkpoint))
    if unlabelled is not UNSET:
        for entry_id in used_ids(unlabelled):
            parent_labels.append(_input_labels(entry_id, inputs.get(entry_id), find))

    confidentiality, integrity = inherit(parent_labels)
    labels = _own_labels(said, confidentiality, integrity)
    if labels is None:
        return unlabelled
    return Computation(**fields, labels=labels)


def named_by_id(said: Provenance) -> list[str]:
    """Return the entry ids that `make_computation` will want to find, each once.

    This changes `said`: its inputs and reads become lists, so that an iterator is not used up.
    """
    inputs = _listed(said.get("inputs"), object, "inputs")
    reads = _listed(said.get("reads"), Read, "reads")
    said["inputs"] = inputs  # type: ignore[typeddict-item]  # `make_computation` checks each item.
    said["reads"] = reads
    entry_ids = [given for given in inputs if isinstance(given, str)]
    for read in reads:
        entry_ids.extend(read.saw)
    return list(dict.fromkeys(entry_ids))


def open_commitment(checkpoint: Entry | HasEntry, name: str, value: State, salt: bytes) -> None:
    """Raise `VerificationError` unless the checkpoint committed to this private input under this name.

    Raises `InputError` if an argument is of the wrong type.
    """
    entry = getattr(checkpoint, "entry", checkpoint)
    if not isinstance(entry, Entry):
        raise InputError("give the checkpoint as its entry or receipt; Receipt.open(data, policy) reads a saved one")
    body = entry.checkpoint
    commitment = _find_commitment(body, name)
    if isinstance(value, Digest) or not isinstance(salt, bytes):
        raise InputError("a commitment opens to the input itself and its salt, as bytes")

    # A commitment opens exactly as a state does, so it takes the state's place in a copy of the checkpoint.
    evidence = replace(body.evidence, state_digest=commitment.digest)
    stand_in = replace(body, evidence=evidence, state_format=commitment.format)
    try:
        check_state(stand_in, value, salt)
    except VerificationError:
        if commitment.format == JSON_FORMAT:
            needed = "the same data as strict JSON, with no comments or fences"
        else:
            needed = "the very same bytes"
        # The cause is dropped, because it shows a digest of the private value that was tried.
        raise VerificationError(
            f"that value and salt are not what {evidence.checkpoint_id!r} committed to as {name!r}, "
            f"which takes {needed}",
            "input_mismatch",
        ) from None


def _find_commitment(body: Checkpoint, name: str) -> Commitment:
    """Return the checkpoint's commitment with this name. Raises `VerificationError` if it has none."""
    commitments = body.computation.commitments if body.computation else ()
    for commitment in commitments:
        if commitment.name == name:
            return commitment
    names = sorted(commitment.name for commitment in commitments)
    raise VerificationError(
        f"{body.evidence.checkpoint_id!r} has no commitment named {name!r}; it has {names or 'none'}",
        "no_commitment",
    )


def label_set(labels: Iterable[str] | None, what: str) -> tuple[str, ...]:
    """Return the labels as an entry holds them: sorted, and each once. `what` names the argument in errors."""
    return tuple(sorted(set(_listed(labels, str, what))))


def _input_labels(entry_id: str, entry: Entry | None, find: Find | None) -> Labels | None:
    """Return the labels of an input. `entry` is None if the writer gave only its id."""
    if entry is None and find is not None:
        entry = find(entry_id)
    # An input that cannot be had counts as having no labels. If it does restrict, the log refuses the checkpoint.
    if entry is None or entry.kind != "checkpoint":
        return None
    return labels_of(entry.checkpoint)


def _own_labels(said: Provenance, inherited_confidentiality: set[str], inherited_integrity: set[str]) -> Labels | None:
    """Return the inherited labels with the writer's changes, or None if that leaves nothing to record."""
    added = label_set(said.get("confidentiality"), "confidentiality")
    declassified = label_set(said.get("declassify"), "declassify")
    endorsed = label_set(said.get("endorse"), "endorse")
    confidentiality = inherited_confidentiality.difference(declassified).union(added)
    integrity = inherited_integrity.union(endorsed)
    if not confidentiality and not integrity and not declassified:
        return None
    return Labels(
        confidentiality=tuple(sorted(confidentiality)),
        declassified=declassified,
        endorsed=endorsed,
        integrity=tuple(sorted(integrity)),
    )


def _without_repeats(items: list[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def _listed(items: object, kind: type[T], what: str) -> list[T]:
    """Return an argument's items, or none for None. Raises `InputError` unless it is a collection of `kind`."""
    if items is None:
        return []
    # These can be iterated over, but whoever passes one means a single item.
    is_single_item = isinstance(items, str | bytes | Mapping) or hasattr(items, "entry")
    if is_single_item or not isinstance(items, Iterable):
        raise InputError(f"{what} takes a list, even of one")
    listed = list(items)
    for item in listed:
        if not isinstance(item, kind):
            raise InputError(f"each of {what} must be of type {kind.__name__}, not {type(item).__name__}")
    return listed


def _id_and_entry(given: object) -> tuple[str, Entry | None]:
    """Return an input's entry id, and its entry if that was given too. Raises `InputError` if it is no input."""
    if isinstance(given, str):
        if not is_hash(given):
            raise InputError(
                f"the input {given[:200]!r} is not an entry id; for a checkpoint's id, give log.receipt(id)"
            )
        return given, None
    entry = getattr(given, "entry", given)
    if not isinstance(entry, Entry):
        raise InputError(f"an input is an entry id, an entry or a receipt, not {type(given).__name__}")
    return entry.id, entry


def optional_digest(given: State) -> str | UnsetType:
    """Return `algorithm:hex` for a state. A string is taken to be that already, and None gives UNSET."""
    if given is None:
        return UNSET
    if isinstance(given, str):
        return given
    return digest_state(given).value


def _commitments(private: Mapping[str, tuple[State, bytes]]) -> tuple[Commitment, ...]:
    """Return a commitment to each private input. Raises `InputError` unless each is a value and its salt."""
    if not isinstance(private, Mapping) or not all(_is_value_and_salt(pair) for pair in private.values()):
        raise InputError("private maps each name to a value and its salt: {name: (value, secrets.token_bytes(32))}")
    commitments = []
    for name, (value, salt) in private.items():
        digest = digest_state(value, salt)
        commitments.append(Commitment(digest=digest.value, format=digest.format or UNSET, name=name))
    return tuple(commitments)


def _is_value_and_salt(pair: object) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and pair[1] is not None
