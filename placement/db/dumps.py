"""A whole database as one portable stream of rows, whatever its kind and format version.

Tables are read by reflection, not from `tables`, so a dump of an older format loads into that
format and is then upgraded by the ordinary migrations.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, MetaData, Table, delete, exc, insert, select

from placement.db import schema
from placement.db.database import Database
from placement.db.tables import metadata
from placement.db.tables.ledger import revision
from placement.errors import SetupError

ROWS_AT_ONCE = 1000

Rows = list[dict[str, Any]]
Batch = tuple[str, Rows]
"""A table's name, and some of its rows."""


@dataclass(frozen=True)
class Dump:
    version: str
    batches: Iterable[Batch]
    """Can be read once. Parents come first, and even an empty table has a batch."""


@contextmanager
def take(database: Database) -> Iterator[Dump]:
    """Read every row as of one moment. The batches can be read until the block ends."""
    with schema.explained_failures(database), database.read() as connection:
        database.backend.allow_idling(connection)
        version = str(schema.stored_version(connection))
        with closing(_batches(database, connection)) as batches:
            yield Dump(version, batches)


def _batches(database: Database, connection: Connection) -> Generator[Batch, None, None]:
    # Explained here, or a move would blame its target for a failure of its source.
    with schema.explained_failures(database):
        for name, table in stored_tables(connection).items():
            yield name, []
            columns = [str(column.name) for column in table.c]
            query = select(table).order_by(*table.primary_key)
            with connection.execute(query.execution_options(yield_per=ROWS_AT_ONCE)) as found:
                for rows in found.partitions(ROWS_AT_ONCE):
                    yield name, [dict(zip(columns, row, strict=True)) for row in rows]


def lock_out(connection: Connection) -> None:
    """Wait for readers and writers, and keep them out. `load` must follow before a commit."""
    # They all lock `revision` first, so with that gone none can deadlock with us.
    revision.drop(connection, checkfirst=True)


def load(connection: Connection, dump: Dump, name: str) -> Counter[str]:
    """Replace all that the database holds, within the connection's transaction.

    Returns the number of rows in each table.
    """
    if version := schema.stored_version(connection):
        schema.check_known(version, name)
        lock_out(connection)
        for table in reversed(stored_tables(connection).values()):
            table.drop(connection)
        Table(schema.VERSION_TABLE, MetaData()).drop(connection)
    schema.upgrade(connection, name, to=dump.version)
    tables, counts = stored_tables(connection), Counter[str]()
    for table in tables.values():
        connection.execute(delete(table))  # Migrations seed a few rows.
    for table_name, rows in dump.batches:
        counts[table_name] += len(rows)
        if rows and table_name in tables:
            _insert(connection, tables[table_name], rows)
    if different := tables.keys() ^ counts.keys():
        raise _mismatch(*different)
    schema.upgrade(connection, name)
    return counts


def _insert(connection: Connection, table: Table, rows: Rows) -> None:
    columns = set(table.c.keys())
    if any(row.keys() != columns for row in rows):
        raise _mismatch(table.name)
    try:
        connection.execute(insert(table), rows)
    except exc.DBAPIError:
        raise
    except exc.StatementError:  # A value of the wrong type, which never reached the database.
        raise _mismatch(table.name) from None


def _mismatch(*tables: str) -> SetupError:
    return SetupError(f"The backup does not match its format in: {', '.join(sorted(tables))}.")


def stored_tables(connection: Connection) -> dict[str, Table]:
    """List our tables, parents first.

    Other programs' may share the database, and are left alone.
    """
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name in metadata.tables)
    return {str(table.name): table for table in found.sorted_tables}
