"""What the leader does for guests' lives."""

from sqlalchemy import delete

from placement.claims import addresses
from placement.config.load import Config
from placement.config.settings import Settings
from placement.connections import Connections
from placement.jobs import building, engine, migration
from placement.jobs.runner import Runner
from placement.leader import Duty
from placement.ledger.books import Books
from placement.model.claim import State
from placement.operations import abandoned_moves, deferral, expiry, queue, removal
from placement.operations.reservations import keeping
from placement.operations.reservations import record as reservations
from placement.store import events, gaps
from placement.store.claim_rows import CLAIMS

KINDS: tuple[engine.Kind, ...] = (building.BUILD, removal.DESTROY, migration.MIGRATE)


def duties(config: Config, connections: Connections) -> list[Duty]:
    return [
        Duty("clock", gaps.INTERVAL, lambda term: _record_time(term.books, config.settings)),
        Duty("jobs", 0.5, Runner(KINDS, config, connections).round),
        Duty("queue", 0.5, lambda term: queue.serve(term.books, config.settings)),
        Duty("expiry", 2.0, lambda term: _expire(term.books, config.settings)),
        Duty("reservations", 2.0, lambda term: keeping.keep(term.books, config.settings)),
        Duty("moves", 5.0, lambda term: abandoned_moves.end(term.books)),
        Duty("pruning", 3600.0, lambda term: _prune(term.books, config.settings)),
    ]


def _record_time(books: Books, settings: Settings) -> None:
    with books.write() as tx:
        gaps.record(tx, settings)


def _expire(books: Books, settings: Settings) -> None:
    deferral.annotate(books, settings)
    expiry.sweep(books, settings)


def _prune(books: Books, settings: Settings) -> None:
    with books.write() as tx:
        skipped = gaps.read(tx.connection, settings, tx.now)
        cutoff = skipped.before(tx.now, settings.event_retention)
        for prune in (events.prune, engine.prune, reservations.prune):
            prune(tx, tx.now - cutoff)
        addresses.prune(tx, settings)
        old = CLAIMS.c.created_at < cutoff
        tx.connection.execute(delete(CLAIMS.table).where(CLAIMS.c.state == State.FAILED, old))
        if not deferral.deferred(tx, settings):
            gaps.prune(tx, cutoff)
