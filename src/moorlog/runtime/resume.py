"""Deciding whether a state is a run's latest."""

from collections.abc import Callable
from itertools import takewhile

from moorlog.errors import NotLatest, VerificationError
from moorlog.evidence.digest import SALTED, Digest, State, check_state, digests_of, is_checkable
from moorlog.evidence.entry import Entry
from moorlog.verify.history import History


def check_latest(tip: Entry, state: State, salt: bytes | None, whole: Callable[[], History]) -> None:
    """Raise unless the tip anchors `state`. The whole history is fetched only to say what else the state is."""
    try:
        return check_state(tip.checkpoint, state, salt)
    except VerificationError as error:
        if error.code != "state_mismatch":
            raise

    history, latest = whole(), tip.checkpoint.evidence
    line = (logged.entry for logged in [*history.ancestry, *history.checkpoints])
    digests: dict[tuple[str, str | None], list[str]] = {}
    for entry in reversed([*takewhile(lambda it: it.id != tip.id, line)]):
        evidence = entry.checkpoint.evidence
        kind = (evidence.state_digest.partition(":")[0], entry.checkpoint.state_format or None)
        if not is_checkable(evidence.state_digest):
            continue
        if kind not in digests:
            digests[kind] = (
                [state.value.lower()] if isinstance(state, Digest) else digests_of(state, kind[0], salt, kind[1])
            )
        if evidence.state_digest.lower() in digests[kind]:
            raise NotLatest(
                f"the state is that of {evidence.checkpoint_id!r}, and the run has moved on to "
                f"{latest.checkpoint_id!r}; load that one, or fork",
                "older",
                evidence.checkpoint_id,
            )
    salted = ", or its salt is another" if latest.state_digest.startswith(SALTED) else ""
    raise NotLatest(
        f"the state is none that run {history.run_id!r} anchored, so it was altered or never anchored{salted}"
    )
