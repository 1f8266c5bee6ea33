"""What may be parked, and when it may be claimed."""

from typing import Any

import msgspec

from moorlog.evidence.formats.parked.envelope import VERSION, Envelope, Suspension
from moorlog.evidence.formats.rule import BadTransition, Faults, InvalidState, Step, enforce
from moorlog.evidence.formats.values import convert, parse

_ANY_ENVELOPE = "parked/envelope/"
ENVELOPE_FORMAT = f"{_ANY_ENVELOPE}v1"
CLAIM_FORMAT = "parked/claim/v1"
PARKED_RUNS = "parked/"


class Claim(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The state of the entry that uses up a saved envelope. `claimed` is the id of the entry that saved it."""

    claimed: str


def read_envelope(data: bytes) -> Envelope:
    """An envelope that is fit to be parked. It is a `Suspension` if it has a question."""
    suspension = Suspension.from_json(data)
    enforce(InvalidState, PARKING_RULES, suspension)
    return suspension if suspension.question else Envelope.from_json(data)


def read_claim(data: bytes) -> Claim:
    return convert(parse(data), Claim)


def check_claim(previous: Step | None, step: Step) -> None:
    enforce(BadTransition, CLAIM_RULES, previous, step)


def known_version(envelope: Envelope) -> Faults:
    if envelope.version != VERSION:
        yield "version", f"must be {VERSION}, not {envelope.version or 'absent or 0'}"


def has_provider_state(envelope: Envelope) -> Faults:
    if envelope.provider_state in (b"", b"null"):
        yield "provider_state", "is missing, so there would be no conversation to resume"


def has_config_digest(envelope: Envelope) -> Faults:
    if not envelope.config_digest:
        yield "config_digest", "is missing, so a change of configuration would go unnoticed"


def has_turns_left(envelope: Envelope) -> Faults:
    if envelope.remaining_turns <= 0:
        yield "remaining_turns", f"must be positive, not {envelope.remaining_turns}, or it could never resume"


def has_pending_call(envelope: Envelope) -> Faults:
    if not envelope.pending_tool_calls:
        yield "pending_tool_calls", "is empty, so nothing waits for an answer"


def calls_have_ids(envelope: Envelope) -> Faults:
    for position, call in enumerate(envelope.pending_tool_calls):
        if not call.id:
            yield f"pending_tool_calls[{position}].id", "is missing, so no answer could be matched to the call"


def claim_follows_save(previous: Step | None, step: Step) -> Faults:
    """This needs no state: the entries alone show that a saved envelope was claimed once."""
    if step.sequence == 1 or (previous and not (previous.state_format or "").startswith(_ANY_ENVELOPE)):
        yield "state_format", "a claim must come straight after the save that it uses up"


def claim_names_save(previous: Step | None, step: Step) -> Faults:
    if step.state is not None and step.state.claimed != step.previous:
        yield "claimed", f"must be the id of the entry before it, {step.previous}"


PARKING_RULES = (known_version, has_provider_state, has_config_digest, has_turns_left, has_pending_call, calls_have_ids)
CLAIM_RULES = (claim_follows_save, claim_names_save)

# The parking rules as JSON Schema, to go beside the shape that is generated from `Suspension`.
SCHEMA_RULES: dict[str, Any] = {
    "required": ["version", "provider_state", "config_digest", "remaining_turns", "pending_tool_calls"],
    "properties": {
        "version": {"const": VERSION},
        "provider_state": {"not": {"type": "null"}},
        "config_digest": {"minLength": 1},
        "remaining_turns": {"minimum": 1},
        "pending_tool_calls": {"minItems": 1, "items": {"required": ["id"], "properties": {"id": {"minLength": 1}}}},
    },
}
