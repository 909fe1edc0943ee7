"""The leader's part: clearing the room for a start, ending claims, and telling of trouble."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from placement.claims import moves
from placement.config.settings import Settings
from placement.errors import Refusal, listing
from placement.jobs import engine
from placement.ledger.books import Books, Reading, Transaction
from placement.model import usage
from placement.model.actions import Action
from placement.model.claim import Claim, State
from placement.operations import expiry, preemption, removal
from placement.operations.reservations import arithmetic, booking, record
from placement.operations.reservations.arithmetic import Key
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import (
    ENDED_IN_GAP,
    OPEN,
    RESERVATIONS,
    Phase,
    Reservation,
)
from placement.operations.reservations.request import NOW
from placement.planning import victims
from placement.scheduler.names import DISABLED
from placement.store import claim_rows as claim_record
from placement.store import gaps, move_rows, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.gaps import Gaps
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


def deferred(tx: Reading, settings: Settings, skipped: Gaps) -> Iterator[Claim]:
    """The claims that would go for an end or a start, had that not fallen due in a gap."""
    for reservation in RESERVATIONS.where(tx.connection, skipped.cover(RESERVATIONS.c.end)):
        if _stage(reservation, tx.now, skipped) == ENDED_IN_GAP:
            yield from _consenting(tx, reservation)
    if not record.still_open(tx):
        return
    seen = Occupancy(tx, settings)
    for node in sorted(seen.nodes) if seen.yielding else ():
        if _deferred_starts(seen, node, skipped):
            lack = _shortfall(tx, seen, node, ())
            yield from _victims(tx, settings, skipped, seen, lack)[0]


def _chores(tx: Reading, settings: Settings) -> Iterator[Chore]:
    """Each is worked out when the one before it is done."""
    skipped = gaps.read(tx.connection, settings, tx.now)
    unsettled = RESERVATIONS.c.announced.in_(record.NOT_FINAL) | record.HAS_CLAIMS
    for reservation in RESERVATIONS.where(tx.connection, unsettled):
        told, stage = reservation.announced, _stage(reservation, tx.now, skipped)
        if stage != told:
            message = reservation.message if stage in OPEN else None
            reservation = replace(reservation, announced=stage, message=message)
            yield _announcing(tx, reservation, told)
        if stage not in OPEN and not pausing.paused(tx.connection):
            yield from _ending(tx, settings, reservation)
    if not (still_open := record.still_open(tx)):
        return
    seen = Occupancy(tx, settings)
    for reservation in sorted(still_open, key=lambda each: each.start):
        if chore := _mending(tx, settings, seen, reservation):
            yield chore
            seen = Occupancy(tx, settings)
    for node in sorted(seen.nodes) if seen.yielding else ():
        yield from _clearing(tx, settings, skipped, seen, node)


def _stage(reservation: Reservation, now: float, skipped: Gaps) -> str:
    """What `announced` should be."""
    phase = reservation.phase(now)
    in_doubt = reservation.announced in record.NOT_FINAL and reservation.end in skipped
    return ENDED_IN_GAP if phase == Phase.ENDED and in_doubt else phase


def _announcing(tx: Reading, reservation: Reservation, told: str) -> Chore:
    """Save its new stage, with an event unless that would repeat the last one."""
    stage, summary = reservation.announced, booking.summary(tx, reservation)
    if (told, stage) == (Phase.PENDING, Phase.ACTIVE):
        return _saving(reservation, "reservation_started", summary)
    if stage in OPEN:
        why = f"The clock was set back, so it is {stage} again: {summary}"
        return _saving(replace(reservation, reported=()), "reservation_changed", why)
    if told in OPEN:
        return _saving(reservation, "reservation_ended", summary)
    return lambda tx: RESERVATIONS.save(tx.connection, reservation)


def _saving(reservation: Reservation, action: Action, why: str) -> Chore:
    return partial(record.save, reservation=reservation, who=WHO, action=action, why=why)


def _consenting(tx: Reading, reservation: Reservation) -> list[Claim]:
    """Its claims that go at its end."""
    its_own = (CLAIMS.c.project == reservation.project, CLAIMS.c.reservation == reservation.name)
    at_rest = CLAIMS.where(tx.connection, *its_own, expiry.is_at_rest(tx.now))
    return [claim for claim in at_rest if claim.asked.consents_to_end]


def _ending(tx: Reading, settings: Settings, reservation: Reservation) -> Iterator[Chore]:
    why = f"Its reservation {reservation.name} is over ({reservation.phase(tx.now)})."
    waits = reservation.announced == ENDED_IN_GAP
    for claim in () if waits else _consenting(tx, reservation):
        yield partial(expiry.end, settings=settings, claim=claim, who=WHO, why=why)
    staying = [
        claim
        for claim in record.holders(tx.connection, reservation)
        if claim.state != State.DESTROYING and not (waits and claim.asked.consents_to_end)
    ]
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


def _clearing(
    tx: Reading, settings: Settings, skipped: Gaps, seen: Occupancy, node: str
) -> Iterator[Chore]:
    """Evict as little of the node's backfill as the coming starts need."""
    until, waiting = tx.now + seen.notice(node), _deferred_starts(seen, node, skipped)
    due = [
        each
        for each in seen.open.values()
        if node in each.places and each.start < until and each not in waiting
    ]
    if not due or pausing.paused(tx.connection):
        return
    last = max(due, key=lambda each: each.start)
    why = (
        f"Evicted for a reservation of the project {last.project}, from {format_time(last.start)}."
    )
    chosen, shielded = _victims(tx, settings, skipped, seen, _shortfall(tx, seen, node, waiting))
    for claim in chosen:
        yield partial(removal.begin, settings=settings, claim=claim, who=WHO, why=why)
    # A move that nobody ends would shield its claim. The next round can evict it.
    for uuid in shielded:
        if move_rows.under_way(tx.connection, uuid) and not engine.active(
            tx.connection, consumer_uuid=uuid
        ):
            yield partial(moves.fail, consumer_uuid=uuid, who=WHO, why=why)


