"""A compressed binary Merkle trie from 32-byte keys to the ends of chains, with proofs of presence and absence.

This is the map that a seal commits to. It follows no outside standard.
"Seals" in docs/reference/formats-entries.md defines it.

A branch tests one bit of the key. Bits are numbered from the most significant, and the numbers grow on the way
down. Keys with a 0 in that bit are on the left. Updating never changes a node: it makes new ones up to a new root,
so older roots stay readable.

A node is stored as a record, with big-endian numbers:

    leaf      0x00, key, length, tip
    branch    0x01, bit, left hash, right hash,    left id, right id, any one key below it

A leaf's hash is the SHA-256 of its record. A branch's is the SHA-256 of the first four fields of its record.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, Protocol

from moorlog.errors import VerificationError

_KEY_BITS = 256
_LAST_BIT = _KEY_BITS - 1
_NO_NODE = 0

_LEAF_TAG = 0
_BRANCH_TAG = 1
_LEAF = struct.Struct(">B32sQ32s")
_BRANCH = struct.Struct(">BH32s32sQQ32s")
_HASHED_BRANCH = struct.Struct(">BH32s32s")
_HASHED_BRANCH_BYTES = _HASHED_BRANCH.size
# One step of a proof: a branch's bit, and the hash of the child that the key does not lead to.
_STEP = struct.Struct(">H32s")


class Leaf(NamedTuple):
    """The end of one chain: its key, its number of entries, and the id of its last entry."""

    key: bytes
    length: int
    tip: bytes


class Node(NamedTuple):
    """Where a node's record is kept, and the node's hash."""

    id: int
    hash: bytes


class NodeReader(Protocol):
    """Where records are read from."""

    def get(self, node: int) -> bytes:
        """Return the record with this id."""
        ...


class Nodes(NodeReader, Protocol):
    """Where records are kept."""

    def add(self, record: bytes) -> int:
        """Keep a new record and return its id, which is never 0."""
        ...

    def retire(self, node: int) -> None:
        """Note that the root being built does not use this node. Older roots still do."""
        ...


def update(nodes: Nodes, root: Node | None, leaves: Sequence[Leaf]) -> Node:
    """Add or replace these leaves, and return the new root. `root` is None for an empty trie.

    There must be at least one leaf, and their keys must differ. `native/src/trie.rs` must make the same records.
    """
    leaves = sorted(leaves)
    keys = [int.from_bytes(leaf.key) for leaf in leaves]
    # `merge` runs for every node that changes, so these are looked up once, and it calls no helpers.
    get = nodes.get
    add = nodes.add
    retire = nodes.retire

    def merge(old_id: int, old_hash: bytes, start: int, end: int) -> tuple[int, bytes]:
        """Put `leaves[start:end]` into a subtree, which may be `_NO_NODE`. Return the new subtree's id and hash."""
        # 1. Find the bit that the old subtree tests, and one of its keys. All of them agree before that bit.
        #    A leaf tests no bit, and neither does an empty subtree, for which a new key stands in.
        old_bit = _KEY_BITS
        if old_id == _NO_NODE:
            old_key = keys[start]
        else:
            record = get(old_id)
            if record[0] == _LEAF_TAG:
                _, key_below, _, _ = _LEAF.unpack(record)
            else:
                _, old_bit, left_hash, right_hash, left_id, right_id, key_below = _BRANCH.unpack(record)
            old_key = int.from_bytes(key_below)

        # 2. Find the first bit in which any new key differs from it. They are sorted, so the two ends tell.
        differences = (keys[start] ^ old_key) | (keys[end - 1] ^ old_key)
        first_difference = _KEY_BITS - differences.bit_length()

        # 3. Decide which node takes the old one's place.
        if first_difference < old_bit:
            # The keys part above the old subtree. A new branch goes there, and the subtree moves down whole.
            bit = first_difference
            old_goes_right = (old_key >> (_LAST_BIT - bit)) & 1
            if old_goes_right:
                left_id = _NO_NODE
                left_hash = b""
                right_id = old_id
                right_hash = old_hash
            else:
                left_id = old_id
                left_hash = old_hash
                right_id = _NO_NODE
                right_hash = b""
        elif old_bit == _KEY_BITS:
            # There is only one key here, so its leaf is new or replaces the old one.
            if old_id != _NO_NODE:
                retire(old_id)
            record = _LEAF.pack(_LEAF_TAG, *leaves[start])
            return add(record), sha256(record).digest()
        else:
            # All the new keys belong under the old branch, so a copy of it replaces it.
            bit = old_bit
            retire(old_id)

        # 4. Divide the new leaves by the branch's bit, and merge each side that has any.
        later_bits = _LAST_BIT - bit
        least_right_key = ((old_key >> later_bits) | 1) << later_bits
        middle = bisect_left(keys, least_right_key, start, end)
        if start < middle:
            left_id, left_hash = merge(left_id, left_hash, start, middle)
        if middle < end:
            right_id, right_hash = merge(right_id, right_hash, middle, end)
        record = _BRANCH.pack(_BRANCH_TAG, bit, left_hash, right_hash, left_id, right_id, leaves[start].key)
        return add(record), sha256(record[:_HASHED_BRANCH_BYTES]).digest()

    if root is None:
        root = Node(_NO_NODE, b"")
    root_id, root_hash = merge(*root, 0, len(leaves))
    return Node(root_id, root_hash)


