"""Records from OpenTelemetry's GenAI spans, for frameworks that have no adapter. It needs the extra `otel`."""

# `recorder` is the span processor, and `scopes` finds each span's conversation. On another thread, `spans` and
# `messages` read a span's events, `transcript` keeps those that are new, `steps` makes records of them, and `writer`
# queues those. `gaps` names what can be missed.

from moorlog.runtime.adapter import omitting
from moorlog.runtime.otel.recorder import SpanRecorder
from moorlog.runtime.otel.sampling import RecordUnsampled
from moorlog.runtime.otel.scopes import conversation

__all__ = ["RecordUnsampled", "SpanRecorder", "conversation", "omitting"]
