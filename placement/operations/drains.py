"""Planning, beginning and stopping a drain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from placement.claims import cordons, moves
from placement.config.section import setting
from placement.config.settings import Settings
from placement.errors import listing
from placement.forms import Flag, Text
from placement.jobs import migration
from placement.jobs.consent import ALLOW_MIGRATE, NotAllowed
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.move import STORAGE_HELP, CannotMove, MoveRequest
from placement.operations import drain_progress, migration_plans
from placement.operations.apply import apply, plan_then_apply
from placement.operations.drain_progress import Progress
from placement.operations.move_progress import shown_left, why_misfit
from placement.planning.evacuate import evacuate
from placement.planning.plan import Plan
from placement.scheduler.model import Provider
from placement.store import events, plan_rows
from placement.store.plan_rows import PLANS, StoredPlan
from placement.store.state import load_node, load_state


@dataclass(frozen=True, kw_only=True)
class DrainRequest:
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run each move's `command`."
    )
    all_or_nothing: bool = setting(
        Flag(), False, about="Change nothing, not even the cordon, unless every guest can move."
    )
    storage: str | None = setting(Text(), None, about=STORAGE_HELP)
    reason: str | None = setting(Text(1000), None, about="For the events.")


def preview(
    tx: ReadTransaction, settings: Settings, typed: str, request: DrainRequest
) -> tuple[Provider, Progress]:
    """The node and its drain as `begin` would leave them."""
    node, plan = _plan(tx, settings, typed, request)
    stored = _stored(tx, settings, node, plan)
    state = drain_progress.load(tx.seeing(tx.snapshot.updated([node])), settings, node, stored)
    workloads = dict(state.workloads)
    for each in plan.moves:
        move = moves.prepared(tx, settings, each, stored.uuid)
        workloads[move.consumer_uuid] = replace(each.workload, move=move)
    state, jobs = replace(state, workloads=workloads), migration.by_move(tx)
    return node, drain_progress.judge(state, node, stored, jobs, all_queued=request.migrate)


def begin(
    ledger: Ledger, settings: Settings, typed: str, request: DrainRequest, who: str
) -> tuple[Provider, Progress]:
    """Cordon the node, and hold a target for each workload that should leave and has none."""

    def carry_out(tx: Transaction, planned: tuple[Provider, Plan]) -> tuple[Provider, Progress]:
        node, plan = places.one_node(tx.snapshot, typed), planned[1]
        why = request.reason or f"{places.node_name(node)} is being drained."
        node = cordons.cordon(tx, node, who, why)
        events.record(tx, who, "drain_planned", node.name, why)
        stored = _stored(tx, settings, node, plan)
        PLANS.save(tx.connection, stored)
        current = load_state(tx, settings, load_node(tx, node))
        apply(tx, settings, plan, who, current=current, plan_uuid=stored.uuid)
        for each in plan.unplaced:
            events.record(
                tx, who, "drain_stuck", each.workload.subject, each.why, each.workload.project
            )
        if request.migrate:
            leaving = (each for each in load_node(tx, node) if each.is_leaving(node))
            migration_plans.queue(tx, leaving, who, why)
        return node, drain_progress.of(tx, settings, node)

    with ledger.read() as reading:
        has_misfits = any(_misfits(reading, settings, typed))
    if has_misfits:
        with ledger.write() as tx:
            for uuid, why in list(_misfits(tx, settings, typed)):
                moves.fail(tx, uuid, who, why)
    return plan_then_apply(ledger, lambda tx: _plan(tx, settings, typed, request), carry_out)


def stop(tx: Transaction, node: Provider, who: str, *, forget: bool = False) -> None:
    """Revert the drain's moves that have not started. With `forget`, the node is idle again."""
    stored = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return
    why = f"The drain of {places.node_name(node)} was stopped."
    if not stored.stopped:
        events.record(tx, who, "drain_stopped", node.name, why)
    if forget:
        PLANS.remove(tx.connection, stored)
    else:
        PLANS.save(tx.connection, replace(stored, stopped=True))
    jobs = migration.by_move(tx)
    own = [
        each
        for each in load_node(tx, node)
        if each.move
        and each.is_leaving(node)
        and (each.move.migration_uuid in jobs or each.move.plan_uuid == stored.uuid)
    ]
    migration_plans.call_off(tx, own, who, why)


def _plan(
    tx: ReadTransaction, settings: Settings, typed: str, request: DrainRequest
) -> tuple[Provider, Plan]:
    """The node once cordoned, and the plan that empties it."""
    node = cordons.cordoned(places.one_node(tx.snapshot, typed))
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    if request.migrate and cluster is None:
        raise NotAllowed(f"migrate needs {ALLOW_MIGRATE}, and {name} is in no synced cluster.")
    if request.migrate and cluster:
        migration_plans.check_may_migrate(settings, cluster)
    state = load_state(tx.seeing(tx.snapshot.updated([node])), settings, load_node(tx, node))
    state.check_open(cluster)
    move = MoveRequest(storage=request.storage)
    for storage in move.storages_named:
        places.storages_named(tx.snapshot, storage)  # A slip must not just leave all stuck.
    plan = evacuate(state, node, move)
    if (stuck := plan.unplaced) and request.all_or_nothing:
        names = listing(each.workload.label for each in stuck)
        raise CannotMove(
            f"{name} was not drained, because these cannot move: {names}. "
            f"{stuck[0].workload.label}: {stuck[0].why}",
            stuck=[shown_left(each.workload, each.why) for each in stuck],
        )
    return node, plan


def _misfits(tx: ReadTransaction, settings: Settings, typed: str) -> Iterator[tuple[str, str]]:
    """Find the drain's held moves that would no longer work, to plan them anew."""
    node = places.one_node(tx.snapshot, typed)
    if stored := plan_rows.drain_of(tx.connection, node.uuid):
        state, jobs = drain_progress.load(tx, settings, node, stored), migration.by_move(tx)
        for each in state.workloads.values():
            move = each.moving
            is_held = move and move.plan_uuid == stored.uuid and move.migration_uuid not in jobs
            if is_held and (why := why_misfit(state, each)):
                yield each.uuid, why


def _stored(tx: ReadTransaction, settings: Settings, node: Provider, plan: Plan) -> StoredPlan[Any]:
    """The drain's row with this planning. A repeat goes on with the same drain."""
    stored = plan_rows.drain_of(tx.connection, node.uuid) or StoredPlan(
        uuid=str(uuid4()), kind=plan_rows.DRAIN, node_uuid=node.uuid, details={}, created_at=tx.now
    )
    stuck = {each.workload.uuid: each.why for each in plan.unplaced}
    for each in drain_progress.load(tx, settings, node, stored).workloads.values():
        if each.guest and each.guest.facts.start_failure:
            stuck[plan_rows.known_failure(each.uuid)] = each.guest.facts.start_failure
    return replace(stored, stopped=False, stuck=stuck)
