"""Making, extending and cancelling promises."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

from sqlalchemy import func, select

from placement.claims.quotas import QuotaExceeded
from placement.config.settings import SchedulerSettings, Settings
from placement.errors import Conflict, Invalid, listing
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import usage
from placement.model.actions import Action
from placement.model.claim import Claim
from placement.model.request import ClaimRequest, check_size
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import spare
from placement.operations.apply import StalePlan, plan_then_apply
from placement.operations.reservations import occupancy, record
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import OPEN, RESERVATIONS, Phase, Reservation
from placement.operations.reservations.request import NOW, BookingRequest
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.planning.place import Placed, Unplaced, place
from placement.planning.timetable import Fit, Sites
from placement.scheduler import wording
from placement.scheduler.explain import explain
from placement.scheduler.query import Restriction
from placement.store import clusters, gaps, pausing
from placement.units import LONGEST_DURATION, counted, format_time

Shown = TypeVar("Shown")

CLOCK_SKEW = 300.0
"""A start this little in the past means now. An earlier one is a mistake."""

MOST_BYTES = 4096
MOST_AHEAD = 2000


class CannotBook(Conflict):
    code = "placement.reservation_does_not_fit"


class ReservationFixed(Conflict):
    code = "placement.reservation_cannot_change"


@dataclass(frozen=True)
class Booking:
    """What a request to book or extend comes to."""

    reservation: Reservation
    action: Action | None
    """None for a repeated request, which changes nothing."""

    @property
    def is_new(self) -> bool:
        return self.action == "reservation_booked"


def plan(
    tx: ReadTransaction,
    settings: Settings,
    project: str,
    name: str,
    request: BookingRequest,
    sent: Mapping[str, Any],
    within: Collection[str] | None = None,
) -> Booking:
    """Work out a booking, or refuse it. Changes nothing. `within` limits it to these nodes."""
    if not (len(name) <= 200 and name.isprintable() and name == name.strip() and name.strip(".")):
        raise Invalid("A reservation's name has 1 to 200 printable characters, no space at an end.")
    check_size(sent, MOST_BYTES)
    before = RESERVATIONS.one(tx.connection, project=project, name=name)
    was_open = before is not None and before.phase(tx.now) in OPEN
    clusters.check_not_restored(tx, settings, before.places if before else ())
    if before and before.asked == request:
        ends_by = request.end or (request.start != NOW and before.end)
        if was_open or (ends_by and ends_by <= tx.now):
            return Booking(before, None)
    if before and (claims := record.holders(tx.connection, before)):
        raise ReservationFixed(
            f"The reservation {name} has claims ({listing(claim.name for claim in claims)}). "
            + ("It can be extended or cancelled." if was_open else "Book under another name.")
        )
    start, end = _period(request, tx.now, before if was_open else None)
    wanted = Reservation(
        project=project,
        name=name,
        request=sent,
        resources=request.resources,
        count=request.count,
        start=start,
        end=end,
        places={},
        promised={},
    )
    _check_quota(tx, settings, wanted)
    theirs = RESERVATIONS.c.project == project, RESERVATIONS.c.end > tx.now
    if (
        not before
        and (tx.connection.scalar(select(func.count()).where(*theirs)) or 0) >= MOST_AHEAD
    ):
        raise QuotaExceeded(
            f"A project may have at most {MOST_AHEAD:,} reservations that are still to end."
        )
    booked = placed(
        tx, settings, Occupancy(tx, settings, _rivals(tx, wanted, within)), wanted, within
    )
    clusters.check_not_restored(tx, settings, booked.places)
    spare.check_booking(tx, settings, booked)
    return Booking(booked, "reservation_changed" if was_open else "reservation_booked")


def book(
    ledger: Ledger,
    decide: Callable[..., Booking],
    who: str,
    show: Callable[[ReadTransaction, Booking], Shown],
) -> Shown:
    """Store what `decide(tx, within=None)` comes to, and show it in the same transaction.

    The search is done on a read. Under the lock it is repeated only on the nodes that it chose.
    """

    def confirm(tx: Transaction, planned: Booking) -> Shown:
        try:
            booking = decide(tx, within=planned.reservation.places)
        except CannotBook as refusal:
            raise StalePlan from refusal
        if booking.action:
            booked = booking.reservation
            record.save(tx, booked, who, booking.action, summary(tx, booked))
        return show(tx, booking)

    return plan_then_apply(ledger, decide, confirm)


def placed(
    tx: ReadTransaction,
    settings: Settings,
    seen: Occupancy,
    wanted: Reservation,
    within: Collection[str] | None = None,
) -> Reservation:
    """The reservation with places for all its guests, whatever places it had. Changes nothing."""
    found = _places(
        tx, settings, seen.nodes if within is None else seen.nodes.intersection(within), wanted
    )
    ask = (_sites(tx, found), wanted.resources, wanted.count, max(wanted.start, tx.now), wanted.end)
    for evicting in (False, True):
        timetable = seen.timetable(but=wanted, evicting=evicting)
        if (fit := timetable.fit(*ask)).count == wanted.count:
            return with_places(wanted, fit)
    if within is not None:
        raise CannotBook("The planned places have been taken.")
    later = timetable.next_start(*ask[:3], wanted.start, wanted.end)
    if later is not None:
        advice = f"The next start at which all would is {format_time(later)}."
    elif not seen.nodes:
        advice = "No node is set aside for reservations. An operator can set one aside."
    elif not ask[0]:
        advice = f"{explain(found.state.snapshot, found.query).summary}."
    else:
        advice = (
            "No later start would do, given the set-aside nodes and the guests that stay there."
        )
    raise CannotBook(
        f"{fit.count:,} of {counted(wanted.count, 'guest')} would fit {_during(wanted)}. {advice}",
        next_start=later and format_time(later),
        fitting=fit.count,
    )


def with_places(wanted: Reservation, fit: Fit) -> Reservation:
    """Return the reservation, standing where it was found to fit."""
    promised = occupancy.nested(fit.amounts.items())
    return replace(wanted, places=fit.places, promised=promised, message=None)


def sites(tx: ReadTransaction, settings: Settings, seen: Occupancy, wanted: Reservation) -> Sites:
    """Search for where the reservation's guests could stand if the nodes were empty."""
    return _sites(tx, _places(tx, settings, seen.nodes, wanted))