def _deferred_starts(seen: Occupancy, node: str, skipped: Gaps) -> list[Reservation]:
    """The reservations on the node whose evictions fell due in a gap."""
    return [
        each
        for each in seen.open.values()
        if skipped and node in each.places
        # One that is booked for now gives no notice.
        if each.start - (0 if each.asked.start == NOW else seen.notice(node)) in skipped
    ]


def _shortfall(
    tx: Reading, seen: Occupancy, node: str, ignored: Sequence[Reservation]
) -> Counter[Key]:
    """What the node lacks for the coming starts. The `ignored` need only what they have drawn."""
    known = tx.snapshot.providers
    # No claim could take the room that is cleared on a disabled node.
    if DISABLED in known[node].traits:
        return Counter()
    holds = [
        seen.hold(replace(each, promised={}) if each in ignored else each)
        for each in seen.open.values()
    ]
    room = seen.room_without_evicting()
    return Counter(
        {
            key: lack
            for key, needed in arithmetic.peak(holds, tx.now, tx.now + seen.notice(node)).items()
            if key in seen.free and known[key[0]].root_uuid == node
            if (lack := needed - room[key] - seen.leaving[key]) > 0
        }
    )


def _victims(
    tx: Reading, settings: Settings, skipped: Gaps, seen: Occupancy, shortfall: Counter[Key]
) -> tuple[list[Claim], list[str]]:
    """The claims to evict and, if they are too few, the UUIDs of those that cannot go yet."""
    useful = {uuid for uuid, held in seen.yielding.items() if held.keys() & shortfall.keys()}
    if not useful:
        return [], []
    able = preemption.candidates(tx, settings, skipped, below=math.inf)
    found = (able[uuid].cost for uuid in useful & able.keys())
    by_worth = [replace(each, holds=usage.by_space(tx.snapshot, each.holds)) for each in found]
    by_worth.sort(key=lambda victim: victim.worth)
    freed = sum((seen.yielding[victim.uuid] for victim in by_worth), Counter[Key]())
    within_reach = shortfall & freed
    chosen = victims.cheapest(within_reach, by_worth, []) if within_reach else []
    shielded = [] if shortfall <= freed else sorted(useful - able.keys())
    return [able[victim.uuid].claim for victim in chosen], shielded
