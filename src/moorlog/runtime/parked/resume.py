"""Whether a parked conversation may go on here and now."""

import hashlib
import time
from datetime import datetime

from moorlog.errors import InputError, Refused
from moorlog.evidence.formats.parked.envelope import VERSION, Envelope
from moorlog.evidence.formats.parked.gojson import marshal, time_ns


class CannotResume(Refused):
    """A parked conversation must not be resumed. `code` says why."""


class Drift(CannotResume):
    """This runtime is not the one that parked the conversation. Start the conversation afresh."""


def config_digest(config: object) -> str:
    """Return the SHA-256 of a configuration as Go marshals it, so that runtimes in both languages agree.

    A dict's keys are sorted, a dataclass or Struct keeps its field order, and bytes are taken as JSON text.
    """
    try:
        data = marshal(config)
    except InputError as error:
        raise InputError(f"the configuration cannot be digested: {error}") from error
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def check_resumable(
    envelope: Envelope, *, provider: str, model: str, config_digest: str, now: datetime | str | None = None
) -> None:
    """Raise `CannotResume` unless the runtime described here may resume the conversation.

    `now` is the time to compare its deadline with, and by default the present.
    """
    if envelope.version != VERSION:
        raise _drift(f"the envelope has version {envelope.version}, and only {VERSION} can resume", "version_changed")
    if envelope.provider != provider:
        raise _drift(f"it was parked with the provider {envelope.provider!r}, not {provider!r}", "provider_changed")
    if envelope.model != model:
        raise _drift(f"it was parked with the model {envelope.model!r}, not {model!r}", "model_changed")
    if not envelope.config_digest:
        raise _drift("the envelope has no config digest, so a change cannot be ruled out", "digest_missing")
    if not config_digest:
        raise _drift("this runtime has no config digest, so a change cannot be ruled out", "digest_missing")
    if envelope.config_digest != config_digest:
        raise _drift(f"it was parked with the config {envelope.config_digest}, not {config_digest}", "config_changed")
    if envelope.remaining_turns <= 0:
        raise CannotResume("the conversation has no turns left", "budget_spent")
    if envelope.deadline:
        now_ns = time.time_ns() if now is None else time_ns(now)
        if now_ns > time_ns(envelope.deadline):
            raise CannotResume(f"the conversation's deadline, {envelope.deadline}, has passed", "deadline_passed")


def _drift(cause: str, code: str) -> Drift:
    return Drift(f"{cause}; start the conversation afresh", code)
