"""Reading and writing binary proof files.

Such a file is one msgpack map of at most 15 keys. Its first key is `format`, whose value is a name of at most 31
bytes, such as `moorlog/history/v1`. A msgspec `Struct` gives the keys, their order and their types. White space
after the map is ignored, since editors and mail programs add it.
"""

import io
from collections.abc import Sized
from typing import Annotated, TypeVar

import msgpack
import msgspec

from moorlog.errors import InputError, Unsupported
from moorlog.text import is_white_space

_MAX_KEYS = 15
# The longest string is a run id, which `check_id` holds to less than this.
_MAX_STRING_BYTES = 4096
_MIN_LEAF_BYTES = 64
_FORMAT_KEY: bytes = msgpack.packb("format")
# The map's header takes one byte, and so does the header of the format's name.
_KEY_OFFSET = 1
_VALUE_OFFSET = _KEY_OFFSET + len(_FORMAT_KEY)
_NAME_OFFSET = _VALUE_OFFSET + 1

File = TypeVar("File", bound=msgspec.Struct)
# A file holds an entry as a pair of these.
Index = Annotated[int, msgspec.Meta(ge=0)]
Leaf = Annotated[bytes, msgspec.Meta(min_length=_MIN_LEAF_BYTES)]


def is_of_family(data: bytes, family: str) -> bool:
    """Return whether a file starts by naming a format whose name starts with `family`."""
    return data.startswith(_FORMAT_KEY, _KEY_OFFSET) and data.startswith(family.encode(), _NAME_OFFSET)


def has_converted_line_ends(data: bytes) -> bool:
    """Return whether every LF of a file has become CRLF. Each file has a head, which has an empty line."""
    return b"\r\n\r\n" in data and b"\n\n" not in data


def _names_another_format(data: bytes, name: str) -> bool:
    """Return whether a file's format is not `name`. A file that ends too early to tell gives False."""
    encoded_name = msgpack.packb(name)
    if len(data) <= _VALUE_OFFSET + len(encoded_name):
        return False
    return not data.startswith(encoded_name, _VALUE_OFFSET)


def encode(file: msgspec.Struct) -> bytes:
    """Return a file in canonical form: its keys in the order of its fields, and each value at its shortest."""
    data: bytes = msgpack.packb(file, default=msgspec.structs.asdict)
    return data


def decode(data: bytes, file_type: type[File], format_name: str, max_bytes: int) -> File:
    """Return the fields of a file whose format must be `format_name`, such as `moorlog/history/v1`.

    Raise `Unsupported` if it names another version of that format, and otherwise `InputError` if it is malformed,
    past a limit, or not in canonical form.
    """
    project, kind, _version = format_name.split("/")
    if len(data) > max_bytes:
        raise InputError(f"the {kind} is over the limit of {max_bytes:,} bytes")
    if is_of_family(data, f"{project}/{kind}/") and _names_another_format(data, format_name):
        raise Unsupported(f"the {kind} is not a {format_name}, the only kind that this moorlog checks; upgrade it")
    try:
        data = _without_final_white_space(data)
        fields = _unpack(data, len(file_type.__struct_fields__))
        file = msgspec.convert(fields, file_type, builtin_types=(bytes,))
    except (ValueError, msgpack.UnpackException, msgspec.ValidationError) as error:
        raise InputError(f"{_describe(error)}; was it cut short, or saved as text?") from error
    # One file has one reading: this rules out duplicate keys, and any spelling but the shortest.
    if encode(file) != data or msgspec.structs.asdict(file)["format"] != format_name:
        raise InputError("it is not in canonical form")
    return file


def _describe(error: Exception) -> str:
    """Return why a file could not be decoded, in words for the user."""
    if isinstance(error, msgpack.OutOfData):
        return "it ends too early"
    if isinstance(error, msgpack.ExtraData):
        return "it has bytes after its end"
    if isinstance(error, msgpack.FormatError | msgpack.StackError):
        return "it is not well-formed msgpack"
    return str(error)


def _without_final_white_space(data: bytes) -> bytes:
    """Return a file without the white space after its map. Raise msgpack's errors if the map is not whole."""
    unpacker = msgpack.Unpacker(io.BytesIO(data), max_buffer_size=len(data))
    unpacker.skip()
    end = unpacker.tell()
    if is_white_space(data[end:]):
        return data[:end]
    return data


def _unpack(data: bytes, field_count: int) -> object:
    """Return a file as plain Python values. Raise msgpack's errors, or `ValueError` past a limit.

    The file must have been skipped through, as `_without_final_white_space` does. msgpack reserves room for an array
    when it reads its header, and skipping, which builds nothing, shows that the array really has that many values.
    """
    max_entries = len(data) // _MIN_LEAF_BYTES
    # The values of all arrays and maps are counted, since one byte can stand for an array, which takes far more than
    # that in memory. An entry is three: a pair, its index and its leaf. Other parts take more bytes for each value.
    max_values = field_count + 3 * max_entries
    value_count = 0

    def count_values(container: Sized) -> Sized:
        nonlocal value_count
        value_count += len(container)
        if value_count > max_values:
            raise ValueError(f"it holds more than {max_values:,} values")
        return container

    return msgpack.unpackb(
        data,
        max_str_len=_MAX_STRING_BYTES,
        max_bin_len=len(data),
        max_array_len=max_entries,
        max_map_len=_MAX_KEYS,
        max_ext_len=0,
        list_hook=count_values,
        object_hook=count_values,
    )
