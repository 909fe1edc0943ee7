"""The Flask application."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from flask import Flask, Response, request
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


def create_app(service: Service) -> Flask:
    app = Flask("placement.api", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES + 1  # One over, to tell full from cut off.
    app.url_map.merge_slashes = False
    by_path = defaultdict(list)
    for route in ROUTES:
        by_path[route.path].append(route)
    for path, routes in by_path.items():
        # The rule takes every method, since which are allowed depends on the version.
        app.url_map.add(Rule(path, endpoint=path, strict_slashes=False))
        app.view_functions[path] = _view(service, routes)
    unknown_path = _view(service, [])
    app.register_error_handler(NotFound, lambda _: unknown_path())
    return app


def _view(service: Service, routes: Sequence[Route]) -> Callable[..., Response]:
    def view(**variables: Any) -> Response:
        # The request itself, since each use of the proxy costs a look-up.
        current = request._get_current_object()  # type: ignore[attr-defined]
        return dispatch(current, service, routes, variables)

    return view
