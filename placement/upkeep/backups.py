"""Backing up, restoring, and moving to another database."""

import time
from collections import Counter
from pathlib import Path

from sqlalchemy import Connection, select, update

from placement.db import dump_files, dumps, schema
from placement.db.database import Database
from placement.db.dumps import Batch, Dump
from placement.db.tables.service import leader
from placement.errors import SetupError
from placement.ledger.transactions import Ledger
from placement.operations import restoring
from placement.store import pausing
from placement.upkeep import revocations

RESTORED = "The database was restored from a backup."


def stored_format(database: Database) -> str:
    """Return the format of a database that must exist already, and that this release can read."""
    version = schema.find_version(database)
    if version is None:
        raise SetupError(
            f"{database} holds no data. Name the right one with --config or --database."
        )
    schema.check_known(version, str(database))
    return version


def back_up(database: Database, path: Path) -> Counter[str]:
    """Write one consistent moment, and count each table's rows. The service goes on meanwhile."""
    stored_format(database)
    with dumps.take(database) as dump:
        return dump_files.save(Dump(dump.version, map(_without_passwords, dump.batches)), path)


def _without_passwords(batch: Batch) -> Batch:
    """Empty each `secrets` column. A restore calls off the builds that would need them."""
    name, rows = batch
    return name, [row | {"secrets": "{}"} if "secrets" in row else row for row in rows]


def restore(database: Database, path: Path, *, replace: bool) -> Counter[str]:
    """Load a backup, and count each table's rows.

    The ledger is out of date from here on, so nothing may act on it until it is checked.
    """
    with dump_files.read(path) as dump, schema.changing_schema(database) as connection:
        database.backend.allow_idling(connection)
        if version := schema.stored_version(connection):
            if not replace:
                raise SetupError(f"{database} holds data already. Add --replace to overwrite them.")
            schema.check_known(version, str(database))
            dumps.lock_out(connection)  # Or a token could be revoked after we have looked.
        before = revocations.read(connection) if version else revocations.Before()
        counts = _load(connection, dump, database)
        revocations.keep(connection, before, dump.version)
        with Ledger(database).write_within(connection) as tx:
            pausing.pause(tx, RESTORED)
            restoring.distrust(tx, RESTORED)
            restoring.call_off(tx)
    return counts


def move(source: Database, target: Database) -> Counter[str]:
    """Make an exact copy. With the service stopped nothing is lost, so nothing need be paused."""
    stored_format(source)
    with dumps.take(source) as dump:
        _check_unused(source)  # Only now, or a service could start between the check and the copy.
        with schema.changing_schema(target) as connection:
            target.backend.allow_idling(connection)
            if schema.stored_version(connection):
                raise SetupError(f"{target} holds data already. Move into an empty database.")
            return _load(connection, dump, target)


def _check_unused(database: Database) -> None:
    with database.connection() as connection:
        lease_end = connection.execute(select(leader.c.expires_at)).scalar_one()
    if lease_end > time.time():
        raise SetupError(
            f"A service is using {database}, or was a few seconds ago. Stop it first, "
            "or its later writes would be lost."
        )


def _load(connection: Connection, dump: Dump, database: Database) -> Counter[str]:
    counts = dumps.load(connection, dump, str(database))
    # Whoever leads now decided on another ledger, and must be deposed.
    connection.execute(update(leader).values(holder=None, expires_at=0.0))
    return counts
