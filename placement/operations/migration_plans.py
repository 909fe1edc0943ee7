"""What drains, rolls and rebalancings share: beginning, queueing and calling off their moves."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any
from uuid import uuid4

from placement.claims import moves
from placement.config.settings import Settings
from placement.errors import Conflict
from placement.jobs import consent, engine, migration
from placement.jobs.consent import ALLOW_MIGRATE, NotAllowed
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.move import Move, MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations.apply import apply
from placement.operations.move_progress import has_started
from placement.planning.plan import Plan
from placement.planning.rule_units import must_stay_together
from placement.scheduler.model import Provider
from placement.store import plan_rows
from placement.store.move_rows import MOVES
from placement.store.plan_rows import PLANS, Details, StoredPlan
from placement.store.state import load_state
from placement.store.workloads import load_workloads

PART = 50
"""So many moves are begun or called off in one transaction. Other writers go on between two."""


class PlanUnderWay(Conflict):
    code = "placement.plan_under_way"


def check_may_migrate(settings: Settings, cluster: str) -> None:
    if not consent.allows(settings.cluster.get(cluster), ALLOW_MIGRATE):
        raise NotAllowed(consent.is_off(cluster, ALLOW_MIGRATE))


def check_none_under_way(tx: ReadTransaction, cluster: str) -> None:
    """Refuse a second plan for a whole cluster, since each would undo the other's work."""
    for other in plan_rows.under_way(tx.connection, cluster=cluster):
        raise PlanUnderWay(
            f"A {other.kind} of {cluster} is under way. Wait for it, or stop it with "
            f"`pve-placement {other.kind} --stop`."
        )


def check_not_being_rolled(tx: ReadTransaction, node: Provider) -> None:
    """Refuse to cordon, open or drain the node that a roll is at: it may be about to reboot."""
    cluster = node.labels.get(places.CLUSTER, "")
    for roll in plan_rows.under_way(tx.connection, cluster=cluster, kind=plan_rows.ROLL):
        if roll.details["steps"][roll.details["at"]]["node_uuid"] == node.uuid:
            raise PlanUnderWay(
                f"The roll of {cluster} is at {places.node_name(node)}. Stop it first, with "
                "`pve-placement roll --stop`."
            )


def create(tx: Transaction, cluster: str, kind: str, details: Details) -> StoredPlan[Details]:
    """Store a new plan for a whole cluster, in place of the last of its kind."""
    check_none_under_way(tx, cluster)
    if last := plan_rows.of_cluster(tx.connection, cluster, kind):
        PLANS.remove(tx.connection, last)
    stored = StoredPlan(
        uuid=str(uuid4()), kind=kind, cluster=cluster, details=details, created_at=tx.now
    )
    PLANS.add(tx.connection, stored)
    return stored


def end(tx: Transaction, stored: StoredPlan[Details]) -> StoredPlan[Details]:
    """Store a cluster's plan as over, so that another can begin."""
    stored = replace(stored, ended_at=stored.ended_at or tx.now)
    PLANS.save(tx.connection, stored)
    return stored


def first_part(
    tx: ReadTransaction, settings: Settings, plan: Plan, settled: Collection[str] = ()
) -> Plan:
    """Cut a plan down to its first moves, keeping together those that must stay together.

    The part relies only on the workloads that are neither put off nor `settled`.
    """
    taken: set[str] = set()
    for unit in must_stay_together(settings, (each.workload for each in plan.moves)):
        if len(taken) < PART:
            taken.update(each.uuid for each in unit)
    others = {each.workload.uuid for each in plan.moves}.difference(taken).union(settled)
    if not (others and plan.basis):
        return plan
    own = [each for each in plan.basis.workloads.values() if each.uuid not in others]
    basis = load_state(tx.seeing(plan.basis.snapshot), settings, own)
    return replace(plan, basis=basis, moves=[m for m in plan.moves if m.workload.uuid in taken])


def load_basis(tx: Transaction, settings: Settings, plan: Plan) -> ClusterState:
    """Load again what a plan relies on."""
    return load_state(
        tx, settings, load_workloads(tx, list(plan.basis.workloads if plan.basis else ()))
    )


def begin_moves(
    tx: Transaction,
    settings: Settings,
    stored: StoredPlan[Any],
    plan: Plan,
    who: str,
    why: str,
    *,
    migrate: bool,
    current: ClusterState | None = None,
    homeward: bool = False,
) -> list[Move]:
    """Hold the targets of a plan's moves, as `apply` does. With `migrate`, queue their jobs."""
    begun = apply(tx, settings, plan, who, current=current, plan_uuid=stored.uuid)
    if migrate:
        loaded = {w.uuid: w for w in load_workloads(tx, [move.consumer_uuid for move in begun])}
        queue(tx, (loaded[move.consumer_uuid] for move in begun), who, why, homeward=homeward)
    return begun


def queue(
    tx: Transaction, workloads: Iterable[Workload], who: str, why: str, *, homeward: bool = False
) -> None:
    """Give a job to each of these moves that has none. Jobs take their turns in this order."""
    jobs = migration.by_move(tx)
    for each in workloads:
        if each.moving and each.moving.migration_uuid not in jobs:
            migration.start(tx, each, who, why, homeward=homeward)


def call_off(tx: Transaction, workloads: Iterable[Workload], who: str, why: str) -> None:
    """Revert those of these moves that have not started. The others go on."""
    jobs = migration.by_move(tx)
    for each in workloads:
        job = jobs.get(each.moving.migration_uuid) if each.moving else None
        if each.moving and not has_started(each, job):
            if job:
                engine.cancel(tx, job, why)
            moves.revert(tx, each.uuid, who)


def not_started(tx: ReadTransaction, stored: StoredPlan[Any]) -> list[Workload]:
    """Load those whose move of this plan can still be called off."""
    jobs = migration.by_move(tx)
    return [
        each
        for each in load_workloads(tx, held_by(tx, stored))
        if each.moving and not has_started(each, jobs.get(each.moving.migration_uuid))
    ]


def held_by(tx: ReadTransaction, stored: StoredPlan[Any]) -> list[str]:
    """Name the consumers of the plan's moves that are under way, the next to start first."""
    own = MOVES.all(tx.connection, plan_uuid=stored.uuid, state=MoveState.MOVING)
    turns = {uuid: job.id for uuid, job in migration.by_move(tx).items()} if len(own) > PART else {}
    return [
        each.consumer_uuid for each in sorted(own, key=lambda m: turns.get(m.migration_uuid, 0))
    ]
