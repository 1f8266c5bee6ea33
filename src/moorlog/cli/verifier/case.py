"""`moorlog case`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.cli.verifier.withholding import (
    OnlyOption,
    WithholdOption,
    WithholdTextOption,
    case_destination,
    describe_narrowing,
    narrowing_facts,
    print_account,
)
from moorlog.errors import NotFound
from moorlog.runtime.records.steps import no_record_store
from moorlog.runtime.records.store import RecordStore
from moorlog.text import counted
from moorlog.verify.cases.case import Case
from moorlog.verify.cases.claims import has_keyed_name
from moorlog.verify.cases.content import count_records, member_checkpoints
from moorlog.verify.cases.narrowing import narrow
from moorlog.verify.cases.records import guessing_warnings

if TYPE_CHECKING:
    from moorlog.runtime.log import Log

IncludeRunOption = Annotated[
    list[str] | None, Option("--include-run", metavar="RUN", help="Also prove this run, whole. Repeatable.")
]
OtherRecordsOption = Annotated[
    bool, Option("--other-records", help="Also disclose the records of runs outside the group.")
]
LabelledRecordsOption = Annotated[
    bool, Option("--labelled-records", help="Also disclose the records of checkpoints with confidentiality labels.")
]
AllowMissingOption = Annotated[
    bool, Option("--allow-missing", help="Show a record that the store lacks as withheld, and do not fail.")
]


class Contents(NamedTuple):
    """What the flags say that a case should hold."""

    include_runs: list[str]
    withhold: list[str]
    only: list[str] | None
    withhold_text: list[str]
    other_records: bool
    labelled_records: bool
    allow_missing: bool


def case(
    group: Annotated[str, Argument(help="What the runs' ids start with, such as order/17/.")],
    log: options.LogOption,
    out: options.OutOption = None,
    include_run: IncludeRunOption = None,
    records: options.RecordsOption = None,
    withhold: WithholdOption = None,
    only: OnlyOption = None,
    withhold_text: WithholdTextOption = None,
    other_records: OtherRecordsOption = False,
    labelled_records: LabelledRecordsOption = False,
    allow_missing: AllowMissingOption = False,
    secret: options.NameSecretOption = None,
    timeout: options.TimeoutOption = "30s",
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Make a case: one file that proves all the runs of a group, and discloses their records."""
    output.destination(out, inputs=[secret])
    group = options.name_in_log(group, secret)
    contents = Contents(
        include_runs=include_run or [],
        withhold=withhold or [],
        only=only or None,
        withhold_text=withhold_text or [],
        other_records=other_records,
        labelled_records=labelled_records,
        allow_missing=allow_missing,
    )
    with options.open_log(log, key, key_name, policy, trust=trust, records=existing_store(records)) as connection:
        write_case(connection, group, out, contents, timeout=timeout, as_json=as_json)


def existing_store(location: str | None) -> RecordStore | None:
    """Return the record store that `--records` names. A slip in its name is an error, and makes no directory."""
    return None if location is None else RecordStore(location, create=False)


def write_case(
    connection: "Log", group: str, out: Path | None, contents: Contents, *, timeout: str, as_json: bool
) -> None:
    """Get a group's case, write it to `out` or to stdout, and print what it holds."""
    destination = case_destination(out, as_json, inputs=[])
    if connection.records is None and (contents.withhold or contents.only or contents.withhold_text):
        raise no_record_store("choosing what a case discloses")
    proof = connection.case(
        group,
        include_runs=contents.include_runs,
        other_records=contents.other_records,
        labelled_records=contents.labelled_records,
        allow_missing=contents.allow_missing,
        timeout=options.duration(timeout),
    )
    if not proof.members and has_keyed_name(proof.group):
        raise NotFound(
            f"the log has no run in {proof.group!r}; that name is a keyed hash, so no file can prove that it "
            "is absent. Check the plain name, the prefix and the secret"
        )
    _warn_of_other_spelling(connection, group)
    narrowed = narrow(proof, withhold=contents.withhold, only=contents.only, withhold_text=contents.withhold_text)
    output.write_private(bytes(narrowed), destination)

    if as_json:
        output.print_json({**_facts(proof), "bytes": len(bytes(narrowed)), **narrowing_facts(narrowed)})
    elif not proof.members:
        output.notice(
            "note",
            f"the log has no run in {proof.group!r}, and this file proves that; if its names are keyed, give --secret",
        )
    elif narrowed.record_count:
        print_account([*_describe_runs(proof), *describe_narrowing(narrowed), *_describe_left_out(proof)], destination)
    elif destination is not None:
        print_account([*_describe_runs(proof), *_describe_left_out(proof)], destination)
    has_no_records = not count_records(proof, member_checkpoints(proof)).committed
    if proof.members and has_no_records and connection.records is not None:
        output.notice("note", "the agent kept no record of these steps, so the case cannot show what it did")
    # If the case had a gap before it was narrowed, `connection.case` has given these.
    given = guessing_warnings(proof.checkpoints, proof.records.opened)
    for warning in narrowed.warnings:
        if warning not in given:
            output.notice("warning", warning)


