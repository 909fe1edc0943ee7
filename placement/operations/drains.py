"""Beginning and stopping a drain. It has no row of its own: its moves, jobs and events are it."""

from dataclasses import dataclass

from sqlalchemy import Connection

from placement.claims import cordons, drain_plan, moves, residents, selection
from placement.claims.move_targets import CannotMove
from placement.claims.residents import Resident
from placement.config.section import setting
from placement.config.settings import Settings
from placement.errors import listing
from placement.forms import Flag, Text
from placement.jobs import consent, engine, migration
from placement.jobs.consent import ALLOW_MIGRATE, NotAllowed
from placement.jobs.engine import Job
from placement.ledger.books import Transaction
from placement.model import places
from placement.scheduler.model import Provider
from placement.store import events
from placement.store.events import EVENTS, Action, Event

PLANNED: Action = "drain_planned"
STUCK: Action = "drain_stuck"
STOPPED: Action = "drain_stopped"


@dataclass(frozen=True, kw_only=True)
class DrainRequest:
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run each move's `command`."
    )
    all_or_nothing: bool = setting(
        Flag(), False, about="Change nothing, not even the cordon, unless every guest can move."
    )
    reason: str | None = setting(Text(1000), None, about="For the events.")


def begin(
    tx: Transaction, settings: Settings, node: Provider, request: DrainRequest, who: str
) -> None:
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    if request.migrate and cluster is None:
        raise NotAllowed(f"migrate needs {ALLOW_MIGRATE}, and {name} is in no synced cluster.")
    if request.migrate and not consent.allows(settings.cluster.get(cluster or ""), ALLOW_MIGRATE):
        raise NotAllowed(consent.is_off(cluster or f"of {name}", ALLOW_MIGRATE))
    selection.check_open(tx, settings, cluster)
    why = request.reason or f"{name} is being drained."
    node = cordons.cordon(tx, node, who, why)
    events.record(tx, who, PLANNED, node.name, why)
    stuck = drain_plan.hold_targets(tx, settings, node, who)
    if stuck and request.all_or_nothing:
        raise CannotMove(
            f"{name} was not drained, because these cannot move: "
            f"{listing(each.label for each, _ in stuck)}. {stuck[0][0].label}: {stuck[0][1]}",
            stuck=[{**named(each), "why": cause} for each, cause in stuck],
        )
    for each, cause in stuck:
        events.record(tx, who, STUCK, each.subject, cause, each.project)
    taken = migration.by_move(tx)
    for each in residents.of(tx, node) if request.migrate else ():
        if each.move and residents.is_leaving(each, node) and each.move.migration_uuid not in taken:
            migration.start(tx, each, who, why)


def stop(tx: Transaction, node: Provider, who: str) -> None:
    story = history(tx.connection, node)
    if not story:
        return
    why = f"The drain of {places.node_name(node)} was stopped."
    if story[-1].action != STOPPED:
        events.record(tx, who, STOPPED, node.name, why)
    taken = migration.by_move(tx)
    for each in residents.of(tx, node):
        if each.move is None or not residents.is_leaving(each, node):
            continue
        job = taken.get(each.move.migration_uuid)
        is_ours = job or each.move.begun_at >= story[0].at
        if is_ours and not has_started(each, job):
            if job:
                engine.cancel(tx, job, why)
            moves.revert(tx, each.uuid, who)


def history(connection: Connection, node: Provider) -> list[Event]:
    """The plans and stops since the node's cordon was last lifted, oldest first."""
    theirs = EVENTS.c.subject == node.name, EVENTS.c.project.is_(None)
    turns = EVENTS.c.action.in_([PLANNED, STOPPED, cordons.LIFTED])
    story: list[Event] = []
    order = [EVENTS.c.revision, EVENTS.c.position]
    for event in EVENTS.where(connection, *theirs, turns, order_by=order):
        story = [] if event.action == cordons.LIFTED else [*story, event]
    return story


def has_started(resident: Resident, job: Job | None) -> bool:
    """By the service's hand, or, as far as sync has seen, by anyone's."""
    return migration.was_seen(resident.guest) or bool(job and migration.has_started(job))


def named(resident: Resident) -> dict[str, str | int | None]:
    guest, claim = resident.guest, resident.claim
    return {
        "guest": resident.label,
        "vmid": guest.vmid if guest else claim.vmid if claim else None,
        "name": (guest.name if guest else None) or (claim.name if claim else None),
    }
