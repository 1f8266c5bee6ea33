"""Reading a quote, collateral or a test root that the user gives, as bytes or as a file."""

import re
from base64 import b64decode

from moorlog.errors import InputError
from moorlog.text import decode_saved
from moorlog.verify.attestation.binding import MAX_QUOTE_BYTES
from moorlog.verify.attestation.collateral import MAX_COLLATERAL_BYTES, Collateral
from moorlog.verify.input_files import read_given
from moorlog.verify.verdict import Given

_MAX_ROOT_BYTES = 1 << 16
# Hex in UTF-16 takes four bytes for each of a quote's, and more with line ends.
MAX_QUOTE_FILE_BYTES = 8 * MAX_QUOTE_BYTES


def read_quote(given: Given) -> bytes:
    """Return a quote that is given raw, in hex or in base64. Raise `InputError` if it is unreadable or empty."""
    data = read_given(given, "quote", MAX_QUOTE_FILE_BYTES)
    # A raw quote is neither hex nor base64, since it starts with a version below 9 and a zero byte.
    text = "".join(decode_saved(data, "replace").split())
    if not text:
        raise InputError("the quote is empty")
    if re.fullmatch("(0x)?([0-9a-fA-F]{2})+", text):
        return bytes.fromhex(text.removeprefix("0x"))
    if re.fullmatch("[A-Za-z0-9+/]+={0,2}", text) and len(text) % 4 == 0:
        return b64decode(text)
    return data


def read_collateral(given: Given) -> Collateral:
    """Return collateral, still unverified. Raise `InputError` if it is unreadable or malformed."""
    return Collateral.parse(read_given(given, "collateral", MAX_COLLATERAL_BYTES))


def read_test_root(given: Given | None) -> bytes | None:
    """Return in DER a certificate that is given in PEM or DER, or None for None. Raises `InputError`."""
    if given is None:
        return None
    # `cryptography` is slow to load, so it is imported only where it is used.
    from cryptography.hazmat.primitives.serialization import Encoding

    from moorlog.verify.certificates import parse_certificates

    data = read_given(given, "test root", _MAX_ROOT_BYTES)
    certificate, *_ = parse_certificates(data, "test root")
    return certificate.public_bytes(Encoding.DER)
