"""Execution summaries: compile one from a model's candidate, anchor it, and continue the run from it."""

from moorlog.evidence.formats.summary import Summary
from moorlog.runtime.summary.compiler import ToolResult, ToolUse, compile_summary, render_message
from moorlog.runtime.summary.store import SummaryStore

__all__ = ["Summary", "SummaryStore", "ToolResult", "ToolUse", "compile_summary", "render_message"]
