"""Reading the provenance options of `moorlog anchor`."""

from pathlib import Path

from msgspec import UNSET

from moorlog.cli import options, output
from moorlog.cli.agent.provenance import id_for_read_option
from moorlog.errors import InputError, NotFound, Refused
from moorlog.evidence.addresses import address_text, parse_address
from moorlog.evidence.fields import is_hash
from moorlog.evidence.models import Code, Read
from moorlog.runtime import provenance
from moorlog.runtime.log import Log


def parse_code(code: str | None, handler: str | None, version: str | None) -> Code | None:
    """Return what `--code`, `--handler` and `--code-version` say, or None if none of them was given."""
    digest = options.parse_digest(code, "--code")
    if digest is None:
        if handler is not None or version is not None:
            raise InputError("--handler and --code-version go with --code")
        return None
    return Code(digest, UNSET if handler is None else handler, UNSET if version is None else version)


def parse_private_inputs(values: list[str], salts: list[str]) -> dict[str, tuple[Path, bytes]]:
    """Return the file and salt of each `--private NAME=FILE`, by its name."""
    if len(salts) != len(values):
        raise InputError("each --private NAME=FILE takes a --private-salt of its own, in the same order")
    pairs = [_split_at_equals(value, "--private takes NAME=FILE") for value in values]
    names = {name for name, _ in pairs}
    if len(names) < len(pairs):
        raise InputError("two private inputs have the same name")
    inputs = {}
    for (name, file), salt in zip(pairs, salts, strict=True):
        inputs[name] = (Path(file), options.load_salt(salt) or b"")
    return inputs


def resolve_read(log: Log, value: str) -> Read:
    """Return the read that a `--read ADDRESS=IDS` describes, and warn if it leaves out a write."""
    usage = "--read takes ADDRESS=ID,ID for the writes that it saw, or ADDRESS= if it saw none"
    address_part, ids_part = _split_at_equals(value, usage)
    address = parse_address(address_part)
    names = ids_part.split(",") if ids_part else []
    entry_ids = [resolve_entry_id(log, name) for name in names]
    distinct_ids = tuple(dict.fromkeys(entry_ids))
    read = Read(address.id, address.path, distinct_ids, address.type)
    _warn_of_missed_write(log, read)
    return read


def resolve_entry_id(log: Log, name: str) -> str:
    """Return the entry id of the checkpoint with this id or entry id. Raises NotFound if there is none."""
    try:
        return provenance.find_subject(log.backend, name).entry.id
    except NotFound:
        # On a private log, a writer may use an entry that it cannot read. The log checks it on admission.
        if is_hash(name):
            return name
        raise


def _warn_of_missed_write(log: Log, read: Read) -> None:
    """Warn of the first write that `read` leaves out. The checkpoint would not inherit that write's labels."""
    try:
        for logged in provenance.written(log.backend.graph, read):
            if logged.entry.id not in read.saw:
                output.notice(
                    "warning",
                    f"the read of {address_text(read)} misses the write of {id_for_read_option(logged.entry)}, "
                    "so it is stale and inherits no label from it; `moorlog written` gives all the writes there",
                )
                return
    except Refused:
        return  # On a private log, this key may not be told who wrote there.


def _split_at_equals(value: str, usage: str) -> tuple[str, str]:
    before, equals, after = value.partition("=")
    if not equals:
        raise InputError(usage)
    return before, after
