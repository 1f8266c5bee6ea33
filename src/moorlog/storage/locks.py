"""Locks on files and directories, shared between processes.

On POSIX, the lock is `flock` on the path itself. Every release takes it that way, so processes of different releases
exclude each other. Windows has no `flock`, so there the lock is a file of its own, and is never shared.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from moorlog.errors import Unavailable
from moorlog.process_forks import Section
from moorlog.storage.posix import IS_POSIX

if IS_POSIX:
    import fcntl
else:
    import filelock

# The values of `LOCK_SH` and `LOCK_EX`.
SHARED = 1
EXCLUSIVE = 2

_POLL_SECONDS = 0.005
_NO_TURNSTILE = nullcontext()


def locked(
    path: Path, kind: int = EXCLUSIVE, turnstile: AbstractContextManager[object] = _NO_TURNSTILE
) -> AbstractContextManager[None]:
    """Hold a `SHARED` or `EXCLUSIVE` lock on a file or directory for a `with` block, waiting as long as it takes.

    Raises `Unavailable` if the path cannot be opened.

    The system keeps no queue, so a thread that unlocks and locks again at once can pass a waiting one time after time.
    Threads that share a `turnstile`, which is a thread lock, cannot: each holds it while it waits.
    """
    if IS_POSIX:
        return _flocked(path, kind, turnstile)
    return _locked_by_file(path, turnstile)


@contextmanager
def _flocked(path: Path, kind: int, turnstile: AbstractContextManager[object]) -> Iterator[None]:
    # A child's copy of the descriptor would keep the lock held if this process were killed.
    with Section():
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise Unavailable(f"cannot open {path}: {error.strerror}") from error
        try:
            with turnstile:
                fcntl.flock(descriptor, kind)
            yield
        finally:
            # Closing alone would not unlock it, if a forked child holds a copy of the descriptor all the same.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@contextmanager
def _locked_by_file(path: Path, turnstile: AbstractContextManager[object]) -> Iterator[None]:
    lock_file = path / "directory.lock" if path.is_dir() else path.with_name(f"{path.name}.lock")
    lock = filelock.FileLock(lock_file)
    try:
        with turnstile:
            lock.acquire(poll_interval=_POLL_SECONDS)
    except OSError as error:
        raise Unavailable(f"cannot lock {path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()
