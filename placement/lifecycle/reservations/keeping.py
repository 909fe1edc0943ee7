"""The leader's part: clearing the room for a start, ending claims, and telling of trouble."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from placement.claims import charges, moves, pausing
from placement.claims import record as claim_record
from placement.claims.events import Action
from placement.claims.record import CLAIMS, State
from placement.config.settings import Settings
from placement.errors import Refusal, listing
from placement.ledger.books import Books, Reading, Transaction
from placement.lifecycle import expiry, jobs, preemption, removal, victims
from placement.lifecycle.reservations import arithmetic, booking, record
from placement.lifecycle.reservations.arithmetic import Key
from placement.lifecycle.reservations.occupancy import Occupancy
from placement.lifecycle.reservations.record import OPEN, RESERVATIONS, Reservation
from placement.scheduler.names import DISABLED
from placement.units import format_time

WHO = "reservations"

Chore = Callable[[Transaction], object]


def keep(books: Books, settings: Settings) -> None:
    """A round with nothing to do holds up no writer."""
    with books.read() as reading:
        if next(_chores(reading, settings), None) is None:
            return
    with books.write() as tx:
        for chore in _chores(tx, settings):
            chore(tx)


def _chores(tx: Reading, settings: Settings) -> Iterator[Chore]:
    """Each is worked out when the one before it is done."""
    unsettled = RESERVATIONS.c.announced.in_(OPEN) | record.HAS_CLAIMS
    for reservation in RESERVATIONS.where(tx.connection, unsettled):
        phase = reservation.phase(tx.now)
        if phase != reservation.announced:
            message = reservation.message if phase in OPEN else None
            reservation = replace(reservation, announced=phase, message=message)
            action: Action = "reservation_started" if phase in OPEN else "reservation_ended"
            yield _saving(reservation, action, booking.summary(tx, reservation))
        if phase not in OPEN and not pausing.paused(tx.connection):
            yield from _ending(tx, settings, reservation)
    if not (still_open := record.still_open(tx)):
        return
    seen = Occupancy(tx, settings)
    for reservation in sorted(still_open, key=lambda each: each.start):
        if chore := _mending(tx, settings, seen, reservation):
            yield chore
            seen = Occupancy(tx, settings)
    for node in sorted(seen.nodes) if seen.yielding else ():
        yield from _clearing(tx, settings, seen, node)


def _saving(reservation: Reservation, action: Action, why: str) -> Chore:
    return partial(record.save, reservation=reservation, who=WHO, action=action, why=why)


def _ending(tx: Reading, settings: Settings, reservation: Reservation) -> Iterator[Chore]:
    why = f"Its reservation {reservation.name} is over ({reservation.announced})."
    its_own = (CLAIMS.c.project == reservation.project, CLAIMS.c.reservation == reservation.name)
    for claim in CLAIMS.where(tx.connection, *its_own, expiry.is_at_rest(tx.now)):
        if claim.asked.consents_to_end:
            yield partial(expiry.end, settings=settings, claim=claim, who=WHO, why=why)
    claims = record.holders(tx.connection, reservation)
    staying = [claim for claim in claims if claim.state != State.DESTROYING]
    if new := [claim for claim in staying if claim.name not in reservation.reported]:
        for claim in new:
            told = f"{why} It is left alone on {claim.node}, and counts against later bookings."
            yield partial(claim_record.note, claim=claim, who=WHO, action="overstayed", why=told)
        reported = replace(reservation, reported=[claim.name for claim in staying])
        still_there = f"Still there: {listing(reported.reported)}."
        yield _saving(reported, "reservation_overstayed", still_there)


def _mending(
    tx: Reading, settings: Settings, seen: Occupancy, reservation: Reservation
) -> Chore | None:
    """Facts can break a promise. It then gets other places if it can, or says what is wrong."""
    trouble = _trouble(tx, seen, reservation)
    if trouble and not record.holders(tx.connection, reservation):
        try:
            moved = booking.placed(tx, settings, seen, reservation)
        except Refusal:
            pass
        else:
            why = f"{trouble} Now {booking.summary(tx, moved)}"
            return _saving(moved, "reservation_moved", why)
    if trouble == reservation.message:
        return None
    noted = replace(reservation, message=trouble)
    if trouble:
        return _saving(noted, "reservation_at_risk", trouble)
    return _saving(noted, "reservation_safe", "It fits again.")


def _trouble(tx: Reading, seen: Occupancy, reservation: Reservation) -> str | None:
    known, hold = tx.snapshot.providers, seen.hold(reservation)
    for uuid in reservation.places:
        label = record.node_label(tx.snapshot, uuid)
        if uuid not in seen.nodes:
            return f"The node {label} is gone, or no longer set aside."
        if DISABLED in known[uuid].traits:
            return f"The node {label} is disabled."
    spare = seen.timetable(but=reservation).spare(max(tx.now, hold.start), hold.end)
    lacking = [
        f"{hold.amounts[uuid, name] - spare[uuid, name]:,} {name} on "
        + (known[uuid].name if uuid in known else uuid)
        for uuid, name in seen.promised(reservation)
        if hold.amounts[uuid, name] > spare[uuid, name]
    ]
    if lacking:
        return f"It lacks {listing(lacking)}: other guests stay there, or the node has shrunk."
    return None


def _clearing(tx: Reading, settings: Settings, seen: Occupancy, node: str) -> Iterator[Chore]:
    """Evict as little of the node's backfill as the coming starts need."""
    known, until = tx.snapshot.providers, tx.now + seen.notice(node)
    due = [each for each in seen.open.values() if node in each.places and each.start < until]
    # No claim could take the room that is cleared on a disabled node.
    if not due or DISABLED in known[node].traits or pausing.paused(tx.connection):
        return
    timetable = seen.timetable(evicting=False)
    shortfall = {
        key: lack
        for key, needed in arithmetic.peak(timetable.holds, tx.now, until).items()
        if key in seen.free and known[key[0]].root_uuid == node
        if (lack := needed - timetable.room[key] - seen.leaving[key]) > 0
    }
    useful = {uuid for uuid, held in seen.yielding.items() if held.keys() & shortfall.keys()}
    if not useful:
        return
    last = max(due, key=lambda each: each.start)
    why = (
        f"Evicted for a reservation of the project {last.project}, from {format_time(last.start)}."
    )
    able = preemption.candidates(tx, settings, below=math.inf)
    found = (able[uuid][1] for uuid in useful & able.keys())
    by_worth = [replace(each, holds=charges.by_space(tx.snapshot, each.holds)) for each in found]
    by_worth.sort(key=lambda victim: victim.worth)
    freed = sum((seen.yielding[victim.uuid] for victim in by_worth), Counter[Key]())
    if within_reach := Counter(shortfall) & freed:
        for victim in victims.cheapest(within_reach, by_worth, []):
            claim, _ = able[victim.uuid]
            yield partial(removal.begin, settings=settings, claim=claim, who=WHO, why=why)
    if not Counter(shortfall) <= freed:
        # A move that nobody ends would shield its claim. The next round can evict it.
        for uuid in sorted(useful - able.keys()):
            if moves.under_way(tx.connection, uuid) and not jobs.active(
                tx.connection, consumer_uuid=uuid
            ):
                yield partial(moves.fail, consumer_uuid=uuid, who=WHO, why=why)
