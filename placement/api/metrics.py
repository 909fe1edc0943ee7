"""`/metrics`. State is read from the ledger at each scrape, so every worker tells the same."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from placement.api.metrics_recording import PREFIX, recorded
from placement.api.routing import Call, Reply, native
from placement.claims import quotas
from placement.config.settings import Settings
from placement.jobs import engine
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.claim import State
from placement.model.move import MoveState
from placement.operations import capacity, deferral
from placement.planning.failover.spare import Spare
from placement.store import clusters, overview, pausing
from placement.store.overview import Overview, Usages
from placement.store.violations import load_violations
from placement.tokens import Role

TEXT = "text/plain; version=0.0.4; charset=utf-8"
_FIGURES = {
    "capacity": "What it offers, after reserves and the allocation ratio.",
    "used": "What guests and holds take.",
    "pending": "The part of used that is held for no guest yet.",
    "excess": "What is used beyond capacity.",
}
_RECENT_FAILURES = 100

Labels = Sequence[str | None]


@dataclass(frozen=True)
class _Scrape:
    families: Sequence[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@native("GET", "/metrics", Role.READER, media_type=TEXT)
def show_metrics(call: Call) -> Reply:
    """Report capacity, use, claims, latency, sync and jobs in Prometheus's text format."""
    settings = call.settings
    with call.ledger.read() as reading:
        state = [
            *_capacity(overview.read(reading, settings)),
            *_sync(reading, settings),
            *_work(reading, settings),
            _violations(reading, settings),
            *_quotas(reading, settings),
        ]
        closed = clusters.closed_to_claims(
            reading.connection, reading.snapshot, settings, reading.now
        )
        seen = [name for name in settings.cluster if name not in closed]
        spares = [capacity.spare_capacity(reading, settings, name) for name in seen]
    state += _failover(settings, spares)
    return Reply(generate_latest(_Scrape([*state, *recorded()])))


def _capacity(found: Overview) -> Iterator[Metric]:
    place, nodes = ["cluster", "node"], [((each.cluster, each.node), each) for each in found.nodes]
    enabled = ((labels, not node.disabled_because) for labels, node in nodes)
    yield _gauge("node_enabled", "1 if it takes claims.", place, enabled)
    guests = ((labels, node.guests) for labels, node in nodes)
    yield _gauge("node_guests", "Guests on it, templates aside.", place, guests)
    yield from _usage("node", place, [(labels, node.resources) for labels, node in nodes])
    yield from _usage("pool", ["pool"], [([pool.name], pool.resources) for pool in found.pools])
    disks = [((s.cluster, s.node, s.storage, s.name), s.resources) for s in found.storages]
    yield from _usage("storage", [*place, "storage", "provider"], disks)


def _usage(
    kind: str, names: Sequence[str], rows: Sequence[tuple[Labels, Usages]]
) -> Iterator[Metric]:
    for figure, text in _FIGURES.items():
        samples = (
            ([*labels, name], getattr(usage, figure))
            for labels, usages in rows
            for name, usage in usages.items()
        )
        yield _gauge(f"{kind}_{figure}", text, [*names, "resource_class"], samples)


def _sync(reading: ReadTransaction, settings: Settings) -> Iterator[Metric]:
    known, now = clusters.known(reading.connection, settings), reading.now
    synced = [known[name] for name in settings.cluster]
    ages = (([c.name], math.inf if c.healthy_at is None else now - c.healthy_at) for c in synced)
    yield _gauge("sync_age_seconds", "Since the last healthy round began.", ["cluster"], ages)
    states = (
        ([cluster.name, state], cluster.state(now) == state)
        for cluster in synced
        for state in ("ok", "failing", "stale")
    )
    yield _gauge("sync_state", "1 for the state that it is in.", ["cluster", "state"], states)
    warnings = (([cluster.name], len(cluster.warnings)) for cluster in synced)
    yield _gauge("sync_warnings", "Warnings of the last round.", ["cluster"], warnings)


def _failover(settings: Settings, spares: Sequence[Spare]) -> Iterator[Metric]:
    def survives(spare: Spare) -> bool:
        tolerated = settings.cluster[spare.census.cluster].tolerate_node_failures
        return capacity.survives(spare, max(1, tolerated))

    by_cluster = (([each.census.cluster], survives(each)) for each in spares)
    yield _gauge("failover_survives", "1 if it survives any node's loss.", ["cluster"], by_cluster)
    by_node = (
        ([each.census.cluster, places.node_name(node)], each.left((at,)))
        for each in spares
        for at, node in enumerate(each.restarts.nodes)
    )
    text = "Guests that would fit nowhere if it died."
    yield _gauge("failover_no_room", text, ["cluster", "node"], by_node)


def _violations(reading: ReadTransaction, settings: Settings) -> Metric:
    counts = Counter(name for each in load_violations(reading, settings) for name in each.clusters)
    by_cluster = (([name], counts[name]) for name in settings.cluster)
    return _gauge("violations", "Rules that are broken now.", ["cluster"], by_cluster)


def _quotas(reading: ReadTransaction, settings: Settings) -> Iterator[Metric]:
    rows = [
        ([project, name], figures)
        for project in settings.quotas
        for name, figures in quotas.beside_use(reading, settings, project).items()
    ]
    names = ["project", "resource_class"]
    limits = ((labels, each.limit) for labels, each in rows if each.limit is not None)
    yield _gauge("project_limit", "Its quota, by class and of claims.", names, limits)
    used = ((labels, each.used) for labels, each in rows)
    yield _gauge("project_used", "What a project with a quota holds.", names, used)


def _work(reading: ReadTransaction, settings: Settings) -> Iterator[Metric]:
    connection = reading.connection
    claims = Counter(overview.claims_by_state(connection))
    by_state = (([state], claims[state]) for state in (*State, MoveState.MOVING))
    yield _gauge("claims", "Claims of all projects.", ["state"], by_state)
    active = engine.active(connection)
    by_state = (([state], sum(job.state == state for job in active)) for state in engine.ACTIVE)
    yield _gauge("jobs", "Jobs under way.", ["state"], by_state)
    oldest = max((reading.now - job.created_at for job in active), default=0)
    failed = engine.newest(connection, _RECENT_FAILURES, None, state=engine.JobState.FAILED)
    for name, text, value in (
        ("queue_length", "Claims that wait for capacity.", claims[State.QUEUED]),
        ("oldest_job_age_seconds", "The age of the oldest job under way.", oldest),
        (
            "last_job_failure_timestamp_seconds",
            "When a job last failed, or 0.",
            max((job.ended_at or 0 for job in failed), default=0),
        ),
        (
            "paused",
            "1 while expiry, preemption and jobs are paused.",
            bool(pausing.paused(connection)),
        ),
        (
            "destroys_waiting",
            "Claims whose end fell due in a gap in the leader's record.",
            len(deferral.waiting(reading, settings)),
        ),
    ):
        yield _gauge(name, text, [], [([], value)])


def _gauge(
    name: str, text: str, names: Sequence[str], samples: Iterable[tuple[Labels, float]]
) -> Metric:
    family = GaugeMetricFamily(PREFIX + name, text, labels=names)
    for labels, value in samples:
        family.add_metric([label or "" for label in labels], float(value))
    return family
