"""Moves. From begin to end a guest is allocated on both nodes: its own consumer holds the target,
and a migration consumer holds the source. Handing the source over takes nothing new, so leaving
an overfull node always works, and so does going back.
"""

from collections.abc import Mapping
from dataclasses import replace
from uuid import uuid4

from placement.config.settings import Settings
from placement.ledger import allocations, consumers
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.ledger.values import Consumer, Write
from placement.model import places, usage
from placement.model.actions import Action
from placement.model.census import Census
from placement.model.guest import MOVE_TYPE, Guest
from placement.model.move import CannotMove, Move, MoveRequest, MoveState
from placement.model.state import ClusterStale
from placement.planning import templates
from placement.planning.blockers import blockers
from placement.planning.demand import Demand
from placement.planning.place import Unplaced, place
from placement.planning.plan import PlannedMove
from placement.scheduler.model import Allocations
from placement.store import claim_rows, clusters, disk_space, events, guest_rows, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES
from placement.store.state import load_state
from placement.store.workloads import load_templates, load_workload

_ACTIONS: dict[str, Action] = {
    MoveState.MOVING: "move_begun",
    MoveState.CONFIRMED: "move_confirmed",
    MoveState.REVERTED: "move_reverted",
    MoveState.FAILED: "move_failed",
}


def plan(
    tx: ReadTransaction,
    settings: Settings,
    consumer_uuid: str,
    request: MoveRequest,
    censuses: Mapping[str, Census],
) -> PlannedMove | Move:
    """Find a target for one workload. If it is moving already, gives that move."""
    workload = load_workload(tx, consumer_uuid)
    if move := workload.moving:
        clusters.check_not_restored(tx, settings, [move.target_uuid])
        named = places.nodes_named(tx.snapshot, [request.target]) if request.target else None
        if named and move.target_uuid not in named:
            raise CannotMove(f"It is moving to {move.target}. Confirm or revert that first.")
        return move
    state = replace(load_state(tx, settings, [workload]), censuses=censuses)
    source = state.node_of(workload)
    if source is None:
        raise CannotMove("It holds nothing on any node, so there is nothing to move.")
    state.check_open(source.labels.get(places.CLUSTER))
    if found := blockers(state, workload, source):
        raise CannotMove(found[0].text())
    for storage in request.storages_named:
        places.storages_named(tx.snapshot, storage)
    placed = place(state, Demand.to_move(workload, request))
    if isinstance(placed, Unplaced):
        cause = placed.stale_cause()
        raise ClusterStale(cause) if cause else placed.refusal()
    return PlannedMove.of(placed, source)


def prepared(
    tx: ReadTransaction, settings: Settings, planned: PlannedMove, plan_uuid: str | None = None
) -> Move:
    """The move as it would be, were it begun now."""
    cluster = settings.cluster.get(planned.source.labels.get(places.CLUSTER, ""))
    return Move(
        consumer_uuid=planned.workload.uuid,
        migration_uuid=str(uuid4()),
        source_uuid=planned.source.uuid,
        target_uuid=planned.target.uuid,
        source=places.node_name(planned.source),
        target=places.node_name(planned.target),
        relocation=planned.relocation,
        begun_at=tx.now,
        deadline=tx.now + cluster.move_hold if cluster else None,
        plan_uuid=plan_uuid,
        bwlimit=planned.bwlimit,
    )


def begin(
    tx: Transaction,
    settings: Settings,
    planned: PlannedMove,
    who: str,
    plan_uuid: str | None = None,
) -> Move:
    """Hold the target, through the ledger's check."""
    move, workload = prepared(tx, settings, planned, plan_uuid), planned.workload
    if (consumer := workload.consumer) is None:
        raise ValueError("A workload that holds nothing has a blocker.")
    arriving = usage.relocate(consumer.allocations, move.relocation)
    writes = [_rewrite(consumer, arriving), _migration(move, workload.local(tx.snapshot), consumer)]
    allocations.write(tx, writes + _replica_writes(workload.guest, arriving))
    return _store(tx, move, who)


def check_not_missing(tx: ReadTransaction, consumer_uuid: str) -> None:
    """Refuse to confirm, on a caller's word, the move of a guest that sync sees nowhere."""
    guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid)
    if (
        guest
        and guest.missing_since is not None
        and move_rows.under_way(tx.connection, consumer_uuid)
    ):
        raise CannotMove(
            f"The guest {guest.label} is gone from Proxmox. Unless it returns, its move will fail."
        )


