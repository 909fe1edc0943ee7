"""Planning and beginning a drain. Each step of a roll is one too."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import uuid4

from placement.claims import cordons, moves
from placement.config.section import setting
from placement.config.settings import Settings
from placement.errors import Conflict, Refusal, listing
from placement.forms import Choice, Count, Flag, Text
from placement.jobs import migration
from placement.jobs.consent import ALLOW_MIGRATE, NotAllowed
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import places
from placement.model.move import BWLIMIT_HELP, STORAGE_HELP, CannotMove, MoveRequest
from placement.model.workload import Workload
from placement.operations import (
    drain_progress,
    drain_record,
    drain_stopping,
    migration_plans,
    shutdowns,
)
from placement.operations.apply import StalePlan, apply, plan_then_apply
from placement.operations.drain_progress import Progress
from placement.operations.drain_record import Away, Stored, key, known, with_details
from placement.operations.move_progress import shown_left, why_misfit
from placement.planning.blockers import of_config
from placement.planning.emptying import Emptying, Terms, empty
from placement.planning.homecoming import way_back
from placement.planning.plan import Plan, Stuck
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED
from placement.store import events, plan_rows
from placement.store.plan_rows import PLANS, StoredPlan
from placement.store.state import load_state
from placement.store.workloads import load_node, load_workloads, uuids_on

REFUSE, SHUTDOWN = "refuse", "shutdown"


@dataclass(frozen=True, kw_only=True)
class DrainRequest:
    migrate: bool = setting(
        Flag(), False, about="Have the service migrate. Otherwise you run each move's `command`."
    )
    all_or_nothing: bool = setting(
        Flag(), False, about="Change nothing, not even the cordon, unless every guest can move."
    )
    stuck: str = setting(
        Choice(["leave", REFUSE, SHUTDOWN]),
        "leave",
        about="`refuse` is `all_or_nothing`. With `shutdown`, a guest that cannot move is shut "
        "down once the others have left, and started again when the cordon is lifted.",
    )
    stopped: str = setting(Choice(["move", "stay"]), "move", about="What stopped guests do.")
    storage: str | None = setting(Text(), None, about=STORAGE_HELP)
    bwlimit: int | None = setting(Count(1), None, about=BWLIMIT_HELP)
    reason: str | None = setting(Text(1000), None, about="For the events.")

    @property
    def is_all_or_nothing(self) -> bool:
        return self.all_or_nothing or self.stuck == REFUSE


@dataclass(frozen=True)
class InRoll:
    """What a roll adds to the drain of one of its nodes."""

    terms: Terms
    return_guests: bool
    foreseen: Collection[int | None]
    """The guests that its first plan found stuck."""


@dataclass(frozen=True)
class Planned:
    node: Provider
    """Once it is cordoned."""
    request: DrainRequest
    emptying: Emptying
    roll: InRoll | None
    shown: Mapping[str, Workload]
    """Those on the node, and those that have left it during the drain."""
    part: Plan
    """As much of the plan as one transaction holds."""
    unqueued: Sequence[str]
    """The workloads whose moves are held already, and are to get a job."""

    @property
    def is_last_part(self) -> bool:
        is_held = len(self.part.moves) == len(self.emptying.plan.moves)
        return is_held and len(self.unqueued) <= migration_plans.PART

    @property
    def to_shut_down(self) -> list[Stuck]:
        stuck = self.emptying.stuck if self.request.stuck == SHUTDOWN else ()
        return [each for each in stuck if each.workload.guest and self._may_shut_down(each)]

    def _may_shut_down(self, stuck: Stuck) -> bool:
        """A guest that a roll meant to move is not shut down because others took its place."""
        state, workload = self.emptying.plan.basis, stuck.workload
        if self.roll is None or workload.vmid in self.roll.foreseen:
            return True
        return state is not None and any(of_config(state, workload))

    @property
    def left(self) -> list[Stuck]:
        """Those that get neither a move nor a shutdown."""
        chosen = {each.workload.uuid for each in self.to_shut_down}
        return [each for each in self.emptying.plan.unplaced if each.workload.uuid not in chosen]


def preview(
    tx: ReadTransaction, settings: Settings, typed: str, request: DrainRequest
) -> tuple[Provider, Progress]:
    """The node and its drain as `begin` would leave them."""
    planned = plan(tx, settings, typed, request)
    node, stored = planned.node, _stored(tx, planned, "")
    state = drain_progress.load(tx.seeing(tx.snapshot.updated([node])), settings, node, stored)
    workloads = dict(state.workloads)
    for each in planned.emptying.plan.moves:
        move = moves.prepared(tx, settings, each, stored.uuid)
        workloads[move.consumer_uuid] = replace(each.workload, move=move)
    state = replace(state, workloads=workloads)
    return node, drain_progress.judge(tx, state, node, stored, all_queued=request.migrate)


def begin(
    ledger: Ledger, settings: Settings, typed: str, request: DrainRequest, who: str
) -> tuple[Provider, Progress]:
    """Cordon the node, and hold a target for each workload that should leave and has none."""
    with ledger.read() as reading:
        node = places.one_node(reading.snapshot, typed)
        migration_plans.check_not_being_rolled(reading, node)
        before = plan_rows.drain_of(reading.connection, node.uuid)
        has_misfits = bool(misfits(reading, settings, node))
    if has_misfits:
        with ledger.write() as tx:
            fail_misfits(tx, settings, node, who)

    held: list[str] = []
    begun: Stored | None = None

    def hold(tx: Transaction, planned: Planned) -> tuple[Planned, Stored]:
        drain_stopping.check_goes_on(tx, node, begun)
        carry_out(tx, settings, planned, who)
        return planned, _row(tx, node)

    try:
        while True:
            done, begun = plan_then_apply(
                ledger, lambda tx: plan(tx, settings, typed, request), hold
            )
            held += (each.workload.uuid for each in done.part.moves)
            if done.is_last_part:
                break
    except Refusal:
        if begun and request.is_all_or_nothing:
            with suppress(Conflict):  # Then the drain has become somebody else's.
                drain_stopping.undo(ledger, node, (before, begun), held, who)
        raise
    with ledger.read() as reading:
        node = places.one_node(reading.snapshot, typed)
        return node, drain_progress.of(reading, settings, node)


def plan(
    tx: ReadTransaction,
    settings: Settings,
    typed: str,
    request: DrainRequest,
    roll: InRoll | None = None,
) -> Planned:
    node = cordons.cordoned(places.one_node(tx.snapshot, typed))
    cluster, name = node.labels.get(places.CLUSTER), places.node_name(node)
    if request.migrate or request.stuck == SHUTDOWN:
        if cluster is None:
            what = "migrate" if request.migrate else SHUTDOWN
            raise NotAllowed(f"{what} needs {ALLOW_MIGRATE}, and {name} is in no synced cluster.")
        migration_plans.check_may_migrate(settings, cluster)
    state = load_state(tx.seeing(tx.snapshot.updated([node])), settings, load_node(tx, node))
    state.check_open(cluster)
    terms = replace(
        roll.terms if roll else Terms(),
        move=move_request(tx, request.storage, request.bwlimit),
        stopped_stay=request.stopped == "stay",
    )
    emptying, stored = empty(state, node, terms), _row(tx, node)
    leaving = {w.uuid: w.moving for w in state.workloads.values() if w.is_leaving(node)}
    jobs, of_ha = migration.by_move(tx), stored.details.get("left_to_ha", ())
    unqueued = [
        uuid
        for uuid, move in (leaving.items() if request.migrate else ())
        if move
        and move.migration_uuid not in jobs
        and state.workloads[uuid].guest
        and uuid not in of_ha
    ]
    shown = drain_progress.load(tx, settings, node, stored).workloads
    part = migration_plans.first_part(tx, settings, emptying.plan, leaving)
    planned = Planned(node, request, emptying, roll, shown, part, unqueued)
    if (stuck := planned.left) and request.is_all_or_nothing:
        raise CannotMove(
            f"{name} was not drained, because {why_stuck(stuck)}",
            stuck=[shown_left(each.workload, each.why) for each in stuck],
        )
    return planned


def move_request(tx: ReadTransaction, storage: str | None, bwlimit: int | None) -> MoveRequest:
    move = MoveRequest(storage=storage, bwlimit=bwlimit)
    for name in move.storages_named:
        places.storages_named(tx.snapshot, name)  # A slip must not just leave all stuck.
    return move


def why_stuck(stuck: list[Stuck]) -> str:
    names = listing(each.workload.label for each in stuck)
    return f"these cannot move: {names}. {stuck[0].workload.label}: {stuck[0].why}"


def carry_out(tx: Transaction, settings: Settings, planned: Planned, who: str) -> None:
    """Cordon, and hold the plan's first part. May raise `StalePlan`.

    No job is queued until every move is held.
    """
    node, request = places.one_node(tx.snapshot, planned.node.uuid), planned.request
    why = request.reason or f"{places.node_name(node)} is being drained."
    stored = _stored(tx, planned, who)
    node = cordons.cordon(tx, node, who, why)
    whole, part = planned.emptying.plan, planned.part
    if whole.basis and not uuids_on(tx, node) <= whole.basis.workloads.keys():
        raise StalePlan
    if planned.is_last_part:
        events.record(tx, who, "drain_planned", node.name, why)
    PLANS.save(tx.connection, stored)
    current = migration_plans.load_basis(tx, settings, part)
    apply(tx, settings, part, who, current=current, plan_uuid=stored.uuid)
    for each in planned.left if planned.is_last_part else ():
        events.record(
            tx, who, "drain_stuck", each.workload.subject, each.why, each.workload.project
        )
    if request.migrate and len(part.moves) == len(whole.moves):
        uuids = {*planned.unqueued[: migration_plans.PART], *(m.workload.uuid for m in part.moves)}
        found = load_workloads(tx, uuids.difference(stored.details.get("left_to_ha", ())))
        migration_plans.queue(tx, (each for each in found if each.is_leaving(node)), who, why)


def misfits(tx: ReadTransaction, settings: Settings, node: Provider) -> dict[str, str]:
    """Find the drain's held moves that would no longer work, each with the reason."""
    stored = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return {}
    state, jobs = drain_progress.load(tx, settings, node, stored), migration.by_move(tx)
    held = (
        each
        for each in state.workloads.values()
        if each.moving
        and each.moving.plan_uuid == stored.uuid
        and each.moving.migration_uuid not in jobs
        and not (each.is_leaving(node) and each.uuid in stored.details.get("left_to_ha", ()))
    )
    return {each.uuid: why for each in held if (why := why_misfit(state, each))}


