"""Opening LMDB safely. The log, the witness and the runtime all keep their state through this."""

import os
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import lmdb

from moorlog.errors import Damaged, InputError, MoorlogError, Refused, Unavailable
from moorlog.files import sync_directory, sync_file
from moorlog.process_forks import Section, in_forked_child, was_in_use
from moorlog.storage.lmdb_commits import has_impossible_numbers
from moorlog.storage.lmdb_crash import note_closed, note_opening
from moorlog.storage.lmdb_errors import FAILURES, Explainer
from moorlog.storage.lmdb_verify import structural_problems
from moorlog.storage.locks import EXCLUSIVE, SHARED, locked
from moorlog.storage.posix import IS_POSIX, require_posix

if IS_POSIX:
    import fcntl
if TYPE_CHECKING:
    from lmdb import _Database  # What `open_db` returns. py-lmdb gives this type no other name.

Txn: TypeAlias = "lmdb.Transaction[bytes]"
Table: TypeAlias = "_Database"

# The map is never resized, since that would invalidate open transactions. On POSIX it costs only address space.
# Windows makes the file as long as the map, and may set all of that aside on the disk.
if IS_POSIX:
    _MAP_BYTES = 1 << 40
    _MAP_SIZE_TEXT = "1 TiB"
else:
    _MAP_BYTES = 1 << 30
    _MAP_SIZE_TEXT = "1 GiB"
# A process has 128 TiB of address space. Once half is taken, each further store maps its size and this much more.
_MAX_FULL_MAPS = 64
_GROWTH_BYTES = 16 << 30

_MAX_TABLES = 32
_MAX_READERS = 2048
_SWEEP_SECONDS = 1
_RESTORE = "restore it from a backup"

# The stores that this process has open, by the device and inode of their data file, and the lock that guards them.
_open_databases: dict[tuple[int, int], "Database"] = {}
_opening = threading.RLock()


