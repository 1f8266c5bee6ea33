"""Anchoring the sessions of the OpenAI Agents SDK. Give the runner an `AnchoredSession`."""

# `session` is what the runner calls. `store` translates each read and write for the adapter kit, `events` words the
# records, and `stores` has audit and backfill.

from importlib.util import find_spec

from moorlog.errors import missing_extra

if not (find_spec("agents") and find_spec("agents.memory")):
    raise missing_extra("openai-agents")

from moorlog.runtime.adapter import omitting
from moorlog.runtime.openai_agents.session import AnchoredSession
from moorlog.runtime.openai_agents.stores import audit, backfill, whole_store

__all__ = ["AnchoredSession", "audit", "backfill", "omitting", "whole_store"]
