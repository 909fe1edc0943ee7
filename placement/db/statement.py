"""Statements that run on every request: compiled once, then sent straight to the driver.

`Connection.execute` spends longer on a small statement than the database does. Use it for all
that is rare, or whose shape varies.
"""

import re
from collections import namedtuple
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Boolean, Connection, Dialect, Table, bindparam, exc, insert
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from placement.db.tables.base import Document

Values = Mapping[str, Any]
_ROWS_IN_ONE_INSERT = 16
_MOST_DEFERRED = 12
_MOST_CURSORS = 200
NEW_CURSOR = "new cursor"
"""In a connection's `info`: makes a cursor that takes numbered or positional parameters."""
DEFERRED = "deferred"
"""In a connection's `info`: the writes that it has yet to send. Without it, none are put off."""
REMEMBERED = "remembered"
"""Likewise: what this transaction has read and need not read again."""


class Statement:
    """As with `execute`, an INSERT or UPDATE sets the columns that its values name."""

    def __init__(self, clause: ClauseElement) -> None:
        self._clause = clause
        self._compiled: dict[tuple[str, ...], _Compiled] = {}
        columns = list(getattr(clause, "exported_columns", ()))
        self._row: Any = namedtuple("Row", [each.name for each in columns])  # type: ignore[misc]
        self._readers = [(i, r) for i, each in enumerate(columns) if (r := _reader(each.type))]

    def rows(self, connection: Connection, values: Values | None = None) -> list[Any]:
        """Run the query, and return its rows as named tuples."""
        found = self._send(connection, values or {}, lambda cursor: cursor.fetchall())
        return [self._row._make(self._read(row) if self._readers else row) for row in found]

    def run(self, connection: Connection, values: Values | None = None) -> int:
        """Run the statement, and return how many rows it changed."""
        return int(self._send(connection, values or {}, lambda cursor: cursor.rowcount))

    def defer(self, connection: Connection, values: Values, row: Hashable = None) -> None:
        """Run a write by the next other statement, in one round trip with those beside it.

        They do not see each other's rows, so this is for an insert, or a change of the one `row`.
        """
        waiting = connection.info.get(DEFERRED)
        if waiting is None:
            self.run(connection, values)
            return
        key = (self, row) if row else object()
        if key in waiting or len(waiting) == _MOST_DEFERRED:
            flush(connection)
        compiled = self._compiled_for(connection, values)
        waiting[key] = compiled, compiled.parameters(values)

    def _read(self, row: Sequence[Any]) -> list[Any]:
        cells = list(row)
        for index, reader in self._readers:
            if cells[index] is not None:
                cells[index] = reader(cells[index])
        return cells

    def _send(self, connection: Connection, values: Values, result: Callable[[Any], Any]) -> Any:
        flush(connection)
        compiled = self._compiled_for(connection, values)
        return _execute(connection, compiled.sql, compiled.parameters(values), result)

    def _compiled_for(self, connection: Connection, values: Values) -> "_Compiled":
        key = (connection.dialect.name, *values)
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = _Compiled(self._clause, connection.dialect, values)
        return compiled


def flush(connection: Connection) -> None:
    """Send the deferred writes."""
    if waiting := connection.info.get(DEFERRED):
        writes = list(waiting.values())
        waiting.clear()
        sql = _as_one(tuple(compiled for compiled, _ in writes))
        _execute(connection, sql, [value for _, own in writes for value in own], lambda _: None)


def discard(connection: Connection) -> None:
    """Drop the deferred writes and what was read, before a rollback to a savepoint."""
    connection.info.get(DEFERRED, {}).clear()
    connection.info.get(REMEMBERED, {}).clear()


def before_other_statement(connection: Connection) -> None:
    """Prepare for one that SQLAlchemy sends, which may read or change anything."""
    if DEFERRED in connection.info:
        flush(connection)
        discard(connection)


@lru_cache(maxsize=256)
def _as_one(writes: tuple["_Compiled", ...]) -> str:
    parts, taken = [], 0
    for index, each in enumerate(writes):
        pieces = re.split(r"(?<=\$)(\d+)", each.sql)
        pieces[1::2] = [str(int(number) + taken) for number in pieces[1::2]]
        parts.append(f"w{index} AS ({''.join(pieces)})")
        taken += len(each.order)
    return f"WITH {', '.join(parts)} SELECT"


def _execute(connection: Connection, sql: str, values: Any, result: Callable[[Any], Any]) -> Any:
    try:
        # A cursor that is kept for one statement keeps that statement's type adapters too.
        cursors = connection.info.setdefault("cursors", {})
        if sql not in cursors:
            if len(cursors) == _MOST_CURSORS:
                cursors.clear()
            cursors[sql] = connection.info[NEW_CURSOR]()
        cursors[sql].execute(sql, values)
        return result(cursors[sql])
    except connection.dialect.loaded_dbapi.Error as error:
        raise _translated(connection, sql, error) from error


def insert_rows(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert whole rows, several to a statement."""
    for start in range(0, len(rows), _ROWS_IN_ONE_INSERT):
        some = rows[start : start + _ROWS_IN_ONE_INSERT]
        values = {
            f"{name}__{n}": value for n, row in enumerate(some) for name, value in row.items()
        }
        _inserting(table, len(some)).defer(connection, values)


@cache
def _inserting(table: Table, count: int) -> Statement:
    rows = [
        {column.name: bindparam(f"{column.name}__{n}", type_=column.type) for column in table.c}
        for n in range(count)
    ]
    return Statement(insert(table).values(rows))


class _Compiled:
    def __init__(self, clause: ClauseElement, dialect: Dialect, values: Values) -> None:
        # With named parameters, psycopg would parse a long statement anew each time.
        dialect = dialect if dialect.positional else type(dialect)(paramstyle="numeric_dollar")  # type: ignore[call-arg]
        compiled = clause.compile(dialect=dialect, column_keys=list(values))
        assert isinstance(compiled, SQLCompiler)
        self.sql, self.order = compiled.string, compiled.positiontup or ()
        binds = {name: compiled.binds[name] for name in compiled.params}
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._documents = [name for name, bind in binds.items() if isinstance(bind.type, Document)]

    def parameters(self, values: Values) -> list[Any]:
        named = {**self._constants, **values}
        for name in self._documents:
            named[name] = Document.encode(named[name])
        return [named[name] for name in self.order]


def _reader(column_type: object) -> Callable[[Any], Any] | None:
    if isinstance(column_type, Document):
        return Document.decode
    return bool if isinstance(column_type, Boolean) else None


def _translated(connection: Connection, sql: str, error: Exception) -> exc.StatementError:
    """Return the exception that `execute` would have raised, with the same effect on the pool."""
    dialect = connection.dialect
    lost = dialect.is_disconnect(error, connection.connection, None)  # type: ignore[arg-type]
    if lost:
        connection.invalidate()
        connection.engine.dispose()  # The other pooled connections have died with it.
    return exc.DBAPIError.instance(
        sql, None, error, dialect.loaded_dbapi.Error, connection_invalidated=lost, dialect=dialect
    )
