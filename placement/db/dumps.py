"""A whole database as one portable value, whatever its kind and format version.

Tables are read by reflection, not from `tables`, so a dump of an older format loads into that
format and is then upgraded by the ordinary migrations.
"""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import Connection, MetaData, Table, delete, insert, select

from placement.db import schema
from placement.db.tables import metadata
from placement.errors import SetupError
from placement.files import write_private

_KIND = "pve-placement dump"
_ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Dump:
    version: str
    tables: dict[str, list[dict[str, Any]]]

    def save(self, path: Path) -> None:
        if path.is_file() and not _may_replace(path):
            raise SetupError(f"{path} exists, and is not a backup. Name another file.")
        document = {"kind": _KIND, "version": self.version, "tables": self.tables}
        write_private(path, gzip.compress(orjson.dumps(document), compresslevel=6))

    @classmethod
    def open(cls, path: Path) -> "Dump":
        """Reads it all, so that a damaged file is found before anything is changed."""
        try:
            raw = path.read_bytes()
            document = orjson.loads(gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw)
            if document["kind"] != _KIND:
                raise ValueError
            dump = cls(str(document["version"]), dict(document["tables"]))
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, LookupError, TypeError):
            raise SetupError(f"{path} is damaged, or was not made by `db backup`.") from None
        except OSError as error:
            raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
        schema.check_known(dump.version, str(path))
        return dump


def _may_replace(path: Path) -> bool:
    """Only an earlier backup or an empty file, so that a slip cannot cost the config or books."""
    start = orjson.dumps({"kind": _KIND})[:-1]
    try:
        with gzip.open(path) as file:
            return file.read(len(start)) in (start, b"")
    except (OSError, EOFError, zlib.error):
        return False


def take(connection: Connection, version: str) -> Dump:
    def rows(table: Table) -> list[dict[str, Any]]:
        names = [str(column.name) for column in table.c]
        found = connection.execute(select(table).order_by(*table.primary_key))
        return [dict(zip(names, row, strict=True)) for row in found]

    return Dump(version, {str(table.name): rows(table) for table in _our_tables(connection)})


def load(connection: Connection, dump: Dump, name: str) -> None:
    """Replace all that the database holds, within the connection's transaction."""
    if version := schema.stored_version(connection):
        schema.check_known(version, name)
        children_first = _our_tables(connection)[::-1]
        # Readers and writers lock `revision` first, so with that gone none can deadlock with us.
        for table in sorted(children_first, key=lambda each: each.name != "revision"):
            table.drop(connection)
        Table(schema.VERSION_TABLE, MetaData()).drop(connection)
    schema.upgrade(connection, name, to=dump.version)
    tables = _our_tables(connection)
    if missing := {table.name for table in tables} ^ dump.tables.keys():
        raise SetupError(f"The backup does not match its format in: {', '.join(sorted(missing))}.")
    for table in tables:
        connection.execute(delete(table))  # Migrations seed a few rows.
        rows = dump.tables[table.name]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            connection.execute(insert(table), rows[start : start + _ROWS_AT_ONCE])
    schema.upgrade(connection, name)


def _our_tables(connection: Connection) -> list[Table]:
    """Parents first. Other programs' tables may share the database, and are left alone."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name in metadata.tables)
    return found.sorted_tables
