"""The index as docs/reference/formats-entries.md defines it, by a plain scan. It shares no code with the product."""

from hashlib import sha256

from tests.plain import trie_root


def scan(entries):
    """Return each list's members as pairs of an index and an entry id, by the bytes that its key is the hash of."""
    run_of = {}
    lists = {}
    for index, entry in enumerate(entries):
        if entry.kind != "checkpoint":
            continue
        body = entry.body
        run = body.evidence.parent_run_id
        run_of[entry.id] = run
        if body.sequence != 1:
            continue
        groups = [run[: at + 1] for at, character in enumerate(run) if character in "/@"][:8]
        sources = list(body.computation.inputs) if body.computation else []
        if body.fork:
            sources.append(body.fork.source)
        names = {b"\2" + group.encode() for group in groups} | {b"\3" + run_of[it].encode() for it in sources}
        for name in names:
            lists.setdefault(name, []).append((index, bytes.fromhex(entry.id)))
    return lists


def index_root(entries):
    leaves = {sha256(b"\0").digest(): (0, bytes(32))}
    for name, members in scan(entries).items():
        rolling = bytes(32)
        for _, entry_id in members:
            rolling = sha256(b"\2" + rolling + entry_id).digest()
        leaves[sha256(name).digest()] = (len(members), rolling)
    return trie_root(leaves)
