"""Who is on a node, and what keeps each from leaving, room aside."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import or_

from placement.ledger import consumers
from placement.ledger.books import Reading
from placement.ledger.values import Consumer
from placement.model import places
from placement.model.claim import Claim, State
from placement.model.guest import REPLICA_TYPE, Guest, arrival_consumer
from placement.model.move import Move, MoveState
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES


@dataclass(frozen=True)
class Resident:
    uuid: str
    """Its consumer's."""
    consumer: Consumer | None
    """None if it holds nothing on the node."""
    claim: Claim | None
    guest: Guest | None
    move: Move | None
    """Its latest."""

    @property
    def label(self) -> str:
        return self.guest.label if self.guest else self.claim.name if self.claim else self.uuid

    @property
    def subject(self) -> str:
        """As in events."""
        return self.claim.name if self.claim else self.label

    @property
    def project(self) -> str | None:
        return self.claim.project if self.claim else None

    @property
    def moving(self) -> Move | None:
        return self.move if self.move and self.move.state == MoveState.MOVING else None


def of(tx: Reading, node: Provider, also: Collection[str] = ()) -> list[Resident]:
    """Its guests, whoever else holds anything on it, and the consumers in `also`. By VMID."""
    tree = places.select(tx.snapshot, lambda provider: provider.root_uuid == node.uuid)
    every = consumers.on_providers(tx.connection, tree).values()
    # A replica runs nothing, and stays.
    holders = {each.uuid: each for each in every if not (each.owner and each.type == REPLICA_TYPE)}
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    leaving = MOVES.all(tx.connection, source_uuid=node.uuid, state=MoveState.MOVING)
    uuids = {*holders, *also, *(move.consumer_uuid for move in leaving)}
    uuids -= {move.migration_uuid for move in leaving}
    here = (GUESTS.c.cluster == cluster) & (GUESTS.c.node == name)
    found = GUESTS.where(tx.connection, or_(here, GUESTS.c.consumer_uuid.in_(uuids)))
    guests = {guest.consumer_uuid: guest for guest in found}
    # Sync's arrival consumer is all that shows of a migration towards this node.
    for guest in GUESTS.all(tx.connection, cluster=cluster) if cluster else ():
        if guest.facts.migrating_to == name and guest.consumer_uuid not in guests:
            guests[guest.consumer_uuid] = guest
            uuids.discard(arrival_consumer(guest.cluster, guest.vmid))
    uuids.update(guests)
    claims = {each.uuid: each for each in CLAIMS.where(tx.connection, CLAIMS.c.uuid.in_(uuids))}
    moves = MOVES.where(tx.connection, MOVES.c.consumer_uuid.in_(uuids))
    latest = {move.consumer_uuid: move for move in moves}
    everyone = [
        Resident(uuid, holders.get(uuid), claims.get(uuid), guests.get(uuid), latest.get(uuid))
        for uuid in uuids
    ]
    return sorted(everyone, key=lambda r: (not r.guest, r.guest and r.guest.vmid, r.label, r.uuid))


def is_leaving(resident: Resident, node: Provider) -> bool:
    return resident.moving is not None and resident.moving.source_uuid == node.uuid


def is_there(resident: Resident, node: Provider) -> bool:
    guest, name = resident.guest, places.node_name(node)
    seen = guest is not None and name in (guest.node, guest.facts.migrating_to)
    return seen or resident.consumer is not None


def excuse(resident: Resident, node: Provider) -> str | None:
    """Why it need not leave."""
    guest = resident.guest
    if guest is None:
        return None
    if guest.missing_since is not None:
        return "It is gone from Proxmox."
    if guest.template:
        return "It is a template: it runs nothing, and may be this node's own copy."
    at_rest = guest.node == places.node_name(node) and guest.facts.running is False
    if at_rest and resident.consumer is None and guest.charge is not None:
        return "It is stopped, and holds nothing on this node."
    return None


def hindrance(resident: Resident, node: Provider) -> str | None:
    """Why it cannot leave now, wherever it might go."""
    claim, guest, name = resident.claim, resident.guest, places.node_name(node)
    if resident.moving or (guest and guest.facts.migrating_to == name):
        return "It is on its way to this node. Drain again once it has arrived."
    if claim and claim.state not in (State.HELD, State.BOUND):
        return f"Its claim is {claim.state}. Drain again once that is over."
    if guest is None:
        return _without_guest(resident)
    if guest.node != name or (claim and claim.node != name):
        return "It is not yet on the node that it is charged to. Drain again once it has settled."
    if node.labels.get(DISABLED_BECAUSE) == "offline":
        return f"{name} is offline, and Proxmox migrates only from a node that is up."
    if target := guest.facts.migrating_to:
        return f"Proxmox is already migrating it to {target}."
    if lock := guest.facts.lock:
        return f"It is locked ({lock}). Drain again once the lock is gone."
    return "Sync has not read its config yet." if guest.charge is None else None


def _without_guest(resident: Resident) -> str | None:
    if claim := resident.claim:
        # Where sync does not look, no claim ever has a guest.
        return claim.cluster and (
            "The claim has no guest yet, and its owner was told to build on this node. "
            "Drain again once it is built, or move or delete the claim."
        )
    if resident.consumer and resident.consumer.owner:
        return f"This room is held by {resident.consumer.owner}."
    return "This consumer was made through the Placement API, so only its owner can move it."
