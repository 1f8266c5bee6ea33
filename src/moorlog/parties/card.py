"""A card: the one public line that a party hands to the log's owner. docs/reference/formats-trust.md defines it."""

import os
from typing import Literal, NamedTuple, cast, get_args

import httpx

from moorlog.client.http import Http
from moorlog.errors import InputError, Unsupported
from moorlog.file_kinds import name_wrong_kind
from moorlog.files import StrPath, read_file
from moorlog.parties.fingerprints import fingerprint
from moorlog.text import decode_saved
from moorlog.tlog.keys import Algorithm, PublicKey, Signer
from moorlog.tlog.text import from_base64, to_base64
from moorlog.verify.auditor_statement import AUDITOR_ALGORITHMS, AuditorStatement

Role = Literal["writer", "witness", "auditor"]

FORMAT = "moorlog/card/v1"
_FORMAT_FAMILY = "moorlog/card/"
_MAX_FILE_BYTES = 1 << 16
_WORDS = 9
_NOTHING = "-"


class Terms(NamedTuple):
    """What a party asks for, and of which log."""

    role: Role
    key: PublicKey
    # The log's fingerprint, and that of the keys which the log showed to this party.
    log: str
    log_keys: str
    # Where the log can reach a witness or an auditor.
    url: str | None = None
    # The key with which an auditor reads a private log.
    reader: PublicKey | None = None
    statement: AuditorStatement | None = None

    @property
    def text(self) -> str:
        """The words that are signed. No entry, token or cosignature starts as they do."""
        statement = to_base64(self.statement.signature) if self.statement else None
        words = (FORMAT, self.role, self.key, self.log, self.log_keys, self.url, self.reader, statement)
        return " ".join(_NOTHING if word is None else str(word) for word in words)


class Card:
    """Terms that their own key has signed. Making one is checking that. `str(card)` is the line.

    A card shows that it is whole, and not who sent it: anyone can make one in any name.
    """

    def __init__(self, terms: Terms, signature: bytes) -> None:
        """Raise `InputError` unless the terms fit their role, and their key made `signature`."""
        _check_terms(terms)
        if not terms.key.verifies(terms.text.encode(), signature):
            raise InputError("the card was changed after it was signed; get it again from its holder")
        self.terms = terms
        self.fingerprint = fingerprint(terms.text.encode())
        self._signature = signature

    @classmethod
    def sign(cls, terms: Terms, signer: Signer) -> "Card":
        return cls(terms, signer.sign(terms.text.encode()))

    @classmethod
    def parse(cls, text: str) -> "Card":
        """Check a card, wherever its line was broken between words. Raises `InputError` or `Unsupported`."""
        words = text.split()
        if not words or not words[0].startswith(_FORMAT_FAMILY):
            raise InputError("this is not a card, which `moorlog join` writes")
        if words[0] != FORMAT:
            raise Unsupported(f"the card has the format {words[0][:40]!r}; upgrade moorlog")
        if len(words) != _WORDS or words[1] not in get_args(Role):
            raise InputError("the card is cut short, has text added or is broken within a word; get it again")
        _, role, vkey, log, log_keys, url, reader, statement, signature = words
        key = PublicKey.parse(vkey)
        terms = Terms(
            cast("Role", role),
            key,
            log,
            log_keys,
            url=None if url == _NOTHING else url,
            reader=None if reader == _NOTHING else PublicKey.parse(reader),
            statement=None if statement == _NOTHING else AuditorStatement(key, from_base64(statement, "a statement")),
        )
        return cls(terms, from_base64(signature, "the card's signature"))

    @classmethod
    def load(cls, path: StrPath) -> "Card":
        """Read and check a card's file, however it was saved. Raises as `parse` does, and names the file."""
        data = read_file(path, "card", _MAX_FILE_BYTES)
        try:
            return cls.parse(decode_saved(data))
        except InputError as error:
            raise name_wrong_kind(type(error)(f"{os.fspath(path)}: {error}"), data, "card", path=path) from error

    def __str__(self) -> str:
        return f"{self.terms.text} {to_base64(self._signature)}\n"


def check_url(url: str) -> None:
    """Raise `InputError` unless `url` is an HTTP or HTTPS URL that can be one word of a card or a policy."""
    name = Http(url).name
    if " " in url or not url.isprintable():
        raise InputError(f"the URL {name[:200]!r} holds a space or a control character; percent-encode it")


def check_card_url(url: str) -> None:
    """Raise `InputError` unless `url` can be on a card, which is public."""
    check_url(url)
    if httpx.URL(url).userinfo:
        raise InputError("a card is public, so its URL takes no user or password")


def _check_terms(terms: Terms) -> None:
    is_writer = terms.role == "writer"
    is_auditor = terms.role == "auditor"
    algorithms = (Algorithm.ED25519,) if is_writer else AUDITOR_ALGORITHMS
    if terms.key.algorithm not in algorithms:
        raise InputError(f"{terms.key.label!r} is an {terms.key.algorithm.name} key, which no {terms.role} has")
    if is_auditor != (terms.statement is not None):
        raise InputError("an auditor's card holds its statement, and no other card holds one")
    if terms.url is not None:
        check_card_url(terms.url)
    if terms.reader is not None:
        is_own = terms.reader.name == terms.key.name and terms.reader.algorithm is Algorithm.ED25519
        if not is_auditor or not is_own:
            raise InputError("only an auditor's card holds a key to read with, an Ed25519 key in its own name")
