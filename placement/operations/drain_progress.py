"""How far a node's drain has come, read off the books."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from placement.claims import residents
from placement.claims.residents import Resident
from placement.jobs import migration
from placement.jobs.engine import Job
from placement.jobs.migration_spec import Passage
from placement.ledger.books import Reading
from placement.model.move import Move, MoveState
from placement.operations import drains
from placement.scheduler.model import Provider
from placement.store.events import EVENTS
from placement.store.move_rows import MOVES


@dataclass
class Progress:
    state: str = "idle"
    moves: list[dict[str, Any]] = field(default_factory=list)
    stuck: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)


def of(reading: Reading, node: Provider) -> Progress:
    story = drains.history(reading.connection, node)
    plans = [event for event in story if event.action == drains.PLANNED]
    progress = Progress()
    if not plans:
        return progress
    taken = migration.by_move(reading)
    from_here = MOVES.all(reading.connection, source_uuid=node.uuid)
    moves = {
        move.consumer_uuid: move
        for move in from_here
        if move.state == MoveState.MOVING or move.begun_at >= plans[0].at
    }
    verdicts = EVENTS.all(reading.connection, revision=plans[-1].revision, action=drains.STUCK)
    causes = {(event.project, event.subject): event.why for event in verdicts}
    for each in residents.of(reading, node, also=moves):
        who, move = drains.named(each), moves.get(each.uuid)
        if move:
            progress.moves.append(who | _move(reading, each, move, taken.get(move.migration_uuid)))
        if residents.is_leaving(each, node) or not residents.is_there(each, node):
            continue
        if excuse := residents.excuse(each, node):
            progress.skipped.append(who | {"why": excuse})
        else:
            why = residents.hindrance(each, node) or _why_still_there(each, move, causes)
            progress.stuck.append(who | {"why": why})
    if any(move.state == MoveState.MOVING for move in moves.values()):
        progress.state = "draining"
    elif not progress.stuck:
        progress.state = "drained"
    else:
        progress.state = "stopped" if story[-1].action == drains.STOPPED else "stuck"
    return progress


def _move(reading: Reading, resident: Resident, move: Move, job: Job | None) -> dict[str, Any]:
    shown = {
        "target": move.target,
        "state": move.state,
        "message": move.message,
        "hold_until": None if job else move.deadline,
        "command": None,
    }
    if move.state != MoveState.MOVING:
        return shown
    if resident.guest is None:
        return shown | {"state": "held", "message": "Move it, and then confirm the claim's move."}
    passage = Passage.of(reading.snapshot, resident.guest, move)
    state = "migrating" if drains.has_started(resident, job) else "queued" if job else "held"
    news = (job.error or job.message) if job else None
    return shown | {"state": state, "message": news or passage.caution, "command": passage.command}


def _why_still_there(
    resident: Resident, move: Move | None, causes: Mapping[tuple[str | None, str], str]
) -> str:
    if cause := causes.get((resident.project, resident.subject)):
        return cause
    if move and move.state == MoveState.FAILED:
        return f"Its move to {move.target} failed. {move.message}"
    if move and move.state == MoveState.REVERTED:
        return f"Its move to {move.target} was reverted."
    return "The last plan has no move for it. Drain again."