def plan_extension(
    tx: ReadTransaction,
    settings: Settings,
    reservation: Reservation,
    end: float,
    within: Collection[str] | None = None,
) -> Booking:
    """Work out an extension, or refuse it. Changes nothing. It may move only to nodes `within`."""
    name, end = reservation.name, float(math.ceil(max(end, 0)))
    phase, was_until = reservation.phase(tx.now), max(reservation.end, tx.now)
    # It may have run out only because its extension was lost in a restore, or could not be sent.
    reopens = phase == Phase.ENDED and (
        pausing.paused(tx.connection)
        or reservation.end in gaps.read(tx.connection, settings, tx.now)
    )
    if phase not in OPEN and not reopens:
        raise ReservationFixed(f"The reservation {name} is over ({phase}). Book again.")
    if end == reservation.end:
        return Booking(reservation, None)
    if not was_until < end <= tx.now + LONGEST_DURATION:
        raise Invalid(f"The new end must be after {format_time(was_until)}, within 100 years.")
    longer = replace(reservation, end=end)
    _check_quota(tx, settings, replace(longer, start=was_until))
    counted = _rivals(tx, longer, within)
    if reopens:
        longer = replace(longer, announced=Phase.ACTIVE, reported=())
        counted.append(longer)  # So that its claims count as drawing on it.
    seen = Occupancy(tx, settings, counted)
    amounts = seen.hold(reservation).amounts
    latest = seen.timetable(but=reservation).latest_end(amounts, was_until, end)
    if latest < end:
        refusal = CannotBook(
            f"The capacity of {name} is not free from {format_time(latest)}, so it can be extended "
            "no further.",
            latest_end=format_time(latest),
        )
        if record.holders(tx.connection, reservation):
            raise refusal
        try:
            longer = placed(tx, settings, seen, longer, within)
        except CannotBook:
            raise refusal from None
    spare.check_booking(tx, settings, longer)
    return Booking(longer, "reservation_extended")


def cancel(tx: Transaction, reservation: Reservation, who: str) -> Reservation:
    """Cancel a reservation. Its claims fare as at its end."""
    phase = reservation.phase(tx.now)
    if phase not in OPEN and reservation.announced != record.ENDED_IN_GAP:
        return reservation
    end = tx.now if phase == Phase.ACTIVE else reservation.end
    cancelled = replace(reservation, announced=Phase.CANCELLED, end=end, message=None)
    return record.save(
        tx, cancelled, who, "reservation_cancelled", f"It was for {summary(tx, reservation)}"
    )


