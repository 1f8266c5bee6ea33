"""Making and checking the digests of states. Only a state's digest enters the log, never the state."""

import hashlib
import hmac
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.canonical import canonical_json, read_json, restore_floats
from moorlog.evidence.models import Checkpoint
from moorlog.files import read_file
from moorlog.text import decode_saved

JSON_FORMAT = "json/rfc8785/v1"
SALTED = "hmac-sha256"
MIN_SALT_BYTES = 16
_MAX_JSON_FILE_BYTES = 1 << 28
_HEX_DIGITS = {"sha256": 64, "sha384": 96, "sha512": 128, SALTED: 64}

# Bytes or any buffer, a path, or JSON data.
State = Any
# Returns the salt of a checkpoint's state, or None if it is not known.
FindSalt = Callable[[Checkpoint], bytes | None]


class Digest(NamedTuple):
    """A state's digest. It stands in for the state when anchoring.

    Attributes:
        value: The digest, as `algorithm:hex`.
        format: The name of how the state became bytes, if it has one.
    """

    value: str
    format: str | None = None


def digest_state(state: State, salt: bytes | None = None) -> Digest:
    """Return the SHA-256 of a state, or its HMAC-SHA-256 under `salt`. A `Digest` is returned as it is.

    Bytes and files are hashed as they are, and JSON data in its canonical form (RFC 8785).
    Raises `InputError` if the state cannot be read or is none of those, or if the salt is too short.
    """
    if isinstance(state, Digest):
        if salt is not None:
            raise InputError("a digest that is already made cannot be salted")
        return state
    if salt is not None and len(salt) < MIN_SALT_BYTES:
        raise InputError(f"a salt needs at least {MIN_SALT_BYTES} random bytes")
    algorithm = "sha256" if salt is None else SALTED
    return _digest(state, algorithm, salt)


def is_checkable(state_digest: str) -> bool:
    """Whether any state could match: the algorithm is known and the digest has its full length."""
    algorithm, _, digits = state_digest.partition(":")
    return _HEX_DIGITS.get(algorithm) == len(digits)


def file_name(state_digest: str) -> str:
    """Return what a state is called in a content-addressed directory. Its salt's file has `.salt` added.

    Raises `InputError` unless the digest is checkable and safe to use in a path.
    """
    _, _, digits = state_digest.partition(":")
    if not is_checkable(state_digest) or not digits.isalnum():
        raise InputError(f"{state_digest[:200]!r} is not a whole digest of a known algorithm")
    return state_digest.lower().replace(":", "-")


def needs_salt(body: Checkpoint) -> bool:
    """Return whether a checkpoint's state can be checked only with a salt."""
    return body.evidence.state_digest.lower().startswith(f"{SALTED}:")


def salt_of(body: Checkpoint, salt: bytes | FindSalt | None) -> bytes | None:
    """Return the salt to check a checkpoint's state with, given one for all checkpoints or a way to find each."""
    if not callable(salt):
        return salt
    return salt(body) if needs_salt(body) else None


def check_state(body: Checkpoint, state: State, salt: bytes | None = None) -> None:
    """Raise `VerificationError` unless `state` is the one that this checkpoint anchors.

    A state that was anchored as JSON data may be given as JSON text in any layout.
    Raises `InputError` if the state cannot be read or digested.
    """
    evidence = body.evidence
    if not is_checkable(evidence.state_digest):
        raise uncheckable(
            f"the anchored digest {evidence.state_digest!r} is too short or of an unknown algorithm, "
            "so no state can match it",
            "no_digest",
        )
    anchored = evidence.state_digest.lower()
    algorithm, _, _ = anchored.partition(":")
    if algorithm == SALTED and salt is None and not isinstance(state, Digest):
        raise uncheckable(
            "the anchored digest is salted; give the salt (--salt), or a record store that holds it (--records)",
            "no_salt",
        )

    is_json = body.state_format == JSON_FORMAT
    if is_json and isinstance(state, os.PathLike) and not os.path.isfile(state):  # noqa: PTH113
        state = _read_json_file(state)  # It may be needed twice, and a pipe can be read only once.

    digest = state if isinstance(state, Digest) else _digest(restore_floats(state), algorithm, salt)
    found = digest.value.lower()
    if found == anchored:
        return
    if is_json and _json_digest(state, algorithm, salt) == anchored:
        return
    raise VerificationError(
        f"the state is not the one anchored as {evidence.checkpoint_id!r}: "
        f"its digest is {found}, and the log has {anchored}",
        "state_mismatch",
    )


