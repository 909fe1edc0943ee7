"""The OpenAPI document, read off the routes and the schemas that serve them."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from http import HTTPStatus
from importlib.metadata import version

import orjson
from apispec import APISpec
from marshmallow import fields

from placement.api.compat.candidate_query import Subtrees
from placement.api.compat.query_fields import Aggregates, Traits
from placement.api.json_schema import Converter, Json
from placement.api.parsing import MAX_BODY_BYTES
from placement.api.responses import JSON, Errors
from placement.api.routing import ROUTES, Call, Reply, Route, field_as_of, native, parameters_as_of
from placement.api.versions import HEADER, LATEST, OLDEST
from placement.tokens import Role

PATH_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")
_TOKENS = {
    "token": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
_DESCRIPTION = (
    f"The OpenStack Placement API as of version 1.{LATEST}, and this service's own routes, which "
    "have no versions. `x-since` and `x-until` give the first and last version that has a route "
    "or a field, and `x-role` the least role that may call a route."
)


@native("GET", "/openapi.json", Role.READER, reply=fields.Dict())
def show_openapi(call: Call) -> Reply:
    """Describe every route in OpenAPI 3.1, as of the latest version."""
    return Reply(_document())


@cache
def _document() -> bytes:
    info = {"description": _DESCRIPTION}
    spec = APISpec("pve-placement", version("pve-placement"), "3.1.0", info=info)
    for name, scheme in _TOKENS.items():
        spec.components.security_scheme(name, scheme)
    for route in ROUTES:
        if route.until == LATEST:
            spec.path(template(route), operations={route.method.lower(): _operation(spec, route)})
    return orjson.dumps(spec.to_dict())


def template(route: Route) -> str:
    return PATH_VARIABLE.sub(r"{\1}", route.path)


def resource(route: Route) -> str:
    """Return the name of the route's group.

    Routes are grouped by the module that declares them.
    """
    module = route.handler.__module__.rpartition(".")[2]
    return "dashboard" if route.page else module.replace("_", "-")


def _operation(spec: APISpec, route: Route) -> Json:
    summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n\n")
    operation: Json = {
        "operationId": route.handler.__name__,
        "tags": [resource(route)],
        "summary": " ".join(summary.split()),
        "parameters": list(_parameters(spec, route)),
        "responses": _responses(spec, route),
        "security": [] if route.role is None else [{name: []} for name in _TOKENS],
    }
    if more:
        operation["description"] = more
    if route.role is not None:
        operation["x-role"] = str(route.role)
    if route.since > OLDEST:
        operation["x-since"] = f"1.{route.since}"
    if route.body:
        body = field_as_of(LATEST, route.body)
        # Our own routes read no body as an empty one.
        optional = route.native and isinstance(body, fields.Nested) and not body.schema.validate({})
        content = {JSON: {"schema": Converter(spec, "body").field2property(body)}}
        operation["requestBody"] = {"required": not optional, "content": content}
    return operation


def _parameters(spec: APISpec, route: Route) -> Iterator[Json]:
    for name in PATH_VARIABLE.findall(route.path):
        schema: Json = {"type": "string"} | ({"format": "uuid"} if name.endswith("uuid") else {})
        yield {"name": name, "in": "path", "required": True, "schema": schema}
    if not route.native:
        latest = f"placement 1.{LATEST}"
        yield {
            "name": HEADER,
            "in": "header",
            "description": f"Without it the version is 1.{route.default_version}. Earlier "
            "versions are served too, but this document does not describe them.",
            "required": route.default_version < LATEST and route.role is not None,
            "schema": {"type": "string", "enum": [latest, "placement latest"], "default": latest},
        }
    suffixed = {}
    for name, field in parameters_as_of(LATEST, route.query).items() if route.query else ():
        schema = Converter(spec, "query").field2property(field)
        if suffix := field.metadata.get("suffix"):
            suffixed["^" + name.replace("{suffix}", suffix.pattern) + "$"] = schema
            continue
        notes: Json = {key: schema.pop(key) for key in ("description", "x-since") if key in schema}
        if isinstance(field, Traits | Aggregates | Subtrees):
            schema = {"type": "array", "items": schema}
        yield {"name": name, "in": "query", "required": field.required, "schema": schema, **notes}
    if suffixed:
        yield {
            "name": "groups",
            "in": "query",
            "description": "Each key is a parameter of its own, as in `resources_gpu=VGPU:1`.",
            "style": "form",
            "explode": True,
            "schema": {
                "type": "object",
                "patternProperties": suffixed,
                "additionalProperties": False,
            },
        }


def _responses(spec: APISpec, route: Route) -> Json:
    converter, responses = Converter(spec, "reply"), dict[str, Json]()
    for status in route.statuses:
        response: Json = {"description": HTTPStatus(status).phrase}
        if route.reply and status != HTTPStatus.NO_CONTENT:
            schema = converter.field2property(field_as_of(LATEST, route.reply))
            response["content"] = {JSON: {"schema": schema}}
        elif route.media_type != JSON:
            response["content"] = {route.media_type: {"schema": {"type": "string"}}}
        responses[str(status)] = response
    refusal = {JSON: {"schema": converter.field2property(field_as_of(LATEST, Errors))}}
    common = dict(_common_errors(route))
    for status in sorted({*common, *route.errors}):
        causes = filter(None, (route.errors.get(status), common.get(status)))
        responses[str(status)] = {"description": " Or: ".join(causes), "content": refusal}
    return responses


def _common_errors(route: Route) -> Iterator[tuple[int, str]]:
    yield 400, "The request is malformed, or needs another version."
    if route.role is not None:
        yield 401, "The token is missing, unknown or revoked."
        if route.role > Role.READER or (route.native and route.query):
            yield 403, "The token's role or project does not allow this."
    if route.since > OLDEST or "<" in route.path:
        yield 404, "There is nothing at this path, in this version."
    if not route.native:
        yield 406, "The version is not served, or `Accept` rules out JSON."
    if route.body:
        yield 413, f"The body has more than {MAX_BODY_BYTES:,} bytes."
        if not route.native:
            yield 415, "The body is not `application/json`."
    yield 503, "The database cannot be reached just now. Send the request again."
