"""Signed tree heads (C2SP tlog-checkpoint) and their cosignatures (C2SP tlog-cosignature)."""

import time
from typing import NamedTuple

from moorlog.errors import InputError, VerificationError, WrongPolicy
from moorlog.tlog.keys import MAX_NAME_BYTES, Algorithm, PublicKey, Signer
from moorlog.tlog.note import Signature, join_note, split_note
from moorlog.tlog.policy import Policy
from moorlog.tlog.text import from_base64, from_decimal, to_base64

MAX_HEAD_BYTES = 1 << 19
# A cosignature counts as "from the future" only past this, since no two clocks agree exactly.
CLOCK_SKEW_SECONDS = 60
# A signature by one of these starts with its time (C2SP tlog-cosignature, "Format").
_TIMESTAMPED = (Algorithm.ED25519_COSIGNATURE, Algorithm.ML_DSA_44)
_TIMESTAMP_BYTES = 8
_MAX_TIMESTAMP = (1 << 63) - 1


class TreeState(NamedTuple):
    """What a head says, whether or not anyone signed it."""

    origin: str
    size: int
    root: bytes
    extensions: tuple[str, ...] = ()

    @property
    def text(self) -> bytes:
        """The lines that are signed (C2SP tlog-checkpoint, "Note text")."""
        lines = (self.origin, self.size, to_base64(self.root), *self.extensions)
        return "".join(f"{line}\n" for line in lines).encode()

    def sign(self, signer: Signer, timestamp: int | None = None) -> Signature:
        """Return a signature line or a cosignature line, whichever the type of the signer's key means.

        A cosignature states `timestamp`, in POSIX seconds, which is now by default.
        """
        key = signer.key
        if key.algorithm not in _TIMESTAMPED:
            return Signature(key.name, key.id, signer.sign(self.text))
        if timestamp is None:
            timestamp = int(time.time())
        value = signer.sign(self._cosigned_message(key, timestamp))
        return Signature(key.name, key.id, timestamp.to_bytes(_TIMESTAMP_BYTES) + value)

    def check(self, signature: Signature, key: PublicKey) -> int:
        """Verify one signature line and return its time, which is 0 where it states none.

        Raises `VerificationError` if it is not `key`'s signature over this state.
        """
        if key.algorithm in _TIMESTAMPED:
            timestamp = int.from_bytes(signature.value[:_TIMESTAMP_BYTES])
            message = self._cosigned_message(key, timestamp)
            value = signature.value[_TIMESTAMP_BYTES:]
        else:
            timestamp = 0
            message = self.text
            value = signature.value
        if timestamp > _MAX_TIMESTAMP or not key.verifies(message, value):
            raise VerificationError(f"the signature by {key.label!r} does not match the head")
        return timestamp

    def _cosigned_message(self, key: PublicKey, timestamp: int) -> bytes:
        """Return what `key` signs (C2SP tlog-cosignature, "Ed25519 signed message", "ML-DSA-44 signed message")."""
        if key.algorithm is Algorithm.ED25519_COSIGNATURE:
            return b"cosignature/v1\ntime %d\n" % timestamp + self.text
        name = key.name.encode()
        origin = self.origin.encode()
        subtree_start = 0  # A head covers the whole tree.
        return b"".join(
            [
                b"subtree/v1\n\0",
                bytes([len(name)]) + name,
                timestamp.to_bytes(_TIMESTAMP_BYTES),
                bytes([len(origin)]) + origin,
                subtree_start.to_bytes(8),
                self.size.to_bytes(8),
                self.root,
            ]
        )


def parse_head(note: bytes) -> tuple[TreeState, list[Signature]]:
    """Return what a head says and its signature lines, none of them checked. Use `Head` to verify one.

    Raises `InputError` if the head is malformed (C2SP tlog-checkpoint, "Note text") or over a limit.
    """
    if len(note) > MAX_HEAD_BYTES:
        raise InputError(f"the head is over the limit of {MAX_HEAD_BYTES:,} bytes")
    text, signatures = split_note(note)
    lines = text.decode().removesuffix("\n").split("\n")
    if len(lines) < 3 or "" in lines:
        raise InputError("a head starts with three lines: origin, size and root hash")
    origin, size_line, root_line, *extensions = lines
    if len(origin.encode()) > MAX_NAME_BYTES:
        raise InputError(f"the head's origin is over the limit of {MAX_NAME_BYTES} bytes")
    size = from_decimal(size_line, "the head's size")
    root = from_base64(root_line, "the head's root", 32)
    return TreeState(origin, size, root, tuple(extensions)), signatures


