"""A record store, in a directory or a bucket. Each run has one file of steps, and one of tombstones once erased."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import msgspec

from moorlog.errors import Damaged, InputError, NotFound, Unavailable
from moorlog.evidence.models import Checkpoint, Commitment
from moorlog.evidence.records.commit import Disclosed, Record, commitment_in
from moorlog.files import StrPath
from moorlog.runtime.records import lines
from moorlog.runtime.records.lines import Header, RunName, StepLine, Tombstone
from moorlog.runtime.records.locations import Append, BucketLocation, DirectoryLocation, Location
from moorlog.runtime.records.quotes import QuoteStore

_STEPS = ".records"
_TOMBSTONES = ".erased"
# A file's name starts with a short hash of each of its run's first groups, so a group's files can be listed.
_GROUPS_IN_NAME = 4
_GROUP_DIGITS = 6
_RUN_DIGITS = 32


class RecordStore:
    """The records and salts in a directory, or at an `s3://` URL. Threads and processes may share one.

    Raises `InputError` if the location cannot be used or, without `create`, is a directory that does not exist.
    Its methods raise `Unavailable` if the disk or the bucket fails.

    Attributes:
        name: The absolute path, or the URL.
    """

    def __init__(self, location: StrPath, *, create: bool = True) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise InputError("a record store is a directory's path or an s3:// URL")
        self._location: Location
        if isinstance(location, str) and "://" in location:
            self._location = BucketLocation(location)
        else:
            self._location = DirectoryLocation(Path(location), create=create)
        self.name = self._location.name
        self.quotes = QuoteStore(self._location)

    def read(self, origin: str, run_id: str) -> "StoredRun":
        """Return what the store holds of a run in the log named `origin`. Keep it to read many of the run's steps."""
        return StoredRun(self._location, RunName(origin, run_id))

    def salt_finder(self) -> "SaltFinder":
        """Return a function that gives the salt of a checkpoint's state, or None, and reads each run only once."""
        return SaltFinder(self)

    def add(self, steps: Mapping[RunName, Sequence[StepLine]]) -> None:
        """Keep these steps durably, with one write for each run. Adding a step twice does no harm."""
        self._location.append([new_append(file_stem(run) + _STEPS, run, added) for run, added in steps.items()])

    # Erasing

    def runs(self, origin: str, group: str = "") -> Iterator["StoredRun"]:
        """Yield each run with steps here whose id starts with `group`, which is empty or ends in `/` or `@`."""
        return self._runs_with_file(_STEPS, origin, group)

    def erased_runs(self, origin: str, group: str) -> Iterator["StoredRun"]:
        """Yield each run with tombstones here whose id starts with `group`."""
        return self._runs_with_file(_TOMBSTONES, origin, group)

    def _runs_with_file(self, suffix: str, origin: str, group: str) -> Iterator["StoredRun"]:
        for name in self._location.names(_name_prefix(origin, group)):
            if not name.endswith(suffix):
                continue
            run = run_of_file(self._location, name)
            if run is not None and run.origin == origin and run.run_id.startswith(group):
                yield StoredRun(self._location, run)

    def add_tombstones(self, states: Mapping[RunName, bytes]) -> None:
        """Keep, for each run, the state of a logged declaration that its records are erased."""
        appends = []
        for run, state in states.items():
            appends.append(new_append(file_stem(run) + _TOMBSTONES, run, [Tombstone(msgspec.Raw(state))]))
        self._location.append(appends)

    def erase(self, run: RunName) -> None:
        """Delete a run's records and salts. Its tombstones stay."""
        self._location.remove(file_stem(run) + _STEPS)

    def __repr__(self) -> str:
        return f"<RecordStore {self.name}>"


