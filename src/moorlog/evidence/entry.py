"""An entry: a kind line, a canonical body and, on all but seals and index entries, one Ed25519 signature line.

    moorlog/checkpoint/v1
    {"evidence":{...},"origin":"example.com/log","sequence":1,"writer":"alice"}

    — alice base64(key id || signature)

The first two lines are its `text`, which is what is signed, and whose SHA-256 is its `id`. All of it is its
`leaf`, which is what the tree holds. A signed entry is a note in the sense of C2SP signed-note, "Format".
"""

import re
from binascii import a2b_base64, b2a_base64
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from moorlog.errors import InputError, Unsupported
from moorlog.evidence.canonical import canonical_body
from moorlog.evidence.models import BODIES, Body, Checkpoint, Genesis, Grant, Index, Seal, Unsigned
from moorlog.tlog.keys import Algorithm, PublicKey, Signer, check_name
from moorlog.tlog.note import Signature

MAX_ENTRY_BYTES = 65_535
_DECODERS = {model.KIND.encode(): msgspec.json.Decoder(model).decode for model in BODIES}
_KIND = re.compile(rb"moorlog/[a-z0-9-]{1,64}/v[0-9]{1,9}")
_EXACT = "its bytes are signed, so each line must end in one LF, with no CR, byte-order mark or space added"
_BAD_ENDING = f"an entry ends with a blank line and one Ed25519 signature line by its writer; {_EXACT}"
_ED25519 = Algorithm.ED25519
_KEY_ID_BYTES = 4
_ID_AND_SIGNATURE_BYTES = _KEY_ID_BYTES + 64
_ENCODED_SIGNATURE_BYTES = 93  # The base64 of the key id and the signature, and a newline.


