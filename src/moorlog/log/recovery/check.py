"""Checking a whole store: replay its entries into a scratch store, and compare the two. And repairing one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from hashlib import sha256
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from moorlog.errors import Damaged, InputError, Refused, Unsupported, VerificationError
from moorlog.evidence.index import index_entry
from moorlog.evidence.seals import seal_entry
from moorlog.files import StrPath
from moorlog.log.directory import Directory
from moorlog.log.local import LocalLog
from moorlog.log.recovery.kept_heads import count_damaged, stored_pages
from moorlog.log.recovery.rebuild import Progress, install, rebuilt, stored_copy
from moorlog.log.sequencing.hidden_commit import hides_released_commit
from moorlog.log.store.digest_filter import FILTER_TABLE, DigestFilter
from moorlog.log.store.indexing import indexed_size, update_index
from moorlog.log.store.kept_head_pages import take_all
from moorlog.log.store.run_index import INDEX_TABLES, has_index_entry, index_trie, version_under
from moorlog.log.store.seal_map import SealMap
from moorlog.log.store.shadowing import update_shadows
from moorlog.log.store.shadows import GRANT_TIP_SHADOW, SHADOW_TABLES, shadowed_size, write_shadowed_size
from moorlog.log.store.snapshot import Snapshot
from moorlog.log.store.store import DERIVED_TABLES, MAP_TABLES, Store
from moorlog.storage.lmdb_commits import can_renumber, has_impossible_numbers, renumber
from moorlog.storage.lmdb_env import check_not_in_use
from moorlog.storage.lmdb_errors import FAILURES
from moorlog.storage.lmdb_verify import check_pages, check_rows
from moorlog.tlog import trie

_MAX_KEY_BYTES = 511  # LMDB's limit.


class CheckReport(NamedTuple):
    """What a store that passed its check holds."""

    origin: str
    size: int
    root: bytes
    runs: int
    cross_checked: bool


class _Diagnosed(Damaged):
    """Damage whose message says how to mend it. Most other messages only say to run `moorlog check`."""


def check(path: StrPath, *, cross_check: bool = False, progress: Progress | None = None) -> CheckReport:
    """Rehash every entry, check every signature and rule, and compare every index. Raise `Damaged` on a fault.

    With `cross_check`, pymerkle recomputes the root as well. The scratch store goes in the temporary
    directory and is as large as the log's.
    """
    if cross_check:
        # It needs an extra. If that is missing, say so before the long replay.
        from moorlog.log.pymerkle import recompute_root
    directory = Directory(path)
    directory.check_is_log()
    if _has_wrong_commit_number(directory):
        raise Damaged(
            f"the store in {directory.data} has a damaged commit number; `moorlog check --repair` puts it right"
        )
    _check_all_pages(directory, progress)
    with closing(LocalLog(path)) as log:
        with (
            log.store.snapshot() as stored,
            _from_entries(log, stored, None, progress) as scratch,
            scratch.append() as expected,
            _explaining_failures(log.store),
        ):
            head = log.sequencer.stored_head(stored)
            if head.size != stored.size or head.size != _count_rows(stored, "entries"):
                raise _repairable("its count of entries")
            _check_look_ups(stored)
            _compare(stored, expected)
            _check_shadows(stored, expected)
            _check_seals(log, stored, expected)
            _check_index(stored, expected)
            _check_kept_heads(log, stored)
            if cross_check and recompute_root(stored, head.size) != head.root:
                raise _unrepairable("pymerkle computes another root from its entries")
            runs = _count_rows(stored, "runs")
        log.sequencer.rollback_guard.check_not_behind()
        return CheckReport(log.origin, head.size, head.root, runs, cross_check)


def repair(path: StrPath, *, progress: Progress | None = None) -> Path | None:
    """Make the hashes, indexes and map anew from the entries. Return where the old store is kept.

    Raise `Damaged` if the entries themselves are damaged, and `Refused` if the log is in use.
    """
    directory = Directory(path)
    directory.check_is_log()
    check_not_in_use(directory.data)
    mend_commit_number(directory)
    check_entry_pages(directory.data)
    with ExitStack() as stack:
        with closing(LocalLog(path)) as log:
            with log.store.snapshot() as stored:
                store = stack.enter_context(_from_entries(log, stored, directory.path, progress))
                rebuilt_head = stored.meta(b"head")
            take_all(store, stored_pages(log.store), log.policy)
            # Syncing is slow. Do it now, so that little time passes between the comparison and the installation.
            store.database.sync()
            with log.store.snapshot() as now:
                if now.meta(b"head") != rebuilt_head:
                    raise Refused("the log was written to meanwhile, and is left as it is; stop its writers", "in_use")
        return install(store, directory)


def mend_commit_number(directory: Directory) -> None:
    """Put a damaged commit number right, so that the store opens at its newest commit. It must not be in use."""
    if _has_wrong_commit_number(directory):
        renumber(directory.data / "data.mdb")


def _has_wrong_commit_number(directory: Directory) -> bool:
    """Return whether a commit number is damaged, and the file has a second record of it."""
    data = directory.data / "data.mdb"
    if not can_renumber(data):
        return False
    if has_impossible_numbers(data):
        return True
    with suppress(Damaged):
        check_entry_pages(directory.data)
        with closing(Store.open(directory.data)) as store:
            return hides_released_commit(store, directory)
    return False


def check_entry_pages(data: Path) -> None:
    """Raise `Damaged` unless `stored_copy` can read this store without crashing the process."""
    check_pages(data, unread=(*DERIVED_TABLES, *SHADOW_TABLES, FILTER_TABLE, *MAP_TABLES, *INDEX_TABLES))


def _check_all_pages(directory: Directory, progress: Progress | None) -> None:
    """Raise `Damaged` if any page is unsound. It advises a repair only if the entries make a sound store."""
    data = directory.data
    try:
        check_pages(data)
        check_rows(data)
    except Damaged as error:
        check_entry_pages(data)
        with (
            closing(LocalLog(directory.path)) as log,
            log.store.snapshot() as stored,
            _from_entries(log, stored, None, progress),
        ):
            pass
        raise Damaged(
            f"the store {data} has a damaged page, but its entries are whole; `moorlog check --repair` makes it anew"
        ) from error


@contextmanager
def _from_entries(log: LocalLog, stored: Snapshot, parent: Path | None, progress: Progress | None) -> Iterator[Store]:
    """Yield a scratch store that is made from the log's entries alone. Raise `Damaged` if they make none."""
    try:
        with rebuilt(stored_copy(stored, log.policy), parent, progress) as store:
            if set(store.read_settings().keys) != set(log.store.settings.keys):
                raise _unrepairable("its head is not signed by each of its keys")
            yield store
    except _Diagnosed:
        raise
    except Damaged as error:
        raise _unrepairable(_without_advice(error)) from error
    except Unsupported as error:
        raise _unrepairable(f"{error}, unless a later moorlog wrote it") from error
    except (InputError, VerificationError) as error:
        raise _unrepairable(str(error)) from error


