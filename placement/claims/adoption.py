"""A new claim that takes over a guest which exists already."""

from dataclasses import replace
from typing import Any

from placement.claims import addresses
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, Invalid, listing
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.order import Order
from placement.model.request import ClaimRequest, parse
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.demand import Demand, Mode
from placement.planning.place import Unplaced, fits, place
from placement.planning.plan import Decision
from placement.scheduler.names import DISK_GB
from placement.scheduler.snapshot import Snapshot
from placement.store import move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS

_SIZE_KEYS = ("resources", "storage", "disks", "numa")
_TAKEN = "The guest {} has a claim or a linked consumer already."


class CannotAdopt(Conflict):
    code = "placement.cannot_adopt"


def decide(
    tx: ReadTransaction, state: ClusterState, order: Order, claim: Claim, before: Claim | None
) -> Decision | Unplaced:
    """Bind the claim at once, on the guest's node, however full or disabled that is."""
    guest = _free_guest(tx, state, order.request)
    state.check_open(guest.cluster)
    own = consumers.get(tx.connection, guest.own_consumer)
    placed = place(state, Demand(Workload(claim.uuid, own, claim, guest), Mode.STAY, order.request))
    if isinstance(placed, Unplaced):
        return placed
    claim = claim.standing_on(state.snapshot, placed.node.uuid, placed.parts)
    # Its marker is never shown, so no guest can come to carry it.
    claim = claim.becoming(State.BOUND, vmid=guest.vmid, details={"marker": None})
    writes = [guest.own_write({}), claim.write(usage.covering(claim.reserved, guest.charge))]
    if not fits(state, writes, own):
        return placed.withdrawn()
    claim = addresses.with_address(tx, state, claim, order.request.ip_pool, guest, new=False)
    why = f"Took over the guest {guest.label} on {guest.node}."
    adopted = replace(guest, consumer_uuid=claim.uuid).tracked(released_by=None, settled=True)
    return Decision(claim, before, writes, why, adopted)


def with_sizes(tx: ReadTransaction, settings: Settings, order: Order) -> Order:
    """Fill in an order that names no resources: from its claim if that exists, or its guest."""
    before = CLAIMS.one(tx.connection, project=order.project, name=order.name)
    if before and before.root_uuid:
        sizes = {k: v for k, v in before.request.items() if k.strip().lower() in _SIZE_KEYS}
    else:
        sizes = sizes_of(tx.snapshot, _guest(tx, settings, order.request))
    sent = {k: v for k, v in order.sent.items() if k.strip().lower() not in _SIZE_KEYS} | sizes
    return replace(order, request=parse(sent), sent=sent)


def sizes_of(snapshot: Snapshot, guest: Guest) -> dict[str, Any]:
    """Make the keys of a request for just what the guest takes."""
    charge, known = guest.charge or {}, snapshot.providers
    resources = {
        name: amount
        for uuid, name, amount in usage.entries(charge)
        if name != DISK_GB and known[uuid].parent_uuid is None
    }
    disks = sorted(
        (
            (held[DISK_GB], known[uuid].labels.get(places.STORAGE))
            for uuid, held in charge.items()
            if DISK_GB in held
        ),
        reverse=True,
    )
    if not (resources or disks):
        raise CannotAdopt(f"Sync does not know the sizes of {guest.label}. Give its resources.")
    sizes: dict[str, Any] = {"resources": resources}
    if disks:
        resources[DISK_GB], sizes["storage"] = disks[0]
    if disks[1:]:
        sizes["disks"] = [{"size": size, "storage": storage} for size, storage in disks[1:]]
    return sizes


def why_not_free(tx: ReadTransaction, guest: Guest) -> str | None:
    claimed = CLAIMS.one(tx.connection, cluster=guest.cluster, vmid=guest.vmid)
    if claimed or guest.consumer_uuid != guest.own_consumer:
        return _TAKEN.format(guest.label)
    if guest.template:
        return f"{guest.label} is a template."
    if move_rows.under_way(tx.connection, guest.consumer_uuid):
        return f"The guest {guest.label} is moving. Confirm or revert the move first."
    return None


def _free_guest(tx: ReadTransaction, state: ClusterState, request: ClaimRequest) -> Guest:
    guest = _guest(tx, state.settings, request)
    if any(each.guest and each.guest.label == guest.label for each in state.unsaved.values()):
        raise CannotAdopt(_TAKEN.format(guest.label))
    if why := why_not_free(tx, guest):
        raise CannotAdopt(why)
    return guest


def _guest(tx: ReadTransaction, settings: Settings, request: ClaimRequest) -> Guest:
    found = [g for g in GUESTS.all(tx.connection, vmid=request.adopt) if g.missing_since is None]
    if request.cluster:
        cluster, _ = look_up("cluster", request.cluster, settings.cluster)
        found = [guest for guest in found if guest.cluster == cluster]
    if not found:
        raise Invalid(f"Sync knows no guest {request.adopt} to adopt.")
    if len(found) > 1:
        raise Invalid(f"Name the cluster: there are {listing(guest.label for guest in found)}.")
    return found[0]
