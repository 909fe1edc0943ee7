"""What the leader does for guests' lives."""

from placement.claims import events
from placement.config.load import Config
from placement.config.settings import Settings
from placement.connections import Connections
from placement.leader import Duty
from placement.ledger.books import Books
from placement.lifecycle import jobs
from placement.lifecycle.runner import Runner

KINDS: tuple[jobs.Kind, ...] = ()


def duties(config: Config, connections: Connections) -> list[Duty]:
    return [
        Duty("jobs", 0.5, Runner(KINDS, config, connections).round),
        Duty("pruning", 3600.0, lambda term: _prune(term.books, config.settings)),
    ]


def _prune(books: Books, settings: Settings) -> None:
    with books.write() as tx:
        events.prune(tx, settings.event_retention)
        jobs.prune(tx, settings.event_retention)
