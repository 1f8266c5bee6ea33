"""The quotes in a record store.

Each has one file, whose first line is the format. Then come a line of base64 for the quote, and one for each set of
collateral. Quotes say nothing of what an agent did, so `forget` leaves them.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from moorlog.errors import InputError, Unsupported
from moorlog.runtime.records.locations import Append, Location
from moorlog.text import is_later_format
from moorlog.verify.attestation.binding import quote_digest
from moorlog.verify.attestation.collateral import Collateral

FORMAT = "moorlog/quote-store/v1"


class StoredQuote(NamedTuple):
    """A quote, and all the collateral that was kept for it."""

    quote: bytes
    collaterals: list[Collateral]


class QuoteStore:
    """The part of a record store that holds quotes.

    Its methods raise `Unavailable` if the disk or bucket fails, and `Unsupported` for a file of a later format.
    """

    def __init__(self, location: Location) -> None:
        self._location = location

    def add(self, quote: bytes, collateral: Collateral) -> None:
        """Keep a quote and one set of its collateral durably. Adding them twice does no harm."""
        digest = quote_digest(quote)
        stored = self.find(digest)
        if stored is None or collateral not in stored.collaterals:
            header = f"\n{FORMAT}".encode() + _line(quote)
            self._location.append([Append(_file_name(digest), header, _line(collateral.data))])

    def find(self, digest: str) -> StoredQuote | None:
        """Return the quote with this digest, or None if it is not here. A line that a crash cut short is skipped."""
        quote = None
        collaterals = []
        for piece in self._location.read(_file_name(digest)):
            for line in piece.split():
                text = line.decode(errors="replace")
                if is_later_format(text, FORMAT):
                    raise Unsupported(f"the record store keeps a quote as {text}, a later format; upgrade moorlog")
                if text == FORMAT:
                    continue
                with suppress(ValueError, InputError):
                    data = b64decode(line)
                    if quote_digest(data) == digest:
                        quote = data
                    else:
                        collaterals.append(Collateral.parse(data))
        return None if quote is None else StoredQuote(quote, collaterals)


def _file_name(digest: str) -> str:
    # Any writer can name any digest, so it is hashed again to make a safe name.
    return f"quotes-{sha256(digest.encode()).hexdigest()[:32]}.quote"


def _line(data: bytes) -> bytes:
    # The first newline ends whatever a crash left before it.
    return b"\n" + b64encode(data) + b"\n"
