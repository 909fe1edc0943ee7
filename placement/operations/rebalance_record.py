"""What a rebalancing's row holds, and how far its moves have come."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from placement.jobs import migration
from placement.jobs.engine import Job
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.move import MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations.move_progress import named, shown_left, shown_move
from placement.planning.rebalance.layout import Layout
from placement.planning.rebalance.options import CONTAINER, HA_BALANCED
from placement.planning.rebalance.planner import Rebalance
from placement.planning.violations import Violation
from placement.store.plan_rows import StoredPlan
from placement.store.workloads import load_workloads

PLANNED = "planned"
_WAITS = "It is held once the earlier moves have made way for it."


class Entry(TypedDict):
    """One move. Its outcome is kept here too, since a guest's next move replaces its row."""

    step: int
    consumer: str
    source_uuid: str
    target_uuid: str
    migration: str | None
    state: str
    """`PLANNED`, or a `MoveState`."""
    message: str | None
    start_failure: str | None
    """Its guest's, as known before the move."""
    shown: Mapping[str, Any]
    """What replies say of it from beginning to end."""


class Details(TypedDict):
    migrate: bool
    restart_containers: bool
    who: str
    why: str | None
    moves: list[Entry]
    shown: Mapping[str, Any]


Stored = StoredPlan[Details]


def entries_of(plan: Rebalance) -> list[Entry]:
    return [
        {
            "step": number,
            "consumer": move.workload.uuid,
            "source_uuid": move.source.uuid,
            "target_uuid": move.target.uuid,
            "migration": None,
            "state": PLANNED,
            "message": None,
            "start_failure": _start_failure(move.workload),
            "shown": {
                **named(move.workload),
                "source": places.node_name(move.source),
                "target": places.node_name(move.target),
                "goal": step.goal.value,
                "reason": step.why,
                "gain": _percent(step.gain),
            },
        }
        for number, step in enumerate(plan.steps)
        for move in step.moves
    ]


def summary_of(plan: Rebalance) -> dict[str, Any]:
    return {
        "before": _balance(plan.before, plan.broken_before),
        "after": _balance(plan.after, plan.broken_after),
        "complete": plan.is_complete,
        "stuck": [shown_left(each.workload, each.why) for each in plan.stuck],
        "left_alone": {
            "containers": plan.left_alone[CONTAINER],
            "ha_balanced": plan.left_alone[HA_BALANCED],
        },
    }


def with_entries(stored: Stored, entries: list[Entry]) -> Stored:
    return replace(stored, details={**stored.details, "moves": entries})


def open_entries(stored: Stored) -> list[Entry]:
    return [e for e in stored.details["moves"] if e["state"] in (PLANNED, MoveState.MOVING)]


def workloads_of(tx: ReadTransaction, stored: Stored) -> dict[str, Workload]:
    """Load those whose moves have not ended."""
    uuids = {each["consumer"] for each in open_entries(stored)}
    return {each.uuid: each for each in load_workloads(tx, uuids)} if uuids else {}


def caught_up(tx: ReadTransaction, stored: Stored) -> Stored:
    """Note the outcome of each move that has ended. Nothing is written."""
    workloads, jobs = workloads_of(tx, stored), migration.by_move(tx)

    def noted(entry: Entry) -> Entry:
        state, message = entry["state"], entry["message"]
        if state == PLANNED and stored.stopped:
            state = MoveState.REVERTED
        elif state == MoveState.MOVING and entry["migration"] not in jobs:
            state, message = _outcome(entry, workloads[entry["consumer"]])
        return {**entry, "state": state, "message": message}

    return with_entries(stored, [noted(each) for each in stored.details["moves"]])


def state_of(stored: Stored) -> str:
    if open_entries(stored):
        return "moving"
    if all(each["state"] == MoveState.CONFIRMED for each in stored.details["moves"]):
        return "done"
    return "stopped" if stored.stopped else "failed"


def shown(state: ClusterState, stored: Stored, jobs: Mapping[str, Job]) -> dict[str, Any]:
    """Make the reply. The state must have the workloads of the moves that are under way."""
    migrate = stored.details["migrate"]

    def of_move(entry: Entry) -> dict[str, Any]:
        workload = state.workloads.get(entry["consumer"])
        move = workload.move if workload and entry["state"] == MoveState.MOVING else None
        if workload and move and move.migration_uuid == entry["migration"]:
            now = shown_move(state, workload, move, jobs.get(move.migration_uuid), queued=migrate)
            return {**now, **entry["shown"]}
        stage = "migrating" if entry["state"] == MoveState.MOVING else entry["state"]
        message = _WAITS if stage == PLANNED else entry["message"]
        rest = {"state": stage, "message": message, "hold_until": None, "command": None}
        return {**entry["shown"], **rest}

    return {
        "cluster": stored.cluster,
        "state": state_of(stored),
        "migrate": migrate,
        "moves": [of_move(each) for each in stored.details["moves"]],
        **stored.details["shown"],
    }


def _outcome(entry: Entry, workload: Workload) -> tuple[str, str | None]:
    move, guest, target = workload.move, workload.guest, entry["shown"]["target"]
    if move is None or move.migration_uuid != entry["migration"]:
        if guest and guest.node == target:
            return MoveState.CONFIRMED, None
        return MoveState.FAILED, "Its guest was released, removed or moved again meanwhile."
    failure = _start_failure(workload)
    if move.state == MoveState.CONFIRMED and failure and failure != entry["start_failure"]:
        return MoveState.FAILED, f"It has arrived on {target}, but did not start there: {failure}"
    return move.state, move.message


def _start_failure(workload: Workload) -> str | None:
    return workload.guest.facts.start_failure if workload.guest else None


def _balance(layout: Layout, broken: Sequence[Violation]) -> dict[str, Any]:
    loads = layout.loads[layout.is_open].tolist() or [0.0]
    return {
        "peak": _percent(max(loads)),
        "spread": _percent(max(loads) - min(loads)),
        "overfull": [layout.name(at) for at in layout.overfull()],
        "violations": [{"rule": v.rule, "vmids": v.vmids, "message": v.message} for v in broken],
        "survives": not any(layout.failing()),
        "nodes": [
            {
                "node": layout.name(at),
                "open": bool(layout.is_open[at]),
                "load": _percent(max(memory, cpu)),
                "memory": _percent(memory),
                "cpu": _percent(cpu),
            }
            for at, (memory, cpu) in enumerate(layout.shares.tolist())
        ],
    }


def _percent(share: float) -> float:
    return round(100 * share, 2)
