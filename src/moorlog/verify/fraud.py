"""Fraud proofs: two heads, both signed by one log, that no single history can hold."""

import json
from typing import Annotated, Literal

import msgspec

from moorlog.errors import InputError, Misbehaviour, Unsupported, VerificationError
from moorlog.evidence.canonical import read_json
from moorlog.text import decode_saved, is_later_format
from moorlog.tlog.head import Head, parse_head
from moorlog.tlog.merkle import Frontier, HashReader, old_root_in, verify_consistency
from moorlog.tlog.policy import Policy

FORMAT = "moorlog/fraud/v1"
FORMAT_FAMILY = "moorlog/fraud/"
# Room for two heads of the largest size with every byte escaped, or a log could pad its way out of being proven.
MAX_FRAUD_BYTES = 3 << 20
# More than fit in a file, so this refuses only a list of things that are no proofs.
_MAX_LISTED = 10_000
_MAX_TRIED_PER_LOG = 16
_EXPLANATION = (
    "What happened: the log's key signed two histories that cannot both be true. Its operator rewrote the log, "
    "showed different logs to different people, went on from an old backup, or lost control of the key.\n"
    "Your receipts: each still proves that the log signed for its entry, but others may hold a history without it. "
    "Rely only on those that a quorum of witnesses you trust has cosigned.\n"
    "What to do: keep this file and your receipts, stop writing to the log, and give the file to its witnesses "
    "(POST /v1/fraud) and to everyone who relies on it."
)


class FraudFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An accusation. `proof` shows that the larger tree, cut to the smaller one's size, has `prefix_root`."""

    format: Literal["moorlog/fraud/v1"]
    origin: str
    smaller: str
    larger: str
    prefix_root: bytes
    proof: Annotated[list[bytes], msgspec.Meta(max_length=64)]


class Fraud:
    """Proof that a log showed two histories. Making one is checking it. `bytes(fraud)` is the file."""

    def __init__(self, file: FraudFile, policy: Policy) -> None:
        """Raise `VerificationError` unless the file proves a split view by a log of the policy."""
        smaller = Head(file.smaller.encode(), policy)
        larger = Head(file.larger.encode(), policy)
        if not file.origin == smaller.origin == larger.origin:
            raise VerificationError("its heads are not both of the log that it names")
        if smaller.size == 0:
            raise VerificationError("a head of size 0 holds no history")
        # The larger tree starts with the tree of `prefix_root` (RFC 9162, section 2.1.4.2).
        verify_consistency(smaller.size, file.prefix_root, larger.size, larger.root, file.proof)
        if file.prefix_root == smaller.root:
            raise VerificationError("its heads agree")

        self.smaller = smaller
        self.larger = larger
        self.origin = file.origin
        # Others' signatures add nothing to the proof, and could add much to its size.
        self.file = msgspec.structs.replace(
            file, smaller=smaller.signed_note.decode(), larger=larger.signed_note.decode()
        )

    @classmethod
    def open(cls, data: bytes, policy: Policy) -> "Fraud":
        """Return the first proof that `open_all` finds, or raise as it does."""
        return cls.open_all(data, policy)[0]

    @classmethod
    def open_all(cls, data: bytes, policy: Policy) -> list["Fraud"]:
        """Judge each proof in a file, which holds one or a list. Return the first that holds against each log.

        If none holds, that is no finding against any log, so this raises `InputError`. Its cause is `wrong_policy`
        if the policy lacks the key to judge one of them. It is `Unsupported` if one is of a later format.
        """
        try:
            items = _read_items(data)
        except InputError as error:
            raise _false_accusation([error]) from error
        proven: dict[str, Fraud] = {}
        failures: list[Exception] = []
        for item in items:
            try:
                file = _as_file(item)
                if file.origin not in proven:
                    _check_policy_can_judge(file, policy)
                    proven[file.origin] = cls(file, policy)
            except (msgspec.ValidationError, InputError, VerificationError) as error:
                failures.append(error.with_traceback(None))
        if not proven:
            raise _false_accusation(failures) from failures[0]
        return list(proven.values())

    @property
    def finding(self) -> str:
        """What the log did, in one sentence."""
        if self.smaller.size == self.larger.size:
            heads = f"two different trees of size {self.smaller.size}"
        else:
            heads = (
                f"a tree of size {self.smaller.size}, and one of size {self.larger.size} that does not start with it"
            )
        return f"the log {self.origin!r} has shown a split view: it signed {heads}"

    def error(self) -> Misbehaviour:
        """Return the error that reports this split view. Its details hold the proof."""
        error = Misbehaviour(self.finding, "split_view")
        error.details = {"fraud": self.file}
        return error

    def __bytes__(self) -> bytes:
        text = json.dumps(msgspec.to_builtins(self.file), indent=2, ensure_ascii=False)
        return f"{text}\n".encode()


class _WrongPolicy(InputError):
    """A proof's heads are signed by no key that the policy has for its log."""


def split_views(frauds: list[Fraud]) -> Misbehaviour:
    """Return the error that reports and explains these proofs. Its details hold the first, and all of them."""
    lines = [fraud.finding for fraud in frauds]
    error = Misbehaviour("\n".join([*lines, _EXPLANATION]), "split_view")
    error.details = {"fraud": frauds[0].file, "frauds": [fraud.file for fraud in frauds]}
    return error


