"""The verdict on a case: which claims a `Case` establishes, given the caller's demands."""

import re

from moorlog.errors import VerificationError, WrongPolicy
from moorlog.evidence.entry import LoggedEntry
from moorlog.text import counted, iso_time
from moorlog.tlog.head import CLOCK_SKEW_SECONDS
from moorlog.tlog.policy import Policy
from moorlog.verify import claims, wording
from moorlog.verify.cases.attested import claim_attested
from moorlog.verify.cases.case import Case, CaseRun
from moorlog.verify.cases.content import claim_content, member_checkpoints
from moorlog.verify.cases.file import MAX_LISTED_BRANCHES
from moorlog.verify.cases.records import CaseRecords, checkpoint_id_of, is_notice
from moorlog.verify.cases.times import ExistedBy
from moorlog.verify.cases.wording import case_finding, describe_writers
from moorlog.verify.demands import TAKES_A_TIME, Demands
from moorlog.verify.verdict import Erased, ProvenRun, Step, Verdict

# One level of a group, as the LangGraph adapter names a thread when it has a secret.
_KEYED_NAME = re.compile(r"(?:^|[/@])#[0-9a-f]{40}[/@]")
# A step that nobody saw for longer than this after the time that it claims gets a warning.
LATE_SECONDS = 3600


def verify_case(data: bytes, policy: Policy, demands: Demands) -> Verdict:
    """Check a case file. Return what it establishes, or raise `VerificationError`."""
    # 1. The file holds together.
    case = Case(data, policy)
    head = case.head
    verdict = Verdict(kind="case", origin=head.origin, size=head.size, group=case.group)
    _record_logged_linked_and_sealed(verdict, case)

    # 2. It is about what the caller asked about.
    _check_subject(case, demands)

    # 3. Others vouch for the head, and date each step.
    claims.claim_head(verdict, head, demands)
    existed_by = ExistedBy([*case.earlier_heads, head], demands)
    verdict.runs = [_proven_run(run, case.records, existed_by) for run in case.runs]
    steps = [step for run in verdict.runs for step in run.checkpoints]
    if demands.written_by is not None:
        _check_written_by(case, steps, demands.written_by)
    _warn_of_claimed_times(verdict, steps)

    # 4. The pinned keys wrote it.
    _claim_signed(verdict, case, demands)

    # 5. Together, those claims may show that these are all the group's runs, and all their branches.
    _claim_exhaustive(verdict, case, demands)
    _claim_branches(verdict, case)

    # 6. The records say what the members did.
    claim_content(verdict, case)

    # 7. Pinned code in an enclave wrote them.
    claim_attested(verdict, case, existed_by, demands)

    # 8. Say it in plain words.
    wording.conclude(verdict, case_finding(verdict, case, demands), policy, demands)
    return verdict


def has_keyed_name(group: str) -> bool:
    """Return whether a level of a group's name is a keyed hash, which a wrong secret would make another name."""
    return _KEYED_NAME.search(group) is not None


def _record_logged_linked_and_sealed(verdict: Verdict, case: Case) -> None:
    """Record the three claims that making any `Case` establishes."""
    head = case.head
    # The last two are the index entry and the seal.
    entry_count = len(case.grants) + len(case.checkpoints) + 2
    verdict.established["logged"] = f"{entry_count} entries of {head.size} in {head.origin}"
    if case.members:
        verdict.established["linked"] = "each run from its first checkpoint, with no gap, and each fork from its source"
        end = "each run of the group ends where the file does"
    else:
        verdict.established["linked"] = "the group has no run that could have a gap"
        end = "the group has no runs"
    verdict.established["sealed"] = f"by the operator's index and seal at size {head.size}, {end}"


def _check_subject(case: Case, demands: Demands) -> None:
    """Raise `VerificationError` if the case is about something else than the caller asked about."""
    group = case.group
    if demands.group is not None and demands.group != group:
        raise VerificationError(f"the file is about the group {group!r}, not {demands.group!r}", "wrong_subject")
    if demands.state is not None or demands.beacon is not None or demands.timestamp is not None:
        raise VerificationError(
            "a state, a beacon or a time-stamp is checked against a receipt or a history, not a case", "wrong_subject"
        )

    if not case.members and has_keyed_name(group):
        raise VerificationError(
            f"the group {group!r} has no runs, which proves nothing: its name is a keyed hash, and a wrong secret "
            "would make any thread seem absent",
            "keyed_name",
        )
    if not case.members and not demands.absent:
        raise VerificationError(
            f"the file proves that the log has no run in the group {group!r}; say --absent if that is expected",
            "absent",
        )
    if case.members and demands.absent:
        raise VerificationError(f"the file is not a proof of absence: the group {group!r} has runs", "wrong_subject")

    runs = case.members
    if demands.run is not None:
        runs = [run for run in runs if run.run_id == demands.run]
        if not runs:
            raise VerificationError(f"the group {group!r} has no run {demands.run!r}", "wrong_subject")
    checkpoint_ids = (logged.entry.checkpoint.evidence.checkpoint_id for run in runs for logged in run.checkpoints)
    if demands.checkpoint is not None and demands.checkpoint not in checkpoint_ids:
        about = demands.run or group
        raise VerificationError(f"{about!r} has no checkpoint {demands.checkpoint!r}", "wrong_subject")


