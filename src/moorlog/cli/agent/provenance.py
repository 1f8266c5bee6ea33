"""`moorlog trace`, `impact`, `stale`, `written` and `reveal`."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from moorlog.cli import options, output
from moorlog.evidence.addresses import address_text, parse_address
from moorlog.evidence.computation import open_commitment
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.fields import is_hash
from moorlog.evidence.provenance import labels_of, parent_ids
from moorlog.files import read_file
from moorlog.runtime import provenance
from moorlog.tlog.proof import MAX_PROOF_BYTES
from moorlog.verify.receipt import Receipt

# Enough of a digest for `sha256:` and twelve hex digits.
_DIGEST_SHOWN = 19

IdArgument = Annotated[str, Argument(metavar="ID", help="A checkpoint's id or entry id.")]
PartialOption = Annotated[
    bool, Option("--partial", help="On a private log, leave out what lies behind runs that this key may not read.")
]


def trace(
    checkpoint: IdArgument,
    log: options.LogOption,
    partial: PartialOption = False,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List all that a checkpoint came from, newest first."""
    with options.open_log(log, key, key_name, policy, trust=trust) as connection:
        sources = connection.trace(checkpoint, partial=partial)
        _print_checkpoints(sources, "it came from no other checkpoint", as_json)


def impact(
    checkpoint: IdArgument,
    log: options.LogOption,
    partial: PartialOption = False,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List all that depends on a checkpoint, oldest first."""
    with options.open_log(log, key, key_name, policy, trust=trust) as connection:
        dependants = connection.impact(checkpoint, partial=partial)
        _print_checkpoints(dependants, "no checkpoint depends on it", as_json)


def stale(
    log: options.LogOption,
    since: Annotated[int, Option(min=0, metavar="SIZE", help="Only what went stale after the log had this size.")] = 0,
    follow: Annotated[bool, Option("--follow", help="Go on, and print more each time that more goes stale.")] = False,
    partial: PartialOption = False,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the checkpoints whose reads were overwritten, and their dependants, in an order for running again."""
    with options.open_log(log, key, key_name, policy, trust=trust) as connection:
        rounds: Iterable[tuple[Sequence[provenance.Stale], int]]
        if follow:
            rounds = connection.watch_stale(since, partial=partial)
        else:
            rounds = [connection.stale(since, partial=partial)]
        for checkpoints, size in rounds:
            if as_json:
                report = {"size": size, "checkpoints": [_stale_json(item) for item in checkpoints]}
                print(json.dumps(msgspec.to_builtins(report), indent=None if follow else 2))
            elif checkpoints:
                rows = [(*_name_columns(item.index, item.entry), _why_stale(item)) for item in checkpoints]
                output.table([("INDEX", "CHECKPOINT", "RUN", "BECAUSE"), *rows])
            elif partial:
                output.notice("note", "nothing that this key may read is stale")
            else:
                output.notice("note", "nothing is stale")
            sys.stdout.flush()


def written(
    address: Annotated[str, Argument(help="ID, ID#/PATH or ID;TYPE#/PATH.")],
    log: options.LogOption,
    key: options.KeyOption = None,
    key_name: options.KeyNameOption = None,
    policy: options.LogPolicyOption = None,
    trust: options.TrustFileOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Print the checkpoints whose writes a read of an address would see, as `anchor --read` takes them."""
    parsed_address = parse_address(address)
    with options.open_log(log, key, key_name, policy, trust=trust) as connection:
        writes = list(provenance.written(connection.backend.graph, parsed_address))
    if as_json:
        output.print_json([_checkpoint_json(logged.index, logged.entry) for logged in writes])
    elif writes:
        output.line(",".join(id_for_read_option(logged.entry) for logged in writes))
    else:
        output.notice("note", "no checkpoint has written there")


def reveal(
    receipt: Annotated[Path, Argument(help="The checkpoint's receipt.")],
    name: Annotated[str, Argument(help="The name of the private input.")],
    file: Annotated[Path, Argument(help="The input, or - for stdin.")],
    salt: Annotated[str, Option("--salt", metavar="SALT", help="Its salt: a file of random bytes, or hex.")],
    policy: options.OptionalPolicyOption = None,
    trust: options.PolicyOfTrustOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Check, offline, that a logged checkpoint committed to this private input."""
    receipt_bytes = read_file(receipt, "receipt", MAX_PROOF_BYTES)
    proof = Receipt.open(receipt_bytes, options.require_policy(policy, trust))
    private_input = options.input_state(file)
    salt_bytes = options.load_salt(salt) or b""
    open_commitment(proof, name, private_input, salt_bytes)
    if as_json:
        output.print_json({"ok": True, "checkpoint_id": proof.checkpoint_id, "entry_id": proof.entry_id, "name": name})
    else:
        output.line(f"{proof.checkpoint_id} committed to this input as {name!r}; `moorlog verify` shows who signed it")


def id_for_read_option(entry: Entry) -> str:
    """Return a name for a checkpoint that can be printed and given back to `anchor --read`.

    That is its id, unless the id looks like an entry id, has a comma, or would be escaped. Then it is its entry id.
    """
    checkpoint_id = entry.checkpoint.evidence.checkpoint_id
    if is_hash(checkpoint_id) or "," in checkpoint_id or not checkpoint_id.isprintable():
        return entry.id
    return checkpoint_id


def _print_checkpoints(checkpoints: Iterable[LoggedEntry], note_if_none: str, as_json: bool) -> None:
    if as_json:
        output.print_json([_checkpoint_json(index, entry) for index, entry in checkpoints])
        return
    rows = []
    for index, entry in checkpoints:
        rows.append((*_name_columns(index, entry), _code_column(entry), _confidentiality_column(entry)))
    if rows:
        output.table([("INDEX", "CHECKPOINT", "RUN", "CODE", "CONFIDENTIALITY"), *rows])
    else:
        output.notice("note", note_if_none)


def _name_columns(index: int, entry: Entry) -> tuple[str, str, str]:
    evidence = entry.checkpoint.evidence
    return str(index), evidence.checkpoint_id, evidence.parent_run_id


def _code_column(entry: Entry) -> str:
    computation = entry.checkpoint.computation
    if not computation or not computation.code:
        return ""
    code = computation.code
    parts = (code.handler, code.version, code.digest[:_DIGEST_SHOWN])
    return " ".join(part for part in parts if part)


def _confidentiality_column(entry: Entry) -> str:
    labels = labels_of(entry.checkpoint)
    if not labels:
        return ""
    return ",".join(labels.confidentiality)


def _why_stale(item: provenance.Stale) -> str:
    if item.read is None:
        return "it depends on a stale checkpoint"
    overwriter = "another run"
    if item.overwritten_by is not None:
        overwriter = item.overwritten_by.entry.checkpoint.evidence.checkpoint_id
    return f"its read of {address_text(item.read)} misses the write of {overwriter}"


def _checkpoint_json(index: int, entry: Entry) -> dict[str, object]:
    checkpoint = entry.checkpoint
    return {
        "index": index,
        "entry_id": entry.id,
        "checkpoint_id": checkpoint.evidence.checkpoint_id,
        "run_id": checkpoint.evidence.parent_run_id,
        "parents": parent_ids(checkpoint),
        "body": checkpoint,
    }


def _stale_json(item: provenance.Stale) -> dict[str, object]:
    overwritten_by = None
    if item.overwritten_by is not None:
        index, entry = item.overwritten_by
        overwritten_by = {"index": index, "checkpoint_id": entry.checkpoint.evidence.checkpoint_id}
    return {**_checkpoint_json(item.index, item.entry), "read": item.read, "overwritten_by": overwritten_by}
