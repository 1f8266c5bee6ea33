"""The span processor."""

import atexit
import os
import threading
from contextlib import suppress
from multiprocessing.util import Finalize

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider

from moorlog.errors import InputError, MoorlogError, Unavailable
from moorlog.runtime.adapter.events import Redact
from moorlog.runtime.adapter.names import check_naming, escaped_or_hashed
from moorlog.runtime.otel.gaps import Gap, Warnings, logger
from moorlog.runtime.otel.sampling import RecordUnsampled, can_drop_spans
from moorlog.runtime.otel.scopes import CONVERSATION_KEY, Scope
from moorlog.runtime.otel.spans import Operation, operation_of
from moorlog.runtime.otel.steps import StepMaker, WaitingSpan
from moorlog.runtime.otel.writer import SpanWriter
from moorlog.runtime.outbox.aio import LogOrOutbox, outbox_of
from moorlog.runtime.records.steps import no_record_store

# Past this many, the oldest is taken never to end.
MAX_OPEN_SPANS = 100_000
# A worker of `multiprocessing` runs finalizers from the highest priority down, and the outbox's has 0.
_BEFORE_THE_OUTBOX = 1


class SpanRecorder(SpanProcessor):
    """Records a tracer provider's GenAI spans, each conversation as one group. It checks nothing on load.

    It adds itself to `provider`. By default that is the global one, which it sets up if nothing has. With a `secret`,
    the log has conversations' ids only as keyed hashes. `redact` keeps fields out of records.

    Raises `InputError` if the log has no record store, the provider is not the SDK's, or the prefix or the secret is
    unusable. Later calls neither raise nor wait for a disk or the log, except that `force_flush` and `shutdown` wait.

    Attributes:
        outbox: The `Outbox` in which its entries wait.
    """

    def __init__(
        self,
        log: LogOrOutbox,
        provider: TracerProvider | None = None,
        *,
        prefix: str = "otel/",
        secret: bytes | None = None,
        redact: Redact | None = None,
    ) -> None:
        check_naming(prefix, secret)
        self.outbox = outbox_of(log)
        if self.outbox.log.records is None:
            raise no_record_store("recording spans")
        provider = _checked_provider(provider)
        self._prefix = prefix
        self._secret = secret
        self._pid = os.getpid()
        self._is_shut_down = False
        # A second caller of `shutdown` waits for the first, since it may be about to close the outbox.
        self._shutdown_lock = threading.RLock()
        self._has_warned_of_ignoring = False
        self._open_scopes: dict[int, Scope] = {}

        warnings = Warnings()
        self._standing_gaps: frozenset[Gap] = frozenset()
        if can_drop_spans(provider.sampler):
            self._standing_gaps = frozenset({Gap.SAMPLED})
            # This cannot wait for a span, since there may never be one.
            warnings.give(Gap.SAMPLED)
        # The SDK has no public way to ask for the limits.
        limits = provider._span_limits  # noqa: SLF001
        self._writer = SpanWriter(self.outbox, StepMaker(limits, warnings, redact))

        # However the outbox comes to be closed, it calls `queue_pending` first.
        self.outbox.queue_writer().attach(lambda _: self)
        atexit.register(self.shutdown)
        self._finalizer = Finalize(None, self.shutdown, exitpriority=_BEFORE_THE_OUTBOX)
        provider.add_span_processor(self)

    def group(self, conversation_id: str) -> str:
        """Return a conversation's group, as `log.case` and `moorlog.forget` take it."""
        return f"{self._prefix}{escaped_or_hashed(str(conversation_id), self._secret)}/"

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Wait until the log has every span that has ended. Returns False if that is not sure by then."""
        if self.outbox.closed or self._pid != os.getpid():
            return False
        try:
            self._writer.write_waiting(even_if_full=True)
            self.outbox.flush(timeout_millis / 1000, prefix=self._prefix)
        except (MoorlogError, OSError) as error:
            logger.warning("not every span is logged yet: %s", error)
            return False
        return True

    def shutdown(self) -> None:
        """Make every span durable in the outbox, the open ones as unfinished, and record no more."""
        if self._pid != os.getpid():
            return
        with self._shutdown_lock:
            if self._is_shut_down:
                return
            self._is_shut_down = True
            atexit.unregister(self.shutdown)
            self._finalizer.cancel()
            try:
                # The newest goes first, as it would have ended first.
                for span_id in reversed(list(self._open_scopes)):
                    self._give_up_on(span_id)
                self._writer.stop()
            except Exception:
                logger.exception("spans are lost, because the outbox could not take them")

    # What the provider and the outbox call

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        try:
            if self._is_recording():
                self._open(span, parent_context)
        except Exception:
            logger.exception("cannot follow the span %r", span.name)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if self._is_recording():
                scope = self._open_scopes.pop(_id_of(span), None)
                self._record(scope or Scope(span), self._standing_gaps)
            elif operation_of(span) is not None and not self._has_warned_of_ignoring:
                self._has_warned_of_ignoring = True
                logger.warning("a recorder ignores spans, since it was shut down, or made before a fork")
        except Exception:
            logger.exception("cannot record the span %r", span.name)

    def queue_pending(self) -> None:
        """Queue the spans that wait, so that the outbox's own `flush` and `close` cover them."""
        if self.outbox.closed:
            self.shutdown()
            return
        # A full outbox must still be able to deliver. The writer's thread says why spans wait.
        with suppress(Unavailable):
            self._writer.write_waiting()

    def _is_recording(self) -> bool:
        return not self._is_shut_down and self._pid == os.getpid()

    def _open(self, span: Span, parent_context: context.Context | None) -> None:
        parent_span = trace.get_current_span(parent_context)
        parent = self._open_scopes.get(parent_span.get_span_context().span_id)
        if parent is None and isinstance(parent_span, ReadableSpan):
            # It has ended already, or began before this recorder did.
            parent = Scope(parent_span)
        given = context.get_value(CONVERSATION_KEY, parent_context) or context.get_value(CONVERSATION_KEY)
        self._open_scopes[_id_of(span)] = Scope(span, parent, given if isinstance(given, str) else None)
        if len(self._open_scopes) > MAX_OPEN_SPANS:
            self._give_up_on(next(iter(self._open_scopes)))

    def _give_up_on(self, span_id: int) -> None:
        scope = self._open_scopes.pop(span_id, None)
        if scope is not None:
            self._record(scope, self._standing_gaps | {Gap.UNFINISHED})

    def _record(self, scope: Scope, gaps: frozenset[Gap]) -> None:
        operation = operation_of(scope.span)
        if operation is None or scope.span.context is None:
            return
        conversation_id = scope.conversation_id()
        if conversation_id is None:
            conversation_id = f"trace:{scope.span.context.trace_id:032x}"
            gaps |= {Gap.NO_CONVERSATION}
        group = self.group(conversation_id)

        for enclosing in list(scope.outwards())[1:]:
            if operation is Operation.MODEL:
                enclosing.has_model_call = True
            if not enclosing.has_inner_step and operation_of(enclosing.span) is Operation.AGENT:
                enclosing.has_inner_step = True
                self._writer.add(WaitingSpan(enclosing.span, Operation.AGENT_START, group, enclosing.agent(), gaps))
        if scope.has_model_call and operation is not Operation.TOOL:
            operation = Operation.SUMMARY
        self._writer.add(WaitingSpan(scope.span, operation, group, scope.agent(), gaps))


def _id_of(span: ReadableSpan) -> int:
    return span.context.span_id if span.context is not None else 0


def _checked_provider(given: TracerProvider | None) -> TracerProvider:
    """Return the provider to record. If there is none yet, set up a global one that drops and cuts nothing."""
    provider = given or trace.get_tracer_provider()
    if given is None and isinstance(provider, trace.ProxyTracerProvider):
        provider = TracerProvider(span_limits=_no_limits())
        provider.sampler = RecordUnsampled(provider.sampler)
        trace.set_tracer_provider(provider)
    if not isinstance(provider, TracerProvider):
        raise InputError(f"spans are recorded from the SDK's TracerProvider; this is {type(provider).__name__}")
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        raise InputError("OTEL_SDK_DISABLED is true, so there would be no spans to record; unset it")
    return provider


def _no_limits() -> SpanLimits:
    unset = SpanLimits.UNSET
    return SpanLimits(
        max_events=unset,
        max_span_attributes=unset,
        max_event_attributes=unset,
        max_attribute_length=unset,
        max_span_attribute_length=unset,
    )