def sign_head(state: TreeState, signers: list[Signer]) -> bytes:
    """Return the head for `state` as a note, with one signature line by each signer."""
    return join_note(state.text, [state.sign(signer) for signer in signers])


class Head:
    """A head that a log of the policy signed. Making one is verifying it.

    Every signature by a key of the policy has been checked, and lines by other keys are ignored.
    Whether the cosignatures add up to the quorum is a separate question: see `witnessed`.

    `note` is the signed head, which `bytes(head)` gives back. Raises `VerificationError` if it does not verify.

    Attributes:
        origin: The log's name.
        size: How many entries the log had.
        root: The root hash of the tree of those entries.
        policy: The `Policy` that it was checked under.
    """

    def __init__(self, note: bytes, policy: Policy) -> None:
        """Verify `note` against `policy` (C2SP signed-note, "Signatures").

        Raises `InputError` if it is malformed. Raises `VerificationError` if no log of the policy signed it,
        or if any line that names one of that log's keys, or a witness's, is invalid.
        """
        self.note = note
        self.policy = policy
        self.state, self.signatures = parse_head(note)
        self.origin = self.state.origin
        self.size = self.state.size
        self.root = self.state.root

        trusted_keys = policy.log_keys(self.origin)
        if not trusted_keys:
            raise WrongPolicy(f"the policy lists no log named {self.origin!r}", "unknown_log")
        self.log_keys = [key for key in trusted_keys if self._verified_times(key)]
        if not self.log_keys:
            raise WrongPolicy(
                f"the head is not signed by a key that the policy has for {self.origin!r}; "
                "if the log has rotated its key, get a new trust file or `log` line from a source that you trust"
            )
        self._witness_times = {name: self._verified_times(party.key) for name, party in policy.witnesses.items()}

    def _verified_times(self, key: PublicKey) -> list[int]:
        """Verify each distinct line that names `key`, and return their times. Raises as `TreeState.check` does."""
        return [self.state.check(line, key) for line in set(self.signatures) if line.names(key)]

    @property
    def signed_note(self) -> bytes:
        """The head with the log's own signatures and no others."""
        lines = []
        for key in self.log_keys:
            first_line = next(line for line in self.signatures if line.names(key))
            lines.append(first_line)
        return join_note(self.state.text, lines)

    def cosigned_at(self, key: PublicKey, now: float | None = None) -> int | None:
        """Return the newest time, not in the future, at which `key` cosigned this head, or None if there is none.

        `key` need not be in the policy. Raises `VerificationError` if a line that names it is invalid.
        """
        if now is None:
            now = time.time()
        return _newest_not_in_future(self._verified_times(key), now)

    def witnesses(self, max_age: float | None = None, now: float | None = None) -> dict[str, int]:
        """Return the policy's witnesses whose cosignatures count, each with its newest time.

        A cosignature does not count if it is from the future, or is more than `max_age` seconds old.

        `now` is the POSIX time to judge by, and by default the present.
        """
        if now is None:
            now = time.time()
        oldest_allowed = 0 if max_age is None else now - max_age
        counted = {}
        for name, times in self._witness_times.items():
            newest = _newest_not_in_future(times, now)
            if newest is not None and newest >= oldest_allowed:
                counted[name] = newest
        return counted

    def witnessed(self, max_age: float | None = None, now: float | None = None) -> bool:
        """Return whether the policy has a quorum, and the cosignatures that `witnesses` counts meet it."""
        if self.policy.quorum is None:
            return False
        return self.policy.quorum_met(self.witnesses(max_age, now))

    def __bytes__(self) -> bytes:
        return self.note

    def __repr__(self) -> str:
        return f"<Head of {self.origin!r} at size {self.size}>"


def _newest_not_in_future(times: list[int], now: float) -> int | None:
    latest_allowed = now + CLOCK_SKEW_SECONDS
    return max((timestamp for timestamp in times if timestamp <= latest_allowed), default=None)
