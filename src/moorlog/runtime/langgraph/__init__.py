"""Anchoring LangGraph's checkpoints. Give a graph an `AnchoredSaver` as its checkpointer."""

# `saver` is what LangGraph calls. It stores through `save`, loads through `load`, and deletes through `maintenance`.
# All three rest on `index.reconciler`, whose docstring explains how a crash is survived.
#
# Each package uses only those before it:
#
#    checkpoints    what savers store, and its digests
#    logged         what the log's entries say of a thread
#    recording      what each step did, if there is a record store
#    index          what an outbox knows of each thread
#    audit          whole stores, for `moorlog langgraph audit` and `backfill`
#
# A thread is a tree whose checkpoints change after they are stored, and the kit's conversation is a list. So this takes
# from `runtime.adapter` its names, events and ways of asking the log, but has its own journal and index.

from importlib.util import find_spec

from moorlog.errors import missing_extra

if not (find_spec("langgraph") and find_spec("langgraph.checkpoint")):
    raise missing_extra("langgraph")

from moorlog.runtime.adapter.events import omitting
from moorlog.runtime.langgraph.saver import AnchoredSaver

__all__ = ["AnchoredSaver", "omitting"]
