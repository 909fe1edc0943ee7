"""When a claim's time is up, and what is done then."""

from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, exists, func, or_, select

from placement.claims import holding, pausing, record
from placement.claims.guests import GUESTS
from placement.claims.holding import CannotChange
from placement.claims.moves import MOVES, MoveState
from placement.claims.record import CLAIMS, FOREVER, Claim, State
from placement.config.settings import Settings
from placement.ledger.books import Books, Transaction
from placement.lifecycle import removal
from placement.units import LONGEST_DURATION, format_duration, format_time

BATCH = 50
WHO = "expiry"


def has_expired(now: float) -> ColumnElement[bool]:
    its_guest = GUESTS.c.consumer_uuid == CLAIMS.c.uuid
    stopped_since = select(GUESTS.c.stopped_since).where(its_guest).scalar_subquery()
    stopped = CLAIMS.c.stopped_limit.is_not(None) & (stopped_since + CLAIMS.c.stopped_limit <= now)
    return or_(CLAIMS.c.expires_at <= now, stopped) & (func.coalesce(CLAIMS.c.kept_until, 0) <= now)


def is_too_old(claim: Claim, now: float) -> bool:
    return claim.expires_at is not None and claim.expires_at <= now


def is_at_rest(now: float) -> ColumnElement[bool]:
    """Neither being built, moved or destroyed, nor lately found impossible to destroy."""
    moving = exists().where(
        MOVES.c.consumer_uuid == CLAIMS.c.uuid, MOVES.c.state == MoveState.MOVING
    )
    settled = CLAIMS.c.state.in_((State.HELD, State.BOUND, State.LAPSED))
    return settled & ~moving & (func.coalesce(CLAIMS.c.spared_until, 0) <= now)


def sweep(books: Books, settings: Settings) -> None:
    with books.database.read() as connection:
        pending = _due(connection, settings, books.clock())
    while pending:
        with books.write() as tx:
            pending = _due(tx.connection, settings, tx.now)
            for claim in pending:
                idle = not is_too_old(claim, tx.now)
                why = f"It has expired ({'expire_when_stopped' if idle else 'max_age'})."
                end(tx, settings, claim, WHO, why, if_stopped=idle)


def extend(tx: Transaction, claim: Claim, who: str, by: float | None, keep: float | None) -> Claim:
    if claim.state in (State.QUEUED, State.DESTROYING, State.FAILED):
        raise CannotChange(f"The claim {claim.name} is {claim.state}, so it cannot be extended.")
    told = []
    if keep == LONGEST_DURATION:
        claim = replace(claim, kept_until=FOREVER)
        told.append("Kept until further notice.")
    elif keep is not None:
        claim = replace(claim, kept_until=tx.now + keep if keep else None)
        told.append(f"Kept until {format_time(tx.now + keep)}." if keep else "No longer kept.")
    if by:

        def later(moment: float | None) -> float | None:
            return (
                None if moment is None else min(max(moment, tx.now) + by, tx.now + LONGEST_DURATION)
            )

        claim = replace(claim, deadline=later(claim.deadline), expires_at=later(claim.expires_at))
        guest = GUESTS.one(tx.connection, consumer_uuid=claim.uuid)
        stopped_since = guest.stopped_since if guest else None
        if claim.stopped_limit and stopped_since and not claim.kept_forever:
            due = max(stopped_since + claim.stopped_limit, claim.kept_until or 0)
            claim = replace(claim, kept_until=later(due))
        told.append(f"By {format_duration(by)}.")
    record.note(tx, claim, who, "extended", " ".join(told))
    return record.save(tx, claim)


def _due(connection: Connection, settings: Settings, now: float) -> list[Claim]:
    if pausing.paused(connection):
        return []
    on_time = [cluster.name for cluster in settings.clusters if cluster.expiry == "on_time"]
    without_guest = CLAIMS.c.cluster.is_(None) | (CLAIMS.c.state == State.LAPSED)
    wanted = without_guest | CLAIMS.c.cluster.in_(on_time)
    return CLAIMS.where(connection, has_expired(now), is_at_rest(now), wanted, limit=BATCH)


def end(
    tx: Transaction,
    settings: Settings,
    claim: Claim,
    who: str,
    why: str,
    *,
    if_stopped: bool = False,
) -> None:
    """Release a claim that is at rest and has consented, with its guest if it may have one."""
    if claim.cluster is None or claim.state == State.LAPSED:
        holding.release(tx, claim, who, why)
    elif obstacle := removal.hindrance(settings, claim):
        message = f"{why} Its guest is left alone: {obstacle}"
        if message != claim.message:
            record.note(tx, claim, who, "spared", message)
        record.save(tx, replace(claim, message=message, spared_until=tx.now + removal.SPARED_FOR))
    else:
        removal.begin(tx, settings, claim, who, why, if_stopped=if_stopped)
