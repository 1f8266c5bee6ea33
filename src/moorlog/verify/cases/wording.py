"""What a case shows, in plain words."""

from moorlog.text import counted, iso_time
from moorlog.verify import wording
from moorlog.verify.cases.attested_wording import TEST_ROOT_FLAG, attested_gaps, describe_attested
from moorlog.verify.cases.case import Case, CaseRun
from moorlog.verify.cases.content import content_gaps, describe_content
from moorlog.verify.demands import Demands
from moorlog.verify.verdict import Gap, Verdict
from moorlog.verify.wording import Finding

# The first line names this many writers, or runs that were forked, and counts the rest.
_MAX_NAMED = 3
_NOT_COVERED = "Work that the agent never anchored, or anchored under an unrelated name, is not covered."
_MAY_BE_KEYED = "If the agent logs under keyed names, the group's runs may be there under one, which this cannot show."


def case_finding(verdict: Verdict, case: Case, demands: Demands) -> Finding:
    """Return what a case shows, from the claims that its verdict has by now."""
    if case.members:
        sentences = [_describe_members(verdict, case)]
        sentences += describe_content(verdict, case)
        sentences += _describe_sources(case)
        sentences.append(_describe_branches(case))
        if demands.written_by is not None:
            sentences.append(_describe_deadline(verdict, demands.written_by))
        sentences += describe_attested(verdict)
        if verdict.attested is not None and verdict.attested.test_root:
            sentences.insert(0, TEST_ROOT_FLAG)
        signed_gaps = wording.owner_gaps(verdict)
        later_event = "the group gained a run or a step"
    else:
        as_of = wording.as_of_words(verdict)
        sentences = [f"the log {verdict.origin!r} had no run in the group {case.group!r}{as_of}.", _MAY_BE_KEYED]
        signed_gaps = wording.owner_gaps(verdict, "whose log it is")
        later_event = "such a run began"
    sentences.append(_NOT_COVERED)

    operator_gaps = [
        *signed_gaps,
        *wording.audit_gaps(verdict),
        *wording.witness_gaps(verdict),
        *wording.time_gaps(verdict, demands, "exhaustive", later_event),
    ]
    other_gaps = []
    if demands.group is None:
        missing = "that this is the group you mean, since the sender chose it"
        other_gaps.append(Gap("exhaustive", missing, "name the group with --group"))
    if not case.lists_branches:
        other_gaps.append(Gap("branches", "which runs branch from these", "ask the log with `moorlog impact`"))
    other_gaps += content_gaps(verdict, case)
    other_gaps += attested_gaps(verdict, demands)
    return Finding(" ".join(sentences), operator_gaps, other_gaps)


def describe_writers(case: Case) -> str:
    """Return the names of those who wrote the members."""
    writers = list(dict.fromkeys(run.checkpoints[0].entry.writer for run in case.members))
    names = ", ".join(repr(writer) for writer in writers[:_MAX_NAMED])
    if len(writers) > _MAX_NAMED:
        names += f" and {counted(len(writers) - _MAX_NAMED, 'other writer')}"
    return names


def _describe_members(verdict: Verdict, case: Case) -> str:
    by = "by" if "signed" in verdict.established else "in the name of"
    runs = counted(len(case.members), "run")
    checkpoints = counted(sum(run.length for run in case.members), "checkpoint")
    facts = f"{runs} with {checkpoints} {by} {describe_writers(case)}"
    group = f"the group {case.group!r} in the log {verdict.origin!r}"
    as_of = wording.as_of_words(verdict)
    if "exhaustive" in verdict.established:
        return f"this is every run of {group}{as_of}: {facts}."
    return f"{group} has {facts}{as_of}."


def _describe_deadline(verdict: Verdict, deadline: float) -> str:
    """The case has met the deadline, so whatever is later than that is a notice."""
    times = [step.existed_by for run in verdict.runs or () for step in run.checkpoints]
    later = sum(time is not None and time > deadline for time in times)
    if later:
        return f"Every step existed by {iso_time(deadline)}, except {counted(later, 'notice')} of erasure or deletion."
    return f"Every step existed by {iso_time(deadline)}."


def _describe_sources(case: Case) -> list[str]:
    """Return a sentence for each run outside the group that a member forked: how far it went on, and its branches."""
    # By run id, the sequence of its earliest checkpoint that a member forked.
    forked_at: dict[str, int] = {}
    for member in case.members:
        if member.fork_source is not None:
            source = member.fork_source.entry.checkpoint
            run_id = source.evidence.parent_run_id
            forked_at[run_id] = min(source.sequence, forked_at.get(run_id, source.sequence))

    sources = [run for run in case.runs if run.role != "member" and run.run_id in forked_at]
    sentences = [_describe_source(run, forked_at[run.run_id]) for run in sources[:_MAX_NAMED]]
    others = sources[_MAX_NAMED:]
    if others:
        went_on = sum(run.length > forked_at[run.run_id] for run in others)
        sentences.append(f"It also forked {counted(len(others), 'more run')} outside it, of which {went_on} went on.")
    return sentences


def _describe_source(run: CaseRun, forked_at: int) -> str:
    further = run.length - forked_at
    course = f"went on for {counted(further, 'more checkpoint')}" if further else "went no further"
    not_held = run.length - len(run.checkpoints)
    if not_held:
        course += f" (this file leaves out {not_held:,})"
    branches = "1 branch" if run.branch_count == 1 else f"{run.branch_count:,} branches"
    return (
        f"The group forked {run.run_id!r}, a run outside it, at checkpoint number {forked_at}; "
        f"that run {course} and has {branches}."
    )


def _describe_branches(case: Case) -> str:
    outside = case.outside_branches
    if outside is None:
        return "Its runs have too many branches to list."
    if not outside:
        return "No run outside the group began as a branch of these."
    included_ids = {run.checkpoints[0].entry.id for run in case.runs if run.role == "included"}
    held_count = len(included_ids.intersection(outside))
    return (
        f"{counted(len(outside), 'run')} outside the group branched from these, "
        f"of which the file holds {held_count or 'none'} whole."
    )
