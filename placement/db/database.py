"""Connections and transactions, alike on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from sqlalchemy import Connection, QueuePool, Row, exc, make_url, text

from placement.db import statement
from placement.db.backend import (
    OUTAGES,
    POOL_SIZE,
    WRITER_TIMEOUT,
    Backend,
    DatabaseBusy,
    DatabaseUnavailable,
)
from placement.db.postgresql import PostgreSQL
from placement.db.sqlite import SQLite
from placement.db.statement import Statement, Values
from placement.errors import SetupError

Record = Row[*tuple[Any, ...]]
_Opened = tuple[Connection, list[Any]]

_COMMIT = Statement(text("COMMIT"))
_MOST_READY = 3


class Database:
    """The driver runs in autocommit, so a lone statement costs one round trip.

    Transactions are therefore begun and ended by hand, in `read` and `write`.
    """

    def __init__(self, url: str) -> None:
        self.backend = _backend(url)
        self._writer = threading.Lock()
        self._ready: list[Connection] = []
        """Kept out of the pool, since taking one from it costs as much as a small query."""

    def __str__(self) -> str:
        return self.backend.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        """Drop pooled connections, as before a fork. The object stays usable."""
        with suppress(IndexError):
            while True:
                self._ready.pop().close()
        self.backend.engine.dispose()

    def fetch(self, query: Statement, values: Values | None = None) -> list[Any]:
        """Run one query on its own: the cheapest consistent read."""
        with self.connection() as connection:
            try:
                return query.rows(connection, values)
            except exc.DBAPIError as error:
                _reconnect_or_raise(connection, error)
                return query.rows(connection, values)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a transaction for several queries that all see one committed state."""
        with self._transaction(None, writes=False) as (connection, _):
            yield connection

    @contextmanager
    def write(self, timeout: float = WRITER_TIMEOUT) -> Iterator[Connection]:
        """Open a durable transaction. It may be ended by another thread than began it."""
        with self.write_after(None, timeout) as (connection, _):
            yield connection

    @contextmanager
    def write_after(self, first: Statement | None, timeout: float) -> Iterator[_Opened]:
        """As `write`, and run a first statement in the same round trip. Gives its rows too."""
        deadline = time.monotonic() + timeout
        if not self._writer.acquire(timeout=max(0, timeout)):
            raise DatabaseBusy
        try:
            turn = self.backend.writer_turn(deadline - time.monotonic())
            with turn, self._transaction(first, writes=True) as opened:
                yield opened
        finally:
            self._writer.release()

    @contextmanager
    def _transaction(self, first: Statement | None, *, writes: bool) -> Iterator[_Opened]:
        commands = self.backend.begin_write if writes else self.backend.begin_read
        defers = writes and self.backend.defers_writes

        def begin() -> list[Any]:
            statement.begin(connection, commands, writes=writes, defers=defers)
            if first:
                return first.rows(connection)
            statement.flush(connection)
            return []

        with self.connection() as connection:
            try:
                try:
                    rows = begin()
                except exc.DBAPIError as error:
                    _reconnect_or_raise(connection, error)
                    rows = begin()
                yield connection, rows
                _COMMIT.run(connection)
                statement.end(connection)
            except BaseException:
                _roll_back(connection)
                raise

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Open a connection in no transaction. Unlike `read`, it works before there are tables."""
        try:
            try:
                connection = self._ready.pop()
            except IndexError:
                connection = self.backend.engine.connect()
            try:
                yield connection
            finally:
                self._put_back(connection)
        except OUTAGES as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise DatabaseUnavailable(f"The database is unavailable: {cause}") from error

    def _put_back(self, connection: Connection) -> None:
        # `in_transaction` is true once SQLAlchemy itself has run anything on it.
        is_clean = not (connection.in_transaction() or connection.invalidated)
        # Those who wait for the pool would not notice one that is kept here.
        is_calm = cast(QueuePool, self.backend.engine.pool).checkedout() <= POOL_SIZE
        if is_clean and is_calm and len(self._ready) < _MOST_READY:
            self._ready.append(connection)
        else:
            connection.close()


def _reconnect_or_raise(connection: Connection, error: exc.DBAPIError) -> None:
    """Reconnect if the connection was lost, or else raise the error.

    A pooled connection dies with a server restart. Its first statement is safe to repeat.
    """
    if not error.connection_invalidated:
        raise error
    connection.rollback()


def _roll_back(connection: Connection) -> None:
    if connection.invalidated:
        return
    statement.end(connection)
    try:
        connection.exec_driver_sql("ROLLBACK")
    except exc.DBAPIError:
        # Its state is unknown, so it must not serve another request.
        with suppress(exc.SQLAlchemyError):
            connection.invalidate()


def _backend(typed: str) -> Backend:
    examples = "Use sqlite:////path/to/placement.db or postgresql://user:password@host/name."
    try:
        url = make_url(typed.strip())
    except (exc.ArgumentError, ValueError):
        raise SetupError(f"The database setting is not a URL. {examples}") from None
    name = url.get_backend_name().lower()
    if name == "sqlite":
        return SQLite(url)
    if name in ("postgresql", "postgres"):
        if "@" in f"{url.host}{url.database}":  # Errors would show the rest of the password.
            raise SetupError("The database's password has an @ in it. Write it as %40.")
        return PostgreSQL(url)
    raise SetupError(f"The database cannot be {name}. {examples}")
