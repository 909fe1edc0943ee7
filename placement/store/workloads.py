"""Loading workloads: by consumer, by node, or the templates."""

from collections.abc import Collection, Iterable

from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.guest import REPLICA_TYPE, Guest, arrival_consumer
from placement.model.move import MoveState
from placement.model.workload import Workload
from placement.scheduler.model import Provider
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

_IS_TEMPLATE = GUESTS.c.template, GUESTS.c.missing_since.is_(None)


def load_workload(tx: ReadTransaction, uuid: str, claim: Claim | None = None) -> Workload:
    """The workload of one consumer. `claim` spares a query, and stands in for the stored one."""
    return Workload(
        uuid,
        consumers.get(tx.connection, uuid),
        claim or CLAIMS.one(tx.connection, uuid=uuid),
        GUESTS.one(tx.connection, consumer_uuid=uuid),
        MOVES.one(tx.connection, consumer_uuid=uuid),
    )


def load_workloads(tx: ReadTransaction, uuids: Collection[str]) -> list[Workload]:
    """The workloads of these consumers: guests first, by VMID."""
    if len(uuids) == 1:
        return [load_workload(tx, next(iter(uuids)))]
    connection = tx.connection
    held = consumers.get_many(connection, uuids)
    claimed = {each.uuid: each for each in CLAIMS.where(connection, CLAIMS.c.uuid.in_(uuids))}
    found = GUESTS.where(connection, GUESTS.c.consumer_uuid.in_(uuids))
    guests = {each.consumer_uuid: each for each in found}
    moved = {m.consumer_uuid: m for m in MOVES.where(connection, MOVES.c.consumer_uuid.in_(uuids))}
    workloads = [
        Workload(u, held.get(u), claimed.get(u), guests.get(u), moved.get(u)) for u in uuids
    ]
    return sorted(workloads, key=lambda w: (not w.guest, w.guest and w.guest.vmid, w.label, w.uuid))


def load_node(tx: ReadTransaction, node: Provider, also: Iterable[str] = ()) -> list[Workload]:
    """The node's guests, whoever else holds anything on it, and the consumers in `also`."""
    tree = places.select(tx.snapshot, lambda provider: provider.root_uuid == node.uuid)
    holders = consumers.on_providers(tx.connection, tree).values()
    # A replica runs nothing, and stays.
    uuids = {each.uuid for each in holders if not (each.owner and each.type == REPLICA_TYPE)}
    leaving = MOVES.all(tx.connection, source_uuid=node.uuid, state=MoveState.MOVING)
    uuids.update(also, (move.consumer_uuid for move in leaving))
    uuids -= {move.migration_uuid for move in leaving}
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    for guest in GUESTS.all(tx.connection, cluster=cluster) if cluster else ():
        if name in (guest.node, guest.facts.migrating_to):
            uuids.add(guest.consumer_uuid)
            # Sync's arrival consumer is all that shows of a migration towards this node.
            uuids.discard(arrival_consumer(guest.cluster, guest.vmid))
    return load_workloads(tx, uuids)


def load_templates(tx: ReadTransaction) -> list[Guest]:
    order = GUESTS.c.cluster, GUESTS.c.vmid
    return GUESTS.where(tx.connection, *_IS_TEMPLATE, order_by=order)
