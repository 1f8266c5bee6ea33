"""The log's LMDB store. Everything but `entries` and `meta` can be derived from the entries.

| table   | key                      | value                                                 |
| ------- | ------------------------ | ----------------------------------------------------- |
| meta    | a name                   | settings, the size, the grant chain's tip, the heads  |
| entries | index                    | the leaf                                              |
| hashes  | see `hashes.py`          | the tree                                              |
| finder  | see `digest_index.py`    | entry ids and state digests                           |
| runs    | run id                   | its tip, and the indexes of its newest entries        |
| members | hash of a run id, block  | the indexes of its older entries                      |
| names   | checkpoint id            | its index, unless the id's number is its sequence     |
| forks   | hash of a run id, index  | nothing: the index is a fork's first entry            |
| grants  | index                    | nothing: the index is a link of the grant chain       |
| rights  | name                     | the key, access and prefix that it holds now          |
| nodes   | see `seal_map.py`        | the trie that seals commit to                         |
| maps    | size of a sealed head    | the trie's root at that seal                          |
| retired | size of a sealed head    | the nodes that it no longer uses                      |

`meta` has three heads: `head` is the newest, `sealed` the newest that ends in a seal, and `witnessed` the newest
that met the quorum. The last two carry their cosignatures. `provenance_index.py` describes the tables of
provenance, and `run_index.py` those that only an indexed store has. `shadows.py` describes the tables that guard
admission against damage, and `digest_filter.py` the one that speeds up `finder`.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from moorlog.errors import Damaged, Unavailable
from moorlog.log.store import shadowing
from moorlog.log.store.appender import Appender
from moorlog.log.store.digest_filter import FILTER_TABLE
from moorlog.log.store.handle import StoreHandle
from moorlog.log.store.indexing import RunStarts, indexed_size, update_index
from moorlog.log.store.provenance_index import PROVENANCE_TABLES
from moorlog.log.store.run_index import INDEX_TABLES
from moorlog.log.store.seal_map import MAP_TABLES
from moorlog.log.store.settings import Settings, is_indexed, read_settings, write_indexed_format, write_settings
from moorlog.log.store.shadows import SHADOW_TABLES, shadowed_size
from moorlog.log.store.snapshot import Snapshot
from moorlog.storage.lmdb_env import Database

__all__ = ["DERIVED_TABLES", "MAP_TABLES", "Settings", "Store", "write_settings"]

DERIVED_TABLES = ("hashes", "finder", "runs", "members", "names", "forks", "grants", "rights", *PROVENANCE_TABLES)
_TABLES = ("meta", "entries", *DERIVED_TABLES, *MAP_TABLES)
# The tables that moorlog 0.1.0 does not know, and that every store gets with its next commit.
_LATER_TABLES = (FILTER_TABLE, *SHADOW_TABLES)
# How many entries one commit of `build_index` covers. LMDB holds the pages that a commit changes in memory.
INDEX_STEP = 16_384


class Store(StoreHandle):
    """An open store. Threads may share it. Read it with `snapshot`, and write it with `append`."""

    def __init__(self, database: Database) -> None:
        """Take over an open database, and close it if its settings cannot be read."""
        try:
            settings = read_settings(database)
            with database.read() as txn:
                indexed = is_indexed(database, txn)
            if indexed:
                database.open_more_tables(INDEX_TABLES)
            # A store that only moorlog 0.1.0 has written lacks them, until `append` makes them.
            with suppress(Damaged):
                database.open_more_tables(_LATER_TABLES)
        except BaseException:
            database.close()
            raise
        super().__init__(database, settings)
        self._has_built_shadows = False

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a store. Raises `Unsupported` if a later moorlog wrote it, and `Damaged` if it is lost or unreadable."""
        try:
            return cls(Database.open(path, _TABLES))
        except Damaged:
            # A later format may have other tables. Reading only its settings then raises `Unsupported`.
            with suppress(Damaged), closing(Database.open(path, ["meta"])) as database:
                read_settings(database)
            raise

    @classmethod
    def create(cls, path: Path, settings: Settings, *, durable: bool = True, indexed: bool = False) -> Self:
        """Make an empty store, or open the one that is there, which keeps its own settings and format."""
        database = Database.open(path, _TABLES, create=True, durable=durable)
        if indexed:
            database.open_more_tables(INDEX_TABLES, create=True)
        with database.write() as txn:
            if txn.get(b"format", None, database.tables["meta"]) is None:
                write_settings(database, txn, settings)
                if indexed:
                    write_indexed_format(database, txn)
        return cls(database)

    @property
    def indexed(self) -> bool:
        """Whether the store keeps the index now. Inside a transaction, ask that transaction."""
        with self.snapshot() as snapshot:
            return snapshot.indexed

    def snapshot(self) -> Snapshot:
        """Start a read transaction. Use the result in a `with` statement."""
        self._check_is_open()
        # Asked first, since a transaction cannot read a table that another thread opens after it began.
        has_shadows = _LATER_TABLES[-1] in self.tables
        txn, gate = self.database.begin()
        return Snapshot(self, txn, gate, has_shadows=has_shadows)

    @contextmanager
    def append(self, then: Callable[[], None] | None = None) -> Iterator[Appender]:
        """Run one write transaction, which is durable when the block ends. Writers in all processes take turns.

        If the block raises, nothing is written. If the commit raises, the transaction may have persisted all the same.
        `then` is called after the commit, before any other writer has its turn.
        """
        self._check_is_open()
        if not self._has_built_shadows:
            self._build_shadows()
        with self.database.write(then) as txn:
            appender = Appender(self, txn)
            yield appender
            appender.flush()
        self.cache_frontier(appender.tree)

    def _check_is_open(self) -> None:
        if self.database.closed:
            raise Unavailable(f"the log {self.origin!r} is closed; connect again")

    def _build_shadows(self) -> None:
        """Make the shadow tables, and work off a long lag in commits of bounded size. `Appender` covers the rest."""
        self.database.open_more_tables(_LATER_TABLES, create=True)
        while self._shadow_lag() > shadowing.STEP:
            with self.database.write() as txn:
                shadowing.extend_shadows(self, txn)
        self._has_built_shadows = True

    def catch_up_shadows(self) -> None:
        """Make the shadow tables cover every entry. If they do, this neither writes nor waits for a writer."""
        if self._shadow_lag() != 0:
            with self.append():
                pass

    def _shadow_lag(self) -> int:
        with self.snapshot() as snapshot:
            return snapshot.size - shadowed_size(snapshot.txn, self.tables["meta"])

    def build_index(self, progress: Callable[[int, int], None] | None = None, known: RunStarts | None = None) -> None:
        """Make the index cover every entry, in commits of bounded size. After a crash, it goes on where it stopped.

        The store's format stays as it is, so until `Appender.mark_indexed` nothing depends on the result.
        `progress` is called after each commit, with the number of entries covered and the number in all.
        """
        self.database.open_more_tables(INDEX_TABLES, create=True)
        while True:
            with self.append() as appender:
                size = appender.size
                covered = min(indexed_size(appender) + INDEX_STEP, size)
                update_index(appender, covered, known)
            if progress:
                progress(covered, size)
            if covered == size:
                return

    def read_settings(self) -> Settings:
        """Return the settings as they are now. `settings` has them as they were when the store was opened."""
        return read_settings(self.database)

    def close(self) -> None:
        """Close the store. Call it only once: the process's connections share a database, which counts each close."""
        self.database.close()
