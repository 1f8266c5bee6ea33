"""Checking one quote. dcap-qvl does all of that, offline; docs/disputes/attestation.md lists what it checks."""

import json

from moorlog.errors import InputError, Unsupported, VerificationError, missing_extra
from moorlog.text import iso_time
from moorlog.verify.attestation.binding import MAX_QUOTE_BYTES, quote_digest
from moorlog.verify.attestation.collateral import Collateral
from moorlog.verify.attestation.pins import MEASUREMENT_BYTES, Platform
from moorlog.verify.verdict import CheckedQuote

try:
    import dcap_qvl
except ImportError as error:
    raise missing_extra("attestation") from error

_MAX_REASON_LENGTH = 300
# A quote starts with its version, in two bytes. Intel's newest is 5, and a number above these is only damage.
_LATER_VERSIONS = range(6, 256)


def check_quote(quote: bytes, collateral: Collateral, at: int, test_root: bytes | None = None) -> CheckedQuote:
    """Return what a quote says, if it holds at the POSIX time `at`. Otherwise raise `VerificationError`.

    It must chain to Intel's root or, if one is given, to `test_root`, a DER certificate. A debug enclave or a revoked
    platform never holds. Any other TCB status does, so the caller must judge that, and the measurements.
    Raise `Unsupported` for a later version of Intel's format.
    """
    if len(quote) > MAX_QUOTE_BYTES:
        raise InputError(f"the quote is over the limit of {MAX_QUOTE_BYTES:,} bytes")
    version = int.from_bytes(quote[:2], "little")
    if version in _LATER_VERSIONS:
        raise Unsupported(f"the quote is of version {version}, which this release cannot check; upgrade moorlog")
    try:
        parsed_collateral = dcap_qvl.QuoteCollateralV3.from_json(collateral.data.decode())
        if test_root is None:
            verified = dcap_qvl.verify(quote, parsed_collateral, at)
        else:
            verified = dcap_qvl.verify_with_root_ca(quote, parsed_collateral, test_root, at)
    except (ValueError, OverflowError) as error:
        raise VerificationError(f"the quote does not hold at {iso_time(at)}: {_reason(error)}", "bad_quote") from error
    signers = (parsed_collateral.tcb_info_issuer_chain, parsed_collateral.qe_identity_issuer_chain)
    if any(map(_may_be_platforms, signers)):
        raise VerificationError("the quote's collateral is signed by a platform's key, and not by Intel's", "bad_quote")

    ((report_type, report),) = json.loads(verified.to_json())["report"].items()
    platform: Platform = "sgx" if report_type == "SgxEnclave" else "tdx"
    # Each later version of a TDX report has the one before it as its `base`.
    while "base" in report:
        report = report["base"]
    return CheckedQuote(
        digest=quote_digest(quote),
        platform=platform,
        status=verified.status,
        advisories=verified.advisory_ids,
        measurements={name: report[name] for name in MEASUREMENT_BYTES[platform]},
        report_data=report["report_data"],
    )


def _may_be_platforms(chain: str) -> bool:
    """Return True unless dcap-qvl reads a chain's first certificate, and finds that it lacks a platform's extension.

    It takes collateral from any signer under the root, so a key taken from a broken platform could call that sound.
    """
    try:
        dcap_qvl.parse_pck_extension_from_pem(chain.encode())
    except ValueError as error:
        return "Intel extension not found" not in str(error)
    return True


def _reason(error: Exception) -> str:
    """Return the library's chain of causes as one short line."""
    causes, _, _ = str(error).removeprefix("Verification failed: ").partition("Stack backtrace:")
    return " ".join(causes.split()).replace(" Caused by:", ":")[:_MAX_REASON_LENGTH]
