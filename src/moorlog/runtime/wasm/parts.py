"""Each piece of an instance's state: how it is read as bytes, and written back."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

import wasmtime

from moorlog.errors import InputError, Unsupported
from moorlog.runtime.wasm.accessors import accessor_name, captured_globals
from moorlog.runtime.wasm.binary import F32, F64, I32, I64, V128, Extern, Ref
from moorlog.runtime.wasm.encoding import Buffer, Kind, malformed
from moorlog.runtime.wasm.layout import Layout

# A snapshot holds a reference as its function's index, or as NULL.
NULL = 0xFFFF_FFFF
_REFERENCE = struct.Struct("<I")
# Floats are passed as the integers with the same bits, and a v128 as its two halves.
_NUMBER_FORMATS = {I32: "<i", F32: "<i", I64: "<q", F64: "<q", V128: "<qq"}
_DROPPED = b"\1"
_NOT_DROPPED = b"\0"
_OUT_OF_BOUNDS = (wasmtime.TrapCode.MEMORY_OUT_OF_BOUNDS, wasmtime.TrapCode.TABLE_OUT_OF_BOUNDS)

# What messages call the references that cannot be captured.
_OBJECT = "a GC or host object"
_FOREIGN_FUNCTION = "a function from outside the module"


class HostState(Protocol):
    """What the host keeps behind some imports. Right after `load(data)`, `save()` must give `data`."""

    def save(self) -> bytes:
        """Return the state as bytes, which go into the snapshot."""

    def load(self, data: bytes) -> None:
        """Replace the state with one that `save` returned."""


class Accessors:
    """The exports that `add_accessors` gave one instance."""

    def __init__(self, layout: Layout, prefix: str, store: wasmtime.Store, exports: Mapping[str, Any]) -> None:
        self.layout = layout
        self.store = store
        self._prefix = prefix
        self._exports = exports

    def get(self, role: str, index: int) -> Any:
        return self._exports[accessor_name(self._prefix, role, index)]

    def call(self, role: str, index: int, *arguments: object) -> Any:
        function = self.get(role, index)
        return function(self.store, *arguments)

    def function_index(self, reference: object) -> int | None:
        """Return a reference's function index. That is NULL for null, and None for a function from elsewhere."""
        if not isinstance(reference, wasmtime.Func):
            return NULL
        return self._index_by_identity.get(_identity(reference))

    def reference_to(self, index: int) -> Any:
        """Return the function with this index, or None for NULL. Raises `InputError` if the module cannot name it."""
        if index == NULL:
            return None
        if index not in self.layout.referable_functions:
            raise malformed(f"the module has no reference to function {index}")
        return self.get("function", index)

    @cached_property
    def _index_by_identity(self) -> dict[bytes, int]:
        return {_identity(self.get("function", index)): index for index in self.layout.referable_functions}


def _identity(function: wasmtime.Func) -> bytes:
    """Return wasmtime's handle for a function, which is a store and an address.

    wasmtime has no public way to tell whether two references are to the same function. If one function ever had two
    handles, a capture would be refused. It would not be wrong.
    """
    return bytes(function._func)  # noqa: SLF001


class Part(ABC):
    """A piece of an instance's state, which is one record of a snapshot."""

    def __init__(self, accessors: Accessors, kind: Kind, index: int, label: str) -> None:
        self.accessors = accessors
        self.kind = kind
        self.index = index
        self.label = label

    @abstractmethod
    def read(self) -> Buffer:
        """Return the part's state. Raises `Unsupported` if it holds something that cannot be captured."""

    @abstractmethod
    def write(self, content: Buffer) -> None:
        """Set the part's state. What cannot be changed may be left as it is, since a restore reads every part back."""

    def _call(self, role: str, *arguments: object) -> Any:
        return self.accessors.call(role, self.index, *arguments)

    def _unpack(self, struct_format: str, content: Buffer) -> tuple[int, ...]:
        try:
            return struct.unpack(struct_format, content)
        except struct.error as error:
            raise malformed(f"{self.label} cannot be {len(content):,} bytes long") from error

    def _cannot_capture(self, holding: str, position: int | None = None) -> Unsupported:
        where = self.label if position is None else f"element {position} of {self.label}"
        return Unsupported(f"cannot capture {where}: it holds {holding}; set it to null between calls", "uncapturable")

    def _cannot_resize(self, size: int, wanted: int, unit: str) -> InputError:
        return InputError(
            f"cannot restore {self.label}: it has {size:,} {unit} and cannot be given the snapshot's {wanted:,}; "
            "check the store's limits, and give an import the limits that it first had",
            "cannot_restore",
        )


