"""The rules about what a checkpoint is made from: its inputs, its reads, and the labels that they carry."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from moorlog.errors import Refused
from moorlog.evidence.addresses import Place, address_text, overlaps, replaces
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.grants import Rights
from moorlog.evidence.models import Address, Checkpoint, Computation, Labels, Read


class ProvenanceView(Protocol):
    def find_entry(self, entry_id: str) -> LoggedEntry | None: ...

    def visible_writes(self, address: Place) -> Iterator[LoggedEntry]:
        """Oldest first, the checkpoints with a write that overlaps the address, and that no later one `replaces`."""
        ...


def used_ids(computation: Computation) -> list[str]:
    """The entry ids of the inputs and of the writes that were read, each once."""
    return list(dict.fromkeys([*computation.inputs, *(seen for read in computation.reads for seen in read.saw)]))


def parent_ids(body: Checkpoint) -> list[str]:
    """The entry ids of all that a checkpoint directly came from."""
    line = body.previous or (body.fork and body.fork.source)
    return list(dict.fromkeys([*([line] if line else ()), *(used_ids(body.computation) if body.computation else ())]))


def labels_of(body: Checkpoint) -> Labels | None:
    return (body.computation and body.computation.labels) or None


def writes_at(entry: Entry, address: Place) -> list[Address]:
    """Those of a checkpoint's writes that overlap an address."""
    computation = entry.checkpoint.computation
    return [write for write in (computation.writes if computation else ()) if overlaps(write, address)]


def missed_write(read: Read, view: ProvenanceView) -> LoggedEntry | None:
    """The first write that is visible where a read was made, and that the read does not name."""
    saw = set(read.saw)
    return next((logged for logged in view.visible_writes(read) if logged.entry.id not in saw), None)


def misses(read: Read, writer: LoggedEntry, seen: Iterable[LoggedEntry]) -> bool:
    """Whether `writer` shows, with no view of the log, that a read is stale. `seen` are the checkpoints that it saw."""
    later = [write for logged in seen if logged.index >= writer.index for write in writes_at(logged.entry, read)]
    return any(not any(replaces(newer, write, read) for newer in later) for write in writes_at(writer.entry, read))


def inherit(parents: Iterable[Labels | None]) -> tuple[set[str], set[str]]:
    """The join of the parents' confidentiality, and the meet of their integrity. With no parent, both are empty."""
    confidentiality: set[str] = set()
    integrity: set[str] | None = None
    for labels in parents:
        confidentiality.update(labels.confidentiality if labels else ())
        held = set(labels.integrity if labels else ())
        integrity = held if integrity is None else integrity & held
    return confidentiality, integrity or set()


def admit_computation(
    body: Checkpoint, before: Labels | None, source: Entry | None, rights: Rights, view: ProvenanceView
) -> None:
    """`before` are the labels of the run's tip, and `source` is the checkpoint that a fork starts from."""
    used: dict[str, LoggedEntry] = {}
    if computation := body.computation:
        for entry_id in used_ids(computation):
            logged = view.find_entry(entry_id)
            if logged is None or not isinstance(logged.entry.body, Checkpoint):
                raise Refused(f"the input {entry_id} is not a checkpoint of this log", "unknown_input")
            used[entry_id] = logged
        for read in computation.reads:
            if wrong := next((seen for seen in read.saw if not writes_at(used[seen].entry, read)), None):
                raise Refused(
                    f"the read of {address_text(read)!r} names entry {wrong}, which did not write there", "bad_read"
                )
            if computation.fresh and (missed := missed_write(read, view)):
                raise _stale(read, missed)
    check_labels(body, before, [*([source] if source else ()), *(it.entry for it in used.values())], rights)


def check_labels(body: Checkpoint, before: Labels | None, others: Sequence[Entry], rights: Rights) -> None:
    """`others` are the checkpoint's parents apart from the one before it in its run.

    With only some of them, this checks all that those can show, and refuses nothing that the rest would allow.
    """
    own, run_id = labels_of(body), body.evidence.parent_run_id
    foreign = (it.checkpoint for it in others if it.checkpoint.evidence.parent_run_id != run_id)
    _check_granted(body, inherit(map(labels_of, foreign))[0], rights.clearance, "consume", "clearance")
    if own:
        _check_granted(body, set(own.declassified), rights.declassify, "declassify", "declassify")
        _check_granted(body, set(own.endorsed), rights.endorse, "endorse", "endorse")
    parents = [*([before] if body.previous else ()), *(labels_of(it.checkpoint) for it in others)]
    confidentiality, integrity = inherit(parents)
    if dropped := confidentiality.difference(*((own.confidentiality, own.declassified) if own else ())):
        raise Refused(
            f"the checkpoint drops {_named(dropped)}, which it inherits; keep it in confidentiality, or declassify it",
            "label_dropped",
        )
    if own and (parents or not parent_ids(body)) and (unearned := set(own.integrity) - integrity - set(own.endorsed)):
        raise Refused(
            f"the checkpoint claims {_named(unearned)} for its integrity, and not all that it came from has that; "
            "leave it out, or endorse it",
            "label_unearned",
        )


def _check_granted(body: Checkpoint, labels: set[str], granted: Sequence[str], verb: str, right: str) -> None:
    if lacking := labels.difference(granted):
        raise Refused(
            f"{body.writer!r} may not {verb} {_named(lacking)}; an owner allows that with `moorlog grant --{right}`",
            "label_forbidden",
        )


def _named(labels: set[str]) -> str:
    return ("the label " if len(labels) == 1 else "the labels ") + ", ".join(sorted(labels))


def _stale(read: Read, missed: LoggedEntry) -> Refused:
    # The writer may have no right to read the other run, so this gives neither its id nor the checkpoint's.
    return Refused(
        f"the checkpoint demands fresh reads, and its read of {address_text(read)!r} misses the write of entry "
        f"{missed.entry.id} (index {missed.index}); read it again",
        "stale_read",
    )
