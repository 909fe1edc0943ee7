"""The rounds of one cluster."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from placement.claims import conflicts, releases
from placement.config.cluster import ClusterSettings
from placement.config.load import Config
from placement.connections import Connections
from placement.errors import SetupError, Unavailable, listing
from placement.ledger.transactions import Ledger, Transaction
from placement.model import places
from placement.model.actions import Action
from placement.proxmox import ClusterView, Problem, Surveyor
from placement.scheduler.names import DISABLED_BECAUSE
from placement.scheduler.snapshot import Snapshot
from placement.store import events
from placement.store.clusters import CLUSTERS, Cluster
from placement.sync import closing, free_space, in_use, providers, restored, violations
from placement.sync.guests import WHO, Baseline, GuestSync
from placement.sync.observation import SyncContext
from placement.sync.provider_map import ProviderMap
from placement.sync.unchanged_cache import UnchangedCache
from placement.units import counted

log = logging.getLogger(__name__)

MOST_WARNINGS = 100


class Rounds:
    """For one thread at a time. What it remembers only spares work: the ledger is read anew."""

    def __init__(self, config: Config, connections: Connections) -> None:
        self._config, self._connections = config, connections
        self._surveyor: Surveyor | None = None
        self._made_for: object = None
        self._logged = Cluster("")
        self._unchanged = UnchangedCache()

    def run(self, ledger: Ledger, settings: ClusterSettings) -> Cluster:
        with ledger.read() as reading:
            baseline = Baseline.of(reading, settings.name)
            before = CLUSTERS.one(reading.connection, name=settings.name)
        if before is None:
            # Stale from the start, so that no candidate comes from a ledger that is half filled.
            with ledger.write() as tx:
                CLUSTERS.save(tx.connection, before := Cluster(settings.name))
        ledger = ledger.fenced(partial(_check_not_forgotten, settings.name))
        view = self._survey(ledger, settings, before, baseline)
        warnings, entries = list(view.warnings), None
        planned = (
            providers.sync(ledger, settings, view, guests_counted=False).all if view.healthy else []
        )
        if view.healthy or (view.guests and before.healthy_at is not None):
            provider_map = ProviderMap(ledger.current().snapshot, settings.name, view.nodes)
            context = SyncContext(
                settings, view, provider_map, before.restored, before.healthy_at or 0
            )
            with in_use.updating(ledger, settings.name, view):
                entries = GuestSync(ledger, context, baseline, self._unchanged).run()
            warnings += [flag for g in entries.guests.values() if (flag := g.tracking.flag)]
            measured = {each.uuid: each.measurement for each in planned if each.measurement}
            free_space.record(ledger, context, entries, measured)
        if view.healthy:
            warnings += providers.sync(ledger, settings, view, guests_counted=True).warnings
        with ledger.write() as tx:
            # Read anew, since an admin may have skipped something meanwhile.
            [stored] = CLUSTERS.all(tx.connection, name=settings.name)
            after = _health(stored, settings, view, warnings)
            if view.healthy and entries:
                after = in_use.with_coverage(after, view, entries)
            CLUSTERS.save(tx.connection, after)
            if after.problem and after.staleness(tx.now):
                closing.close(tx, settings.name, places.UNSEEN)
            if bool(after.problem) != bool(before.problem):
                action: Action = "sync_failing" if after.problem else "sync_recovered"
                events.record(
                    tx, WHO, action, settings.name, after.problem or "The view is healthy."
                )
        if view.healthy:
            releases.resolve(ledger, settings.name, baseline.revision, view.guests)
            restored.check(ledger, self._config.settings, settings.name, view)
            conflicts.flag_addresses(ledger, self._config.settings, WHO)
            violations.report(ledger, self._config.settings, settings.name, WHO)
        self._log_news(after)
        return after

    def close(self) -> None:
        if self._surveyor:
            self._surveyor.close()
        self._surveyor = None

    def _survey(
        self, ledger: Ledger, settings: ClusterSettings, before: Cluster, baseline: Baseline
    ) -> ClusterView:
        try:
            connection = self._connections.to(settings)
        except SetupError as error:
            return ClusterView(ledger.clock(), (Problem("setup", str(error)),))
        made_for = connection, settings.nodes, settings.node_timeout
        if self._surveyor is None or made_for != self._made_for:
            self.close()
            self._made_for = made_for
            self._surveyor = Surveyor(
                connection, nodes=settings.nodes, deadline=settings.node_timeout, clock=ledger.clock
            )
        view = self._surveyor.survey(expected=baseline.guests, patient=bool(before.awaited))
        if lacking := _left_behind(ledger.current().snapshot, settings, before, view):
            now = f"the cluster {view.cluster_name}" if view.cluster_name else "a standalone node"
            cause = (
                f"{connection.url} now answers as {now}, without {listing(lacking)}. Take it out "
                "of urls; or, if those nodes are gone for good, list the others in nodes."
            )
            connection.prefer_next_url()
            return ClusterView(view.started_at, (Problem("other_cluster", cause),))
        return view

    def _log_news(self, cluster: Cluster) -> None:
        before, self._logged = self._logged, cluster
        if cluster.problem and cluster.problem != before.problem:
            log.error(
                "The view of %s is unhealthy; nothing is released. %s",
                cluster.name,
                cluster.problem,
            )
        elif not cluster.problem and (before.problem or before.checked_at is None):
            log.info("In sync with the cluster %s.", cluster.name)
        for warning in cluster.warnings:
            if warning not in before.warnings:
                log.warning("%s: %s", cluster.name, warning)


def _check_not_forgotten(name: str, tx: Transaction) -> None:
    if CLUSTERS.one(tx.connection, name=name) is None:
        raise Unavailable(f"The cluster {name} was forgotten during its round.")


def _left_behind(
    snapshot: Snapshot, settings: ClusterSettings, before: Cluster, view: ClusterView
) -> list[str]:
    """The synced nodes that the view lacks, if it is of another cluster than the last healthy one.

    A node that was split off keeps our token, needs no quorum, and lists only its own guests.
    """
    if not view.healthy or view.cluster_name == before.details.get(
        "cluster_name", view.cluster_name
    ):
        return []
    synced = [
        places.node_name(node)
        for node in places.nodes_of(snapshot, settings.name)
        if node.labels.get(DISABLED_BECAUSE) != places.RETIRED
    ]
    return [name for name in synced if settings.syncs(name) and name not in view.nodes]


def _health(
    before: Cluster, settings: ClusterSettings, view: ClusterView, warnings: Sequence[str]
) -> Cluster:
    now = view.started_at
    healthy_at = now if view.healthy else before.healthy_at
    stale_at = None if healthy_at is None else healthy_at + settings.staleness
    if not view.healthy and before.staleness(now):
        # Only a healthy view makes it fresh again, whatever the clock does. A restore leaves None.
        stale_at = None if before.stale_at is None else min(before.stale_at, now)
    details = {
        "version": view.version,
        "cluster_name": view.cluster_name,
        "crs": before.details.get("crs") if view.crs is None else dict(view.crs),
        "nodes": len(view.nodes),
        "without_statistics": [
            name for name, node in view.nodes.items() if node.online and not node.has_statistics
        ],
        "guests": len(view.guests),
    }
    shown = list(warnings[:MOST_WARNINGS])
    if len(warnings) > MOST_WARNINGS:
        shown.append(f"And {counted(len(warnings) - MOST_WARNINGS, 'more warning')}")
    return replace(
        before,
        checked_at=now,
        healthy_at=healthy_at,
        stale_at=stale_at,
        problem="; ".join(map(str, view.problems[:5])) or None,
        warnings=shown,
        details=details if view.healthy else before.details,
    )
