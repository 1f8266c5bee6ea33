"""`moorlog conversations audit` and `backfill`, for the store of any adapter that is written on the kit.

Only the application knows how to open its store, so it names a function that does.
"""

import asyncio
import inspect
import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.errors import InputError, MoorlogError
from moorlog.runtime.adapter import ConversationReport, WholeStore, omitting
from moorlog.runtime.log import Log
from moorlog.runtime.outbox import Outbox
from moorlog.runtime.records.store import RecordStore
from moorlog.text import counted

app = typer.Typer(help="Compare an agent framework's store with the log, or anchor it.", no_args_is_help=True)

StoreArgument = Annotated[
    str, Argument(help="MODULE:FUNCTION, which is imported from this directory, and returns a WholeStore.")
]


@app.command()
def audit(
    store: StoreArgument,
    log: options.LogOption,
    some: Annotated[
        bool, Option("--some", help="The function gives only some conversations, so the others are not missing.")
    ] = False,
    writer: Annotated[
        str | None, Option(metavar="NAME", help="Believe only this writer. By default, each conversation's first.")
    ] = None,
    secret: options.NameSecretOption = None,
    records: options.RecordsOption = None,
    owner: options.OwnerOption = None,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the conversations that are modified, missing or unanchored, and exit 1 if any is."""

    async def run(connection: Log) -> ConversationReport:
        opened = await _open_store(store)
        return await opened.audit(connection, secret=_read_secret(secret), writer=writer, is_whole_store=not some)

    record_store = None if records is None else RecordStore(records, create=False)
    with (
        options.open_log(log, key, key_name, policy, owner, trust=trust, records=record_store) as connection,
        _ending_at_ctrl_c(),
    ):
        report = asyncio.run(run(connection))
    checked = counted(report.checked, "conversation")
    _print_report(report, f"checked {checked}, and found {counted(len(report.problems), 'problem')}", as_json)


@app.command()
def backfill(
    store: StoreArgument,
    log: options.LogOption,
    accept: Annotated[bool, Option("--accept", help="Also anchor modified, missing and restored ones.")] = False,
    secret: options.NameSecretOption = None,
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
    """Anchor what the log does not have of some conversations. No agent may be using them."""

    async def run(opened_outbox: Outbox) -> ConversationReport:
        opened = await _open_store(store)
        redact = omitting(*omit) if omit else None
        return await opened.backfill(opened_outbox, secret=_read_secret(secret), redact=redact, accept=accept)

    with (
        options.open_log(log, key, key_name, policy, owner, trust=trust, records=records) as connection,
        Outbox(connection, outbox) as opened_outbox,
    ):
        report = asyncio.run(run(opened_outbox))
    conclusion = f"anchored {counted(len(report.anchored), 'conversation')}"
    if report.problems:
        conclusion += f"; left {len(report.problems):,}, which --accept anchors as they are"
    _print_report(report, conclusion, as_json)


@contextmanager
def _ending_at_ctrl_c() -> Iterator[None]:
    """Have Ctrl-C end the process at once, in a block that only reads.

    Python would first wait for asyncio's threads, and so for a log that does not answer.
    """
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


async def _open_store(name: str) -> WholeStore:
    sys.path.insert(0, str(Path.cwd()))
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the application's code.
        raise InputError(f"cannot import {name!r}: {error}; give MODULE:FUNCTION") from error
    try:
        store = function() if callable(function) else function
        if inspect.isawaitable(store):
            store = await store
    except MoorlogError:
        raise
    except Exception as error:
        raise InputError(f"{name} raised {error!r}; MOORLOG_DEBUG=1 shows where") from error
    if not isinstance(store, WholeStore):
        raise InputError(f"{name} must give a WholeStore, and gives a {type(store).__name__}")
    return store


def _read_secret(path: Path | None) -> bytes | None:
    return None if path is None else options.read_secret(path)


def _print_report(report: ConversationReport, conclusion: str, as_json: bool) -> None:
    """Print the problems and the conclusion, and exit 1 if there is any problem."""
    if as_json:
        problems = [problem._asdict() for problem in report.problems]
        output.print_json({"ok": not problems, **asdict(report), "problems": problems})
    else:
        rows = [(problem.code, str(problem.conversation_id), problem.message) for problem in report.problems]
        if rows:
            output.table([("PROBLEM", "CONVERSATION", ""), *rows])
        output.line(conclusion)
        if report.erased:
            erased = counted(len(report.erased), "conversation")
            output.line(f"{erased} not checked, since `moorlog forget` erased the salts")
    if report.problems:
        raise typer.Exit(1)
