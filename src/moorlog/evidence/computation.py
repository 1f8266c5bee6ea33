"""Turning what a writer says about a checkpoint into its `computation`."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.digest import JSON_FORMAT, Digest, State, check_state, digest_state
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Address, Code, Commitment, Computation, Labels, Read, is_hash
from moorlog.evidence.provenance import inherit, labels_of, used_ids

if TYPE_CHECKING:
    from moorlog.evidence.rules import Tip

T = TypeVar("T")
# The entry with this id, if it can be had.
Find = Callable[[str], Entry | None]


class HasEntry(Protocol):
    @property
    def entry(self) -> Entry: ...


class Provenance(TypedDict, total=False):
    """What a writer may say of how a checkpoint was made. A digest is `algorithm:hex`, or a state to digest."""

    code: Code | None
    # Entry ids, entries, or things that hold one, such as receipts.
    inputs: Iterable[str | Entry | HasEntry]
    # By name, a private input and its secret salt.
    private: Mapping[str, tuple[State, bytes]] | None
    reads: Iterable[Read]
    writes: Iterable[Address]
    fresh: bool
    # Labels to add to the inherited ones, to remove from them, and to vouch for.
    confidentiality: Iterable[str]
    declassify: Iterable[str]
    endorse: Iterable[str]
    policy: State
    attestation: State


def make_computation(
    said: Provenance, tip: "Tip | None", source: Entry | None, find: Find | None
) -> Computation | UnsetType:
    if unknown := said.keys() - Provenance.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not isinstance(said.get("code"), Code | None):
        raise InputError("code must be a moorlog.Code")
    inputs = dict(map(_input, _listed(said.get("inputs"), object, "inputs")))
    fields: dict[str, Any] = {
        "attestation": _digest(said.get("attestation")),
        "code": said.get("code") or UNSET,
        "commitments": _commit(said.get("private") or {}),
        "fresh": bool(said.get("fresh")),
        "inputs": tuple(inputs),
        "policy": _digest(said.get("policy")),
        "reads": tuple(dict.fromkeys(_listed(said.get("reads"), Read, "reads"))),
        "writes": tuple(dict.fromkeys(_listed(said.get("writes"), Address, "writes"))),
    }
    plain = Computation(**fields) if any(fields.values()) else UNSET
    used = [inputs.get(entry_id) or (find and find(entry_id)) for entry_id in (used_ids(plain) if plain else ())]
    # One that cannot be had counts as having no labels. If it does restrict, the log refuses the checkpoint.
    parents = [tip.labels] if tip else [labels_of(source.checkpoint)] if source else []
    parents += [labels_of(it.checkpoint) if it and it.kind == "checkpoint" else None for it in used]
    labels = _labels(said, *inherit(parents))
    return Computation(**fields, labels=labels) if labels else plain


def named_by_id(said: Provenance) -> list[str]:
    """The entry ids that `make_computation` will want to find. Iterators in `said` are made lists."""
    inputs, reads = _listed(said.get("inputs"), object, "inputs"), _listed(said.get("reads"), Read, "reads")
    said.update({"inputs": inputs, "reads": reads})  # type: ignore[typeddict-item]
    named = [given for given in inputs if isinstance(given, str)] + [seen for read in reads for seen in read.saw]
    return list(dict.fromkeys(named))


def open_commitment(checkpoint: Entry | HasEntry, name: str, value: State, salt: bytes) -> None:
    """Raise `VerificationError` unless the checkpoint committed to this private input under this name."""
    entry = getattr(checkpoint, "entry", checkpoint)
    if not isinstance(entry, Entry):
        raise InputError("give the checkpoint as its entry or receipt; Receipt.open(data, policy) reads a saved one")
    body = entry.checkpoint
    commitments = {it.name: it for it in (body.computation.commitments if body.computation else ())}
    if name not in commitments:
        raise VerificationError(
            f"{body.evidence.checkpoint_id!r} has no commitment named {name!r}; it has {sorted(commitments) or 'none'}",
            "no_commitment",
        )
    if isinstance(value, Digest) or not isinstance(salt, bytes):
        raise InputError("a commitment opens to the input itself and its salt, as bytes")
    # It opens exactly as a state does.
    evidence = replace(body.evidence, state_digest=commitments[name].digest)
    try:
        check_state(replace(body, evidence=evidence, state_format=commitments[name].format), value, salt)
    except VerificationError:
        as_json = commitments[name].format == JSON_FORMAT
        raise VerificationError(
            f"that value and salt are not what {evidence.checkpoint_id!r} committed to as {name!r}, which takes "
            + ("the same data as strict JSON, with no comments or fences" if as_json else "the very same bytes"),
            "input_mismatch",
        ) from None


def label_set(labels: Iterable[str] | None, what: str) -> tuple[str, ...]:
    return tuple(sorted(set(_listed(labels, str, what))))


def _labels(said: Provenance, confidentiality: set[str], integrity: set[str]) -> Labels | None:
    added = label_set(said.get("confidentiality"), "confidentiality")
    declassified, endorsed = label_set(said.get("declassify"), "declassify"), label_set(said.get("endorse"), "endorse")
    kept, held = confidentiality.difference(declassified).union(added), integrity.union(endorsed)
    if kept or held or declassified:
        return Labels(tuple(sorted(kept)), declassified, endorsed, tuple(sorted(held)))
    return None


def _listed(items: object, kind: type[T], what: str) -> list[T]:
    if items is None:
        return []
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable) or hasattr(items, "entry"):
        raise InputError(f"{what} takes a list, even of one")
    listed = list(items)
    for item in listed:
        if not isinstance(item, kind):
            raise InputError(f"each of {what} must be of type {kind.__name__}, not {type(item).__name__}")
    return listed


def _input(given: object) -> tuple[str, Entry | None]:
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


def _digest(given: State) -> str | UnsetType:
    return UNSET if given is None else given if isinstance(given, str) else digest_state(given).value


def _commit(private: Mapping[str, tuple[State, bytes]]) -> tuple[Commitment, ...]:
    pairs = isinstance(private, Mapping) and all(isinstance(it, tuple) and len(it) == 2 for it in private.values())
    if not pairs or any(salt is None for _, salt in private.values()):
        raise InputError("private maps each name to a value and its salt: {name: (value, secrets.token_bytes(32))}")
    digests = {name: digest_state(value, salt) for name, (value, salt) in private.items()}
    return tuple(Commitment(digest=it.value, format=it.format or UNSET, name=name) for name, it in digests.items())
