"""Wrapping a receipt as a W3C Verifiable Credential 2.0, which says nothing that the receipt does not prove."""

import sys
from typing import Literal

from moorlog.errors import InputError
from moorlog.evidence.canonical import canonical_json
from moorlog.tlog.keys import Signer
from moorlog.tlog.policy import Policy
from moorlog.tlog.proof import MAX_PROOF_BYTES
from moorlog.verify.credential_file import envelopes
from moorlog.verify.credential_file.did_key import did_key
from moorlog.verify.credential_file.document import make_document
from moorlog.verify.input_files import read_given
from moorlog.verify.proof_types import RECEIPT, identify
from moorlog.verify.receipt import Receipt
from moorlog.verify.verdict import Given
from moorlog.verify.verifier import verify

__all__ = ["did_key", "issue"]

_ENVELOPES = {"jwt": envelopes.seal_jwt, "cose": envelopes.seal_cose}

# `moorlog.verify` is also a function, and `import moorlog.verify.credential as c` looks for this module there.
verify.credential = sys.modules[__name__]  # type: ignore[attr-defined]


def issue(receipt: Given, policy: Policy, key: Signer, envelope: Literal["jwt", "cose"] = "jwt") -> bytes:
    """Return a credential, signed by `key`, that wraps a checkpoint's receipt.

    A reader may go by the issuer's word alone, so this raises `VerificationError` unless the receipt verifies under
    `policy`. It raises `InputError` if the file is no receipt.

    `envelope` says whether it is signed as a JWT or with COSE.
    """
    if envelope not in _ENVELOPES:
        raise InputError(f"a credential's envelope is `jwt` or `cose`, not {envelope!r}")
    data = read_given(receipt, "receipt", MAX_PROOF_BYTES)
    verify(data, policy)
    if identify(data) is not RECEIPT:
        raise InputError("a credential wraps a receipt, which this file is not; `moorlog prove` gets one")
    document = make_document(Receipt.open(data, policy), key.key)
    return _ENVELOPES[envelope](canonical_json(document), key)
