"""From whatever a model wrote to a summary that a run can continue from."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from moorlog.errors import InputError
from moorlog.evidence.formats.rule import InvalidState
from moorlog.evidence.formats.summary import Done, Goal, Next, Progress, Summary, Watch, as_summary
from moorlog.evidence.formats.values import parse, replace_surrogates, serialise
from moorlog.runtime.summary.fit import fit, start_of, summary_json, without_middle

DEFAULT_BUDGET = 4000
_RECENT_RESULTS = 12
_PREAMBLE = (
    "The earlier part of this run has been replaced by the summary below. Rely on it: "
    'leave what is under "done" as it is, and carry on with "next".\n'
)


class ToolUse(NamedTuple):
    """A tool was called. It may have changed something, even if no result came.

    Attributes:
        name: The tool's name.
    """

    name: str


class ToolResult(NamedTuple):
    """What a tool returned.

    Attributes:
        name: The tool's name.
        content: What it returned, as text.
        failed: Whether the call failed.
    """

    name: str
    content: str
    failed: bool = False


def compile_summary(
    candidate: str | bytes | Mapping[str, Any] | None,
    *,
    prompt: str,
    tools: Iterable[ToolUse | ToolResult] = (),
    max_chars: int = DEFAULT_BUDGET,
) -> Summary:
    """Return the candidate if it is a valid summary, or else a fallback made from the user's prompt and `tools`.

    `tools` lists the run's tool calls and results, oldest first.

    The summary's JSON has at most `max_chars` characters. A budget under 1,024 counts as 1,024.
    """
    events = list(tools)
    if not isinstance(prompt, str) or not all(map(_is_event, events)):
        raise InputError("prompt must be a string, and each of tools a ToolUse or a ToolResult of strings")
    if candidate is None:
        return fit(_fallback(prompt, events, "there was no candidate"), max_chars)
    try:
        summary = _read_candidate(candidate)
    except InvalidState as error:
        summary = _fallback(prompt, events, f"the candidate was refused at {error}")
    return fit(summary, max_chars)


def render_message(summary: Summary) -> dict[str, str]:
    """Return the chat message that stands in for the run so far."""
    return {"role": "user", "content": _PREAMBLE + summary_json(summary)}


def _read_candidate(candidate: object) -> Summary:
    """Return a candidate as a summary, or raise `InvalidState`."""
    text = candidate if isinstance(candidate, str | bytes) else serialise(candidate)
    value = parse(text)
    if isinstance(value, dict):
        # The runtime says how a summary was made, whatever the model claims.
        value["used_fallback"] = False
    return as_summary(value)


def _fallback(prompt: str, events: list[ToolUse | ToolResult], reason: str) -> Summary:
    """Return a summary that is made without a model, and so claims that nothing has been checked."""
    objective = start_of(replace_surrogates(prompt), 1500)
    if not objective:
        objective = "No objective was recorded; ask the user for it."

    successes = [event for event in events if isinstance(event, ToolResult) and not event.failed]
    done = []
    for result in reversed(successes[-_RECENT_RESULTS:]):
        evidence = replace_surrogates(without_middle(result.content, 600))
        done.append(Done(f"Ran the tool {replace_surrogates(result.name)}", (evidence,)))

    return Summary(
        goal=Goal(objective),
        done=tuple(done),
        state=Progress(
            "changed_unverified" if events else "investigating",
            "Only the latest tool results were kept. Nothing here has been checked.",
        ),
        watch=(Watch("uncertainty", f"This summary is a fallback: {start_of(replace_surrogates(reason), 500)}"),),
        next=(Next("Find out how things stand now, then take one small step.", "A fresh look at the current state."),),
        used_fallback=True,
    )


def _is_event(event: object) -> bool:
    if isinstance(event, ToolResult):
        return isinstance(event.name, str) and isinstance(event.content, str)
    return isinstance(event, ToolUse)
