"""A table of routes. The same table finds handlers, checks queries, bounds bodies, and gives the OpenAPI document."""

import functools
import logging
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, get_origin
from urllib.parse import unquote_plus

import msgspec

from moorlog.errors import InputError, MoorlogError, NotFound, Refused, Unavailable
from moorlog.server.http.responses import JSON, Response, problem

logger = logging.getLogger("moorlog")
# An error about a query may quote it, and is cut to this many characters.
_MAX_QUOTED = 300
# RFC 1952, section 2.3.1. No body that a route takes starts in this way.
_GZIP_START = b"\x1f\x8b"
_COMPRESSIONS = frozenset(["br", "compress", "deflate", "gzip", "x-gzip", "zstd"])


class Query(msgspec.Struct, forbid_unknown_fields=True, frozen=True, gc=False):
    """The base of each route's parameters."""


class Request:
    """One request. `App` fills in `route`, and then `query` with an instance of the route's `Query`."""

    __slots__ = ("body", "headers", "input_ended", "method", "path", "query", "query_text", "route")

    def __init__(self, method: str, path: str, query_text: bytes, headers: dict[bytes, bytes]) -> None:
        self.method = method
        self.path = path
        self.query_text = query_text
        self.headers = headers
        self.route: Route | None = None
        self.query: Any = None
        self.body = b""
        # Whether the connection is lost, or the client has closed its side. It may change while the handler runs.
        self.input_ended = False

    def header(self, name: bytes) -> str:
        """Return the first header of this lower-case name, or an empty string if there is none."""
        return self.headers.get(name, b"").decode("latin-1").strip()


class Route(NamedTuple):
    """One method on one path. The handler's name and docstring describe it in the OpenAPI document."""

    method: str
    # A `{name}` in the path stands for any text, slashes included.
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    # A media type, or the type of a JSON document.
    answer: Any = JSON
    query: type[Query] | None = None
    # The media type of the request's body, and the most bytes that it may have.
    body: str | None = None
    body_limit: int = 0
    # Whether a private log asks for a token. This only describes the route: its handler makes the check.
    private: bool = False


def busy(why: str) -> Unavailable:
    """Return the error that asks a client to try again, because a limit on load has been reached."""
    return Unavailable(f"the server is busy: {why}; try again shortly", "busy")


class App:
    """Finds each request's route, calls its handler, and turns any error into a response."""

    def __init__(self, routes: Sequence[Route] = ()) -> None:
        self.routes: list[Route] = []
        # How many requests were answered, by route and status.
        self.answered = Counter[tuple[str, int]]()
        self.access_log = False
        self._exact: dict[tuple[str, str], Route] = {}
        self._patterns: list[tuple[re.Pattern[str], Route]] = []
        self._last_logged_failure = ""
        self.add(*routes)

    def add(self, *routes: Route) -> None:
        """Add routes. Where two patterns match a path, the one that was added first wins."""
        for route in routes:
            self.routes.append(route)
            self._exact[route.method, route.path] = route
            self._patterns.append((_path_pattern(route.path), route))

    def admit(self, request: Request) -> int:
        """Set a request's route before its body is read, and return the most bytes that the body may have.

        Raises NotFound (`no_route`) or Refused (`wrong_method`).
        """
        route = self._exact.get((request.method, request.path))
        if route is None:
            route = self._match(request)
        request.route = route
        return route.body_limit

    async def respond(self, request: Request, refusal: MoorlogError | None) -> Response:
        """Return the response to a request, or to `refusal` if there is one. Every error becomes a problem document."""
        started = time.monotonic()
        route = request.route
        try:
            if refusal is not None:
                raise refusal
            if route is None:
                raise NotFound("there is no such route", "no_route")
            if route.body is not None:
                _check_not_compressed(request)
            if route.query is not None:
                if request.query_text:
                    request.query = _parse_query(request.query_text, route.query)
                else:
                    request.query = _default_query(route.query)
            response = await route.handler(request)
        except MoorlogError as error:
            response = problem(error)
            if response.status == 503:
                self._log_failure(error)
        except Exception:
            logger.exception("a request for %r failed", request.path)
            response = problem(MoorlogError("the server failed; its own log says why", "internal"))

        route_name = route.path if route else "other"
        self.answered[route_name, response.status] += 1
        if self.access_log:
            _log_request(request, response, time.monotonic() - started)
        return response

    def _log_failure(self, error: MoorlogError) -> None:
        """Log why the server is unavailable, once for each run of the same message."""
        if str(error) != self._last_logged_failure:
            self._last_logged_failure = str(error)
            level = logging.INFO if error.code == "standby" else logging.ERROR
            logger.log(level, "%s", error, extra={"facts": {"code": error.code}})

    def _match(self, request: Request) -> Route:
        """Return the route of a request that has no exact one: a HEAD request, or a path that fits a pattern."""
        allowed = set()
        for pattern, route in self._patterns:
            if not pattern.fullmatch(request.path):
                continue
            if route.method == request.method:
                return route
            if route.method == "GET":
                if request.method == "HEAD":
                    return route
                allowed.add("HEAD")
            allowed.add(route.method)
        if not allowed:
            raise NotFound("there is no such route; /openapi.json lists them", "no_route")
        error = Refused(f"this route does not take {request.method}", "wrong_method")
        error.details["allow"] = ", ".join(sorted(allowed))
        raise error


def _check_not_compressed(request: Request) -> None:
    """Raise InputError if the body is compressed. No route takes that, and each would only call the body malformed."""
    if request.body.startswith(_GZIP_START):
        encoding = "gzip"
    elif b"content-encoding" in request.headers:
        encoding = request.header(b"content-encoding").lower()
    else:
        return
    if encoding in _COMPRESSIONS:
        raise InputError(
            f"the request's body is compressed ({encoding}), and this server takes no compressed requests; "
            "send it uncompressed, with no Content-Encoding"
        )


def _path_pattern(path: str) -> re.Pattern[str]:
    literal_parts = re.split(r"\{\w+\}", path)
    pattern = ".+".join(re.escape(part) for part in literal_parts)
    # If a newline could fail a match, two names in a path would make that take quadratic time.
    return re.compile(pattern, re.DOTALL)


def _log_request(request: Request, response: Response, seconds: float) -> None:
    facts = {"method": request.method, "path": request.path, "status": response.status, "seconds": round(seconds, 6)}
    logger.info("request", extra={"facts": facts})


@functools.cache
def _default_query(query_type: type[Query]) -> Query:
    return _parse_query(b"", query_type)


@functools.cache
def _repeatable_names(query_type: type[Query]) -> set[str]:
    """Return the parameters that may be given several times, which are those whose type is a tuple."""
    return {field.encode_name for field in msgspec.structs.fields(query_type) if get_origin(field.type) is tuple}


def _parse_query(text: bytes, query_type: type[Query]) -> Query:
    """Return a query string as a `query_type`. Raises InputError for a missing, unknown, repeated or bad parameter."""
    try:
        values: dict[str, Any] = {}
        for pair in text.decode().split("&"):
            if not pair:
                continue
            name, _, value = pair.partition("=")
            value = unquote_plus(value, errors="strict")
            if name in _repeatable_names(query_type):
                values.setdefault(name, []).append(value)
            elif name in values:
                raise ValueError(f"{name} is given twice")
            else:
                values[name] = value
        return msgspec.convert(values, query_type, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"the query is malformed: {str(error)[:_MAX_QUOTED]}") from error
