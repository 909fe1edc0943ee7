"""A worker's copy of the providers, caught up with the database on every use.

Each revision draws a random stamp and puts it on the providers that it writes. The revision row
holds the sum of all providers' stamps. A copy whose own sum differs has missed something that no
changed row tells of: a deletion, or a database restored from a backup.
"""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection, bindparam, select

from placement.db.database import Database, Record
from placement.db.statement import Statement
from placement.db.tables.ledger import custom_names, providers, revision
from placement.ledger.provider_rows import from_row
from placement.ledger.vocabulary import Kind, Vocabulary
from placement.scheduler.model import Provider
from placement.scheduler.snapshot import Snapshot

CHECKSUM_MODULUS = 2**62

# The upper bound is no filter: it tells the planner that few rows match, so it takes the index.
_is_newer = providers.c.revision.between(bindparam("first"), CHECKSUM_MODULUS)
_CHANGES = Statement(
    select(revision.c.number, revision.c.checksum, revision.c.vocabulary_stamp, providers)
    .select_from(revision.outerjoin(providers, _is_newer))
    .where(revision.c.id == 1)
)


@dataclass(frozen=True)
class State:
    revision: int = -1
    checksum: int = 0
    snapshot: Snapshot = field(default_factory=Snapshot)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    def updated(
        self, revision: int, changed: Collection[Provider], removed: Collection[str] = ()
    ) -> "State":
        known = self.snapshot.providers
        outgoing = [known[u] for u in (*removed, *(p.uuid for p in changed)) if u in known]
        checksum = self.checksum + sum(p.stamp for p in changed) - sum(p.stamp for p in outgoing)
        snapshot = self.snapshot.updated(changed, removed)
        return State(revision, checksum % CHECKSUM_MODULUS, snapshot, self.vocabulary)

    def matches(self, head: Record) -> bool:
        return bool(
            self.checksum == head.checksum and self.vocabulary.stamp == head.vocabulary_stamp
        )


class Replica:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reloading = threading.Lock()
        self.state = State()
        """Only ever a committed state. Every use catches up first, so an older one does no harm."""

    def current(self) -> State:
        """The committed state, at the cost of one statement unless something rare happened."""
        known = self.state
        rows = self._database.fetch(_CHANGES, {"first": known.revision + 1})
        state = _apply(known, rows)
        if not state.matches(rows[0]):
            with self._reloading, self._database.read() as connection:
                state = self.seen_by(connection)
        if state is not known:
            self.state = state
        return state

    def seen_by(self, connection: Connection) -> State:
        """The state as an open transaction sees it."""
        known = self.state
        rows = _CHANGES.rows(connection, {"first": known.revision + 1})
        head, state = rows[0], _apply(known, rows)
        if state.checksum != head.checksum:
            present = set(connection.scalars(select(providers.c.uuid)))
            state = state.updated(state.revision, (), state.snapshot.providers.keys() - present)
        if state.checksum != head.checksum:
            everything = _CHANGES.rows(connection, {"first": 0})
            state = _apply(State(vocabulary=state.vocabulary), everything)
        if state.vocabulary.stamp != head.vocabulary_stamp:
            state = replace(state, vocabulary=read_vocabulary(connection, head.vocabulary_stamp))
        return state


def _apply(known: State, rows: Sequence[Record]) -> State:
    changed = [from_row(row) for row in rows if row.uuid is not None]
    if not changed and rows[0].number == known.revision:
        return known
    return known.updated(rows[0].number, changed)


def read_vocabulary(connection: Connection, stamp: int) -> Vocabulary:
    custom: dict[Kind, dict[str, float]] = {kind: {} for kind in Kind}
    in_order = select(custom_names).order_by(custom_names.c.created_at, custom_names.c.name)
    for row in connection.execute(in_order):
        custom[Kind(row.kind)][row.name] = row.created_at
    return Vocabulary(stamp, custom)
