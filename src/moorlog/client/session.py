"""Calling a moorlog server: tokens, retries, and problem documents turned into errors."""

import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from moorlog.client.http import Http, HttpResponse
from moorlog.errors import InputError, MoorlogError, NotFound, Refused, Unavailable
from moorlog.protocol.backend import ON_ANSWER, RETRY, SEEN, rate_limit_seconds
from moorlog.protocol.wire import KNOWN_SIZE, Problem, is_temporary

T = TypeVar("T")
_RESPONSE_SECONDS = 15
_RESPONSE_BYTES = 16 << 20
_FIRST_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 5
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 1 << 18
# The codes of failures that asking again at once would not mend.
_FINAL_CODES = (
    "read_only",
    "not_sealed",
    "too_large",
    "bad_certificate",
    "not_moorlog",
    "behind",
    "damaged",
    "bad_policy",
)
_COMMA_BEFORE_URL = re.compile(r"\s*,\s*(?=\w+://)")


@dataclass
class _Call:
    """One request, and what its attempts have shown so far."""

    path: str
    query: dict[str, Any]
    body: bytes | None
    extra_seconds: float
    limit: int
    # The pause that the last response asked for, in seconds.
    retry_after: float = 0


class Session:
    """The calls to one log. `url` may be several, with commas between, and a failure moves on to the next.

    A call that fails is tried again for `retry_for` seconds. Once the server has asked for a token, `mint` gives
    the tokens to try, in order.
    """

    def __init__(self, url: str, retry_for: float, token: str | None, mint: Callable[[], Iterable[str]] | None) -> None:
        if "?" in url or "#" in url:
            raise InputError("this is not a URL of a log, which has no query or fragment; drop what follows ? or #")
        self._token = (token or "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError("the token is malformed; `moorlog token` makes one")
        self._servers = [Http(each) for each in _COMMA_BEFORE_URL.split(url)]
        self._retry_for = retry_for
        self._mint = mint
        self._closed = threading.Event()
        # The server in use.
        self.http = self._servers[0]
        # The size of the newest head that the caller has seen, which a replica must have reached to answer.
        self.known_size: Callable[[], int] = lambda: 0

    def close(self) -> None:
        """Close the connections. A call on another thread makes no further attempt."""
        self._closed.set()
        for http in self._servers:
            http.close()

    def call(
        self,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        body: bytes | None = None,
        wait: float = 0,
        limit: int = _RESPONSE_BYTES,
    ) -> bytes:
        """Return the body of a successful response, or raise the error that the server's problem document names.

        `wait` is how long the server may rightly take, beyond the usual. Query values of None are left out.
        Every request can be repeated safely: an entry that is submitted twice is logged once.
        """
        parameters = {name: value for name, value in (query or {}).items() if value is not None}
        upload_seconds = len(body or b"") / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        call = _Call(path, parameters, body, wait + upload_seconds, limit)
        deadline = None
        backoff = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return self._try_each_server(call)
            except Unavailable as error:
                if deadline is None:
                    deadline = time.monotonic() + self._retry_for
                may_pass = _another_server_may_do(error) and error.code not in _FINAL_CODES
                if not may_pass or not RETRY.get() or time.monotonic() >= deadline:
                    raise
                limit_ends = time.monotonic() + rate_limit_seconds(error)
                if limit_ends > deadline:
                    raise
                call.retry_after = max(call.retry_after, rate_limit_seconds(error))
            pause = max(call.retry_after, backoff)
            pause += min(pause, _MAX_PAUSE_SECONDS) * random.uniform(0, 0.5)
            seconds_left = max(deadline - time.monotonic(), 0)
            self._pause(min(pause, seconds_left))
            backoff = min(2 * backoff, _MAX_PAUSE_SECONDS / 2)

    def document(
        self,
        kind: type[T],
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        wait: float = 0,
        limit: int = _RESPONSE_BYTES,
    ) -> T:
        """Make a `call`, and return its JSON response as a `kind`. Raises `Unavailable` if it is not one."""
        body = self.call(path, query, wait=wait, limit=limit)
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.not_moorlog(f"/{path} is malformed ({error})") from error

    def not_moorlog(self, what: str) -> Unavailable:
        """Return the error for a response that no moorlog server would send."""
        return Unavailable(f"{self.http.name} does not answer as a moorlog server does: {what}", "not_moorlog")

    def _try_each_server(self, call: _Call) -> bytes:
        """If every server fails, raise the first failure that may pass, or else the first of all."""
        failures: list[MoorlogError] = []
        for _ in self._servers:
            http = self.http
            try:
                return self._try_server(http, call)
            except (Unavailable, Refused) as error:
                # Only the server that writes applies rate limits.
                if not _another_server_may_do(error) or error.code == "rate_limited":
                    raise
                failures.append(error)
            following = (self._servers.index(http) + 1) % len(self._servers)
            self.http = self._servers[following]
        for failure in failures:
            if failure.code not in _FINAL_CODES:
                raise failure
        raise failures[0]

    def _try_server(self, http: Http, call: _Call) -> bytes:
        call.retry_after = 0
        response = self._send(http, call, self._token)
        if response.status == 401 and self._mint is not None:
            for token in self._mint():
                response = self._send(http, call, token)
                if response.status != 401:
                    self._token = token
                    break
        if response.status == 200:
            return response.body
        seconds = _retry_after(response)
        call.retry_after = min(seconds, _MAX_PAUSE_SECONDS)
        error = self._error_in(response)
        if error.code == "rate_limited":
            error.details["retry_after"] = seconds
        raise error

    def _send(self, http: Http, call: _Call, token: str) -> HttpResponse:
        if self._closed.is_set():
            raise InputError(f"the connection to {http.name} is closed", "closed")
        headers = {KNOWN_SIZE: str(max(self.known_size(), SEEN.get()))}
        if token:
            headers["authorization"] = f"Bearer {token}"
        if call.body is not None:
            headers["content-type"] = "application/msgpack" if call.path == "add-batch" else "text/plain"
        timeout = _RESPONSE_SECONDS + call.extra_seconds
        response = http.request(
            call.path, limit=call.limit, timeout=timeout, body=call.body, query=call.query, headers=headers
        )
        if not is_temporary(response.status):
            on_answer = ON_ANSWER.get()
            on_answer()
        return response

    def _pause(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _error_in(self, response: HttpResponse) -> MoorlogError:
        try:
            return msgspec.json.decode(response.body, type=Problem).error()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass  # It came from a proxy, or from some other kind of server.
        if is_temporary(response.status):
            return Unavailable(f"{self.http.name} answered {response.summary}")
        if response.status == 404:
            return NotFound(f"{self.http.name} answered 404; is that the log's URL?", "no_route")
        if response.status in (401, 403, 413):
            return Refused(f"{self.http.name} answered {response.summary}")
        location = response.headers.get("location")
        if location:
            return self.not_moorlog(f"it redirects to {location[:200]!r}; use that URL")
        return self.not_moorlog(response.summary)


def _another_server_may_do(error: MoorlogError) -> bool:
    """Whether the failure is this server's own, rather than the log's verdict on the request."""
    if isinstance(error, Refused):
        return error.code == "read_only"
    return error.code != "witness_timeout"


def _retry_after(response: HttpResponse) -> float:
    """The seconds that a Retry-After header asks for. A date there is ignored."""
    header = response.headers.get("retry-after", "")
    if not re.fullmatch("[0-9]{1,9}", header):
        return 0
    return int(header)
