"""The log's side of an owner's list of witnesses: checking who signed it, and putting it into the policy."""

from moorlog.errors import InputError, Refused
from moorlog.evidence.grants import GrantView
from moorlog.protocol.joining import WitnessList, witness_list_text
from moorlog.tlog.policy import Policy


def check_signed_by_owner(sent: WitnessList, grants: GrantView) -> None:
    """Raise `Refused` unless a name that now holds OWNER has signed the list, for this log."""
    rights = grants.rights(sent.owner)
    text = witness_list_text(grants.origin, sent.nonce, sent.policy)
    if rights is None or not rights.allows("OWNER") or not rights.key.verifies(text, sent.signature):
        raise Refused("the list of witnesses is not signed by a key that holds OWNER on this log", "unauthorized")


def with_witnesses(policy: Policy, wanted: Policy) -> Policy:
    """Return the policy with the witnesses, the groups and the quorum of `wanted`. Raises `InputError` on a clash.

    The log's own lines stay. So does every witness and its URL, unless `wanted` has a new one, because a witness that
    the log still asks can show that its store has gone back. A witness that the operator has listed already keeps the
    operator's name for it, which its rate and its metrics go by.
    """
    if wanted.logs:
        raise InputError("a list of witnesses has no `log` line")
    witnesses = dict(policy.witnesses)
    names_by_key = {witness.key: name for name, witness in witnesses.items()}
    # What the log's policy calls each witness and group of `wanted`.
    local_names = {name: name for name in wanted.groups}
    for name, witness in wanted.witnesses.items():
        if witnesses.get(name, witness).key != witness.key:
            raise InputError(f"the log's policy has another key for the witness {name!r}; ask its operator why")
        local_name = names_by_key.get(witness.key, name)
        local_names[name] = local_name
        if witness.url or local_name not in witnesses:
            witnesses[local_name] = witness

    replaced = (["witness"], ["group"], ["quorum"])
    lines = [line for line in policy.text.removesuffix("\n").split("\n") if line.split()[:1] not in replaced]
    for name, witness in witnesses.items():
        lines.append(f"witness {name} {witness.key} {witness.url or ''}".rstrip())
    for name, group in wanted.groups.items():
        members = " ".join(local_names[member] for member in group.members)
        lines.append(f"group {name} {group.threshold} {members}")
    quorum = local_names[wanted.quorum] if wanted.quorum else "none"
    lines.append(f"quorum {quorum}")
    return Policy("".join(f"{line}\n" for line in lines))
