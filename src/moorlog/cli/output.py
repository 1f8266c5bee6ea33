"""Printing. Results go to stdout, everything else to stderr, and users' text is never left to the terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import typer

from moorlog.errors import InputError
from moorlog.tlog.keyfile import holds_private_key


def escape(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def line(text: str = "") -> None:
    print(escape(text))


def notice(label: str, message: str) -> None:
    colour = {"error": "red", "warning": "yellow"}.get(label)
    body = "\n  ".join(map(escape, message.split("\n")))
    typer.echo(f"{typer.style(f'{label}:', fg=colour, bold=True)} {body}", err=True)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def destination(out: Path | None, *, binary: bool = False, inputs: Iterable[str | Path] = ()) -> Path | None:
    """The file that `--out` names, or None for stdout, once it is known that writing there does no harm."""
    if out is None or str(out) == "-":
        if binary and sys.stdout.isatty():
            raise InputError("the result is a binary file; name one with --out")
        return None
    if holds_private_key(out):
        raise InputError(f"{out} holds a private key, which is never overwritten; pick another file")
    for given in inputs:
        with suppress(OSError, ValueError):  # One of them names no file.
            if out.samefile(given):
                raise InputError(f"the result would replace {out}, which it is made from; pick another file")
    return out


def write_result(data: bytes, out: Path | None) -> None:
    """Write a file's exact bytes to `out`, or to stdout. Only a terminal gets them escaped."""
    if file := destination(out):
        try:
            file.write_bytes(data)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}") from None
    elif sys.stdout.isatty():
        print("\n".join(map(escape, data.decode(errors="backslashreplace").split("\n"))), end="")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr, if that is a terminal. Call the result with the work done and the total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
