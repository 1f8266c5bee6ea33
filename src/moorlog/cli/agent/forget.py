"""`moorlog forget`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.runtime.erasing.forget import Forgotten
from moorlog.runtime.erasing.forget import forget as forget_runs
from moorlog.runtime.records.steps import no_record_store
from moorlog.runtime.records.store import RecordStore
from moorlog.text import counted

DryRunOption = Annotated[bool, Option("--dry-run", help="Only list what would be erased.")]
OutboxesOption = Annotated[
    list[Path] | None, Option("--outbox", metavar="DIR", help="Another user's outbox to clear. Repeatable.")
]
FlushTimeoutOption = Annotated[str, Option(metavar="DURATION", help="How long to try to flush each outbox.")]


def forget(
    log: options.LogOption,
    group: Annotated[str | None, Argument(help="The group whose runs to erase, such as order/17.")] = None,
    older_than: Annotated[
        list[str] | None, Option(metavar="DURATION", help="Instead, erase each run that has been idle this long: 90d.")
    ] = None,
    records: options.RecordsOption = None,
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
    """Erase records and salts for good, and log that they were erased."""
    if records is None:
        raise no_record_store("erasing records")
    if group is not None:
        group = options.name_in_log(group, secret)
    age_text = options.only(older_than, "--older-than")
    age = None if age_text is None else options.duration(age_text)
    seconds = options.duration(timeout)
    # A mistyped path must not become a new store, in which there would be nothing to erase.
    store = RecordStore(records, create=False)
    with options.open_log(log, key, key_name, policy, trust=trust, records=store) as connection:
        result = forget_runs(
            connection, group, older_than=age, dry_run=dry_run, outboxes=outboxes or (), timeout=seconds
        )

    if result.skipped:
        skipped = counted(len(result.skipped), "run")
        output.notice("warning", f"left {skipped} that this key may not erase, such as {result.skipped[0]!r}")
    if as_json:
        output.print_json(result)
    else:
        _print_result(result, store)


def _print_result(result: Forgotten, store: RecordStore) -> None:
    if not result.runs:
        output.line(f"nothing to erase in {store.name}")
        return
    verb = "would erase" if result.dry_run else "erased"
    output.line(f"{verb} the records and salts of {counted(len(result.runs), 'run')} in {store.name}")
    for run in result.runs:
        output.line(f"  {run.run_id}")
    for path in result.outboxes:
        output.line(f"and any copies in the outbox {path}")
