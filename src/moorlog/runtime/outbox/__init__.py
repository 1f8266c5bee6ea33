"""Anchoring without waiting for the log. Start with `Outbox`."""

# `outbox` is what users call, with its twin in `aio`, and `queue_writer` is what runs and frameworks' adapters call.
# Both keep their entries in `queue`, from which `sender` delivers them.

from moorlog.runtime.outbox.aio import AsyncOutbox, AsyncQueuedRun
from moorlog.runtime.outbox.outbox import Outbox
from moorlog.runtime.outbox.queue import Backlog, Refusal
from moorlog.runtime.outbox.queued_run import QueuedRun

__all__ = ["AsyncOutbox", "AsyncQueuedRun", "Backlog", "Outbox", "QueuedRun", "Refusal"]
