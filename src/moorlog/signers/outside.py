"""A signer whose key is outside this process. It bounds each wait, and checks each signature."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Protocol, TypeVar

from moorlog.errors import InputError, Unavailable
from moorlog.files import StrPath, read_file, write_new
from moorlog.text import decode_saved
from moorlog.tlog.keyfile import REFERENCE_START
from moorlog.tlog.keys import PublicKey

T = TypeVar("T")
_TIMEOUT_VARIABLE = "MOORLOG_SIGNER_TIMEOUT"
_DEFAULT_TIMEOUT_SECONDS = 5
_MAX_TIMEOUT_SECONDS = 3600
_MAX_SECRET_BYTES = 8192


class Device(Protocol):
    """One Ed25519 key in a token or a service. Its errors are moorlog's own, and hold no secret."""

    @property
    def location(self) -> str:
        """Where the key is, without any PIN or token. After `public_key`, it names that key and no later version."""

    @property
    def default_name(self) -> str:
        """What the device calls the key."""

    def public_key(self) -> bytes:
        """Return the raw public key."""

    def sign(self, message: bytes) -> bytes:
        """Return the raw signature over `message`. May be called from several threads."""


class OutsideSigner:
    """A `Signer` that asks a device. Making one does not contact the device."""

    def __init__(self, key: PublicKey, device: Device) -> None:
        self.key = key
        self._device = device

    def sign(self, message: bytes) -> bytes:
        """Return the raw signature over `message`.

        Raises `Unavailable` if the device fails, is too slow, or gives a signature that `key` does not verify.
        """
        signature = ask(self._device, partial(self._device.sign, message))
        if not self.key.verifies(message, signature):
            raise Unavailable(
                f"{self._device.location} made a signature that {self.key.label} does not verify, so it was not used; "
                "was the key there replaced?",
                "signer_mismatch",
            )
        return signature

    def save(self, path: StrPath) -> None:
        """Write a key reference: a key file with the vkey and the location, and no secret. It replaces no file."""
        write_new(path, f"{REFERENCE_START}{self.key}\n{self._device.location}\n".encode(), 0o600)

    def __repr__(self) -> str:
        return f"<OutsideSigner {self.key.label!r} at {self._device.location}>"


def ask(device: Device, request: Callable[[], T]) -> T:
    """Return the result of a request to a device. Raises `Unavailable` after `timeout_seconds`.

    A call into a token cannot be interrupted. So it runs in a thread that does not keep the process alive, and a late
    result is dropped.
    """
    timeout = timeout_seconds()
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(request())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="moorlog-signer", daemon=True).start()
    if not wait([result], timeout).done:
        raise signer_unavailable(device, f"it did not answer in {timeout:g} s, which {_TIMEOUT_VARIABLE} sets")
    return result.result()


def timeout_seconds() -> float:
    """Return how long a device may take over one request. Raises `InputError` if the environment's value is bad."""
    text = os.environ.get(_TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT_SECONDS)
    problem = InputError(f"{_TIMEOUT_VARIABLE} must be a number of seconds, above 0 and at most {_MAX_TIMEOUT_SECONDS}")
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError as error:
        raise problem from error
    if not 0 < seconds <= _MAX_TIMEOUT_SECONDS:
        raise problem
    return seconds


def signer_unavailable(device: Device, reason: str) -> Unavailable:
    """Return the error for a device that cannot be used just now."""
    return Unavailable(f"cannot use the key at {device.location}: {reason}", "signer_unavailable")


def read_secret(device: Device, path: str, what: str) -> str:
    """Return the PIN or token in a file, without any blank line. Raises `Unavailable` if it cannot be read."""
    try:
        data = read_file(path, f"{what} file", _MAX_SECRET_BYTES)
    except InputError as error:
        raise signer_unavailable(device, str(error)) from error
    # A PIN may start or end with a space, so the line itself stays as it is.
    lines = decode_saved(data, "replace").split("\n")
    return "\n".join(line for line in lines if line.strip())
