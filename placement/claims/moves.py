"""Moves. From begin to end a guest is charged on both nodes: its own consumer holds the target,
and a migration consumer holds the source. Handing the source over takes nothing new, so leaving
an overfull node always works, and so does going back.
"""

from dataclasses import replace
from uuid import uuid4

from placement.claims import selection, templates
from placement.claims.move_targets import CannotMove, Mover, MoveRequest, find_target
from placement.config.settings import Settings
from placement.ledger import allocations, consumers
from placement.ledger.books import Reading, Transaction
from placement.ledger.values import Consumer, Write
from placement.model import places, usage
from placement.model.claim import State
from placement.model.guest import MOVE_TYPE, Guest
from placement.model.move import Move, MoveState
from placement.model.usage import Relocation
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import DISK_GB
from placement.store import claim_rows, clusters, disk_space, events, guest_rows, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

_ACTIONS: dict[str, events.Action] = {
    MoveState.MOVING: "move_begun",
    MoveState.CONFIRMED: "move_confirmed",
    MoveState.REVERTED: "move_reverted",
    MoveState.FAILED: "move_failed",
}


def mover_of(tx: Reading, consumer_uuid: str) -> Mover:
    claim = CLAIMS.one(tx.connection, uuid=consumer_uuid)
    guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid)
    consumer = consumers.get(tx.connection, consumer_uuid)
    known = tx.snapshot.providers
    roots = [known[known[uuid].root_uuid] for uuid in (consumer.allocations if consumer else ())]
    source = (
        known.get(claim.root_uuid or "") if claim else next(filter(places.is_node, roots), None)
    )
    if claim and claim.state in (State.CREATING, State.DESTROYING):
        raise CannotMove(f"The claim {claim.name} is {claim.state}.")
    if consumer is None or source is None:
        raise CannotMove("It holds nothing on any node, so there is nothing to move.")
    return Mover(consumer, source, claim, guest)


def begin(
    tx: Transaction, settings: Settings, consumer_uuid: str, request: MoveRequest, who: str
) -> Move:
    if move := move_rows.under_way(tx.connection, consumer_uuid):
        clusters.check_not_restored(tx, settings, [move.target_uuid])
        if request.target and move.target_uuid not in places.nodes_named(
            tx.snapshot, [request.target]
        ):
            raise CannotMove(f"It is moving to {move.target}. Confirm or revert that first.")
        return move
    mover = mover_of(tx, consumer_uuid)
    selection.check_open(tx, settings, mover.source.labels.get(places.CLUSTER))
    return hold_target(tx, settings, mover, *find_target(tx, settings, mover, request), who)


def hold_target(
    tx: Transaction,
    settings: Settings,
    mover: Mover,
    target: Provider,
    relocation: Relocation,
    who: str,
) -> Move:
    consumer = mover.consumer
    cluster = settings.cluster.get(mover.source.labels.get(places.CLUSTER, ""))
    move = Move(
        consumer_uuid=consumer.uuid,
        migration_uuid=str(uuid4()),
        source_uuid=mover.source.uuid,
        target_uuid=target.uuid,
        source=places.node_name(mover.source),
        target=places.node_name(target),
        relocation=relocation,
        begun_at=tx.now,
        deadline=tx.now + cluster.move_hold if cluster else None,
    )
    arriving = usage.relocate(consumer.allocations, relocation)
    writes = [_rewrite(consumer, arriving), _migration(move, mover.local(tx.snapshot), consumer)]
    allocations.write(tx, writes + _replica_writes(mover.guest, arriving))
    return _settle(tx, move, who)


def check_not_missing(tx: Reading, consumer_uuid: str) -> None:
    """For a confirmation on a caller's word: a guest that sync sees nowhere has not arrived."""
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
    allocations.write(tx, [_migration(move), *_replica_writes(guest)], facts=True)
    if claim := CLAIMS.one(tx.connection, uuid=consumer_uuid):
        claim = claim.relocated(tx.snapshot, move.target_uuid, move.relocation)
        claim_rows.save(tx, templates.with_source(tx, claim, claim.asked.source))
    return _settle(tx, replace(move, state=MoveState.CONFIRMED), who)


def _arrived(tx: Transaction, guest: Guest, move: Move) -> Guest:
    """Save the guest on its target. If a replica was there, the source keeps its copy instead."""
    back = {new[DISK_GB]: {DISK_GB: old} for old, new in move.relocation.items() if DISK_GB in new}
    moved = replace(
        guest,
        node=move.target,
        charge=guest.charge and usage.relocate(guest.charge, move.relocation),
    )
    if move.target in (targets := guest.facts.replicated_to):
        facts = replace(
            guest.facts,
            replicas=usage.relocate(guest.facts.replicas, back),
            replicated_to=tuple(sorted({*targets, move.source} - {move.target})),
        )
        moved = replace(moved, facts=facts)
    disk_space.vacate(tx, usage.beyond(guest.footprint, moved.footprint))
    return guest_rows.save(tx, moved)


def revert(tx: Transaction, consumer_uuid: str, who: str) -> Move:
    """The guest stayed: release the target."""
    move = _ending(tx, consumer_uuid, MoveState.REVERTED)
    if move.state != MoveState.MOVING:
        return move
    _go_back(tx, move)
    return _settle(tx, replace(move, state=MoveState.REVERTED), who)


def fail(tx: Transaction, consumer_uuid: str, who: str, why: str) -> None:
    """End the consumer's move, if it has one, with only the source charged."""
    if move := move_rows.under_way(tx.connection, consumer_uuid):
        _go_back(tx, move)
        _settle(tx, replace(move, state=MoveState.FAILED, message=why), who)


def forget(tx: Transaction, consumer_uuid: str) -> None:
    """For a consumer that is about to go: leave no trace of its move."""
    if move := MOVES.one(tx.connection, consumer_uuid=consumer_uuid):
        guest = GUESTS.one(tx.connection, consumer_uuid=consumer_uuid)
        allocations.write(tx, [_migration(move), *_replica_writes(guest)], facts=True)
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
    allocations.write(tx, writes, facts=True)


def _replica_writes(guest: Guest | None, covered: Allocations | None = None) -> list[Write]:
    return [guest.replica_write(covered or {})] if guest and guest.facts.replicas else []


def _rewrite(consumer: Consumer, held: Allocations) -> Write:
    return Write(consumer.uuid, held, consumer.project, consumer.user, owner=consumer.owner)


def _migration(move: Move, held: Allocations | None = None, of: Consumer | None = None) -> Write:
    project, user = (of.project, of.user) if of else ("", "")
    owner = f"the move of {move.consumer_uuid}"
    return Write(move.migration_uuid, held or {}, project, user, MOVE_TYPE, owner)


def _settle(tx: Transaction, move: Move, who: str) -> Move:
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
