"""A program can name every type that a public signature names."""

import importlib
import inspect
import re
from collections.abc import AsyncIterator

import moorlog
from tools.interface import INTERNAL, MODULES, RETURNED_ONLY


def annotations(value):
    """Those of a function, or of a class's public fields, methods and properties."""
    internal = INTERNAL.get(getattr(value, "__name__", ""), "").split()
    if inspect.isfunction(value):
        yield from value.__annotations__.values()
    elif inspect.isclass(value):
        constructor = [] if value.__name__ in RETURNED_ONLY else ["__init__"]
        for name in [*constructor, *(it for it in dir(value) if not it.startswith("_") and it not in internal)]:
            yield inspect.get_annotations(value).get(name)
            member = inspect.getattr_static(value, name)
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if inspect.isfunction(function):
                yield from annotations(function)


def test_the_types_in_public_signatures_are_exported():
    modules = [importlib.import_module(f"moorlog{name}") for name in MODULES]
    exported = {name: getattr(module, name) for module in modules for name in module.__all__}
    written = " ".join(str(annotation) for value in exported.values() for annotation in annotations(value))
    named = set(re.findall(r"moorlog[\w.]*\.(\w+)", written))
    assert "Receipt" in named
    assert named - exported.keys() == set()


def test_help_and_completion_see_the_names_that_load_late():
    assert set(moorlog.__all__) <= set(dir(moorlog))


def test_help_shows_what_an_async_twin_returns():
    run = inspect.signature(moorlog.AsyncLog.run)
    assert list(run.parameters) == ["self", "run_id"]
    assert run.return_annotation is moorlog.AsyncRun
    assert inspect.signature(moorlog.AsyncLog.runs).return_annotation == AsyncIterator[moorlog.Tip]
    assert inspect.signature(moorlog.Log.run).return_annotation is moorlog.Run
