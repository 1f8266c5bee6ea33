"""What a failover bucket holds.

| object           | content                                                                               |
| ---------------- | ------------------------------------------------------------------------------------- |
| `head`           | a `BucketHead`. Each commit is one conditional write of it, with the commit's entries |
| `tile/entries/N` | the full bundles of tlog-tiles, written only from entries that `head` has held        |
| `kept-heads/N`   | the kept heads, in pages that `kept_heads.py` writes apart from any commit            |

So a writer whose conditional write fails has put nothing of its commit in the bucket.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec

from moorlog.errors import Damaged, InputError, Unsupported, VerificationError
from moorlog.log.recovery.copy import Copy
from moorlog.protocol.kept_heads_page import KeptHeadsPage, page_path, parse_page
from moorlog.storage.object_store import PARALLEL, Bucket, File, ObjectStore
from moorlog.tlog.head import Head
from moorlog.tlog.merkle import Frontier
from moorlog.tlog.policy import Policy
from moorlog.tlog.tiles import WIDTH, Tile, join_bundle, split_bundle

PATH = "head"
FORMAT = 1


class _Versioned(msgspec.Struct, frozen=True):
    """The one field that every format has. It is read first, to tell a later format from damage."""

    format: int


class BucketHead(_Versioned, frozen=True):
    """The log's heads and newest entries, and who is writing. Its field names are stored."""

    # The process that is writing, or nobody after a clean stop. It raises `beat` to show that it is alive.
    writer: str
    beat: int
    private: bool
    # The notes of the heads, in the order of `Copy.heads`.
    notes: list[bytes]
    # How many full bundles are known to be in the bucket.
    bundles: int
    # The entries that follow those bundles.
    tail: list[bytes]
    # Set by the first indexed writer, which may fail before it logs an index entry. Every later writer is indexed too.
    indexed: bool = False

    @classmethod
    def read(cls, bucket: Bucket, file: File) -> "BucketHead":
        """Decode the object `head`. Raise `Unsupported` for a later format, and `Damaged` if it is malformed."""
        try:
            versioned = msgspec.msgpack.decode(file.data, type=_Versioned)
            if versioned.format > FORMAT:
                raise Unsupported(f"{bucket.name} was written by a later moorlog; upgrade this one")
            return msgspec.msgpack.decode(file.data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Damaged(f"{bucket.name}/{PATH} is damaged, or is not moorlog's ({error})") from error

    @property
    def size(self) -> int:
        return self.bundles * WIDTH + len(self.tail)

    def full_bundles(self) -> dict[str, bytes]:
        """Return the bundles that the tail has completed, by path."""
        bundles = {}
        for offset in range(len(self.tail) // WIDTH):
            tile = Tile(None, self.bundles + offset)
            start = offset * WIDTH
            bundles[tile.path] = join_bundle(self.tail[start : start + WIDTH])
        return bundles

    def trimmed(self) -> "BucketHead":
        """Return this head without the entries of `full_bundles`. Write it only once those are in the bucket."""
        full = len(self.tail) // WIDTH
        return msgspec.structs.replace(self, bundles=self.bundles + full, tail=self.tail[full * WIDTH :])

    def copy(self, bucket: Bucket, policy: Policy) -> Copy:
        """Verify the heads, and return the bucket's content as a copy of the log."""
        try:
            heads = [Head(note, policy) for note in self.notes]
        except (InputError, VerificationError) as error:
            raise VerificationError(f"{bucket.name} holds a head that is not this log's: {error}") from error
        if not heads or heads[0].size != self.size:
            raise Damaged(f"{bucket.name}/{PATH} is damaged: its entries are not as many as its head covers")
        leaves = partial(self._leaves, bucket)
        kept_heads = partial(read_kept_heads, bucket)
        return Copy(bucket.name, heads, leaves, self.private, bucket.name, indexed=self.indexed, kept_heads=kept_heads)

    def _leaves(self, bucket: Bucket, known: Frontier) -> Iterator[bytes]:
        """Yield the entries that follow `known`, unverified: first from the bundles, and then from the tail."""
        numbers = range(known.size // WIDTH, self.bundles)
        with ThreadPoolExecutor(PARALLEL) as threads:
            for start in range(0, len(numbers), PARALLEL):
                tiles = [Tile(None, number) for number in numbers[start : start + PARALLEL]]
                files = threads.map(bucket.get, [tile.path for tile in tiles])
                for tile, file in zip(tiles, files, strict=True):
                    if file is None:
                        raise Damaged(f"{bucket.name}/{tile.path} is missing")
                    known_in_bundle = max(known.size - tile.start, 0)
                    yield from split_bundle(file.data)[known_in_bundle:]
        known_in_tail = max(known.size - self.bundles * WIDTH, 0)
        yield from self.tail[known_in_tail:]


def read_kept_heads(bucket: ObjectStore, after: int) -> KeptHeadsPage | None:
    """Return a page of kept heads, or None if the bucket has no such page. Raise `InputError` if it is malformed."""
    file = bucket.get(page_path(after))
    if file is None:
        return None
    return parse_page(file.data, after)
