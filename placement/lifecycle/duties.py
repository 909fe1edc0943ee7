"""What the leader does for guests' lives."""

from sqlalchemy import delete

from placement.claims import events
from placement.claims.record import CLAIMS, State
from placement.config.load import Config
from placement.config.settings import Settings
from placement.connections import Connections
from placement.leader import Duty
from placement.ledger.books import Books
from placement.lifecycle import (
    abandoned_moves,
    building,
    expiry,
    jobs,
    migration,
    queue,
    removal,
)
from placement.lifecycle.reservations import keeping
from placement.lifecycle.reservations import record as reservations
from placement.lifecycle.runner import Runner

KINDS: tuple[jobs.Kind, ...] = (building.BUILD, removal.DESTROY, migration.MIGRATE)


def duties(config: Config, connections: Connections) -> list[Duty]:
    return [
        Duty("jobs", 0.5, Runner(KINDS, config, connections).round),
        Duty("queue", 0.5, lambda term: queue.serve(term.books, config.settings)),
        Duty("expiry", 2.0, lambda term: expiry.sweep(term.books, config.settings)),
        Duty("reservations", 2.0, lambda term: keeping.keep(term.books, config.settings)),
        Duty("moves", 5.0, lambda term: abandoned_moves.end(term.books)),
        Duty("pruning", 3600.0, lambda term: _prune(term.books, config.settings)),
    ]


def _prune(books: Books, settings: Settings) -> None:
    with books.write() as tx:
        events.prune(tx, settings.event_retention)
        jobs.prune(tx, settings.event_retention)
        reservations.prune(tx, settings.event_retention)
        old = CLAIMS.c.created_at < tx.now - settings.event_retention
        tx.connection.execute(delete(CLAIMS.table).where(CLAIMS.c.state == State.FAILED, old))
