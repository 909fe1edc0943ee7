"""What the leader does for guests' lives."""

from sqlalchemy import delete

from placement.claims import addresses
from placement.config.load import Config
from placement.config.settings import Settings
from placement.connections import Connections
from placement.jobs import building, downtime, engine, migration, node_work
from placement.jobs.runner import Runner
from placement.leader import PeriodicTask
from placement.ledger.transactions import Ledger
from placement.model.claim import State
from placement.operations import (
    abandoned_moves,
    deferral,
    drain_stopping,
    expiry,
    queue,
    rebalancing,
    removal,
    rolls,
    shutdowns,
)
from placement.operations.reservations import reconcile
from placement.operations.reservations import record as reservations
from placement.store import events, gaps
from placement.store.claim_rows import CLAIMS

KINDS: tuple[engine.Kind, ...] = (
    building.BUILD,
    removal.DESTROY,
    migration.MIGRATE,
    downtime.SHUT_DOWN,
    downtime.START_AGAIN,
    node_work.NODE_WORK,
)


def tasks(config: Config, connections: Connections) -> list[PeriodicTask]:
    line = queue.Queue()
    return [
        PeriodicTask(
            "clock", gaps.INTERVAL, lambda term: _record_time(term.ledger, config.settings)
        ),
        PeriodicTask("jobs", 0.5, Runner(KINDS, config, connections).round),
        PeriodicTask("queue", 0.5, lambda term: line.serve(term.ledger, config.settings)),
        PeriodicTask("expiry", 2.0, lambda term: _expire(term.ledger, config.settings)),
        PeriodicTask(
            "reservations", 2.0, lambda term: reconcile.keep(term.ledger, config.settings)
        ),
        PeriodicTask("moves", 5.0, lambda term: abandoned_moves.end(term.ledger)),
        PeriodicTask("stops", 5.0, lambda term: drain_stopping.finish(term.ledger, "drains")),
        PeriodicTask("rebalance", 1.0, lambda term: rebalancing.keep(term.ledger, config.settings)),
        PeriodicTask("roll", 0.5, lambda term: rolls.keep(term.ledger, config.settings)),
        PeriodicTask("shutdowns", 1.0, lambda term: shutdowns.keep(term.ledger, config.settings)),
        PeriodicTask("pruning", 3600.0, lambda term: _prune(term.ledger, config.settings)),
    ]


def _record_time(ledger: Ledger, settings: Settings) -> None:
    with ledger.write() as tx:
        gaps.record(tx, settings)


def _expire(ledger: Ledger, settings: Settings) -> None:
    deferral.annotate(ledger, settings)
    expiry.sweep(ledger, settings)


def _prune(ledger: Ledger, settings: Settings) -> None:
    with ledger.write() as tx:
        skipped = gaps.read(tx.connection, settings, tx.now)
        cutoff = skipped.before(tx.now, settings.event_retention)
        for prune in (events.prune, engine.prune, reservations.prune):
            prune(tx, tx.now - cutoff)
        addresses.prune(tx, settings)
        old = CLAIMS.c.created_at < cutoff
        tx.connection.execute(delete(CLAIMS.table).where(CLAIMS.c.state == State.FAILED, old))
        if not deferral.deferred(tx, settings):
            gaps.prune(tx, cutoff)
