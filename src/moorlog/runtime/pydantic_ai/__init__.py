"""Anchoring the conversation stores of Pydantic AI. Wrap one in an `AnchoredConversationStore`."""

# `store` is what an application calls. `operation` translates each read and write for the adapter kit, `content` says
# what is anchored, `events` words the records, and `stores` has audit and backfill.

from importlib.util import find_spec

from moorlog.errors import missing_extra

if not (find_spec("pydantic_ai") and find_spec("pydantic_ai.conversation_store")):
    raise missing_extra("pydantic-ai")

from moorlog.runtime.adapter import omitting
from moorlog.runtime.pydantic_ai.store import AnchoredConversationStore
from moorlog.runtime.pydantic_ai.stores import audit, backfill, whole_store

__all__ = ["AnchoredConversationStore", "audit", "backfill", "omitting", "whole_store"]
