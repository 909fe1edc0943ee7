"""Planning, beginning, advancing and stopping a rebalancing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

from placement.claims import moves
from placement.config.section import setting
from placement.config.settings import Settings
from placement.forms import Count, Flag, Text
from placement.jobs import migration
from placement.ledger.capacity import DoesNotFit
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.move import Move, MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import migration_plans, rebalance_record, spare
from placement.operations.rebalance_record import PLANNED, Details, Entry, Stored
from placement.planning.plan import Plan
from placement.planning.rebalance.options import Moves, Policy
from placement.planning.rebalance.planner import Goal, rebalance
from placement.planning.rebalance.turns import Pending, turns
from placement.store import clusters, events, plan_rows
from placement.store.plan_rows import PLANS, REBALANCE, StoredPlan
from placement.store.state import load_state
from placement.units import counted

MOST_MOVES = 200

STEPS_AT_ONCE = 10
"""So many are judged and held in one transaction. Other writers go on between two."""


@dataclass(frozen=True, kw_only=True)
class RebalanceRequest:
    max_moves: int = setting(Count(1, MOST_MOVES), Policy.max_moves)
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run each move's `command`."
    )
    restart_containers: bool = setting(
        Flag(), False, about="Also move running containers, which restarts them."
    )
    tolerance: int = setting(
        Count(0, 100),
        round(100 * Policy.tolerance),
        about="Two nodes whose loads differ by at most so many points count as even.",
    )
    reason: str | None = setting(Text(1000), None, about="For the events.")


def preview(
    ledger: Ledger, settings: Settings, cluster: str, request: RebalanceRequest
) -> dict[str, Any]:
    """Show the rebalancing as `begin` would leave it."""
    details = _plan(ledger, settings, cluster, request, "")
    workloads = {}
    with ledger.read() as tx:
        stored = StoredPlan(
            uuid="", kind=REBALANCE, cluster=cluster, details=details, created_at=tx.now
        )
        for step, verdict in _due(tx, settings, stored):
            held = [] if isinstance(verdict, str) else verdict
            begun = [moves.prepared(tx, settings, each) for each in held]
            for each, move in zip(held, begun, strict=True):
                workloads[move.consumer_uuid] = replace(each.workload, move=move)
            stored = _noting(stored, step, verdict if isinstance(verdict, str) else begun)
        return rebalance_record.shown(
            ClusterState(tx.snapshot, settings, workloads=workloads), stored, {}
        )


def begin(
    ledger: Ledger, settings: Settings, cluster: str, request: RebalanceRequest, who: str
) -> dict[str, Any]:
    """Plan outside the write lock, and hold each move that fits now."""
    details = _plan(ledger, settings, cluster, request, who)
    with ledger.write(is_long=True) as tx:
        for last in plan_rows.under_way(tx.connection, cluster=cluster, kind=REBALANCE):
            _advance(tx, settings, last)
        stored = migration_plans.create(tx, cluster, REBALANCE, details)
        if count := len(details["moves"]):
            before, after = (details["shown"][when]["peak"] for when in ("before", "after"))
            lead = counted(count, "move takes", "moves take")
            why = f"{lead} the highest load from {before:.0f}% to {after:.0f}%."
            events.record(tx, who, "rebalance_planned", cluster, request.reason or why)
        _advance(tx, settings, stored)
    for _ in range(STEPS_AT_ONCE, count, STEPS_AT_ONCE):
        with ledger.write(is_long=True) as tx:
            for current in plan_rows.under_way(tx.connection, uuid=stored.uuid):
                _advance(tx, settings, current)
    with ledger.read() as reading:
        return progress(reading, settings, cluster)


def progress(tx: ReadTransaction, settings: Settings, cluster: str) -> dict[str, Any]:
    """Show the cluster's latest rebalancing."""
    stored = plan_rows.of_cluster(tx.connection, cluster, REBALANCE)
    if stored is None:
        return {"cluster": cluster, "state": "idle", "moves": [], "before": None, "after": None}
    stored = rebalance_record.caught_up(tx, stored)
    state = ClusterState(tx.snapshot, settings, workloads=rebalance_record.workloads_of(tx, stored))
    return rebalance_record.shown(state, stored, migration.by_move(tx))


def stop(ledger: Ledger, settings: Settings, cluster: str, who: str) -> None:
    """Give up the moves that have not started. The plan ends once the others have."""
    with ledger.write() as tx:
        found = plan_rows.under_way(tx.connection, cluster=cluster, kind=REBALANCE)
        for stored in found:
            if not stored.stopped:
                events.record(tx, who, "rebalance_stopped", cluster, _why_stopped(stored))
                PLANS.save(tx.connection, replace(stored, stopped=True))
    for stored in found:
        _advance_in_parts(ledger, settings, stored.uuid, who)


def keep(ledger: Ledger, settings: Settings) -> None:
    """Hold the moves whose turn has come, and end the plans that are over. The leader's task."""
    with ledger.read() as reading:
        changed = [
            stored.uuid
            for stored in plan_rows.under_way(reading.connection, kind=REBALANCE)
            if rebalance_record.caught_up(reading, stored) != stored
            or _due(reading, settings, stored)
            or _to_call_off(reading, stored)
        ]
    for uuid in changed:
        _advance_in_parts(ledger, settings, uuid, "rebalance")


def _advance_in_parts(ledger: Ledger, settings: Settings, uuid: str, who: str) -> None:
    """First call off what a stop has left, a part at a time. Until then, those jobs wait."""
    while True:
        with ledger.write(is_long=True) as tx:
            if not (found := plan_rows.under_way(tx.connection, uuid=uuid)):
                return
            [stored] = found
            if not (part := _to_call_off(tx, stored)[: migration_plans.PART]):
                _advance(tx, settings, stored)
                return
            migration_plans.call_off(tx, part, who, _why_stopped(stored))


