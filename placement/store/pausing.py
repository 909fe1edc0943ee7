"""The switch that stops holds, expiry, preemption and jobs, for when the ledger may be outdated."""

from dataclasses import dataclass

from sqlalchemy import Connection

from placement.db.records import Records
from placement.db.tables.lifecycle import pauses
from placement.ledger.transactions import Transaction
from placement.store import events


@dataclass(frozen=True)
class Pause:
    since: float
    why: str
    id: int = 1


_PAUSES = Records(pauses, Pause)


def paused(connection: Connection) -> Pause | None:
    return _PAUSES.one(connection, id=Pause.id)


def pause(tx: Transaction, why: str, who: str = "operator") -> None:
    _PAUSES.save(tx.connection, Pause(tx.now, why))
    events.record(tx, who, "paused", "jobs", why)


def resume(tx: Transaction, who: str) -> None:
    if switch := paused(tx.connection):
        _PAUSES.remove(tx.connection, switch)
        events.record(tx, who, "resumed", "jobs", f"They were paused because: {switch.why}")
