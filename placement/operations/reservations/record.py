"""A reservation, as it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, exists

from placement.config.section import schema_of
from placement.db.records import Records
from placement.db.tables.reservations import reservations
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import places
from placement.model.actions import Action
from placement.model.claim import Claim
from placement.operations.reservations.request import BookingRequest
from placement.scheduler.model import Allocations, Resources
from placement.scheduler.snapshot import Snapshot
from placement.store import events
from placement.store.claim_rows import CLAIMS


class Phase(StrEnum):
    PENDING = "pending"
    ACTIVE = "active"
    ENDED = "ended"
    CANCELLED = "cancelled"


OPEN = (Phase.PENDING, Phase.ACTIVE)
ENDED_IN_GAP = "ended_in_gap"
"""Stored in `announced` for an end that is not final, because the clock may yet come back."""
NOT_FINAL = (*OPEN, ENDED_IN_GAP)


@dataclass(frozen=True, kw_only=True)
class Reservation:
    project: str
    name: str
    request: Mapping[str, Any]
    """As the client sent it."""
    resources: Resources
    count: int
    start: float
    end: float
    places: Mapping[str, int]
    """By node UUID, for how many guests."""
    promised: Allocations
    announced: str = Phase.PENDING
    """The last phase that an event told of. The clock decides, so a dead leader delays nothing."""
    message: str | None = None
    """Why the promise cannot be kept as things stand."""
    reported: Sequence[str] = ()
    """The overstayers that an event has told of."""

    @property
    def asked(self) -> BookingRequest:
        request: BookingRequest = schema_of(BookingRequest)().load(self.request)
        return request

    @property
    def key(self) -> tuple[str, str]:
        return self.project, self.name

    def total(self, name: str) -> int:
        """Sum what it books of a class, or of `claims`."""
        return self.count * (1 if name == "claims" else self.resources.get(name, 0))

    def phase(self, now: float) -> Phase:
        if self.announced not in NOT_FINAL:
            return Phase(self.announced)
        return (
            Phase.PENDING if now < self.start else Phase.ACTIVE if now < self.end else Phase.ENDED
        )


RESERVATIONS = Records(reservations, Reservation)

HAS_CLAIMS: ColumnElement[bool] = exists().where(
    CLAIMS.c.project == reservations.c.project, CLAIMS.c.reservation == reservations.c.name
)


def still_open(tx: ReadTransaction, *conditions: ColumnElement[bool]) -> list[Reservation]:
    is_open = (reservations.c.end > tx.now, reservations.c.announced.in_(NOT_FINAL))
    return RESERVATIONS.where(tx.connection, *is_open, *conditions)


def bearing_on(tx: ReadTransaction, start: float, end: float) -> list[Reservation]:
    """Return the open reservations that an `Occupancy` needs to be right about this period.

    Those with claims are among them, since their claims would otherwise count as overstayers.
    """
    return still_open(
        tx, ((reservations.c.start < end) & (reservations.c.end > start)) | HAS_CLAIMS
    )


def with_holders(connection: Connection) -> set[tuple[str, str]]:
    """Return the keys of the reservations that have `holders`."""
    claims = CLAIMS.where(connection, CLAIMS.c.reservation.is_not(None))
    return {(claim.project, claim.reservation or "") for claim in claims if claim.held}


def holders(connection: Connection, reservation: Reservation) -> list[Claim]:
    """Its claims that hold resources."""
    claims = CLAIMS.all(connection, project=reservation.project, reservation=reservation.name)
    return [claim for claim in claims if claim.held]


def save(
    tx: Transaction, reservation: Reservation, who: str, action: Action, why: str
) -> Reservation:
    RESERVATIONS.save(tx.connection, reservation)
    events.record(tx, who, action, reservation.name, why, reservation.project)
    return reservation


def prune(tx: Transaction, retention: float) -> None:
    old = reservations.c.end < tx.now - retention
    tx.connection.execute(delete(reservations).where(old, ~HAS_CLAIMS))


def node_label(snapshot: Snapshot, uuid: str) -> str:
    node = snapshot.providers.get(uuid)
    return places.node_name(node) if node else uuid
