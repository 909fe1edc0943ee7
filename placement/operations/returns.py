"""The end of a node's downtime: lifting its cordon, and bringing its guests back."""

from dataclasses import dataclass, replace

from placement.claims import cordons
from placement.config.settings import Settings
from placement.jobs import node_work
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.move import CannotMove
from placement.model.state import ClusterState
from placement.operations import drain_record, drain_stopping, migration_plans, shutdowns
from placement.operations.apply import StalePlan, plan_then_apply
from placement.operations.drain_record import Stored, key, known, with_details
from placement.planning.emptying import Emptying
from placement.planning.homecoming import bring_home
from placement.planning.plan import Plan
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE
from placement.store import plan_rows
from placement.store.plan_rows import PLANS
from placement.store.state import load_state
from placement.store.workloads import load_workloads
from placement.units import format_duration


@dataclass(frozen=True)
class Planned:
    drain: Stored
    emptying: Emptying
    part: Plan
    """As much of the plan as one transaction holds."""


def uncordon(ledger: Ledger, typed: str, who: str, why: str | None) -> Provider:
    """Lift the cordon and forget the drain. What that shut down is started again."""

    def stop(tx: Transaction, *, in_parts: bool) -> tuple[Provider, Stored | None]:
        node = places.one_node(tx.snapshot, typed)
        migration_plans.check_not_being_rolled(tx, node)
        stored = plan_rows.drain_of(tx.connection, node.uuid)
        if stored and not stored.details.get("returning"):
            drain_stopping.stop(tx, node, who, in_parts=in_parts)
        return node, stored

    with ledger.write() as tx:
        stop(tx, in_parts=True)
    drain_stopping.finish(ledger, who)
    with ledger.write() as tx:
        node, stored = stop(tx, in_parts=False)  # It may have been begun again meanwhile.
        if stored:
            shutdowns.start_again(tx, stored, node, who)
            PLANS.remove(tx.connection, stored)
        return cordons.lift(tx, tx.snapshot.providers[node.uuid], who, why)


def bring_back(
    ledger: Ledger, settings: Settings, typed: str, who: str, why: str | None, migrate: bool | None
) -> None:
    """Hold the way back for a drain's guests, and lift the cordon with the last of them."""
    with ledger.write() as tx:
        node = places.one_node(tx.snapshot, typed)
        migration_plans.check_not_being_rolled(tx, node)
        stored = _drain(tx, node)
        migrate = stored.details["migrate"] if migrate is None else migrate
        if migrate:
            migration_plans.check_may_migrate(settings, node.labels.get(places.CLUSTER, ""))
        if not places.is_up(node):
            because = node.labels[DISABLED_BECAUSE]
            raise CannotMove(f"{places.node_name(node)} is {because}, so it stays cordoned.")
        if node_work.may_be_going_down(tx, node):
            raise CannotMove(
                f"{places.node_name(node)} was told to reboot a moment ago, so it stays cordoned. "
                f"Try again {format_duration(node_work.GOING_DOWN)} after that."
            )
        if not stored.details.get("returning"):
            drain_stopping.stop(tx, node, who)
    drain_stopping.finish(ledger, who)

    begun: Stored | None = None

    def hold_and_lift(tx: Transaction, planned: Planned) -> Stored | None:
        """Gives the drain's row while more parts are to come."""
        drain_stopping.check_goes_on(tx, node, begun)
        if len(planned.part.moves) < len(planned.emptying.plan.moves):
            carry_out(tx, settings, planned, who, migrate=bool(migrate))
            return _drain(tx, node)
        shutdowns.start_again(tx, planned.drain, node, who)
        carry_out(tx, settings, planned, who, migrate=bool(migrate))
        cordons.lift(tx, tx.snapshot.providers[node.uuid], who, why)
        # From here on it is the operator's, even if a roll began it.
        after = _drain(tx, node)
        after.details.pop("was_cordoned", None)
        PLANS.save(tx.connection, after)
        return None

    while begun := plan_then_apply(ledger, lambda tx: plan(tx, settings, node.uuid), hold_and_lift):
        pass


def plan(tx: ReadTransaction, settings: Settings, uuid: str, *, by_roll: bool = False) -> Planned:
    """Plan the return of those that are still away. A roll returns only those that it means to."""
    node = places.one_node(tx.snapshot, uuid)
    stored = _drain(tx, node)
    away = [each for each in stored.details["away"] if each["by_roll"] or not by_roll]
    state = _load(tx, settings, with_details(stored, away=away))
    state.check_open(node.labels.get(places.CLUSTER))
    ways = {key(each): each["storages"] for each in away}
    storages = {each.uuid: ways.get(key(known(each)), []) for each in state.workloads.values()}
    emptying = bring_home(state, node, storages, stored.details["bwlimit"])
    coming = [
        uuid
        for uuid, each in state.workloads.items()
        if each.moving and each.moving.target_uuid == node.uuid
    ]
    return Planned(
        stored, emptying, migration_plans.first_part(tx, settings, emptying.plan, coming)
    )


def carry_out(
    tx: Transaction, settings: Settings, planned: Planned, who: str, *, migrate: bool
) -> None:
    """Hold the first part of the planned returns. May raise `StalePlan`."""
    stored, plan = planned.drain, planned.part
    if plan.basis is None or plan_rows.drain_of(tx.connection, stored.node_uuid or "") != stored:
        raise StalePlan
    current = migration_plans.load_basis(tx, settings, plan)
    stuck = {each.workload.uuid: each.why for each in plan.unplaced}
    whole = planned.emptying.plan.basis or current
    stuck |= drain_record.known_failures(whole.workloads.values())
    stored = with_details(replace(stored, stopped=False, stuck=stuck), returning=True)
    PLANS.save(tx.connection, stored)
    name = places.node_name(tx.snapshot.providers[stored.node_uuid or ""])
    why = f"It returns to {name}."
    migration_plans.begin_moves(
        tx, settings, stored, plan, who, why, migrate=migrate, current=current, homeward=True
    )


def _drain(tx: ReadTransaction, node: Provider) -> Stored:
    stored: Stored | None = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None or "away" not in stored.details:
        raise CannotMove(f"No drain of {places.node_name(node)} knows of guests to bring back.")
    return stored


def _load(tx: ReadTransaction, settings: Settings, stored: Stored) -> ClusterState:
    node = tx.snapshot.providers[stored.node_uuid or ""]
    uuids = drain_record.consumers(tx, node, stored.details["away"])
    return load_state(tx, settings, load_workloads(tx, uuids))
