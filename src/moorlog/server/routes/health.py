"""The routes that every service has, for its operator."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from moorlog.errors import Damaged, MoorlogError, Unavailable
from moorlog.server.http import openapi
from moorlog.server.http.responses import JSON, Response, answer, document
from moorlog.server.http.router import App, Request, Route
from moorlog.server.metrics import MEDIA_TYPE, Metrics


class Health(msgspec.Struct):
    status: str


def build_app(
    title: str,
    routes: Sequence[Route],
    metrics: Metrics,
    failure: Callable[[], MoorlogError | None],
    extra_types: Sequence[type] = (),
) -> tuple[App, dict[str, Any]]:
    """Return an app of `routes` with `/healthz`, `/metrics` and `/openapi.json` added, and its OpenAPI document.

    `failure` returns why the service cannot do its job, or None while it can.
    """
    healthy = document(Health("ok"))

    async def health(request: Request) -> Response:
        """200 while the service can do its job, and 503 while it cannot."""
        error = failure()
        if error is None:
            return healthy
        # Only these two kinds of error become a 503 whose message names none of the server's files.
        if isinstance(error, Damaged):
            raise Damaged(str(error), error.code) from error
        raise Unavailable(str(error), "standby" if error.code == "standby" else None) from error

    async def prometheus(request: Request) -> Response:
        """Metrics in Prometheus's text format."""
        return metrics.response()

    async def description(request: Request) -> Response:
        """This document."""
        return answer(openapi_json, JSON)

    app = App(routes)
    app.add(
        Route("GET", "/healthz", health, Health),
        Route("GET", "/metrics", prometheus, MEDIA_TYPE),
        Route("GET", "/openapi.json", description),
    )
    metrics.watch("requests_total", "Requests answered", lambda: app.answered, "route", "status")
    openapi_document = openapi.describe(title, app.routes, extra_types)
    openapi_json = msgspec.json.encode(openapi_document)
    return app, openapi_document
