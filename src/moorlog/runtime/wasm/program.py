"""A compiled module, and the ways to an instance of it: start, restore, resume and fork."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict, Unpack

import wasmtime

from moorlog.errors import Conflict, InputError, NotFound, Unsupported
from moorlog.evidence.digest import check_state
from moorlog.evidence.models import ForkReason
from moorlog.files import StrPath
from moorlog.runtime.log import Log
from moorlog.runtime.run import Run
from moorlog.runtime.states import StateStore
from moorlog.runtime.wasm.accessors import add_accessors
from moorlog.runtime.wasm.binary import MAGIC
from moorlog.runtime.wasm.encoding import Record, decode
from moorlog.runtime.wasm.instance import Instance, describe_error
from moorlog.runtime.wasm.layout import Layout
from moorlog.runtime.wasm.parts import Accessors, HostState, all_parts
from moorlog.text import decode_saved
from moorlog.verify.receipt import Receipt

Source = bytes | bytearray | memoryview | StrPath

# In a component, these bytes follow the magic bytes and the version. A core module has zeros there.
_COMPONENT_LAYER = b"\1\0"


class Setup(TypedDict, total=False):
    """The keyword arguments that say what surrounds an instance. All are optional.

    Attributes:
        store: The store to make it in.
        linker: The linker that gives it its imports.
        host: By pattern, the state behind the imported functions that match.
    """

    store: wasmtime.Store
    linker: wasmtime.Linker
    host: Mapping[str, HostState]


class Program:
    """A core module, given as a file or as bytes, in the binary or the text format.

    moorlog cannot see what state lies behind an imported function, so each one must match a pattern. A pattern in
    `external` declares that the function keeps nothing that a restore needs. A pattern in an instance's `host` gives
    the state, which goes into the snapshot. Patterns are `module.name`, with `*` for any text.

    Attributes:
        engine: The `wasmtime.Engine` that compiles it: the one given, or a new one.
    """

    def __init__(self, module: Source, *, engine: wasmtime.Engine | None = None, external: Iterable[str] = ()) -> None:
        self.engine = engine or wasmtime.Engine()
        self._external = [external] if isinstance(external, str) else list(external)
        binary = _valid_binary(_read_source(module, "module"), self.engine)
        self._hash = hashlib.sha256(binary).digest()
        self._layout = Layout(binary)
        # No module can hold its own hash, so these names clash with none of its exports.
        self._prefix = f"moorlog:{self._hash[:16].hex()}:"
        with_accessors = add_accessors(binary, self._layout, self._prefix)
        try:
            self._module = wasmtime.Module(self.engine, with_accessors)
        except wasmtime.WasmtimeError as error:
            raise Unsupported(f"this engine cannot compile the module for capture: {describe_error(error)}") from error

    @property
    def hash(self) -> str:
        """The SHA-256 of the module's binary, in hex. Every snapshot is bound to it."""
        return self._hash.hex()

    def start(self, **setup: Unpack[Setup]) -> Instance:
        """Return a new instance, with its start function run."""
        return self._instantiate(None, **setup)

    def restore(
        self, receipt: Receipt, snapshot: StateStore | Source, *, salt: bytes | None = None, **setup: Unpack[Setup]
    ) -> Instance:
        """Return a new instance in the state that a receipt anchors. None of the module's own code runs.

        `salt` is that of a salted snapshot. A `StateStore` knows its own.

        Raises `VerificationError` if the snapshot is not the anchored one.
        """
        if not isinstance(receipt, Receipt):
            raise InputError("restore takes a Receipt: log.receipt(checkpoint_id), or Receipt.open(data, policy)")
        data, salt = _read_snapshot(receipt, snapshot, salt)
        check_state(receipt.entry.checkpoint, data, salt)
        return self._from_snapshot(data, setup)

    def resume(
        self,
        log: Log,
        run_id: str,
        snapshot: StateStore | Source,
        *,
        salt: bytes | None = None,
        **setup: Unpack[Setup],
    ) -> tuple[Instance, Run]:
        """Restore a run's latest checkpoint, and return the instance and the run. `log.resume` proves it the latest."""
        tip = log.tip(run_id)
        if tip is None:
            raise NotFound(f"the log has no run {run_id!r}")
        receipt = log.receipt(entry_id=tip.entry_id)
        data, salt = _read_snapshot(receipt, snapshot, salt)
        run = log.resume(run_id, data, salt=salt)
        instance = self._from_snapshot(data, setup)
        return instance, run

    def fork(
        self,
        log: Log,
        checkpoint: Receipt | str,
        run_id: str,
        snapshot: StateStore | Source,
        *,
        reason: ForkReason | None = None,
        salt: bytes | None = None,
        **setup: Unpack[Setup],
    ) -> tuple[Instance, Run]:
        """Restore a checkpoint, and start a run that branches from it. The fork is logged with its first anchor."""
        source = log.as_receipt(checkpoint)
        run = log.fork(source, run_id, reason=reason)
        if run.tip:
            raise Conflict(f"the fork {run_id!r} has begun; resume it, or pick a new id", run.tip)
        instance = self.restore(source, snapshot, salt=salt, **setup)
        return instance, run

    def _from_snapshot(self, data: bytes, setup: Setup) -> Instance:
        module_hash, records = decode(data)
        if module_hash != self._hash:
            raise InputError(
                f"the snapshot is of the module with SHA-256 {module_hash.hex()}, and this one has {self.hash}",
                "wrong_module",
            )
        return self._instantiate(records, **setup)

    def _instantiate(
        self,
        records: list[Record] | None,
        *,
        store: wasmtime.Store | None = None,
        linker: wasmtime.Linker | None = None,
        host: Mapping[str, HostState] | None = None,
    ) -> Instance:
        """Return a new instance in the state of a snapshot's `records`. With None, its start function runs instead."""
        host = host or {}
        self._check_imports([*self._external, *host])
        store = store or wasmtime.Store(self.engine)
        linker = linker or wasmtime.Linker(self.engine)
        if store.engine is not self.engine or linker.engine is not self.engine:
            raise InputError("the store and the linker must be made from program.engine")
        try:
            exports = linker.instantiate(store, self._module).exports(store)
            accessors = Accessors(self._layout, self._prefix, store, exports)
            if records is None and self._layout.start is not None:
                accessors.call("start", 0)
        except (wasmtime.WasmtimeError, wasmtime.Trap) as error:
            raise InputError(f"cannot instantiate the module: {describe_error(error)}", "cannot_instantiate") from error
        own_exports = {name: exports[name] for name in self._layout.exports}
        return Instance(self._hash, store, own_exports, list(all_parts(accessors, host)), records)

    def _check_imports(self, patterns: list[str]) -> None:
        """Raise `Unsupported` unless every imported function matches one of the patterns."""
        # A name may hold brackets, as in `[method]file.read`, so only the star is special.
        globs = [pattern.replace("[", "[[]").replace("?", "[?]") for pattern in patterns]
        unmatched = []
        for name in dict.fromkeys(self._layout.imported_functions):
            if not any(fnmatchcase(name, glob) for glob in globs):
                unmatched.append(repr(name))
        if unmatched:
            raise Unsupported(
                f"cannot capture the host's state behind the imports {', '.join(unmatched)}; give it as "
                "host={pattern: state}, or list in Program(external=[...]) those that keep nothing a restore needs",
                "uncapturable",
            )


