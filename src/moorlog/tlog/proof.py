"""The file that holds an inclusion proof and its head (C2SP tlog-proof, "Format").

Editors and checkouts add and drop blank lines and spaces. So a file is read as its non-blank lines, and the
exact bytes of its head are rebuilt from those. The head's signatures then show whether that was right.
"""

from binascii import b2a_base64
from typing import NamedTuple

from moorlog.errors import InputError, Unsupported
from moorlog.text import decode_saved, is_later_format
from moorlog.tlog.head import parse_head
from moorlog.tlog.text import from_base64, from_decimal

MAGIC = "c2sp.org/tlog-proof@v1"
MAX_PROOF_BYTES = 1 << 20
_REQUIRED_HEAD_LINES = 3  # The origin, the size and the root.


class Proof(NamedTuple):
    """An inclusion proof with its head, neither of them checked yet."""

    extra: bytes | None
    leaf_index: int
    path: list[bytes]
    head: bytes

    @classmethod
    def parse(cls, data: bytes) -> "Proof":
        """Read a proof, also one that an editor or a checkout has re-saved.

        Raises `InputError` if it is malformed or over `MAX_PROOF_BYTES`, and `Unsupported` for a later format.
        """
        if len(data) > MAX_PROOF_BYTES:
            raise InputError(f"the proof is over the limit of {MAX_PROOF_BYTES:,} bytes")
        lines = _saved_lines(data)
        if lines and is_later_format(lines[0], MAGIC):
            raise Unsupported(f"the first line is {lines[0]}, a later format than {MAGIC}; upgrade moorlog")
        if not lines or lines[0] != MAGIC:
            raise InputError(f"the first line is not {MAGIC}")
        lines.pop(0)

        extra = None
        if lines and lines[0].startswith("extra "):
            extra_line = lines.pop(0)
            extra = from_base64(extra_line.removeprefix("extra "), "the extra line")

        if not lines or not lines[0].startswith("index "):
            raise InputError("the index line is missing")
        index_line = lines.pop(0)
        index = from_decimal(index_line.removeprefix("index "), "the index")

        head_start = _find_head(lines)
        path = [from_base64(line, "a hash of the inclusion path", 32) for line in lines[:head_start]]
        return cls(extra, index, path, _head_from_lines(lines[head_start:]))

    def __bytes__(self) -> bytes:
        return join_proof(self.extra, self.leaf_index, path_lines(self.path), self.head)


def path_lines(path: list[bytes]) -> bytes:
    """Return the lines in which a proof holds these hashes."""
    # `b2a_base64` ends each value with a newline.
    return b"".join(map(b2a_base64, path))


def join_proof(extra: bytes | None, leaf_index: int, lines_of_path: bytes, head: bytes) -> bytes:
    """Return the bytes of a proof whose path is written already, by `path_lines`."""
    extra_line = b"" if extra is None else b"extra " + b2a_base64(extra)
    return b"%s\n%sindex %d\n%s\n%s" % (MAGIC.encode(), extra_line, leaf_index, lines_of_path, head)


def head_from_saved(data: bytes) -> bytes:
    """Return the head in a saved file, which may be a head alone or a whole proof. The head is not verified.

    Raises `InputError` if the file is not text, or is a malformed proof.
    """
    head_as_saved = data
    if data.startswith(MAGIC.encode()):
        _, _, head_as_saved = data.partition(b"\n\n")
    # An extension line may hold anything, spaces at its ends too, so a sound head that has one is taken as it is.
    if _is_head_with_extensions(head_as_saved):
        return head_as_saved
    lines = _saved_lines(data)
    if lines and (lines[0] == MAGIC or is_later_format(lines[0], MAGIC)):
        return Proof.parse(data).head
    return _head_from_lines(lines)


def _is_head_with_extensions(note: bytes) -> bool:
    try:
        state, _ = parse_head(note)
    except InputError:
        return False
    return len(state.extensions) > 0


def _saved_lines(data: bytes) -> list[str]:
    """Return the non-blank lines of a saved proof or head, without spaces or tabs at their ends."""
    lines = [line.strip(" \t") for line in decode_saved(data).split("\n")]
    return [line for line in lines if line]


def _find_head(lines: list[str]) -> int:
    """Return where the head starts among the lines that follow the index. Raises `InputError` if there is none."""
    # An origin can be a number and a hash cannot, so the head's size is the first number with none after it.
    for position in range(1, len(lines) - 1):
        is_size = lines[position].isdigit() and not lines[position + 1].isdigit()
        if is_size:
            return position - 1
    raise InputError("the head or its size is missing; is the file cut short?")


def _head_from_lines(lines: list[str]) -> bytes:
    """Return the note with these lines, and with the blank line put back before its first signature."""
    first_signature = len(lines)
    for position in range(_REQUIRED_HEAD_LINES, len(lines)):
        if lines[position].startswith("— "):
            first_signature = position
            break
    note_lines = [*lines[:first_signature], "", *lines[first_signature:]]
    return "".join(f"{line}\n" for line in note_lines).encode()
