"""An operator who holds the log's real key, and makes any index and any case file from it.

The index is worked out here from docs/reference/formats-entries.md, and shares no code with the product's.
"""

import re
from hashlib import sha256

from msgspec.structs import replace

from moorlog.evidence.index import index_entry
from moorlog.evidence.seals import GRANTS_KEY, run_key
from moorlog.tlog.merkle import Frontier
from moorlog.tlog.multiproof import prove_many
from moorlog.verify.cases.file import FORMAT, CaseFile, EarlierHead, RunProof
from tests.dishonest import AUDITOR, WITNESS, Operator
from tests.plain import TreeHashes, trie_proof, trie_root
from tests.support import ORIGIN


def group_key(group):
    return sha256(b"\2" + group.encode()).digest()


def branches_key(run):
    return sha256(b"\3" + run.encode()).digest()


def run_of(entry):
    return entry.body.evidence.parent_run_id


def plain_lists(entries):
    """Every list of the index by its key, from a plain scan. A member is an entry id in hex."""
    lists = {}
    checkpoints = {entry.id: entry for entry in entries if entry.kind == "checkpoint"}
    for entry in checkpoints.values():
        if entry.body.sequence != 1:
            continue
        run = run_of(entry)
        groups = [run[: separator.end()] for separator in re.finditer("[/@]", run)]
        named = [entry.body.fork.source] if entry.body.fork else []
        if entry.body.computation:
            named += entry.body.computation.inputs
        sources = {run_of(checkpoints[entry_id]) for entry_id in named if entry_id in checkpoints}
        for key in [*map(group_key, groups[:8]), *map(branches_key, sources)]:
            lists.setdefault(key, []).append(entry.id)
    return lists


def _leaf(members):
    rolling = bytes(32)
    for member in members:
        rolling = sha256(b"\2" + rolling + bytes.fromhex(member)).digest()
    return len(members), rolling


class IndexingOperator(Operator):
    """An `Operator` that puts an index entry before each seal."""

    def of(self, run):
        return [at for at in super().of(run) if self.entries[at].kind != "index"]

    def index(self, hiding=(), lists=(), leaves=(), place=None, origin=ORIGIN):
        """Index as if the runs in `hiding` were not there. `lists` and `leaves` replace those with their keys."""
        shown = [entry for entry in self.entries if entry.kind == "checkpoint" and run_of(entry) not in hiding]
        self.lists = plain_lists(shown) | dict(lists)
        self.index_leaves = {key: _leaf(members) for key, members in self.lists.items() if members}
        self.index_leaves |= {sha256(b"\0").digest(): (0, bytes(32)), **dict(leaves)}
        self.indexed = self.add(index_entry(origin, place or len(self.entries), trie_root(self.index_leaves)))

    def seal_alone(self, without=()):
        index_entries = [at for at, entry in enumerate(self.entries) if entry.kind == "index"]
        return super().seal(without=[*without, *index_entries])

    def seal(self, without=(), **index):
        self.index(**index)
        return self.seal_alone(without)

    def earlier(self, note):
        """A head from before, with the proof that the log as it is now extends its own tree of that size."""
        hashes = TreeHashes(self.leaves)
        proof = Frontier.read(hashes, len(self.entries)).prove_consistency(hashes, int(note.split(b"\n")[1]))
        return EarlierHead(note, b"".join(proof))

    def run_proof(self, run, role="member"):
        branch_ids = self.lists.get(branches_key(run), []) if role == "member" else []
        map_proof = trie_proof(self.chains, run_key(run))
        branches_proof = trie_proof(self.index_leaves, branches_key(run))
        return RunProof(run, role, map_proof, branches_proof, bytes.fromhex("".join(branch_ids)))

    def case(self, group, members, *, included=(), sources=(), more=(), without=(), head=None, **changes):
        """The file that gives these runs these roles, under the newest seal.

        `more` and `without` are indexes of entries to add and to leave out. `changes` replace the file's parts.
        """
        roles = dict.fromkeys(members, "member") | dict.fromkeys(included, "included")
        whole = [at for run in roles for at in self.of(run)]
        roles |= dict.fromkeys(sources, "source")
        indexes = sorted({*self.of(None), *whole, *more, self.indexed, self.sealed} - {*without})
        hashes = TreeHashes(self.leaves)
        file = CaseFile(
            format=FORMAT,
            group=group,
            head=head or self.head([WITNESS, AUDITOR]),
            entries=[(index, self.entries[index].leaf) for index in indexes],
            hashes=prove_many(Frontier.read(hashes, len(self.entries)), hashes, indexes),
            grants_proof=trie_proof(self.chains, GRANTS_KEY),
            group_proof=trie_proof(self.index_leaves, group_key(group)),
            namesake_proof=trie_proof(self.chains, run_key(group[:-1])),
            runs=[self.run_proof(run, roles[run]) for run in sorted(roles, key=self.of)],
            earlier_heads=[],
        )
        return bytes(replace(file, **changes))
