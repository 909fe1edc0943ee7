"""Planning, beginning, advancing, continuing and stopping a roll."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import select

from placement.config.section import setting
from placement.config.settings import Settings
from placement.errors import Conflict, Invalid, Refusal, Unavailable, did_you_mean, listing
from placement.forms import Choice, Flag, Text
from placement.jobs import consent, engine
from placement.jobs.consent import ALLOW_REBOOT, NotAllowed
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.move import CannotMove, MoveState
from placement.model.state import ClusterStale
from placement.operations import (
    drain_progress,
    drain_record,
    drain_stopping,
    drains,
    migration_plans,
    roll_record,
    roll_stages,
    spare,
)
from placement.operations.apply import StalePlan, plan_then_apply
from placement.operations.drain_progress import Progress
from placement.operations.drains import SHUTDOWN
from placement.operations.roll_record import (
    PAUSES,
    STAGES,
    Details,
    Position,
    RollRequest,
    Stage,
    Stored,
    at_position,
    entering,
    state_of,
    step_of,
)
from placement.operations.roll_stages import FINISHED, Action, Turn
from placement.planning.roll import roll
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED_BECAUSE
from placement.scheduler.snapshot import Snapshot
from placement.store import events, pausing, plan_rows
from placement.store.plan_rows import PLANS, ROLL, StoredPlan
from placement.store.state import load_state
from placement.units import counted

_MOST_TURNS = 2 * len(STAGES)
"""In one round of the leader."""


class NotWaiting(Conflict):
    code = "placement.roll_not_waiting"


class _Idle(Exception):
    """There is nothing to write."""


@dataclass(frozen=True, kw_only=True)
class ContinueRequest:
    node: str | None = setting(Text(), None, about="Refuse unless the roll is at this node.")
    stage: str | None = setting(Choice(Stage), None, about="Refuse unless it is at this stage.")
    again: bool = setting(
        Flag(),
        False,
        about="Pass nothing. Only retry a failure, or make sure once more that the work may begin.",
    )


def preview(
    ledger: Ledger, settings: Settings, cluster: str, request: RollRequest
) -> dict[str, Any]:
    details = _plan(ledger, settings, cluster, request, "")
    stored = StoredPlan(uuid="", kind=ROLL, cluster=cluster, details=details, created_at=0)
    shown, refusal = roll_record.shown(stored), _refusal(details)
    shown["steps"][0]["state"] = "planned"
    return shown | {
        "state": "stuck" if refusal else "planned",
        "node": None,
        "stage": None,
        "message": refusal and refusal.detail,
    }


def begin(
    ledger: Ledger, settings: Settings, cluster: str, request: RollRequest, who: str
) -> dict[str, Any]:
    """Plan every step outside the write lock. The leader then takes them one by one."""
    details = _plan(ledger, settings, cluster, request, who)
    if refusal := _refusal(details):
        raise refusal
    with ledger.write() as tx:
        stored = migration_plans.create(tx, cluster, ROLL, details)
        why = f"It is to take {counted(len(details['steps']), 'node')} in turn."
        events.record(tx, who, "roll_planned", cluster, request.reason or why)
    return roll_record.shown(stored)


def progress(tx: ReadTransaction, settings: Settings, cluster: str) -> dict[str, Any]:
    """Show the cluster's latest roll."""
    stored = plan_rows.of_cluster(tx.connection, cluster, ROLL)
    if stored is None:
        unset = dict.fromkeys(("node", "stage", "message"))
        return {"cluster": cluster, "state": "idle", "steps": [], "pauses": [], **unset}
    return roll_record.shown(stored, None if stored.ended_at else _live(tx, settings, stored))


def go_on(
    tx: Transaction, settings: Settings, cluster: str, request: ContinueRequest, who: str
) -> None:
    """End a pause, overrule a doubt about quorum, or try again what has failed."""
    stored = next(iter(plan_rows.under_way(tx.connection, cluster=cluster, kind=ROLL)), None)
    if stored is None:
        raise NotWaiting(f"No roll of {cluster} is under way.")
    state, position, node = state_of(stored), stored.details["position"], step_of(stored)["node"]
    stage = Stage(position["stage"])
    is_meant = request.stage in (None, stage) and (request.node or node).lower() == node.lower()
    if state == "running" or not is_meant:
        doing = "waits for nobody" if state == "running" else f"is {state}"
        raise NotWaiting(f"The roll {doing}, at the stage {stage} of {node}.")
    if state == "waiting" and request.again:
        if stage != Stage.WORK:
            return
        changes = entering(Stage.VERIFYING, tx.now)
    elif state == "waiting":
        stored = at_position(stored, {"passed": [*position.get("passed", ()), stage]})
        changes = Turn(tx, settings, stored).onward(tx)
    else:
        # Whatever was found empty may have filled up since.
        is_up = STAGES.index(stage) <= STAGES.index(Stage.REBOOTING) and not _is_down(stored)
        again = Stage.EMPTYING if is_up and stage != Stage.CHECKING else stage
        changes = {**entering(again, tx.now), "failure": None, "unsure": False}
    if state == "needs_consent" and not request.again:
        trusting = {**stored.details["request"], "trust_quorum": True}
        stored = replace(stored, details={**stored.details, "request": trusting})
    events.record(tx, who, "roll_continued", cluster, f"It goes on from {stage} on {node}.")
    _save(tx, settings, stored, changes)


