"""Placing a claim so that no promise is broken: on a reservation, as backfill, or as usual."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from placement.claims import service
from placement.config.settings import Settings
from placement.errors import Conflict, Invalid, did_you_mean
from placement.jobs import consent
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.claim import Claim
from placement.model.order import CannotChange, Order
from placement.model.state import ClusterState
from placement.operations.reservations import occupancy
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import RESERVATIONS, Phase, Reservation
from placement.planning import resizing
from placement.planning.demand import Mode
from placement.planning.place import Unplaced
from placement.planning.plan import Decision
from placement.scheduler.model import Allocations, Key
from placement.scheduler.names import DISK_GB, SET_ASIDE
from placement.scheduler.query import Restriction
from placement.store import pausing
from placement.units import format_time


class NotStarted(Conflict):
    code = "placement.reservation_not_started"


class Over(Conflict):
    code = "placement.reservation_is_over"


def decide(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim | None
) -> Decision | Unplaced:
    """As `service.decide`. A claim that stays off the set-aside nodes costs no query more."""
    request = order.request
    if before and before.root_uuid and before.held:
        return _change(tx, state, order, before)
    if request.reservation:
        return _draw(tx, state, order, before, _active(tx, order))
    if request.adopt and occupancy.set_aside(tx.snapshot):
        return _within_spare(tx, state, order, before, lambda *_: math.inf)
    decision = service.decide(tx, state, order, before)
    # Backfill comes last, since it is evicted whatever its priority.
    if isinstance(decision, Decision) or not request.preemptible:
        return decision
    nodes = _open_to_backfill(tx, state.settings)
    if not nodes or (before and before.root_uuid and before.root_uuid not in nodes):
        return decision
    closed = occupancy.set_aside(tx.snapshot) - nodes
    rule = Restriction("set_aside", "set aside for reservations", closed, keep=False)
    order = order.limited(rule, enters_set_aside=True)
    return _within_spare(tx, state, order, before, Occupancy.notice)


def _change(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim
) -> Decision | Unplaced:
    request, node = order.request, tx.snapshot.providers.get(before.root_uuid or "")
    is_aside = node is not None and SET_ASIDE in node.traits
    if request.reservation != before.reservation and (is_aside or request.reservation):
        raise CannotChange(f"The claim {before.name} is placed, so its reservation is fixed.")
    if not is_aside:
        return service.decide(tx, state, order, before)
    old = before.asked
    if old.preemptible and not (request.preemptible or request.reservation):
        raise CannotChange(
            f"The claim {before.name} backfills {before.node}, so it must stay preemptible. "
            "Move it to another node first."
        )
    if (old.shape, old.constraints) == (request.shape, request.constraints):
        return service.decide(tx, state, order, before)
    if request.reservation:
        return _advised(state, order, _draw(tx, state, order, before, _active(tx, order)))

    def stay(seen: Occupancy, node: str) -> float:
        return seen.notice(node) if before.uuid in seen.yielding else math.inf

    return _within_spare(tx, state, order, before, stay)


def _advised(state: ClusterState, order: Order, found: Decision | Unplaced) -> Decision | Unplaced:
    """Name an ordinary node for a claim that outgrows its reservation, since it may move there."""
    if isinstance(found, Decision) or found.demand.mode is not Mode.RESIZE:
        return found
    advice = partial(resizing.advice, state, found.demand.workload, order.request)
    return replace(found, advice=advice)


def _active(tx: ReadTransaction, order: Order) -> Reservation:
    name = str(order.request.reservation)
    reservation = RESERVATIONS.one(tx.connection, project=order.project, name=name)
    if reservation is None:
        known = (each.name for each in RESERVATIONS.all(tx.connection, project=order.project))
        hint = did_you_mean(name, known)
        raise Invalid(f"The project {order.project} has no reservation {name}.{hint}")
    phase, start = reservation.phase(tx.now), format_time(reservation.start)
    if phase == Phase.PENDING:
        raise NotStarted(f"The reservation {name} starts at {start}.", start=start)
    if phase != Phase.ACTIVE:
        raise Over(f"The reservation {name} is over ({phase}).")
    return reservation


def _open_to_backfill(tx: ReadTransaction, settings: Settings) -> frozenset[str]:
    """The set-aside nodes from which a guest could be evicted."""
    nodes = occupancy.set_aside(tx.snapshot)
    if not nodes or pausing.paused(tx.connection):
        return frozenset()
    willing = (each for each in settings.clusters if consent.allows(each, consent.ALLOW_DESTROY))
    return nodes & frozenset().union(*(places.of_cluster(tx.snapshot, c.name) for c in willing))


def _draw(
    tx: ReadTransaction,
    state: ClusterState,
    order: Order,
    before: Claim | None,
    booked: Reservation,
) -> Decision | Unplaced:
    if before and before.root_uuid and not before.held and before.root_uuid not in booked.places:
        raise CannotChange(
            f"The claim {before.name} has its place on {before.node}, where the reservation "
            f"{booked.name} has none. Delete the claim and claim again."
        )
    seen = Occupancy(tx, state.settings, supposed=state)
    # Of what it did not book, such as a disk or a NUMA cell, it gets what nobody else did.
    allowed = dict(seen.timetable(evicting=False).spare(tx.now, booked.end))
    drawn = seen.drawn[booked.key]
    allowed |= {key: n - drawn[key] for key, n in seen.promised(booked).items()}
    rule = Restriction(
        "reservation", f"outside the reservation {booked.name}", seen.nodes & set(booked.places)
    )
    note = f"Only what is left of the reservation {booked.name} counts as free."
    if seen.leaving or seen.yielding:
        note += " If other guests are still leaving its nodes, send wait."
    order = order.limited(rule, enters_set_aside=True)
    withheld = _withheld(seen, allowed)
    decision = _fenced(tx, state, order, before, withheld, note)
    has_default = any(each.default_storage for each in state.settings.clusters)
    if isinstance(decision, Unplaced) and has_default and DISK_GB in booked.asked.resources:
        # The promised space is elsewhere if the default is shared, or has changed since.
        order = replace(order, uses_default_storage=False)
        return _fenced(tx, state, order, before, withheld, note)
    return decision


def _within_spare(
    tx: ReadTransaction,
    state: ClusterState,
    order: Order,
    before: Claim | None,
    stay: Callable[[Occupancy, str], float],
) -> Decision | Unplaced:
    """Decide within what no reservation needs.

    `stay` is for how long the claim may yet be on a node once it is told to go.
    """
    seen = Occupancy(tx, state.settings, supposed=state)
    timetable, known = seen.timetable(evicting=False), tx.snapshot.providers
    stays = {node: stay(seen, node) for node in seen.nodes}
    spare = {each: timetable.spare(tx.now, tx.now + each) for each in set(stays.values())}
    allowed = {key: spare[stays[known[key[0]].root_uuid]][key] for key in seen.free}
    note = "Capacity that is promised to reservations counts as used."
    return _fenced(tx, state, order, before, _withheld(seen, allowed), note)


def _withheld(seen: Occupancy, allowed: Mapping[Key, int]) -> Allocations:
    """All that is free on the set-aside nodes, but not allowed."""
    return occupancy.nested((key, n - max(0, allowed.get(key, 0))) for key, n in seen.free.items())


def _fenced(
    tx: ReadTransaction,
    state: ClusterState,
    order: Order,
    before: Claim | None,
    withheld: Allocations,
    note: str,
) -> Decision | Unplaced:
    """Decide as if `withheld` were in use, so that the search keeps the promises."""
    decision = service.decide(tx, state.withholding(withheld), order, before)
    return replace(decision, note=note) if withheld and isinstance(decision, Unplaced) else decision