class MemoryPart(Part):
    """A linear memory, as its bytes."""

    def read(self) -> memoryview:
        """Return a view of the memory itself. It is good only until the next call, which may move the memory."""
        memory = self.accessors.get("memory", self.index)
        if memory.data_len(self.accessors.store) == 0:
            return memoryview(bytearray())
        return memoryview(memory.get_buffer_ptr(self.accessors.store)).cast("B")

    def write(self, content: Buffer) -> None:
        page_bytes = self.accessors.layout.memories[self.index].page_bytes
        if len(content) % page_bytes != 0:
            raise malformed(f"{self.label} is not a whole number of pages")
        missing_bytes = len(content) - len(self.read())
        if missing_bytes > 0:
            memory = self.accessors.get("memory", self.index)
            # If it cannot grow, the check below says so.
            with suppress(wasmtime.WasmtimeError):
                memory.grow(self.accessors.store, missing_bytes // page_bytes)
        view = self.read()
        if len(view) != len(content):
            raise self._cannot_resize(len(view) // page_bytes, len(content) // page_bytes, "pages")
        view[:] = content


class GlobalPart(Part):
    """A global, as the bits of its number or as a reference."""

    def read(self) -> bytes:
        value_type = self.accessors.layout.globals[self.index].type
        if isinstance(value_type, Ref):
            return _REFERENCE.pack(self._read_reference(value_type))
        bits = self._call("global.get")
        if value_type == V128:
            return struct.pack(_NUMBER_FORMATS[V128], *bits)
        return struct.pack(_NUMBER_FORMATS[value_type], bits)

    def write(self, content: Buffer) -> None:
        variable = self.accessors.layout.globals[self.index]
        if not variable.mutable:
            return
        if isinstance(variable.type, Ref):
            (function_index,) = self._unpack(_REFERENCE.format, content)
            self._call("global.set", self.accessors.reference_to(function_index))
        else:
            bits = self._unpack(_NUMBER_FORMATS[variable.type], content)
            self._call("global.set", *bits)

    def _read_reference(self, ref: Ref) -> int:
        if not self.accessors.layout.holds_functions(ref):
            if not self._call("global.is_null"):
                raise self._cannot_capture(_OBJECT)
            return NULL
        function_index = self.accessors.function_index(self._call("global.get"))
        if function_index is None:
            raise self._cannot_capture(_FOREIGN_FUNCTION)
        return function_index


class TablePart(Part):
    """A table, as one reference for each element. A table of objects can be captured only while all are null."""

    def read(self) -> bytes:
        size = self._size()
        if self._holds_functions():
            indexes = self._function_indexes()
            if None in indexes:
                raise self._cannot_capture(_FOREIGN_FUNCTION, indexes.index(None))
            return struct.pack(f"<{size}I", *indexes)
        position = self._last_object_before(size)
        if position is not None:
            raise self._cannot_capture(_OBJECT, position)
        return _REFERENCE.pack(NULL) * size

    def write(self, content: Buffer) -> None:
        size = len(content) // _REFERENCE.size
        wanted = self._unpack(f"<{size}I", content)
        missing = size - self._size()
        if missing > 0:
            self._call("table.grow", missing, self.accessors.reference_to(wanted[-1]))
        if self._size() != size:
            raise self._cannot_resize(self._size(), size, "elements")
        if self._holds_functions():
            self._set_functions(wanted)
        else:
            self._clear_objects()

    def _set_functions(self, wanted: tuple[int, ...]) -> None:
        for position, held in enumerate(self._function_indexes()):
            if held != wanted[position]:
                self._call("table.set", position, self.accessors.reference_to(wanted[position]))

    def _clear_objects(self) -> None:
        position = self._last_object_before(self._size())
        while position is not None:
            self._call("table.set", position, None)
            position = self._last_object_before(position)

    def _last_object_before(self, end: int) -> int | None:
        """Return the highest position below `end` that is not null, or None if all of them are null."""
        position: int = self._call("table.find", end)
        if position < 0:
            return None
        return position

    def _holds_functions(self) -> bool:
        layout = self.accessors.layout
        return layout.holds_functions(layout.tables[self.index].element_type)

    def _size(self) -> int:
        table = self.accessors.get("table", self.index)
        return int(table.size(self.accessors.store))

    def _function_indexes(self) -> list[int | None]:
        table = self.accessors.get("table", self.index)
        store = self.accessors.store
        return [self.accessors.function_index(table.get(store, position)) for position in range(self._size())]


class SegmentPart(Part):
    """A passive data or element segment, as one byte that says whether it was dropped."""

    def read(self) -> bytes:
        try:
            self._call(f"{self.kind.name.lower()}.probe")
        except wasmtime.Trap as trap:
            if trap.trap_code not in _OUT_OF_BOUNDS:
                raise
            return _DROPPED
        return _NOT_DROPPED

    def write(self, content: Buffer) -> None:
        if content == _DROPPED:
            self._call(f"{self.kind.name.lower()}.drop")


class HostPart(Part):
    """A `HostState`, as the length of its name, its name, and what it saves."""

    def __init__(self, accessors: Accessors, index: int, name: str, state: HostState) -> None:
        super().__init__(accessors, Kind.HOST, index, f"host state {name!r}")
        encoded_name = name.encode()
        self._header = struct.pack("<I", len(encoded_name)) + encoded_name
        self._state = state

    def read(self) -> bytes:
        saved: object = self._state.save()
        if not isinstance(saved, bytes | bytearray):
            raise InputError(f"save() of {self.label} must return bytes, not {type(saved).__name__}")
        return self._header + saved

    def write(self, content: Buffer) -> None:
        if content[: len(self._header)] != self._header:
            raise InputError(f"the snapshot has no {self.label}; give host= the names it first had", "cannot_restore")
        self._state.load(bytes(content[len(self._header) :]))


def all_parts(accessors: Accessors, host: Mapping[str, HostState]) -> Iterator[Part]:
    """Yield every part of an instance, in a snapshot's order."""
    layout = accessors.layout
    for index in range(len(layout.memories)):
        yield MemoryPart(accessors, Kind.MEMORY, index, layout.label(Extern.MEMORY, index))
    for index in captured_globals(layout):
        yield GlobalPart(accessors, Kind.GLOBAL, index, layout.label(Extern.GLOBAL, index))
    for index in range(len(layout.tables)):
        yield TablePart(accessors, Kind.TABLE, index, layout.label(Extern.TABLE, index))
    for index in layout.data_lengths:
        yield SegmentPart(accessors, Kind.DATA, index, f"data segment {index}")
    for index in layout.element_segments:
        yield SegmentPart(accessors, Kind.ELEMENTS, index, f"element segment {index}")
    for index, name in enumerate(sorted(host)):
        yield HostPart(accessors, index, name, host[name])
