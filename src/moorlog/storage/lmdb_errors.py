"""Telling why LMDB failed: whether the store is damaged, or the system is at fault, and what to do about it."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

import lmdb
import msgspec

from moorlog.errors import Damaged, MoorlogError, Unavailable
from moorlog.storage.lmdb_verify import structural_problems

# Failures that a garbled page does not cause. py-lmdb keeps only the text of an error.
_FAULTS_OF_THE_SYSTEM = tuple(map(os.strerror, (errno.ENOSPC, errno.EROFS, errno.EACCES, errno.EMFILE)))
# With less room than this, the disk is taken to be why a write failed.
_FULL_DISK_BYTES = 16 << 20
_DAMAGE = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.InvalidError,
    lmdb.VersionMismatchError,
    lmdb.IncompatibleError,
    lmdb.NotFoundError,
    # LMDB gives these when it meets a garbled list of tables, a page of the wrong type, or pages in a circle.
    lmdb.BadDbiError,
    lmdb.BadTxnError,
    lmdb.CursorFullError,
    lmdb.PageFullError,
    msgspec.DecodeError,
)
# The errors that `Explainer.explain` takes.
FAILURES = (lmdb.Error, msgspec.DecodeError)


class Explainer:
    """Words the failures of the store in `path`. `remedy` is the advice with which a `Damaged` ends."""

    def __init__(self, path: Path, remedy: str) -> None:
        self._path = path
        self._remedy = remedy
        # By the text of a failure, whether the walk after it found a garbled page.
        self._walks: dict[str, bool] = {}

    def explain(self, error: BaseException) -> MoorlogError:
        """Return the error to raise for one of `FAILURES`, judging by that failure alone."""
        if isinstance(error, _DAMAGE):
            return self.damaged(error)
        if isinstance(error, lmdb.MemoryError):
            return Unavailable(
                f"there is not enough memory or address space for the store in {self._path}; "
                "close other stores, or lift the limit on virtual memory (`ulimit -v`)"
            )
        if str(error).endswith(os.strerror(errno.EMFILE)):  # py-lmdb keeps only the text.
            return Unavailable(
                f"this process has too many files open to use the store in {self._path}; "
                "close other stores, or raise the limit (`ulimit -n`)"
            )
        return Unavailable(
            f"cannot use the store in {self._path} ({error}); is the disk full? If not, it may be damaged"
        )

    def damaged(self, error: BaseException) -> Damaged:
        """Return the error that blames a failure on damage to the store."""
        return Damaged(f"the store in {self._path} is damaged ({error}); {self._remedy}")

    def finds_garbled_page(self, error: BaseException) -> bool:
        """Return whether a garbled page is behind what looks like a failing disk, or like a lack of memory.

        Walking the pages tells them apart. Writers wait meanwhile, so it is done once for each kind of failure.
        """
        text = str(error)
        if isinstance(error, lmdb.PanicError | lmdb.ReadersFullError) or text.endswith(_FAULTS_OF_THE_SYSTEM):
            return False
        if text not in self._walks:
            with suppress(OSError):
                if shutil.disk_usage(self._path).free >= _FULL_DISK_BYTES:
                    self._walks[text] = len(structural_problems(self._path / "data.mdb")) > 0
        return self._walks.get(text, False)
