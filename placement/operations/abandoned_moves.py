"""Moves that nobody carried out. Each holds resources on two nodes until it is ended here."""

from placement.claims import moves
from placement.jobs import migration
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.model import places
from placement.model.move import Move, MoveState
from placement.store import pausing
from placement.store.clusters import CLUSTERS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

WHO = "leases"
WHY = "Its guest had not set out when its hold ran out (move_hold)."


def end(ledger: Ledger) -> None:
    with ledger.read() as reading:
        if not _abandoned(reading):
            return
    with ledger.write() as tx:
        for move in _abandoned(tx):
            moves.fail(tx, move.consumer_uuid, WHO, WHY)


def _abandoned(tx: ReadTransaction) -> list[Move]:
    if pausing.paused(tx.connection):
        return []
    late = MOVES.where(tx.connection, MOVES.c.state == MoveState.MOVING, MOVES.c.deadline < tx.now)
    # A move that a job carries out is that job's to end, however long it waits for its turn.
    taken = migration.by_move(tx) if late else {}
    return [move for move in late if move.migration_uuid not in taken and _never_left(tx, move)]


def _never_left(tx: ReadTransaction, move: Move) -> bool:
    """Whether the guest is known to have stayed on its source.

    Only a healthy round, begun after the deadline, can tell.
    """
    source = tx.snapshot.providers.get(move.source_uuid)
    name = source.labels.get(places.CLUSTER, "") if source else ""
    cluster = CLUSTERS.one(tx.connection, name=name)
    if not (cluster and cluster.healthy_at and move.deadline) or cluster.healthy_at < move.deadline:
        return False
    guest = GUESTS.one(tx.connection, consumer_uuid=move.consumer_uuid)
    return guest is None or (
        guest.node == move.source and guest.missing_since is None and not migration.was_seen(guest)
    )