class StoredRun:
    """What a store holds of one run. It reads only as far as it must, and may miss steps that are added meanwhile."""

    def __init__(self, location: Location, run: RunName, file_name: str | None = None) -> None:
        self.run = run
        self._location = location
        self._file_name = file_name or file_stem(run) + _STEPS
        self._unread = location.read(self._file_name)
        self._by_key: dict[str, StepLine] = {}
        self._has_bad_line = False

    def disclose(self, commitment: Commitment) -> Disclosed:
        """Return the record that a step commits to, with every disclosure, checked against that commitment.

        Raises `NotFound`, with the code `erased` or `no_record`, if it is not here, and `Damaged` if it was altered.
        """
        line = self._find(commitment.digest)
        if line is None:
            raise self.why_missing("a record")
        disclosed = Record(line.seed, bytes(line.text)).disclose()
        if disclosed.commitment != commitment:
            raise Damaged(f"a record of run {self.run.run_id!r} in {self._location.name} was altered; restore it")
        return disclosed

    def salt(self, body: Checkpoint) -> bytes | None:
        """Return the salt of the state of one of the run's checkpoints, or None if it is not here."""
        line = self.find_step(body)
        if line is None or not line.salt:
            return None
        return line.salt

    def tombstones(self) -> list[bytes]:
        """Return the state of each logged declaration that this run's records were erased. `Erasure` reads one."""
        states = []
        for piece in self._location.read(file_stem(self.run) + _TOMBSTONES):
            states += [bytes(line.state) for line in lines.decode(piece) if isinstance(line, Tombstone)]
        return list(dict.fromkeys(states))

    def why_missing(self, what: str) -> NotFound | Damaged:
        """Return the error to raise when `what`, such as "a record", was looked for and is not here."""
        missing = f"{self._location.name} lacks {what} of run {self.run.run_id!r}"
        if self.tombstones():
            return NotFound(f"{missing}: the run's records and salts were erased by `moorlog forget`", "erased")
        if self._has_bad_line:
            return Damaged(f"{missing}, and part of that run's file is unreadable; restore it from a backup")
        return NotFound(f"{missing}; give the record store that the run was written with", "no_record")

    def find_step(self, body: Checkpoint) -> StepLine | None:
        """Return the line with a checkpoint's record or, if it never had one, its salt. Nothing is hashed."""
        commitment = commitment_in(body)
        if commitment is None:
            return self._find(body.evidence.state_digest)
        return self._find(commitment.digest)

    def exists(self) -> bool:
        """Whether the run has a file of steps here, even one in which nothing is readable."""
        return next(self._location.read(self._file_name), None) is not None

    def steps(self) -> list[StepLine]:
        """Return every step that is here, each once, in no order. Some may never have been logged."""
        while self._read_more():
            pass
        return list(self._by_key.values())

    def _find(self, digest: str) -> StepLine | None:
        key = lines.key_of(digest)
        while key not in self._by_key and self._read_more():
            pass
        return self._by_key.get(key)

    def _read_more(self) -> bool:
        try:
            piece = next(self._unread, None)
        except Unavailable:
            # Otherwise the next call would take the failed read for the end of the file.
            self._unread = self._location.read(self._file_name)
            raise
        if piece is None:
            return False
        for line in lines.decode(piece):
            if line is None:
                self._has_bad_line = True
            elif isinstance(line, StepLine):
                self._by_key[line.key] = line
        return True


class SaltFinder:
    """Called with a checkpoint, returns the salt of its state, or None if the store lacks it."""

    def __init__(self, store: RecordStore) -> None:
        self._store = store
        self._runs: dict[RunName, StoredRun] = {}

    def __call__(self, body: Checkpoint) -> bytes | None:
        return self.run_of(body).salt(body)

    def run_of(self, body: Checkpoint) -> StoredRun:
        """Return what the store holds of a checkpoint's run."""
        run = RunName.of(body)
        if run not in self._runs:
            self._runs[run] = self._store.read(*run)
        return self._runs[run]


@lru_cache(maxsize=1024)
def file_stem(run: RunName) -> str:
    """Return the name, without its suffix, of a run's files. It is safe on every system, whatever the run's id."""
    return _name_prefix(*run) + _hash(*run)[:_RUN_DIGITS]


def new_append(name: str, run: RunName, added: Sequence[lines.Line]) -> Append:
    """Return the write that adds these lines to one of a run's files."""
    return Append(name, lines.encode_header(run), b"".join(map(lines.encode, added)))


def run_of_file(location: Location, name: str) -> RunName | None:
    """Return the run that a file's header names, or None if a crash left it before it had any content.

    Raises `Damaged` if it has steps and no header.
    """
    has_steps = False
    for piece in location.read(name):
        for line in lines.decode(piece):
            if isinstance(line, Header):
                return RunName(line.origin, line.run_id)
            if line is not None:
                has_steps = True
    if has_steps:
        raise Damaged(f"{name} in {location.name} does not say which run it is of; restore it, or delete it")
    return None


def _name_prefix(origin: str, run_id: str) -> str:
    groups = [run_id[: separator.end()] for separator in re.finditer("[/@]", run_id)]
    return "".join(f"{_hash(origin, group)[:_GROUP_DIGITS]}-" for group in groups[:_GROUPS_IN_NAME])


def _hash(origin: str, text: str) -> str:
    return sha256(f"{origin}\n{text}".encode()).hexdigest()