def _proven_run(run: CaseRun, records: CaseRecords, existed_by: ExistedBy) -> ProvenRun:
    last = run.checkpoints[-1].entry.checkpoint
    forked_from = None
    if run.fork_source is not None:
        forked_from = run.fork_source.entry.checkpoint.evidence.checkpoint_id
    return ProvenRun(
        run_id=run.run_id,
        role=run.role,
        writer=last.writer,
        length=run.length,
        status=last.status or None,
        deleted=claims.is_deletion(last),
        forked_from=forked_from,
        branch_count=run.branch_count,
        checkpoints=[_step(logged, records, existed_by) for logged in run.checkpoints],
    )


def _step(logged: LoggedEntry, records: CaseRecords, existed_by: ExistedBy) -> Step:
    body = logged.entry.checkpoint
    record = records.of(logged)
    return Step(
        checkpoint_id=body.evidence.checkpoint_id,
        entry_id=logged.entry.id,
        index=logged.index,
        sequence=body.sequence,
        claimed=body.evidence.created_at_ms / 1000,
        existed_by=existed_by.time_of(logged.index),
        record_status=record.status,
        record=None if record.opened is None else record.opened.as_json(),
        erased=None if record.declaration is None else _erased(record.declaration, existed_by),
    )


def _erased(declaration: LoggedEntry, existed_by: ExistedBy) -> Erased:
    body = declaration.entry.checkpoint
    return Erased(
        by=body.writer,
        checkpoint_id=checkpoint_id_of(declaration),
        claimed=body.evidence.created_at_ms / 1000,
        existed_by=existed_by.time_of(declaration.index),
    )


def _check_written_by(case: Case, steps: list[Step], deadline: float) -> None:
    """Raise `VerificationError` unless every step is proven to have existed by the deadline.

    A notice of erasure or deletion may be later, since those come long after the work. The first line counts them.
    """
    notices = {logged.index for logged in case.checkpoints if is_notice(logged.entry.checkpoint)}
    for step in steps:
        if step.existed_by is None:
            raise WrongPolicy("--written-by cannot be checked: only a quorum or an auditor dates a step")
        if step.existed_by > deadline and step.index not in notices:
            raise VerificationError(
                f"{step.checkpoint_id!r}, which claims the time {iso_time(step.claimed)}, is proven to have existed "
                f"only by {iso_time(step.existed_by)}, which is after {iso_time(deadline)}",
                "written_late",
            )


def _warn_of_claimed_times(verdict: Verdict, steps: list[Step]) -> None:
    """Add a warning if steps claim a time long before anyone saw them, and another if they claim one after."""
    seen_late = []
    dated_ahead = []
    for step in steps:
        if step.existed_by is None:
            continue
        times = f"{step.checkpoint_id!r}, dated {iso_time(step.claimed)} and seen by {iso_time(step.existed_by)}"
        if step.existed_by > step.claimed + LATE_SECONDS:
            seen_late.append(times)
        elif step.claimed > step.existed_by + CLOCK_SKEW_SECONDS:
            dated_ahead.append(times)
    if seen_late:
        verdict.warnings.append(
            f"The writer's time is more than an hour before the proven one at {counted(len(seen_late), 'checkpoint')}"
            f", which may have been added later. The first is {seen_late[0]}."
        )
    if dated_ahead:
        verdict.warnings.append(
            f"The writer's time is after the proven one at {counted(len(dated_ahead), 'checkpoint')}. "
            f"The first is {dated_ahead[0]}."
        )


def _claim_signed(verdict: Verdict, case: Case, demands: Demands) -> None:
    """`signed`: the pinned signers, or keys that the pinned owner granted, signed the members' checkpoints."""
    claims.check_owner(case.grants[0].entry, demands)
    if demands.signers:
        if not case.members:
            raise VerificationError(
                "`signed` fails: an empty group holds nothing for a signer to have signed; pin only --owner",
                "claim_missing",
            )
        claims.claim_signed(verdict, [*member_checkpoints(case), *case.records.declarations], demands)
        if len(case.runs) > len(case.members):
            verdict.established["signed"] += "; the runs outside the group may be other writers'"
    elif demands.owner is None:
        verdict.not_checked["signed"] = "no signer or owner is pinned (--signer, --owner)"
    elif case.members:
        # Making the `Case` checked each signature against the grants that start at the genesis entry.
        claims.claim_signed_under_grants(verdict, describe_writers(case), demands.owner)
    else:
        verdict.established["signed"] = f"the log's first entry, by {demands.owner.label}; the group has no entries"


def _claim_exhaustive(verdict: Verdict, case: Case, demands: Demands) -> None:
    """`exhaustive`: the file holds all of every run of the group, as of a time that the caller accepts."""
    lacking = [claim for claim in ("signed", "audited") if claim not in verdict.established]
    if lacking:
        verdict.not_checked["exhaustive"] = f"it also takes these claims: {', '.join(lacking)}"
    elif not demands.bounds_age or verdict.file_as_of is None:
        verdict.not_checked["exhaustive"] = f"a group never closes, {TAKES_A_TIME}"
    else:
        verdict.as_of = verdict.file_as_of
        had = f"exactly {counted(len(case.members), 'run')}" if case.members else "no runs"
        verdict.established["exhaustive"] = f"the group had {had} as of {iso_time(verdict.as_of)}"


def _claim_branches(verdict: Verdict, case: Case) -> None:
    """`branches`: the file lists every run that began by forking a member, or by naming one as an input."""
    outside = case.outside_branches
    if outside is None:
        verdict.not_checked["branches"] = f"the runs have more than {MAX_LISTED_BRANCHES:,} branches, too many to list"
        return
    verdict.outside_branches = len(outside)
    detail = f"every branch is listed, {len(outside):,} of them outside the group"
    if "audited" not in verdict.established:
        detail += ", on the operator's word"
    verdict.established["branches"] = f"{detail}; a link made after a run's first entry is not followed"
