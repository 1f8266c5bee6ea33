"""Running an app until SIGTERM or Ctrl-C, and then until it has answered all that it accepted."""

import asyncio
import gc
import json
import logging
import re
import resource
import signal
import socket
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import uvloop

from moorlog.errors import InputError
from moorlog.server.http.connection import MAX_CONNECTIONS, Connection, Connections
from moorlog.server.http.router import App

_DEADLINE_CHECK_SECONDS = 0.5
# How long a server that is stopping waits for its last answers to leave.
DRAIN_SECONDS = 20
_BACKLOG = 4096
# How long a busy thread may keep the interpreter lock from the event loop. Python's 5 ms is longer than a commit.
_SWITCH_SECONDS = 0.0005
logger = logging.getLogger("moorlog")


class Listener(NamedTuple):
    """Where and how to listen. `address` is HOST:PORT."""

    address: str
    tls_cert: Path | None = None
    tls_key: Path | None = None
    request_timeout: float = 30
    access_log: bool = False

    def bind(self) -> socket.socket:
        """Return a socket bound to the address. Raises InputError if the options are wrong or the address is taken."""
        host, _, port = self.address.rpartition(":")
        if not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65_535:
            raise InputError(f"--listen takes HOST:PORT, such as 127.0.0.1:8080, not {self.address!r}")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InputError("--tls-cert and --tls-key go together")
        host = host.strip("[]") or "127.0.0.1"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host, int(port)), family=family)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot listen on {self.address}: {error}", "cannot_listen") from error

    def tls(self) -> ssl.SSLContext | None:
        """Return the TLS context, or None for plain HTTP. Raises InputError if the certificate or key is unusable."""
        if self.tls_cert is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise InputError(
                f"cannot use {self.tls_cert} and {self.tls_key} for TLS: {error}; they must be a certificate and its "
                "key with no password, in PEM as OpenSSL writes it (not UTF-16, and no indented or blank lines)"
            ) from error
        return context


class _JsonLines(logging.Formatter):
    """Formats a record as one JSON object, with any `facts` that were logged as an extra."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        line.update(getattr(record, "facts", {}))
        return json.dumps(line)


def log_as_json() -> None:
    """Send moorlog's log records, and asyncio's errors, to stderr as JSON Lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    for name, level in (("moorlog", logging.INFO), ("asyncio", logging.ERROR)):
        named_logger = logging.getLogger(name)
        named_logger.handlers = [handler]
        named_logger.propagate = False
        named_logger.setLevel(level)


def serve(
    app: App, listener: Listener, bound: socket.socket, on_start: Callable[[str], None], on_stop: Callable[[], None]
) -> None:
    """Serve `app` on the socket `bound` until SIGTERM or SIGINT. See `serve_until` for the two callbacks."""
    app.access_log = listener.access_log
    shared = Connections(app, listener.request_timeout, connection_capacity())

    def say_stopping() -> None:
        logger.info("stopping")
        on_stop()

    run_until_signalled(lambda stop: serve_until(stop, shared, listener, bound, on_start, say_stopping))


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` on a new event loop, with an event that SIGTERM and SIGINT set."""

    async def run_main() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        await main(stop)

    # Requests make few cycles, and with thousands in flight, collecting often takes a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    sys.setswitchinterval(_SWITCH_SECONDS)
    uvloop.run(run_main())


async def serve_until(
    stop: asyncio.Event,
    shared: Connections,
    listener: Listener,
    bound: socket.socket,
    on_start: Callable[[str], None],
    on_stop: Callable[[], None],
) -> None:
    """Serve until `stop` is set, and then until the requests already accepted are answered or time is up.

    `on_start` gets the URL once requests are taken. `on_stop` should end any request that is only waiting.
    """
    tls = listener.tls()
    url = url_of(bound, "https" if tls else "http")
    loop = asyncio.get_running_loop()
    stop_listening: Callable[[], object]
    if tls:
        accepting = loop.create_task(_accept_with_tls(bound, tls, shared))
        stop_listening = accepting.cancel
    else:
        server = await loop.create_server(lambda: Connection(shared), sock=bound, backlog=_BACKLOG)
        stop_listening = server.close
    on_start(url)

    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _DEADLINE_CHECK_SECONDS)
        shared.check_deadlines()

    stop_listening()
    shared.stopping = True
    deadline = time.monotonic() + DRAIN_SECONDS
    on_stop()
    while (shared.open or shared.answering) and time.monotonic() < deadline:
        shared.check_deadlines()
        await asyncio.sleep(0.01)


def url_of(bound: socket.socket, scheme: str) -> str:
    """Return the URL of a server on this socket."""
    host, port = bound.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}"


async def _accept_with_tls(bound: socket.socket, tls: ssl.SSLContext, shared: Connections) -> None:
    """Accept TLS clients until cancelled, and count those that are still in their handshake as connections.

    The event loop's own server reports no client before its handshake ends, and so would take any number of them.
    """
    loop = asyncio.get_running_loop()
    handshakes = set[asyncio.Task[None]]()

    async def handshake(client: socket.socket) -> None:
        with suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.connect_accepted_socket(
                lambda: Connection(shared), client, ssl=tls, ssl_handshake_timeout=shared.request_timeout
            )

    with bound:
        bound.setblocking(False)
        bound.listen(_BACKLOG)
        while True:
            try:
                client, _ = await loop.sock_accept(bound)
            except OSError:
                await asyncio.sleep(0.01)
                continue
            if len(handshakes) + len(shared.open) > shared.capacity:
                client.close()
                continue
            task = loop.create_task(handshake(client))
            handshakes.add(task)
            task.add_done_callback(handshakes.discard)


def connection_capacity() -> int:
    """Raise the limit on open files as far as is useful and allowed, and return how many connections fit in it."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CONNECTIONS
    if hard_limit != resource.RLIM_INFINITY:
        wanted = min(wanted, hard_limit)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, wanted), hard_limit))
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A quarter is left for the store, which must get descriptors however many clients there are.
    return min(MAX_CONNECTIONS, soft_limit * 3 // 4)
