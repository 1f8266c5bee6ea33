"""Choosing which fields of records to disclose. It needs only the disclosures, so any holder of a case can do it."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorlog.errors import InputError
from moorlog.evidence.records.channels import channel_of
from moorlog.evidence.records.commit import Disclosed
from moorlog.evidence.records.opening import Array, Field, Object, OpenedRecord, children
from moorlog.evidence.records.paths import JsonPath, tag_as_seen
from moorlog.evidence.records.searching import Sought, fold, folded_readings, texts_of
from moorlog.evidence.records.values import Json, is_tag

# The names and positions that lead from a record to one of its values, such as `("events", 0, "role")`.
Location = tuple[str | int, ...]


class Withholding:
    """One choice of fields, applied to each record of a case in turn. Call `check_all_matched` after the last.

    `withhold` and `only` are JSONPath queries (RFC 9535) with a record as their root. Unless `only` is None, a field
    is disclosed only if a path in it selects it, something inside it or something that holds it. Whatever `withhold`
    selects is withheld in any case, and so is each field whose name or value contains one of `texts`.

    For `withhold` and `texts`, a channel counts as a field of its event. For `only` it does not, since a path that was
    meant for an event's own field would then disclose a channel of that name.
    """

    def __init__(
        self, withhold: Iterable[str] = (), only: Iterable[str] | None = None, texts: Iterable[str] = ()
    ) -> None:
        self._withhold = {path: JsonPath(path) for path in _strings(withhold, "withhold")}
        self._wants_all = only is None
        self._only = {path: JsonPath(path) for path in _strings(() if only is None else only, "only")}
        self._texts = {text: _spellings(text) for text in _strings(texts, "withhold_text")}
        self._matched_paths: set[str] = set()
        # For each text, how many fields were found to contain it.
        self.text_matches = dict.fromkeys(self._texts, 0)
        # What the `withhold` paths have taken out so far.
        self.withheld_values = Sought()

    def apply(self, record: OpenedRecord) -> tuple[Disclosed, list[Location]]:
        """Return the record with fewer disclosures, and where the new gaps are."""
        document = _query_document(record)
        withheld = self._select(self._withhold, document, _can_be_withheld)
        withheld |= self._select_channels(document["events"])
        if withheld:
            self._remember_values(record, withheld)
        wanted = self._select(self._only, document, lambda location: True)
        if self._wants_all:
            wanted.add(())  # The whole record.
        if self._texts:
            withheld.update(self._find_texts_in_channels(document["events"]))
            # A text counts as matched even where something above it is withheld anyway.
            withheld.update(location for location, field in _fields_in(record) if self._contains_text(location, field))
        chooser = _Chooser(withheld, wanted)
        for position, event in enumerate(record.events):
            chooser.choose_inside(event.fields, ("events", position))
        # The order of the disclosures stays as it was.
        kept = tuple(disclosure for disclosure in record.disclosed.disclosures if disclosure in chooser.kept)
        return record.disclosed._replace(disclosures=kept), chooser.gaps

    def copies_in(self, narrowed: OpenedRecord) -> Iterator[Location]:
        """Yield each field that may still show what a `withhold` path took out. Call it after the last `apply`."""
        if not self._withhold:
            return
        for location, field in _fields_in(narrowed):
            if any(map(self.withheld_values.is_in, _texts_at(location, field))):
                yield location

    def check_all_matched(self) -> None:
        """Raise `InputError` if a path or a text has matched nothing, since a slip in it would be a leak."""
        for path in (*self._withhold, *self._only):
            if path not in self._matched_paths:
                raise InputError(
                    f"the path {path!r} matches no field that a record discloses, so no case was made; check its "
                    "spelling (`$..NAME` finds a field at any depth; an event's `type` is always shown)",
                    "no_match",
                )
        for text, count in self.text_matches.items():
            if not count:
                raise InputError(
                    f"the text {text!r} is in no field that a record discloses, so no case was made; check its "
                    "spelling and punctuation, or leave it out if the case has no such text",
                    "no_match",
                )

    def texts_in(self, data: bytes) -> list[str]:
        """Return those of the texts that occur in a part of a case that cannot be withheld, such as an entry."""
        if not self._texts:
            return []
        searched = fold(data.decode(errors="replace"))
        return [text for text, spellings in self._texts.items() if any(it in searched for it in spellings)]

    def _select(
        self, queries: dict[str, JsonPath], document: Json, counts: Callable[[Location], bool]
    ) -> set[Location]:
        selected = set()
        for path, query in queries.items():
            locations = _find(query, document)
            selected.update(locations)
            if any(map(counts, locations)):
                self._matched_paths.add(path)
        return selected

    def _select_channels(self, events: list[Json]) -> set[Location]:
        """Return what `withhold` selects if each event has its channel as a member, with the channel's content."""
        channels: dict[Location, Location] = {}
        extended_events = list(events)
        for position, event in enumerate(events):
            channel = _channel_in(event, position)
            if channel is not None:
                channels["events", position, channel.name] = channel.location
                extended_events[position] = event | {channel.name: channel.content}
        selected: set[Location] = set()
        for path, query in self._withhold.items():
            for location in _find(query, {"events": extended_events}):
                if location[:3] in channels:
                    selected.add(channels[location[:3]] + location[3:])
                    self._matched_paths.add(path)
        return selected

    def _find_texts_in_channels(self, events: list[Json]) -> Iterator[Location]:
        """Yield the content of each channel whose name is given in its event, and contains a text."""
        for position, event in enumerate(events):
            channel = _channel_in(event, position)
            is_named = event["type"] == "state" or "channel" in event
            if channel is not None and is_named and self.texts_in(channel.name.encode(errors="replace")):
                yield channel.location

    def _remember_values(self, record: OpenedRecord, selected: set[Location]) -> None:
        for location, field in _fields_in(record):
            if not selected.isdisjoint(_lineage(location)):
                for text in texts_of(field.value):
                    self.withheld_values.add(text)

    def _contains_text(self, location: Location, field: Field) -> bool:
        searched = [reading for part in _texts_at(location, field) for reading in folded_readings(part)]
        found = False
        for text, spellings in self._texts.items():
            if any(spelling in part for spelling in spellings for part in searched):
                self.text_matches[text] += 1
                found = True
        return found


