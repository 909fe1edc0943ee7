"""`db`: backups, restores, checks and moves."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from placement.cli.local import config_option, database_option, load_config
from placement.errors import SetupError
from placement.logs import printable

if TYPE_CHECKING:
    from placement.db.database import Database
    from placement.db.dumps import Dump


@click.group()
def db() -> None:
    """Back up, restore, check or move the database."""


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@database_option
def backup(file: Path, config: Path | None, database: str | None) -> None:
    """Write a backup to FILE. The service may be running."""
    from placement.upkeep import backups

    source = _database(config, database)
    if source.backend.url.database == str(file.resolve()):
        raise SetupError(f"{file} is the database itself. Name another file.")
    dump = backups.back_up(source)
    dump.save(file)
    click.echo(printable(f"Backed up {_contents(dump)} from {source} to {file}."))


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite the books that the database holds.")
@config_option
@database_option
def restore(file: Path, replace: bool, config: Path | None, database: str | None) -> None:
    """Restore the backup in FILE, into SQLite or PostgreSQL."""
    from placement.db.dumps import Dump
    from placement.upkeep import backups

    dump = Dump.open(file)
    backups.restore(_database(config, database), dump, replace=replace)
    click.echo(
        f"Restored {_contents(dump)}. Claims wait for one healthy sync. Expiry, preemption and "
        "jobs are paused until you run `pve-placement jobs resume`."
    )


@db.command()
@config_option
@database_option
def check(config: Path | None, database: str | None) -> None:
    """Check that the books agree with themselves. The exit status is 1 if they do not."""
    from placement.db import schema
    from placement.ledger.books import Books
    from placement.upkeep import audit, backups

    checked = _database(config, database)
    with schema.explained_failures(checked):
        if backups.stored_format(checked) != schema.known_versions()[0]:
            raise SetupError(f"{checked} is in an older format. Start the service to upgrade it.")
        books = Books(checked)
        faults, notes = audit.faults(books), audit.excesses(books)
    for line in (*(f"Fault: {each}" for each in faults), *(f"Note: {each}" for each in notes)):
        click.echo(printable(line))
    if faults:
        raise SystemExit(1)
    click.echo("The books are consistent.")


@db.command()
@click.argument("target_url")
@config_option
@database_option
def move(target_url: str, config: Path | None, database: str | None) -> None:
    """Copy the books into the empty database at TARGET_URL. Stop the service first."""
    from placement.db.database import Database
    from placement.upkeep import backups

    target = Database(target_url)
    dump = backups.move(_database(config, database), target)
    click.echo(printable(f"Copied {_contents(dump)} to {target}. Now set `database` to it."))


def _database(config: Path | None, url: str | None) -> "Database":
    from placement.db.database import Database

    return Database(load_config(config, database=url).settings.database_url)


def _contents(dump: "Dump") -> str:
    return ", ".join(
        f"{len(dump.tables[name]):,} {name}" for name in ("providers", "consumers", "claims")
    )
