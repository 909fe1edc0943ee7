"""Choosing a place, and a VMID there."""

from collections.abc import Sequence

from sqlalchemy import func, select, union

from placement.claims.quotas import TooManyGuests
from placement.config.cluster import ClusterSettings
from placement.db.tables.claims import claims, guests
from placement.errors import Conflict
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.state import ClusterStale, ClusterState
from placement.model.workload import Workload
from placement.planning.demand import Demand
from placement.planning.place import Placed, Unplaced, place
from placement.scheduler.query import Restriction
from placement.store import claim_rows, identifiers
from placement.units import counted, format_duration


class NoVmid(Conflict):
    code = "placement.no_available_vm_id"


def choose(
    tx: ReadTransaction, state: ClusterState, demand: Demand, limit: int = 1
) -> tuple[Placed, int | None] | Unplaced:
    """The best place in a cluster that can also take one more guest, and the VMID for it."""
    turned_away: Conflict | None = None
    while isinstance(found := place(state, demand, limit), Placed):
        name = found.node.labels.get(places.CLUSTER)
        if name is None:
            return found, None
        try:
            check_guest_cap(tx, state, state.settings.cluster[name])
            return found, _next_vmid(tx, state, state.settings.cluster[name])
        except (NoVmid, TooManyGuests) as refusal:
            turned_away = turned_away or refusal
            uuids = places.of_cluster(state.snapshot, name)
            demand = demand.limited(Restriction("cluster", f"in {name}", uuids, keep=False))
    if cause := found.stale_cause():
        raise ClusterStale(cause)
    if turned_away:
        raise turned_away
    return found


def check_guest_cap(tx: ReadTransaction, state: ClusterState, cluster: ClusterSettings) -> None:
    """Refuse one more guest past `max_guests`."""
    if cluster.max_guests is None:
        return
    if (count := guest_count(tx, state, cluster)) >= cluster.max_guests:
        raise TooManyGuests(
            f"The cluster {cluster.name} has "
            f"{counted(count, 'claim or guest', 'claims and guests')} in its VMID range, "
            f"and its max_guests is {cluster.max_guests:,}.",
            cluster=cluster.name,
        )


def guest_count(tx: ReadTransaction, state: ClusterState, cluster: ClusterSettings) -> int:
    """Count the claims that hold, and other guests in the VMID range, templates aside."""
    gone = {each.uuid for each in state.removed}
    unsaved = [each.claim for each in state.unsaved.values() if each.uuid not in gone]
    more = {
        claim.vmid for claim in unsaved if claim and claim.held and claim.cluster == cluster.name
    }
    in_range = guests.c.vmid.between(cluster.vmid_range[0], cluster.vmid_range[1])
    claimed = claims.c.cluster == cluster.name, claims.c.held, claims.c.uuid.not_in(gone)
    others = (
        guests.c.cluster == cluster.name,
        ~guests.c.template,
        guests.c.consumer_uuid.not_in(gone),
    )
    vmids = union(
        select(claims.c.vmid).where(*claimed), select(guests.c.vmid).where(*others, in_range)
    ).subquery()
    stored = select(func.count()).where(vmids.c.vmid.not_in(more)).select_from(vmids)
    return tx.connection.execute(stored).scalar_one() + len(more)


def vmid_user(tx: ReadTransaction, claim: Claim, gone: Sequence[Workload] = ()) -> str | None:
    """What names the claim's VMID in Proxmox, other than its guest and those that are to go."""
    vmid = identifiers.vmid_space(str(claim.cluster)), claim.vmid or 0
    others = claim_rows.others_holding(tx.connection, claim, vmid, gone)
    return next(map(identifiers.described, others), None)


def check_vmid_still_ours(tx: ReadTransaction, state: ClusterState, claim: Claim) -> None:
    """Refuse a lapsed claim its place again if its VMID has been taken."""
    if user := vmid_user(tx, claim, state.removed):
        raise NoVmid(
            f"The claim {claim.name} has lapsed, and its VMID {claim.vmid} is named by {user}. "
            "Delete the claim and claim again.",
            cluster=claim.cluster,
        )


def _next_vmid(tx: ReadTransaction, state: ClusterState, cluster: ClusterSettings) -> int:
    first, last = cluster.vmid_range
    space = identifiers.vmid_space(cluster.name)
    ruled = state.settings.rulebook.vmids
    vmid = claim_rows.next_identifier(
        tx, state, space, [(first, last)], cluster.vmid_cooldown, ruled
    )
    if vmid is None:
        raise NoVmid(
            f"Every VMID from {first} to {last} in the cluster {cluster.name} is taken, or was "
            f"freed less than {format_duration(cluster.vmid_cooldown)} ago (vmid_cooldown).",
            cluster=cluster.name,
        )
    return vmid
