"""Anchoring the sessions of Google's Agent Development Kit (ADK). Give the runner an `AnchoredSessionService`."""

# `service` is what the runner calls. `store` names and reads what a session service holds, `encoding` turns that into
# bytes for the adapter kit, `events` words the records, and `stores` has audit and backfill.

from importlib.util import find_spec

from moorlog.errors import missing_extra

if not (find_spec("google") and find_spec("google.adk")):
    raise missing_extra("google-adk")

from moorlog.runtime.adapter import omitting
from moorlog.runtime.google_adk.service import AnchoredSessionService, Approver
from moorlog.runtime.google_adk.stores import audit, backfill, whole_store

__all__ = ["AnchoredSessionService", "Approver", "audit", "backfill", "omitting", "whole_store"]
