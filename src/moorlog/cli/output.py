"""Printing. Results go to stdout, everything else to stderr, and users' text is never left to the terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec
import typer

from moorlog.errors import InputError
from moorlog.files import open_output
from moorlog.tlog.keyfile import holds_private_key

_LABEL_COLOURS = {"error": "red", "warning": "yellow", "Failed": "red", "Cannot check": "yellow"}
# A longer cell is printed whole, but does not widen its column.
_MAX_COLUMN_WIDTH = 60


def escape(text: str) -> str:
    """Return text with each control, direction or other unprintable character spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(_escape_character(character) for character in text)


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()


def escape_lines(text: str) -> str:
    """Like `escape`, but line breaks stay."""
    return "\n".join(escape(part) for part in text.split("\n"))


def line(text: str = "") -> None:
    """Print text as one line of stdout."""
    with _writing_stdout():
        print(escape(text))


def notice(label: str, message: str) -> None:
    """Print a labelled message to stderr. Its later lines are indented, so that none can pass for other output."""
    heading = typer.style(f"{label}:", fg=_LABEL_COLOURS.get(label), bold=True)
    body = escape_lines(message).replace("\n", "\n  ")
    typer.echo(f"{heading} {body}", err=True)


def print_json(value: object) -> None:
    """Print a value to stdout as JSON, in ASCII."""
    with _writing_stdout():
        print(json.dumps(msgspec.to_builtins(value), indent=2))


def table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows of equal length to stdout, in aligned columns."""
    escaped_rows = [[escape(cell) for cell in row] for row in rows]
    widths = []
    for column in zip(*escaped_rows, strict=True):
        longest = max(len(cell) for cell in column)
        widths.append(min(longest, _MAX_COLUMN_WIDTH))
    with _writing_stdout():
        for row in escaped_rows:
            padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
            print("  ".join(padded).rstrip())


def flush() -> None:
    """Write out what has been printed. Raise `InputError` if that fails."""
    with _writing_stdout():
        print(end="", flush=True)


@contextmanager
def _writing_stdout() -> Iterator[None]:
    """Name a failed write, and discard stdout from then on, since Python's flush at exit would fail again."""
    try:
        with naming_failed_writes("the standard output"):
            yield
    except InputError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def destination(out: Path | None, *, binary: bool = False, inputs: Iterable[str | Path | None] = ()) -> Path | None:
    """Return the file that `--out` names, or None for stdout.

    Raise `InputError` if the result would replace a private key or one of `inputs`, or is `binary` and would go to
    a terminal.
    """
    if out is None or str(out) == "-":
        if binary and sys.stdout.isatty():
            raise InputError("the result is a binary file; name one with --out")
        return None
    if holds_private_key(out):
        raise InputError(f"{out} holds a private key, which is never overwritten; pick another file")
    if any(_is_same_file(out, given) for given in inputs if given is not None):
        raise InputError(f"the result would replace {out}, which it is made from; pick another file")
    return out


def _is_same_file(one: Path, other: str | Path) -> bool:
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        # One of them names no file.
        return False


def write_result(data: bytes, out: Path | None, *, mode: int | None = None) -> None:
    """Write a file's exact bytes to `out`, whole or not at all, or to stdout. Only a terminal gets them escaped."""
    path = destination(out)
    if path is not None:
        with result_file(path, mode) as file:
            file.write(data)
    elif sys.stdout.isatty():
        print(escape_lines(data.decode(errors="backslashreplace")), end="")
    else:
        with _writing_stdout():
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


@contextmanager
def result_file(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a file for a result that goes to `path` whole or not at all. Raise `InputError` if it cannot be written."""
    with naming_failed_writes(path), open_output(path, mode) as file:
        yield file


@contextmanager
def naming_failed_writes(name: str | Path) -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that names the output. A closed pipe is no failure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from error


def write_private(data: bytes, out: Path | None) -> None:
    """Like `write_result`, but only its user may read a plain file."""
    write_result(data, out, mode=0o600)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar on stderr, if that is a terminal. Yield a function to call with the work done and the total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def warn_of_url_as_origin(origin: str) -> None:
    """Warn if a new log was named with a URL, where C2SP tlog-checkpoint asks for one without a scheme."""
    _, separator, rest = origin.partition("://")
    if separator:
        notice(
            "warning",
            f"an origin is a name and should have no scheme, as in {rest.rstrip('/')!r}. "
            "It can never be changed, so start again in a new directory before anyone uses this one",
        )