def _read_snapshot(receipt: Receipt, source: StateStore | Source, salt: bytes | None) -> tuple[bytes, bytes | None]:
    """Return a snapshot and its salt. It is read once, so the bytes that are checked are the bytes that are loaded."""
    if isinstance(source, StateStore):
        digest = receipt.evidence.state_digest
        return source.get(digest), source.salt(digest)
    return _read_source(source, "snapshot"), salt


def _read_source(source: Source, what: str) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"give the {what} as a file's path or as bytes, not {type(source).__name__}")
    if isinstance(source, str) and source.lstrip().startswith(("(module", ";;")):
        raise InputError(f"a str is a file's path; give the {what}'s text as bytes, with .encode()")
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} {os.fspath(source)}: {error.strerror}") from error


def _valid_binary(module: bytes, engine: wasmtime.Engine) -> bytes:
    """Return a module in the binary format. Raises `InputError` if it is invalid, and `Unsupported` for a component."""
    if not module.strip():
        raise InputError("the module is empty", "bad_module")

    binary = module
    if not module.startswith(MAGIC):
        try:
            binary = bytes(wasmtime.wat2wasm(decode_saved(module)))
        except (wasmtime.WasmtimeError, InputError) as error:
            raise _invalid_module(error) from error

    if binary[6:8] == _COMPONENT_LAYER:
        raise Unsupported("cannot capture a component; give a core module", "uncapturable")
    try:
        wasmtime.Module.validate(engine, binary)
    except wasmtime.WasmtimeError as error:
        raise _invalid_module(error) from error
    return binary


def _invalid_module(error: Exception) -> InputError:
    return InputError(f"the module is not valid WebAssembly, binary or text: {describe_error(error)}", "bad_module")