def confirm(tx: Transaction, consumer_uuid: str, who: str) -> Move:
    """The guest has arrived: release the source."""
    move = _ending(tx, consumer_uuid, MoveState.CONFIRMED)
    if move.state != MoveState.MOVING:
        return move
    guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid)
    guest = guest and _arrived(tx, guest, move)
    allocations.write(tx, [_migration(move), *_replica_writes(guest)], force=True)
    if claim := CLAIMS.one(tx.connection, uuid=consumer_uuid):
        claim = claim.relocated(tx.snapshot, move.target_uuid, move.relocation)
        if claim.asked.source and not guest:
            claim = templates.with_source(tx.snapshot, load_templates(tx), claim, claim.asked)
        claim_rows.save(tx, claim)
    return _store(tx, replace(move, state=MoveState.CONFIRMED), who)


def _arrived(tx: Transaction, guest: Guest, move: Move) -> Guest:
    moved = guest.moved(move.target, move.relocation)
    disk_space.vacate(tx, usage.beyond(guest.footprint, moved.footprint))
    return guest_rows.save(tx, moved)


def revert(tx: Transaction, consumer_uuid: str, who: str) -> Move:
    """The guest stayed: release the target."""
    move = _ending(tx, consumer_uuid, MoveState.REVERTED)
    if move.state != MoveState.MOVING:
        return move
    _go_back(tx, move)
    return _store(tx, replace(move, state=MoveState.REVERTED), who)


def fail(tx: Transaction, consumer_uuid: str, who: str, why: str) -> None:
    """End the consumer's move, if it has one, with only the source allocated."""
    if move := move_rows.under_way(tx.connection, consumer_uuid):
        _go_back(tx, move)
        _store(tx, replace(move, state=MoveState.FAILED, message=why), who)


def forget(tx: Transaction, consumer_uuid: str) -> None:
    """Remove every trace of the move of a consumer that is about to go."""
    if move := MOVES.one(tx.connection, consumer_uuid=consumer_uuid):
        guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid)
        allocations.write(tx, [_migration(move), *_replica_writes(guest)], force=True)
        MOVES.remove(tx.connection, move)


def _ending(tx: Transaction, consumer_uuid: str, wanted: MoveState) -> Move:
    move = MOVES.one(tx.connection, consumer_uuid=consumer_uuid)
    if move is None:
        raise CannotMove("No move was begun.")
    if move.state not in (MoveState.MOVING, wanted):
        raise CannotMove(
            f"The move to {move.target} has ended as {move.state}. {move.message or ''}"
        )
    return move


def _go_back(tx: Transaction, move: Move) -> None:
    held = consumers.get_many(tx.connection, [move.consumer_uuid, move.migration_uuid])
    guest = GUESTS.one(tx.connection, consumer_uuid=move.consumer_uuid)
    writes = [_migration(move), *_replica_writes(guest)]
    if consumer := held.get(move.consumer_uuid):
        source = held[move.migration_uuid].allocations if move.migration_uuid in held else {}
        taken = usage.total([usage.relocate(source, move.relocation)])
        stayed = {
            uuid: {name: n - taken.get(uuid, {}).get(name, 0) for name, n in resources.items()}
            for uuid, resources in consumer.allocations.items()
        }
        writes.append(_rewrite(consumer, usage.total([stayed, source])))
    allocations.write(tx, writes, force=True)


def _replica_writes(guest: Guest | None, covered: Allocations | None = None) -> list[Write]:
    return [guest.replica_write(covered or {})] if guest and guest.facts.replicas else []


def _rewrite(consumer: Consumer, held: Allocations) -> Write:
    return Write(consumer.uuid, held, consumer.project, consumer.user, owner=consumer.owner)


def _migration(move: Move, held: Allocations | None = None, of: Consumer | None = None) -> Write:
    project, user = (of.project, of.user) if of else ("", "")
    owner = f"the move of {move.consumer_uuid}"
    return Write(move.migration_uuid, held or {}, project, user, MOVE_TYPE, owner)


def _store(tx: Transaction, move: Move, who: str) -> Move:
    if move.state != MoveState.MOVING:
        move = replace(move, deadline=None)
    MOVES.save(tx.connection, move)
    action = _ACTIONS[move.state]
    why = f"From {move.source} to {move.target}. {move.message or ''}".strip()
    if claim := CLAIMS.one(tx.connection, uuid=move.consumer_uuid):
        claim_rows.note(tx, claim, who, action, why)
    elif guest := GUESTS.one(tx.connection, consumer_uuid=move.consumer_uuid):
        events.record(tx, who, action, guest.label, why)
    return move
