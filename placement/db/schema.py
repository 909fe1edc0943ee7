"""Brings a database to this release's format, or refuses it untouched."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, column, exc, inspect, select, table

from placement.db.backend import DatabaseMigrated
from placement.db.database import Database
from placement.db.tables import metadata
from placement.errors import SetupError, Unavailable, listing

VERSION_TABLE = "schema_version"
FORMAT = select(table(VERSION_TABLE, column("version_num"))).scalar_subquery().label("format")


def open_database(url: str) -> Database:
    """Connect, and set up or upgrade the tables. Any number of processes may do so at once."""
    database = Database(url)
    with changing_schema(database) as connection:
        upgrade(connection, str(database))
    return database


@contextmanager
def changing_schema(database: Database) -> Iterator[Connection]:
    with explained_failures(database):
        database.backend.prepare_storage()
        with database.write() as connection:
            database.backend.lock_schema(connection)
            yield connection


@contextmanager
def explained_failures(database: Database) -> Iterator[None]:
    """Turn a broken database's errors into a sentence, for commands. Close it afterwards."""
    try:
        yield
    except Unavailable as error:
        raise SetupError(f"Cannot use {database}. {error.detail}") from None
    except exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]  # The rest quotes our SQL.
        remedy = " Make this user the database's owner." if "permission denied" in cause else ""
        raise SetupError(f"Cannot use {database}: {cause}.{remedy}") from None
    finally:
        database.close()


def stored_version(connection: Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def find_version(database: Database) -> str | None:
    """Return the database's format, or None if it holds no ledger.

    Asking creates no SQLite file.
    """
    if not database.backend.exists():
        return None
    with explained_failures(database), database.connection() as connection:
        return stored_version(connection)


@cache
def known_versions() -> list[str]:
    """List the database formats, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def check_known(version: str, name: str) -> None:
    known = known_versions()
    if version not in known:
        raise SetupError(
            f"{name} is in format {version}, from a newer release; this one reads up to "
            f"{known[0]}. It was left untouched. Upgrade pve-placement."
        )


def check_not_migrated(connection: Connection) -> None:
    """Raise `DatabaseMigrated` unless the database is still in this release's format."""
    check_current(connection.execute(select(FORMAT)).scalar_one())


def check_current(version: str) -> None:
    if version != (own := known_versions()[0]):
        raise DatabaseMigrated(version, own)


def upgrade(connection: Connection, name: str, to: str = "head") -> None:
    if version := stored_version(connection):
        check_known(version, name)
    elif taken := set(inspect(connection).get_table_names()) & set(metadata.tables):
        raise SetupError(
            f"{name} holds another program's tables ({listing(taken)}). Use an empty database."
        )
    if (version, to) != (known_versions()[0], "head"):
        if version and connection.dialect.name == "postgresql":
            # Writers wait here before they take a snapshot, so they see the new format and stop.
            connection.exec_driver_sql("LOCK TABLE revision")
        command.upgrade(_config(connection), to)


def _config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    return config
