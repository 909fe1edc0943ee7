"""The Flask application."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, Request
from flask.sessions import NullSession, SessionInterface
from werkzeug.exceptions import NotFound
from werkzeug.routing import Rule

from placement.api import compat, metrics, native, openapi  # noqa: F401  They declare routes.
from placement.api.dashboard import (  # noqa: F401
    activity,
    attention,
    capacity,
    failover,
    fit,
    guests,
    headroom,
    plans,
    sign_in,
    teams,
    timeline,
)
from placement.api.dispatch import dispatch
from placement.api.parsing import MAX_BODY_BYTES
from placement.api.routing import ROUTES, Route
from placement.service import Service


class Application(Flask):
    """Hands every request to `dispatch`, which has its own errors and takes every method.

    Flask's hooks, signals and sessions are left out: none is used, and they cost a tenth of a read.
    """

    def __init__(self, service: Service) -> None:
        super().__init__("placement.api", static_folder=None)
        self.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES + 1  # To tell full from cut off.
        self.session_interface = _NoSessions()
        self._service = service
        self._routes: dict[str, list[Route]] = defaultdict(list)
        for route in ROUTES:
            self._routes[route.path].append(route)
        self.url_map.merge_slashes = False
        for path in self._routes:
            self.url_map.add(Rule(path, endpoint=path, strict_slashes=False))
        self._paths = self.url_map.bind("")

    def create_url_adapter(self, request: Request | None) -> None:
        """Make none for each request, since routes depend on the path alone."""

    def do_teardown_request(self, exc: BaseException | None = None) -> None:
        pass

    do_teardown_appcontext = do_teardown_request

    def wsgi_app(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with self.request_context(environ) as context:
            request = context.request
            response, report = dispatch(request, self._service, *self._match(request.path))
        start_response(response.status_line, response.headers)
        return _then(b"" if request.method == "HEAD" else response.body, report)

    def _match(self, path: str) -> tuple[list[Route], dict[str, Any]]:
        if "<" not in path and path in self._routes:
            return self._routes[path], {}
        try:
            rule, variables = self._paths.match(path)
        except NotFound:
            return [], {}
        return self._routes[rule], dict(variables)


def _then(body: bytes, afterwards: Callable[[], None]) -> Iterator[bytes]:
    try:
        yield body
    finally:  # Also if the client has gone.
        afterwards()


class _NoSessions(SessionInterface):
    _NONE = NullSession()

    def open_session(self, app: Flask, request: Request) -> NullSession:
        return self._NONE


def create_app(service: Service) -> Flask:
    return Application(service)