def fail_misfits(tx: Transaction, settings: Settings, node: Provider, who: str) -> None:
    for uuid, why in misfits(tx, settings, node).items():
        moves.fail(tx, uuid, who, why)


def _row(tx: ReadTransaction, node: Provider) -> Stored:
    """The drain's row, before a planning. A repeat goes on with the same drain."""
    stored: Stored | None = plan_rows.drain_of(tx.connection, node.uuid)
    if stored is None:
        return StoredPlan(
            uuid=str(uuid4()),
            kind=plan_rows.DRAIN,
            node_uuid=node.uuid,
            details={},
            created_at=tx.now,
        )
    if stored.details.get("returning") and not drain_record.is_of_a_roll(stored):
        return replace(stored, details={}, created_at=tx.now)
    return stored


def _stored(tx: ReadTransaction, planned: Planned, who: str) -> Stored:
    """The drain's row with this planning."""
    node, request, workloads = planned.node, planned.request, planned.shown
    stored = _row(tx, node)
    stuck = {each.workload.uuid: each.why for each in planned.left}
    stuck |= drain_record.known_failures(workloads.values())
    away = {key(each): each for each in stored.details.get("away", ())}
    roll, of_ha = planned.roll, planned.emptying.left_to_ha
    for move in planned.part.moves:
        by_roll = roll is not None and (roll.return_guests or move.workload.uuid in of_ha)
        entry, guest = known(move.workload), move.workload.guest
        earlier = away.get(key(entry))
        ran = bool(guest and guest.facts.running) or bool(earlier and earlier["was_running"])
        storages = way_back(tx.snapshot, move)
        away[key(entry)] = Away(**entry, storages=storages, by_roll=by_roll, was_running=ran)
    stored = with_details(
        replace(stored, stopped=False, stuck=stuck),
        who=who,
        migrate=request.migrate,
        bwlimit=request.bwlimit,
        stopped_stay=request.stopped == "stay",
        away=list(away.values()),
        shutdowns=shutdowns.planned(
            tx, stored, workloads.values(), planned.to_shut_down, by_roll=roll is not None
        ),
        returning=False,
    )
    details = stored.details.copy()
    if roll:
        held = (u for u in details.get("left_to_ha", ()) if u in workloads and workloads[u].moving)
        details["left_to_ha"] = sorted({*held, *of_ha})
        details.setdefault("was_cordoned", CORDONED in tx.snapshot.providers[node.uuid].traits)
    else:
        details.pop("was_cordoned", None)
    return replace(stored, details=details)
