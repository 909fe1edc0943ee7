"""Loading workloads: by consumer, by node, or the templates."""

from collections.abc import Collection, Iterable

from sqlalchemy import Text, select, type_coerce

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
    return load_workloads(tx, uuids_on(tx, node).union(also))


def uuids_on(tx: ReadTransaction, node: Provider) -> set[str]:
    """Name the node's workloads, which is much quicker than loading them."""
    tree = places.select(tx.snapshot, lambda provider: provider.root_uuid == node.uuid)
    # A replica runs nothing, and stays.
    uuids = consumers.holding_on(tx.connection, tree, but_owned=REPLICA_TYPE)
    leaving = MOVES.c.source_uuid == node.uuid, MOVES.c.state == MoveState.MOVING
    pairs = select(MOVES.c.consumer_uuid, MOVES.c.migration_uuid).where(*leaving)
    for consumer, migration in tx.connection.execute(pairs):
        uuids.add(consumer)
        uuids.discard(migration)
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    if cluster:
        here = select(GUESTS.c.consumer_uuid, GUESTS.c.vmid).filter_by(cluster=cluster, node=name)
        found = [(uuid, vmid) for uuid, vmid in tx.connection.execute(here)]
        under_way = type_coerce(GUESTS.c.details, Text).contains('"migrating_to"')
        for each in GUESTS.where(tx.connection, GUESTS.c.cluster == cluster, under_way):
            found += [(each.consumer_uuid, each.vmid)] if each.facts.migrating_to == name else []
        uuids.update(uuid for uuid, _ in found)
        # Sync's arrival consumer is all that shows of a migration towards this node.
        uuids.difference_update(arrival_consumer(cluster, vmid) for _, vmid in found)
    return uuids


def load_templates(tx: ReadTransaction) -> list[Guest]:
    order = GUESTS.c.cluster, GUESTS.c.vmid
    return GUESTS.where(tx.connection, *_IS_TEMPLATE, order_by=order)
