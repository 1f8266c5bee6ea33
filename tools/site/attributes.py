"""Shows the `Attributes:` section of a class's docstring as one entry for each attribute, with its type."""

import inspect
import re
from typing import get_type_hints

from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.typing import stringify_annotation

from tools.site.signatures import with_short_names

HEADING = "Attributes:"
# An item starts with its name, and its further lines are indented more.
_ITEM = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def described_attributes(kind: type) -> dict[str, str]:
    """Return the text of each attribute that a class's own docstring lists, by name."""
    _, _, section = inspect.cleandoc(kind.__doc__ or "").partition(HEADING)
    return {name: " ".join(text.split()) for name, text in _ITEM.findall(section)}


def show_attributes(app: Sphinx, what: str, name: str, kind: type, options: object, lines: list[str]) -> None:
    if what not in ("class", "exception") or HEADING not in lines:
        return
    del lines[lines.index(HEADING) :]
    # These lack the `msgspec.Meta` of an `Annotated` type.
    types = get_type_hints(kind) if inspect.get_annotations(kind) else {}
    for attribute, text in described_attributes(kind).items():
        lines.append(f".. attribute:: {attribute}")
        if attribute in types:
            lines.append(f"   :type: {with_short_names(stringify_annotation(types[attribute], 'smart'))}")
        elif not _is_set_on_instances(kind, attribute):
            logging.getLogger(__name__).warning("%s lists the attribute %s, which it does not have", name, attribute)
        lines += ["", f"   {text}", ""]


def _is_set_on_instances(kind: type, attribute: str) -> bool:
    constructors = [vars(base).get("__init__") for base in kind.__mro__]
    stored = [name for each in constructors if inspect.isfunction(each) for name in each.__code__.co_names]
    return hasattr(kind, attribute) or attribute in stored


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-docstring", show_attributes)
    return {"parallel_read_safe": True}
