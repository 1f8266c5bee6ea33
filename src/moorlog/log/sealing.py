"""Bringing the map up to date, and making the seal for it."""

from hashlib import sha256

import msgspec

from moorlog.errors import Refused
from moorlog.evidence.entry import Entry
from moorlog.evidence.models import Checkpoint
from moorlog.evidence.seals import GRANTS_KEY, chain_leaf, run_key, seal_entry
from moorlog.log.map import StoredMap
from moorlog.log.snapshot import Snapshot
from moorlog.tlog.head import parse_head
from moorlog.tlog.trie import Leaf

_KIND = f"{Checkpoint.KIND}\n".encode()


class _Evidence(msgspec.Struct, gc=False):
    parent_run_id: str


class _Place(msgspec.Struct, gc=False):
    evidence: _Evidence
    sequence: int


_decode_place = msgspec.json.Decoder(_Place).decode


def next_seal(snapshot: Snapshot, claimed: Entry | None) -> Entry:
    """Write the map, and return the seal that is the next entry. If that is not `claimed`, change nothing."""
    size, chains = snapshot.size, StoredMap(snapshot.txn, snapshot.tables)
    leaves = _changed_chains(snapshot, max(chains.versions(), default=0), size)
    if not size:
        raise Refused("a log starts with its genesis entry", "false_seal")
    root = chains.build(leaves)
    seal = seal_entry(snapshot.origin, size, root.hash)
    if claimed and claimed.leaf != seal.leaf:
        raise Refused(
            f"the seal is false: the entries before it give the root {root.hash.hex()} at index {size}", "false_seal"
        )
    witnessed = snapshot.meta(b"witnessed")
    chains.save(size + 1, root, keep=[parse_head(witnessed)[0].size if witnessed else 0, *snapshot.store.held_seals])
    return seal


def _changed_chains(snapshot: Snapshot, start: int, end: int) -> list[Leaf]:
    """A false seal is for ever, so each tip must come out the same from the entries and from the indexes."""
    newest: dict[str, tuple[int, bytes]] = {}
    grants_changed = False
    for leaf in snapshot.leaves(start, end):
        if leaf.startswith(_KIND):
            text = leaf[: leaf.find(b"\n", len(_KIND)) + 1]
            place = _decode_place(text[len(_KIND) :])
            newest[place.evidence.parent_run_id] = (place.sequence, sha256(text).digest())
        else:
            grants_changed = True
    leaves = []
    for run_id, (sequence, entry_id) in newest.items():
        run = snapshot.run(run_id)
        if run is None or run[0].sequence != sequence or run[0].entry_id != entry_id.hex():
            raise snapshot.store.damaged(f"its record of run {run_id!r} does not follow from its entries")
        leaves.append(Leaf(run_key(run_id), sequence, entry_id))
    if grants_changed:
        tip, indexes = snapshot.grant_tip(), list(snapshot.grants())
        if tip is None or tip.length != len(indexes) or tip.entry_id != snapshot.entry(indexes[-1]).entry.id:
            raise snapshot.store.damaged("its record of the newest grant does not follow from its entries")
        leaves.append(chain_leaf(GRANTS_KEY, tip.length, tip.entry_id))
    return leaves