def summary(tx: ReadTransaction, reservation: Reservation) -> str:
    nodes = listing(record.node_label(tx.snapshot, uuid) for uuid in reservation.places)
    return f"{counted(reservation.count, 'guest')} on {nodes} {_during(reservation)}."


def _during(reservation: Reservation) -> str:
    return f"from {format_time(reservation.start)} to {format_time(reservation.end)}"


def _period(request: BookingRequest, now: float, before: Reservation | None) -> tuple[float, float]:
    start = request.start
    if start == NOW:
        start = float(math.floor(now))
    elif start < now - CLOCK_SKEW and not (before and before.start == start):
        raise Invalid(f"start is in the past: it is now {format_time(now)}. `now` starts at once.")
    end = request.end or start + math.ceil(request.duration or 0)
    if end <= max(start, now):
        raise Invalid(f"end must be after {format_time(max(start, now))}.")
    if end > now + LONGEST_DURATION:
        raise Invalid("It must end within 100 years.")
    return start, end


def _check_quota(tx: ReadTransaction, settings: Settings, wanted: Reservation) -> None:
    """Refuse a booking that takes the project's reservations beyond its quota at any moment.

    A project could never draw more than its quota, so the rest would be kept idle.
    """
    if (quota := settings.quotas.get(project := wanted.project)) is None:
        return
    column = RESERVATIONS.c
    during = column.start < wanted.end, column.end > wanted.start
    others = record.still_open(tx, column.project == project, column.name != wanted.name, *during)
    limits = {"claims": quota.claims} | {c: quota.resources.get(c) for c in wanted.resources}
    for name, limit in ((name, n) for name, n in limits.items() if n is not None):
        asked = wanted.total(name)
        changes = sorted(
            pair for r in others for pair in ((r.start, r.total(name)), (r.end, -r.total(name)))
        )
        booked = max(accumulate(amount for _, amount in changes), default=0)
        if asked + booked > limit:
            names = listing((each.name for each in others), 5)
            earlier = wording.figure(name, booked)
            beside = f", beside {earlier} of its other reservations ({names})" if booked else ""
            raise QuotaExceeded(
                f"This books {wording.quantity(name, asked)}{beside}, "
                f"but the quota (quotas.{project}) is {wording.figure(name, limit)}."
            )


def _rivals(
    tx: ReadTransaction, wanted: Reservation, within: Collection[str] | None
) -> list[Reservation]:
    """List the open reservations that count. Only the advice in a refusal needs them all."""
    if within is None:
        return record.still_open(tx)
    return record.bearing_on(tx, wanted.start, wanted.end)


def _places(
    tx: ReadTransaction, settings: Settings, nodes: frozenset[str], wanted: Reservation
) -> Placed | Unplaced:
    """Every place that one of its guests could have, were these set-aside nodes empty."""
    asked = wanted.asked
    guest = ClaimRequest(resources=asked.resources, required=asked.required, cluster=asked.cluster)
    # Any claim may fill a shared storage, so none of it can be promised.
    reason = "with shared storage only, which cannot be booked"
    inside = occupancy.under(tx.snapshot, nodes)
    local = ProviderRestriction("set_aside", reason, inside, classes=tuple(asked.resources))
    aside = Restriction("set_aside", "not set aside for reservations", nodes)
    whose = Workload("", claim=Claim.supposed(wanted.project, "", guest))
    demand = Demand(whose, Mode.ARRIVE, guest, (local, aside), enters_set_aside=True)
    # The scheduler's defaults, so that no configured shuffle reorders the sites.
    plain = replace(settings, scheduler=SchedulerSettings())
    return place(ClusterState(tx.snapshot.emptied(), plain, tx.vocabulary), demand, limit=None)


def _sites(tx: ReadTransaction, found: Placed | Unplaced) -> Sites:
    sites: dict[str, dict[str, list[str]]] = {}
    for option in found.options() if isinstance(found, Placed) else ():
        givers = sites.setdefault(option.node.uuid, {})
        for uuid, name in occupancy.keyed(usage.by_space(tx.snapshot, option.taken)):
            if uuid not in givers.setdefault(name, []):
                givers[name].append(uuid)
    return dict(sorted(sites.items(), key=lambda site: tx.snapshot.providers[site[0]].name))
