"""Quoting a person's answer, so that the model can tell where it ends."""

from collections.abc import Mapping
from typing import NamedTuple

from moorlog.errors import InputError
from moorlog.evidence.formats.parked.envelope import Envelope
from moorlog.evidence.formats.parked.rules import calls_have_ids, has_pending_call
from moorlog.evidence.formats.rule import InvalidState, enforce
from moorlog.evidence.formats.values import WHITE_SPACE, replace_surrogates

MAX_ANSWER_BYTES = 16_384

# These four are part of the format: a transcript must read the same whichever runtime resumed it.
_BEGIN = "<<<BEGIN HUMAN ANSWER>>>"
_END = "<<<END HUMAN ANSWER>>>"
_NO_ANSWER = "(the human did not provide an answer)"
_TRUNCATED = "…[truncated]"


class FramedAnswer(NamedTuple):
    """The result to give for one pending tool call.

    Attributes:
        id: The call's id.
        name: The tool's name.
        text: The text to give as its result.
    """

    id: str
    name: str
    text: str


def frame_answer(answer: str, max_bytes: int = MAX_ANSWER_BYTES) -> str:
    """Return the answer between delimiters that it cannot contain, cut to `max_bytes` of UTF-8. 0 means no limit."""
    if not isinstance(answer, str):
        raise InputError(f"an answer must be a string, not {type(answer).__name__}")
    cleaned = _without_delimiters(replace_surrogates(answer).encode())
    body = cleaned.decode().strip(WHITE_SPACE)
    encoded = body.encode()
    if 0 < max_bytes < len(encoded):
        # A character that the cut splits in two is dropped.
        body = encoded[:max_bytes].decode(errors="ignore") + _TRUNCATED
    if not body:
        body = _NO_ANSWER
    return f"{_BEGIN}\n{body}\n{_END}"


def frame_answers(
    envelope: Envelope, answers: Mapping[str, str], max_bytes: int = MAX_ANSWER_BYTES
) -> list[FramedAnswer]:
    """Return a result for each of an envelope's pending calls, whether or not it was answered.

    `answers` maps a call's id to its answer. A `max_bytes` of 0 means the default limit. Raises `InputError` if an
    answer belongs to no call.
    """
    enforce(InvalidState, [has_pending_call, calls_have_ids], envelope)
    calls = envelope.pending_tool_calls
    unknown_ids = answers.keys() - {call.id for call in calls}
    if unknown_ids:
        raise InputError(f"no pending tool call has the id {unknown_ids.pop()!r:.80}, so its answer would be lost")
    if max_bytes <= 0:
        max_bytes = MAX_ANSWER_BYTES

    framed = []
    for call in calls:
        text = frame_answer(answers.get(call.id, ""), max_bytes)
        framed.append(FramedAnswer(call.id, call.name, text))
    return framed


def _without_delimiters(text: bytes) -> bytearray:
    """Return the text with no delimiter left in it.

    Removing one delimiter can join the halves of another. Looking back from each `>` finds them all in one pass.
    """
    delimiters = (_BEGIN.encode(), _END.encode())
    kept = bytearray()
    *pieces, last_piece = text.split(b">")
    for piece in pieces:
        kept += piece + b">"
        if kept.endswith(delimiters):
            del kept[kept.rindex(b"<<<") :]
    return kept + last_piece
