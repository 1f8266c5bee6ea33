"""Receipts: a proof of one entry in the format of C2SP tlog-proof, with the entry in its `extra` line."""

from msgspec.structs import replace

from moorlog.errors import Misbehaviour, Refused, VerificationError
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.models import Checkpoint, Evidence, Genesis, Unsigned
from moorlog.evidence.rules import check_alone
from moorlog.tlog.head import Head
from moorlog.tlog.merkle import leaf_hash, verify_inclusion
from moorlog.tlog.policy import Policy
from moorlog.tlog.proof import Proof
from moorlog.verify import claims, wording
from moorlog.verify.demands import Demands
from moorlog.verify.provenance import claim_provenance
from moorlog.verify.time.bounds import claim_time
from moorlog.verify.verdict import Verdict


class Receipt:
    """An entry that is proven to be under a verified head. Making one is checking that proof.

    `bytes(receipt)` is the `.tlog-proof` file.

    Attributes:
        entry: The `Entry`.
        index: Its place in the log, from 0.
        path: The hashes of its inclusion proof.
        head: The `Head` that it is proven under.
    """

    __slots__ = ("entry", "head", "index", "path")

    def __init__(self, leaf: bytes | Entry, index: int, path: list[bytes], head: Head) -> None:
        """Check that `path` proves `leaf` at `index` under `head` (RFC 9162, section 2.1.3.2).

        Raise `VerificationError` if it does not, and `Misbehaviour` if no honest log would hold that entry there.
        """
        verify_inclusion(leaf_hash(bytes(leaf)), index, head.size, path, head.root)
        # A subclass of `Entry` could say something other than its bytes do, so it is parsed again.
        if type(leaf) is Entry:
            self.entry = leaf
        else:
            self.entry = Entry.parse(bytes(leaf))
        self.index = index
        self.path = path
        self.head = head

        origin = self.entry.body.origin
        if origin != head.origin:
            raise VerificationError(f"the entry was written for the log {origin!r}, not {head.origin!r}")
        _check_place(self.entry, index)

    @classmethod
    def open(cls, data: bytes, policy: Policy) -> "Receipt":
        """Check a receipt file, and return it. Raise `VerificationError`, or `InputError` if it cannot be parsed.

        This establishes `logged` and nothing more. `moorlog.verify` also applies the quorum.
        """
        proof = Proof.parse(data)
        if proof.extra is None:
            raise VerificationError("the receipt has no extra line, where its entry belongs")
        head = claims.open_head(proof.head, policy)
        return cls(proof.extra, proof.leaf_index, proof.path, head)

    @property
    def entry_id(self) -> str:
        """The entry's id."""
        return self.entry.id

    @property
    def evidence(self) -> Evidence:
        """The checkpoint's evidence. Raises `InputError` if the entry is no checkpoint."""
        return self.entry.checkpoint.evidence

    @property
    def checkpoint_id(self) -> str:
        """The checkpoint's id. Raises `InputError` if the entry is no checkpoint."""
        return self.evidence.checkpoint_id

    @property
    def run_id(self) -> str:
        """The id of the checkpoint's run. Raises `InputError` if the entry is no checkpoint."""
        return self.evidence.parent_run_id

    def __bytes__(self) -> bytes:
        return bytes(Proof(self.entry.leaf, self.index, self.path, self.head.note))

    def __repr__(self) -> str:
        return f"<Receipt for entry {self.index} of {self.head.origin!r} at size {self.head.size}>"


def _check_place(entry: Entry, index: int) -> None:
    """Raise `Misbehaviour` if the entry and its index alone show that no honest log took it."""
    body = entry.body
    if isinstance(body, Genesis):
        in_place = index == 0
    elif isinstance(body, Unsigned):
        in_place = index != 0 and index == body.index
    else:
        in_place = index != 0
    try:
        if isinstance(body, Checkpoint):
            check_alone(body)
        if not in_place:
            raise Refused(f"this {entry.kind} cannot be at that index")
    except Refused as refusal:
        raise Misbehaviour(f"entry {index} is in the log, but breaks its rules: {refusal}", "bad_entry") from refusal


def verify_receipt(data: bytes, policy: Policy, demands: Demands) -> Verdict:
    """Check a receipt file. Return what it establishes, or raise `VerificationError`."""
    # 1. A log of the policy signed the head, and the entry is under it.
    receipt = Receipt.open(data, policy)
    head = receipt.head
    logged = LoggedEntry(receipt.index, receipt.entry)
    verdict = Verdict(kind="receipt", origin=head.origin, size=head.size)
    verdict.established["logged"] = f"entry {receipt.index} of {head.size} in {head.origin}"

    # 2. It is the entry that the caller asked about.
    claims.name_subject(verdict, logged)
    checkpoint_ids = [verdict.checkpoint_id] if verdict.checkpoint_id else []
    demands.check_subject(verdict.run_id, checkpoint_ids)

    # 3. Others vouch for the head.
    demands = _narrow_trust(demands, head)
    claims.claim_head(verdict, head, demands)
    if demands.trust and demands.trust.auditors and not demands.auditors:
        verdict.not_checked["audited"] = "the trust file's auditors had not all caught up, which a receipt allows"
    claim_time(verdict, receipt.entry, head, demands)

    # 4. The entry is the pinned writer's, and anchors the given state.
    if demands.owner:
        raise VerificationError(
            "a receipt holds no grants, so an owner can be checked only on a history; pin the writer with --signer",
            "claim_missing",
        )
    if demands.signers:
        claims.claim_signed(verdict, [logged], demands)
    else:
        verdict.not_checked["signed"] = "no signer is pinned (--signer)"
    claims.claim_state(verdict, receipt.entry, demands)

    # 5. The other claims take a history.
    for claim in ("linked", "sealed", "complete"):
        verdict.not_checked[claim] = "a receipt proves one entry; this takes a history"
    claim_provenance(verdict, [logged], with_inputs=False)
    wording.conclude(verdict, wording.receipt_finding(verdict), policy, demands)
    return verdict


def _narrow_trust(demands: Demands, head: Head) -> Demands:
    """Return the demands without what a trust file pins and an honest receipt may be unable to show.

    A receipt holds no grants, so it cannot show the owner. It is given out once the quorum has cosigned, so it need
    not have the cosignature of an auditor outside the quorum, unless the caller requires `audited`.
    """
    if demands.trust is None:
        return demands
    needs_auditors_for_time = demands.bounds_age and head.policy.quorum is None
    if "audited" in demands.require or needs_auditors_for_time or claims.is_audited(head, demands):
        return replace(demands, owner=None)
    return replace(demands, owner=None, auditors=())
