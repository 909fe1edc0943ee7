"""The leader's part: recording starts and ends, replanning, and clearing nodes.

Each step finds its work on a read transaction, so a round with nothing to do holds up no writer.
The work is done in short transactions, each of which checks that it is still called for.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from placement.config.settings import Settings
from placement.errors import listing
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.actions import Action
from placement.model.claim import Claim, State
from placement.operations import expiry
from placement.operations.reservations import (
    booking,
    clearing,
    pacing,
    record,
    replanning,
)
from placement.operations.reservations.clearing import WHO
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import (
    ENDED_IN_GAP,
    OPEN,
    RESERVATIONS,
    Phase,
    Reservation,
)
from placement.store import claim_rows, gaps, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.gaps import Gaps

Chore = Callable[[Transaction], object]


def keep(ledger: Ledger, settings: Settings) -> None:
    """Run one round: record starts and ends, replan what no longer fits, and evict backfill."""
    _advance(ledger, settings)
    _replan(ledger, settings)
    clearing.clear(ledger, settings)


def deferred(tx: ReadTransaction, settings: Settings, skipped: Gaps) -> Iterator[Claim]:
    """The claims that would go for an end or a start, had that not fallen due in a gap."""
    for reservation in RESERVATIONS.where(tx.connection, skipped.cover(RESERVATIONS.c.end)):
        if _stage(reservation, tx.now, skipped) == ENDED_IN_GAP:
            yield from _consenting(tx, reservation)
    yield from clearing.deferred(tx, settings, skipped)


def _advance(ledger: Ledger, settings: Settings) -> None:
    """Record the starts and ends that have come, and end the claims that go with them."""
    with ledger.read() as reading:
        skipped = gaps.read(reading.connection, settings, reading.now)
        unsettled = RESERVATIONS.c.announced.in_(record.NOT_FINAL) | record.HAS_CLAIMS
        due = deque(
            each.key
            for each in pacing.paced(RESERVATIONS.where(reading.connection, unsettled))
            if any(_chores(reading, settings, skipped, each))
        )
    while due:
        with pacing.short_write(ledger) as tx:
            for chore in islice(_next_chores(tx, settings, due), pacing.BATCH):
                chore(tx)


def _next_chores(
    tx: ReadTransaction, settings: Settings, due: deque[tuple[str, str]]
) -> Iterator[Chore]:
    """Yield the chores of the reservations as they are now, and drop each once it has no more."""
    skipped = gaps.read(tx.connection, settings, tx.now)
    while due:
        project, name = due[0]
        if reservation := RESERVATIONS.one(tx.connection, project=project, name=name):
            yield from _chores(tx, settings, skipped, reservation)
        due.popleft()


def _chores(
    tx: ReadTransaction, settings: Settings, skipped: Gaps, reservation: Reservation
) -> Iterator[Chore]:
    """Yield what its start or end calls for. Each is worked out when the one before is done."""
    told, stage = reservation.announced, _stage(reservation, tx.now, skipped)
    if stage != told:
        message = reservation.message if stage in OPEN else None
        reservation = replace(reservation, announced=stage, message=message)
        yield _announcing(tx, reservation, told)
    if stage not in OPEN and not pausing.paused(tx.connection):
        yield from _ending(tx, settings, reservation)


def _stage(reservation: Reservation, now: float, skipped: Gaps) -> str:
    """What `announced` should be."""
    phase = reservation.phase(now)
    in_doubt = reservation.announced in record.NOT_FINAL and reservation.end in skipped
    return ENDED_IN_GAP if phase == Phase.ENDED and in_doubt else phase


def _announcing(tx: ReadTransaction, reservation: Reservation, told: str) -> Chore:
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


def _consenting(tx: ReadTransaction, reservation: Reservation) -> Iterator[Claim]:
    """Its claims that go at its end."""
    its_own = (CLAIMS.c.project == reservation.project, CLAIMS.c.reservation == reservation.name)
    at_rest = CLAIMS.where(tx.connection, *its_own, expiry.is_at_rest(tx.now))
    return (claim for claim in at_rest if claim.asked.consents_to_end)


def _ending(tx: ReadTransaction, settings: Settings, reservation: Reservation) -> Iterator[Chore]:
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
        reported = replace(reservation, reported=[claim.name for claim in staying])
        yield partial(_report_overstayers, reservation=reported, new=new, why=why)


def _report_overstayers(
    tx: Transaction, reservation: Reservation, new: Sequence[Claim], why: str
) -> None:
    """Write the events together with `reported`, so that none is ever written twice."""
    for claim in new:
        told = f"{why} It is left alone on {claim.node}, and counts against later bookings."
        claim_rows.note(tx, claim, WHO, "overstayed", told)
    still_there = f"Still there: {listing(reservation.reported)}."
    record.save(tx, reservation, WHO, "reservation_overstayed", still_there)


def _replan(ledger: Ledger, settings: Settings) -> None:
    """Give the reservations that no longer fit other places, or a message that says why."""
    with ledger.read() as reading:
        if not (still_open := record.still_open(reading)):
            return
        seen = Occupancy(reading, settings, still_open)
        problem = replanning.load(reading, settings, seen, pacing.paced(still_open))
    changes = [change for change in pacing.paced(replanning.plan(problem)) if change]
    for batch in pacing.batches(changes):
        with pacing.short_write(ledger) as tx:
            replanning.apply(tx, settings, seen.snapshot, batch, WHO)
