"""A new claim that takes over a guest which exists already."""

from dataclasses import replace

from placement.claims import addresses
from placement.config.settings import look_up
from placement.errors import Conflict, Invalid, listing
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.order import Order
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.demand import Demand, Mode
from placement.planning.place import Unplaced, fits, place
from placement.planning.plan import Decision
from placement.store import move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS


class CannotAdopt(Conflict):
    code = "placement.cannot_adopt"


def decide(
    tx: ReadTransaction, state: ClusterState, order: Order, claim: Claim, before: Claim | None
) -> Decision | Unplaced:
    """Bind the claim at once, on the guest's node, however full or disabled that is."""
    guest = _free_guest(tx, state, claim)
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


def _free_guest(tx: ReadTransaction, state: ClusterState, claim: Claim) -> Guest:
    request = claim.asked
    found = [g for g in GUESTS.all(tx.connection, vmid=request.adopt) if g.missing_since is None]
    if request.cluster:
        cluster, _ = look_up("cluster", request.cluster, state.settings.cluster)
        found = [guest for guest in found if guest.cluster == cluster]
    if not found:
        raise Invalid(f"Sync knows no guest {request.adopt} to adopt.")
    if len(found) > 1:
        raise Invalid(f"Name the cluster: there are {listing(guest.label for guest in found)}.")
    [guest] = found
    claimed = CLAIMS.one(tx.connection, cluster=guest.cluster, vmid=guest.vmid)
    just_adopted = any(w.guest and w.guest.label == guest.label for w in state.unsaved.values())
    if claimed or just_adopted or guest.consumer_uuid != guest.own_consumer:
        raise CannotAdopt(f"The guest {guest.label} has a claim or a linked consumer already.")
    if guest.template:
        raise CannotAdopt(f"{guest.label} is a template.")
    if move_rows.under_way(tx.connection, guest.consumer_uuid):
        raise CannotAdopt(f"The guest {guest.label} is moving. Confirm or revert the move first.")
    return guest
