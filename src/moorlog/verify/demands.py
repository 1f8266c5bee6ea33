"""What the caller asks of a proof."""

import time
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct, field

from moorlog.errors import InputError, VerificationError
from moorlog.evidence.digest import FindSalt, State
from moorlog.evidence.formats.names import RULED_FORMATS
from moorlog.text import iso_time
from moorlog.tlog.keys import PublicKey
from moorlog.verify.attestation.pins import EnclavePins
from moorlog.verify.trust import Trust
from moorlog.verify.verdict import ALL_CLAIMS, Given, Verdict

# `closed` is any status but `open`. A run that was deleted is `deleted` and `closed`, and never `completed`.
DemandedStatus = Literal["open", "closed", "completed", "failed", "cancelled", "deleted"]
ADD_A_TIME = "say how recent it must be, with --as-of TIME or --max-age DURATION"
# How the reason ends when a claim lacks nothing but a time from the caller.
TAKES_A_TIME = "so it takes a time (--as-of or --max-age)"


class Demands(Struct, frozen=True, kw_only=True):
    """The caller's expectations. Each one given must hold.

    With a `trust` file, `origin`, `owner` and `auditors` include what it pins.
    """

    trust: Trust | None = None
    origin: str | None = None
    group: str | None = None
    run: str | None = None
    checkpoint: str | None = None
    absent: bool = False
    status: DemandedStatus | None = None
    state: State = None
    allow_missing: bool = False
    salt: bytes | FindSalt | None = None
    signers: tuple[PublicKey, ...] = ()
    owner: PublicKey | None = None
    auditors: tuple[PublicKey, ...] = ()
    # Those of `auditors` that came as bare keys, with no statement that they audit.
    vouched_auditors: tuple[PublicKey, ...] = ()
    max_age: float | None = None
    # The POSIX time that the file's "as of" must reach.
    as_of: float | None = None
    # The POSIX time by which every step of a case must have existed.
    written_by: float | None = None
    require: tuple[str, ...] = ()
    beacon: Given | None = None
    timestamp: Given | None = None
    tsa_root: Given | None = None
    now: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        """Raise `InputError` for a demand that makes no sense."""
        for claim in self.require:
            if claim not in ALL_CLAIMS and claim not in RULED_FORMATS:
                raise InputError(
                    f"{claim!r} is not a claim; the claims are {', '.join(ALL_CLAIMS)}, "
                    f"and the formats whose rules can be required are {', '.join(RULED_FORMATS)}"
                )
        statuses = get_args(DemandedStatus)
        if self.status is not None and self.status not in statuses:
            raise InputError(f"{self.status!r} is not a status; the statuses are {', '.join(statuses)}")
        if isinstance(self.max_age, str | bytes):
            raise InputError(f"the maximum age is a timedelta or a number of seconds, not {self.max_age!r}")
        # Written with `not`, so that NaN is refused too.
        if self.max_age is not None and not self.max_age > 0:
            raise InputError("the maximum age must be more than zero")
        needs_state = self.salt is not None or self.allow_missing
        if needs_state and self.state is None:
            raise InputError("a salt, like --allow-missing, goes with a state (--state)")
        has_timestamp = self.timestamp is not None
        has_root = self.tsa_root is not None
        if has_timestamp != has_root:
            raise InputError("a time-stamp (--timestamp) and its authority's root (--tsa-root) go together")

    @property
    def bounds_age(self) -> bool:
        """Whether the caller said how recent the file must be."""
        return self.max_age is not None or self.as_of is not None

    @property
    def enclave_pins(self) -> EnclavePins | None:
        """What the trust file allows of enclaves, if it pins any."""
        return None if self.trust is None else self.trust.enclave_pins

    def check_subject(self, run_id: str | None, checkpoint_ids: Iterable[str], absent: bool = False) -> None:
        """Raise `VerificationError` unless a file is about what the caller asked about.

        The file is about the run `run_id`. It proves `checkpoint_ids` or, if `absent`, that there is no such run.
        """
        if self.run is not None and self.run != run_id:
            about = "no run" if run_id is None else f"run {run_id!r}"
            raise VerificationError(f"the file is about {about}, not {self.run!r}", "wrong_subject")
        if absent and not self.absent:
            raise VerificationError(
                f"the file proves that the log has no run with exactly the id {run_id!r}; "
                "say --absent if that is expected",
                "absent",
            )
        if self.absent and not absent:
            raise VerificationError("the file is not a proof of absence", "wrong_subject")
        if self.checkpoint is not None and self.checkpoint not in checkpoint_ids:
            about = "no run" if run_id is None else f"run {run_id!r}"
            raise VerificationError(
                f"the file is about {about}, and does not prove the checkpoint {self.checkpoint!r}", "wrong_subject"
            )

    def check_met(self, verdict: Verdict) -> None:
        """Raise `VerificationError` unless the verdict has the demanded origin, status, claims and formats."""
        if self.origin is not None and self.origin != verdict.origin:
            raise VerificationError(
                f"the file is from the log {verdict.origin!r}, not {self.origin!r}", "wrong_subject"
            )
        if self.group is not None and verdict.kind != "case":
            raise VerificationError(f"the file is no case, so it does not cover {self.group!r}", "wrong_subject")
        if self.written_by is not None and verdict.kind != "case":
            raise VerificationError("--written-by takes a case, since no other file dates each step", "wrong_subject")
        if self.status is not None:
            _check_status(verdict, self.status)
        demanded = self._demanded_claims(verdict)
        if "attested" in demanded and verdict.kind != "case":
            raise _not_established("attested", "only a case carries an enclave's quotes, so ask for one")
        unmet = [claim for claim in ALL_CLAIMS if claim in demanded and claim not in verdict.established]
        for claim in unmet:
            reason = verdict.not_checked.get(claim, "this kind of file cannot show it")
            if self.bounds_age or not reason.endswith(TAKES_A_TIME):
                raise _not_established(claim, reason)
        for state_format in RULED_FORMATS:
            if state_format in demanded:
                _check_rules_held(verdict, state_format)
        # This comes last, so that a missing flag never hides what is wrong with the file.
        if unmet:
            raise _no_time_given(unmet[0], verdict)

    def _demanded_claims(self, verdict: Verdict) -> set[str]:
        """Return the required claims, with those that a pinned key or a given state implies."""
        demanded = set(self.require)
        # A trust file does not make these claims possible for every receipt. `verify_receipt` says why.
        pins_apply = self.trust is None or verdict.kind != "receipt"
        if self.signers or (self.owner and pins_apply):
            demanded.add("signed")
        if self.state is not None and not self.allow_missing:
            demanded.add("state")
        if self.auditors and pins_apply:
            demanded.add("audited")
        # A proof of absence has no step that an enclave could have signed.
        if self.enclave_pins is not None and not self.absent:
            demanded.add("attested")
        if self.trust is not None and verdict.kind == "case":
            # `branches` is not among these. A case lacks it only if it has too many to list, and any writer can
            # bring that about. A false list fails whatever is demanded.
            if self.auditors:
                demanded.add("exhaustive")
            # A record may be absent only for a reason that the log shows: a declared erasure, or a label.
            if verdict.records is not None and verdict.records.withheld > verdict.records.confidential:
                demanded.add("content")
        return demanded


