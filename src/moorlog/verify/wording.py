"""A verdict or an error in plain words: its outcome, its first line, and its gaps.

The API, the command line and the report all take their words from here. The verifier of each kind of file ends by
calling `conclude` with a `Finding`, which it can build from the `..._gaps` functions below and gaps of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from moorlog.errors import Misbehaviour, MoorlogError, VerificationError, WrongPolicy
from moorlog.text import counted, iso_time
from moorlog.tlog.policy import Policy
from moorlog.verify.demands import ADD_A_TIME, Demands
from moorlog.verify.verdict import Gap, Verdict, VerdictOutcome

# Each first line starts with its outcome's title and a colon.
TITLES: dict[VerdictOutcome, str] = {
    "proved": "Proved",
    "operators_word": "Proved on the operator's word",
    "failed": "Failed",
    "cannot_check": "Cannot check",
}

# With one of these codes, the file may be sound. It is not what the caller asked for.
_UNMET_DEMANDS = (
    "claim_missing",
    "keyed_name",
    "no_quorum",
    "stale",
    "state_missing",
    "written_late",
    "wrong_status",
    "wrong_subject",
)
# With one of these causes, the check could not be made at all, so it says nothing against any file.
_UNCHECKABLE_CAUSES = ("wrong_kind", "no_salt", "no_digest", "no_time", "saved_as_text")


class Finding(NamedTuple):
    """What a sound file shows. `statement` is whole sentences that name the origin, and starts in lower case."""

    statement: str
    # What the statement takes on the operator's word. The outcome is `proved` only if there is none.
    operator_gaps: Sequence[Gap]
    # What else a reader might take to be checked, and was not.
    other_gaps: Sequence[Gap] = ()


def conclude(verdict: Verdict, finding: Finding, policy: Policy, demands: Demands) -> None:
    """Record a verdict's outcome, gaps and first line. Its claims and warnings must be recorded already."""
    verdict.outcome = "operators_word" if finding.operator_gaps else "proved"
    verdict.gaps = [*finding.operator_gaps, *_caller_gaps(verdict, policy, demands), *finding.other_gaps]
    if demands.trust is not None:
        verdict.trust = demands.trust.fingerprint

    sentences = [f"{TITLES[verdict.outcome]}: {finding.statement}"]
    if verdict.gaps:
        sentences.append(f"Not checked: {'; '.join(gap.missing for gap in verdict.gaps)}.")
    if verdict.warnings:
        sentences.append(f"Read the {counted(len(verdict.warnings), 'warning')}.")
    verdict.summary = " ".join(sentences)


def outcome_of(result: Verdict | MoorlogError) -> VerdictOutcome:
    """Return the outcome of what `verify` returned or raised."""
    if isinstance(result, Verdict):
        return result.outcome
    if isinstance(result, WrongPolicy) or not isinstance(result, VerificationError):
        return "cannot_check"
    if result.details.get("cause") in _UNCHECKABLE_CAUSES:
        return "cannot_check"
    return "failed"


def summary_of(result: Verdict | MoorlogError) -> str:
    """Return the first line for what `verify` returned or raised."""
    if isinstance(result, Verdict):
        return result.summary
    outcome = outcome_of(result)
    title = TITLES[outcome]
    if isinstance(result, WrongPolicy):
        return f"{title}: the file and the keys that you trust do not go together, so nothing is proved: {result}"
    if isinstance(result, Misbehaviour) or outcome == "cannot_check":
        return f"{title}: {result}"
    if result.code in _UNMET_DEMANDS:
        return f"{title}: this is not what was asked for: {result}"
    if result.code in (
        "bad_earlier_head",
        "bad_erasure",
        "malformed",
        "not_exhaustive",
        "not_linked",
        "not_sealed",
        "record_mismatch",
        "verification_failed",
    ):
        return f"{title}: do not rely on this file: {result}"
    return f"{title}: {result}"


def witness_gaps(verdict: Verdict) -> list[Gap]:
    """Return the gap, if any, of a head that nobody but the operator stands behind."""
    if "witnessed" in verdict.established or "audited" in verdict.established:
        return []
    return [Gap("witnessed", "that everyone is shown the same log", "use a policy that has a quorum of witnesses")]


def owner_gaps(verdict: Verdict, missing: str = "who really wrote it") -> list[Gap]:
    """Return the gap, if any, of a file with grants whose keys the operator could have made up."""
    if "signed" in verdict.established:
        return []
    return [Gap("signed", missing, "give a trust file (--trust), or the key of the log's owner (--owner)")]


def audit_gaps(verdict: Verdict) -> list[Gap]:
    """Return the gap, if any, of a seal that no auditor has checked."""
    if "audited" in verdict.established:
        return []
    add = "give a trust file that names an auditor (--trust), or an auditor's statement (--auditor)"
    return [Gap("audited", "that the operator left nothing out", add)]


def time_gaps(verdict: Verdict, demands: Demands, claim: str, event: str) -> list[Gap]:
    """Return the gap, if any, of a file that an old head could make out of date.

    `event` is what may have happened since, as in "the run went on".
    """
    if demands.bounds_age:
        return []
    missing = f"that the file is recent enough to show if {event}"
    if verdict.file_as_of is None:
        return [Gap(claim, missing, f"use a policy with witnesses, and {ADD_A_TIME}")]
    return [Gap(claim, missing, ADD_A_TIME)]