@contextmanager
def _explaining_failures(store: Store) -> Iterator[None]:
    """Report a row that cannot be read as a fault of `store`, whose entries have just made a sound scratch store."""
    try:
        try:
            yield
        except FAILURES as error:
            raise store.database.explain(error) from error
    except _Diagnosed:
        raise
    except Damaged as error:
        raise _Diagnosed(
            f"{_without_advice(error)}. Its entries are whole, so `moorlog check --repair` makes it anew"
        ) from error


def _without_advice(error: Damaged) -> str:
    return str(error).removesuffix("; run `moorlog check`").removesuffix("; restore it from a backup")


def _count_rows(snapshot: Snapshot, table: str) -> int:
    statistics = snapshot.txn.stat(snapshot.tables[table])
    return statistics["entries"]


def _check_look_ups(stored: Snapshot) -> None:
    """Raise `Damaged` unless each row is found by its key. Reading a table in order skips the keys of branch pages."""
    for name, table in list(stored.tables.items()):
        for key in stored.txn.cursor(table).iternext(values=False):
            is_valid_key = 0 < len(key) <= _MAX_KEY_BYTES
            if not is_valid_key or stored.txn.get(key, None, table) is None:
                raise _repairable(f"the order of its table `{name}`")


def _compare(stored: Snapshot, expected: Snapshot) -> None:
    """Raise `Damaged` unless every index holds exactly the rows that the replay made."""
    for name in DERIVED_TABLES:
        _compare_table(stored, expected, name)
    if stored.meta(b"grants") != expected.meta(b"grants"):
        raise _repairable("its record of the newest grant")
    if stored.has_shadows and not DigestFilter(stored.txn, stored.tables[FILTER_TABLE]).is_whole():
        raise _repairable(f"its table `{FILTER_TABLE}`")


def _compare_table(stored: Snapshot, expected: Snapshot, name: str) -> None:
    rows = zip_longest(stored.txn.cursor(stored.tables[name]), expected.txn.cursor(expected.tables[name]))
    if any(stored_row != expected_row for stored_row, expected_row in rows):
        raise _repairable(f"its table `{name}`")