class Entry(msgspec.Struct, gc=False, eq=False):
    """A well-formed entry. Its signature is not believed until `is_signed_by` says so.

    Attributes:
        leaf: All of its bytes, as the log's tree holds them.
        text: Its first two lines, which are what is signed.
        id: The SHA-256 of `text`, in hex.
        body: What it says.
    """

    leaf: bytes
    text: bytes
    id: str
    body: Body
    key_id: bytes = b""
    signature: bytes = b""
    # The last key tried and the outcome, so that signatures can be checked ahead of time, in parallel.
    checked: tuple[bytes, bool] | None = None
    # The leaf's hash in the tree, if that was worked out ahead of time too.
    leaf_hash: bytes | None = None

    @classmethod
    def parse(cls, leaf: bytes) -> "Entry":
        """Read an entry from its exact bytes. Its signature is not verified.

        Raises `InputError` unless the bytes are the one spelling of a well-formed entry,
        and `Unsupported` if it is of a kind that this version does not know.
        """
        if len(leaf) > MAX_ENTRY_BYTES:
            raise InputError(f"the entry is over the limit of {MAX_ENTRY_BYTES:,} bytes", "too_large")

        # 1. The first line names the kind.
        try:
            kind, body_line, ending = leaf.split(b"\n", 2)
            decode = _DECODERS[kind]
        except (ValueError, KeyError) as error:
            raise _not_an_entry(leaf) from error

        # 2. The second is a body of that kind, in canonical form.
        try:
            body = decode(body_line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the entry's body is malformed: {error}") from error
        # This also rules out duplicate keys, which the decoder lets through.
        if canonical_body(body) != body_line:
            raise InputError("the entry's body is not in canonical form (RFC 8785)")

        # 3. A seal or an index entry ends there.
        if type(body) is Seal or type(body) is Index:
            if ending:
                raise InputError("a seal or an index entry has two lines and no signature")
            return cls(leaf, leaf, sha256(leaf).hexdigest(), body)

        # 4. Any other ends with its writer's signature. Writing that ending again shows that it has no other bytes.
        opening = _signature_opening(body.writer)
        try:
            id_and_signature = a2b_base64(ending[-_ENCODED_SIGNATURE_BYTES:])
        except ValueError as error:
            raise InputError(_BAD_ENDING) from error
        if len(id_and_signature) != _ID_AND_SIGNATURE_BYTES or ending != opening + b2a_base64(id_and_signature):
            raise InputError(_BAD_ENDING)
        text = leaf[: -len(ending)]
        key_id = id_and_signature[:_KEY_ID_BYTES]
        signature = id_and_signature[_KEY_ID_BYTES:]
        return cls(leaf, text, sha256(text).hexdigest(), body, key_id, signature)

    @classmethod
    def sign(cls, body: Checkpoint | Genesis | Grant, signer: Signer) -> "Entry":
        """Return the entry with this body, signed by `signer`, whose key must have the writer's name.

        Raises `InputError` if the key is not plain Ed25519, or if `parse` would refuse the entry.
        """
        key = signer.key
        text = entry_text(body)
        if key.algorithm is not _ED25519:
            raise InputError(f"{key.label!r} cannot sign entries, which take a plain Ed25519 key")
        signature = Signature(key.name, key.id, signer.sign(text))
        leaf = text + b"\n" + bytes(signature)
        # `parse` refuses any entry that is too large. This case has advice of its own.
        if len(leaf) > MAX_ENTRY_BYTES and isinstance(body, Checkpoint) and body.computation:
            raise InputError(
                f"the entry would take {len(leaf):,} bytes, which is over the limit of {MAX_ENTRY_BYTES:,}; "
                "spread its inputs, reads and writes over several checkpoints of the run",
                "too_large",
            )
        return cls.parse(leaf)

    @property
    def checkpoint(self) -> Checkpoint:
        """The body, for an entry that must be a checkpoint. Raises `InputError` if it is of another kind."""
        if not isinstance(self.body, Checkpoint):
            raise InputError(f"entry {self.id} is of the kind {self.kind}, not a checkpoint")
        return self.body

    @property
    def kind(self) -> str:
        """`checkpoint`, `genesis`, `grant`, `index` or `seal`."""
        return self.body.KIND.split("/")[1]

    @property
    def writer(self) -> str | None:
        """The name that the entry gives as its writer's, or None for a seal or an index entry."""
        return None if isinstance(self.body, Unsigned) else self.body.writer

    def is_signed_by(self, key: PublicKey) -> bool:
        """Return whether `key` has the writer's name and made the entry's signature. An unsigned kind has none."""
        body = self.body
        if type(body) is Seal or type(body) is Index:
            return False
        names_this_key = key.id == self.key_id and key.name == body.writer and key.algorithm is _ED25519
        if not names_this_key:
            return False
        # `self.checked` is read once, because another thread may replace it.
        checked = self.checked
        if checked is not None:
            checked_material, is_valid = checked
            if checked_material == key.material:
                return is_valid
        is_valid = key.verifies(self.text, self.signature)
        self.checked = (key.material, is_valid)
        return is_valid

    def __bytes__(self) -> bytes:
        return self.leaf

    def __repr__(self) -> str:
        return f"<Entry {self.kind} {self.id[:12]}>"


class LoggedEntry(NamedTuple):
    """An entry and its place in the log.

    Attributes:
        index: Its place in the log, from 0.
        entry: The entry.
    """

    index: int  # type: ignore[assignment]  # Hides tuple.index, which nothing needs.
    entry: Entry


@lru_cache(1024)
def _signature_opening(writer: str) -> bytes:
    """Return what stands between an entry's text and its signature. Raises `InputError` for an invalid name."""
    check_name(writer)
    return f"\n— {writer} ".encode()


def _not_an_entry(leaf: bytes) -> InputError:
    """Return the error for bytes that do not start as an entry of a known kind does."""
    kind, _, _ = leaf.partition(b"\n")
    is_later_kind = kind not in _DECODERS and _KIND.fullmatch(kind) is not None
    if is_later_kind:
        return Unsupported(f"this version of moorlog cannot check a {kind.decode()} entry; upgrade it")
    return InputError(f"not an entry, which starts with a line such as moorlog/checkpoint/v1; {_EXACT}")


def entry_text(body: Body) -> bytes:
    """Return the kind line and the body's line. Raises `InputError` if the body cannot be written as JSON."""
    try:
        return b"%s\n%s\n" % (body.KIND.encode(), canonical_body(body))
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(f"the entry holds a value that JSON cannot: {error}") from error
