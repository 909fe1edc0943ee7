"""Backing up, restoring, and moving to another database."""

import time

from sqlalchemy import Connection, update

from placement.claims import pausing
from placement.db import dumps, schema
from placement.db.database import Database
from placement.db.dumps import Dump
from placement.db.tables.service import leader
from placement.errors import SetupError
from placement.ledger.books import Books
from placement.lifecycle import restoring

RESTORED = "The database was restored from a backup."


def stored_format(database: Database) -> str:
    """The format of a database that must exist already, and that this release can read."""
    version = schema.find_version(database)
    if version is None:
        raise SetupError(
            f"{database} holds no books. Name the right one with --config or --database."
        )
    schema.check_known(version, str(database))
    return version


def back_up(database: Database) -> Dump:
    """One consistent moment. The service goes on meanwhile, and the format is left as it is."""
    with schema.explained_failures(database):
        version = stored_format(database)
        with database.read() as connection:
            return dumps.take(connection, version)


def restore(database: Database, dump: Dump, *, replace: bool) -> None:
    """The books are out of date from here on, so nothing may act on them until they are checked."""
    with schema.changing_schema(database) as connection:
        if not replace and schema.stored_version(connection):
            raise SetupError(f"{database} holds books already. Add --replace to overwrite them.")
        _load(connection, dump, database)
        with Books(database).write_within(connection) as tx:
            pausing.pause(tx, RESTORED)
            restoring.distrust(tx, RESTORED)
            restoring.call_off(tx)


def move(source: Database, target: Database) -> Dump:
    """An exact copy. With the service stopped nothing is lost, so nothing need be paused."""
    dump = back_up(source)
    if any(lease["expires_at"] > time.time() for lease in dump.tables[leader.name]):
        raise SetupError(
            f"A service is using {source}, or was a few seconds ago. Stop it first, "
            "or its later writes would be lost."
        )
    with schema.changing_schema(target) as connection:
        if schema.stored_version(connection):
            raise SetupError(f"{target} holds books already. Move into an empty database.")
        _load(connection, dump, target)
    return dump


def _load(connection: Connection, dump: Dump, database: Database) -> None:
    dumps.load(connection, dump, str(database))
    # Whoever leads now decided on other books, and must be deposed.
    connection.execute(update(leader).values(holder=None, expires_at=0.0))
