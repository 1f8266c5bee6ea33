"""What `moorlog audit` demands of a head, beyond its entries, and what it says of one."""

from moorlog.errors import VerificationError
from moorlog.text import counted
from moorlog.tlog.head import Head
from moorlog.verify.trust import Trust


def missing_auditors(head: Head, trust: Trust) -> list[str]:
    """Return the names of the trust file's auditors that have not cosigned the head."""
    return [key.name for key in trust.auditors if key in head.log_keys or not head.cosigned_at(key)]


def meets(head: Head, trust: Trust) -> bool:
    """Return whether the quorum has cosigned the head or, if there is no quorum, every auditor has.

    An auditor outside a quorum may lag, as for a receipt, and the audit itself does the replay that it would vouch for.
    """
    if trust.policy.quorum is not None:
        return head.witnessed()
    return not missing_auditors(head, trust)


def unmet_error(head: Head, trust: Trust) -> VerificationError:
    """Return the error for a log that shows no head which `meets` the trust file."""
    if trust.policy.quorum is not None:
        lacking = "the trust file's quorum"
        code = "no_quorum"
    else:
        lacking = ", ".join(missing_auditors(head, trust))
        code = "claim_missing"
    return VerificationError(
        f"the log shows no head that {lacking} has cosigned, so others may be shown another log; "
        "try again once it is witnessed, and check that the trust file is the current one",
        code,
    )


def summary(head: Head, trust: Trust | None, later_entries: int, replayed: int, uncompared_size: int | None) -> str:
    """Return the line for a clean audit up to `head`, with every limit of what was checked."""
    has_auditors = trust is not None and bool(trust.auditors)
    amount = "the first" if later_entries else "all"
    subject = f"{amount} {head.size} entries of {head.origin}"
    if not head.witnessed() and not has_auditors:
        subject += ", under an unwitnessed head that others may not be shown,"
    parts = [f"ok: {subject} obey the rules"]
    if later_entries:
        parts.append(f"the {counted(later_entries, 'entry')} after them passed too, but under an unwitnessed head")
    if trust is not None and (lagging := missing_auditors(head, trust)):
        parts.append(f"{', '.join(lagging)} has not cosigned this head")
    if uncompared_size is not None:
        parts.append(f"they could not be compared with the {uncompared_size} that this machine has seen")
    parts.append(f"{replayed} replayed now")
    return "; ".join(parts)