def _warn_of_other_spelling(connection: "Log", name: str) -> None:
    """Warn if a name with no separator at its end, which means `name/`, is also that of a group `name@`."""
    if name.endswith(("/", "@")):
        return
    other_group = f"{name}@"
    if connection.backend.runs(other_group, None, 1):
        output.notice(
            "warning",
            f"the log has runs in {other_group!r}, which is another group, and this file does not cover them; "
            "for their case, end the group's name in @",
        )


def _facts(proof: Case) -> dict[str, object]:
    outside = proof.outside_branches
    return {
        "group": proof.group,
        "absent": not proof.members,
        "runs": [
            {"run_id": run.run_id, "role": run.role, "held": len(run.checkpoints), "length": run.length}
            for run in proof.runs
        ],
        "checkpoints": len(proof.checkpoints),
        "outside_branches": None if outside is None else len(outside),
        "earlier_heads": len(proof.earlier_heads),
        "left_out_records": _left_out(proof),
        "size": proof.head.size,
    }


def _describe_runs(proof: Case) -> Iterator[str]:
    """Yield what a case holds, with a line for each run outside the group that its reader will see."""
    steps = sum(run.length for run in proof.members)
    runs = counted(len(proof.members), "run")
    yield f"{proof.group}: {runs} with {counted(steps, 'checkpoint')}, sealed at size {proof.head.size}"
    for run in proof.runs:
        if run.role == "included":
            yield f"  also all of {run.run_id!r}: {counted(run.length, 'checkpoint')}"
        elif run.role == "source":
            held = f"{len(run.checkpoints)} of its {counted(run.length, 'checkpoint')}"
            yield f"  also the start of {run.run_id!r}, which a member forked: {held}"
    older_ancestry = len(proof.checkpoints) - sum(len(run.checkpoints) for run in proof.runs)
    if older_ancestry:
        yield f"  also {counted(older_ancestry, 'checkpoint')} of other runs that these descend from"

    outside = proof.outside_branches
    if outside is None:
        yield "  its runs have too many branches to list"
    elif outside:
        yield f"  branches outside the group, each listed by a hash: {len(outside)}"
    if proof.earlier_heads:
        yield f"  {counted(len(proof.earlier_heads), 'earlier head')} to date the checkpoints"


def _left_out(proof: Case) -> dict[str, int]:
    """Return how many records a case lacks whole, by the reason."""
    everywhere = count_records(proof, proof.checkpoints)
    in_members = count_records(proof, member_checkpoints(proof))
    return {
        "erased": everywhere.erased,
        "labelled": in_members.confidential,
        "of_other_runs": everywhere.withheld - in_members.withheld,
        "missing": in_members.withheld - in_members.confidential,
    }


def _describe_left_out(proof: Case) -> Iterator[str]:
    reasons = {
        "erased": "declared erased",
        "labelled": "with confidentiality labels (see --labelled-records)",
        "of_other_runs": "of runs outside the group (see --other-records)",
        "missing": "that no record store gave (see --records)",
    }
    for reason, count in _left_out(proof).items():
        if count:
            yield f"left out {counted(count, 'record')} {reasons[reason]}"
