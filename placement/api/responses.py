"""Turns replies and refusals into HTTP responses."""

from functools import lru_cache
from html import escape
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson
from flask import Request
from marshmallow import Schema, fields
from werkzeug.http import HTTP_STATUS_CODES, http_date
from werkzeug.urls import iri_to_uri

from placement.api.routing import Reply, Route, about, field_as_of
from placement.api.versions import HEADER, since
from placement.errors import Refusal
from placement.logs import request_id

JSON = "application/json"
RETRY_AFTER_SECONDS = 5
CACHE_HEADERS = 15

_http_date = lru_cache(maxsize=16)(http_date)


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    @property
    def status_line(self) -> str:
        return f"{self.status} {HTTP_STATUS_CODES[self.status].upper()}"


class Error(Schema):
    status = fields.Integer()
    title = about("The status as words.", fields.String())
    detail = about("The cause, for people. Its wording may change.", fields.String())
    code = since(23, about("A stable name for the cause, for programs.", fields.String()))
    request_id = about("Marks this request's lines in the log.", fields.String())


class Errors(Schema):
    errors = fields.List(fields.Nested(Error))


def respond(request: Request, route: Route, version: int, reply: Reply, now: float) -> Response:
    body = reply.body
    if body is not None and not isinstance(body, bytes):
        assert route.reply is not None
        body = orjson.dumps(field_as_of(version, route.reply).serialize("body", {"body": body}))
    headers = dict(reply.headers)
    if reply.location:
        path = quote(request.root_path + reply.location, safe="/%!$&'()*+,:;=@")
        headers["Location"] = f"{request.scheme}://{request.host}{path}" if request.host else path
    elif "Location" in headers:
        headers["Location"] = iri_to_uri(headers["Location"])
    if version >= CACHE_HEADERS and (body or reply.modified is not None):
        headers["Last-Modified"] = _http_date(int(reply.modified or now))
        headers.setdefault("Cache-Control", "no-cache")
    return _response(body, reply.status or route.statuses[0], route.media_type, version, headers)


def refuse(request: Request, refusal: Refusal, version: int | None, *, native: bool) -> Response:
    """Build the response for a refusal.

    `version` is None if the refusal is of the version header itself.
    """
    title = HTTPStatus(refusal.status).phrase
    # osc-placement shows only the last line of a detail.
    detail = " ".join(refusal.detail.splitlines()).encode(errors="replace").decode()
    headers = dict(getattr(refusal, "headers", {}))
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if refusal.status == 503:
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    if not native and request.accept_mimetypes.best_match([JSON, "text/html"]) == "text/html":
        page = f"<!doctype html><title>{title}</title><h1>{title}</h1><p>{escape(detail)}</p>"
        return _response(
            page.encode(), refusal.status, "text/html; charset=utf-8", version, headers
        )
    error: dict[str, Any] = {"status": refusal.status, "title": title, "detail": detail}
    error |= {"code": refusal.code, "request_id": request_id.get()}
    [shown] = field_as_of(version or 0, Errors).serialize("it", {"it": {"errors": [error]}})[
        "errors"
    ]
    body = orjson.dumps({"errors": [shown | refusal.extra]})
    return _response(body, refusal.status, JSON, version, headers)


def _response(
    body: bytes | None, status: int, media_type: str, version: int | None, headers: dict[str, str]
) -> Response:
    headers["X-OpenStack-Request-Id"] = request_id.get()
    if version is not None:
        headers[HEADER] = f"placement 1.{version}"
        headers["Vary"] = HEADER.lower()
    if body is not None:
        headers["Content-Type"] = media_type
    if status != HTTPStatus.NO_CONTENT:
        headers["Content-Length"] = str(len(body or b""))
    return Response(status, list(headers.items()), body or b"")
