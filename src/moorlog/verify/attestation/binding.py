"""How a quote is tied to a writer, and how an entry names a quote. docs/reference/formats-cases.md defines both."""

from hashlib import sha256, sha512

from moorlog.tlog.keys import PublicKey

FORMAT = "moorlog/attestation/v1"
MAX_QUOTE_BYTES = 1 << 16


def report_data(origin: str, key: PublicKey, policy_digest: str) -> bytes:
    """Return the 64 bytes that a quote must hold to vouch for this key, in this log, under this policy."""
    return sha512(f"{FORMAT}\n{origin}\n{key}\n{policy_digest}\n".encode()).digest()


def quote_digest(quote: bytes) -> str:
    """Return the name by which entries refer to a quote."""
    return f"sha256:{sha256(quote).hexdigest()}"