class Database:
    """One LMDB environment with named tables. Get one from `Database.open`, and never use it across a fork.

    LMDB allows one opening per process, so `open` shares it, and only the last `close` closes it.
    """

    def __init__(self, path: Path, tables: Sequence[str], create: bool, durable: bool, remedy: str = _RESTORE) -> None:
        self.path = path
        self.writable = create or _is_writable(path)
        self.tables: dict[str, Table] = {}
        self._data = path / "data.mdb"
        self._table_names = tables
        self._durable = durable
        self._remedy = remedy
        self._pid = os.getpid()
        self._users = 1
        # With this, a server's commits cannot keep its sealer waiting. It is reentrant for a signal handler's sake.
        self._turnstile = threading.RLock()
        self._swept = 0.0
        self._explainer = Explainer(path, remedy)
        self._broken = False
        self._map_bytes = _map_size(self._data)
        self._read_sections: weakref.WeakKeyDictionary[Txn, Section] = weakref.WeakKeyDictionary()
        self._was_in_use_at_fork = False
        note_opening(path)
        try:
            self._connect(create)
        except BaseException:
            note_closed(path)
            raise
        in_forked_child(self, Database._leave_to_parent)

    @classmethod
    def open(
        cls, path: Path, tables: Sequence[str], *, create: bool = False, durable: bool = True, remedy: str = _RESTORE
    ) -> "Database":
        """Open the store in the directory `path`. With `create`, make it first if there is none.

        Raises `Damaged` if it is missing, empty or lacks a table, and `Unavailable` if it cannot be opened.
        `remedy` is the advice with which such a `Damaged` ends.
        """
        data = path / "data.mdb"
        with Section(), _opening:
            try:
                if create:
                    path.mkdir(parents=True, exist_ok=True)
                path.stat()  # This tells a lost directory from one that cannot be locked.
                with locked(path, EXCLUSIVE if create else SHARED):
                    if create and not data.exists():
                        _create(path, tables, durable)
                    return _share_or_open(path, tables, durable, remedy)
            except FileNotFoundError as error:
                raise Damaged(f"the store {data} is missing; {remedy}") from error
            except OSError as error:
                raise Unavailable(f"cannot open the store in {path}: {error.strerror}") from error

    def share(self) -> None:
        """Count one more user. Raises `InputError` in a forked child that could not close the inherited handle."""
        if self._was_in_use_at_fork:
            raise InputError(
                f"this process was forked in the middle of a transaction on {self.path}, so it cannot open that "
                "store; fork at another moment, or start the process with `spawn`"
            )
        self._users += 1

    def close(self) -> None:
        """Give up this use of the store. The last user closes the environment."""
        if self._pid != os.getpid():
            return
        with Section(self), _opening:
            self._users -= 1
            if self._users == 0:
                self._forget_and_close()
                note_closed(self.path)

    @property
    def closed(self) -> bool:
        """Whether its last user has closed it."""
        return self._users == 0

    def open_more_tables(self, names: Sequence[str], *, create: bool = False) -> None:
        """Add these tables to `tables`. With `create`, make those that are missing, all in one step.

        Call it outside any transaction. Raises `Damaged` if a table is missing and is not to be made.
        """
        new_names = [name for name in names if name not in self.tables]
        if not new_names:
            return
        if create:
            with self.write() as txn:
                tables = {name: self._env.open_db(name.encode(), txn) for name in new_names}
            self.tables.update(tables)
        else:
            try:
                with Section(self):
                    self._open_tables(new_names, create=False)
            except lmdb.Error as error:
                raise self.explain(error) from error
        self._table_names = [*self._table_names, *new_names]

    def begin(self) -> tuple[Txn, int | None]:
        """Start a read transaction, and return it with its read lock. Hand both to `end`, or use `read` instead."""
        if self._pid != os.getpid():
            raise self._forked_error()
        if self._broken:
            self._reconnect()
        section = Section(self)
        read_lock = self._take_read_lock()
        try:
            txn = self._env.begin()
        except lmdb.Error as error:
            self._release_read_lock(read_lock)
            section.end()
            raise self.explain(error) from error
        self._read_sections[txn] = section
        return txn, read_lock

    def end(self, txn: Txn, read_lock: int | None, error: BaseException | None) -> None:
        """End what `begin` started. If the reading failed with one of `FAILURES`, raise its explanation."""
        if self._pid == os.getpid():  # In a child, this would end the parent's transaction.
            txn.abort()
        if read_lock is not None:
            self._release_read_lock(read_lock)
        section = self._read_sections.pop(txn, None)
        if section is not None:
            section.end()
        if isinstance(error, FAILURES):
            raise self.explain(error) from error

    @contextmanager
    def read(self) -> Iterator[Txn]:
        """Yield a read transaction. LMDB's errors in the block become `Damaged` or `Unavailable`."""
        txn, read_lock = self.begin()
        try:
            yield txn
        except FAILURES as error:
            raise self.explain(error) from error
        finally:
            self.end(txn, read_lock, None)

    @contextmanager
    def write(self, then: Callable[[], None] | None = None) -> Iterator[Txn]:
        """Yield a transaction that is durable when the block ends. If that raises, it may have persisted all the same.

        `then` is called after the commit, before any other writer has its turn.
        """
        if self._pid != os.getpid():
            raise self._forked_error()
        if not self.writable:
            raise InputError(f"no write access to {self.path}", "read_only")
        if self._broken:
            self._reconnect()
        try:
            with Section(self), locked(self._data, EXCLUSIVE, self._turnstile):
                self._sweep_dead_readers()
                with self._env.begin(write=True) as txn:
                    yield txn
                if then:
                    then()
        except FAILURES as error:
            raise self._explain_after_walk(error) from error
        except SystemError as error:
            # A cursor's `delete` in py-lmdb fails so if the row after the deleted one cannot be read.
            if not isinstance(error.__cause__, lmdb.Error):
                raise
            raise self.explain(error.__cause__) from error

    def sync(self) -> None:
        """Return once every commit is on the disk, even if the store was not opened as `durable`."""
        try:
            with Section(self):
                self._env.sync(True)
        except lmdb.Error as error:
            raise self.explain(error) from error

    def copy(self, path: Path) -> None:
        """Write one moment of the store, durably, into the new directory `path`. Writers go on meanwhile."""
        path.mkdir(self.path.stat().st_mode & 0o777)
        read_lock = self._take_read_lock()
        try:
            with Section(self), (path / "data.mdb").open("xb") as file:
                self._env.copyfd(file.fileno())  # Page for page: compacting would crash on a damaged one.
                sync_file(file.fileno())
        except lmdb.Error as error:
            raise Unavailable(f"cannot copy the store to {path} ({error}); is the disk full?") from error
        finally:
            self._release_read_lock(read_lock)
        sync_directory(path)

    def explain(self, error: BaseException) -> MoorlogError:
        """Return the error to raise for one of `FAILURES`. After a panic, the next use opens the store anew."""
        if self.closed:
            return Unavailable(f"the store in {self.path} is closed; open it again")
        if isinstance(error, lmdb.PanicError):
            self._broken = True
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
            return self._explain_outgrown_map(error)
        return self._explainer.explain(error)

    def _explain_outgrown_map(self, error: BaseException) -> MoorlogError:
        if self._map_bytes < _MAP_BYTES:
            return Unavailable(
                f"the store in {self.path} has outgrown the room that it gets in a process with over "
                f"{_MAX_FULL_MAPS} stores open; close it and open it again"
            )
        if isinstance(error, lmdb.MapFullError):
            return Unavailable(f"the store in {self.path} has reached its limit of {_MAP_SIZE_TEXT}; start another")
        return self._explainer.damaged(error)  # No process has a larger map, so the store's count of pages is wrong.

    def _explain_after_walk(self, error: BaseException) -> MoorlogError:
        """As `explain`, but look for a garbled page before blaming the disk or the memory."""
        explained = self.explain(error)
        if isinstance(explained, Damaged) or self.closed:
            return explained
        if self._explainer.finds_garbled_page(error):
            return self._explainer.damaged(error)
        return explained

    def _connect(self, create: bool) -> None:
        try:
            self._env = lmdb.open(
                os.fspath(self.path),
                map_size=self._map_bytes,
                max_dbs=_MAX_TABLES,
                max_readers=_MAX_READERS,
                readonly=not self.writable,
                lock=self.writable,
                create=False,
                sync=self._durable,
                mode=0o666,
                lib_version=0,
            )
        except lmdb.Error as error:
            if create:
                raise self.explain(error) from error
            raise self._explain_after_walk(error) from error
        try:
            self._check_commit_numbers()
            self._check_length()
            self._open_tables(self._table_names, create)
        except BaseException as error:
            self._env.close()
            if isinstance(error, lmdb.Error):
                raise self.explain(error) from error
            raise

    def _open_tables(self, names: Sequence[str], create: bool) -> None:
        if self.writable:
            # Without a transaction, py-lmdb waits for one with the interpreter lock held. A thread that is writing
            # could then never finish.
            with self._env.begin(write=True) as txn:
                tables = {name: self._env.open_db(name.encode(), txn, create=create) for name in names}
        else:
            read_lock = self._take_read_lock()
            try:
                tables = {name: self._env.open_db(name.encode(), create=False) for name in names}
            finally:
                self._release_read_lock(read_lock)
        self.tables.update(tables)

    def _reconnect(self) -> None:
        """After a failed write of its root page, LMDB refuses everything until it is opened again."""
        with Section(self), _opening:
            if self._broken and self._users:
                self._env.close()
                self._connect(create=False)
                self.sync()  # That page may have reached the cache and not the disk.
                self._broken = False

    def _check_commit_numbers(self) -> None:
        """LMDB would take an older commit for the newest, and say nothing."""
        if self._durable and has_impossible_numbers(self._data):
            raise Damaged(
                f"the store {self._data} has a damaged commit number; if it is a log's, run `moorlog check`, "
                f"and otherwise {self._remedy}"
            )

    def _check_length(self) -> None:
        """LMDB reads through a memory map, where a missing page is a SIGBUS and not an error."""
        page_count = self._env.info()["last_pgno"] + 1
        ends_early = self._data.stat().st_size < page_count * self._env.stat()["psize"]
        # A sound file can also end early, when its last pages were freed before they were written.
        if ends_early and structural_problems(self._data):
            raise Damaged(f"the store {self._data} is cut short; {self._remedy}")

    def _sweep_dead_readers(self) -> None:
        """A killed reader would pin its pages for ever."""
        if time.monotonic() > self._swept + _SWEEP_SECONDS:
            self._env.reader_check()
            self._swept = time.monotonic()

    def _take_read_lock(self) -> int | None:
        """A reader without write access cannot register with LMDB, so it holds writers off with a file lock."""
        if self.writable:
            return None
        descriptor = os.open(self._data, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

    def _release_read_lock(self, descriptor: int | None) -> None:
        if descriptor is None:
            return
        if self._pid == os.getpid():
            # Closing alone would not unlock it, if a forked child holds a copy of the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

    def _forget_and_close(self) -> None:
        for identity, database in list(_open_databases.items()):
            if database is self:
                del _open_databases[identity]
        self._env.close()

    def _leave_to_parent(self) -> None:
        """Close the handle that a forked child has inherited, so that the child can open the store for itself.

        If a transaction was open, closing would wait for ever for its thread, or else end it in the parent too.
        """
        if was_in_use(self):
            self._was_in_use_at_fork = True
        if not self._was_in_use_at_fork:
            self._forget_and_close()

    def _forked_error(self) -> MoorlogError:
        return InputError(f"{self.path} was opened before this process forked; open it again in the child")


def check_not_in_use(path: Path) -> None:
    """Raise `Refused`, with the code `in_use`, if any process has the store in `path` open for writing."""
    require_posix("replacing a store")
    data = path / "data.mdb"
    in_use = f"the store in {path} is in use; stop its server, and whatever else has it open"
    with _opening:
        try:
            # Our own process comes first, since closing the file below would drop its locks.
            if data.exists() and _identity(data) in _open_databases:
                raise Refused(in_use, "in_use")
            # LMDB holds a lock on the first byte of its lock file.
            with (path / "lock.mdb").open("r+b") as file:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except (FileNotFoundError, NotADirectoryError):
            return
        except BlockingIOError as error:
            raise Refused(in_use, "in_use") from error


def _create(path: Path, tables: Sequence[str], durable: bool) -> None:
    """Make a store in one step. LMDB takes a step for each table, and a store that lacks one counts as damaged."""
    draft = path / ".moorlog-draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        Database(draft, tables, create=True, durable=durable).close()
        (draft / "data.mdb").rename(path / "data.mdb")
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if durable:
        sync_directory(path)
        sync_directory(path.parent)


def _share_or_open(path: Path, tables: Sequence[str], durable: bool, remedy: str) -> Database:
    """The caller holds `_opening`."""
    data = path / "data.mdb"
    if data.stat().st_size == 0:
        raise Damaged(f"the store {data} is empty; {remedy}")
    identity = _identity(data)
    database = _open_databases.get(identity)
    if database is None:
        database = Database(path, tables, create=False, durable=durable, remedy=remedy)
        _open_databases[identity] = database
    else:
        database.share()
    return database


def _map_size(data: Path) -> int:
    """Return how far a store that is opened now may grow."""
    if len(_open_databases) < _MAX_FULL_MAPS:
        return _MAP_BYTES
    size = data.stat().st_size if data.exists() else 0
    return min(size + _GROWTH_BYTES, _MAP_BYTES)


def _is_writable(path: Path) -> bool:
    if not IS_POSIX:
        return True  # Reading without write access needs `flock`. If there is no access, opening says so.
    lock_file = path / "lock.mdb"
    # LMDB makes the lock file if there is none.
    needed = [path / "data.mdb", lock_file if lock_file.exists() else path]
    return all(os.access(each, os.W_OK, effective_ids=True) for each in needed)


def _identity(data: Path) -> tuple[int, int]:
    status = data.stat()
    return status.st_dev, status.st_ino


def _renew_opening_lock() -> None:
    """At a fork, the lock may be held by a thread that the child does not have."""
    global _opening
    _opening = threading.RLock()


if IS_POSIX:
    os.register_at_fork(after_in_child=_renew_opening_lock)