def stop(tx: Transaction, settings: Settings, cluster: str, who: str) -> None:
    """End the roll where it is. Its node stays cordoned, since it may be about to go down."""
    for stored in plan_rows.under_way(tx.connection, cluster=cluster, kind=ROLL):
        why = f"The roll of {cluster} was stopped at {step_of(stored)['node']}."
        _halt(tx, stored, who, why)
        events.record(tx, who, "roll_stopped", cluster, why)
        migration_plans.end(tx, replace(_noted(tx, settings, stored), stopped=True))


def keep(ledger: Ledger, settings: Settings) -> None:
    """Take each roll as far as it can go now. The leader's task."""
    with ledger.database.read() as connection:
        under_way = PLANS.c.kind == ROLL, PLANS.c.ended_at.is_(None)
        uuids = connection.scalars(select(PLANS.c.uuid).where(*under_way)).all()
        due = [] if uuids and pausing.paused(connection) else uuids
    for uuid in due:
        for _ in range(_MOST_TURNS):
            if not _take_turn(ledger, settings, uuid):
                break


def check_room_not_held(tx: Transaction, before: Snapshot, providers: Iterable[str]) -> None:
    """Refuse a direct allocation that has grown on a node whose guests a roll will return."""
    known = tx.snapshot.providers
    for now in (known[uuid] for uuid in providers):
        used, node = before.providers[now.uuid].used, known[now.root_uuid]
        if CORDONED in node.traits and any(n > used.get(c, 0) for c, n in now.used.items()):
            drain = plan_rows.drain_of(tx.connection, node.uuid)
            if drain and any(each["by_roll"] for each in drain.details.get("away", ())):
                raise Conflict(
                    f"The capacity of {node.name} is held for the guests that will return."
                )


def _plan(
    ledger: Ledger, settings: Settings, cluster: str, request: RollRequest, who: str
) -> Details:
    if request.migrate or request.stuck == SHUTDOWN:
        migration_plans.check_may_migrate(settings, cluster)
    if request.reboot and not settings.cluster[cluster].allow_reboot:
        raise NotAllowed(consent.is_off(cluster, ALLOW_REBOOT))
    with ledger.read() as tx:
        migration_plans.check_none_under_way(tx, cluster)
        census = spare.censuses(tx, settings, {cluster: 0})[cluster]
        ruled = [each for each in census.workloads().values() if each.rules(settings)]
        state = replace(load_state(tx, settings, ruled), templates=census.templates)
        state.check_open(cluster)
        nodes = _nodes(tx.snapshot, cluster, request)
        terms = replace(
            roll_stages.terms_for(tx, settings, cluster, request),
            move=drains.move_request(tx, request.storage, request.bwlimit),
            guestless_stay_until=float("inf"),
        )
        position = entering(Stage.CHECKING, tx.now)
    steps = roll(state, census, nodes, terms, return_guests=request.return_guests)
    return {
        "request": {**asdict(request), "nodes": []},
        "who": who,
        "steps": list(map(roll_record.stored_step, steps)),
        "at": 0,
        "position": position,
    }


def _nodes(snapshot: Snapshot, cluster: str, request: RollRequest) -> list[Provider]:
    known = {
        name.lower(): node
        for name, node in places.nodes_by_name(snapshot, cluster).items()
        if node.labels.get(DISABLED_BECAUSE) != places.RETIRED
    }
    # So that pve10 comes after pve9.
    names = [name.lower() for name in request.nodes] or sorted(known, key=lambda n: (len(n), n))
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f" It has: {listing(known)}."
            raise Invalid(f"{cluster} has no node {name}.{hint}")
        if not places.is_up(known[name]):
            raise CannotMove(
                f"{name} is {known[name].labels[DISABLED_BECAUSE]}. Mend that, or name the other "
                "nodes."
            )
    if not names:
        raise CannotMove(f"{cluster} has no nodes.")
    return [known[name] for name in dict.fromkeys(names)]


def _refusal(details: Details) -> CannotMove | None:
    stuck = [each | {"node": step["node"]} for step in details["steps"] for each in step["stuck"]]
    if not stuck or details["request"]["stuck"] == SHUTDOWN:
        return None
    nodes, names = {each["node"] for each in stuck}, (each["guest"] for each in stuck)
    return CannotMove(
        f"The roll cannot start. {listing(nodes)} cannot be emptied of {listing(names)}. "
        f"{stuck[0]['guest']}: {stuck[0]['reason']} With stuck set to shutdown it starts, waits "
        "for locks, and shuts down the guests that cannot move.",
        stuck=stuck,
    )


