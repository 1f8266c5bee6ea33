"""Finds entries by values that are as good as random: entry ids and state digests.

In a B-tree, each such key would dirty a page of its own in every commit. So the log is cut into segments, large
for old entries and small for new ones, and an append rewrites only the newest segments.

A segment is a sorted array of 64-bit words. A word's high half is a value's CRC-32, and its low half is the offset
of that value's entry in the segment. Different values can share a CRC, so a look-up gives only candidates, which
its caller must check. In a large log, `digest_filter.py` spares it most of the segments.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

from moorlog.errors import Damaged
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Checkpoint
from moorlog.log.store.digest_filter import SEGMENTS_PER_BAND, DigestFilter
from moorlog.storage.lmdb_env import Table, Txn

# In entries, largest first. The newest segment holds the remainder, and may be smaller than any of these.
_SEGMENT_SIZES = (1 << 18, 1 << 14, 1 << 10, 1 << 6)
_WORDS_PER_PAGE = 508
_OFFSET_MASK = (1 << 32) - 1
# Segments are merged about this many words at a time, because a word takes 5 times its bytes as a Python integer.
_WORDS_PER_SORT = 8192

# Sorted words, and what to add to each so that its offset counts from the start of the segment being written.
_Part = tuple[Sequence[int], int]


def state_digest_of(entry: Entry) -> str:
    """Return the state digest under which an entry is indexed. It is empty unless the entry is a checkpoint."""
    body = entry.body
    return body.evidence.state_digest.lower() if type(body) is Checkpoint else ""


class DigestIndex:
    """The index within one transaction.

    A segment is stored in pages. A page's key is the segment's start followed by the page's last word, so the first
    key at or after a word is that of the page which would hold it.
    """

    def __init__(
        self, txn: Txn, table: Table, shadow: "Table | None" = None, filter_table: "Table | None" = None
    ) -> None:
        """With a `shadow`, `append` writes that table too, and raises `Damaged` if the two differ where it reads.

        With a `filter_table`, `candidates` uses the filter and `append` extends it.
        """
        self._txn = txn
        self._table = table
        self._shadow = shadow
        self._filter_table = filter_table

    def candidates(self, value: str, size: int, first: int = 0) -> Iterator[int]:
        """Yield in order the indexes, from `first` on, of all entries that may have `value` in a log of `size`."""
        crc = crc32(value.encode())
        crc_bits = crc << 32
        highest_word = crc_bits | _OFFSET_MASK
        cursor = self._txn.cursor(self._table)
        for start in self._starts_to_search(crc, size, first):
            segment_key = start.to_bytes(8)
            lowest_word = crc_bits | max(first - start, 0)
            found = cursor.set_range(segment_key + lowest_word.to_bytes(8))
            while found and cursor.key().startswith(segment_key):
                words = _words_of(cursor.value())
                end = bisect_left(words, highest_word)
                begin = bisect_left(words, lowest_word, 0, end)
                for word in words[begin:end]:
                    yield start + (word & _OFFSET_MASK)
                if end < len(words):
                    break
                # The matches reach the end of this page, so the next one may have more.
                found = cursor.next()

    def append(self, size: int, *columns: Sequence[str]) -> None:
        """Index the entries that follow the first `size`. Each column has one value for each of them."""
        new_size = size + len(columns[0])
        starts = _segment_starts(new_size, size)
        ends = [*starts[1:], new_size]
        for start, end in zip(starts, ends, strict=True):
            if end <= size:
                continue  # This segment has no new entry.
            parts = self._remove_segments_from(start, size)
            words = []
            first_new = max(start, size)
            for column in columns:
                values = column[first_new - size : end - size]
                crcs = map(crc32, map(str.encode, values))
                words += [crc << 32 | offset for offset, crc in enumerate(crcs, first_new - start)]
            words.sort()
            self._write_segment(start, _merged([*parts, (words, 0)]))
        complete_bands = new_size // _band_size()
        if self._filter_table is not None and complete_bands > 0:
            DigestFilter(self._txn, self._filter_table).extend(complete_bands, self._agreed_words)

    def _starts_to_search(self, crc: int, size: int, first: int) -> Iterator[int]:
        """Yield those of `_segment_starts` that the filter does not rule out for this CRC."""
        if self._filter_table is not None:
            segment_size = _SEGMENT_SIZES[0]
            band_size = _band_size()
            for band in range(first // band_size, size // band_size):
                for segment in DigestFilter(self._txn, self._filter_table).segments(band, crc):
                    if segment >= first // segment_size:
                        yield segment * segment_size
            first = max(first, size - size % band_size)
        yield from _segment_starts(size, first)

    def _agreed_words(self, segment: int, lowest: int, highest: int) -> "array[int]":
        """Return the words, from `lowest` to `highest`, of the largest segment that has this number."""
        start = segment * _SEGMENT_SIZES[0]
        words = self._words_between(self._table, start, lowest, highest)
        if self._shadow is not None and self._words_between(self._shadow, start, lowest, highest) != words:
            raise _damaged()
        return words

    def _words_between(self, table: Table, start: int, lowest: int, highest: int) -> "array[int]":
        segment_key = start.to_bytes(8)
        words = array("Q")
        cursor = self._txn.cursor(table)
        found = cursor.set_range(segment_key + lowest.to_bytes(8))
        while found and cursor.key().startswith(segment_key):
            words.frombytes(_words_of(cursor.value()).tobytes())
            if words and words[-1] >= highest:
                break
            found = cursor.next()
        return words[bisect_left(words, lowest) : bisect_right(words, highest)]

    def _remove_segments_from(self, start: int, size: int) -> list[_Part]:
        """Remove the segments of a log of `size` that a new one at `start` replaces, and return them."""
        old_starts = {each for each in _segment_starts(size, start) if each >= start}
        words_by_shift: dict[int, array[int]] = defaultdict(lambda: array("Q"))
        shadow_pages = None if self._shadow is None else self._remove_pages_from(self._shadow, start)
        for key, page in self._remove_pages_from(self._table, start):
            differs_from_shadow = shadow_pages is not None and next(shadow_pages, None) != (key, page)
            old_start = int.from_bytes(key[:8])
            if differs_from_shadow or old_start not in old_starts or len(page) % 8 != 0:
                raise _damaged()
            words_by_shift[old_start - start].frombytes(page)
        if shadow_pages is not None and next(shadow_pages, None) is not None:
            raise _damaged()
        return [(words, shift) for shift, words in words_by_shift.items()]

    def _remove_pages_from(self, table: Table, start: int) -> Iterator[tuple[bytes, bytes]]:
        cursor = self._txn.cursor(table)
        while cursor.set_range(start.to_bytes(8)):
            row = cursor.item()
            cursor.delete()
            yield row

    def _write_segment(self, start: int, sorted_lists: Iterable[list[int]]) -> None:
        segment_key = start.to_bytes(8)
        for page in _pages(sorted_lists):
            key = segment_key + page[-1].to_bytes(8)
            self._txn.put(key, page.tobytes(), db=self._table)
            if self._shadow is not None:
                self._txn.put(key, page.tobytes(), db=self._shadow)


def _merged(parts: list[_Part]) -> Iterator[list[int]]:
    """Yield all the parts' words in order, as one list for each of several equal ranges of CRCs."""
    ranges = sum(len(words) for words, _ in parts) // _WORDS_PER_SORT + 1
    taken = [0] * len(parts)
    for number in range(1, ranges + 1):
        first_crc_beyond = (number << 32) // ranges
        merged: list[int] = []
        for position, (words, shift) in enumerate(parts):
            end = bisect_left(words, first_crc_beyond << 32, taken[position])
            in_range = words[taken[position] : end]
            merged += [word + shift for word in in_range] if shift else in_range
            taken[position] = end
        merged.sort()
        yield merged


