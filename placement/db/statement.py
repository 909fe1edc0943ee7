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
Command = tuple[str, Sequence[Any]]
"""SQL, and its numbered or positional parameters."""
Sender = Callable[[Sequence[Command]], tuple[list[Any], int]]
"""Runs commands in order, and gives the last one's rows and how many it changed."""
_ROWS_IN_ONE_INSERT = 16
_MOST_DEFERRED = 12
SENDER = "sender"
"""In a connection's `info`: its `Sender`."""
_DEFERRED = "deferred"
"""The writes that it has yet to send. Without this key, none are put off."""
_AHEAD = "ahead"
"""What goes before those writes: the transaction's beginning, or a savepoint."""
_REMEMBERED = "remembered"


class Statement:
    """As with `execute`, an INSERT or UPDATE sets the columns that its values name.

    A value must have its column's type: 3.0 is no integer.
    """

    def __init__(self, clause: ClauseElement) -> None:
        self._clause = clause
        self._compiled: dict[tuple[str, ...], _Compiled] = {}
        columns = list(getattr(clause, "exported_columns", ()))
        self._row: Any = namedtuple("Row", [each.name for each in columns])  # type: ignore[misc]
        self._readers = [(i, r) for i, each in enumerate(columns) if (r := _reader(each.type))]

    def rows(self, connection: Connection, values: Values | None = None) -> list[Any]:
        """Run the query, and return its rows as named tuples."""
        found, _ = self._send(connection, values or {})
        return [self._row._make(self._read(row) if self._readers else row) for row in found]

    def run(self, connection: Connection, values: Values | None = None) -> int:
        """Run the statement, and return how many rows it changed."""
        return self._send(connection, values or {})[1]

    def defer(self, connection: Connection, values: Values, row: Hashable = None) -> None:
        """Run a write by the next other statement, in one round trip with those beside it.

        They do not see each other's rows, so this is for an insert, or a change of the one `row`.
        """
        waiting = connection.info.get(_DEFERRED)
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

    def _send(self, connection: Connection, values: Values) -> tuple[list[Any], int]:
        compiled = self._compiled_for(connection, values)
        return _execute(connection, (compiled.sql, compiled.parameters(values)))

    def _compiled_for(self, connection: Connection, values: Values) -> "_Compiled":
        key = (connection.dialect.name, *values)
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = _Compiled(self._clause, connection.dialect, values)
        return compiled


def begin(connection: Connection, commands: Sequence[str], *, writes: bool, defers: bool) -> None:
    """Begin a transaction with the next statement, or at `flush`.

    One that `writes` remembers nothing unless it `defers` too.
    """
    connection.info[_AHEAD] = [(sql, ()) for sql in commands]
    if defers:
        connection.info[_DEFERRED] = {}
    if defers or not writes:
        connection.info[_REMEMBERED] = {}


def end(connection: Connection) -> None:
    """Forget all that was kept for the transaction."""
    for key in (_DEFERRED, _AHEAD, _REMEMBERED):
        connection.info.pop(key, None)


def savepoint(connection: Connection, name: str) -> None:
    """Set a savepoint. Where writes are deferred, it goes with the next statement."""
    flush(connection)  # If an earlier write fails, that is no failure of what follows.
    connection.info[_AHEAD] = [(f"SAVEPOINT {name}", ())]
    if _DEFERRED not in connection.info:
        flush(connection)


def release(connection: Connection, name: str) -> None:
    _execute(connection, (f"RELEASE SAVEPOINT {name}", ()))


def roll_back_to(connection: Connection, name: str) -> None:
    """Undo all since the savepoint, and forget what was read."""
    connection.info.get(_DEFERRED, {}).clear()
    connection.info.get(_REMEMBERED, {}).clear()
    _execute(connection, (f"ROLLBACK TO SAVEPOINT {name}", ()))


def remembered(connection: Connection, *, despite_writes: bool = True) -> dict[Hashable, Any]:
    """Return what this transaction has read and need not read again.

    A `Statement` that changes any of it must correct it. If that is too hard, turn
    `despite_writes` off, and only a read transaction keeps it.
    """
    info = connection.info
    return info.get(_REMEMBERED, {}) if despite_writes or _DEFERRED not in info else {}


def flush(connection: Connection) -> None:
    """Send the deferred writes."""
    if pending := _take_pending(connection):
        _execute(connection, *pending)


def before_other_statement(connection: Connection) -> None:
    """Prepare for one that SQLAlchemy sends, which may read or change anything."""
    if _DEFERRED in connection.info:
        flush(connection)
        connection.info[_REMEMBERED].clear()


def _take_pending(connection: Connection) -> list[Command]:
    info = connection.info
    pending: list[Command] = info.pop(_AHEAD, [])
    if waiting := info.get(_DEFERRED):
        sql = _as_one(tuple(compiled for compiled, _ in waiting.values()))
        pending.append((sql, [value for _, own in waiting.values() for value in own]))
        waiting.clear()
    return pending


@lru_cache(maxsize=256)
def _as_one(writes: tuple["_Compiled", ...]) -> str:
    parts, taken = [], 0
    for index, each in enumerate(writes):
        pieces = re.split(r"(?<=\$)(\d+)", each.sql)
        pieces[1::2] = [str(int(number) + taken) for number in pieces[1::2]]
        parts.append(f"w{index} AS ({''.join(pieces)})")
        taken += len(each.order)
    return f"WITH {', '.join(parts)} SELECT"


def _execute(connection: Connection, *commands: Command) -> tuple[list[Any], int]:
    send: Sender = connection.info[SENDER]
    together = [*_take_pending(connection), *commands]
    try:
        return send(together)
    except connection.dialect.loaded_dbapi.Error as error:
        raise _translated(connection, "; ".join(sql for sql, _ in together), error) from error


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
