"""The path of every request: version, token, route, input, handler, response."""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from flask import Request
from werkzeug.exceptions import ClientDisconnected

from placement.api.auth import ANONYMOUS, authorize, identify
from placement.api.dashboard.layout import refusal_page
from placement.api.metrics_recording import record
from placement.api.parsing import LARGE_BODY_BYTES, load_body, read_body, read_json, read_query
from placement.api.responses import JSON, Response, refuse, respond
from placement.api.routing import Call, Route
from placement.api.versions import OLDEST, NotAcceptable, needs, requested_version
from placement.db.backend import DatabaseUnavailable, unstorable_text
from placement.errors import Invalid, NotFound, Refusal
from placement.logs import request_id
from placement.service import Service
from placement.tokens import Role
from placement.turns import party

log = logging.getLogger("placement.api")


class MethodNotAllowed(Refusal):
    status = 405

    def __init__(self, detail: str, allowed: Sequence[Route]) -> None:
        super().__init__(detail)
        self.headers = {"Allow": ", ".join(sorted({route.method for route in allowed}))}


def dispatch(
    request: Request, service: Service, routes: Sequence[Route], variables: dict[str, Any]
) -> tuple[Response, Callable[[], None]]:
    """Answer a request with the route that matches it. Also gives what logs and counts it.

    `routes` are all those of the request's path: none if the path is unknown.
    """
    started = time.perf_counter()
    own_id = f"req-{uuid.uuid4()}"
    marked = request_id.set(own_id)
    version, outcome, code = None, "", None
    try:
        version = _version(request, routes)
        response = _serve(request, service, routes, variables, version)
    except Refusal as refusal:
        response, outcome = _refuse(request, routes, refusal, version), f" {refusal.detail}"
        code = refusal.code
    except ClientDisconnected:
        response = _refuse(request, routes, Invalid("The body ended early."), version)
    except Exception as error:
        response = _refuse(request, routes, unstorable_text(error) or _fault(), version)
    seconds = time.perf_counter() - started
    request_id.reset(marked)

    def report() -> None:
        record(request, routes, response.status, code, seconds)
        level = logging.DEBUG if request.method == "GET" and not outcome else logging.INFO
        marked = request_id.set(own_id)
        asked = request.method, request.path
        log.log(level, "%s %s %d %.1f ms%s", *asked, response.status, 1000 * seconds, outcome)
        request_id.reset(marked)

    return response, report


def _fault() -> Refusal:
    log.exception("Failed to serve a request.")
    return Refusal("The service failed. Its log has the cause, under this request id.")


def _refuse(
    request: Request, routes: Sequence[Route], refusal: Refusal, version: int | None
) -> Response:
    if routes and routes[0].page:
        page = refusal_page(refusal)
        return respond(request, routes[0], routes[0].default_version, page, time.time())
    return refuse(request, refusal, version, native=bool(routes) and routes[0].native)


def _version(request: Request, routes: Sequence[Route]) -> int:
    default = routes[0].default_version if routes else OLDEST
    if routes and routes[0].native:
        return default
    version = requested_version(request.environ.get("HTTP_OPENSTACK_API_VERSION", ""))
    return default if version is None else version


def _serve(
    request: Request,
    service: Service,
    routes: Sequence[Route],
    variables: dict[str, Any],
    version: int,
) -> Response:
    method = "GET" if request.method == "HEAD" else request.method
    current = [route for route in routes if route.since <= version <= route.until]
    route = next((route for route in current if route.method == method), None)
    try:
        if route is None:
            is_public = bool(routes) and all(route.role is None for route in routes)
            authorize(request, service, None if is_public else Role.READER)
            raise _no_such_route(request, method, routes, current)
        if route.role is None and route.native:
            caller = identify(request, service)
        else:
            caller = authorize(request, service, route.role, route.page)
    except DatabaseUnavailable as outage:
        raise _without_cause(outage) from None
    if route.reply and method == "GET" and not route.native and route.role is not None:
        _check_accepts_json(request)
    call = Call(service, version, caller, read_query(request, route, version))
    raw = read_body(request, route) if route.body else b""
    is_large = len(raw) > LARGE_BODY_BYTES
    party.set(caller.project)
    is_heavy = route.heavy or is_large
    with service.heavy_work.turn(route, is_large=is_large) if is_heavy else nullcontext():
        if route.body:
            call.sent = read_json(raw, route)
            if route.subject:
                route.subject(call, variables)
            call.body = load_body(call.sent, route, version, is_large=is_large)
        try:
            reply = route.handler(call, **variables)
        except DatabaseUnavailable as outage:
            raise _without_cause(outage) if caller is ANONYMOUS else outage from None
        return respond(request, route, version, reply, service.ledger.clock())


def _without_cause(outage: DatabaseUnavailable) -> DatabaseUnavailable:
    """Keep an outage's cause, which can name the database's host and user, from unknown callers."""
    log.warning("%s", outage.detail)
    outage.detail = "The database is unavailable. The log has the cause, under this request id."
    return outage


def _no_such_route(
    request: Request, method: str, routes: Sequence[Route], current: Sequence[Route]
) -> Refusal:
    later = [route.since for route in routes if route.method == method]
    hint = f" {needs(min(later))}" if later else ""
    if not routes or (later and not current):
        return NotFound(f"There is nothing at {request.path[:200]}.{hint}")
    return MethodNotAllowed(f"{request.method} is not allowed here.{hint}", current or routes)


def _check_accepts_json(request: Request) -> None:
    accept = request.environ.get("HTTP_ACCEPT")
    # Looked for as text, since Java's `*/*; q=.2` does not parse.
    if accept and accept != JSON and "*/*" not in accept and not request.accept_mimetypes[JSON]:
        raise NotAcceptable("Replies are application/json, which the Accept header rules out.")
