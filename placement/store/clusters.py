"""How well sync sees each cluster. Staleness is judged when asked, so a dead leader shows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, select

from placement.config.settings import Settings
from placement.db.records import Records
from placement.db.statement import Statement
from placement.db.tables.claims import clusters
from placement.errors import listing
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.state import ClusterStale
from placement.planning.constraints import unseen
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot
from placement.store import events
from placement.units import format_duration

EVERYTHING = "*"
"""In `skipped`: the whole cluster, while it has had no healthy round."""
_EVERY_CLUSTER = Statement(select(clusters))


@dataclass(frozen=True)
class Cluster:
    name: str
    checked_at: float | None = None
    """When the last round began."""
    healthy_at: float | None = None
    """When the last round with a healthy view began."""
    stale_at: float | None = None
    """From when claims are refused, unless a healthy round comes first."""
    problem: str | None = None
    """Why the last round's view was unhealthy."""
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    unread: Mapping[str, str] | None = None
    """The nodes, or the SDN, whose addresses are not known, each with the cause.

    None until a healthy round, and again after a restore.
    """
    read: Sequence[str] = ()
    """Those whose addresses have been read. They stay known while the node is down."""
    skipped: Sequence[str] = ()
    """Those that an admin has said not to wait for."""
    dhcp_ranges: Sequence[Sequence[str]] = ()
    """The first and last address of each range that its SDN leases from."""
    violations: Sequence[Sequence[str | None]] = ()
    """The name, kind and project of each broken rule that an event has told of."""

    @property
    def restored(self) -> bool:
        """Its ledger came from a backup, and has had no healthy round since."""
        return self.stale_at is None and self.healthy_at is not None

    @property
    def awaited(self) -> Mapping[str, str]:
        """What IP pools wait for: the unread that no admin has skipped."""
        unread = {EVERYTHING: self.problem or ""} if self.unread is None else self.unread
        return {name: cause for name, cause in unread.items() if name not in self.skipped}

    def why_unread(self) -> str | None:
        """Why addresses may be in use here that sync does not know of."""
        if not self.awaited:
            return None
        if self.unread is None:
            cause = f"Sync has yet to read the cluster {self.name}. {self.problem or ''}".strip()
        else:
            first = next(iter(self.awaited.values()))
            cause = f"In {self.name}, sync has yet to read {listing(self.awaited, 5)}. {first}"
        remedy = f"An admin can go on without that: pve-placement skip-unread {self.name}"
        return f"{cause.rstrip('.')}. {remedy}"

    def state(self, now: float) -> str:
        return "stale" if self.staleness(now) else "failing" if self.problem else "ok"

    def staleness(self, now: float) -> str | None:
        """Why its ledger cannot be trusted now, if they cannot."""
        skew = 10.0  # Seconds by which replicas' clocks may differ.
        if self.healthy_at and min(now, self.checked_at or now) < self.healthy_at - skew:
            return (
                f"The last healthy sync of the cluster {self.name} has no known age: a clock was "
                f"set back, or the replicas' clocks differ. {self.problem or ''}"
            ).strip()
        if self.stale_at is not None and now < self.stale_at:
            return None
        if self.healthy_at is None:
            cause = self.problem or "Its first round has not finished."
            return f"The cluster {self.name} has had no healthy sync yet. {cause}"
        cause = self.problem or "No round has finished since; is the service's leader running?"
        age = format_duration(max(0, now - self.healthy_at))
        return f"The last healthy sync of the cluster {self.name} was {age} ago. {cause}"


CLUSTERS = Records(clusters, Cluster)


def known(connection: Connection, settings: Settings) -> dict[str, Cluster]:
    """Those in the config, synced or not, and those that only the ledger remembers."""
    stored = {cluster.name: cluster for cluster in CLUSTERS.whole(connection)}
    return {name: Cluster(name) for name in settings.cluster} | stored


def closed_to_claims(
    connection: Connection, snapshot: Snapshot, settings: Settings, now: float
) -> dict[str, str]:
    """The clusters that take no claims now, each with the cause."""
    if not settings.clusters and not _has_managed_providers(snapshot):
        return {}
    causes = {
        name: cluster.staleness(now)
        if name in settings.cluster
        else f"The cluster {name} is not in the config."
        for name, cluster in known(connection, settings).items()
    }
    return {name: cause for name, cause in causes.items() if cause}


def check_not_restored(tx: ReadTransaction, settings: Settings, providers: Iterable[str]) -> None:
    """Refuse a write on providers whose usage is still that of a backup."""
    found = (tx.snapshot.providers.get(uuid) for uuid in providers)
    for name in {
        each.labels.get(places.CLUSTER) for each in found if each
    } & settings.cluster.keys():
        cluster = CLUSTERS.one(tx.connection, name=name)
        if cluster and cluster.restored:
            raise ClusterStale(str(cluster.staleness(tx.now)))


def skip_unread(tx: Transaction, settings: Settings, name: str, who: str) -> list[str]:
    """Stop waiting for what is unread in a cluster now. Returns all that is skipped there."""
    cluster = known(tx.connection, settings)[name]
    skipped = sorted({*cluster.skipped, *cluster.awaited})
    if cluster.awaited:
        CLUSTERS.save(tx.connection, replace(cluster, skipped=skipped))
        what = "the whole cluster" if cluster.unread is None else listing(cluster.awaited)
        events.record(tx, who, "unread_skipped", cluster.name, f"IP pools go on without {what}.")
    return skipped


def stale_restrictions(ledger: Ledger, snapshot: Snapshot) -> tuple[Restriction, ...]:
    """Keeps candidates off the clusters that have not been seen for too long."""
    if not _has_managed_providers(snapshot):
        return ()
    stored = [Cluster(*row) for row in ledger.database.fetch(_EVERY_CLUSTER)]
    return tuple(unseen(snapshot, each.name) for each in stored if each.staleness(ledger.clock()))


def _has_managed_providers(snapshot: Snapshot) -> bool:
    return any(snapshot.index.by_owner)
