"""The claims that every type of proof file establishes in the same way.

Each `claim_` function records its claim in the verdict, as established or as not checked. It raises
`VerificationError` if the policy or the caller demands the claim and it does not hold.
"""

import math
from collections.abc import Iterable

from moorlog.errors import VerificationError, WrongPolicy
from moorlog.evidence.digest import salt_of, uncheckable
from moorlog.evidence.entry import Entry, LoggedEntry
from moorlog.evidence.formats.names import REMOVED_FORMAT
from moorlog.evidence.models import Checkpoint
from moorlog.text import iso_time
from moorlog.tlog.head import Head
from moorlog.tlog.keys import PublicKey
from moorlog.tlog.policy import Policy
from moorlog.verify.demands import Demands
from moorlog.verify.state_causes import check_state_with_cause
from moorlog.verify.verdict import Bound, Verdict


def open_head(note: bytes, policy: Policy) -> Head:
    """Return the verified head of a moorlog log of the policy, or raise `VerificationError`."""
    head = Head(note, policy)
    if head.state.extensions:
        raise VerificationError("the head has extension lines, which a moorlog head never has")
    return head


def quorum_time(head: Head, now: float | None = None, latest: bool = False) -> Bound | None:
    """Return the earliest time by which a quorum had cosigned a head, or None if no quorum dated it.

    With `latest`, return the latest time from which a whole quorum cosigned. Either bound holds if any one witness
    of that quorum is honest.
    """
    if not head.policy.quorum:
        return None
    # A cosignature dated 0 states no time.
    times = {name: time for name, time in head.witnesses(now=now).items() if time != 0}
    counted: list[str] = []
    for name in sorted(times, key=lambda name: times[name], reverse=latest):
        counted.append(name)
        if head.policy.quorum_met(counted):
            source = f"cosigned by {', '.join(counted)}"
            if latest:
                return Bound(times[name], source)
            # A cosignature's time is rounded down, so the bound is the end of its second.
            return Bound(times[name] + 1, source)
    return None


def as_of_time(head: Head, demands: Demands) -> int | None:
    """Return a file's "as of": the earlier of its auditors' oldest time and the latest that a whole quorum reached.

    Return None if nobody dated the head, or if the policy has a quorum and that did not.
    Raise `VerificationError` if a pinned auditor has not cosigned the head.
    """
    times = [_audit_time(head, auditor, demands) for auditor in demands.auditors]
    if head.policy.quorum is not None:
        reached = quorum_time(head, demands.now, latest=True)
        if reached is None:
            return None
        times.append(reached.seconds)
    return min(times, default=None)


def claim_head(verdict: Verdict, head: Head, demands: Demands) -> None:
    """Record who stands behind the head, and as of when: `witnessed`, `audited` and `file_as_of`."""
    claim_witnessed(verdict, head, demands)
    claim_audited(verdict, head, demands)
    verdict.file_as_of = as_of_time(head, demands)
    if demands.as_of is None:
        return
    if verdict.file_as_of is None:
        raise WrongPolicy("--as-of cannot be checked: only a quorum or an auditor dates a head, and none dated this")
    if verdict.file_as_of < demands.as_of:
        raise VerificationError(
            f"it shows the log as of {iso_time(verdict.file_as_of)}, which is before {iso_time(demands.as_of)}; "
            "get a new proof",
            "stale",
        )


def record_status(verdict: Verdict, last: Checkpoint) -> None:
    """Record how a checkpoint leaves its run."""
    verdict.status = last.status or None
    verdict.deleted = is_deletion(last)


def is_deletion(body: Checkpoint) -> bool:
    """Return whether a checkpoint closes its run because the thread was deleted, whatever status it gives."""
    return bool(body.status) and body.state_format == REMOVED_FORMAT


def name_subject(verdict: Verdict, logged: LoggedEntry) -> None:
    """Record which entry the verdict is about."""
    verdict.index = logged.index
    verdict.entry_id = logged.entry.id
    verdict.entry_kind = logged.entry.kind
    verdict.writer = logged.entry.writer
    body = logged.entry.body
    if isinstance(body, Checkpoint):
        verdict.run_id = body.evidence.parent_run_id
        verdict.checkpoint_id = body.evidence.checkpoint_id
        verdict.sequence = body.sequence
        record_status(verdict, body)


def claim_witnessed(verdict: Verdict, head: Head, demands: Demands) -> None:
    """`witnessed`: the policy's quorum cosigned the head (C2SP tlog-cosignature), within the maximum age."""
    verdict.witnesses = head.witnesses(demands.max_age, demands.now)
    names = ", ".join(verdict.witnesses)
    if head.witnessed(demands.max_age, demands.now):
        verdict.established["witnessed"] = f"cosigned by {names}, which meets the quorum"
        return

    if head.policy.quorum is None:
        if demands.max_age is not None and not demands.auditors:
            raise WrongPolicy("the maximum age cannot be checked: only a quorum or an auditor dates a head")
        verdict.not_checked["witnessed"] = "the policy asks for no witnesses"
        return

    witnessed_at_any_age = head.witnessed(None, demands.now)
    if witnessed_at_any_age:
        raise VerificationError(
            "the quorum's cosignatures are older than the maximum age; get a new proof, "
            "and if this is a new one, check the witnesses' clocks and this machine's",
            "stale",
        )
    strangers = _unknown_cosigners(head, demands)
    if strangers:
        raise WrongPolicy(
            f"the head does not meet the quorum {head.policy.quorum!r}, and is cosigned by keys that the policy "
            f"does not have, such as {strangers[0][:80]!r}; check that the policy lists this log's present witnesses",
            "no_quorum",
        )
    ahead = [name for name in head.witnesses(None, math.inf) if name not in head.witnesses(None, demands.now)]
    if ahead:
        raise VerificationError(
            f"the head does not meet the quorum {head.policy.quorum!r}, and the cosignatures by {', '.join(ahead)} "
            "are dated in the future; check those witnesses' clocks and this machine's",
            "no_quorum",
        )
    command = {"receipt": "prove", "case": "case"}.get(verdict.kind, "history")
    raise VerificationError(
        f"the head does not meet the quorum {head.policy.quorum!r}: its valid cosignatures, none dated in the "
        f"future, are by {names or 'nobody'}; `moorlog {command}` gets a witnessed one",
        "no_quorum",
    )


