"""How far a node's drain has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from placement.config.settings import Settings
from placement.jobs import migration
from placement.jobs.engine import Job
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.move import Move, MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations.move_progress import BUSY, shown_left, shown_move
from placement.planning.evacuate import skip_reason, stuck_reason
from placement.scheduler.model import Provider
from placement.store import clusters, plan_rows
from placement.store.move_rows import MOVES
from placement.store.plan_rows import StoredPlan
from placement.store.state import load_node


@dataclass
class Progress:
    state: str = "idle"
    moves: list[dict[str, Any]] = field(default_factory=list)
    stuck: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    stale: str | None = None


def of(tx: ReadTransaction, settings: Settings, node: Provider) -> Progress:
    stored = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return Progress()
    progress = judge(load(tx, settings, node, stored), node, stored, migration.by_move(tx))
    cluster = clusters.known(tx.connection, settings).get(node.labels.get(places.CLUSTER, ""))
    name = places.node_name(node)
    if not progress.stale and cluster and name in cluster.details.get("without_statistics", ()):
        progress.stale = f"{name} does not say which guests run: is its pvestatd stuck?"
    return progress


def load(
    tx: ReadTransaction, settings: Settings, node: Provider, stored: StoredPlan[Any]
) -> ClusterState:
    """The state with those on the node, and those that have moved off it during the drain."""
    from_here = MOVES.all(tx.connection, source_uuid=node.uuid)
    moved = (move.consumer_uuid for move in from_here if _is_shown(move, stored))
    workloads = {each.uuid: each for each in load_node(tx, node, also=moved)}
    closed = clusters.closed_to_claims(tx.connection, tx.snapshot, settings, tx.now)
    return ClusterState(tx.snapshot, settings, workloads=workloads, closed=closed)


def judge(
    state: ClusterState,
    node: Provider,
    stored: StoredPlan[Any],
    jobs: Mapping[str, Job],
    *,
    all_queued: bool = False,
) -> Progress:
    """Sort the workloads into moved, stuck and skipped. `all_queued` gives each move a job."""
    progress = Progress(stale=state.closed.get(node.labels.get(places.CLUSTER, "")))
    for each in state.workloads.values():
        move = each.move if _is_shown(each.move, stored) else None
        if move:
            job = jobs.get(move.migration_uuid)
            queued = bool(job or (all_queued and each.guest))
            progress.moves.append(shown_move(state, each, move, job, queued=queued))
            if why := _why_down(each, move, stored):
                progress.stuck.append(shown_left(each, why))
        if each.is_leaving(node) or not _is_there(state, each, node):
            continue
        if why := skip_reason(state, each, node):
            progress.skipped.append(shown_left(each, why))
        else:
            why = stuck_reason(state, each, node) or stored.stuck.get(each.uuid) or _why_left(move)
            progress.stuck.append(shown_left(each, why))
    is_busy = any(each["state"] in BUSY for each in progress.moves)
    if is_busy or any(each.is_leaving(node) for each in state.workloads.values()):
        progress.state = "draining"
    elif not progress.stuck:
        progress.state = "drained"
    else:
        progress.state = "stopped" if stored.stopped else "stuck"
    return progress


def _is_shown(move: Move | None, stored: StoredPlan[Any]) -> bool:
    """Whether the drain lists the move: its own, and those that owners made meanwhile."""
    if move is None or move.source_uuid != stored.node_uuid:
        return False
    is_recent = move.state == MoveState.MOVING or move.begun_at >= stored.created_at
    return is_recent or move.plan_uuid == stored.uuid


def _why_down(workload: Workload, move: Move, stored: StoredPlan[Any]) -> str | None:
    """Tell of a guest that arrived and did not start. Draining again takes note of it."""
    failure = workload.guest.facts.start_failure if workload.guest else None
    is_news = failure and failure != stored.stuck.get(plan_rows.known_failure(workload.uuid))
    if is_news and move.state == MoveState.CONFIRMED:
        return f"It has arrived on {move.target}, but did not start there: {failure}"
    return None


def _is_there(state: ClusterState, workload: Workload, node: Provider) -> bool:
    guest, name = workload.guest, places.node_name(node)
    seen = guest is not None and name in (guest.node, guest.facts.migrating_to)
    return seen or state.holds_on(workload, node)


def _why_left(move: Move | None) -> str:
    if move and move.state == MoveState.FAILED:
        return f"Its move to {move.target} failed. {move.message}"
    if move and move.state == MoveState.REVERTED:
        return f"Its move to {move.target} was reverted."
    return "The last plan has no move for it. Drain again."
