"""Stopping a drain, or taking back one that was refused part of the way."""

from collections.abc import Sequence
from dataclasses import replace

from placement.claims import cordons
from placement.jobs import migration
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.move import CannotMove
from placement.operations import migration_plans, shutdowns
from placement.operations.drain_record import Stored
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED
from placement.store import events, plan_rows
from placement.store.move_rows import MOVES
from placement.store.plan_rows import PLANS
from placement.store.workloads import load_workloads


def stop(tx: Transaction, node: Provider, who: str, *, in_parts: bool = True) -> None:
    """Call off the drain's moves and shutdowns that have not started.

    With `in_parts`, more moves than one part are left to `finish`.
    """
    stored = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return
    why = _why_stopped(node)
    if not stored.stopped:
        events.record(tx, who, "drain_stopped", node.name, why)
    PLANS.save(tx.connection, replace(stored, stopped=True))
    jobs = migration.by_move(tx)
    leaving = MOVES.all(tx.connection, source_uuid=node.uuid)
    taken_on = (m for m in leaving if m.plan_uuid != stored.uuid and m.migration_uuid in jobs)
    held = migration_plans.held_by(tx, stored)
    own = [] if in_parts and len(held) > migration_plans.PART else held
    found = load_workloads(tx, [*own, *(each.consumer_uuid for each in taken_on)])
    migration_plans.call_off(tx, found, who, why)
    shutdowns.call_off(tx, stored, why)


def finish(ledger: Ledger, who: str) -> None:
    """Call off what `stop` has left of large drains. Until then, their jobs wait."""
    with ledger.read() as reading:
        found = PLANS.all(reading.connection, kind=plan_rows.DRAIN, stopped=True)
        left = [(each, migration_plans.held_by(reading, each)) for each in found]
    for stored, uuids in left:
        node = reading.snapshot.providers[stored.node_uuid or ""]
        _call_off_in_parts(ledger, node, stored, uuids, who, _why_stopped(node))


def check_goes_on(tx: ReadTransaction, node: Provider, earlier: Stored | None) -> None:
    """Refuse a request's next part if others have stopped, ended or turned the drain since."""

    def course(stored: Stored) -> object:
        return stored.uuid, stored.stopped, stored.details.get("returning")

    migration_plans.check_not_being_rolled(tx, node)
    now = plan_rows.drain_of(tx.connection, node.uuid) if earlier else None
    if earlier and not (now and course(now) == course(earlier)):
        raise CannotMove(f"The drain of {places.node_name(node)} was stopped or changed meanwhile.")


def undo(
    ledger: Ledger, node: Provider, rows: tuple[Stored | None, Stored], held: list[str], who: str
) -> None:
    """Give up the parts that are held, and put back the drain's row as it was before them."""
    (before, begun), why = rows, f"{places.node_name(node)} can no longer be emptied."
    _call_off_in_parts(ledger, node, begun, held, who, why)
    with ledger.write() as tx:
        check_goes_on(tx, node, begun)
        if before:
            PLANS.save(tx.connection, before)
        else:
            PLANS.remove(tx.connection, begun)
        if CORDONED not in node.traits:
            cordons.lift(tx, places.one_node(tx.snapshot, node.uuid), who, why)


def _call_off_in_parts(
    ledger: Ledger, node: Provider, stored: Stored, uuids: Sequence[str], who: str, why: str
) -> None:
    for start in range(0, len(uuids), migration_plans.PART):
        with ledger.write(is_long=True) as tx:
            if not stored.stopped:
                check_goes_on(tx, node, stored)
            elif not ((now := plan_rows.drain_of(tx.connection, node.uuid)) and now.stopped):
                return  # It has been begun again.
            found = load_workloads(tx, uuids[start : start + migration_plans.PART])
            own = (each for each in found if each.move and each.move.plan_uuid == stored.uuid)
            migration_plans.call_off(tx, own, who, why)


def _why_stopped(node: Provider) -> str:
    return f"The drain of {places.node_name(node)} was stopped."
