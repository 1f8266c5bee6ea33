"""The tree and the trie as their definitions give them: slow, recursive, and sharing no code with the product."""

from functools import cache
from hashlib import sha256


@cache
def tree_root(leaves):
    """RFC 6962's hash of a tuple of leaves."""
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + tree_root(leaves[:half]) + tree_root(leaves[half:])).digest()


class TreeHashes:
    """A `HashReader` over leaves."""

    def __init__(self, leaves):
        self._leaves = tuple(leaves)

    def node(self, level, index):
        return tree_root(self._leaves[index << level : (index + 1) << level])

    def siblings(self, leaf, height):
        return [self.node(level, (leaf >> level) ^ 1) for level in range(height)]

    def peaks(self, size):
        return [self.node(level, (size >> level) - 1) for level in range(63, -1, -1) if size >> level & 1]


def bit_of(key, bit):
    return key[bit // 8] >> (7 - bit % 8) & 1


def trie_root(chains):
    """`chains` maps each key to a length and a tip."""
    if len(chains) == 1:
        return sha256(b"\0" + _record(chains)).digest()
    bit, sides = _split(chains)
    return sha256(b"\1" + bit.to_bytes(2) + trie_root(sides[0]) + trie_root(sides[1])).digest()


def trie_proof(chains, key):
    if len(chains) == 1:
        return _record(chains)
    bit, sides = _split(chains)
    side = bit_of(key, bit)
    return trie_proof(sides[side], key) + bit.to_bytes(2) + trie_root(sides[1 - side])


def _record(chains):
    ((key, (length, tip)),) = chains.items()
    return key + length.to_bytes(8) + tip


def _split(chains):
    bit = next(bit for bit in range(256) if len({bit_of(key, bit) for key in chains}) == 2)
    return bit, [{key: end for key, end in chains.items() if bit_of(key, bit) == side} for side in (0, 1)]
