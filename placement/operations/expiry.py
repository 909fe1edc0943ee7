"""When a claim's time is up, and what is done then."""

from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from placement.claims import service
from placement.config.settings import Settings
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import FOREVER, Claim, State
from placement.model.move import MoveState
from placement.model.order import CannotChange
from placement.operations import removal
from placement.store import claim_rows, gaps, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.gaps import Gaps
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES
from placement.units import LONGEST_DURATION, format_duration, format_time

BATCH = 50
WHO = "expiry"
DEFERRED = (
    "Its end fell due during an outage or a jump of the clock, and waits for an admin's "
    "`jobs resume`."
)
"""Stored in claims' messages and looked for there, so a change of wording needs a migration."""


def _due_at() -> ColumnElement[float]:
    """When a claim expires: at the first of its limits, but not while it is kept."""
    its_guest = GUESTS.c.consumer_uuid == CLAIMS.c.uuid
    stopped_since = select(GUESTS.c.stopped_since).where(its_guest).scalar_subquery()
    idle = stopped_since + CLAIMS.c.stopped_limit
    old, kept = CLAIMS.c.expires_at, CLAIMS.c.kept_until
    first = case(
        (CLAIMS.c.stopped_limit.is_(None), old), (old < idle, old), else_=func.coalesce(idle, old)
    )
    return case((kept > first, kept), else_=first)


_DUE_AT = _due_at()


def has_expired(now: float, skipped: Gaps) -> ColumnElement[bool]:
    return (now >= _DUE_AT) & ~skipped.cover(_DUE_AT)


def deferred(tx: ReadTransaction, skipped: Gaps) -> list[Claim]:
    """The claims that would have expired, had they not fallen due in a gap."""
    return CLAIMS.where(tx.connection, skipped.cover(_DUE_AT), is_at_rest(tx.now))


def undeferred(claim: Claim) -> Claim:
    """The claim without `DEFERRED` in its message."""
    return replace(claim, message=(claim.message or "").replace(DEFERRED, "").strip() or None)


def is_too_old(claim: Claim, now: float, skipped: Gaps) -> bool:
    due = claim.expires_at
    return due is not None and due <= now and max(due, claim.kept_until or 0) not in skipped


def has_no_guest(claim: Claim) -> bool:
    return claim.cluster is None or claim.state == State.LAPSED


def is_at_rest(now: float) -> ColumnElement[bool]:
    """Match claims that are not being built, moved or destroyed, nor were lately spared."""
    moving = exists().where(
        MOVES.c.consumer_uuid == CLAIMS.c.uuid, MOVES.c.state == MoveState.MOVING
    )
    settled = CLAIMS.c.state.in_((State.HELD, State.BOUND, State.LAPSED))
    until = func.coalesce(CLAIMS.c.spared_until, 0)
    # A time further ahead was written by a clock that has since been set back.
    return settled & ~moving & ((until <= now) | (until > now + 2 * removal.SPARED_FOR))


def sweep(ledger: Ledger, settings: Settings) -> None:
    with ledger.database.read() as connection:
        now = ledger.clock()
        pending = _due(connection, settings, now, gaps.read(connection, settings, now))
    while pending:
        with ledger.write() as tx:
            skipped = gaps.read(tx.connection, settings, tx.now)
            pending = _due(tx.connection, settings, tx.now, skipped)
            for claim in pending:
                idle = not is_too_old(claim, tx.now, skipped)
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
    claim_rows.note(tx, claim, who, "extended", " ".join(told))
    return claim_rows.save(tx, undeferred(claim))


def _due(connection: Connection, settings: Settings, now: float, skipped: Gaps) -> list[Claim]:
    if pausing.paused(connection):
        return []
    on_time = [cluster.name for cluster in settings.clusters if cluster.expiry == "on_time"]
    without_guest = CLAIMS.c.cluster.is_(None) | (CLAIMS.c.state == State.LAPSED)
    wanted = without_guest | CLAIMS.c.cluster.in_(on_time)
    return CLAIMS.where(connection, has_expired(now, skipped), is_at_rest(now), wanted, limit=BATCH)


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
    if has_no_guest(claim):
        service.release(tx, claim, who, why)
    elif obstacle := removal.destroy_blocker(settings, claim):
        message = f"{why} Its guest is left alone: {obstacle}"
        if message != claim.message:
            claim_rows.note(tx, claim, who, "spared", message)
        claim_rows.save(
            tx, replace(claim, message=message, spared_until=tx.now + removal.SPARED_FOR)
        )
    else:
        removal.begin(tx, settings, claim, who, why, if_stopped=if_stopped)
