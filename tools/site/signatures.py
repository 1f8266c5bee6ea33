"""Keeps the signatures in the Python reference to what a caller needs to read."""

import dataclasses
import inspect
from typing import Any

import msgspec
from agents import TResponseInputItem
from sphinx.application import Sphinx
from sphinx.util.inspect import signature, stringify_signature
from sphinx.util.typing import stringify_annotation

from moorlog import Verdict, connect, connect_async
from moorlog.runtime.adapter import Redact
from tools.interface import INTERNAL, RETURNED_ONLY

# Python keeps no name for an alias, and these are too long to read when they are spelled out.
_ALIASES: dict[str, Any] = {"Redact": Redact, "TResponseInputItem": TResponseInputItem}
# A field is declared `Raw` so that msgspec leaves its JSON unparsed. Its value is given and held as bytes.
_ALIASES["bytes"] = msgspec.Raw


def with_short_names(text: str) -> str:
    """Return a signature or a type with the names of the long aliases in place of what they stand for."""
    for name, alias in _ALIASES.items():
        text = text.replace(stringify_annotation(alias, "smart"), name)
    return text


def tidy_signature(
    app: Sphinx, what: str, name: str, value: Any, options: object, arguments: str | None, returns: str | None
) -> tuple[str, str | None] | None:
    if what == "class" and not _is_made_by_users(value):
        return "", None
    if what == "class" and _is_made_of_fields(value):
        return _fields_as_arguments(value), None
    if value is connect_async:
        # It passes `*args` and `**kwargs` on.
        arguments = stringify_signature(signature(connect), show_return_annotation=False, unqualified_typehints=True)
    if not arguments:
        return None
    return with_short_names(arguments), returns and with_short_names(returns)


def _is_made_by_users(kind: type) -> bool:
    is_part_of_verdict = kind.__module__ == Verdict.__module__
    is_protocol = getattr(kind, "_is_protocol", False)
    has_internal_constructor = "__init__" in INTERNAL.get(kind.__name__, "").split()
    return not (kind.__name__ in RETURNED_ONLY or is_part_of_verdict or is_protocol or has_internal_constructor)


def _is_made_of_fields(kind: type) -> bool:
    return issubclass(kind, msgspec.Struct | tuple) or dataclasses.is_dataclass(kind)


def _fields_as_arguments(kind: type) -> str:
    """Return a constructor's arguments without their types, which the list of attributes below it has."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(kind).parameters.values()]
    return str(inspect.Signature(parameters)).replace("<factory>", "...")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-signature", tidy_signature)
    return {"parallel_read_safe": True}
