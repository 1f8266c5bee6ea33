"""The verdict on a history: which claims a `History` establishes, given the caller's demands."""

from itertools import pairwise
from os import PathLike
from pathlib import Path

from moorlog.errors import VerificationError
from moorlog.evidence.entry import LoggedEntry
from moorlog.text import iso_time
from moorlog.tlog.policy import Policy
from moorlog.verify import claims, wording
from moorlog.verify.demands import TAKES_A_TIME, Demands
from moorlog.verify.histories.history import History
from moorlog.verify.provenance import claim_provenance
from moorlog.verify.time.bounds import claim_time, warn_of_claimed_times
from moorlog.verify.verdict import Kind, Verdict

_NOT_COVERED = "forks and other runs are not covered"


def verify_history(data: bytes, policy: Policy, demands: Demands) -> Verdict:
    """Check a history file. Return what it establishes, or raise `VerificationError`."""
    # 1. The file holds together.
    history = History(data, policy)
    head = history.head
    verdict = Verdict(kind=_kind(history), origin=head.origin, size=head.size, run_id=history.run_id)
    _record_logged_and_sealed(verdict, history)
    _record_linked(verdict, history)

    # 2. It is about what the caller asked about.
    subject = _find_subject(history, demands)
    if subject is not None:
        claims.name_subject(verdict, subject)
        # The status is the run's, even if the subject is an earlier checkpoint.
        claims.record_status(verdict, history.checkpoints[-1].entry.checkpoint)

    # 3. Others vouch for the head.
    claims.claim_head(verdict, head, demands)
    claim_time(verdict, subject.entry if subject else None, head, demands)
    warn_of_claimed_times(verdict, history.checkpoints, head, demands)

    # 4. The pinned keys wrote it, and it anchors the given states.
    _claim_signed(verdict, history, demands)
    _claim_state(verdict, history, subject, demands)

    # 5. It holds the checkpoints that the run came from.
    all_checkpoints = [*history.inputs, *history.ancestry, *history.checkpoints]
    claim_provenance(verdict, all_checkpoints, history.with_inputs, owner_pinned=demands.owner is not None)

    # 6. Together, those claims may show that this is all of the run.
    _claim_complete(verdict, demands)

    # 7. Say it in plain words.
    if history.checkpoints:
        finding = wording.history_finding(verdict, demands)
    else:
        finding = wording.absence_finding(verdict, demands)
    wording.conclude(verdict, finding, policy, demands)
    return verdict


def _kind(history: History) -> Kind:
    if not history.checkpoints:
        return "absence"
    if history.latest:
        return "latest"
    return "history"


def _record_logged_and_sealed(verdict: Verdict, history: History) -> None:
    """Record the two claims that making any `History` establishes."""
    head = history.head
    before_seal = len(history.grants) + len(history.inputs) + len(history.ancestry) + len(history.checkpoints)
    verdict.established["logged"] = f"{before_seal + 1} entries of {head.size} in {head.origin}"

    if history.checkpoints:
        tip = history.checkpoints[-1].entry.checkpoint
        verdict.length = tip.sequence
        end = f"the tip is {tip.evidence.checkpoint_id}"
    else:
        verdict.length = 0
        end = "no run has exactly this id"
    verdict.established["sealed"] = f"by the operator's seal at size {head.size}, {end}"


def _record_linked(verdict: Verdict, history: History) -> None:
    """Record `linked`, which making a `History` establishes if it holds the whole run."""
    if not history.checkpoints:
        verdict.not_checked["linked"] = "the run has no checkpoints"
        return
    if history.latest:
        verdict.not_checked["linked"] = "the file holds only the run's tip"
        return

    for parent, child in pairwise([*history.ancestry, history.checkpoints[0]]):
        if child.entry.checkpoint.fork:
            verdict.forked_from.append(parent.entry.checkpoint.evidence.checkpoint_id)
    verdict.forked_from.reverse()

    count = len(history.checkpoints)
    detail = f"checkpoints 1 to {count}, with no gap" if count > 1 else "its one checkpoint"
    if verdict.forked_from:
        detail += f", forked from {verdict.forked_from[0]}"
    verdict.established["linked"] = detail


def _find_subject(history: History, demands: Demands) -> LoggedEntry | None:
    """Return the checkpoint that the caller named, or else the tip, or None for a run that is absent.

    Raise `VerificationError` if the history is about something else than the caller asked about.
    """
    by_id = {logged.entry.checkpoint.evidence.checkpoint_id: logged for logged in history.checkpoints}
    demands.check_subject(history.run_id, by_id, absent=not history.checkpoints)
    if demands.checkpoint is not None:
        return by_id[demands.checkpoint]
    if history.checkpoints:
        return history.checkpoints[-1]
    return None


def _claim_signed(verdict: Verdict, history: History, demands: Demands) -> None:
    """`signed`: the pinned signers, or keys that the pinned owner granted, signed the run's checkpoints."""
    claims.check_owner(history.grants[0].entry, demands)
    if demands.signers:
        if not history.checkpoints:
            raise VerificationError(
                "`signed` fails: a proof of absence holds nothing for a signer to have signed; pin only --owner",
                "claim_missing",
            )
        claims.claim_signed(verdict, history.checkpoints, demands)
    elif demands.owner is None:
        verdict.not_checked["signed"] = "no signer or owner is pinned (--signer, --owner)"
        return
    elif history.checkpoints:
        # Making the `History` checked each signature against the grants that start at the genesis entry.
        claims.claim_signed_under_grants(verdict, history.checkpoints[0].entry.checkpoint.writer, demands.owner)
    else:
        verdict.established["signed"] = f"the log's first entry, by {demands.owner.label}; the run has no entries"

    if verdict.kind == "latest":
        verdict.established["signed"] = f"the tip only, {verdict.established['signed']}"


def _claim_state(verdict: Verdict, history: History, subject: LoggedEntry | None, demands: Demands) -> None:
    """`state`: the given state is the subject's, or the given directory holds the state of every checkpoint."""
    if subject is None:
        verdict.not_checked["state"] = "the run has no checkpoints"
    elif isinstance(demands.state, PathLike) and Path(demands.state).is_dir():
        from moorlog.verify.states import claim_states  # It loads the rules of every state format, which is slow.

        claim_states(verdict, history.checkpoints, Path(demands.state), demands)
    else:
        claims.claim_state(verdict, subject.entry, demands, [*history.inputs, *history.ancestry, *history.checkpoints])


def _claim_complete(verdict: Verdict, demands: Demands) -> None:
    """`complete`: the file holds all of the run, for good if it is closed, or else as of a recent audit."""
    lacking = [claim for claim in ("signed", "linked", "sealed", "audited") if claim not in verdict.established]
    if verdict.kind != "history":
        verdict.not_checked["complete"] = "it takes a run's whole history"
    elif lacking:
        verdict.not_checked["complete"] = f"it also takes these claims: {', '.join(lacking)}"
    elif verdict.status:
        verdict.established["complete"] = f"this is all of the run, {wording.describe_status(verdict)}; {_NOT_COVERED}"
    elif demands.bounds_age and verdict.file_as_of is not None:
        verdict.as_of = verdict.file_as_of
        as_of = iso_time(verdict.as_of)
        verdict.established["complete"] = f"this is all of the run as of {as_of}; it is still open; {_NOT_COVERED}"
    else:
        verdict.not_checked["complete"] = f"the run is open, {TAKES_A_TIME}"
