"""Withholding fields of a case's records. It takes only the file: no log, no record store and no policy."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, SupportsBytes
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from moorlog.errors import InputError
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.models import Address, Checkpoint, Read
from moorlog.evidence.records.opening import OpenedRecord
from moorlog.evidence.records.withholding import Location, Withholding
from moorlog.text import counted
from moorlog.verify.cases.file import CarriedRecord, CaseFile, is_case
from moorlog.verify.cases.records import checkpoint_id_of, guessing_warnings, open_records

# Hashes, keys and signatures as a case spells them: in hex, at the end of a line or a vkey, and in a list of digests.
_RANDOM_TEXT = re.compile(
    rb"""
    (?<=[":]) [0-9a-f]{64} (?=")
    | (?<=[ \n]) [A-Za-z0-9+/]{43,}=* (?=\n)
    | (?<=\+) [0-9a-f]{8} \+ [A-Za-z0-9+/]{44} (?=")
    | (?<=[\[,]") [A-Za-z0-9_-]{43} (?="[],])
    """,
    re.VERBOSE,
)
# A shorter text, such as a first name, is sure to be in some signature of a large case by chance.
_MIN_UNIQUE_LENGTH = 12


class WithheldField(NamedTuple):
    """A field that was withheld.

    Attributes:
        checkpoint_id: The step whose record has it.
        path: Its JSONPath in that record.
    """

    checkpoint_id: str
    path: str


class Narrowed(NamedTuple):
    """A case file with fewer fields, as `narrow` returns it.

    Attributes:
        data: The file, which `bytes(narrowed)` gives too.
        withheld: The fields that this narrowing took out.
        record_count: How many records the file discloses.
        disclosed_names: The names of the fields that those still show.
        warnings: Sentences to read before sending the file, such as that a withheld value can still be read elsewhere
            in it.
    """

    data: bytes
    withheld: list[WithheldField]
    record_count: int
    disclosed_names: list[str]
    warnings: list[str]

    def __bytes__(self) -> bytes:
        return self.data

    def __repr__(self) -> str:
        return f"<Narrowed case of {len(self.data)} bytes>"


def narrow(
    case: bytes | SupportsBytes,
    *,
    withhold: Iterable[str] = (),
    only: Iterable[str] | None = None,
    withhold_text: Iterable[str] = (),
) -> Narrowed:
    """Return a case with more of its records' fields withheld. It proves all that it did.

    `withhold` and `only` are JSONPath queries (RFC 9535), with each record as their root. Each field whose name or
    value contains one of `withhold_text` is withheld too. The result's `warnings` say if a value that a path took out
    can still be read elsewhere in the file.

    Raises `InputError` if a path or a text matches nothing, or if a text would remain in the file. Raises
    `VerificationError` if a record is not its step's. Nothing else is checked: that is for `moorlog.verify`.
    """
    withholding = Withholding(withhold, only, withhold_text)
    if not isinstance(case, bytes | bytearray | SupportsBytes) or not is_case(bytes(case)):
        raise InputError(
            "that is not a case as `moorlog case` writes one; is it another file, or was it saved as text?"
        )
    file = CaseFile.parse(bytes(case))
    entries = (LoggedEntry(index, Entry.parse(leaf)) for index, leaf in file.entries)
    checkpoints = {logged.index: logged for logged in entries if logged.entry.kind == "checkpoint"}

    records = []
    withheld = []
    for index, opened in open_records(file, checkpoints).items():
        disclosed, gaps = withholding.apply(opened)
        records.append(CarriedRecord.of(index, disclosed))
        withheld += [WithheldField(checkpoint_id_of(checkpoints[index]), _path_of(gap)) for gap in gaps]
    file = replace(file, records=records)

    _check_no_text_remains(file, checkpoints, withholding)
    withholding.check_all_matched()
    remaining = open_records(file, checkpoints)
    names = sorted({name for record in remaining.values() for name in record.names})
    warnings = guessing_warnings(list(checkpoints.values()), remaining)
    warnings += _copy_warnings(checkpoints, remaining, withholding)
    return Narrowed(bytes(file), withheld, len(records), names, warnings)


def _copy_warnings(
    checkpoints: Mapping[int, LoggedEntry], remaining: Mapping[int, OpenedRecord], withholding: Withholding
) -> list[str]:
    """Return a warning if a value that a path took out is still in another field, and one if it is in an id."""
    warnings = []
    copies = [(index, location) for index, record in remaining.items() for location in withholding.copies_in(record)]
    if copies:
        index, location = copies[0]
        warnings.append(
            f"What a path withheld may still be read in {counted(len(copies), 'other field')}. The first is "
            f"{_path_of(location)} at {checkpoint_id_of(checkpoints[index])!r}. Withhold that path too, or the text."
        )
    ids = dict.fromkeys(name for logged in checkpoints.values() for name in _ids_in(logged.entry.checkpoint))
    telling_id = next(filter(withholding.withheld_values.is_in, ids), None)
    if telling_id is not None:
        warnings.append(f"What a path withheld can still be read in the id {telling_id!r}, which cannot be withheld.")
    return warnings


def _ids_in(body: Checkpoint) -> Iterator[str]:
    """Yield the names that a writer chose for a checkpoint, its run, and the data that it read and wrote."""
    yield body.evidence.parent_run_id
    yield body.evidence.checkpoint_id
    if body.computation:
        addresses: list[Read | Address] = [*body.computation.reads, *body.computation.writes]
        for address in addresses:
            yield address.id
            yield from address.path


def _check_no_text_remains(file: CaseFile, checkpoints: Mapping[int, LoggedEntry], withholding: Withholding) -> None:
    """Raise `InputError` if a text to withhold is in a part of the file that its proofs need."""
    for place, data in _fixed_parts(file, checkpoints):
        # An adapter may have percent-encoded a name to put it in a run id.
        readable = _RANDOM_TEXT.sub(b"\0", data)
        remaining = withholding.texts_in(readable) or withholding.texts_in(unquote_to_bytes(readable))
        remaining += [text for text in withholding.texts_in(data) if len(text) >= _MIN_UNIQUE_LENGTH]
        if remaining:
            raise _text_remains(remaining[0], place)
    # These are the platform's bytes and Intel's, and mostly random, so a short text is in them only by chance.
    for quote, collaterals in file.quotes:
        for data in (quote, *collaterals):
            remaining = [text for text in withholding.texts_in(data) if len(text) >= _MIN_UNIQUE_LENGTH]
            if remaining:
                raise _text_remains(remaining[0], "an enclave's quote or its collateral")


def _text_remains(text: str, place: str) -> InputError:
    return InputError(
        f"the text {text!r} would remain in {place}, which cannot be withheld, so no case was made; "
        "if it is so short that it is there by chance, give a longer text, or name the field with --withhold",
        "text_remains",
    )


def _fixed_parts(file: CaseFile, checkpoints: Mapping[int, LoggedEntry]) -> Iterator[tuple[str, bytes]]:
    """Yield each part of a case that holds text and is no disclosure, with what to call it."""
    yield "the group's name", file.group.encode()
    for run in file.runs:
        yield f"the run id {run.run_id!r}", run.run_id.encode()
    for index, leaf in file.entries:
        if index in checkpoints:
            yield f"the log's entry for {checkpoint_id_of(checkpoints[index])!r}", leaf
        else:
            yield f"the log's entry {index}", leaf
    for note in (file.head, *(earlier.note for earlier in file.earlier_heads)):
        yield "a head of the log", note
    for record in file.records:
        yield f"the list of events of {checkpoint_id_of(checkpoints[record.entry_index])!r}", record.top
    for _, state in file.erasures:
        yield "a declaration of erasure", state


def _path_of(location: Location) -> str:
    """Return the JSONPath of one field (RFC 9535, section 2.5.1)."""
    path = "$"
    for step in location:
        if isinstance(step, str) and step.isascii() and step.isidentifier():
            path += f".{step}"
        else:
            path += f"[{json.dumps(step, ensure_ascii=False)}]"
    return path
