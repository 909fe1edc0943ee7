"""Brings a database to this release's format, or refuses it untouched."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, inspect

from placement.db.database import Database
from placement.db.tables import metadata
from placement.errors import SetupError, Unavailable, listing

VERSION_TABLE = "schema_version"


def open_database(url: str) -> Database:
    """Connect, and set up or upgrade the tables. Any number of processes may do so at once."""
    database = Database(url)
    try:
        database.backend.prepare_storage()
        with database.write() as connection:
            database.backend.lock_schema(connection)
            _upgrade(connection, str(database))
    except Unavailable as error:
        raise SetupError(f"Cannot open {database}. {error.detail}") from None
    except exc.DBAPIError as error:
        raise SetupError(f"Cannot open {database}: {' '.join(str(error.orig).split())}") from None
    finally:
        database.close()
    return database


def stored_version(connection: Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def _upgrade(connection: Connection, name: str) -> None:
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    folder = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    version = stored_version(connection)
    if version is None:
        if taken := set(inspect(connection).get_table_names()) & set(metadata.tables):
            raise SetupError(
                f"{name} holds another program's tables ({listing(taken)}). Use an empty database."
            )
    elif version not in known:
        raise SetupError(
            f"{name} is in format {version}, from a newer release; this one reads up to "
            f"{known[0]}. It was left untouched. Upgrade pve-placement."
        )
    if version != known[0]:
        command.upgrade(config, "head")