def _take_turn(ledger: Ledger, settings: Settings, uuid: str) -> bool:
    """Say whether the roll has moved on, so that another turn may take it further."""
    seen: list[Stored] = []

    def look(tx: ReadTransaction) -> tuple[Stored, Action]:
        stored = PLANS.one(tx.connection, uuid=uuid)
        if stored is None or state_of(stored) != "running":
            raise _Idle
        seen.append(stored)
        position = stored.details["position"]
        try:
            if stored.cluster not in settings.cluster:
                raise ClusterStale(f"The cluster {stored.cluster} is not in the config.")
            outcome = roll_stages.BY_STAGE[position["stage"]](Turn(tx, settings, stored))
        except ClusterStale as stale:
            outcome = stale.detail
        if not isinstance(outcome, str):
            return stored, outcome
        if outcome == position["message"]:
            raise _Idle
        return stored, lambda _: {"message": outcome}

    def act(tx: Transaction, due: tuple[Stored, Action]) -> Position:
        stored, action = due
        if PLANS.one(tx.connection, uuid=uuid) != stored:
            raise StalePlan
        changes = action(tx)
        _save(tx, settings, stored, changes)
        return changes

    try:
        changes = plan_then_apply(ledger, look, act)
    except _Idle:
        return False
    except Unavailable:
        raise
    except Refusal as refusal:
        with ledger.write() as tx:
            if seen and PLANS.one(tx.connection, uuid=uuid) == seen[-1]:
                _save(tx, settings, seen[-1], {"failure": refusal.detail})
        drain_stopping.finish(ledger, "roll")
        return False
    if changes.get("failure"):
        drain_stopping.finish(ledger, "roll")
    return changes.keys() != {"message"}


def _save(tx: Transaction, settings: Settings, stored: Stored, changes: Position) -> None:
    """Store the roll at its next position, and do what that entails."""
    who, cluster, node = stored.details["who"], stored.cluster or "", step_of(stored)["node"]
    if changes.get("stage") in (Stage.RETURNING, FINISHED):
        stored = _noted(tx, settings, stored)
    stored = at_position(stored, changes)
    if failure := changes.get("failure"):
        _halt(tx, stored, who, f"The roll of {cluster} has failed.")
        events.record(tx, who, "roll_failed", cluster, f"At {node}: {failure}")
    elif changes.get("stage") in PAUSES:
        events.record(tx, who, "roll_waiting", cluster, f"At {changes['stage']} on {node}.")
    elif changes.get("stage") == FINISHED:
        roll_stages.reopen(tx, Turn(tx, settings, stored))
        if (at := stored.details["at"] + 1) < len(stored.details["steps"]):
            position = entering(Stage.CHECKING, tx.now)
            stored = replace(stored, details={**stored.details, "at": at, "position": position})
        else:
            why = f"Its {counted(at, 'node is', 'nodes are')} done."
            events.record(tx, who, "roll_ended", cluster, why)
            stored = replace(stored, ended_at=tx.now)
    PLANS.save(tx.connection, stored)


def _halt(tx: Transaction, stored: Stored, who: str, why: str) -> None:
    """Call off all that the roll has asked for and that has not started."""
    for job in engine.active(tx.connection, consumer_uuid=step_of(stored)["node_uuid"]):
        engine.cancel(tx, job, why)
    if node := _drained_node(tx, stored):
        drain_stopping.stop(tx, node, who)


def _is_down(stored: Stored) -> bool:
    """Say whether the node has been told to reboot, by the service or by the operator's work."""
    position = stored.details["position"]
    by_hand = position["stage"] == Stage.REBOOTING and not stored.details["request"]["reboot"]
    return by_hand or position.get("rebooted", False)


def _drained_node(tx: ReadTransaction, stored: Stored) -> Provider | None:
    """Find the present node, once the roll has begun to drain it."""
    uuid = step_of(stored)["node_uuid"]
    drain = plan_rows.drain_of(tx.connection, uuid)
    return tx.snapshot.providers[uuid] if drain and drain_record.is_of_a_roll(drain) else None


def _live(tx: ReadTransaction, settings: Settings, stored: Stored) -> Progress | None:
    node = _drained_node(tx, stored)
    return drain_progress.of(tx, settings, node) if node else None


def _noted(tx: ReadTransaction, settings: Settings, stored: Stored) -> Stored:
    if not (live := _live(tx, settings, stored)):
        return stored
    drain = plan_rows.drain_of(tx.connection, step_of(stored)["node_uuid"])
    if drain and drain.stopped:  # Its later parts are called off after this, the last note.
        left = {each.label for each in migration_plans.not_started(tx, drain)}
        off = {"state": MoveState.REVERTED}
        live.moves = [each | off if each["guest"] in left else each for each in live.moves]
    return roll_record.noting(stored, live)
