"""How the moves of any plan, and the guests that it leaves, are shown."""

from typing import Any

from placement.jobs import migration
from placement.jobs.engine import Job
from placement.jobs.migration_spec import MigrationSpec
from placement.model.move import Move, MoveState
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.blockers import misfit_of_held

BUSY = ("queued", "migrating")
"""The shown states of a move that needs nothing but time."""


def shown_move(
    state: ClusterState, workload: Workload, move: Move, job: Job | None, *, queued: bool
) -> dict[str, Any]:
    """Show a move with its state and command. `queued` says that the service is to make it."""
    shown: dict[str, Any] = {
        **named(workload),
        "source": move.source,
        "target": move.target,
        "state": move.state,
        "message": move.message,
        "hold_until": None if queued else move.deadline,
        "command": None,
    }
    if move.state == MoveState.CONFIRMED and job:  # It has yet to see the guest run.
        return shown | {"state": "migrating", "message": job.message}
    if move.state != MoveState.MOVING:
        return shown
    if workload.guest is None:
        return shown | {"state": "held", "message": "Move it, and then confirm the claim's move."}
    if not queued and (why := why_misfit(state, workload)):
        return shown | {"state": "held", "message": f"Do not migrate it, but plan again. {why}"}
    spec = MigrationSpec.of(state.snapshot, workload.guest, move)
    stage = "migrating" if has_started(workload, job) else "queued" if queued else "held"
    news = (job.error or job.message) if job else None
    return shown | {"state": stage, "message": news or spec.caution, "command": spec.command}


def shown_left(workload: Workload, why: str) -> dict[str, Any]:
    """Show a workload that gets no move."""
    return {**named(workload), "reason": why, "why": why}


def has_started(workload: Workload, job: Job | None) -> bool:
    """Whether it has set out: by the service's hand, or, as far as sync has seen, by anyone's."""
    return migration.was_seen(workload.guest) or bool(job and migration.has_started(job))


def why_misfit(state: ClusterState, workload: Workload) -> str | None:
    """Say why a held move would no longer work, as when its guest was started meanwhile."""
    move = workload.moving
    if move is None or migration.was_seen(workload.guest):
        return None
    return misfit_of_held(state, workload, state.snapshot.providers[move.target_uuid])


def named(workload: Workload) -> dict[str, str | int | None]:
    guest, claim = workload.guest, workload.claim
    return {
        "guest": workload.label,
        "vmid": guest.vmid if guest else claim.vmid if claim else None,
        "name": (guest.name if guest else None) or (claim.name if claim else None),
    }
