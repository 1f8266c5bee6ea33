"""Comparing whole conversations with the log, and anchoring those that it lacks."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorlog.errors import NotFound, Unavailable
from moorlog.runtime.adapter.changes import Branch, Change, ConversationId, Stored
from moorlog.runtime.adapter.events import Event
from moorlog.runtime.adapter.history import History, ProblemCode
from moorlog.runtime.adapter.logged_steps import FIRST_PAGE, open_steps, rest_of_group, step_id_of
from moorlog.runtime.adapter.names import ConversationNames, unescape
from moorlog.runtime.adapter.steps import Digester
from moorlog.runtime.adapter.writing import StepWriter
from moorlog.runtime.log import Log

# What follows the prefix. A name with a "/" before its "@" is under a longer prefix, and so in another store.
_RUN_NAME = re.compile("(?P<group>[^/@]*@([^/@]*/)?)[0-9a-f]{16}")

# Is given a whole conversation and a position, and returns the events of the items from there on.
EventsFrom = Callable[[Stored[Any], int], Iterable[Event]]


class ConversationProblem(NamedTuple):
    """A conversation that is not what was anchored.

    Attributes:
        conversation_id: The conversation.
        code: The code with which a load of it raises.
        message: What is wrong, for people.
    """

    conversation_id: ConversationId
    code: ProblemCode
    message: str


@dataclass
class ConversationReport:
    """What an audit or a backfill found. All is well if there are no `problems`.

    Attributes:
        checked: How many conversations were looked at.
        anchored: The conversations of which a backfill anchored something.
        problems: The conversations that are not what was anchored.
        erased: The conversations that could not be checked, since `forget` has erased their salts.
    """

    checked: int = 0
    anchored: list[ConversationId] = field(default_factory=list)
    problems: list[ConversationProblem] = field(default_factory=list)
    erased: list[ConversationId] = field(default_factory=list)

    @contextmanager
    def checking(self, conversation_id: ConversationId) -> Iterator[None]:
        """Count a conversation as checked by the block, unless it turns out to be erased."""
        try:
            yield
        except NotFound as error:
            if error.code != "erased":
                raise
            self.erased.append(conversation_id)
        else:
            self.checked += 1


def logged_history(log: Log, group: str, writer: str | None) -> History:
    """Return a conversation as the log alone has it. Without a `writer`, it belongs to whoever anchored it first."""
    listed = rest_of_group(log, group, log.backend.prefixed(group, -1, FIRST_PAGE))
    entries = [logged for logged in listed.entries if step_id_of(group, logged.entry.checkpoint) is not None]
    if writer is None and entries:
        writer = entries[0].entry.writer
    entries = [logged for logged in entries if logged.entry.writer == writer]
    log.signer_check.check(entries, None)
    opened = open_steps(log, group, entries)
    history = History()
    history.forgotten.update(opened.forgotten)
    history.add(step for step, _ in opened.steps)
    return history


def logged_groups(log: Log, names: ConversationNames) -> set[str]:
    """Return the groups of the conversations under a prefix. That there are no others is the log's word."""
    matches = (_RUN_NAME.fullmatch(tip.run_id, len(names.prefix)) for tip in log.runs(names.prefix))
    return {names.prefix + match["group"] for match in matches if match is not None}


def name_in(group: str, names: ConversationNames) -> ConversationId:
    """Return a group's conversation id, with keyed hashes if those are all that the log has."""
    name, _, branch = group.removeprefix(names.prefix).partition("@")
    if branch:
        return Branch(unescape(name), unescape(branch.removesuffix("/")))
    return unescape(name)


def audit_one(
    log: Log,
    names: ConversationNames,
    group: str,
    conversation_id: ConversationId,
    stored: Stored[Any],
    writer: str | None,
) -> ConversationProblem | None:
    """Return what is wrong with a whole conversation, if anything is."""
    history = logged_history(log, group, writer)
    found = Digester(group, names.secret).content(stored)
    if history.explain(found, history.steps) is not None:
        return None
    return ConversationProblem(conversation_id, *history.difference(found))


def backfill_one(
    writer: StepWriter, conversation_id: ConversationId, stored: Stored[Any], events_from: EventsFrom, accept: bool
) -> ConversationProblem | bool:
    """Anchor what the log lacks of a whole conversation. Returns whether it did, or what stood in the way."""
    tracked = writer.caught_up(conversation_id, will_reset=accept)
    if tracked.silence is not None:
        # An edited conversation would pass for one that was never anchored.
        raise Unavailable(f"a backfill needs to know what the log has: {tracked.silence}")
    found = Digester(tracked.group, writer.names.secret).content(stored)
    with tracked.lock:
        history = tracked.history
        if history.explain(found, history.steps) is not None:
            return False
        difference = history.difference(found)
        is_only_unanchored = difference.code == "unanchored" and not history.is_restored(found)
        if not is_only_unanchored and not accept:
            return ConversationProblem(conversation_id, *difference)

        def events() -> Iterable[Event]:
            if is_only_unanchored:
                yield from events_from(stored, len(history.likeliest_content().items))
                return
            message = f"The conversation was accepted as the store then held it, though {difference.message}."
            yield {"type": "error", "error_type": "change_accepted", "message": message}
            yield from events_from(stored, 0)

        # The step replaces all before it, so that nothing which they left open can matter.
        change = Change(add=stored.items, values=stored.values, events=events())
        intent = writer.intent(tracked, conversation_id, change)
        intent.step = replace(intent.step, resets=True)
        intent.is_backfilled = True
        tracked.begin(intent)
        tracked.end(intent, "written")
    return True
