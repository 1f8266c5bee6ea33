"""Moving ended spans from memory into the outbox, off the agent's thread."""

import threading
import time
from collections import deque
from queue import SimpleQueue

from moorlog.errors import Unavailable
from moorlog.runtime.otel.gaps import logger
from moorlog.runtime.otel.steps import Step, StepMaker, WaitingSpan
from moorlog.runtime.outbox import Outbox
from moorlog.text import counted

MAX_WAITING_SPANS = 10_000
# How many groups may wait for the mark that says that they lost spans. Further losses are only counted.
MAX_OVERFLOWED_GROUPS = 100_000
_BATCH = 100
_RETRY_SECONDS = 0.5


class SpanWriter:
    """Queues the steps of spans in an outbox. What the outbox cannot take stays in memory, and is tried again."""

    def __init__(self, outbox: Outbox, maker: StepMaker) -> None:
        self._writer = outbox.queue_writer()
        self._maker = maker
        self._spans: deque[WaitingSpan] = deque()
        self._overflowed_groups: set[str] = set()
        self._unmarked_losses = 0
        self._steps: list[Step] = []
        self._lock = threading.Lock()
        # False ends the thread.
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        threading.Thread(target=self._write_until_stopped, name="moorlog-otel", daemon=True).start()

    def add(self, waiting: WaitingSpan) -> None:
        """Have a span written soon. This takes no lock, since a finalizer can end a span at any point of any thread."""
        if len(self._spans) < MAX_WAITING_SPANS:
            self._spans.append(waiting)
        elif len(self._overflowed_groups) < MAX_OVERFLOWED_GROUPS:
            self._overflowed_groups.add(waiting.group)
        elif waiting.group not in self._overflowed_groups:
            self._unmarked_losses += 1
        if self._wakes.empty():
            self._wakes.put(True)

    def write_waiting(self, *, even_if_full: bool = False) -> None:
        """Return once the spans that were added before the call are durable. If this raises, none is lost."""
        with self._lock:
            spans_left = len(self._spans)
            self._commit(even_if_full)
            while spans_left > 0:
                count = min(spans_left, _BATCH)
                for _ in range(count):
                    self._steps += self._maker.steps_of(self._spans.popleft())
                spans_left -= count
                self._commit(even_if_full)
            for _ in range(len(self._overflowed_groups)):
                self._steps.append(self._maker.overflow_step(self._overflowed_groups.pop()))
                if len(self._steps) >= _BATCH:
                    self._commit(even_if_full)
            self._commit(even_if_full)
            lost = self._unmarked_losses
            if lost:
                self._unmarked_losses -= lost
                logger.error("too many conversations overflowed, so no mark tells of %s", counted(lost, "lost span"))

    def stop(self) -> None:
        """Write all that waits, past the outbox's limit if need be, and end the thread."""
        self._wakes.put(False)
        self.write_waiting(even_if_full=True)

    def _commit(self, even_if_full: bool) -> None:
        if not self._steps:
            return
        with self._writer.write() as txn:
            if not even_if_full:
                self._writer.check_room(txn)
            for step in self._steps:
                self._writer.append(txn, step.run_id, step.digest, trace_id=step.trace_id, kept=step.kept)
        self._steps = []

    def _write_until_stopped(self) -> None:
        is_failing = False
        while self._wakes.get():
            try:
                self.write_waiting()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    logger.warning("spans wait in memory: %s", error, exc_info=not isinstance(error, Unavailable))
                is_failing = True
                time.sleep(_RETRY_SECONDS)
                self._wakes.put(True)
