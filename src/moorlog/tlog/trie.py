"""A compressed binary Merkle trie from 32-byte keys to the ends of chains, with proofs of presence and absence.

A branch tests one bit of the key, counted from the most significant, and bits grow on the way down. Updating
never changes a node: it makes new ones up to a new root, so older roots stay readable.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, Protocol

from moorlog.errors import VerificationError

_BITS = 256
# A leaf's record is what gets hashed. So are the first 67 bytes of a branch's, which goes on with its
# children's ids and any one key below it.
_LEAF = struct.Struct(">B32sQ32s")
_BRANCH = struct.Struct(">BH32s32sQQ32s")
_HASHED = 67
_STEP = struct.Struct(">H32s")


class Leaf(NamedTuple):
    key: bytes
    length: int
    tip: bytes


class Node(NamedTuple):
    id: int
    hash: bytes


class Nodes(Protocol):
    """Where records are kept."""

    def get(self, node: int) -> bytes: ...

    def add(self, record: bytes) -> int: ...

    def retire(self, node: int) -> None:
        """The root being built does not use this node."""
        ...


def update(nodes: Nodes, root: Node | None, leaves: Sequence[Leaf]) -> Node:
    """Set these leaves, whose keys must differ, and return the new root. There must be at least one."""
    leaves = sorted(leaves)
    keys = [int.from_bytes(leaf.key) for leaf in leaves]
    get, add, retire = nodes.get, nodes.add, nodes.retire

    def merge(old: int, old_hash: bytes, low: int, high: int) -> tuple[int, bytes]:
        """The subtree `old`, or none if that is 0, with `leaves[low:high]` set in it."""
        own_bit, own_key = _BITS, keys[low]
        if old:
            record = get(old)
            if record[0]:
                _, own_bit, left_hash, right_hash, left, right, below = _BRANCH.unpack(record)
            else:
                below = record[1:33]
            own_key = int.from_bytes(below)
        bit = _BITS - ((keys[low] ^ own_key) | (keys[high - 1] ^ own_key)).bit_length()
        if bit >= own_bit:
            bit = own_bit
            if old:
                retire(old)
            if bit == _BITS:
                record = _LEAF.pack(0, *leaves[low])
                return add(record), sha256(record).digest()
        elif own_key >> (_BITS - 1 - bit) & 1:  # The keys part above the old subtree, which moves down whole.
            left, left_hash, right, right_hash = 0, b"", old, old_hash
        else:
            left, left_hash, right, right_hash = old, old_hash, 0, b""
        shift = _BITS - 1 - bit
        middle = bisect_left(keys, (own_key >> shift | 1) << shift, low, high)
        if low < middle:
            left, left_hash = merge(left, left_hash, low, middle)
        if middle < high:
            right, right_hash = merge(right, right_hash, middle, high)
        record = _BRANCH.pack(1, bit, left_hash, right_hash, left, right, leaves[low].key)
        return add(record), sha256(record[:_HASHED]).digest()

    return Node(*merge(*(root or (0, b"")), 0, len(leaves)))


def prove(nodes: Nodes, root: int, key: bytes) -> tuple[Leaf | None, bytes]:
    """The leaf with this key, if there is one, and the proof of that.

    A proof is the leaf that the key's bits lead to, then each branch's bit and other child from there up.
    """
    number, steps = int.from_bytes(key), []
    record = nodes.get(root)
    while record[0]:
        _, bit, _, _, left, right, _ = _BRANCH.unpack(record)
        if number >> (_BITS - 1 - bit) & 1:
            steps.append(record[1:35])
            record = nodes.get(right)
        else:
            steps.append(record[1:3] + record[35:_HASHED])
            record = nodes.get(left)
    leaf = Leaf(*_LEAF.unpack(record)[1:])
    return leaf if leaf.key == key else None, record[1:] + b"".join(reversed(steps))


def verify(root: bytes, key: bytes, proof: bytes) -> Leaf | None:
    """The leaf that the trie with this root has for `key`, or None if it provably has none."""
    record, steps = b"\0" + proof[: _LEAF.size - 1], proof[_LEAF.size - 1 :]
    if len(record) != _LEAF.size or len(steps) % _STEP.size:
        raise VerificationError("the map proof is cut short")
    leaf = Leaf(*_LEAF.unpack(record)[1:])
    asked, found = int.from_bytes(key), int.from_bytes(leaf.key)
    node, below = sha256(record).digest(), _BITS
    for bit, other in _STEP.iter_unpack(steps):
        # The side comes from the key that was asked for. So one root has one answer for it, whoever built it.
        if bit >= below or (asked ^ found) >> (_BITS - 1 - bit) & 1:
            raise VerificationError("the map proof does not follow the bits of the key that was asked for")
        children = other + node if asked >> (_BITS - 1 - bit) & 1 else node + other
        node, below = sha256(b"\1" + bit.to_bytes(2) + children).digest(), bit
    if node != root:
        raise VerificationError("the map proof does not lead to the seal's root")
    return leaf if leaf.key == key else None


def walk(nodes: Nodes, root: Node) -> Iterator[Leaf]:
    """Every leaf in key order, rehashing each node on the way."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        record = nodes.get(node.id)
        if sha256(record[:_HASHED] if record[0] else record).digest() != node.hash:
            raise VerificationError(f"node {node.id} of the map does not have the hash that its parent gives")
        if record[0]:
            _, _, left_hash, right_hash, left, right, _ = _BRANCH.unpack(record)
            waiting += [Node(right, right_hash), Node(left, left_hash)]
        else:
            yield Leaf(*_LEAF.unpack(record)[1:])
