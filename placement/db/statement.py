"""Statements that run on every request: compiled once, then sent straight to the driver.

`Connection.execute` spends longer on a small statement than the database does. Use it for all
that is rare, or whose shape varies.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Boolean, Connection, Dialect, Table, bindparam, exc, insert
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from placement.db.tables.base import Document

Values = Mapping[str, Any]
_ROWS_IN_ONE_INSERT = 16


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

    def _read(self, row: Sequence[Any]) -> list[Any]:
        cells = list(row)
        for index, reader in self._readers:
            if cells[index] is not None:
                cells[index] = reader(cells[index])
        return cells

    def _send(self, connection: Connection, values: Values, result: Callable[[Any], Any]) -> Any:
        key = (connection.dialect.name, *values)
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = _Compiled(self._clause, connection.dialect, values)
        try:
            # A cursor that is kept for one statement keeps that statement's type adapters too.
            cursor = connection.info.get(compiled)
            if cursor is None:
                cursor = connection.info[compiled] = connection.connection.cursor()
            cursor.execute(compiled.sql, compiled.parameters(values))
            return result(cursor)
        except connection.dialect.loaded_dbapi.Error as error:
            raise _translated(connection, compiled.sql, error) from error


def insert_rows(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert whole rows, several to a statement."""
    for start in range(0, len(rows), _ROWS_IN_ONE_INSERT):
        some = rows[start : start + _ROWS_IN_ONE_INSERT]
        values = {
            f"{name}__{n}": value for n, row in enumerate(some) for name, value in row.items()
        }
        _inserting(table, len(some)).run(connection, values)


@cache
def _inserting(table: Table, count: int) -> Statement:
    rows = [
        {column.name: bindparam(f"{column.name}__{n}", type_=column.type) for column in table.c}
        for n in range(count)
    ]
    return Statement(insert(table).values(rows))


class _Compiled:
    def __init__(self, clause: ClauseElement, dialect: Dialect, values: Values) -> None:
        compiled = clause.compile(dialect=dialect, column_keys=list(values))
        assert isinstance(compiled, SQLCompiler)
        self.sql, self._order = compiled.string, compiled.positiontup
        binds = {name: compiled.binds[name] for name in compiled.params}
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._documents = [name for name, bind in binds.items() if isinstance(bind.type, Document)]

    def parameters(self, values: Values) -> Any:
        named = {**self._constants, **values}
        for name in self._documents:
            named[name] = Document.encode(named[name])
        return named if self._order is None else [named[name] for name in self._order]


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
