"""Finding the reservations that no longer fit, and giving them other places.

`load` reads, `plan` is arithmetic on what was read, and `apply` checks each change again in the
transaction that stores it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from placement.config.settings import Settings
from placement.errors import Refusal, listing
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.operations.reservations import booking, record
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import Reservation
from placement.planning.timetable import Sites, Timetable
from placement.scheduler import wording
from placement.scheduler.model import Key
from placement.scheduler.names import DISABLED
from placement.scheduler.snapshot import Snapshot

_NOT_ABOUT_SITES = ("start", "end", "duration", "count")


@dataclass(frozen=True)
class Problem:
    """All that `plan` needs."""

    seen: Occupancy
    suspects: Sequence[Reservation]
    """By start: those that are in trouble, or whose message says so."""
    sites: Mapping[tuple[str, str], Sites]
    """For each of them that may move, where to."""


@dataclass(frozen=True)
class Change:
    before: Reservation
    after: Reservation
    is_move: bool = False
    """If not, only its message changes."""


def load(
    tx: ReadTransaction, settings: Settings, seen: Occupancy, reservations: Iterable[Reservation]
) -> Problem:
    """Find which of the reservations need a look, with one search for each kind of guest."""
    timetable = seen.timetable()
    fixed = record.with_holders(tx.connection)
    suspects: list[Reservation] = []
    by_kind: dict[str, Sites] = {}
    sites: dict[tuple[str, str], Sites] = {}
    for each in reservations:
        trouble = _trouble(seen, timetable, each)
        if trouble or each.message:
            suspects.append(each)
        if trouble and each.key not in fixed:
            terms = {name: v for name, v in each.request.items() if name not in _NOT_ABOUT_SITES}
            if (kind := json.dumps(terms, sort_keys=True)) not in by_kind:
                try:
                    by_kind[kind] = booking.sites(tx, settings, seen, each)
                except Refusal:  # Its cluster or one of its traits is no longer known.
                    by_kind[kind] = {}
            sites[each.key] = by_kind[kind]
    return Problem(seen, sorted(suspects, key=lambda each: each.start), sites)


def plan(problem: Problem) -> Iterator[Change | None]:
    """Yield for each suspect its move, its new message, or None. Each counts on those before."""
    seen = problem.seen
    timetable = seen.timetable()
    rooms = (seen.capacity(evicting=False), timetable.capacity)
    for each in problem.suspects:
        trouble, sites = _trouble(seen, timetable, each), problem.sites.get(each.key)
        moved = _placed(seen, timetable, rooms, sites, each) if trouble and sites else None
        if moved and (changed := _after_move(seen, timetable, each, moved)):
            timetable = changed
            yield Change(each, moved, is_move=True)
        else:
            yield None if trouble == each.message else Change(each, replace(each, message=trouble))


def apply(
    tx: Transaction, settings: Settings, planned_on: Snapshot, changes: Sequence[Change], who: str
) -> None:
    """Store the changes that are still right. The others are left to the next round."""
    start = min(change.before.start for change in changes)
    end = max(change.before.end for change in changes)
    seen = Occupancy(tx, settings, record.bearing_on(tx, start, end))
    timetable, fixed = seen.timetable(), record.with_holders(tx.connection)
    reshaped = {each.root_uuid for each in tx.snapshot.reshaped_since(planned_on)}
    for change in changes:
        before, after = change.before, change.after
        if seen.open.get(before.key) != before:
            continue
        trouble = _trouble(seen, timetable, before)
        if change.is_move:
            may_move = trouble and before.key not in fixed and reshaped.isdisjoint(after.places)
            if may_move and (changed := _after_move(seen, timetable, before, after)):
                timetable = changed
                why = f"{trouble} Now {booking.summary(tx, after)}"
                record.save(tx, after, who, "reservation_moved", why)
        elif trouble and after.message and trouble != before.message:
            record.save(tx, replace(after, message=trouble), who, "reservation_at_risk", trouble)
        elif not (trouble or after.message):
            record.save(tx, after, who, "reservation_safe", "It fits again.")


def _trouble(seen: Occupancy, timetable: Timetable, reservation: Reservation) -> str | None:
    """Say why a reservation, whose hold is in the timetable, cannot be kept."""
    known = seen.snapshot.providers
    for uuid in reservation.places:
        if uuid not in seen.nodes:
            label = record.node_label(seen.snapshot, uuid)
            return f"The node {label} is gone, or no longer set aside."
        if DISABLED in known[uuid].traits:
            return f"The node {record.node_label(seen.snapshot, uuid)} is disabled."
    shortfall = timetable.shortfall(seen.hold(reservation), seen.now)
    lacking = [
        f"{wording.quantity(name, shortfall[uuid, name])} "
        f"on {known[uuid].name if uuid in known else uuid}"
        for uuid, name in (seen.promised(reservation) if shortfall else ())
        if (uuid, name) in shortfall
    ]
    if lacking:
        return f"It lacks {listing(lacking)}: other guests stay there, or the node has shrunk."
    return None


def _placed(
    seen: Occupancy,
    timetable: Timetable,
    rooms: Iterable[Mapping[Key, int]],
    sites: Sites,
    wanted: Reservation,
) -> Reservation | None:
    """Return the reservation with new places, in the first of the rooms where all guests fit."""
    others, start = timetable.removing(seen.hold(wanted)), max(wanted.start, seen.now)
    for room in rooms:
        fit = others.with_capacity(room).fit(
            sites, wanted.resources, wanted.count, start, wanted.end
        )
        if fit.count == wanted.count:
            return booking.with_places(wanted, fit)
    return None


def _after_move(
    seen: Occupancy, timetable: Timetable, before: Reservation, after: Reservation
) -> Timetable | None:
    """Return the timetable with the move made, or None if the new places cannot be kept."""
    changed = timetable.removing(seen.hold(before)).adding(seen.hold(after))
    return None if _trouble(seen, changed, after) else changed
