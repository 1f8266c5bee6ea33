"""The public interface, read off the code: for docs/reference/cli.md, and for the test that pins it."""

import ast
import dis
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from moorlog.cli import registry as commands

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "cli.md"
MARK = "<!-- `make schemas` writes the rest of this page. -->\n"
_RUNTIME = ("adapter", "aep", "beacons", "flow", "langgraph", "otel", "outbox", "parked", "states", "summary", "wasm")
MODULES = ("", ".verify.credential", *(f".runtime.{name}" for name in _RUNTIME))
# These import a framework, so only `make test-frameworks` reads them.
ADAPTER_MODULES = (".runtime.google_adk", ".runtime.openai_agents", ".runtime.pydantic_ai")
# Modules that have no `__all__`, and whose own public names programs are likely to import.
_TLOG = ("head", "keyfile", "keys", "merkle", "multiproof", "note", "policy", "proof", "text", "tiles", "trie")
OPEN_MODULES = (".errors", ".evidence.formats", ".verify.fraud", ".cli.main", *(f".tlog.{name}" for name in _TLOG))
# Names that the manual gives in modules that are otherwise internal.
SINGLE_NAMES = {".log.pymerkle": "MoorlogTree", ".witness.sharing": "share"}
# Users get these from a call, and never construct them.
RETURNED_ONLY = (
    *("AsyncLog", "AsyncQueuedRun", "AsyncRun", "Instance", "Log", "QueuedRun", "Receipt", "Run"),
    *("Checkpointer", "ConversationReport", "RunTip", "TipLabels"),
)
# Names in the open modules that the layers share among themselves. They are not promised.
INTERNAL_NAMES = {
    "moorlog.tlog.keyfile": "REFERENCE_START is_outside_location read_key_file",
    "moorlog.tlog.keys": "ED25519_SIGNATURE_BYTES",
    "moorlog.tlog.merkle": "HASH_BYTES",
    "moorlog.tlog.text": "to_base64url",
    "moorlog.tlog.trie": "NodeReader find",
    "moorlog.verify.fraud": "find_proof split_views",
}
# Members that the layers share among themselves. The manual does not name them, and they are not promised.
INTERNAL = {
    "AnchoredConversationStore": "conversations",
    "AnchoredSession": "conversations",
    "AnchoredSessionService": "conversations",
    "AuditorStatement": "__init__ parse sign signature",
    "Case": "lists_branches quotes signing_keys",
    "Checkpoint": "KIND",
    "ConversationReport": "checking",
    "Conversations": "step_writer",
    "EnclaveKey": "with_quote",
    "Entry": "checked key_id leaf_hash sign signature",
    "Fraud": "finding open_all",
    "Genesis": "KIND",
    "Grant": "KIND",
    "HasEntry": "__init__",
    "Head": "cosigned_at log_keys note signatures signed_note state",
    "Index": "KIND",
    "Log": "as_receipt backend flush_before_cases granted_signer held_keys on_close signer_check trust_file",
    "Outbox": "queue_writer",
    "Policy": "check_lists groups log_keys logs public_text quorum_met with_log_keys witnesses",
    "PrivateKey": "parse",
    "PublicKey": "algorithm id material verifies",
    "RecordStore": "add add_tombstones erase quotes read runs",
    "Rights": "allows",
    "Seal": "KIND",
    "Signer": "__init__",
    "SpanRecorder": "queue_pending",
    "Tip": "number",
    "Trust": "check_owner enclave_pins with_policy",
}


def cli_page() -> str:
    found = sorted(commands.leaves(commands.build()), key=lambda it: list(commands.COMMANDS).index(it[0].split()[0]))
    lines = ["", "| command | what it does |", "| --- | --- |"]
    for name, command in found:
        usage = " ".join([name, *map(_usage, command.params)]).replace("[--key KEY] [--key-name NAME]", "[KEY]")
        lines.append(
            "| `{}` | {} |".format(*(" ".join(it.split()).replace("|", "\\|") for it in (usage, command.help)))
        )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def _usage(parameter: Any) -> str:
    value = "|".join(parameter.type_descriptor.choices or [parameter.metavar])
    if parameter.param_type_name == "argument":
        value = value.replace("[", "").replace("]", "")
    spelled = f"{parameter.opts[0]} {value}".strip() if parameter.opts[0].startswith("-") else value
    return spelled if parameter.required else f"[{spelled}]"


def promises(openapi: dict[str, dict[str, Any]]) -> Iterator[str]:
    """One line for each thing that a program can depend on. A later release may add lines, and drop none."""
    for name, command in commands.leaves(commands.build()):
        yield f"command {name}"
        for at, parameter in enumerate(command.params):
            for spelling in parameter.opts if parameter.opts[0].startswith("-") else [f"argument {at}"]:
                yield from _need(f"command {name} {spelling}", parameter.required)
    for service, document in openapi.items():
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                yield f"route {service} {method.upper()} {path}"
                for parameter in operation["parameters"]:
                    yield from _need(
                        f"route {service} {method.upper()} {path} {parameter['name']}", parameter["required"]
                    )
    yield from _exports(MODULES)


def adapter_promises() -> Iterator[str]:
    """The same kind of lines as `promises`, for the adapters that import a framework."""
    return _exports(ADAPTER_MODULES)


def _exports(module_names: tuple[str, ...]) -> Iterator[str]:
    for module in (importlib.import_module(f"moorlog{name}") for name in module_names):
        for name in module.__all__:
            yield from _members(f"python {module.__name__}.{name}", getattr(module, name))


def import_paths() -> Iterator[str]:
    """The same kind of lines as `promises`, for what is imported from a module below the top ones."""
    for module in (importlib.import_module(f"moorlog{name}") for name in OPEN_MODULES):
        for name in _public_names(module):
            yield from _members(f"python {module.__name__}.{name}", getattr(module, name))
    for path, name in SINGLE_NAMES.items():
        yield from _members(f"python moorlog{path}.{name}", getattr(importlib.import_module(f"moorlog{path}"), name))


def _public_names(module: ModuleType) -> list[str]:
    """A module's `__all__`, and the names without an underscore that it defines itself."""
    names = list(getattr(module, "__all__", ()))
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            stored = (it for it in ast.walk(statement) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store))
            names += [it.id for it in stored]
    internal = INTERNAL_NAMES.get(module.__name__, "").split()
    return [name for name in names if not name.startswith("_") and name not in internal]


def _need(line: str, required: bool) -> list[str]:
    """A new thing that is required breaks old programs too, so those are marked."""
    return [line, f"{line} !required"] if required else [line]


def _members(line: str, value: Any) -> Iterator[str]:
    yield line
    if inspect.isclass(value):
        made = () if value.__name__ in RETURNED_ONLY else ("__init__",)
        own = [base for base in value.__mro__ if base.__module__.startswith("moorlog")]
        names = {name for base in own for name in (*vars(base), *_set_by_init(base))}
        names -= set(INTERNAL.get(value.__name__, "").split())
        for name in (name for name in names if not name.startswith("_") or name in made):
            member = getattr(value, name, None)
            yield from _members(f"{line}.{name}", member if inspect.isroutine(member) else None)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        for at, (name, parameter) in enumerate(inspect.signature(value).parameters.items()):
            if name != "self" and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                yield from _need(f"{line} {name}", parameter.default is parameter.empty)
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    yield f"{line} {name} at {at}"


def _set_by_init(kind: type) -> list[str]:
    steps = dis.get_instructions(init) if inspect.isfunction(init := vars(kind).get("__init__")) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


if __name__ == "__main__":
    PAGE.write_text(cli_page(), encoding="utf-8")
