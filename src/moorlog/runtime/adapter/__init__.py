"""The kit for adapters: all that a framework needs if it keeps its conversations in a store.

An adapter wraps the framework's store, and only translates. It says what each read found, as a `Stored`, and what each
write is about to do, as a `Change`. `Conversations` does the rest: the crash journal, the check on load, races between
machines, records, forks and deletion. For example::

    conversations = Conversations(log, prefix="my-framework/")

    async def get(chat_id):
        async def read(last):
            messages = await store.get(chat_id, last)
            return Stored(messages, [json_bytes(message) for message in messages])

        return (await conversations.aload(chat_id, read)).result

    async def add(chat_id, message):
        event = {"type": "message", "role": message["role"], "content": message["text"]}
        async with conversations.awriting(chat_id, Change(add=[json_bytes(message)], events=[event])):
            await store.add(chat_id, message)

`audit` and `backfill` take the same `Stored`. See docs/agents/adapters.md. tests/runtime/adapter/conformance.py
is the suite that every adapter passes.
"""

# `anchored_states` is apart from the kit, and serves the state formats.

from moorlog.runtime.adapter.auditing import ConversationProblem, ConversationReport
from moorlog.runtime.adapter.changes import (
    Branch,
    Change,
    ConversationId,
    Fork,
    Stored,
    json_bytes,
    packed_bytes,
    shared_length,
)
from moorlog.runtime.adapter.conversations import Conversations
from moorlog.runtime.adapter.events import Event, Redact, omitting, parse_json, present
from moorlog.runtime.adapter.stores import WholeStore, audit, backfill

__all__ = [
    "Branch",
    "Change",
    "ConversationId",
    "ConversationProblem",
    "ConversationReport",
    "Conversations",
    "Event",
    "Fork",
    "Redact",
    "Stored",
    "WholeStore",
    "audit",
    "backfill",
    "json_bytes",
    "omitting",
    "packed_bytes",
    "parse_json",
    "present",
    "shared_length",
]