def find(nodes: NodeReader, root: int, keys: Sequence[bytes]) -> Iterator[Leaf]:
    """Yield the leaves that have these keys, which are sorted and at least one. No node is read twice."""
    numbers = [int.from_bytes(key) for key in keys]
    # Each item is a node, and the range of the keys that may be below it.
    stack = [(root, 0, len(keys))]
    while stack:
        node, start, end = stack.pop()
        record = nodes.get(node)
        if record[0] == _LEAF_TAG:
            leaf = _read_leaf(record)
            if leaf.key in keys[start:end]:
                yield leaf
            continue
        _, bit, _, _, left_id, right_id, key_below = _BRANCH.unpack(record)
        later_bits = _LAST_BIT - bit
        least_right_key = ((int.from_bytes(key_below) >> later_bits) | 1) << later_bits
        middle = bisect_left(numbers, least_right_key, start, end)
        if start < middle:
            stack.append((left_id, start, middle))
        if middle < end:
            stack.append((right_id, middle, end))


def prove(nodes: NodeReader, root: int, key: bytes) -> tuple[Leaf | None, bytes]:
    """Return the leaf with this key, or None if there is none, and the proof of that. `root` is a node's id.

    A proof is the leaf that the key's bits lead to, then each branch's bit and other child from there up.
    """
    asked_key = int.from_bytes(key)
    steps = []
    record = nodes.get(root)
    while record[0] != _LEAF_TAG:
        _, bit, left_hash, right_hash, left_id, right_id, _ = _BRANCH.unpack(record)
        if _has_bit(asked_key, bit):
            steps.append(_STEP.pack(bit, left_hash))
            record = nodes.get(right_id)
        else:
            steps.append(_STEP.pack(bit, right_hash))
            record = nodes.get(left_id)
    untagged_leaf = record[1:]
    proof = untagged_leaf + b"".join(reversed(steps))
    leaf = _read_leaf(record)
    if leaf.key != key:
        return None, proof
    return leaf, proof


def verify(root: bytes, key: bytes, proof: bytes) -> Leaf | None:
    """Return the leaf that the trie with this root has for `key`, or None if it provably has none.

    Raises `VerificationError` if the proof shows neither.
    """
    untagged_bytes = _LEAF.size - 1
    record = bytes([_LEAF_TAG]) + proof[:untagged_bytes]
    steps = proof[untagged_bytes:]
    if len(record) != _LEAF.size or len(steps) % _STEP.size != 0:
        raise VerificationError("the map proof is cut short")

    leaf = _read_leaf(record)
    asked_key = int.from_bytes(key)
    differences = asked_key ^ int.from_bytes(leaf.key)
    node_hash = sha256(record).digest()
    bit_below = _KEY_BITS
    for bit, sibling in _STEP.iter_unpack(steps):
        # Bits shrink on the way up, and the leaf agrees with the asked key in each one that is tested.
        if bit >= bit_below or _has_bit(differences, bit):
            raise VerificationError("the map proof does not follow the bits of the key that was asked for")
        # The side comes from the key that was asked for. So one root has one answer for it, whoever built it.
        if _has_bit(asked_key, bit):
            branch = _HASHED_BRANCH.pack(_BRANCH_TAG, bit, sibling, node_hash)
        else:
            branch = _HASHED_BRANCH.pack(_BRANCH_TAG, bit, node_hash, sibling)
        node_hash = sha256(branch).digest()
        bit_below = bit

    if node_hash != root:
        raise VerificationError("the map proof does not lead to the seal's root")
    if leaf.key != key:
        return None
    return leaf


def walk(nodes: NodeReader, root: Node) -> Iterator[Leaf]:
    """Yield every leaf in key order. Raises `VerificationError` at a node whose record does not have its hash."""
    stack = [root]
    while stack:
        node = stack.pop()
        record = nodes.get(node.id)
        is_leaf = record[0] == _LEAF_TAG
        hashed_part = record if is_leaf else record[:_HASHED_BRANCH_BYTES]
        if sha256(hashed_part).digest() != node.hash:
            raise VerificationError(f"node {node.id} of the map does not have the hash that its parent gives")
        if is_leaf:
            yield _read_leaf(record)
        else:
            _, _, left_hash, right_hash, left_id, right_id, _ = _BRANCH.unpack(record)
            stack.append(Node(right_id, right_hash))
            stack.append(Node(left_id, left_hash))


def _has_bit(key: int, bit: int) -> bool:
    return (key >> (_LAST_BIT - bit)) & 1 == 1


def _read_leaf(record: bytes) -> Leaf:
    _, key, length, tip = _LEAF.unpack(record)
    return Leaf(key, length, tip)
