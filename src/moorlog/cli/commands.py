"""Which commands there are, and for whom. Each is loaded only when it is run."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import typer

SUMMARY = "An append-only transparency log for AI-agent checkpoints."
# For each kind of user and each of their jobs: the commands, as module.name of a function or a Typer app.
_TOPICS = {
    "To start": {"see it all work": "demo.demo"},
    "If you run agents": {
        "log checkpoints; AEP records in and out": "anchor.anchor records.import_ records.export",
        "entries that wait; LangGraph stores": "outbox.app langgraph.app",
        "make a key; read a private log": "keys.keygen keys.token",
        "follow provenance": "provenance.trace provenance.impact provenance.stale provenance.written",
    },
    "If you verify": {
        "get a receipt, or a whole run's proof": "prove.prove prove.history",
        "check a proof or a private input offline": "verify.verify report.report provenance.reveal",
        "wrap a receipt; time-stamp it": "attest.credential attest.timestamp",
        "find, replay and cross-check a log": "discover.discover audit.audit witness.gossip prove.head",
        "browse runs and their forks": "browse.runs browse.show",
    },
    "If you operate a log": {
        "make and serve one; run a witness": "operate.init serve.serve witness.app",
        "manage keys": "keys.grant keys.revoke operate.rotate",
        "keep the store whole": "operate.check operate.backup operate.restore",
        "static tiles, replicas and DNS": "replicate.publish replicate.mirror discover.advertise",
    },
}


def _name(place: str) -> str:
    module, _, attribute = place.partition(".")
    return module if attribute == "app" else attribute.rstrip("_")


COMMANDS = {_name(place): place for jobs in _TOPICS.values() for row in jobs.values() for place in row.split()}


def overview() -> Iterator[str]:
    """The lines of `moorlog --help`, which fit one screen."""
    yield f"moorlog: {SUMMARY[0].lower()}{SUMMARY[1:]}"
    yield "Usage: moorlog COMMAND [ARGS]...   Also: moorlog COMMAND --help, --version"
    yield ""
    for user, jobs in _TOPICS.items():
        yield typer.style(user, bold=True)
        yield from (f"  {', '.join(map(_name, row.split())):<33}{job}" for job, row in jobs.items())


def build(only: str | None = None) -> Any:
    """The whole command line or, for a quick start, just the command named `only`."""
    app = typer.Typer(callback=lambda: None, help=SUMMARY, add_completion=False, pretty_exceptions_enable=False)
    for name in [only] if only in COMMANDS else COMMANDS:
        module, _, attribute = COMMANDS[name].partition(".")
        command = getattr(import_module(f"moorlog.cli.{module}"), attribute)
        app.add_typer(command, name=name) if isinstance(command, typer.Typer) else app.command(name)(command)
    root = typer.main.get_command(app)
    _name_values(root)
    return root


def leaves(group: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each command that can be run, with the words that run it."""
    for name, command in group.commands.items():
        yield from leaves(command, f"{path}{name} ") if hasattr(command, "commands") else [(path + name, command)]


def _name_values(command: Any) -> None:
    """Typer would show Python's types, such as `<list[Path]>` and `<bool>`."""
    for parameter in command.get_params(command.context_class(command)):
        if parameter.param_type_name == "argument":
            parameter.metavar = parameter.metavar or parameter.name.upper()
            parameter.display_type_rich = lambda ctx: None
        elif parameter.metavar is None and not parameter.type_descriptor.is_choice:
            kind = parameter.bare_type().lower()
            value = "PATH" if "path" in kind else "N" if "int" in kind else "TEXT"
            parameter.metavar = "" if parameter.is_flag else value
    for below in getattr(command, "commands", {}).values():
        _name_values(below)
