"""What a checkpoint came from, what depends on it, and what is stale: whole answers from bounded stretches.

Each entry of an answer is checked to belong in it. A trace is also checked to be whole, since entries name their
parents. The server can omit a child, a write or an overwrite unnoticed.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from moorlog.client.verify_response import expect
from moorlog.errors import InputError, NotFound
from moorlog.evidence.addresses import Place
from moorlog.evidence.computation import HasEntry
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.fields import MAX_ITEMS, is_hash
from moorlog.evidence.models import Address, Checkpoint, Read
from moorlog.evidence.provenance import misses, parent_ids, writes_at
from moorlog.protocol.backend import LAST_INDEX, PAGE, Backend
from moorlog.protocol.provenance import Graph, Overwrite, Overwrites
from moorlog.runtime.checked_walk import CheckedWalk, check_withheld

# A checkpoint id, an entry id, an entry, or something that holds one, such as a receipt.
Subject = str | Entry | HasEntry


class Stale(NamedTuple):
    """A checkpoint to run again.

    Attributes:
        index: Its place in the log.
        entry: Its entry.
        read: Its first read to miss a write, or None if it only depends on a stale checkpoint.
        overwritten_by: The checkpoint whose write that read missed. It is None too where the reader may not have that
            entry.
    """

    index: int  # type: ignore[assignment]
    entry: Entry
    read: Read | None = None
    overwritten_by: LoggedEntry | None = None


class Staleness(NamedTuple):
    """What went stale up to some size of the log.

    Attributes:
        checkpoints: The stale checkpoints, in an order for running them again.
        size: That size. Give it as the next `since`.
    """

    checkpoints: list[Stale]
    size: int


def find_subject(backend: Backend, subject: Subject) -> LoggedEntry:
    """Look up the checkpoint that a query is about. Raises `NotFound` if the log has none."""
    if isinstance(subject, str):
        name = subject
        # The entry id comes first: any writer can give a checkpoint of its own an id that is spelt like one.
        receipt = backend.receipt("entry", name) if is_hash(name) else None
        if receipt is None:
            receipt = backend.receipt("checkpoint", name)
    else:
        entry = getattr(subject, "entry", subject)
        if not isinstance(entry, Entry):
            raise InputError(f"give a checkpoint's id, its entry id or its receipt, not {type(subject).__name__}")
        name = entry.id
        receipt = backend.receipt("entry", name)
    if receipt is None or not isinstance(receipt.entry.body, Checkpoint):
        raise NotFound(f"the log has no checkpoint {name!r}")
    return LoggedEntry(receipt.index, receipt.entry)


def written(graph: Graph, address: Place) -> Iterator[LoggedEntry]:
    """Yield the checkpoints whose writes are visible at an address, oldest first."""
    after = -1
    while True:
        entries, more = graph.written(address, after, PAGE)
        for logged in entries:
            expect(logged.index > after and writes_at(logged.entry, address), "a write to another address, or again")
            after = logged.index
            yield logged
        if not more:
            return
        expect(entries, "an empty page that is not the last")


def current_read(graph: Graph, address: Address) -> Read:
    """Return a read of this address that names every write that is visible there."""
    # Take one more than a read may name, so that too long a list is refused and not cut short.
    visible = islice(written(graph, address), MAX_ITEMS + 1)
    saw = tuple(logged.entry.id for logged in visible)
    return Read(address.id, address.path, saw, address.type)


def trace(graph: Graph, subject: LoggedEntry, partial: bool) -> Iterator[LoggedEntry]:
    """Yield all that `subject` came from, newest first."""
    expected_ids = {subject.entry.id}
    walk = CheckedWalk(graph, "trace", [subject.index], partial, subject.index + 1)
    for logged in walk:
        expect(logged.entry.id in expected_ids, "a checkpoint that it did not come from")
        expected_ids.remove(logged.entry.id)
        expected_ids.update(parent_ids(logged.entry.checkpoint))
        if logged.index != subject.index:
            yield logged
    expect(not expected_ids or walk.withheld, "the trace leaves out a checkpoint that it came from")


def impact(graph: Graph, roots: Iterable[int], partial: bool, size: int | None = None) -> Iterator[LoggedEntry]:
    """Yield the roots and all that depends on them, among the first `size` entries: by default, all there are."""
    unseen_roots = set(roots)
    reached_ids: set[str] = set()
    for logged in CheckedWalk(graph, "impact", list(unseen_roots), partial, size):
        is_root = logged.index in unseen_roots
        has_reached_parent = not reached_ids.isdisjoint(parent_ids(logged.entry.checkpoint))
        expect(is_root or has_reached_parent, "a checkpoint that does not depend on it")
        unseen_roots.discard(logged.index)
        reached_ids.add(logged.entry.id)
        yield logged
    expect(not unseen_roots, "the walk leaves out a checkpoint that it started from")


def stale(backend: Backend, since: int, partial: bool, wait: float = 0) -> Staleness:
    """Return what went stale from index `since` on. If nothing has, wait up to `wait` seconds for something to."""
    if not isinstance(since, int) or not 0 <= since <= LAST_INDEX:
        raise InputError("since is a size that the log has had, from 0", "out_of_range")
    first_page = backend.graph.overwrites((since, 0), PAGE, wait)
    size = first_page.size
    if since > size:
        raise InputError(f"since is {since}, and the log has only {size} entries", "out_of_range")
    readers = _stale_readers(backend, since, first_page, partial)
    checkpoints = []
    for index, entry in impact(backend.graph, readers, partial, size):
        checkpoints.append(readers.get(index) or Stale(index, entry))
    return Staleness(checkpoints, size)


def _stale_readers(backend: Backend, since: int, page: Overwrites, partial: bool) -> dict[int, Stale]:
    """Return, by index, the checkpoints whose own reads were overwritten, up to the size of this first page."""
    size = page.size
    place = (since, 0)
    find_seen = lru_cache(MAX_ITEMS)(lambda entry_id: _find_seen(backend, entry_id, partial))
    readers = {}
    while True:
        check_withheld(page.withheld, partial)
        entries = {logged.index: logged for logged in page.entries}
        for overwrite in page.overwrites:
            expect(overwrite.place >= place, "an earlier overwrite")
            if overwrite.place[0] < size:
                readers[overwrite.reader] = _check_overwrite(overwrite, entries, page.withheld, find_seen)
        if page.next is None or page.next[0] >= size:
            return readers
        expect(page.next > place, "an earlier page")
        place = page.next
        page = backend.graph.overwrites(place, PAGE)


def _check_overwrite(
    overwrite: Overwrite,
    entries: dict[int, LoggedEntry],
    withheld: bool,
    find_seen: Callable[[str], LoggedEntry | None],
) -> Stale:
    """Check that the read which the log names really misses the write that it names, and return the reader."""
    expect(overwrite.reader in entries, "a read that there is not")
    reader = entries[overwrite.reader]
    computation = reader.entry.checkpoint.computation
    reads = computation.reads if computation else ()
    expect(0 <= overwrite.read < len(reads) and overwrite.write != overwrite.reader, "a read that there is not")
    read = reads[overwrite.read]

    writer = entries.get(overwrite.write)
    if writer is None:
        expect(withheld, "a write that the read does not miss")
    else:
        # All that a read saw came before it, so none of that can have replaced a write that came after it.
        seen_ids = read.saw if overwrite.write < overwrite.reader else ()
        seen = filter(None, map(find_seen, seen_ids))
        expect(misses(read, writer, seen), "a write that the read does not miss")
    return Stale(reader.index, reader.entry, read, writer)


def _find_seen(backend: Backend, entry_id: str, partial: bool) -> LoggedEntry | None:
    """Return a checkpoint that a read saw, or None if this key may not read it and the caller allows that."""
    receipt = backend.receipt("entry", entry_id)
    if receipt is None:
        check_withheld(True, partial)
        return None
    expect(receipt.entry.kind == "checkpoint", "a read of what is no checkpoint")
    return LoggedEntry(receipt.index, receipt.entry)
