"""The types of proof file. To add one, describe it as a `ProofType` and list it in `PROOF_TYPES`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from moorlog.errors import InputError, MoorlogError, VerificationError
from moorlog.evidence.entry import LoggedEntry
from moorlog.file_kinds import name_wrong_kind
from moorlog.text import decode_saved, is_later_format
from moorlog.tlog.policy import Policy
from moorlog.tlog.proof import MAGIC, MAX_PROOF_BYTES
from moorlog.verify import fraud
from moorlog.verify.cases import file as case_file
from moorlog.verify.cases.claims import verify_case
from moorlog.verify.credential_file import COSE_MAGIC, JWT_MAGIC, MAX_CREDENTIAL_BYTES
from moorlog.verify.demands import Demands
from moorlog.verify.histories.claims import verify_history
from moorlog.verify.histories.file import FORMAT_FAMILY, MAX_HISTORY_BYTES, is_history
from moorlog.verify.histories.history import History
from moorlog.verify.receipt import Receipt, verify_receipt
from moorlog.verify.verdict import Verdict


class ProofType(NamedTuple):
    """One type of proof file: how to recognise it, and how to check it."""

    name: str
    # The usual ending of the file's name, if it has one.
    suffix: str
    # Whether a file looks like this type. This checks nothing.
    matches: Callable[[bytes], bool]
    # Check a file, and return the verdict.
    verify: Callable[[bytes, Policy, Demands], Verdict]
    # From a file that verified and is about a checkpoint: the line of checkpoints that it proves, oldest first.
    lineage: Callable[[bytes, Policy], list[LoggedEntry]]
    max_bytes: int
    # Makes the error for a larger file, from its message.
    size_error: Callable[[str], MoorlogError] = InputError

    def check_size(self, data: bytes) -> None:
        """Raise this type's error if the file is over its limit."""
        if len(data) > self.max_bytes:
            raise self.size_error(f"the {self.name} is over the limit of {self.max_bytes:,} bytes")


def _opening_text(data: bytes) -> str:
    """Return the start of a file as text, however it was saved."""
    return decode_saved(data[:1024], "replace").lstrip()


def _history_lineage(data: bytes, policy: Policy) -> list[LoggedEntry]:
    history = History(data, policy)
    return [*history.ancestry, *history.checkpoints]


def _is_receipt(data: bytes) -> bool:
    opening = _opening_text(data)
    first_line, _, _ = opening.partition("\n")
    return opening.startswith(MAGIC) or is_later_format(first_line.strip(), MAGIC)


def _receipt_lineage(data: bytes, policy: Policy) -> list[LoggedEntry]:
    receipt = Receipt.open(data, policy)
    return [LoggedEntry(receipt.index, receipt.entry)]


def _is_credential(data: bytes) -> bool:
    return data.startswith(COSE_MAGIC) or _opening_text(data).startswith(JWT_MAGIC)


def _verify_credential(data: bytes, policy: Policy, demands: Demands) -> Verdict:
    from moorlog.verify.credential_file.document import verify_credential  # It needs an extra.

    return verify_credential(data, policy, demands)


def _credential_lineage(data: bytes, policy: Policy) -> list[LoggedEntry]:
    from moorlog.verify.credential_file.document import unwrap  # It needs an extra.

    return _receipt_lineage(unwrap(data).receipt, policy)


def _is_fraud_proof(data: bytes) -> bool:
    is_json = _opening_text(data).startswith(("{", "["))
    return is_json and fraud.FORMAT_FAMILY in decode_saved(data[:MAX_PROOF_BYTES], "replace")


def _verify_fraud_proof(data: bytes, policy: Policy, demands: Demands) -> NoReturn:
    """A fraud proof has no verdict. Raise `Misbehaviour` if it holds, and `InputError` if it does not."""
    raise fraud.split_views(fraud.Fraud.open_all(data, policy))


HISTORY = ProofType(
    name="history",
    suffix=".history",
    matches=is_history,
    verify=verify_history,
    lineage=_history_lineage,
    max_bytes=MAX_HISTORY_BYTES,
)
CASE = ProofType(
    name="case",
    suffix=".case",
    matches=case_file.is_case,
    verify=verify_case,
    lineage=lambda data, policy: [],
    max_bytes=case_file.MAX_CASE_BYTES,
)
RECEIPT = ProofType(
    name="receipt",
    suffix=".tlog-proof",
    matches=_is_receipt,
    verify=verify_receipt,
    lineage=_receipt_lineage,
    max_bytes=MAX_PROOF_BYTES,
)
CREDENTIAL = ProofType(
    name="credential",
    suffix="",
    matches=_is_credential,
    verify=_verify_credential,
    lineage=_credential_lineage,
    max_bytes=MAX_CREDENTIAL_BYTES,
    size_error=partial(VerificationError, code="malformed"),
)
FRAUD_PROOF = ProofType(
    name="fraud proof",
    suffix="",
    matches=_is_fraud_proof,
    verify=_verify_fraud_proof,
    lineage=lambda data, policy: [],
    max_bytes=fraud.MAX_FRAUD_BYTES,
    size_error=partial(InputError, code="false_accusation"),
)

# A file has the first of these types that matches it.
PROOF_TYPES = (HISTORY, CASE, RECEIPT, CREDENTIAL, FRAUD_PROOF)
MAX_FILE_BYTES = max(proof_type.max_bytes for proof_type in PROOF_TYPES)


def identify(data: bytes) -> ProofType:
    """Return the type of a proof file, or raise `InputError` if it has none."""
    for proof_type in PROOF_TYPES:
        if proof_type.matches(data):
            return proof_type
    for name, family in (("history", FORMAT_FAMILY), ("case", case_file.FORMAT_FAMILY)):
        if family in _opening_text(data):
            raise InputError(f"the {name} is a binary file that was saved as text; copy it again, byte for byte")
    if fraud.FORMAT in _opening_text(data):
        raise InputError("the fraud proof has other text before it, such as a comment or a Markdown fence; remove that")
    others = [f"a {proof_type.name}" for proof_type in PROOF_TYPES if proof_type is not RECEIPT]
    error = InputError(
        f"the file is not a receipt (whose first line is {MAGIC}), {', '.join(others[:-1])} or {others[-1]}"
    )
    raise name_wrong_kind(error, data, "proof")