def _unknown_cosigners(head: Head, demands: Demands) -> list[str]:
    """Return the names on the head's lines that are neither the log's, a witness's nor a pinned auditor's."""
    known_keys = [*(witness.key for witness in head.policy.witnesses.values()), *demands.auditors]
    cosignatures = [line for line in head.signatures if line.name != head.origin]
    return [line.name for line in cosignatures if not any(line.names(key) for key in known_keys)]


def claim_audited(verdict: Verdict, head: Head, demands: Demands) -> None:
    """`audited`: every pinned auditor cosigned the head."""
    if not demands.auditors:
        verdict.not_checked["audited"] = "no auditor is pinned (--auditor)"
        return
    oldest = min(_audit_time(head, auditor, demands) for auditor in demands.auditors)
    names = ", ".join(auditor.name for auditor in demands.auditors)
    if demands.vouched_auditors:
        vouched = ", ".join(auditor.name for auditor in demands.vouched_auditors)
        detail = f"{names} cosigned this head at {iso_time(oldest)}; you vouch that {vouched} replays the log first"
    else:
        detail = f"{names} replayed the log up to this head, at {iso_time(oldest)}"
    verdict.established["audited"] = detail


def is_audited(head: Head, demands: Demands) -> bool:
    """Return whether every pinned auditor cosigned the head, as recently as the caller demands.

    Raise `VerificationError` if a line that names one of them is invalid.
    """
    earliest_allowed = demands.as_of or 0
    if demands.max_age is not None:
        earliest_allowed = max(earliest_allowed, demands.now - demands.max_age)
    times = [head.cosigned_at(auditor, demands.now) for auditor in demands.auditors]
    return all(time and time >= earliest_allowed for time in times)


def _audit_time(head: Head, auditor: PublicKey, demands: Demands) -> int:
    """Return when an auditor cosigned the head. Raise `VerificationError` if it did not, or too long ago."""
    cosigned_at = None
    # A log is not its own auditor.
    if auditor not in head.log_keys:
        cosigned_at = head.cosigned_at(auditor, demands.now)
    if not cosigned_at:
        raise VerificationError(
            f"the auditor {auditor.label!r} has not cosigned this head: it had not caught up, or it refused; "
            "get the proof again, or replay the log with `moorlog audit`",
            "claim_missing",
        )
    if demands.max_age is not None and cosigned_at < demands.now - demands.max_age:
        raise VerificationError(f"the auditor cosigned at {iso_time(cosigned_at)}, past the maximum age", "stale")
    return cosigned_at


def check_owner(genesis: Entry, demands: Demands) -> None:
    """Raise `VerificationError` if an owner is pinned, and did not sign the log's first entry."""
    if demands.owner is not None and not genesis.is_signed_by(demands.owner):
        raise VerificationError(
            f"`signed` fails: the log's first entry is not signed by the pinned owner {demands.owner.label!r}",
            "claim_missing",
        )


def claim_signed(verdict: Verdict, entries: Iterable[LoggedEntry], demands: Demands) -> None:
    """`signed`: one of the pinned signers signed each of the entries."""
    used_keys = {}
    for logged in entries:
        key = _pinned_signer_of(logged, demands)
        used_keys[key.id] = key
    labels = ", ".join(key.label for key in used_keys.values())
    verdict.established["signed"] = f"by the pinned key {labels}"


def claim_signed_under_grants(verdict: Verdict, writers: str, owner: PublicKey) -> None:
    """`signed`: these writers signed, by grants that start at the pinned owner. Record `audited` before this."""
    detail = f"by {writers}, under grants from {owner.label}"
    if "audited" not in verdict.established:
        detail += "; that no revocation is hidden is the operator's word"
    verdict.established["signed"] = detail


def _pinned_signer_of(logged: LoggedEntry, demands: Demands) -> PublicKey:
    """Return the pinned key that signed an entry, or raise `VerificationError`."""
    for key in demands.signers:
        if logged.entry.is_signed_by(key):
            return key
    raise VerificationError(
        f"entry {logged.index}, which names {logged.entry.writer!r} as its writer, is not signed by a pinned key",
        "claim_missing",
    )


def claim_state(verdict: Verdict, entry: Entry, demands: Demands, others: Iterable[LoggedEntry] = ()) -> None:
    """`state`: the given state has the digest that the entry anchors. `others` are the file's checkpoints."""
    if demands.state is None:
        verdict.not_checked["state"] = "no state is given (--state)"
        return
    if not isinstance(entry.body, Checkpoint):
        raise uncheckable(f"this {entry.kind} entry anchors no state", "no_digest")
    salt = salt_of(entry.body, demands.salt)
    check_state_with_cause(entry.body, demands.state, salt, [logged.entry.checkpoint for logged in others])
    evidence = entry.body.evidence
    verdict.established["state"] = f"has the digest of {evidence.checkpoint_id}, {evidence.state_digest}"