def _check_status(verdict: Verdict, demanded: DemandedStatus) -> None:
    """Raise `VerificationError` unless the file shows that its run has this status."""
    if verdict.deleted:
        found = "deleted"
    elif verdict.status:
        found = verdict.status
    elif verdict.kind in ("history", "latest"):
        found = "open"
    else:
        raise VerificationError("the file does not show a run's status; that takes the run's history", "wrong_status")
    is_closed_as_demanded = demanded == "closed" and found != "open"
    if found != demanded and not is_closed_as_demanded:
        raise VerificationError(f"the status of run {verdict.run_id!r} is {found}, not {demanded}", "wrong_status")


def _check_rules_held(verdict: Verdict, state_format: str) -> None:
    """Raise `VerificationError` unless all of the run's states were checked against the rules of a format."""
    if verdict.kind != "history" or not verdict.states:
        reason = "its rules take a run's whole history and a directory of its states (--states)"
        raise _not_established(state_format, reason)
    if state_format not in verdict.rules.get("formats", ()):
        reason = "no checkpoint of the run names that format, so its rules were not checked"
        raise _not_established(state_format, reason)
    if verdict.rules["not_checked"]:
        gap = verdict.rules["not_checked"][0]
        reason = f"the {gap['what']} at {gap['checkpoint_id']!r} was not checked: {gap['why']}"
        raise _not_established(state_format, reason)


def _no_time_given(claim: str, verdict: Verdict) -> VerificationError:
    """Return the error for a sound file whose `claim` lacks only a time from the caller. It accuses nobody."""
    reach = "an unknown time" if verdict.file_as_of is None else iso_time(verdict.file_as_of)
    message = f"`{claim}` takes a time from you. The file covers what was logged up to {reach}; {ADD_A_TIME}"
    error = VerificationError(message, "claim_missing")
    error.details["cause"] = "no_time"
    return error


def _not_established(claim: str, reason: str) -> VerificationError:
    return VerificationError(f"`{claim}` is not established: {reason}", "claim_missing")
