"""What may be parked, and when it may be claimed."""

from typing import Any

import msgspec

from moorlog.evidence.fields import check_id
from moorlog.evidence.formats.names import PARKED_RUN_PREFIX
from moorlog.evidence.formats.parked.envelope import VERSION, Envelope, Suspension
from moorlog.evidence.formats.rule import BadTransition, Faults, InvalidState, Step, enforce
from moorlog.evidence.formats.values import convert, parse

# Every version of the envelope format has a name that starts with this.
_ENVELOPE_PREFIX = "parked/envelope/"


class Claim(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The state of the entry that uses up a saved envelope. `claimed` is the id of the entry that saved it."""

    claimed: str


def read_envelope(data: bytes) -> Envelope:
    """Return the envelope in a JSON text, as a `Suspension` if it has a question.

    Raises `InvalidState` unless it may be parked.
    """
    suspension = Suspension.from_json(data)
    enforce(InvalidState, PARKING_RULES, suspension)
    if suspension.question:
        return suspension
    return Envelope.from_json(data)


def read_claim(data: bytes) -> Claim:
    """Return the claim in a JSON text. Raises `InvalidState` if it is not valid."""
    return convert(parse(data), Claim)


def check_claim(previous: Step | None, step: Step) -> None:
    """Raise `BadTransition` unless the claim at `step` uses up the save just before it."""
    enforce(BadTransition, CLAIM_RULES, previous, step)


def parked_run_id(key: str) -> str:
    """Return the id of the run that holds every save and claim of a key. Raises `InputError` for a bad key."""
    check_id(key, "a parked conversation's key")
    return PARKED_RUN_PREFIX + key


def run_id_of(envelope: Envelope) -> str | None:
    """Return the id of the run for an envelope's own key, or None if it has no key."""
    if not envelope.reconciler_key:
        return None
    return parked_run_id(envelope.reconciler_key)


def known_version(envelope: Envelope) -> Faults:
    if envelope.version != VERSION:
        found = "absent or 0" if envelope.version == 0 else envelope.version
        yield "version", f"must be {VERSION}, not {found}"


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
    """A claim comes straight after a save. So the entries alone show that an envelope was claimed only once."""
    starts_run = step.sequence == 1
    follows_something_else = previous is not None and not _is_save(previous)
    if starts_run or follows_something_else:
        yield "state_format", "a claim must come straight after the save that it uses up"


def claim_names_save(previous: Step | None, step: Step) -> Faults:
    if step.state is not None and step.state.claimed != step.previous:
        yield "claimed", f"must be the id of the entry before it, {step.previous}"


def _is_save(step: Step) -> bool:
    return step.state_format is not None and step.state_format.startswith(_ENVELOPE_PREFIX)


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
