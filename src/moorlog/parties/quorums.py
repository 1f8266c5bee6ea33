"""Describing and comparing the quorums of policies, which may have different names for one witness."""

from collections.abc import Collection, Hashable

from moorlog.tlog.keys import PublicKey
from moorlog.tlog.policy import Policy


def quorum_in_words(policy: Policy) -> str:
    """Return whose cosignatures a policy demands, such as `2 of (a, b, c)`. It may list witnesses that it does not."""
    if policy.quorum is None:
        return "none"
    words = {name: witness.key.name for name, witness in policy.witnesses.items()}
    # A group's members are defined before it, and belong to no other group.
    for name, group in policy.groups.items():
        if policy.quorum in words:
            break
        members = ", ".join(words.pop(member) for member in group.members)
        words[name] = f"{group.threshold} of ({members})"
    return words[policy.quorum]


def is_same_quorum(one: Policy, other: Policy) -> bool:
    """Return whether two policies demand the same keys in the same groups."""
    return _shape(one) == _shape(other)


def _shape(policy: Policy) -> Hashable:
    shapes: dict[str, Hashable] = {name: witness.key for name, witness in policy.witnesses.items()}
    for name, group in policy.groups.items():
        shapes[name] = (group.threshold, frozenset(shapes[member] for member in group.members))
    return None if policy.quorum is None else shapes[policy.quorum]


def is_met_by_any(policy: Policy, count: int, keys: Collection[PublicKey]) -> bool:
    """Return whether the policy's quorum is met whichever `count` of these keys cosign."""
    if policy.quorum is None:
        return True
    # For each name, how few of the keys must be silent for it to fail. A name is in only one group, so these add up.
    silent = {name: int(witness.key in keys) for name, witness in policy.witnesses.items()}
    for name, group in policy.groups.items():
        easiest_first = sorted(silent[member] for member in group.members)
        silent[name] = sum(easiest_first[: len(group.members) - group.threshold + 1])
    return silent[policy.quorum] > len(keys) - count
