"""What was done, by whom and why. An event commits with the deed, or not at all."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, select, tuple_

from placement.db.records import Records
from placement.db.tables.claims import events
from placement.ledger.transactions import Transaction
from placement.model.actions import Action
from placement.scheduler.names import CORDONED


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
    connection: Connection,
    limit: int,
    before: str | None = None,
    *conditions: ColumnElement[bool],
    **equal: str,
) -> list[Event]:
    """List events, newest first. `before` is an event's `id`."""
    order = (events.c.revision, events.c.position)
    query = select(events).filter_by(**equal).order_by(*(each.desc() for each in order))
    query = query.where(*conditions)
    if before:
        query = query.where(tuple_(*order) < tuple(map(int, before.split("."))))
    return [Event(*row) for row in connection.execute(query.limit(limit))]


def prune(tx: Transaction, retention: float) -> None:
    """Delete old events, but for that of each standing cordon, which alone has its reason."""
    cordoned = (each.name for each in tx.snapshot.providers.values() if CORDONED in each.traits)
    kept = [
        (event.revision, event.position)
        for name in cordoned
        for event in newest(tx.connection, 1, subject=name, action="cordoned")
    ]
    is_old = events.c.at < tx.now - retention
    key = tuple_(events.c.revision, events.c.position)
    tx.connection.execute(delete(events).where(is_old, key.not_in(kept)))
