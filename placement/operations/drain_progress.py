"""How far a node's drain has come, or the return of its guests."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from placement.config.settings import Settings
from placement.jobs import migration
from placement.jobs.downtime import START_AGAIN
from placement.jobs.engine import ACTIVE, JOBS, Job, JobState, newest
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.move import Move, MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import drain_record
from placement.operations.drain_record import Shutdown, Stored, key, known
from placement.operations.move_progress import BUSY, shown_left, shown_move
from placement.planning import ha
from placement.planning.emptying import Terms, why_stays
from placement.planning.evacuate import stuck_reason
from placement.scheduler.model import Provider
from placement.store import clusters, plan_rows
from placement.store.move_rows import MOVES
from placement.store.workloads import load_node, load_workloads

BUILD_GRACE = 30.0
"""Seconds for which a roll waits for the guest of a new claim to appear."""
_LAG = 60.0
"""Seconds after a shutdown in which Proxmox's list may still show the guest running."""
PLANNED, STOPPING, STOPPED = "planned", "stopping", "stopped"


@dataclass
class Progress:
    state: str = "idle"
    moves: list[dict[str, Any]] = field(default_factory=list)
    stuck: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    shutdowns: list[dict[str, Any]] = field(default_factory=list)
    stale: str | None = None
    failures: list[str] = field(default_factory=list)
    """Of `stuck`: what was tried and went wrong."""
    unplanned: int = 0
    """Of `stuck`: how many nothing has been tried for."""

    @property
    def is_moving(self) -> bool:
        """Whether any move is under way, beside those that are left to HA."""
        return any(m["state"] in ("held", *BUSY) and not m.get("by_ha") for m in self.moves)

    def note_failure(self, workload: Workload, why: str) -> None:
        self.stuck.append(shown_left(workload, why))
        self.failures.append(f"{workload.label}: {why}")


def of(tx: ReadTransaction, settings: Settings, node: Provider) -> Progress:
    stored = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return Progress()
    if stored.details.get("returning"):
        return _of_return(tx, settings, node, stored)
    progress = judge(tx, load(tx, settings, node, stored), node, stored)
    cluster = clusters.known(tx.connection, settings).get(node.labels.get(places.CLUSTER, ""))
    name = places.node_name(node)
    if not progress.stale and cluster and name in cluster.details.get("without_statistics", ()):
        progress.stale = f"{name} does not say which guests run: is its pvestatd stuck?"
    return progress


def load(tx: ReadTransaction, settings: Settings, node: Provider, stored: Stored) -> ClusterState:
    """The state with those on the node, and those that have moved off it during the drain."""
    from_here = MOVES.all(tx.connection, source_uuid=node.uuid)
    moved = (move.consumer_uuid for move in from_here if _is_shown(move, stored))
    workloads = {each.uuid: each for each in load_node(tx, node, also=moved)}
    closed = clusters.closed_to_claims(tx.connection, tx.snapshot, settings, tx.now)
    return ClusterState(tx.snapshot, settings, workloads=workloads, closed=closed)


def terms_of(tx: ReadTransaction, stored: Stored) -> Terms:
    """Say who may stay."""
    terms = Terms(stopped_stay=stored.details.get("stopped_stay", False))
    if drain_record.is_of_a_roll(stored):
        return replace(terms, guestless_stay_until=tx.now - BUILD_GRACE)
    return terms


def judge(
    tx: ReadTransaction,
    state: ClusterState,
    node: Provider,
    stored: Stored,
    *,
    all_queued: bool = False,
) -> Progress:
    """Sort the workloads by what becomes of them. `all_queued` gives each move a job."""
    progress = Progress(stale=state.closed.get(node.labels.get(places.CLUSTER, "")))
    jobs, terms = migration.by_move(tx), terms_of(tx, stored)
    shutdowns = {key(each): each for each in stored.details.get("shutdowns", ())}
    for each in state.workloads.values():
        move = each.move if _is_shown(each.move, stored) else None
        if move:
            _add_move(progress, state, stored, each, move, jobs, queued=all_queued)
        if each.is_leaving(node) or not _is_there(state, each, node):
            continue
        if shutdown := shutdowns.get(key(known(each))):
            _add_shutdown(progress, tx, each, shutdown, is_off=stored.stopped)
        elif why := why_stays(state, each, node, terms):
            progress.skipped.append(shown_left(each, why))
        elif why := stuck_reason(state, each, node, "Drain") or stored.stuck.get(each.uuid):
            progress.stuck.append(shown_left(each, why))
            progress.unplanned += 1
        elif why := _why_not_made(move):
            progress.note_failure(each, why)
        else:
            progress.stuck.append(
                shown_left(each, "The last plan has no move for it. Drain again.")
            )
            progress.unplanned += 1
    stages = {each["state"] for each in progress.shutdowns}
    is_leaving = any(each.is_leaving(node) for each in state.workloads.values())
    is_due = STOPPING in stages or (PLANNED in stages and not progress.stuck)
    if is_leaving or is_due or any(each["state"] in BUSY for each in progress.moves):
        progress.state = "draining"
    elif not progress.stuck:
        progress.state = "drained"
    else:
        progress.state = "stopped" if stored.stopped else "stuck"
    return progress


