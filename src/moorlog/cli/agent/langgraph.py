"""`moorlog langgraph backfill`, `audit`, `case`, `forget` and `declare-deleted`.

LangGraph is an optional extra, so what needs it is imported only when a command runs.
"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.cli.agent.forget import DryRunOption, FlushTimeoutOption, OutboxesOption
from moorlog.cli.agent.forget import forget as forget_group
from moorlog.cli.verifier.case import (
    AllowMissingOption,
    Contents,
    IncludeRunOption,
    LabelledRecordsOption,
    OtherRecordsOption,
    existing_store,
    write_case,
)
from moorlog.cli.verifier.withholding import OnlyOption, WithholdOption, WithholdTextOption
from moorlog.text import counted

if TYPE_CHECKING:
    from moorlog.runtime.langgraph.audit import StoreReport
    from moorlog.runtime.langgraph.run_ids import LogNames


app = typer.Typer(help="Anchor or audit a LangGraph store, or prove or erase a thread.", no_args_is_help=True)

StoreArgument = Annotated[str, Argument(help="A SQLite file, or a postgresql:// or mongodb:// URL. It is only read.")]
ThreadArgument = Annotated[str, Argument(help="The thread's id, as the application knows it.")]
PrefixOption = Annotated[str, Option(help="What the store's run ids start with.")]
ThreadsOption = Annotated[list[str] | None, Option("--thread", metavar="ID", help="Only this thread. Repeatable.")]


@app.command()
def backfill(
    store: StoreArgument,
    log: options.LogOption,
    accept: Annotated[
        bool, Option("--accept", help="Also anchor modified and restored checkpoints, and missing ones as removed.")
    ] = False,
    prefix: PrefixOption = "langgraph/",
    secret: options.NameSecretOption = None,
    threads: ThreadsOption = None,
    records: options.RecordsOption = None,
    omit: options.OmitOption = None,
    outbox: options.OutboxOption = None,
    owner: options.OwnerOption = None,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Anchor the checkpoints of a store that the log does not have. With --thread, agents may be running."""
    from moorlog.runtime.langgraph import audit, databases, omitting
    from moorlog.runtime.outbox import Outbox

    with (
        databases.open_database(store) as database,
        options.open_log(log, key, key_name, policy, owner, trust=trust, records=records) as connection,
        Outbox(connection, outbox) as opened_outbox,
        output.progress("Anchoring") as progress,
    ):
        names = _log_names(prefix, secret)
        redact = omitting(*omit) if omit else None
        if threads:
            report = audit.backfill_threads(database, opened_outbox, names, accept, threads, redact)
        else:
            report = audit.backfill(database, opened_outbox, names, accept, progress, redact)

    conclusion = f"anchored {counted(report.anchored, 'checkpoint')} with {counted(report.forks, 'fork')}"
    if report.changes:
        conclusion += f", and {counted(report.changes, 'change')} to earlier ones"
    if report.problems:
        conclusion += f"; left {_count_problems(report)}"
        if not accept:
            conclusion += "; --accept anchors the store as it is"
    _print_report(report, conclusion, as_json)


