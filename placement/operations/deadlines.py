"""When each claim lapses, expires or stops waiting, for replies and pages to show."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from placement.db.database import Database
from placement.model.claim import Claim, State
from placement.operations.reservations.record import RESERVATIONS
from placement.store.guest_rows import GUESTS


@dataclass(frozen=True)
class Deadlines:
    hold_until: float | None
    wait_until: float | None
    expires_at: float | None
    """The earliest time at which it can be destroyed, preemption aside."""
    expires_by: str | None
    """`max_age`, `expire_when_stopped` or `reservation`."""

    @property
    def next(self) -> tuple[float, str] | None:
        """Return the first of them, with `hold`, `wait` or what it expires by."""
        named = (
            (self.hold_until, "hold"),
            (self.wait_until, "wait"),
            (self.expires_at, self.expires_by or ""),
        )
        return min(((at, name) for at, name in named if at is not None), default=None)


def of(connection: Connection, claims: Sequence[Claim]) -> dict[str, Deadlines]:
    """Work out the deadlines, by claim UUID. Plain claims cost no query."""
    stopped, ends = {}, {}
    if uuids := [each.uuid for each in claims if each.stopped_limit]:
        guests = GUESTS.where(connection, GUESTS.c.consumer_uuid.in_(uuids))
        stopped = {guest.consumer_uuid: guest.stopped_since for guest in guests}
    if names := {each.reservation for each in claims if each.reservation}:
        booked = RESERVATIONS.where(connection, RESERVATIONS.c.name.in_(names))
        ends = {each.key: each.end for each in booked}
    return {
        each.uuid: _of_claim(
            each, stopped.get(each.uuid), ends.get((each.project, each.reservation or ""))
        )
        for each in claims
    }


def fetch(database: Database, claims: Sequence[Claim]) -> dict[str, Deadlines]:
    """As `of`, outside a transaction. It opens one only if a claim needs it."""
    if not any(c.stopped_limit or c.reservation for c in claims):
        return {each.uuid: _of_claim(each, None, None) for each in claims}
    with database.read() as connection:
        return of(connection, claims)


def _of_claim(
    claim: Claim, stopped_since: float | None, reservation_end: float | None
) -> Deadlines:
    limits = [] if claim.expires_at is None else [(claim.expires_at, "max_age")]
    if claim.stopped_limit and stopped_since is not None:
        limits.append((stopped_since + claim.stopped_limit, "expire_when_stopped"))
    kept = claim.kept_until or 0
    limits = [] if claim.kept_forever else [(max(at, kept), name) for at, name in limits]
    # Keeping a claim does not shield it from the end of its reservation.
    if reservation_end is not None and claim.root_uuid and claim.asked.consents_to_end:
        limits.append((reservation_end, "reservation"))
    expires_at, expires_by = min(limits) if limits else (None, None)
    wait = claim.asked.wait if claim.state == State.QUEUED else None
    wait_until = claim.created_at + wait if wait else None
    return Deadlines(claim.deadline, wait_until, expires_at, expires_by)
