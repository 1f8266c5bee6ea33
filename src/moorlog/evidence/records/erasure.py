"""The declaration that a run's records were erased: the state of an ordinary checkpoint, in a run of its own.

`forget` makes one for each run, and names its run by adding to that run's id. So it lies in every group that holds the
erased run, a writer that is limited to a prefix may write it, and it names no run that a case's reader should not see.
"""

from hashlib import sha256

import msgspec

from moorlog.errors import InputError, Unsupported, VerificationError
from moorlog.evidence.digest import Digest, digest_state
from moorlog.evidence.fields import Count, Hash, Id, check_id
from moorlog.evidence.models import Checkpoint
from moorlog.text import is_later_format

FORMAT = "moorlog/erasure/v1"
_RUN_MARK = "/moorlog-erasure-"
_RUN_DIGITS = 16
# With the mark, the digits and what a checkpoint's id adds, this stays within the limit of an id.
_MAX_STEM_BYTES = 960


class ErasedTip(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The newest entry of a run whose record was erased. So were those of all the run's entries before it."""

    entry_id: Hash
    run_id: Id
    sequence: Count


class Erasure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A declaration. It counts for a run only if that run's writer, or an owner, signed its checkpoint."""

    erased: tuple[ErasedTip, ...]

    @classmethod
    def parse(cls, state: bytes) -> "Erasure":
        """Read a declaration's state. Raises `InputError` unless it is exactly as `bytes` would write it."""
        try:
            erasure = msgspec.json.decode(state, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the declaration of erasure is malformed: {error}") from error
        if not erasure.erased or bytes(erasure) != state:
            raise InputError("the declaration of erasure is empty, or is not canonical JSON")
        for tip in erasure.erased:
            check_id(tip.run_id, "an erased run's id")
        return erasure

    @classmethod
    def open(cls, body: Checkpoint, state: bytes) -> "Erasure":
        """Return the declaration that a checkpoint anchors. Who signed that checkpoint is the caller's to check.

        Raises `VerificationError` if it anchors anything but `state` as a declaration, and `InputError` as `parse`.
        Raises `Unsupported` if it anchors `state` as a declaration of a later format.
        """
        is_anchored = body.evidence.state_digest == digest_state(state).value
        if is_anchored and is_later_format(body.state_format, FORMAT):
            raise Unsupported(f"a declaration of erasure has the format {body.state_format}; upgrade moorlog")
        if not is_anchored or not is_declaration(body):
            raise VerificationError(
                f"{body.evidence.checkpoint_id!r} does not anchor this declaration of erasure", "state_mismatch"
            )
        return cls.parse(state)

    def __bytes__(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def digest(self) -> Digest:
        """What its checkpoint anchors. It has no salt, since the log shows all that it says."""
        return Digest(digest_state(bytes(self)).value, FORMAT)

    @property
    def run_id(self) -> str:
        """The run that `forget` logs it in, as the only checkpoint. A rerun finds it there, and so does a case."""
        stem = self.erased[0].run_id.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        return stem + _RUN_MARK + sha256(bytes(self)).hexdigest()[:_RUN_DIGITS]


def is_declaration(body: Checkpoint) -> bool:
    """Whether a checkpoint says that its state is a declaration of erasure."""
    return body.state_format == FORMAT


def is_declaration_run(run_id: str) -> bool:
    """Whether an id has the form that `Erasure.run_id` gives, so that the run holds no step of an agent."""
    return run_id[:-_RUN_DIGITS].endswith(_RUN_MARK)
