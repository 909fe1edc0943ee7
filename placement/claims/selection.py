"""Choosing a place and a VMID, or saying why there is none."""

from dataclasses import dataclass, replace

from sqlalchemy import func, select, union

from placement.claims.quotas import TooManyGuests
from placement.config.cluster import ClusterSettings
from placement.config.settings import Settings
from placement.db.tables.claims import claims, guests
from placement.errors import Conflict
from placement.ledger.books import Reading, Transaction
from placement.model import places
from placement.model.claim import HOLDING, Claim
from placement.scheduler.explain import could_ever_fit, explain
from placement.scheduler.query import Preference, Query, Restriction
from placement.scheduler.search import Candidates, search
from placement.scheduler.snapshot import Snapshot
from placement.store import claim_rows, clusters, identifiers
from placement.store.clusters import ClusterStale
from placement.units import format_duration


class NoRoom(Conflict):
    code = "placement.not_enough_resources"

    def __init__(self, lead: str, snapshot: Snapshot, query: Query) -> None:
        explanation, self.can_ever_fit = explain(snapshot, query), could_ever_fit(snapshot, query)
        self.snapshot, self.query = snapshot, query
        never = "" if self.can_ever_fit else " It would not fit even if every node were empty."
        super().__init__(
            f"{lead} {explanation.summary}.{never}",
            explanation=explanation.as_dict(),
            can_ever_fit=self.can_ever_fit,
        )


class NoVmid(Conflict):
    code = "placement.no_available_vm_id"


@dataclass(frozen=True)
class Choice:
    found: Candidates
    vmid: int | None


def best_place(
    tx: Reading,
    settings: Settings,
    query: Query,
    preference: Preference,
    lead: str,
    snapshot: Snapshot | None = None,
) -> Candidates:
    """The one best candidate, outside the clusters that are closed to claims."""
    snapshot = snapshot or tx.snapshot
    closed = clusters.closed_to_claims(tx.connection, snapshot, settings, tx.now)
    fresh = restricted(query, *(clusters.unseen(snapshot, name) for name in closed))
    found = search(snapshot, fresh, preference, limit=1)
    if len(found):
        return found
    for name, cause in closed.items():
        # What is not known about a stale cluster is how full it is, so its size alone counts.
        there = Restriction("cluster", "elsewhere", places.of_cluster(snapshot, name))
        unknown = (
            not there.uuids and name in settings.cluster and not could_ever_fit(snapshot, query)
        )
        if unknown or could_ever_fit(snapshot, restricted(query, there)):
            raise ClusterStale(cause)
    raise NoRoom(lead, snapshot, fresh)


def choose(tx: Transaction, settings: Settings, query: Query, preference: Preference) -> Choice:
    """The best place in a cluster that can also take one more guest."""
    turned_away: Conflict | None = None
    while True:
        try:
            found = best_place(tx, settings, query, preference, "No node can take this claim.")
        except NoRoom:
            if turned_away:
                raise turned_away from None
            raise
        cluster = tx.snapshot.providers[found.root_uuid(0)].labels.get(places.CLUSTER)
        if cluster is None:
            return Choice(found, None)
        try:
            check_guest_cap(tx, settings.cluster[cluster])
            return Choice(found, _next_vmid(tx, settings.cluster[cluster]))
        except (NoVmid, TooManyGuests) as refusal:
            turned_away = turned_away or refusal
            uuids = places.of_cluster(tx.snapshot, cluster)
            query = restricted(query, Restriction("cluster", f"in {cluster}", uuids, keep=False))


def check_open(tx: Reading, settings: Settings, cluster: str | None) -> None:
    closed = (
        clusters.closed_to_claims(tx.connection, tx.snapshot, settings, tx.now) if cluster else {}
    )
    if cluster in closed:
        raise ClusterStale(closed[cluster])


def check_guest_cap(tx: Reading, cluster: ClusterSettings) -> None:
    """Counted are the claims that hold, and other guests in the VMID range, templates aside."""
    if cluster.max_guests is None:
        return
    in_range = guests.c.vmid.between(cluster.vmid_range[0], cluster.vmid_range[1])
    vmids = union(
        select(claims.c.vmid).where(claims.c.cluster == cluster.name, claims.c.state.in_(HOLDING)),
        select(guests.c.vmid).where(guests.c.cluster == cluster.name, in_range, ~guests.c.template),
    )
    count = tx.connection.execute(select(func.count()).select_from(vmids.subquery())).scalar_one()
    if count >= cluster.max_guests:
        raise TooManyGuests(
            f"The cluster {cluster.name} has {count:,} claims and guests in its VMID range, "
            f"and its max_guests is {cluster.max_guests:,}.",
            cluster=cluster.name,
        )


def vmid_user(tx: Reading, claim: Claim) -> str | None:
    """What names the claim's VMID in Proxmox, other than its guest."""
    vmid = identifiers.vmid_space(str(claim.cluster)), claim.vmid or 0
    return next(
        map(identifiers.described, claim_rows.others_holding(tx.connection, claim, vmid)), None
    )


def check_vmid_still_ours(tx: Reading, claim: Claim) -> None:
    """For a lapsed claim that takes its place again."""
    if user := vmid_user(tx, claim):
        raise NoVmid(
            f"The claim {claim.name} has lapsed, and its VMID {claim.vmid} is named by {user}. "
            "Delete the claim and claim again.",
            cluster=claim.cluster,
        )


def _next_vmid(tx: Transaction, cluster: ClusterSettings) -> int:
    first, last = cluster.vmid_range
    space = identifiers.vmid_space(cluster.name)
    vmid = identifiers.next_free(tx, space, [(first, last)], cluster.vmid_cooldown)
    if vmid is None:
        raise NoVmid(
            f"Every VMID from {first} to {last} in the cluster {cluster.name} is taken, or was "
            f"freed less than {format_duration(cluster.vmid_cooldown)} ago (vmid_cooldown).",
            cluster=cluster.name,
        )
    return vmid


def restricted(query: Query, *more: Restriction) -> Query:
    return replace(query, restrictions=(*query.restrictions, *more)) if more else query
