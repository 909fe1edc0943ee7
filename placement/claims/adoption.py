"""A new claim that takes over a guest which exists already."""

from dataclasses import replace

from placement.claims import demand, moves, selection
from placement.claims.selection import NoRoom
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, Invalid, listing
from placement.ledger import allocations
from placement.ledger.books import Transaction
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Query, Restriction
from placement.scheduler.search import search
from placement.store import claim_rows, guest_rows, identifiers, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS


class CannotAdopt(Conflict):
    code = "placement.cannot_adopt"


def adopt(tx: Transaction, settings: Settings, claim: Claim, who: str) -> Claim:
    """The claim is bound at once, on the guest's node, however full or disabled that is."""
    request = claim.asked
    guest = _free_guest(tx, settings, claim)
    selection.check_open(tx, settings, guest.cluster)
    query, preference = demand.constrained(tx, settings, claim, request, demand.sized(tx, request))
    query = _where_it_is(tx, guest, query)
    lifted = usage.without(tx.snapshot, guest.charge or {})
    refusal = f"The guest {guest.label} is on {guest.node}, where this does not fit."
    found = search(lifted, query, preference, 1) or search(lifted.emptied(), query, preference, 1)
    if not found:
        raise NoRoom(refusal, lifted, query)
    claim = claim.standing_on(tx.snapshot, found.root_uuid(0), demand.parts_of(found))
    # Its marker is never shown, so no guest can come to carry it.
    claim = replace(claim, state=State.BOUND, vmid=guest.vmid, details={"marker": None})
    charged = usage.covering(claim.reserved, guest.charge)
    try:
        allocations.write(tx, [guest.own_write({}), claim.write(charged)])
    except allocations.DoesNotFit:
        raise NoRoom(refusal, lifted, query) from None
    identifiers.hold(tx, claim.uuid, [(identifiers.vmid_space(guest.cluster), guest.vmid)])
    moves.forget(tx, guest.consumer_uuid)
    guest = guest.tracked(released_by=None, settled=True)
    guest_rows.save(tx, replace(guest, consumer_uuid=claim.uuid))
    claim_rows.note(
        tx, claim, who, "adopted", f"Took over the guest {guest.label} on {guest.node}."
    )
    return claim


def _free_guest(tx: Transaction, settings: Settings, claim: Claim) -> Guest:
    request = claim.asked
    found = [g for g in GUESTS.all(tx.connection, vmid=request.adopt) if g.missing_since is None]
    if request.cluster:
        cluster, _ = look_up("cluster", request.cluster, settings.cluster)
        found = [guest for guest in found if guest.cluster == cluster]
    if not found:
        raise Invalid(f"Sync knows no guest {request.adopt} to adopt.")
    if len(found) > 1:
        raise Invalid(f"Name the cluster: there are {listing(guest.label for guest in found)}.")
    [guest] = found
    claimed = CLAIMS.one(tx.connection, cluster=guest.cluster, vmid=guest.vmid)
    if claimed or guest.consumer_uuid != guest.own_consumer:
        raise CannotAdopt(f"The guest {guest.label} has a claim or a linked consumer already.")
    if guest.template:
        raise CannotAdopt(f"{guest.label} is a template.")
    if move_rows.under_way(tx.connection, guest.consumer_uuid):
        raise CannotAdopt(f"The guest {guest.label} is moving. Confirm or revert the move first.")
    return guest


def _where_it_is(tx: Transaction, guest: Guest, query: Query) -> Query:
    place = {places.CLUSTER: guest.cluster, places.NODE: guest.node}
    root = places.select(tx.snapshot, lambda provider: place.items() <= provider.labels.items())
    here = Restriction("in_place", f"other than {guest.node}", root)
    groups = query.groups
    if in_use := frozenset(uuid for uuid, held in (guest.charge or {}).items() if DISK_GB in held):
        own_disks = ((DISK_GB, Restriction("in_place", "without the guest's storages", in_use)),)
        groups = tuple(replace(group, only=group.only or own_disks) for group in groups)
    return replace(query, groups=groups, restrictions=(here, *query.restrictions))
