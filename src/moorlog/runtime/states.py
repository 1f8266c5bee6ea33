"""A local, content-addressed store for the states whose digests are in the log.

It is plain files and not LMDB, because LMDB keeps deleted values in its free pages, where erasing cannot reach.
"""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from moorlog.errors import Damaged, InputError, NotFound, Unavailable
from moorlog.evidence.digest import (
    JSON_FORMAT,
    SALTED,
    Digest,
    State,
    digest_state,
    file_name,
    is_checkable,
    json_state,
)
from moorlog.files import Content, StrPath, durable_draft, publish, sync_directory
from moorlog.runtime.guessable import SMALL_STATE_BYTES, SmallStateDigest

__all__ = ["StateStore"]

_SALT_BYTES = 32
_OWNER_ONLY = 0o600


class StateStore:
    """A directory of states, each named by its digest. Processes may share one.

    With `salted`, each state gets a random salt of its own, so its digest tells nothing to someone who can
    guess the state, and nothing at all once it is erased.

    Attributes:
        path: The directory, as an absolute path.
        salted: Whether each state gets a salt.
    """

    def __init__(self, path: StrPath, *, salted: bool = False) -> None:
        self.path = Path(path).absolute()
        self.salted = salted
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync_directory(self.path.parent)
        except OSError as error:
            raise InputError(f"cannot use {self.path} for states: {error.strerror}") from error

    def put(self, state: State, state_format: str | None = None, salt: bytes | None = None) -> Digest:
        """Keep a state (bytes, a `Path` or JSON data) durably, and return the digest that `run.checkpoint` takes.

        `state_format` and `salt` are as in `Run.checkpoint`.

        Raises `InputError` if the state cannot be read, and `Unavailable` if it cannot be stored.
        """
        if not isinstance(state, bytes | bytearray | memoryview | os.PathLike):
            state = json_state(state)
            state_format = state_format or JSON_FORMAT
        if salt is None and self.salted:
            salt = os.urandom(_SALT_BYTES)
        try:
            with _open_state(state) as content, self._draft(content) as state_draft:
                # The copy is what gets digested, so a file that changes meanwhile cannot end up under a wrong name.
                digest = digest_state(state_draft, salt).value
                size = state_draft.stat().st_size
                if salt:
                    with self._draft(salt) as salt_draft:
                        publish(salt_draft, self._salt_file(digest))
                publish(state_draft, self._state_file(digest))
        except OSError as error:
            raise Unavailable(f"cannot store the state in {self.path}: {error}") from error
        if not salt and size <= SMALL_STATE_BYTES:
            return SmallStateDigest(digest, state_format)
        return Digest(digest, state_format)

    def get(self, digest: Digest | str) -> bytes:
        """Return a state's bytes. Raises `NotFound` if it is not here, and `Damaged` if it lacks its digest."""
        value = _digest_text(digest)
        path = self._state_file(value)
        state = self._read(path, value)
        altered = f"the stored state {path} does not have its digest; it was altered"
        try:
            actual = digest_state(state, self.salt(value))
        except InputError as error:
            raise Damaged(altered) from error
        if actual.value != value.lower():
            raise Damaged(altered)
        return state

    def salt(self, digest: Digest | str) -> bytes | None:
        """Return the salt that a verifier needs beside a salted state, or None if the digest is not salted."""
        value = _digest_text(digest)
        if not value.startswith(f"{SALTED}:"):
            return None
        return self._read(self._salt_file(value), value)

    def erase(self, digest: Digest | str) -> bool:
        """Delete a state and its salt, and return whether there was anything. Its run's history still verifies."""
        value = _digest_text(digest)
        erased = False
        for path in (self._salt_file(value), self._state_file(value)):
            with suppress(FileNotFoundError):
                path.unlink()
                erased = True
        sync_directory(self.path)
        return erased

    def __contains__(self, digest: Digest | str) -> bool:
        value = _digest_text(digest)
        return is_checkable(value) and self._state_file(value).exists()

    def _state_file(self, digest: str) -> Path:
        return self.path / file_name(digest)

    def _salt_file(self, digest: str) -> Path:
        return self.path / f"{file_name(digest)}.salt"

    def _draft(self, content: Content) -> AbstractContextManager[Path]:
        """A draft is deleted unless it is published, since `erase` could never find it."""
        return durable_draft(self.path / "partial", content, _OWNER_ONLY)

    def _read(self, path: Path, digest: str) -> bytes:
        try:
            return path.read_bytes()
        except FileNotFoundError as error:
            raise NotFound(f"{self.path} does not hold the state {digest}; was it erased?") from error
        except OSError as error:
            raise Unavailable(f"cannot read {path}: {error.strerror}") from error


def _open_state(state: bytes | bytearray | memoryview | os.PathLike[str]) -> AbstractContextManager[Content]:
    if not isinstance(state, os.PathLike):
        return nullcontext(state)
    try:
        return Path(state).open("rb")
    except OSError as error:
        raise InputError(f"cannot read the state {os.fspath(state)}: {error.strerror}", "bad_state") from error


def _digest_text(digest: Digest | str) -> str:
    return digest.value if isinstance(digest, Digest) else digest
