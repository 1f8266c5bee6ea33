"""A running instance whose state can be captured between calls."""

import hashlib
import hmac
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import wasmtime

from moorlog.errors import InputError, Unsupported
from moorlog.evidence.digest import Digest, digest_state
from moorlog.runtime.states import StateStore
from moorlog.runtime.wasm.encoding import STATE_FORMAT, Buffer, Kind, Record, encode, malformed
from moorlog.runtime.wasm.parts import Part

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_AMPLE_FUEL = 1 << 62
_WRONG_REFERENCE = (wasmtime.TrapCode.CAST_FAILURE, wasmtime.TrapCode.NULL_REFERENCE)


class Checkpointer(Protocol[T_co]):
    """A `Run`, or anything else with its `checkpoint` method."""

    @property
    def checkpoint(self) -> Callable[..., T_co]:
        """The method that is given the state's digest, and any further options."""


class Instance:
    """An instance of a module, made by a `Program`. Threads may share one: calls and captures take turns.

    Functions are reached through `call` alone, so that a capture knows when one is running.

    Attributes:
        store: The instance's `wasmtime.Store`.
        exports: The exported memories, globals and tables by name, for use with `store`.
    """

    def __init__(
        self,
        module_hash: bytes,
        store: wasmtime.Store,
        exports: Mapping[str, Any],
        parts: Sequence[Part],
        records: Sequence[Record] | None = None,
    ) -> None:
        """Wrap a new wasmtime instance. With `records`, give it the state of the snapshot that they come from."""
        self.store = store
        self.exports = {name: item for name, item in exports.items() if not isinstance(item, wasmtime.Func)}
        self._functions = {name: item for name, item in exports.items() if isinstance(item, wasmtime.Func)}
        self._module_hash = module_hash
        self._parts = parts
        self._lock = threading.RLock()
        self._running_calls = 0
        if records is not None:
            self._load(records)

    def call(self, name: str, *arguments: object) -> Any:
        """Call an exported function. Results, traps and exceptions from the host are wasmtime's own."""
        if name not in self._functions:
            raise InputError(f"the module exports no function {name!r}; it has {sorted(self._functions)[:20]}")
        with self._lock:
            self._running_calls += 1
            try:
                return self._functions[name](self.store, *arguments)
            finally:
                self._running_calls -= 1

    def digest(self, salt: bytes | None = None) -> Digest:
        """Return the digest of `snapshot()`, taken with no copy of any memory.

        With a `salt`, it hides a state that could be guessed.
        """
        # Digesting an empty state gives the algorithm's name, and checks the salt as for any other state.
        algorithm = digest_state(b"", salt).value.partition(":")[0]
        hasher = hashlib.sha256() if salt is None else hmac.new(salt, digestmod="sha256")
        with self._snapshot_pieces() as pieces:
            for piece in pieces:
                hasher.update(piece)
        return Digest(f"{algorithm}:{hasher.hexdigest()}", STATE_FORMAT)

    def snapshot(self) -> bytes:
        """Return the instance's whole state as bytes. Raises `Unsupported` if some of it cannot be captured."""
        with self._snapshot_pieces() as pieces:
            return b"".join(pieces)

    def anchor(self, run: Checkpointer[T], states: StateStore | None = None, **options: Any) -> T:
        """Anchor the state, and return what `run.checkpoint`, which gets the `options`, returns.

        With `states`, the snapshot is durable there before its digest is sent.
        """
        if states is not None and not isinstance(states, StateStore):
            raise InputError(f"snapshots are kept in a StateStore(directory), not in a {type(states).__name__}")
        salt = options.pop("salt", None)
        if states is not None and salt is not None:
            raise InputError("a state store makes its own salts; open it with salted=True and give no salt")
        # The lock is held to the end, so that threads anchor states in the order that they arose.
        with self._lock:
            if states is None:
                return run.checkpoint(self.digest(salt), **options)
            digest = states.put(self.snapshot(), STATE_FORMAT)
            return run.checkpoint(digest, **options)

    def _load(self, records: Sequence[Record]) -> None:
        """Write a snapshot's records to the parts, and check the result by reading every part back."""
        self._check_shape(records)
        with self._between_calls():
            for part, record in zip(self._parts, records, strict=True):
                try:
                    part.write(record.content)
                except wasmtime.Trap as trap:
                    if trap.trap_code not in _WRONG_REFERENCE:
                        raise
                    raise malformed(f"{part.label} is given a reference of the wrong type") from trap
            for part, record in zip(self._parts, records, strict=True):
                # Unlike ==, this compares views as bytes and not item by item.
                if not hmac.compare_digest(part.read(), record.content):
                    raise InputError(
                        f"cannot restore {part.label}: it does not take the snapshot's value; "
                        "imports and host state must be set up as they first were",
                        "cannot_restore",
                    )

    def _check_shape(self, records: Sequence[Record]) -> None:
        """Raise `InputError` unless there is exactly one record for each part, in the same order."""
        found = [(record.kind, record.number) for record in records]
        wanted = [(part.kind, part.index) for part in self._parts]
        if found == wanted:
            return
        found_in_module = [(kind, number) for kind, number in found if kind != Kind.HOST]
        wanted_in_module = [(kind, index) for kind, index in wanted if kind != Kind.HOST]
        if found_in_module != wanted_in_module:
            raise malformed("its records are not this module's memories, globals, tables and segments")
        raise InputError("the snapshot has other host state; give host= the names it first had", "cannot_restore")

    @contextmanager
    def _snapshot_pieces(self) -> Iterator[list[Buffer]]:
        """Give a snapshot in pieces. Some are views of the memories, and are good only inside the `with` block."""
        with self._between_calls():
            # Memories are read last: a host's `save` runs the user's code, which could move one.
            records = [Record(part.kind, part.index, part.read()) for part in reversed(self._parts)]
            yield list(encode(self._module_hash, reversed(records)))

    @contextmanager
    def _between_calls(self) -> Iterator[None]:
        """Keep calls out while the state is read or written. Raises `Unsupported` inside a running call."""
        with self._lock, _unmetered(self.store):
            if self._running_calls:
                raise Unsupported(
                    "cannot capture the stack: a call is running; capture after it returns", "uncapturable"
                )
            try:
                yield
            except wasmtime.Trap as trap:
                raise InputError(
                    f"the instance's state is out of reach, as the store runs no code: {describe_error(trap)}; "
                    "if its epoch deadline has passed, set a new one"
                ) from trap


@contextmanager
def _unmetered(store: wasmtime.Store) -> Iterator[None]:
    """Lend a store fuel for a while. Accessors are WebAssembly too, and must not need or spend the module's fuel."""
    fuel = _fuel_left(store)
    if fuel is None:
        yield
        return
    store.set_fuel(_AMPLE_FUEL)
    try:
        yield
    finally:
        store.set_fuel(fuel)


def _fuel_left(store: wasmtime.Store) -> int | None:
    """Return a store's fuel, or None if its engine does not use fuel."""
    try:
        return store.get_fuel()
    except wasmtime.WasmtimeError:
        return None


def describe_error(error: Exception) -> str:
    """Return wasmtime's message, which may quote the module, as one short and printable line."""
    words = str(error).replace("Caused by:", "").split()
    text = " ".join(words)[:400]
    return "".join(character if character.isprintable() else "?" for character in text)
