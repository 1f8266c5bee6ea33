"""Summaries as checkpoints. They may share a run with plain ones."""

from itertools import islice

import msgspec
from msgspec import UNSET

from moorlog.errors import InputError
from moorlog.evidence.formats.names import SUMMARY_FORMAT, family
from moorlog.evidence.formats.rule import InvalidState
from moorlog.evidence.formats.summary import Summary
from moorlog.evidence.formats.values import serialise
from moorlog.evidence.models import Status
from moorlog.files import StrPath
from moorlog.protocol.backend import PAGE
from moorlog.runtime.adapter.anchored_states import AnchoredStates, validate_state
from moorlog.runtime.log import Log
from moorlog.runtime.run import Run
from moorlog.runtime.states import StateStore
from moorlog.verify.receipt import Receipt


class SummaryStore:
    """Keeps and anchors summaries, and gives them back checked against the log.

    `log` anchors the summaries. `states` keeps them, and is a `StateStore` or the directory of one.
    """

    def __init__(self, log: Log, states: StateStore | StrPath) -> None:
        self._anchored = AnchoredStates(log, states)

    def save(self, run: Run | str, summary: Summary, *, status: Status | None = None) -> Receipt:
        """Anchor a summary as a run's next checkpoint. Give the `Run` itself if other code also writes with it.

        A `status` closes the run.
        """
        if not isinstance(summary, Summary):
            raise InputError(f"save takes a Summary, not {type(summary).__name__}; see compile_summary")
        if summary.used_fallback is UNSET:
            raise InvalidState("shape", "used_fallback", "must say how the summary was made, as compile_summary does")
        state = validate_state(SUMMARY_FORMAT, serialise(msgspec.to_builtins(summary)))
        if not isinstance(run, Run):
            run = self._anchored.log.run(run)
        return self._anchored.append(run, state, status=status)

    def load(self, run_id: str) -> Summary | None:
        """Return the run's newest summary, checked against the log, or None if it has none.

        A summary in a later version of the format raises `VerificationError`, because passing over it would bring
        back an older summary.
        """
        index = self._find_newest(run_id)
        if index is None:
            return None
        receipt = self._anchored.prove(run_id, index)
        summary: Summary = self._anchored.read(receipt, SUMMARY_FORMAT)
        return summary

    def _find_newest(self, run_id: str) -> int | None:
        """Return the log's index of the run's newest summary of any version. The run is read from its last page."""
        log = self._anchored.log
        tip = log.tip(run_id)
        if tip is None:
            return None
        for page_start in reversed(range(0, tip.sequence, PAGE)):
            page = list(islice(log.checkpoints(run_id, page_start), PAGE))
            for logged in reversed(page):
                state_format = logged.entry.checkpoint.state_format or None
                if family(state_format) == family(SUMMARY_FORMAT):
                    return logged.index
        return None
