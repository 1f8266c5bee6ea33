"""Keyed names: run ids that say nothing to a reader of the log who lacks the secret."""

import hmac
import re

from moorlog.errors import InputError
from moorlog.evidence.digest import MIN_SALT_BYTES
from moorlog.evidence.fields import check_id

_LEVEL = re.compile("[^/@]+")
_HASH_BYTES = 20
# It keeps these hashes apart from those of LangGraph threads under the same secret.
_CONTEXT = b"moorlog/name/v1\n"


def check_secret(secret: bytes) -> None:
    """Raise `InputError` unless `secret` is bytes, and long enough to hide names."""
    if not isinstance(secret, bytes) or len(secret) < MIN_SALT_BYTES:
        raise InputError(f"the secret must be at least {MIN_SALT_BYTES} random bytes")


def keyed_name(name: str, secret: bytes) -> str:
    """Return a run's id or a group with each of its levels replaced by a keyed hash.

    `/` and `@` stay, so the runs of a group are still in one group. Each hash covers the levels before it too, so
    nobody can tell that two groups have a level in common.
    Raises `InputError` if the secret is too short, or the result is too long for an id.
    """
    check_id(name, "a name")
    check_secret(secret)

    def hashed(level: re.Match[str]) -> str:
        digest = hmac.digest(secret, _CONTEXT + name[: level.end()].encode(), "sha256")
        return "#" + digest[:_HASH_BYTES].hex()

    keyed = _LEVEL.sub(hashed, name)
    check_id(keyed, "a keyed name, in which each level takes 42 bytes,")
    return keyed
