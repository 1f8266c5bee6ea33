"""Reading the X.509 certificates that a user pins. `cryptography` is slow to load, so import this only for use."""

from cryptography import x509

from moorlog.errors import InputError
from moorlog.text import decode_saved


def parse_certificates(data: bytes, what: str) -> list[x509.Certificate]:
    """Return the certificates in a file: one in DER, or one or more in PEM. Raise `InputError` otherwise."""
    text = decode_saved(data, "replace")
    try:
        if "-----BEGIN " in text:
            lines = [line.strip() for line in text.split("\n") if line.strip()]
            certificates = x509.load_pem_x509_certificates("\n".join(lines).encode())
        else:
            certificates = [x509.load_der_x509_certificate(data)]
        # A certificate's names are parsed only when they are asked for.
        for certificate in certificates:
            certificate.subject.rfc4514_string()
            certificate.issuer.rfc4514_string()
    except (ValueError, TypeError, KeyError, x509.InvalidVersion) as error:
        raise InputError(f"the {what} is not an X.509 certificate in PEM or DER", "unreadable") from error
    return certificates
