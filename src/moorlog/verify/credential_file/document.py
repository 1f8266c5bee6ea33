"""What a credential says. That follows from the receipt and the issuer, so checking it is making it again."""

from typing import Any, NamedTuple

from moorlog.errors import InputError, Unsupported, VerificationError
from moorlog.evidence.canonical import canonical_json, read_json
from moorlog.text import is_later_format
from moorlog.tlog.keys import PublicKey
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import to_base64url
from moorlog.verify.credential_file import COSE_MAGIC, envelopes
from moorlog.verify.credential_file.did_key import did_key
from moorlog.verify.demands import Demands
from moorlog.verify.receipt import Receipt, verify_receipt
from moorlog.verify.verdict import Verdict

_CONTEXT = ["https://www.w3.org/ns/credentials/v2", "https://www.w3.org/ns/credentials/undefined-terms/v2"]
# A later format adds `V2`, `V3` and so on to this.
_TYPE = "LoggedCheckpointCredential"


class Unwrapped(NamedTuple):
    """What a credential says, the receipt in it, and the key that signed it."""

    document: dict[str, Any]
    receipt: bytes
    issuer: PublicKey


def verify_credential(data: bytes, policy: Policy, demands: Demands) -> Verdict:
    """Check a credential. Return what its receipt establishes, or raise `VerificationError`."""
    # 1. The key that the envelope names signed it. Anyone can make such a key, so this establishes no claim.
    credential = unwrap(data)

    # 2. The receipt inside holds, just as it would alone.
    verdict = verify_receipt(credential.receipt, policy, demands)

    # 3. The credential says what that receipt proves, and nothing else.
    proven = make_document(Receipt.open(credential.receipt, policy), credential.issuer)
    difference = _first_difference(credential.document, proven)
    if difference is not None:
        raise VerificationError(f"the credential differs from its receipt: {difference}", "bad_credential")
    verdict.issuer = did_key(credential.issuer)
    return verdict


def unwrap(data: bytes) -> Unwrapped:
    """Return the parts of a credential. Only the issuer's signature is checked."""
    _refuse_later_format(data)
    if data.startswith(COSE_MAGIC):
        payload, issuer = envelopes.open_cose(data)
    else:
        payload, issuer = envelopes.open_jwt(data)
    document = read_json(payload.decode(errors="surrogateescape"))
    match document:
        case {"evidence": [{"receipt": str(receipt)}]}:
            return Unwrapped(document, receipt.encode(), issuer)
    raise InputError("its `evidence` is not one receipt")


def _refuse_later_format(data: bytes) -> None:
    """Raise `Unsupported` if a credential's type is a later one. Its envelope may differ too, so this goes first."""
    try:
        document = read_json(envelopes.unchecked_payload(data).decode(errors="surrogateescape"))
    except InputError:
        return
    match document:
        case {"type": list(types)} if any(is_later_format(name, f"{_TYPE}V1") for name in types):
            raise Unsupported(f"the credential is of a later format than a {_TYPE}; upgrade moorlog")


def make_document(receipt: Receipt, issuer: PublicKey) -> dict[str, Any]:
    """Return the credential for a receipt, as JSON data.

    It names no writer and no time, since a receipt proves those only to one who pins keys or trusts witnesses.
    """
    evidence = receipt.evidence
    # The subject is the entry, named by its hash (RFC 6920, section 3).
    entry_hash = to_base64url(bytes.fromhex(receipt.entry_id))
    return {
        "@context": _CONTEXT,
        "type": ["VerifiableCredential", _TYPE],
        "issuer": did_key(issuer),
        "credentialSubject": {
            "id": f"ni:///sha-256;{entry_hash}",
            "checkpointId": evidence.checkpoint_id,
            "runId": evidence.parent_run_id,
            "sequence": receipt.entry.checkpoint.sequence,
            "stateDigest": evidence.state_digest,
            "logOrigin": receipt.head.origin,
            "logIndex": receipt.index,
        },
        "evidence": [{"type": "TransparencyLogReceipt", "receipt": bytes(receipt).decode()}],
    }


def _first_difference(stated: dict[str, Any], proven: dict[str, Any], prefix: str = "") -> str | None:
    """Describe the first member in which two documents differ, or return None if they are the same."""
    for name in [*proven, *stated]:
        member = f"`{prefix}{name[:80]}`"
        if name not in proven:
            return f"it asserts {member}, which a receipt does not prove"
        if name not in stated:
            return f"it lacks {member}"
        if isinstance(stated[name], dict) and isinstance(proven[name], dict):
            difference = _first_difference(stated[name], proven[name], f"{name}.")
            if difference is not None:
                return difference
            continue
        # Compared as JSON, since in Python `True` equals 1.
        stated_json = canonical_json(stated[name]).decode()
        proven_json = canonical_json(proven[name]).decode()
        if stated_json != proven_json:
            return f"{member} is {stated_json[:200]}, and should be {proven_json[:200]}"
    return None