def uncheckable(message: str, cause: Literal["no_digest", "no_salt"]) -> VerificationError:
    """Return the error for a state that cannot be compared with any digest, so is neither right nor wrong."""
    error = VerificationError(message)
    error.details["cause"] = cause
    return error


def _digest(state: State, algorithm: str, salt: bytes | None) -> Digest:
    """Return the digest of bytes, a file or JSON data. Only the algorithm `SALTED` uses the salt."""
    if isinstance(salt, str):
        raise InputError("a salt is bytes, not text; bytes.fromhex reads one in hex", "bad_state")
    hasher: Any = hmac.new(salt or b"", digestmod="sha256") if algorithm == SALTED else hashlib.new(algorithm)
    state_format = None
    if isinstance(state, bytes | bytearray | memoryview):
        if not memoryview(state).c_contiguous:
            state = bytes(state)  # A hasher takes only a buffer that is in one piece.
        hasher.update(state)
    elif isinstance(state, os.PathLike):
        try:
            with Path(state).open("rb") as file:
                hashlib.file_digest(file, lambda: hasher)
        except OSError as error:
            raise InputError(f"cannot read the state {os.fspath(state)}: {error.strerror}", "bad_state") from error
    else:
        hasher.update(json_state(state))
        state_format = JSON_FORMAT
    return Digest(f"{algorithm}:{hasher.hexdigest()}", state_format)


def json_state(state: State) -> bytes:
    """Return the bytes that stand for a state given as JSON data.

    Raises `InputError` if it is not JSON data, or is a likely slip: None, a `Digest`, or the name of a file.
    """
    if state is None:
        raise InputError("the state is None; give bytes, a pathlib.Path or JSON data", "bad_state")
    if isinstance(state, Digest):
        raise InputError("this takes the state itself, not its digest", "bad_state")
    if isinstance(state, str) and os.path.isfile(state):  # noqa: PTH113 - Path.is_file raises on a long text
        raise InputError(
            f"the state {state!r} is also a file's name: give Path(...) for the file, or bytes", "bad_state"
        )
    try:
        return canonical_json(state)
    except InputError as error:
        raise InputError(
            f"the state cannot be digested: {error}; or serialise it yourself and give bytes", "bad_state"
        ) from error


def _read_json_file(path: os.PathLike[str]) -> bytes:
    try:
        return read_file(path, "state", _MAX_JSON_FILE_BYTES)
    except InputError as error:
        raise InputError(str(error), "bad_state") from error


def _json_digest(state: State, algorithm: str, salt: bytes | None) -> str | None:
    """Return the digest of the JSON data that a file or bytes hold as text, or None if they hold none."""
    try:
        if isinstance(state, os.PathLike):
            state = _read_json_file(state)
        if not isinstance(state, bytes | bytearray | memoryview):
            return None
        data = read_json(decode_saved(bytes(state)))
        return _digest(canonical_json(data), algorithm, salt).value
    except InputError:
        return None


def digests_of(state: State, algorithm: str, salt: bytes | None, state_format: str | None) -> list[str]:
    """Return each digest for which `check_state` would accept this state. That of the state as it is comes first."""
    as_json = None
    if state_format == JSON_FORMAT:
        as_json = _json_digest(state, algorithm, salt)
    digests = [_digest(restore_floats(state), algorithm, salt).value]
    if as_json is not None:
        digests.append(as_json)
    return digests
