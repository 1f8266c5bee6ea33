"""Plain files: writing them durably, and locking them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moorlog.errors import InputError, Unavailable
from moorlog.tlog.keyfile import write_new


def replace_file(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Durably, and so that a crash leaves either the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        write_new(draft, data, mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, kind: int) -> Iterator[None]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise Unavailable(f"cannot open {path}: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may hold a copy of the descriptor.
        os.close(descriptor)


def claim_directory(path: Path, what: str, first: str) -> None:
    """Take a new or empty directory by making the folder `first` in it, which only one of two racers can do."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(entry.name != "lost+found" for entry in path.iterdir()):
            raise FileExistsError
        (path / first).mkdir()
    except FileExistsError:
        raise InputError(f"{path} is not empty; a {what} is only ever made in a new or empty directory") from None
    except OSError as error:
        raise InputError(f"cannot create {path}: {error.strerror}") from None
