"""Counts requests. Each worker writes to a file of its own, and a scrape adds them all up."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache

from flask import Request
from prometheus_client import Counter, Histogram, Metric, values
from prometheus_client.multiprocess import MultiProcessCollector

from placement.api.routing import Route
from placement.errors import Refusal
from placement.forms import Flag

PREFIX = "pve_placement_"
FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
OTHER = "other"
_CLAIMING = {("PUT", "/claims/<name>"), ("POST", "/claims")}
_OUTCOMES = {
    200: "repeated",
    201: "created",
    202: "queued",
    400: "invalid",
    401: "denied",
    403: "denied",
    500: "error",
}
_ALWAYS_SHOWN = (
    *_OUTCOMES.values(),
    "not_enough_resources",
    "no_available_vm_id",
    "no_available_ip",
)

_requests = Counter(
    f"{PREFIX}requests", "Requests answered.", ["method", "route", "status"], registry=None
)
_seconds = Histogram(
    f"{PREFIX}request_duration_seconds",
    "Time taken to answer, from routing to the finished reply.",
    ["method", "route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10),
    registry=None,
)
_claims = Counter(
    f"{PREFIX}claim_requests",
    "Requests to put a claim or a batch, dry runs aside.",
    ["outcome"],
    registry=None,
)


def record(
    request: Request, routes: Sequence[Route], status: int, code: str | None, seconds: float
) -> None:
    """Record a request in the metrics.

    Labels come from the route table and the code of a refusal, never from the client.
    """
    method = request.method if any(request.method == each.method for each in routes) else OTHER
    path = routes[0].path if routes else OTHER
    count, timing = _series(method, path, status)
    count.inc()
    timing.observe(seconds)
    if (method, path) in _CLAIMING and not _is_dry_run(request):
        named = code.removeprefix("placement.") if code and code != Refusal.code else None
        _claims.labels(named or _OUTCOMES.get(status, OTHER)).inc()


def recorded() -> Iterable[Metric]:
    # Prometheus sees no increase in a series that first appears at 1.
    for outcome in _ALWAYS_SHOWN:
        _claims.labels(outcome)
    if FOLDER_VARIABLE in os.environ:
        return list(MultiProcessCollector(None).collect())  # type: ignore[no-untyped-call]
    return [family for each in (_requests, _seconds, _claims) for family in each.collect()]


def share_between_workers(_arbiter: object) -> None:
    """Set up metrics that all workers share.

    Gunicorn's `on_starting`, which runs once, before any worker is forked.
    """
    folder = os.environ[FOLDER_VARIABLE] = tempfile.mkdtemp(prefix="pve-placement-metrics-")
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # Keeps systemd-tmpfiles out of it.
    # The library looked for the variable when it was imported.
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def stop_sharing(_arbiter: object) -> None:
    """Clean up the shared metrics. This is gunicorn's `on_exit`."""
    shutil.rmtree(os.environ[FOLDER_VARIABLE], ignore_errors=True)


@cache
def _series(method: str, path: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, path, status), _seconds.labels(method, path)


def _is_dry_run(request: Request) -> bool:
    return bool(request.query_string) and any(
        key.strip().lower() == "dry_run" and value.strip().lower() in Flag.truthy
        for key, value in request.args.items()
    )
