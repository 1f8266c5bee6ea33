"""The RFC 6962 tree: growing it, making proofs from stored hashes, and checking them.

A node is named by its level (leaves are level 0) and its index within that level. Only nodes over
a full power of two of leaves are ever stored, and those never change.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Protocol

from moorlog.errors import InputError, VerificationError

EMPTY_ROOT = sha256().digest()
# The leaves under one node of this level share the rest of their paths, and a tree keeps this many of those.
_SHARED_ABOVE, _KEPT_PATHS = 12, 1024


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\0" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def parents(row: Sequence[bytes]) -> list[bytes]:
    """Hash each pair in a row of nodes, leaving out an odd one at the end."""
    pairs = iter(row)
    return [sha256(b"\1" + left + right).digest() for left, right in zip(pairs, pairs, strict=False)]


class HashReader(Protocol):
    """Wherever a tree's hashes are kept: a store, remote tiles or a list."""

    def node(self, level: int, index: int) -> bytes: ...

    def siblings(self, leaf: int, height: int) -> list[bytes]:
        """The sibling of each of the first `height` nodes on the way up from a leaf."""
        return [self.node(level, (leaf >> level) ^ 1) for level in range(height)]

    def peaks(self, size: int) -> list[bytes]:
        """The root of each full subtree on the right edge of a tree of this size, largest first."""
        levels = [level for level in range(size.bit_length()) if size >> level & 1]
        return [self.node(level, (size >> level) - 1) for level in reversed(levels)]


class Frontier:
    """A tree's right edge: one full subtree, or peak, for each set bit of its size, largest first."""

    __slots__ = ("_suffix_roots", "_upper_paths", "peaks", "root", "size")

    def __init__(self, size: int = 0, peaks: Sequence[bytes] = ()) -> None:
        self.size, self.peaks = size, list(peaks)
        roots = self.peaks[-1:]
        for peak in self.peaks[-2::-1]:
            roots.append(node_hash(peak, roots[-1]))
        self._suffix_roots = roots[::-1]
        self._upper_paths: dict[int, list[bytes]] = {}
        self.root = roots[-1] if roots else EMPTY_ROOT

    @classmethod
    def read(cls, hashes: HashReader, size: int) -> "Frontier":
        return cls(size, hashes.peaks(size))

    def extend(self, leaf_hashes: Sequence[bytes]) -> tuple["Frontier", list[list[bytes]]]:
        """Return the grown frontier and the new nodes; those of level L start at index `size >> L`."""
        kept, peaks, levels = self.peaks.copy(), [], list[list[bytes]]()
        row = list(leaf_hashes)
        while row:
            levels.append(row)
            if self.size >> (len(levels) - 1) & 1:
                row = [kept.pop(), *row]
            if len(row) & 1:
                peaks.append(row[-1])
            row = parents(row)
        return Frontier(self.size + len(leaf_hashes), kept + peaks[::-1]), levels

    def prove_inclusion(self, hashes: HashReader, index: int) -> list[bytes]:
        if not 0 <= index < self.size:
            raise InputError(f"there is no leaf {index} in a tree of size {self.size}", "out_of_range")
        if upper := self._upper_paths.get(index >> _SHARED_ABOVE):
            return hashes.siblings(index, _SHARED_ABOVE) + upper
        # The path climbs the leaf's own peak, then meets all that is right of it, then each peak to its left.
        height = (index ^ self.size).bit_length() - 1
        left = (self.size >> (height + 1)).bit_count()
        path = hashes.siblings(index, height)
        path += self._suffix_roots[left + 1 : left + 2]
        path += self.peaks[:left][::-1]
        if height >= _SHARED_ABOVE and len(self._upper_paths) < _KEPT_PATHS:
            self._upper_paths[index >> _SHARED_ABOVE] = path[_SHARED_ABOVE:]
        return path

    def prove_consistency(self, hashes: HashReader, old_size: int) -> list[bytes]:
        if not 0 <= old_size <= self.size:
            raise InputError(f"a tree of size {self.size} does not extend one of {old_size}", "out_of_range")
        if old_size in (0, self.size):
            return []
        # The proof is the old tree's last peak, unless that is its root, and the path up from that peak.
        level = _trailing_zeros(old_size)
        start = [hashes.node(level, (old_size >> level) - 1)] if old_size.bit_count() > 1 else []
        return start + self.prove_inclusion(hashes, old_size - 1)[level:]


def verify_inclusion(leaf: bytes, index: int, size: int, path: Sequence[bytes], root: bytes) -> None:
    """Check that `leaf`, a leaf's hash, is at `index` in the tree with this size and root."""
    if not 0 <= index < size:
        raise VerificationError(f"index {index} is outside a tree of size {size}")
    if _climb(leaf, index, size - 1, path) != root:
        raise VerificationError(
            "the entry, its index and its inclusion path do not lead to the head's root; one was altered"
        )


def verify_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> None:
    """Check that the second tree is the first with only appends."""
    if not 0 <= old_size <= size:
        raise VerificationError(f"a tree of size {size} cannot extend one of size {old_size}")
    if old_size in (0, size):
        holds = not proof and (old_size > 0 or old_root == EMPTY_ROOT) and (old_size < size or old_root == root)
    else:
        peak, *path = [old_root, *proof] if old_size.bit_count() == 1 or not proof else proof
        level = _trailing_zeros(old_size)
        index, last = (old_size - 1) >> level, (size - 1) >> level
        holds = _climb(peak, index, last, path) == root and old_root_in(old_size, size, [peak, *path]) == old_root
    if not holds and old_size == size and not proof:
        raise VerificationError(f"there are two different trees of size {size}")
    if not holds:
        raise VerificationError(f"the tree of size {size} is not shown to extend the one of size {old_size}")


def old_root_in(old_size: int, size: int, proof: Sequence[bytes]) -> bytes:
    """The old root that a consistency proof spells out, unchecked. One from a power of two leaves it out."""
    level = _trailing_zeros(old_size)
    sides = _sides((old_size - 1) >> level, (size - 1) >> level)
    left = [sibling for on_left, sibling in zip(sides, proof[1:], strict=False) if on_left]
    return Frontier(old_size, [*left[::-1], *proof[:1]]).root


def prefix_root(index: int, size: int, path: Sequence[bytes]) -> bytes:
    """The root of the first `index` leaves, read off a verified inclusion path for leaf `index`."""
    return Frontier(index, _left_siblings(index, size - 1, path)).root


def _sides(index: int, last: int) -> list[bool]:
    """For each step from a node up to the root, whether its sibling is on the left."""
    # Until the path meets that of the level's last node, the bits of the index decide.
    inner = (index ^ last).bit_length()
    return [bool(index >> level & 1) for level in range(inner)] + [True] * (index >> inner).bit_count()


def _climb(node: bytes, index: int, last: int, path: Sequence[bytes]) -> bytes:
    sides = _sides(index, last)
    if len(path) != len(sides):
        raise VerificationError(f"the proof's path has {len(path)} hashes where {len(sides)} are needed")
    if {len(node), *map(len, path)} != {32}:
        raise VerificationError("the proof holds a hash that is not 32 bytes long")
    for on_left, sibling in zip(sides, path, strict=True):
        node = node_hash(sibling, node) if on_left else node_hash(node, sibling)
    return node


def _left_siblings(index: int, last: int, path: Sequence[bytes]) -> list[bytes]:
    return [sibling for on_left, sibling in zip(_sides(index, last), path, strict=True) if on_left][::-1]


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1
