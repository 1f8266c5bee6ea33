"""`moorlog audit`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from moorlog.cli import options
from moorlog.errors import InputError
from moorlog.evidence.fields import check_id
from moorlog.storage.posix import require_posix
from moorlog.tlog.keyfile import load_public_key


def audit(
    log: Annotated[
        str, Option("--log", envvar="MOORLOG_LOG", metavar="LOG", help="A URL, a log's directory, or one of tiles.")
    ],
    policy: options.OptionalPolicyOption = None,
    trust: options.TrustFileOption = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Where the audit is kept, to resume. By default, under ~/.local/state.")
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Replay from the start, and keep nothing.")] = False,
    follow: Annotated[bool, Option("--follow", help="Go on auditing as the log grows.")] = False,
    interval: Annotated[str, Option(metavar="DURATION", help="With --follow, how often to look.")] = "1s",
    run: Annotated[list[str] | None, Option(help="Report this run's entries. Repeatable.")] = None,
    signer: Annotated[
        list[str] | None,
        Option(metavar="VKEY", help="Report entries in this key's name; fail if another key made one. Repeatable."),
    ] = None,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Replay a log from its tiles: the tree, every signature, every rule and every seal."""
    require_posix("an audit, which keeps a copy of the log,")
    from moorlog.cli.verifier.audit_replay import AuditedLog, replay

    if fresh and state is not None:
        raise InputError("--fresh keeps nothing, so it does not go with --state")
    run_ids = run or []
    for run_id in run_ids:
        check_id(run_id, "a run id")
    if state is not None:
        _check_state_directory(state)
    trusted = options.require_trusted(policy, trust)
    seconds = options.period(interval)
    signers = [load_public_key(vkey) for vkey in signer or []]
    reader, token = options.load_reader(key, key_name)

    with closing(AuditedLog(log, trusted, reader, token)) as audited_log:
        replay(
            audited_log,
            state=state,
            fresh=fresh,
            runs=run_ids,
            signers=signers,
            follow_interval=seconds if follow else None,
            as_json=as_json,
        )


def _check_state_directory(path: Path) -> None:
    """Raise InputError unless `path` is new, is an empty directory, or holds an earlier audit."""
    if not path.exists():
        return
    holds_audit = (path / "data.mdb").exists()
    if holds_audit:
        return
    if not path.is_dir() or any(path.iterdir()):
        raise InputError(f"{path} holds something other than an audit; give --state a new or empty directory")