def _check_shadows(stored: Snapshot, expected: Snapshot) -> None:
    """Raise `Damaged` unless the shadow tables are those of the entries, or would be once brought up to date.

    `expected` is a write transaction. Shadows that lag are brought up to date there, so that the log is not written.
    """
    covered = shadowed_size(stored.txn, stored.tables["meta"])
    if covered == 0:
        return  # The next commit makes them anew.
    if not stored.has_shadows:
        raise _repairable("its list of tables")
    expected_digest = _digest_of_shadows(expected)
    up_to_date = stored
    if covered != stored.size:
        for name in SHADOW_TABLES:
            expected.txn.drop(expected.tables[name], delete=False)
            expected.txn.cursor(expected.tables[name]).putmulti(stored.txn.cursor(stored.tables[name]))
        expected.txn.put(GRANT_TIP_SHADOW, stored.meta(GRANT_TIP_SHADOW) or b"", db=expected.tables["meta"])
        write_shadowed_size(expected.txn, expected.tables["meta"], covered)
        try:
            update_shadows(expected.store, expected.txn)
        except (Damaged, *FAILURES) as error:
            raise _repairable("one of its shadow tables") from error
        up_to_date = expected
    if _digest_of_shadows(up_to_date) != expected_digest:
        raise _repairable("one of its shadow tables")


def _digest_of_shadows(snapshot: Snapshot) -> bytes:
    digest = sha256(snapshot.meta(GRANT_TIP_SHADOW) or b"")
    for name in SHADOW_TABLES:
        digest.update(name.encode())
        for key, value in snapshot.txn.cursor(snapshot.tables[name]):
            digest.update(len(key).to_bytes(2) + key + len(value).to_bytes(4) + value)
    return digest.digest()


def _check_seals(log: LocalLog, stored: Snapshot, expected: Snapshot) -> None:
    """Raise `Damaged` unless each version of the map that the store keeps is whole, and has its seal's root.

    The replay has checked the seals themselves. The two stores may keep different old versions, so their maps
    cannot be compared row by row.
    """
    seal_map = SealMap(stored.txn, stored.tables)
    versions = seal_map.versions()
    expected_versions = SealMap(expected.txn, expected.tables).versions()
    if versions[-1:] != expected_versions[-1:]:
        raise _repairable("its map of runs")
    for name in (b"sealed", b"witnessed"):
        head = log.sequencer.kept_head(stored, name)
        if head and head.size not in versions:
            raise _repairable(f"its {name.decode()} head")
    try:
        for version in versions:
            # A version is the size of the tree that ends in its seal.
            seal_index = version - 1
            root = seal_map.root(version)
            if stored.leaf(seal_index) != seal_entry(stored.origin, seal_index, root.hash).leaf:
                raise VerificationError("its root is not the seal's")
            _read_whole_version(seal_map, version)
    except (Damaged, VerificationError) as error:
        raise _repairable("its map of runs") from error


def _check_index(stored: Snapshot, expected: Snapshot) -> None:
    """Raise `Damaged` unless the index is that of the entries, and can prove its lists under each kept seal.

    `expected` is a write transaction, since the stored index may cover more entries than its last index entry does.
    """
    if stored.indexed != expected.indexed:
        raise _repairable("its format")
    if not stored.indexed:
        return
    nodes = index_trie(stored)
    versions = nodes.versions()
    covered = indexed_size(stored)
    if not indexed_size(expected) <= covered <= stored.size:
        raise _repairable("its index of runs")

    # By version, the index entry that its root must give.
    index_entries = {}
    if versions:
        index_entries[covered] = index_entry(stored.origin, covered, update_index(expected, covered)).leaf
    for sealed_size in SealMap(stored.txn, stored.tables).versions():
        if has_index_entry(stored, sealed_size):
            version = version_under(sealed_size)
            index_entries[version] = stored.leaf(version)
    try:
        for version, leaf in index_entries.items():
            if index_entry(stored.origin, version, nodes.root(version).hash).leaf != leaf:
                raise VerificationError("its root is not the index entry's")
        for version in versions:
            _read_whole_version(nodes, version)
    except (Damaged, VerificationError) as error:
        raise _repairable("its index of runs") from error
    _compare_table(stored, expected, "lists")


def _check_kept_heads(log: LocalLog, stored: Snapshot) -> None:
    """Raise `Damaged` unless every kept head is sound."""
    damaged = count_damaged(stored, log.policy)
    if damaged:
        raise _Diagnosed(
            f"the store is damaged: its entries are whole, but not {damaged} of its kept heads; `moorlog check "
            "--repair` drops those, and `moorlog restore` takes them from a backup"
        )


def _read_whole_version(nodes: SealMap, version: int) -> None:
    """Read all that belongs to one version of a trie, only for the errors which that raises."""
    nodes.retired(version)
    for _ in trie.walk(nodes, nodes.root(version)):
        pass


def _repairable(what: str) -> Damaged:
    """Return the error for damage that a repair can mend."""
    return _Diagnosed(
        f"the store is damaged: {what} does not follow from its entries, which are whole; "
        "`moorlog check --repair` makes it anew"
    )


def _unrepairable(reason: str) -> Damaged:
    """Return the error for damage that only a restore can mend."""
    return _Diagnosed(f"the store is damaged: {reason}; restore it from a backup")