def _to_call_off(tx: ReadTransaction, stored: Stored) -> list[Workload]:
    return migration_plans.not_started(tx, stored) if stored.stopped else []


def _why_stopped(stored: Stored) -> str:
    return f"The rebalancing of {stored.cluster} was stopped."


def _plan(
    ledger: Ledger, settings: Settings, cluster: str, request: RebalanceRequest, who: str
) -> Details:
    if request.migrate:
        migration_plans.check_may_migrate(settings, cluster)
    with ledger.read() as tx:
        last = plan_rows.under_way(tx.connection, cluster=cluster, kind=REBALANCE)
        # The leader may have yet to notice that the last one is over.
        if not last or rebalance_record.open_entries(rebalance_record.caught_up(tx, last[0])):
            migration_plans.check_none_under_way(tx, cluster)
        tolerated = {cluster: settings.cluster[cluster].tolerate_node_failures}
        census = spare.censuses(tx, settings, tolerated)[cluster]
        ruled = [each for each in census.workloads().values() if each.rules(settings)]
        state = replace(load_state(tx, settings, ruled), templates=census.templates)
        state.check_open(cluster)
        policy = _policy(tx, settings, cluster, restart_containers=request.restart_containers)
    policy = replace(policy, max_moves=request.max_moves, tolerance=request.tolerance / 100)
    plan = rebalance(state, census, policy)
    return {
        "migrate": request.migrate,
        "restart_containers": request.restart_containers,
        "who": who,
        "why": request.reason,
        "moves": rebalance_record.entries_of(plan),
        "shown": rebalance_record.summary_of(plan),
    }


def _policy(
    tx: ReadTransaction, settings: Settings, cluster: str, *, restart_containers: bool
) -> Policy:
    known = clusters.known(tx.connection, settings).get(cluster)
    crs = (known.details.get("crs") if known else None) or {}
    # Proxmox balances only with a scheduler that knows the nodes' loads.
    is_on = str(crs.get("ha-auto-rebalance")).lower() in Flag.truthy
    ha_balances = is_on and crs.get("ha") in ("static", "dynamic")
    return Policy(restart_containers=restart_containers, ha_balances=ha_balances)


def _due(
    tx: ReadTransaction, settings: Settings, stored: Stored
) -> list[tuple[Pending, Moves | str]]:
    """Judge the steps that are not held yet. They wait while the cluster is stale."""
    entries, cluster = rebalance_record.open_entries(stored), stored.cluster or ""
    waiting = (each for each in entries if each["state"] == PLANNED)
    pending = [_pending(list(step)) for _, step in groupby(waiting, lambda each: each["step"])]
    if not pending:
        return []
    if cluster not in settings.cluster:
        return [(step, f"The config no longer has the cluster {cluster}.") for step in pending]
    state = load_state(tx, settings, list(rebalance_record.workloads_of(tx, stored).values()))
    if cluster in state.closed:
        return []
    if tolerate := settings.cluster[cluster].tolerate_node_failures:
        state = replace(state, censuses=spare.censuses(tx, settings, {cluster: tolerate}))
    policy = _policy(tx, settings, cluster, restart_containers=stored.details["restart_containers"])
    is_busy = any(each["state"] == MoveState.MOVING for each in entries)
    return list(islice(turns(state, pending, policy, is_busy=is_busy), STEPS_AT_ONCE))


def _pending(step: Sequence[Entry]) -> Pending:
    first, uuids = step[0], [each["consumer"] for each in step]
    is_repair = first["shown"]["goal"] in (Goal.OVERFULL, Goal.RULE)
    return Pending(first["step"], uuids, first["source_uuid"], first["target_uuid"], is_repair)


def _advance(tx: Transaction, settings: Settings, stored: Stored) -> None:
    stored = rebalance_record.caught_up(tx, stored)
    for step, verdict in _due(tx, settings, stored):
        outcome = (
            verdict if isinstance(verdict, str) else _hold(tx, settings, stored, step, verdict)
        )
        stored = _noting(stored, step, outcome)
    if rebalance_record.open_entries(stored):
        PLANS.save(tx.connection, stored)
        return
    migration_plans.end(tx, stored)
    if entries := stored.details["moves"]:
        made = sum(each["state"] == MoveState.CONFIRMED for each in entries)
        why = f"{made} of its {counted(len(entries), 'move')} succeeded."
        events.record(tx, stored.details["who"], "rebalance_ended", stored.cluster or "", why)


def _hold(
    tx: Transaction, settings: Settings, stored: Stored, step: Pending, planned: Moves
) -> Sequence[Move] | str:
    """Begin a step's moves, or say why the ledger refuses them."""
    details, plan = stored.details, Plan(moves=planned)
    own = next(each["shown"]["reason"] for each in details["moves"] if each["step"] == step.number)
    who, why = details["who"], details["why"] or own
    try:
        with tx.savepoint():
            return migration_plans.begin_moves(
                tx, settings, stored, plan, who, why, migrate=details["migrate"]
            )
    except DoesNotFit as refusal:
        return refusal.detail


def _noting(stored: Stored, step: Pending, outcome: Sequence[Move] | str) -> Stored:
    """Note a step's begun moves, or why it was given up."""

    def noted(entry: Entry) -> Entry:
        if entry["step"] != step.number:
            return entry
        if isinstance(outcome, str):
            return {**entry, "state": MoveState.FAILED, "message": f"It was not begun. {outcome}"}
        move = next(each for each in outcome if each.consumer_uuid == entry["consumer"])
        return {**entry, "state": MoveState.MOVING, "migration": move.migration_uuid}

    return rebalance_record.with_entries(stored, [noted(each) for each in stored.details["moves"]])
