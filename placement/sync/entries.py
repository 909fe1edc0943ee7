"""All that the ledger says about each VMID of a cluster."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from placement.claims.linking import tagged_consumers
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.ledger.values import Consumer, Write
from placement.model import places
from placement.model.actions import Action
from placement.model.claim import Claim
from placement.model.guest import Guest, sync_consumers
from placement.model.move import Move, MoveState
from placement.proxmox import ClusterView
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

Notes = list[tuple[Action, str]]
"""Events to record, each with its reason."""


@dataclass(frozen=True)
class Entries:
    guests: dict[int, Guest]
    claims: dict[int, Claim]
    consumers: dict[str, Consumer]
    moves: dict[str, Move]
    """Those under way, by consumer."""
    linked: set[str]
    """The plain consumers among `consumers` that have a guest, in any cluster."""

    def move_of(self, vmid: int) -> Move | None:
        claim, guest = self.claims.get(vmid), self.guests.get(vmid)
        return self.moves.get(claim.uuid if claim else guest.consumer_uuid if guest else "")

    def written_since(self, vmid: int, revision: int) -> bool:
        """Whether anything about this VMID was written after the revision.

        A move's every step writes its guest or its consumer, so it shows here too.
        """
        claim, guest = self.claims.get(vmid), self.guests.get(vmid)
        consumer = self.consumers.get(claim.uuid if claim else guest.consumer_uuid if guest else "")
        return any(each and each.revision > revision for each in (claim, guest, consumer))


@dataclass
class Verdict:
    """What the ledger should say about one VMID."""

    guest: Guest
    claim: Claim | None = None
    writes: list[Write] = field(default_factory=list)
    events: Notes = field(default_factory=list)

    def changes(self, held: Mapping[str, Consumer]) -> list[Write]:
        def differs(write: Write) -> bool:
            if (now := held.get(write.consumer)) is None:
                return bool(write.allocations)
            return (write.allocations, write.project) != (now.allocations, now.project)

        return list(filter(differs, self.writes))


def of_cluster(tx: ReadTransaction, cluster: str) -> Entries:
    return _entries(
        tx,
        GUESTS.all(tx.connection, cluster=cluster),
        CLAIMS.all(tx.connection, cluster=cluster),
        consumers.on_providers(tx.connection, places.of_cluster(tx.snapshot, cluster)),
    )


def of_vmids(
    tx: ReadTransaction, cluster: str, vmids: Collection[int], view: ClusterView
) -> Entries:
    guests = GUESTS.where(tx.connection, GUESTS.c.cluster == cluster, GUESTS.c.vmid.in_(vmids))
    claims = CLAIMS.where(tx.connection, CLAIMS.c.cluster == cluster, CLAIMS.c.vmid.in_(vmids))
    tags = [tag for vmid in vmids if vmid in view.guests for tag in view.guests[vmid].row.tags]
    uuids = {uuid for vmid in vmids for uuid in sync_consumers(cluster, vmid)}
    uuids.update(tagged_consumers(tags), (claim.uuid for claim in claims))
    for guest in guests:
        uuids.update((guest.consumer_uuid, guest.tracking.link or guest.consumer_uuid))
    held = consumers.get_many(tx.connection, uuids)
    # Where a linked consumer has left, a migration's consumer may be holding its place.
    left = (
        place
        for guest in guests
        if (place := guest.tracking.held)
        and (guest.consumer_uuid not in held or held[guest.consumer_uuid].allocations != place)
    )
    if providers := set().union(*left):
        held |= consumers.on_providers(tx.connection, providers)
    return _entries(tx, guests, claims, held)


def _entries(
    tx: ReadTransaction, guests: Iterable[Guest], claims: Iterable[Claim], held: dict[str, Consumer]
) -> Entries:
    plain = [uuid for uuid, consumer in held.items() if consumer.owner is None]
    linked = GUESTS.where(tx.connection, GUESTS.c.consumer_uuid.in_(plain)) if plain else []
    return Entries(
        {guest.vmid: guest for guest in guests},
        {claim.vmid: claim for claim in claims if claim.vmid},
        held,
        {move.consumer_uuid: move for move in MOVES.all(tx.connection, state=MoveState.MOVING)},
        {guest.consumer_uuid for guest in linked},
    )
