"""The running replicas, each with digests of its settings."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import delete

from placement.config.digests import digests
from placement.config.settings import Settings
from placement.db.records import Records
from placement.db.tables.service import replicas
from placement.ledger.transactions import Ledger, ReadTransaction

INTERVAL = 10.0
"""Seconds between a replica's entries."""
GONE_AFTER = 3 * INTERVAL


@dataclass(frozen=True)
class Replica:
    name: str
    digests: Mapping[str, str]
    seen_at: float


REPLICAS = Records(replicas, Replica)


def announce(ledger: Ledger, settings: Settings) -> None:
    own = Replica(_name(settings), digests(settings), ledger.clock())
    with ledger.write() as tx:
        tx.connection.execute(delete(replicas).where(replicas.c.seen_at < tx.now - GONE_AFTER))
        REPLICAS.save(tx.connection, own)


def differing(tx: ReadTransaction, settings: Settings) -> dict[str, list[str]]:
    """Find the other replicas whose settings differ from these, each with the keys that do."""
    running = (
        each for each in REPLICAS.all(tx.connection) if abs(tx.now - each.seen_at) <= GONE_AFTER
    )
    others = [each for each in running if each.name != _name(settings)]
    own = digests(settings).items() if others else {}.items()
    return {
        each.name: keys
        for each in others
        if (keys := sorted({key for key, _ in own ^ each.digests.items()}))
    }


def _name(settings: Settings) -> str:
    return f"{socket.gethostname()} ({settings.bind})"
