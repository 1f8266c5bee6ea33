"""Whether a parked conversation may go on here and now."""

import hashlib
import time
from datetime import datetime

from moorlog.errors import InputError, Refused
from moorlog.evidence.formats.parked.envelope import VERSION, Envelope
from moorlog.evidence.formats.parked.gojson import marshal, time_ns


class CannotResume(Refused):
    """A parked conversation must not be taken up. `code` says why."""


class Drift(CannotResume):
    """This runtime is not the one that parked the conversation. Starting afresh is the way on."""


def config_digest(config: object) -> str:
    """The SHA-256 of a configuration as Go marshals it, so that runtimes in both languages agree.

    A dict's keys are sorted, a dataclass or Struct keeps its field order, and bytes are taken as JSON text.
    """
    try:
        return f"sha256:{hashlib.sha256(marshal(config)).hexdigest()}"
    except InputError as error:
        raise InputError(f"the configuration cannot be digested: {error}") from None


def check_resumable(
    envelope: Envelope, *, provider: str, model: str, config_digest: str, now: datetime | str | None = None
) -> None:
    """Raise `CannotResume` unless the runtime described here may take the conversation up."""
    if envelope.version != VERSION:
        raise _drift(f"the envelope has version {envelope.version}, and only {VERSION} can resume", "version_changed")
    if envelope.provider != provider:
        raise _drift(f"it was parked with the provider {envelope.provider!r}, not {provider!r}", "provider_changed")
    if envelope.model != model:
        raise _drift(f"it was parked with the model {envelope.model!r}, not {model!r}", "model_changed")
    if not envelope.config_digest or not config_digest:
        side = "this runtime" if envelope.config_digest else "the envelope"
        raise _drift(f"{side} has no config digest, so a change cannot be ruled out", "digest_missing")
    if envelope.config_digest != config_digest:
        raise _drift(f"it was parked with the config {envelope.config_digest}, not {config_digest}", "config_changed")
    if envelope.remaining_turns <= 0:
        raise CannotResume("the conversation has no turns left", "budget_spent")
    if envelope.deadline and (time.time_ns() if now is None else time_ns(now)) > time_ns(envelope.deadline):
        raise CannotResume(f"the conversation's deadline, {envelope.deadline}, has passed", "deadline_passed")


def _drift(cause: str, code: str) -> Drift:
    return Drift(f"{cause}; start the conversation afresh", code)