def _pages(lists: Iterable[list[int]]) -> Iterator["array[int]"]:
    """Yield the words of all the lists in full pages, and then any that remain."""
    waiting = array("Q")
    for words in lists:
        waiting.fromlist(words)
        while len(waiting) >= _WORDS_PER_PAGE:
            yield waiting[:_WORDS_PER_PAGE]
            del waiting[:_WORDS_PER_PAGE]
    if waiting:
        yield waiting


def _words_of(page: bytes) -> memoryview:
    if len(page) % 8 != 0:
        raise _damaged()
    return memoryview(page).cast("Q")


def _damaged() -> Damaged:
    return Damaged("the store's index of entry ids is damaged; run `moorlog check`")


def _band_size() -> int:
    """Return how many entries a band of the filter covers."""
    return SEGMENTS_PER_BAND * _SEGMENT_SIZES[0]


def _segment_starts(size: int, first: int = 0) -> list[int]:
    """Return where each segment of a log of `size` starts, leaving out the largest ones that end before `first`."""
    starts: list[int] = []
    covered = first - first % _SEGMENT_SIZES[0]
    for segment_size in _SEGMENT_SIZES:
        end = size - size % segment_size
        starts += range(covered, end, segment_size)
        covered = end
    if covered < size:
        starts.append(covered)
    return starts
