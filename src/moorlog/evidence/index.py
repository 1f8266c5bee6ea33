"""What an index entry commits to: a list of runs for each group, and a list of branches for each run.

The index is a trie like the seal's map. Each leaf is a list that only grows, as its length and a rolling hash over
its members in the log's order. A member is the entry id of a run's first entry.
"""

import re
from collections.abc import Iterable
from hashlib import sha256
from itertools import islice

from moorlog.errors import InputError
from moorlog.evidence.entry import Entry, entry_text
from moorlog.evidence.fields import check_id
from moorlog.evidence.models import Checkpoint, Index
from moorlog.tlog.trie import Leaf

MAX_GROUP_DEPTH = 8
_SEPARATOR = re.compile("[/@]")
_KIND_LINE = f"{Index.KIND}\n".encode()
_EMPTY_LIST_HASH = bytes(32)
# A trie needs a leaf, and a log may have no list yet. No list has this key.
FIXED_LEAF = Leaf(sha256(b"\0").digest(), 0, _EMPTY_LIST_HASH)


def group_key(group: str) -> bytes:
    """Return the key of the list of a group's runs."""
    return sha256(b"\2" + group.encode()).digest()


def branches_key(run_id: str) -> bytes:
    """Return the key of the list of a run's branches."""
    return sha256(b"\3" + run_id.encode()).digest()


def groups_of(run_id: str) -> list[str]:
    """Return the groups that a run is in: the first eight prefixes of its id that end in `/` or `@`."""
    separators = islice(_SEPARATOR.finditer(run_id), MAX_GROUP_DEPTH)
    return [run_id[: separator.end()] for separator in separators]


def as_group(name: str) -> str:
    """Return the group that a user's name means: `order/17` and `order/17/` both mean `order/17/`.

    Raises `InputError` with the code `group_too_deep` if the index keeps no list for it, which would otherwise pass
    for a group with no runs.
    """
    check_id(name, "a group")
    group = name if _SEPARATOR.fullmatch(name[-1]) else f"{name}/"
    check_id(group, "a group, with the `/` at its end,")
    indexed = groups_of(group)
    if group not in indexed:
        raise InputError(
            f"{group!r} is more than {MAX_GROUP_DEPTH} levels deep, and the index has no list for it; "
            f"the nearest group that holds it is {indexed[-1]!r}",
            "group_too_deep",
        )
    return group


def namesake_of(group: str) -> str:
    """Return the id of the one run that a case covers beside those of its group: `order/17` for `order/17/`."""
    return group[:-1]


def branch_source_ids(first: Checkpoint) -> list[str]:
    """Return the entry ids that make a run a branch of other runs: its first entry's fork source and inputs."""
    forked = [first.fork.source] if first.fork else []
    inputs = first.computation.inputs if first.computation else ()
    return [*forked, *inputs]


def extend_list(key: bytes, leaf: Leaf | None, member: bytes) -> Leaf:
    """Return a list's leaf with one more member, an entry id as 32 bytes. `leaf` is None while the list is empty."""
    if leaf is None:
        leaf = Leaf(key, 0, _EMPTY_LIST_HASH)
    return Leaf(key, leaf.length + 1, sha256(b"\2" + leaf.tip + member).digest())


def list_leaf(key: bytes, members: Iterable[bytes]) -> Leaf | None:
    """Return the leaf of a whole list, or None if it is empty."""
    leaf = None
    for member in members:
        leaf = extend_list(key, leaf, member)
    return leaf


def index_entry(origin: str, index: int, root: bytes) -> Entry:
    """Return the index entry to log at `index`. `root` is that of the index over all earlier entries."""
    body = Index(index=index, origin=origin, root=root.hex())
    return Entry.parse(entry_text(body))


def is_index_entry(leaf: bytes) -> bool:
    """Return whether a logged entry is an index entry, without parsing it."""
    return leaf.startswith(_KIND_LINE)
