"""Putting an application's names into run ids."""

import hmac
from functools import lru_cache
from urllib.parse import quote, unquote

from moorlog.errors import InputError
from moorlog.evidence.fields import check_id
from moorlog.evidence.keyed_names import check_secret
from moorlog.evidence.models import ID_PREFIX
from moorlog.runtime.adapter.changes import Branch, ConversationId

# The longest that a prefix, thread, namespace or checkpoint id may be in a run id.
MAX_PART = 240


def check_naming(prefix: str, secret: bytes | None) -> None:
    """Raise `InputError` if the prefix cannot start a run id, or the secret is too short."""
    check_id(prefix, "the prefix", MAX_PART)
    if not prefix.endswith("/") or "@" in prefix or prefix.startswith(ID_PREFIX):
        raise InputError(f"the prefix must end with '/', hold no '@' and not start with {ID_PREFIX!r}")
    if secret is not None:
        check_secret(secret)


def escape(text: str) -> str:
    """Percent-encode `text`, so that it holds none of the characters that divide a run id."""
    return quote(text, safe=":|", errors="surrogatepass")


def unescape(text: str) -> str:
    """Undo `escape`."""
    return unquote(text, errors="surrogatepass")


@lru_cache(maxsize=1024)
def escaped_or_hashed(text: str, secret: bytes | None) -> str:
    """Return `text` as part of a run id: escaped or, with a secret or if it is long, as a keyed hash."""
    escaped = escape(text)
    if secret is None and len(escaped) <= MAX_PART:
        return escaped
    # An escaped name never holds a "#", so it cannot be taken for a hashed one.
    keyed_hash = hmac.digest(secret or b"", escaped.encode(), "sha256")
    return "#" + keyed_hash[:20].hex()


class ConversationNames:
    """Names conversations for the log. With a `secret`, their ids appear there only as keyed hashes.

    A conversation's *group* is `<prefix><id>@`, and a branch's adds `<name>/`. Each step has the checkpoint id
    `<group><step id>`, and a run is named after its first step.
    """

    def __init__(self, prefix: str, secret: bytes | None = None) -> None:
        check_naming(prefix, secret)
        self.prefix = prefix
        self.secret = secret

    def group(self, conversation_id: ConversationId) -> str:
        """Return a conversation's group. Raises `InputError` unless its id is a string."""
        if isinstance(conversation_id, Branch):
            return (
                f"{self.group(conversation_id.conversation_id)}{escaped_or_hashed(conversation_id.name, self.secret)}/"
            )
        if not isinstance(conversation_id, str):
            raise InputError(f"a conversation's id is a string, not {type(conversation_id).__name__}")
        return f"{self.prefix}{escaped_or_hashed(conversation_id, self.secret)}@"
