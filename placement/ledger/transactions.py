"""The way into the ledger: current state for readers, one transaction at a time for writers."""

import copy
import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy import Connection, bindparam, delete, insert, update

from placement.db import schema
from placement.db.database import Database, Record
from placement.db.group_commit import GroupCommit
from placement.db.statement import Statement, flush, release, roll_back_to, savepoint
from placement.db.tables.ledger import providers, revision
from placement.ledger.provider_rows import all_columns, usage_columns
from placement.ledger.replica import Replica, State, read_vocabulary
from placement.ledger.vocabulary import Vocabulary
from placement.scheduler.model import Provider
from placement.scheduler.snapshot import Snapshot
from placement.units import Clock

_is_head = revision.c.id == 1
_SET_HEAD = Statement(update(revision).where(_is_head))
# One locked row, not a sequence: those commit out of order.
_RAISE_REVISION = Statement(
    update(revision)
    .where(_is_head)
    .values(number=revision.c.number + 1)
    .returning(*revision.c, schema.FORMAT)
)
_INSERT_PROVIDER = Statement(insert(providers))
_UPDATE_PROVIDER = Statement(update(providers).where(providers.c.uuid == bindparam("key")))


class ReadTransaction:
    """One consistent view: the tables through `connection`, the providers in memory."""

    def __init__(self, connection: Connection, state: State, now: float) -> None:
        self.connection, self.state, self.now = connection, state, now

    @property
    def snapshot(self) -> Snapshot:
        return self.state.snapshot

    @property
    def vocabulary(self) -> Vocabulary:
        return self.state.vocabulary

    @property
    def revision(self) -> int:
        return self.state.revision

    def seeing(self, snapshot: Snapshot) -> "ReadTransaction":
        """The same tables, with a planner's snapshot in place of the real one."""
        return ReadTransaction(self.connection, replace(self.state, snapshot=snapshot), self.now)


class Transaction(ReadTransaction):
    """The only writer anywhere, until it ends. Its snapshot shows its own writes."""

    def __init__(self, connection: Connection, state: State, now: float) -> None:
        super().__init__(connection, state, now)
        self._stamp = secrets.randbits(61)
        self.positions = itertools.count()
        """With `revision`, numbers things in the order of their commits."""

    def put(self, provider: Provider) -> Provider:
        """Store a provider as given. The rules are in `ledger.providers` and `.allocations`."""
        provider = replace(provider, stamp=self._stamp, updated_at=self.now)
        before = self.snapshot.providers.get(provider.uuid)
        alike = before and (before.shape(), before.labels) == (provider.shape(), provider.labels)
        columns = usage_columns(provider) if alike else all_columns(provider)
        columns["revision"] = self.revision
        if alike:
            _UPDATE_PROVIDER.defer(self.connection, columns | {"key": provider.uuid}, provider.uuid)
        elif before:
            _UPDATE_PROVIDER.run(self.connection, columns | {"key": provider.uuid})
        else:
            _INSERT_PROVIDER.run(self.connection, columns | {"uuid": provider.uuid})
        self.state = self.state.updated(self.revision, [provider])
        return provider

    def remove(self, uuid: str) -> None:
        self.connection.execute(delete(providers).where(providers.c.uuid == uuid))
        self.state = self.state.updated(self.revision, (), [uuid])

    def reread_vocabulary(self) -> None:
        self.state = replace(self.state, vocabulary=read_vocabulary(self.connection, self._stamp))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Enclose a part that is undone alone if it raises."""
        before, kept = self.state, False
        savepoint(self.connection, "part")
        try:
            yield
            flush(self.connection)
            kept = True
        finally:
            if not self.connection.invalidated:
                if not kept:
                    self.state = before
                    roll_back_to(self.connection, "part")
                release(self.connection, "part")


@dataclass
class _Head:
    """A write transaction that holds the revision row, and what has been written in it so far."""

    connection: Connection
    state: State


class Ledger:
    def __init__(self, database: Database, clock: Clock = time.time) -> None:
        self.database, self.clock = database, clock
        self._replica = Replica(database)
        self._writers = GroupCommit(self._commit)
        self._fences: tuple[Callable[[Transaction], None], ...] = ()

    def fenced(self, check: Callable[[Transaction], None]) -> "Ledger":
        """The same ledger, for background work. Its every write must first pass `check` too."""
        ledger = copy.copy(self)
        ledger._fences = (*self._fences, check)
        return ledger

    def current(self, head: Record | None = None) -> State:
        """The providers and vocabulary, with every write that was acknowledged before now.

        With `head`, before those checksums were read. If they match, that spares a query.
        """
        known = self._replica.state
        return known if head and known.matches(head) else self._replica.current()

    @contextmanager
    def read(self) -> Iterator[ReadTransaction]:
        with self.database.read() as connection:
            state = self._replica.state = self._replica.seen_by(connection)
            yield ReadTransaction(connection, state, self.clock())

    @contextmanager
    def write(self, *, is_long: bool = False) -> Iterator[Transaction]:
        """One revision, which is durable on leaving, or after an exception is undone.

        Writers share commits. With `is_long`, those before this one do not wait for it.
        """
        with self._writers.member(is_long=is_long or bool(self._fences)) as head:
            yield from self._revise(head)

    @contextmanager
    def write_within(self, connection: Connection) -> Iterator[Transaction]:
        """One revision, in a database transaction that the caller began and will end."""
        [row] = _RAISE_REVISION.rows(connection)
        with self._locked(connection, row) as head:
            yield from self._revise(head)

    def _revise(self, head: _Head) -> Iterator[Transaction]:
        state = replace(head.state, revision=head.state.revision + 1)
        tx = Transaction(head.connection, state, self.clock())
        for check in self._fences:
            check(tx)
        yield tx
        head.state = tx.state

    @contextmanager
    def _commit(self, timeout: float) -> Iterator[_Head]:
        with (
            self.database.write_after(_RAISE_REVISION, timeout) as (connection, [row]),
            self._locked(connection, row) as head,
        ):
            yield head
        self._replica.state = head.state

    @contextmanager
    def _locked(self, connection: Connection, row: Record) -> Iterator[_Head]:
        schema.check_current(row.format)
        state = self._replica.state
        if not state.matches(row):
            state = replace(self._replica.seen_by(connection), revision=row.number - 1)
            self._replica.state = state
        head = _Head(connection, replace(state, revision=row.number - 1))
        yield head
        state = head.state
        if state.revision != row.number or not state.matches(row):
            sums = {"checksum": state.checksum, "vocabulary_stamp": state.vocabulary.stamp}
            _SET_HEAD.defer(connection, sums | {"number": state.revision})