def as_of_words(verdict: Verdict) -> str:
    """Return " as of" and the file's time, or nothing if nobody dated it."""
    if verdict.file_as_of is None:
        return ""
    return f" as of {iso_time(verdict.file_as_of)}"


def _caller_gaps(verdict: Verdict, policy: Policy, demands: Demands) -> list[Gap]:
    """Return the gaps that only the caller can close, whatever the kind of file."""
    gaps = []
    if demands.origin is None and len(policy.origins) > 1:
        missing = f"that this is the log you mean, of the {len(policy.origins)} in the policy"
        gaps.append(Gap("logged", missing, "name the log with --origin"))
    if "audited" in verdict.established:
        for key in demands.vouched_auditors:
            missing = f"that {key.name!r} is an auditor, which you vouched for"
            gaps.append(Gap("audited", missing, "give --auditor its signed statement, and not its bare key"))
    return gaps


def receipt_finding(verdict: Verdict) -> Finding:
    """Return what a receipt shows."""
    log = f"the log {verdict.origin!r}"
    operator_gaps = witness_gaps(verdict)
    if verdict.writer is not None and "signed" not in verdict.established:
        add = "give the writer's key (--signer), or check the run's history with a trust file"
        operator_gaps.insert(0, Gap("signed", f"that {verdict.writer!r} really wrote it", add))
    if verdict.run_id is None:
        statement = f"{log} holds this {verdict.entry_kind} entry, which is no checkpoint."
        return Finding(statement, operator_gaps)

    by = "by" if "signed" in verdict.established else "in the name of"
    statement = f"{log} holds checkpoint {verdict.checkpoint_id!r} of run {verdict.run_id!r}, {by} {verdict.writer!r}."
    if verdict.status:
        statement += f" With it, the run was {describe_status(verdict)}."
    statement += " The rest of the run is not covered."
    return Finding(statement, operator_gaps, _state_gaps(verdict))


def absence_finding(verdict: Verdict, demands: Demands) -> Finding:
    """Return what a proof of absence shows."""
    statement = (
        f"the log {verdict.origin!r} had no run with exactly the id {verdict.run_id!r}{as_of_words(verdict)}. "
        "Later runs, and runs with longer or similar ids, are not covered."
    )
    operator_gaps = [
        *audit_gaps(verdict),
        *owner_gaps(verdict, "whose log it is"),
        *witness_gaps(verdict),
        *time_gaps(verdict, demands, "complete", "such a run began"),
    ]
    return Finding(statement, operator_gaps)


def history_finding(verdict: Verdict, demands: Demands) -> Finding:
    """Return what the history of a run shows, whether it is whole or holds only the latest checkpoint."""
    operator_gaps = [*owner_gaps(verdict), *audit_gaps(verdict), *witness_gaps(verdict)]
    status = describe_status(verdict)
    if not verdict.status:
        operator_gaps += time_gaps(verdict, demands, "complete", "the run went on")
        status += as_of_words(verdict)

    by = "by" if "signed" in verdict.established else "in the name of"
    facts = f"{counted(verdict.length or 0, 'checkpoint')} {by} {verdict.writer!r}, {status}"
    run = f"run {verdict.run_id!r} in the log {verdict.origin!r}"
    if verdict.kind == "latest":
        sentences = [f"{run} ends at {verdict.checkpoint_id!r}: it has {facts}."]
        sentences.append("The file holds only that checkpoint.")
    elif "complete" in verdict.established:
        sentences = [f"this is all of {run}: {facts}."]
    else:
        sentences = [f"{run} has {facts}."]
    if not verdict.status:
        sentences.append("It may have gone on since.")
    if demands.checkpoint is not None:
        sentences.append(f"Its checkpoint number {verdict.sequence} is {verdict.checkpoint_id!r}.")
    if verdict.forked_from:
        sentences.append(f"It was forked from {verdict.forked_from[0]!r}.")
    sentences.append("Retries, forks and other runs are not covered; a case shows a whole group of runs.")
    return Finding(" ".join(sentences), operator_gaps, _state_gaps(verdict))


def describe_status(verdict: Verdict) -> str:
    """Return how a verdict's run stands: still open, deleted, or closed and how."""
    if verdict.deleted:
        return "deleted (finished or not)"
    if verdict.status:
        return f"closed as {verdict.status}"
    return "still open"


def _state_gaps(verdict: Verdict) -> list[Gap]:
    """Return the gap, if any, between the states that were compared and those that the file anchors."""
    missing_count = list(verdict.states.values()).count("missing")
    if missing_count:
        missing = f"what the agent saved at {counted(missing_count, 'checkpoint')}"
        return [Gap("state", missing, "put the missing states in the directory")]
    if "state" not in verdict.established:
        return [Gap("state", "what the agent saved", "give the saved state, or a directory of a run's (--state)")]
    has_other_checkpoints = verdict.kind == "history" and verdict.length != 1
    if has_other_checkpoints and not verdict.states:
        missing = f"what the agent saved at checkpoints other than {verdict.checkpoint_id!r}"
        return [Gap("state", missing, "give a directory of all the run's states (--state)")]
    return []
