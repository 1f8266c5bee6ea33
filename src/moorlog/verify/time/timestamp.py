"""RFC 3161 time-stamps of an entry's text. With SHA-256, the imprint is the entry id."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from moorlog.errors import InputError, MoorlogError, VerificationError, missing_extra
from moorlog.evidence.entry import Entry
from moorlog.file_kinds import name_wrong_kind
from moorlog.text import is_white_space, iso_time
from moorlog.tlog.head import CLOCK_SKEW_SECONDS
from moorlog.verify.certificates import parse_certificates
from moorlog.verify.input_files import read_given
from moorlog.verify.verdict import Bound, Given

try:
    import rfc3161_client as rfc3161
    from asn1crypto.tsp import TimeStampResp
except ImportError as error:
    raise missing_extra("timestamps") from error

MAX_TOKEN_BYTES = 1 << 18
_MAX_ROOTS_BYTES = 1 << 20
# Words in the library's error messages, and what each means for the user.
_ADVICE = {
    "Mismatch between messages": "it is for another entry",
    "Nonce mismatch": "it answers another request",
    "unable to get local issuer": "its certificate does not lead to the pinned root",
    "self-signed certificate": "its certificate does not lead to the pinned root",
    "certificate has expired": "a certificate had expired at the time that it states",
    "not yet valid": "a certificate was not yet valid at the time that it states",
    "signer certificate not found": "it does not hold its authority's certificate; ask for one that does",
    "unsuitable certificate purpose": "its signer's certificate is not one for time-stamping",
    "digest failure": "its signature does not match it",
    "signature failure": "a signature in it does not match",
}


def load_roots(given: Given) -> list[x509.Certificate]:
    """Return the root certificates in a file: one in DER, or any number in PEM. Raise `InputError` otherwise."""
    data = read_given(given, "root certificate", _MAX_ROOTS_BYTES)
    try:
        return parse_certificates(data, "authority's root")
    except InputError as error:
        name_wrong_kind(error, data, "root certificate", "certificate")
        raise


def new_request(entry: Entry) -> rfc3161.TimeStampRequest:
    """Return a request for a time-stamp of an entry (RFC 3161, section 2.4.1)."""
    return rfc3161.TimestampRequestBuilder(entry.text, rfc3161.HashAlgorithm.SHA256).build()


def not_after(entry: Entry, given: Given, roots: list[x509.Certificate], now: float, nonce: int | None = None) -> Bound:
    """Return the time by which an entry existed, or raise `VerificationError`.

    `given` is a TimeStampResp in DER (RFC 3161, section 2.4.2). Its certificates must lead to one of `roots`, and
    must have been valid at the time that it states. Revocation is not looked up.
    """
    data = read_given(given, "time-stamp", MAX_TOKEN_BYTES)
    response = _decode(data)

    with _failing_as("it is malformed"):
        if response.status != rfc3161.PKIStatus.GRANTED:
            why = "; ".join(response.status_string)[:200] or "no reason is given"
            raise _failure(f"the authority refused it, with status {response.status} ({why})")
        verifier = rfc3161.VerifierBuilder(roots=roots, nonce=nonce).build()
        verifier.verify_message(response, entry.text)
        authority = _signer_certificate(response, roots).subject.rfc4514_string()
        stated_time = response.tst_info.gen_time.timestamp()
        accuracy = _accuracy_seconds(response.tst_info.accuracy)

    if stated_time > now + CLOCK_SKEW_SECONDS:
        raise _failure(f"it is dated in the future, at {iso_time(stated_time)}")
    # The stated time may have been rounded down, so the bound is the end of its second.
    end_of_second = math.floor(stated_time) + 1
    return Bound(end_of_second + math.ceil(accuracy), f"time-stamped by {authority}")


def _decode(data: bytes) -> rfc3161.TimeStampResponse:
    """Return a response in the form that the library takes. Raise `VerificationError` if it is none."""
    try:
        with _failing_as("it is not an RFC 3161 response in DER, as `moorlog timestamp` and `openssl ts -reply` write"):
            return rfc3161.decode_timestamp_response(_as_granted(_sort_certificates(_without_final_white_space(data))))
    except VerificationError as error:
        name_wrong_kind(error, data, "time-stamp")
        raise


def _without_final_white_space(data: bytes) -> bytes:
    """Return a response without any white space that an editor or a mail program has put after it."""
    response: bytes = TimeStampResp.load(data).dump()
    if data.startswith(response) and is_white_space(data[len(response) :]):
        return response
    return data


def _as_granted(data: bytes) -> bytes:
    """Return a response whose status is `grantedWithMods` with the status `granted`, which the library demands.

    Both come with a token (RFC 3161, section 2.4.2). The status is not signed, and the token is checked in full.
    """
    try:
        status = TimeStampResp.load(data)["status"]
    except ValueError:
        return data  # A refusal has no token, which this parser demands.
    if status["status"].native != "granted_with_mods":
        return data
    with_mods = status.dump()
    # The status is the first INTEGER in its sequence, and 1 and 0 have the same length.
    granted = with_mods.replace(b"\x02\x01\x01", b"\x02\x01\x00", 1)
    return data.replace(with_mods, granted, 1)


def _sort_certificates(data: bytes) -> bytes:
    """Return a response with its certificates sorted, as DER and the library demand.

    OpenSSL's authority lists them from the signer up.
    """
    try:
        signed_data = TimeStampResp.load(data)["time_stamp_token"]["content"]
        certificates = [certificate.dump() for certificate in signed_data["certificates"]]
    except (ValueError, TypeError):
        # A refusal has no certificates.
        return data
    return data.replace(b"".join(certificates), b"".join(sorted(certificates)), 1)


def _signer_certificate(response: rfc3161.TimeStampResponse, roots: list[x509.Certificate]) -> x509.Certificate:
    """Return the one time-stamping certificate that has the signer's serial number, or raise `VerificationError`.

    Anyone can add a certificate to a token, so a false copy of the signer's must not get to name the authority.
    Issuers are not compared, since OpenSSL, which checked the signature, takes several spellings for one name.
    """
    (signer,) = response.signed_data.signer_infos
    in_token = map(x509.load_der_x509_certificate, response.signed_data.certificates)
    matching = []
    # OpenSSL also looks for the signer among the roots.
    for certificate in {*roots, *in_token}:
        if certificate.serial_number == signer.serial_number and _is_for_time_stamping(certificate):
            matching.append(certificate)
    if len(matching) != 1:
        raise _failure("more than one of its certificates claims to be its signer's")
    return matching[0]


def _is_for_time_stamping(certificate: x509.Certificate) -> bool:
    try:
        purposes = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    except x509.ExtensionNotFound:
        return False
    return ExtendedKeyUsageOID.TIME_STAMPING in purposes


def _accuracy_seconds(accuracy: rfc3161.Accuracy | None) -> float:
    """Return how far the authority says that its clock may be off. A missing part counts as zero."""
    if accuracy is None:
        return 0
    seconds = accuracy.seconds or 0
    milliseconds = accuracy.millis or 0
    microseconds = accuracy.micros or 0
    return seconds + milliseconds / 1e3 + microseconds / 1e6


def _failure(why: str) -> VerificationError:
    return VerificationError(f"the time-stamp fails: {why}", "bad_timestamp")


def _explain(error: rfc3161.VerificationError) -> str:
    """Return what the library's error means for the user."""
    message = str(error)
    for words, advice in _ADVICE.items():
        if words in message:
            return advice
    return message[:300]


@contextmanager
def _failing_as(reason: str) -> Iterator[None]:
    """Turn the libraries' errors into ours. One that cannot be explained is reported as `reason`."""
    try:
        yield
    except MoorlogError:
        raise
    except rfc3161.VerificationError as error:
        raise _failure(_explain(error)) from error
    except (KeyboardInterrupt, SystemExit):
        raise
    # The parsers of ASN.1 and X.509 have no common base for their errors, and a panic in Rust is not an `Exception`.
    except BaseException as error:
        raise _failure(reason) from error
