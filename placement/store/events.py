"""What was done, by whom and why. An event commits with the deed, or not at all."""

from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import Connection, delete, select, tuple_

from placement.db.records import Records
from placement.db.tables.claims import events
from placement.ledger.books import Transaction

Action = Literal[
    # Of a claim.
    "queued", "claimed", "changed", "extended", "created", "bound", "flagged", "lapsed", "retaken",
    "failed", "adopted", "overstayed", "destroying", "destroyed", "spared", "released",
    # Of a guest.
    "move_begun", "move_confirmed", "move_reverted", "move_failed", "migration_queued",
    "drain_stuck", "followed", "linked", "unlinked", "vanished",
    # Of a node.
    "cordoned", "uncordoned", "drain_planned", "drain_stopped", "set_aside", "taken_back",
    # Of a reservation.
    "reservation_booked", "reservation_changed", "reservation_started", "reservation_extended",
    "reservation_cancelled", "reservation_ended", "reservation_overstayed", "reservation_moved",
    "reservation_at_risk", "reservation_safe",
    # Of a cluster, or the service.
    "sync_failing", "sync_recovered", "cluster_forgotten", "unread_skipped", "paused", "resumed",
]  # fmt: skip
ACTIONS: tuple[Action, ...] = get_args(Action)


@dataclass(frozen=True)
class Event:
    revision: int
    position: int
    at: float
    who: str
    action: str
    subject: str
    """A claim, reservation or cluster by name, `cluster/vmid`, or `cluster/node`."""
    project: str | None
    why: str

    @property
    def id(self) -> str:
        return f"{self.revision}.{self.position}"


EVENTS = Records(events, Event)


def record(
    tx: Transaction, who: str, action: Action, subject: str, why: str, project: str | None = None
) -> None:
    event = Event(tx.revision, next(tx.positions), tx.now, who, action, subject, project, why)
    EVENTS.add(tx.connection, event)


def newest(
    connection: Connection, limit: int, before: str | None = None, **equal: str
) -> list[Event]:
    """`before` is an event's `id`."""
    order = (events.c.revision, events.c.position)
    query = select(events).filter_by(**equal).order_by(*(each.desc() for each in order))
    if before:
        query = query.where(tuple_(*order) < tuple(map(int, before.split("."))))
    return [Event(*row) for row in connection.execute(query.limit(limit))]


def prune(tx: Transaction, retention: float) -> None:
    tx.connection.execute(delete(events).where(events.c.at < tx.now - retention))