@app.command()
def audit(
    store: StoreArgument,
    log: options.LogOption,
    writer: Annotated[
        str | None, Option(metavar="NAME", help="Believe only this writer. By default, each thread's first.")
    ] = None,
    threads: ThreadsOption = None,
    records: options.RecordsOption = None,
    owner: options.OwnerOption = None,
    prefix: PrefixOption = "langgraph/",
    secret: options.NameSecretOption = None,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the checkpoints that are modified, missing or unanchored, and exit 1 if any is."""
    from moorlog.runtime.langgraph import audit, databases
    from moorlog.runtime.records.store import RecordStore

    record_store = None if records is None else RecordStore(records, create=False)
    with (
        databases.open_database(store) as database,
        options.open_log(log, key, key_name, policy, owner, trust=trust, records=record_store) as connection,
        output.progress("Auditing") as progress,
    ):
        report = audit.audit(database, connection, _log_names(prefix, secret), writer, progress, threads or ())

    contents = f"{counted(report.checkpoints, 'checkpoint')} in {counted(report.threads, 'thread')}"
    if report.problems:
        conclusion = f"{_count_problems(report)}; the store has {contents}"
        if all(problem.kind == "unanchored" for problem in report.problems):
            advice = "nothing that was anchored has changed; `backfill --thread` anchors a thread that you trust"
            conclusion = f"{advice}\n{conclusion}"
    elif report.erased:
        conclusion = f"no difference found in {contents}"
    else:
        conclusion = f"clean: {contents} match the log"
    _print_report(report, conclusion, as_json)


@app.command()
def case(
    thread: ThreadArgument,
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
    prefix: PrefixOption = "langgraph/",
    secret: options.NameSecretOption = None,
    timeout: options.TimeoutOption = "30s",
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Make the case of a thread: one file with all its runs, retries, subgraphs and edits."""
    output.destination(out, inputs=[secret] if secret else [])
    group = f"{_log_names(prefix, secret).thread(thread)}@"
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


@app.command()
def forget(
    thread: ThreadArgument,
    log: options.LogOption,
    records: options.RecordsOption = None,
    prefix: PrefixOption = "langgraph/",
    secret: options.NameSecretOption = None,
    dry_run: DryRunOption = False,
    outboxes: OutboxesOption = None,
    timeout: FlushTimeoutOption = "30s",
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Erase a thread's records and salts for good, and log that they were erased."""
    forget_group(
        log,
        f"{_log_names(prefix, secret).thread(thread)}@",
        records=records,
        dry_run=dry_run,
        outboxes=outboxes,
        timeout=timeout,
        key=key,
        key_name=key_name,
        policy=policy,
        trust=trust,
        as_json=as_json,
    )


@app.command()
def declare_deleted(
    store: StoreArgument,
    log: options.LogOption,
    threads: Annotated[list[str], Option("--thread", metavar="ID", help="A thread that was cut down. Repeatable.")],
    before: Annotated[str | None, Option(metavar="ID", help="Only the checkpoints with lower ids than this.")] = None,
    checkpoints: Annotated[
        list[str] | None, Option("--checkpoint", metavar="ID", help="Only this checkpoint. Repeatable.")
    ] = None,
    prefix: PrefixOption = "langgraph/",
    secret: options.NameSecretOption = None,
    outbox: options.OutboxOption = None,
    owner: options.OwnerOption = None,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Log that threads, or some of their checkpoints, were deleted on purpose. This takes the agents' key."""
    from moorlog.runtime.adapter.sync_async import run_blocking
    from moorlog.runtime.langgraph import databases, retention
    from moorlog.runtime.langgraph.checkpoints.stored_checkpoint import CheckpointStore
    from moorlog.runtime.langgraph.index.reconciler import Reconciler
    from moorlog.runtime.outbox import Outbox

    names = _log_names(prefix, secret)
    declared = 0
    with (
        databases.open_database(store) as database,
        options.open_log(log, key, key_name, policy, owner, trust=trust) as connection,
        Outbox(connection, outbox) as opened_outbox,
    ):
        reconciler = opened_outbox.queue_writer().attach(Reconciler)
        checkpoint_store = CheckpointStore(database.saver, names)
        for thread_id in threads:
            database.renew()
            declaration = retention.declare_deleted(
                checkpoint_store, reconciler, thread_id, before, checkpoints or None
            )
            declared += run_blocking(declaration)
            opened_outbox.flush(prefix=names.thread(thread_id) + "@")
    if as_json:
        output.print_json({"ok": True, "declared": declared})
    else:
        output.line(f"declared {counted(declared, 'checkpoint')} deleted")


def _log_names(prefix: str, secret_file: Path | None) -> "LogNames":
    from moorlog.runtime.langgraph.run_ids import LogNames

    if secret_file is None:
        return LogNames(prefix)
    return LogNames(prefix, options.read_secret(secret_file))


def _count_problems(report: "StoreReport") -> str:
    """Return text such as "1 missing, 2 modified"."""
    counts = Counter(problem.kind for problem in report.problems)
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))


def _print_report(report: "StoreReport", conclusion: str, as_json: bool) -> None:
    """Print the problems and the conclusion, and exit 1 if there is any problem."""
    if as_json:
        output.print_json({"ok": not report.problems, **msgspec.structs.asdict(report)})
    else:
        rows = [
            (problem.kind, problem.thread_id, problem.checkpoint_ns or "-", problem.checkpoint_id, problem.detail or "")
            for problem in report.problems
        ]
        if rows:
            output.table([("PROBLEM", "THREAD", "NAMESPACE", "CHECKPOINT", ""), *rows])
        for line in conclusion.splitlines():
            output.line(line)
        if report.erased:
            output.line(f"{counted(report.erased, 'checkpoint')} not checked, since `moorlog forget` erased the salts")
    if report.problems:
        raise typer.Exit(1)
