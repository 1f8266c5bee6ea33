"""The OpenAPI document of a table of routes."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from moorlog.protocol.wire import Problem
from moorlog.server.http.responses import JSON, PROBLEM
from moorlog.server.http.router import Route

_REFERENCE = "#/components/schemas/{name}"
_TOKEN_SCHEME = {
    "type": "http",
    "scheme": "bearer",
    "description": "Needed on a private log. `moorlog token` makes one.",
}


def without_attributes(docstring: str) -> str:
    """Return a model's docstring as a schema's description. Its list of attributes is for readers of Python."""
    # Before 0.23, msgspec keeps a docstring's indentation, which Markdown would show as code.
    description, _, _ = inspect.cleandoc(docstring).partition("\n\nAttributes:")
    return description


def describe(title: str, routes: Sequence[Route], extra_types: Sequence[type] = ()) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document of `routes`. It also has the schemas of `extra_types`, which no route names."""
    answer_types = [route.answer for route in routes if not isinstance(route.answer, str)]
    types = [Problem, *extra_types, *answer_types]
    references, definitions = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, references, strict=True))
    for definition in definitions.values():
        if "description" in definition:
            definition["description"] = without_attributes(definition["description"])

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operations = paths.setdefault(route.path, {})
        operations[route.method.lower()] = _operation(route, schemas)

    components: dict[str, Any] = {"schemas": definitions}
    if any(route.private for route in routes):
        components["securitySchemes"] = {"token": _TOKEN_SCHEME}
    return {"openapi": "3.1.0", "info": {"title": title, "version": "1"}, "paths": paths, "components": components}


def _operation(route: Route, schemas: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    docstring = inspect.getdoc(route.handler) or ""
    summary, _, details = docstring.partition("\n\n")
    content: dict[str, Any]
    if isinstance(route.answer, str):
        media_type, _, _ = route.answer.partition(";")
        content = {media_type: {}}
    else:
        content = {JSON: {"schema": schemas[route.answer]}}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "parameters": _parameters(route),
        "responses": {
            "200": {"description": "Done", "content": content},
            "default": {"description": "Not done", "content": {PROBLEM: {"schema": schemas[Problem]}}},
        },
    }
    if details:
        operation["description"] = details
    if route.body:
        schema = {"type": "string", "format": "binary", "maxLength": route.body_limit}
        operation["requestBody"] = {"required": True, "content": {route.body: {"schema": schema}}}
    if route.private:
        # The empty choice says that a public log needs no token.
        operation["security"] = [{}, {"token": []}]
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = []
    for name in re.findall(r"\{(\w+)\}", route.path):
        parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": "string"}})
    if route.query is not None:
        query_schema = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
        for name, schema in query_schema["properties"].items():
            required = name in query_schema["required"]
            parameters.append({"name": name, "in": "query", "required": required, "schema": schema})
    return parameters
