"""Keeps the Python reference to what `tools/interface.py` promises, and has it explain all of that."""

import re
from importlib import import_module

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

from tools.interface import INTERNAL, MODULES
from tools.site.attributes import described_attributes

# `MoorlogError` explains each error's codes, and these two protocols only repeat the fields of `Tip` and `Labels`.
_EXPLAINED_ELSEWHERE = re.compile(r"\.(code|exit_code)$|\.(RunTip|TipLabels)\.")


def skip_member(app: Sphinx, what: str, name: str, *_: object) -> bool | None:
    """Leave out a member that is internal, or is described elsewhere. None leaves the choice to Sphinx."""
    document = app.env.current_document
    if what == "module" or name.startswith("_"):
        return None
    owner = getattr(import_module(document.autodoc_module), document.autodoc_class)
    is_internal = name in INTERNAL.get(owner.__name__, "").split()
    if is_internal or name in described_attributes(owner) or _is_left_to_framework(owner, name):
        return True
    return None


def _is_left_to_framework(owner: type, name: str) -> bool:
    """Return whether a member overrides one of another library's class, and has no docstring of its own."""
    foreign_bases = [base for base in owner.__mro__ if not base.__module__.startswith("moorlog")]
    return any(name in vars(base) for base in foreign_bases) and not getattr(owner, name).__doc__


def warn_of_missing_text(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Fail the build if a name has no docstring, or is a field that its class's docstring does not list."""
    if _EXPLAINED_ELSEWHERE.search(name):
        return
    if not any(lines) or lines[0].startswith("Alias for field number"):
        logging.getLogger(__name__).warning("the Python reference has no text for %s", name)


def warn_of_missing_names(app: Sphinx, env: BuildEnvironment) -> None:
    """Fail the build if a promised name is nowhere in the reference. One that two modules export stands once."""
    described = {name.rpartition(".")[2] for name in env.domains.python_domain.objects}
    for module in (import_module(f"moorlog{name}") for name in MODULES):
        for name in sorted(set(module.__all__) - described):
            logging.getLogger(__name__).warning("the Python reference lacks %s.%s", module.__name__, name)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-docstring", warn_of_missing_text)
    app.connect("env-check-consistency", warn_of_missing_names)
    return {"parallel_read_safe": True}