def _of_return(tx: ReadTransaction, settings: Settings, node: Provider, stored: Stored) -> Progress:
    away = drain_record.consumers(tx, node, stored.details.get("away", ()))
    workloads = {each.uuid: each for each in load_workloads(tx, away)}
    state, jobs = ClusterState(tx.snapshot, settings, workloads=workloads), migration.by_move(tx)
    progress = Progress()
    for each in workloads.values():
        move = each.move if each.move and each.move.target_uuid == node.uuid else None
        if move:
            _add_move(progress, state, stored, each, move, jobs)
        if (move and each.moving) or (state.node_of(each) or node).uuid == node.uuid:
            continue
        if why := stored.stuck.get(each.uuid):
            progress.stuck.append(shown_left(each, why))
        elif why := _why_not_made(move):
            progress.note_failure(each, why)
    down = drain_record.consumers(tx, node, stored.details.get("shutdowns", ()))
    for each in load_workloads(tx, down) if down else ():
        _add_start(progress, tx, each)
    progress.state = "returning" if progress.is_moving or progress.shutdowns else "returned"
    return progress


def _add_start(progress: Progress, tx: ReadTransaction, workload: Workload) -> None:
    own = {"kind": START_AGAIN.name, "consumer_uuid": workload.uuid}
    is_down = workload.guest and workload.guest.tracking.downtime
    for job in newest(tx.connection, 1, None, **own) if is_down else ():
        if job.state in ACTIVE:
            progress.shutdowns.append(shown_left(workload, job.why) | {"state": "starting"})
        elif job.state == JobState.FAILED:
            progress.note_failure(workload, f"It was shut down, and did not start. {job.error}")


def _add_move(
    progress: Progress,
    state: ClusterState,
    stored: Stored,
    workload: Workload,
    move: Move,
    jobs: Mapping[str, Job],
    *,
    queued: bool = False,
) -> None:
    job = jobs.get(move.migration_uuid)
    shown = shown_move(state, workload, move, job, queued=bool(job or (queued and workload.guest)))
    is_outward = move.source_uuid == stored.node_uuid
    if is_outward and workload.moving and workload.uuid in stored.details.get("left_to_ha", ()):
        message = f"HA moves it, after `{ha.maintenance_command(move.source)}`."
        shown |= {"message": message, "command": None, "by_ha": True}
    progress.moves.append(shown)
    failure = workload.guest.facts.start_failure if workload.guest else None
    is_news = failure and failure != stored.stuck.get(plan_rows.known_failure(workload.uuid))
    if is_news and move.state == MoveState.CONFIRMED:
        why = f"It has arrived on {move.target}, but did not start there: {failure}"
        progress.note_failure(workload, why)


def _add_shutdown(
    progress: Progress, tx: ReadTransaction, workload: Workload, entry: Shutdown, *, is_off: bool
) -> None:
    job = JOBS.one(tx.connection, id=entry["job"]) if entry["job"] else None
    is_down = workload.guest is not None and workload.guest.facts.running is False
    if job and job.state in ACTIVE:
        stage = STOPPING
    elif is_down:
        stage = STOPPED
    elif entry["job"] is None and not is_off:
        stage = PLANNED
    elif job and job.state == JobState.DONE and tx.now - (job.ended_at or 0) < _LAG:
        stage = STOPPING
    else:
        why = job.error if job and job.error else "It runs, and cannot leave."
        return progress.note_failure(workload, f"It is not shut down. {why}")
    return progress.shutdowns.append(shown_left(workload, entry["why"]) | {"state": stage})


def _is_shown(move: Move | None, stored: Stored) -> bool:
    """Whether the drain lists the move: its own, and those that owners made meanwhile."""
    if move is None or move.source_uuid != stored.node_uuid:
        return False
    is_recent = move.state == MoveState.MOVING or move.begun_at >= stored.created_at
    return is_recent or move.plan_uuid == stored.uuid


def _is_there(state: ClusterState, workload: Workload, node: Provider) -> bool:
    guest, name = workload.guest, places.node_name(node)
    seen = guest is not None and name in (guest.node, guest.facts.migrating_to)
    return seen or state.holds_on(workload, node)


def _why_not_made(move: Move | None) -> str | None:
    if move and move.state == MoveState.FAILED:
        return f"Its move to {move.target} failed. {move.message}"
    if move and move.state == MoveState.REVERTED:
        return f"Its move to {move.target} was reverted."
    return None