class _Chooser:
    """Walks one record from the top, and sorts its fields into those that are kept and those that become gaps."""

    def __init__(self, withheld: set[Location], wanted: set[Location]) -> None:
        self.kept: set[str] = set()
        self.gaps: list[Location] = []
        self._withheld = withheld
        self._wanted = wanted
        self._above_withheld = _ancestors(withheld)
        self._above_wanted = _ancestors(wanted)

    def choose_inside(self, value: Object | Array | Json, location: Location) -> None:
        for name, child in children(value):
            child_location = (*location, name)
            if self._is_kept(child, child_location):
                self.kept.add(child.disclosure)
                self.choose_inside(child.value, child_location)
            else:
                self.gaps.append(child_location)

    def _is_kept(self, field: Field, location: Location) -> bool:
        lineage = _lineage(location)
        # A long array of scalars is one disclosure, so none of it can be shown unless all of it may be.
        is_whole = not isinstance(field.value, Object | Array)
        is_withheld = not self._withheld.isdisjoint(lineage) or (is_whole and location in self._above_withheld)
        is_wanted = not self._wanted.isdisjoint(lineage) or (not is_whole and location in self._above_wanted)
        return is_wanted and not is_withheld


# Stands in a query's document for an array element that is withheld already.
_GAP = object()


def _query_document(record: OpenedRecord) -> Json:
    """The record as queries see it: with the writer's own names, and with each tag's text in its place."""
    return {"events": [{"type": event.type, **_query_value(event.fields)} for event in record.events]}


def _query_value(value: Object | Array | Json) -> Json:
    if isinstance(value, Object):
        return {name: _query_value(member.value) for name, member in value.members.items()}
    if isinstance(value, Array):
        return [_GAP if element is None else _query_value(element.value) for element in value.elements]
    if isinstance(value, list):
        return [_query_value(item) for item in value]
    return tag_as_seen(value) if is_tag(value) else value


class _Channel(NamedTuple):
    """What an event shows of a channel, and where in the record that is."""

    name: str
    content: Json
    location: Location


def _channel_in(event: Json, position: int) -> _Channel | None:
    name = channel_of(event)
    if name is None:
        return None
    if event["type"] != "state":
        fields = {field: value for field, value in event.items() if field != "type"}
        return _Channel(name, fields, ("events", position)) if fields else None
    if "value" not in event:
        return None
    return _Channel(name, event["value"], ("events", position, "value"))


def _find(query: JsonPath, document: Json) -> list[Location]:
    return [node.location for node in query.find(document) if node.value is not _GAP]


def _can_be_withheld(location: Location) -> bool:
    return location[2:] != ("type",)


def _ancestors(locations: set[Location]) -> set[Location]:
    return {location[:length] for location in locations for length in range(len(location))}


def _fields_in(record: OpenedRecord) -> Iterator[tuple[Location, Field]]:
    """Yield each disclosed field of a record, before those inside it."""

    def inside(value: Object | Array | Json, location: Location) -> Iterator[tuple[Location, Field]]:
        for name, child in children(value):
            yield (*location, name), child
            yield from inside(child.value, (*location, name))

    for position, event in enumerate(record.events):
        yield from inside(event.fields, ("events", position))


def _texts_at(location: Location, field: Field) -> list[str]:
    """Return the texts of a field's name and value."""
    name = location[-1]
    names = [name] if isinstance(name, str) else []
    return [*names, *texts_of(field.value)]


def _lineage(location: Location) -> list[Location]:
    return [location[:length] for length in range(len(location) + 1)]


def _spellings(text: str) -> set[str]:
    """The text as it is, and as it stands inside JSON that a tool returned as a string."""
    if not fold(text):
        raise InputError("a text to withhold cannot be blank")
    escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    return {fold(spelling) for spelling in (text, *escaped)}


def _strings(items: Iterable[str], what: str) -> list[str]:
    listed = [items] if isinstance(items, str) else list(items)
    if not all(isinstance(item, str) for item in listed):
        raise InputError(f"{what} takes a list of strings")
    return listed
