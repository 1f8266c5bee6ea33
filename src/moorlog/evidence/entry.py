"""An entry: a kind line, a canonical body and, on all but seals, one Ed25519 signature line."""

import re
from binascii import a2b_base64, b2a_base64
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from moorlog.errors import InputError, Unsupported
from moorlog.evidence.canonical import canonical_body
from moorlog.evidence.models import BODIES, Body, Checkpoint, Genesis, Grant, Seal
from moorlog.tlog.keys import Algorithm, PublicKey, Signer, check_name
from moorlog.tlog.note import Signature

MAX_ENTRY_BYTES = 65_535
_DECODERS = {model.KIND.encode(): msgspec.json.Decoder(model).decode for model in BODIES}
_KIND = re.compile(rb"moorlog/[a-z0-9-]{1,64}/v[0-9]{1,9}")
_EXACT = "its bytes are signed, so each line must end in one LF, with no CR, byte-order mark or space added"
_ED25519 = Algorithm.ED25519


class Entry(msgspec.Struct, gc=False, eq=False):
    """A well-formed entry. Its signature is not believed until `is_signed_by` says so."""

    leaf: bytes
    text: bytes
    id: str
    body: Body
    key_id: bytes = b""
    signature: bytes = b""
    # The last key tried and the outcome, so that signatures can be checked ahead of time, in parallel.
    checked: tuple[bytes, bool] | None = None

    @classmethod
    def parse(cls, leaf: bytes) -> "Entry":
        if len(leaf) > MAX_ENTRY_BYTES:
            raise InputError(f"the entry is over the limit of {MAX_ENTRY_BYTES:,} bytes", "too_large")
        try:
            kind, line, ending = leaf.split(b"\n", 2)
            decode = _DECODERS[kind]
        except (ValueError, KeyError):
            raise _no_entry(leaf.partition(b"\n")[0]) from None
        try:
            body = decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the entry's body is malformed: {error}") from None
        # This also rules out duplicate keys, which the decoder lets through.
        if canonical_body(body) != line:
            raise InputError("the entry's body is not in canonical form (RFC 8785)")
        if type(body) is Seal:
            if ending:
                raise InputError("a seal has two lines and no signature")
            return cls(leaf, leaf, sha256(leaf).hexdigest(), body)
        opening = _signature_opening(body.writer)
        try:
            signed = a2b_base64(ending[-93:])
        except ValueError:
            signed = b""
        if len(signed) != 68 or ending != opening + b2a_base64(signed):
            raise InputError(f"an entry ends with a blank line and one Ed25519 signature line by its writer; {_EXACT}")
        text = leaf[: -len(ending)]
        return cls(leaf, text, sha256(text).hexdigest(), body, signed[:4], signed[4:])

    @classmethod
    def sign(cls, body: Checkpoint | Genesis | Grant, signer: Signer) -> "Entry":
        key, text = signer.key, entry_text(body)
        if key.algorithm is not _ED25519:
            raise InputError(f"{key.label!r} cannot sign entries, which take a plain Ed25519 key")
        leaf = text + b"\n" + bytes(Signature(key.name, key.id, signer.sign(text)))
        if len(leaf) > MAX_ENTRY_BYTES and isinstance(body, Checkpoint) and body.computation:
            raise InputError(
                f"the entry would take {len(leaf):,} bytes, which is over the limit of {MAX_ENTRY_BYTES:,}; "
                "spread its inputs, reads and writes over several checkpoints of the run",
                "too_large",
            )
        return cls.parse(leaf)

    @property
    def checkpoint(self) -> Checkpoint:
        """The body, for an entry that must be a checkpoint."""
        if not isinstance(self.body, Checkpoint):
            raise InputError(f"entry {self.id} is a {self.kind}, not a checkpoint")
        return self.body

    @property
    def kind(self) -> str:
        """`checkpoint`, `genesis`, `grant` or `seal`."""
        return self.body.KIND.split("/")[1]

    @property
    def writer(self) -> str | None:
        return None if isinstance(self.body, Seal) else self.body.writer

    def is_signed_by(self, key: PublicKey) -> bool:
        body = self.body
        if type(body) is Seal or key.id != self.key_id or key.name != body.writer or key.algorithm is not _ED25519:
            return False
        checked = self.checked
        if checked is None or checked[0] != key.material:
            checked = self.checked = (key.material, key.verifies(self.text, self.signature))
        return checked[1]

    def __bytes__(self) -> bytes:
        return self.leaf

    def __repr__(self) -> str:
        return f"<Entry {self.kind} {self.id[:12]}>"


class LoggedEntry(NamedTuple):
    """An entry and its place in the log."""

    index: int  # type: ignore[assignment]  # Hides tuple.index, which nothing needs.
    entry: Entry


@lru_cache(1024)
def _signature_opening(writer: str) -> bytes:
    """What stands between an entry's text and its signature."""
    check_name(writer)
    return f"\n— {writer} ".encode()


def _no_entry(kind: bytes) -> InputError:
    if kind not in _DECODERS and _KIND.fullmatch(kind):
        return Unsupported(f"this version of moorlog cannot check a {kind.decode()} entry; upgrade it")
    return InputError(f"not an entry, which starts with a line such as moorlog/checkpoint/v1; {_EXACT}")


def entry_text(body: Body) -> bytes:
    try:
        return b"%s\n%s\n" % (body.KIND.encode(), canonical_body(body))
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(f"the entry holds a value that JSON cannot: {error}") from None
