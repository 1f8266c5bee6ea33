"""Cases: all the runs of a group, under one head that ends in an index entry and a seal."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.grants import check_origin
from moorlog.evidence.index import as_group, branches_key, group_key, list_leaf, namesake_of
from moorlog.evidence.models import Index
from moorlog.evidence.seals import GRANTS_KEY, run_key
from moorlog.tlog import trie
from moorlog.tlog.head import Head
from moorlog.tlog.multiproof import verify_many
from moorlog.tlog.policy import Policy
from moorlog.verify.cases.file import MAX_LISTED_BRANCHES, CaseFile, RunProof, split_hashes
from moorlog.verify.cases.quotes import quotes_by_digest
from moorlog.verify.cases.records import CaseRecords
from moorlog.verify.cases.runs import ReplayedRuns
from moorlog.verify.cases.times import open_earlier_heads
from moorlog.verify.claims import open_head
from moorlog.verify.seals import check_end, checking, sealed_root
from moorlog.verify.verdict import Role


class CaseRun(NamedTuple):
    """One run of a case.

    Attributes:
        run_id: The run's id.
        role: Why the case holds it: it is a `member` of the group, the sender `included` it, or it is a `source` that a
            member forked.
        checkpoints: All of a member or an included run. Of a source, only those up to the last one that was forked.
        length: How many checkpoints the log's seal gives it.
        branch_count: How many branches the log's index gives it.
        branch_ids: For a member, the entry id of each branch's first entry, if the case lists branches.
        fork_source: The checkpoint that it forked, or None.
    """

    run_id: str
    role: Role
    checkpoints: list[LoggedEntry]
    length: int
    branch_count: int
    branch_ids: list[str]
    fork_source: LoggedEntry | None


class Case:
    """A group of runs as a log's index and seal give it. Making one is checking that the file holds all of them.

    `data` is the file, which `bytes(case)` gives back. Whether anyone but the operator vouches for the index is a
    question for `moorlog.verify`.

    Attributes:
        group: The group, such as `order/17/`.
        head: The `Head` under which all of it is proven.
        runs: A `CaseRun` for each member, each run that the sender included, and each that a member forked, in the
            order in which they started.
        members: Those of `runs` that are in the group.
        checkpoints: A `LoggedEntry` for each checkpoint in the file, ancestry too, in the log's order.
        grants: A `LoggedEntry` for each entry of the grant chain.
        earlier_heads: The file's earlier heads that the policy accepts. They date the steps.
        records: What the file holds of the steps' records. `records.of(checkpoint)` has a step's `status` and, if it is
            disclosed, its record as `opened.as_json()`.
    """

    def __init__(self, data: bytes, policy: Policy) -> None:
        """Check a case file. Raise `VerificationError` if it fails, or `InputError` if it cannot be parsed."""
        file = CaseFile.parse(data)
        self._data = data
        self.group = file.group
        _check_depth(file.group)

        # 1. A log of the policy signed the head, and every entry is under it.
        self.head = open_head(file.head, policy)
        verify_many(file.entries, self.head.size, file.hashes, self.head.root)
        entries = [LoggedEntry(index, Entry.parse(leaf)) for index, leaf in file.entries]

        # 2. The head's own last entries are an index entry and a seal. Under older ones, a run could be hidden.
        with checking("sealed", "not_sealed"):
            map_root = sealed_root(entries[-1], self.head)
            index_root = _index_root(entries, self.head)

        # 3. The other entries obey the rules, and each has a reason to be here.
        with checking("linked", "not_linked"):
            replayed = ReplayedRuns(self.head.origin, entries[:-2])
        self.grants = replayed.grants
        self.signing_keys = replayed.signing_keys
        self.checkpoints = [logged for logged in entries if logged.entry.kind == "checkpoint"]

        # 4. The runs of the group are exactly those that the index lists.
        with checking("exhaustive", "not_exhaustive"):
            _check_group_list(file, replayed, index_root)
            namesake = namesake_of(file.group)
            _check_whole(namesake, replayed.checkpoints.get(namesake, []), map_root, file.namesake_proof)
        with checking("linked", "not_linked"):
            _check_roles(file, replayed)

        # 5. The seal gives the end of the grant chain, and of each run.
        with checking("sealed", "not_sealed"):
            check_end("the grant chain", GRANTS_KEY, self.grants, len(self.grants), map_root, file.grants_proof)
            lengths = [_sealed_length(proof, replayed.checkpoints[proof.run_id], map_root) for proof in file.runs]

        # 6. The index gives each run's branches.
        with checking("branches", "not_exhaustive"):
            branches = _Branches(file.runs, replayed, index_root)
            self.lists_branches = branches.are_listed
            self.runs = [
                CaseRun(
                    run_id=proof.run_id,
                    role=proof.role,
                    checkpoints=replayed.checkpoints[proof.run_id],
                    length=length,
                    branch_count=branches.count(proof.run_id),
                    branch_ids=branches.checked_ids(proof),
                    fork_source=replayed.fork_source(proof.run_id),
                )
                for proof, length in zip(file.runs, lengths, strict=True)
            ]
        self.members = [run for run in self.runs if run.role == "member"]

        # 7. Each earlier head is of this same log, as it was before.
        self.earlier_heads = open_earlier_heads(file.earlier_heads, self.head, self.checkpoints)

        # 8. Each record, and each declaration of erasure, is the one that its checkpoint anchors.
        self.records = CaseRecords(file, replayed.checkpoints, replayed.signed_by_owners)

        # 9. Each quote is one that a member names. Whether it holds depends on the reader's trust file.
        self.quotes = quotes_by_digest(file.quotes, (logged for run in self.members for logged in run.checkpoints))

    @property
    def outside_branches(self) -> list[str] | None:
        """The members' branches that are no members, each once, or None if they are too many for a case to list.

        A branch is given as the entry id of its first entry.
        """
        if not self.lists_branches:
            return None
        member_ids = {run.checkpoints[0].entry.id for run in self.members}
        branch_ids = dict.fromkeys(entry_id for run in self.members for entry_id in run.branch_ids)
        return [entry_id for entry_id in branch_ids if entry_id not in member_ids]

    def narrow(
        self, *, withhold: Iterable[str] = (), only: Iterable[str] | None = None, withhold_text: Iterable[str] = ()
    ) -> "Case":
        """Return this case with more fields withheld, as `moorlog.narrow` does, and log that function's warnings."""
        # It is imported here so that a verifier never loads the JSONPath library.
        from moorlog.verify.cases.narrowing import narrow

        narrowed = narrow(self._data, withhold=withhold, only=only, withhold_text=withhold_text)
        for warning in narrowed.warnings:
            logging.getLogger("moorlog").warning("%s", warning)
        return Case(bytes(narrowed), self.head.policy)

    def __bytes__(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"<Case of group {self.group!r} in {self.head.origin!r} at size {self.head.size}>"


def is_member(run_id: str, group: str) -> bool:
    """Return whether a case of this group must hold the run."""
    return run_id.startswith(group) or run_id == namesake_of(group)


def _check_depth(group: str) -> None:
    """Raise `VerificationError` for a group that the index keeps no list for, and that would always seem empty."""
    try:
        as_group(group)
    except InputError as error:
        raise VerificationError(f"the case proves nothing: {error}", "group_too_deep") from error


def _index_root(entries: list[LoggedEntry], head: Head) -> bytes:
    """Return the root in the file's index entry, which must come directly before the seal."""
    place = head.size - 2
    if len(entries) >= 2 and entries[-2].index == place:
        entry = entries[-2].entry
        if isinstance(entry.body, Index) and entry.body.index == place:
            check_origin(entry, head.origin)
            return bytes.fromhex(entry.body.root)
    raise VerificationError("the entry before the seal is not an index entry made for that place")


def _check_group_list(file: CaseFile, replayed: ReplayedRuns, index_root: bytes) -> None:
    """Raise `VerificationError` unless the file's runs in the group are the index's list."""
    key = group_key(file.group)
    first_ids = [
        bytes.fromhex(checkpoints[0].entry.id)
        for run_id, checkpoints in replayed.checkpoints.items()
        if run_id.startswith(file.group)
    ]
    listed = trie.verify(index_root, key, file.group_proof)
    if listed != list_leaf(key, first_ids):
        count = 0 if listed is None else listed.length
        raise VerificationError(
            f"the file's runs in {file.group!r} are not those that the log's index lists: "
            f"the file has {len(first_ids)}, and the index has {count}"
        )


def _check_roles(file: CaseFile, replayed: ReplayedRuns) -> None:
    """Raise `VerificationError` unless `runs` gives each run its true role, and all other runs are ancestry."""
    members = [run_id for run_id in replayed.checkpoints if is_member(run_id, file.group)]
    included = {proof.run_id for proof in file.runs if proof.role == "included"}
    sources = {source.entry.checkpoint.evidence.parent_run_id for source in replayed.fork_sources(members)}
    forked_indexes = {source.index for source in replayed.fork_sources(replayed.checkpoints)}

    roles = []
    for run_id, checkpoints in replayed.checkpoints.items():
        if is_member(run_id, file.group):
            roles.append((run_id, "member"))
        elif run_id in included:
            roles.append((run_id, "included"))
        elif checkpoints[-1].index not in forked_indexes:
            raise VerificationError(f"it holds entry {checkpoints[-1].index}, which none of its runs came from")
        elif run_id in sources:
            roles.append((run_id, "source"))
    if roles != [(proof.run_id, proof.role) for proof in file.runs]:
        raise VerificationError("its list of runs is not the one that its entries give")


def _check_whole(run_id: str, checkpoints: list[LoggedEntry], map_root: bytes, proof: bytes) -> None:
    """Raise `VerificationError` unless the seal ends a run with these checkpoints, or has no such run if none."""
    check_end(f"run {run_id!r}", run_key(run_id), checkpoints, len(checkpoints), map_root, proof)


def _sealed_length(proof: RunProof, checkpoints: list[LoggedEntry], map_root: bytes) -> int:
    """Return a run's length by the seal. Raise `VerificationError` if the file's part of it does not fit that."""
    if proof.role == "source":
        leaf = trie.verify(map_root, run_key(proof.run_id), proof.map_proof)
        if leaf is not None and leaf.length > len(checkpoints):
            return leaf.length
    _check_whole(proof.run_id, checkpoints, map_root, proof.map_proof)
    return len(checkpoints)


class _Branches:
    """The index's list of branches for each run of a case. Raises `VerificationError` where the file differs."""

    def __init__(self, proofs: list[RunProof], replayed: ReplayedRuns, index_root: bytes) -> None:
        self._leaves = {
            proof.run_id: trie.verify(index_root, branches_key(proof.run_id), proof.branches_proof) for proof in proofs
        }
        self._shown = replayed.branches()
        self._first_ids = {bytes.fromhex(checkpoints[0].entry.id) for checkpoints in replayed.checkpoints.values()}
        total = sum(self.count(proof.run_id) for proof in proofs if proof.role == "member")
        self.are_listed = total <= MAX_LISTED_BRANCHES

    def count(self, run_id: str) -> int:
        """Return how many branches the index gives a run."""
        leaf = self._leaves[run_id]
        return 0 if leaf is None else leaf.length

    def checked_ids(self, proof: RunProof) -> list[str]:
        """Return the branches that the file lists for a run, once they match the index and the file's own entries."""
        run_id = proof.run_id
        count = self.count(run_id)
        shown = self._shown[run_id]
        if proof.role != "member" or not self.are_listed:
            if proof.branch_ids:
                raise VerificationError(f"it lists branches of run {run_id!r}, where a case lists none")
            if count < len(shown):
                raise VerificationError(f"the index gives run {run_id!r} fewer branches than the file itself holds")
            return []

        branch_ids = split_hashes(proof.branch_ids)
        if len(branch_ids) != count or list_leaf(branches_key(run_id), branch_ids) != self._leaves[run_id]:
            raise VerificationError(
                f"the file's branches of run {run_id!r} are not those that the log's index lists: "
                f"the file has {len(branch_ids)}, and the index has {count}"
            )
        listed = set(branch_ids)
        if len(listed) != count or listed & self._first_ids != shown:
            raise VerificationError(f"the index's branches of run {run_id!r} contradict the file's own entries")
        return [entry_id.hex() for entry_id in branch_ids]
