"""The bytes of a record store, as docs/reference/formats-records.md gives them.

A file is lines, each of which has a line feed before it and a checksum. So a write that a crash or a full disk cut
short spoils only its own line, and nothing has to be repaired before the next write.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import msgspec

from moorlog.errors import Unsupported
from moorlog.evidence.models import Checkpoint
from moorlog.evidence.records.commit import Record

FORMAT = "moorlog/record-store/v1"
_CHECKSUM_DIGITS = 8
# A key only finds a line within its run. What is found is then checked against the whole digest.
_KEY_DIGITS = 16


class RunName(NamedTuple):
    """A run, and the log that it is in. Several logs may share a store."""

    origin: str
    run_id: str

    @classmethod
    def of(cls, body: Checkpoint) -> "RunName":
        """Return the run that a checkpoint is in."""
        return cls(body.origin, body.evidence.parent_run_id)


class Header(msgspec.Struct, array_like=True, tag="h"):
    """Says whose file this is."""

    format: str
    origin: str
    run_id: str


class StepLine(msgspec.Struct, array_like=True, tag="s"):
    """What is kept of one step. The salt, or the record, is empty if the step has none."""

    written_at_ms: int
    # From the digest of the step's commitment or, if it has no record, of its state.
    key: str
    salt: bytes
    seed: bytes
    text: msgspec.Raw

    @classmethod
    def of(cls, digest: str, salt: bytes | None, record: Record | None = None) -> "StepLine":
        """Return the line, dated now, that keeps a state's salt and a record, and that `digest` finds."""
        if record is None:
            record = Record(b"", b"null")
        return cls(time.time_ns() // 1_000_000, key_of(digest), salt or b"", record.seed, msgspec.Raw(record.text))


class Tombstone(msgspec.Struct, array_like=True, tag="t"):
    """The state of a logged declaration that the run's records were erased."""

    state: msgspec.Raw


Line = Header | StepLine | Tombstone
_decode = msgspec.json.Decoder(Line).decode


def key_of(digest: str) -> str:
    """Return what a line is found by, for a digest of the form `algorithm:hex`."""
    _, _, digits = digest.partition(":")
    return digits[:_KEY_DIGITS].lower()


def encode(line: Line) -> bytes:
    """Return a line as it is appended to a file."""
    content = msgspec.json.encode(line)
    return b"\n" + _checksum(content) + content


def encode_header(run: RunName) -> bytes:
    """Return the line that comes before all others in a run's file."""
    return encode(Header(FORMAT, run.origin, run.run_id))


def decode(data: bytes) -> Iterator[Line | None]:
    """Yield a file's lines, with None for each that is torn or altered. Raises `Unsupported` for a later format."""
    for written in data.split(b"\n"):
        if not written:
            continue
        content = written[_CHECKSUM_DIGITS:]
        if not content or written[:_CHECKSUM_DIGITS] != _checksum(content):
            yield None
            continue
        try:
            line: Line = _decode(content)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Unsupported(f"the record store has a line that is not of {FORMAT}; upgrade moorlog") from error
        if isinstance(line, Header) and line.format != FORMAT:
            raise Unsupported(f"the record store is a {line.format[:80]!r}, and not a {FORMAT}; upgrade moorlog")
        yield line


def _checksum(content: bytes) -> bytes:
    return b"%08x" % crc32(content)