def find_proof(files: list[FraudFile], origin: str, policy: Policy) -> Fraud | None:
    """Return the first proof in a witness's list that holds against a log, or None if none is about that log.

    Raise `VerificationError` if some are, and none of them holds. An honest witness lists one for each log, so only
    the first few are tried, and a long list of false ones cannot cost many signature checks.
    """
    about_log = [file for file in files if file.origin == origin]
    failure = None
    for file in about_log[:_MAX_TRIED_PER_LOG]:
        try:
            return Fraud(file, policy)
        except (InputError, VerificationError) as error:
            failure = error
    if failure is not None:
        raise VerificationError(f"its proof against {origin!r} proves nothing: {failure}") from failure
    return None


def _read_items(data: bytes) -> list[object]:
    """Return the one JSON value of a file, or the items of its list. Raise `InputError` if it has none."""
    if len(data) > MAX_FRAUD_BYTES:
        raise InputError(f"it is over the limit of {MAX_FRAUD_BYTES:,} bytes")
    document = read_json(decode_saved(data))
    if not isinstance(document, list):
        return [document]
    if not document:
        raise InputError("its list is empty")
    if len(document) > _MAX_LISTED:
        raise InputError(f"its list is over the limit of {_MAX_LISTED:,} proofs")
    return document


def _as_file(item: object) -> FraudFile:
    if isinstance(item, dict) and is_later_format(item.get("format"), FORMAT):
        raise Unsupported(f"the fraud proof has the format {item['format']}, and may be true or false; upgrade moorlog")
    file = msgspec.convert(item, FraudFile)
    if msgspec.to_builtins(file) != item:
        raise InputError("its hashes are not in canonical base64")
    return file


def _check_policy_can_judge(file: FraudFile, policy: Policy) -> None:
    """Raise `_WrongPolicy` if a head of the accused log names no key that the policy has for that log."""
    keys = policy.log_keys(file.origin)
    for note in (file.smaller, file.larger):
        state, signatures = parse_head(note.encode())
        is_known = any(signature.names(key) for signature in signatures for key in keys)
        if state.origin != file.origin or is_known:
            continue
        advice = "give that log's policy"
        if not keys and any(signature.names(log.key) for signature in signatures for log in policy.logs):
            advice = "a policy trusts a key only for the origin that is the key's name, so ask a witness of that log"
        raise _WrongPolicy(
            f"the policy lacks the key of the log {file.origin!r} that signed its heads. "
            f"It may be true or false; {advice}"
        )


def _false_accusation(failures: list[Exception]) -> InputError:
    """Return the error for a file in which no proof holds, given why each one does not."""
    for failure in failures:
        if isinstance(failure, Unsupported):
            return Unsupported(str(failure))
        if isinstance(failure, _WrongPolicy):
            error = InputError(f"the fraud proof cannot be checked: {failure}", "false_accusation")
            error.details["cause"] = "wrong_policy"
            return error
    return InputError(f"the file proves nothing against any log: {failures[0]}", "false_accusation")


def compare(one: Head, other: Head, hashes: HashReader | None) -> Fraud | None:
    """Return None if one head extends the other, or else the proof that it does not.

    `hashes` are the larger tree's, and are not needed at equal sizes. If they are missing or of another tree, this
    raises `VerificationError`, which decides nothing.
    """
    smaller, larger = sorted((one, other), key=lambda head: head.size)
    if smaller.size == 0:
        return None
    if smaller.size == larger.size:
        return _conflict(smaller, larger, larger.root, [])
    if hashes is None:
        raise VerificationError("there is nowhere to get the tree's hashes from")
    prefix_root = Frontier.read(hashes, smaller.size).root
    proof = Frontier.read(hashes, larger.size).prove_consistency(hashes, smaller.size)
    try:
        return _conflict(smaller, larger, prefix_root, proof)
    except VerificationError as error:
        raise VerificationError(f"the log's tiles are not those of its head of size {larger.size}") from error


def exposed_by(smaller: Head, larger: Head, proof: list[bytes]) -> Fraud | None:
    """Return the fraud that a failed consistency proof shows, or None if it shows none.

    Such a proof may be a sound one from another tree of the smaller size. Then the two heads conflict.
    """
    if not 0 < smaller.size < larger.size:
        return None
    try:
        prefix_root = old_root_in(smaller.size, larger.size, proof)
        return _conflict(smaller, larger, prefix_root, proof)
    except VerificationError:
        return None


def _conflict(smaller: Head, larger: Head, prefix_root: bytes, proof: list[bytes]) -> Fraud | None:
    """Return the fraud proof if `prefix_root` is not the smaller head's root, or else None.

    Raise `VerificationError` unless `proof` shows that the larger tree starts with the tree of `prefix_root`.
    """
    verify_consistency(smaller.size, prefix_root, larger.size, larger.root, proof)
    if prefix_root == smaller.root:
        return None
    file = FraudFile(
        format="moorlog/fraud/v1",
        origin=smaller.origin,
        smaller=smaller.signed_note.decode(),
        larger=larger.signed_note.decode(),
        prefix_root=prefix_root,
        proof=proof,
    )
    return Fraud(file, smaller.policy)
