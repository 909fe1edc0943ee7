"""`db`: backups, restores, checks and moves."""

import time
from collections import Counter
from pathlib import Path

import click

from placement.cli.groups import NamesItsCommands
from placement.cli.local import config_option, database_of, database_option, existing_ledger
from placement.cli.output import note
from placement.logs import printable
from placement.units import counted


@click.group(cls=NamesItsCommands)
def db() -> None:
    """Back up, restore, check or move the database."""


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@database_option
def backup(file: Path, config: Path | None, database: str | None) -> None:
    """Write a backup to FILE. The service may be running."""
    from placement.upkeep import backups

    source = database_of(config, database)
    counts = backups.back_up(source, file)
    click.echo(printable(f"Backed up {_contents(counts)} from {source} to {file}."))


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite the data that the database holds.")
@config_option
@database_option
def restore(file: Path, replace: bool, config: Path | None, database: str | None) -> None:
    """Restore the backup in FILE, into SQLite or PostgreSQL."""
    from placement import tokens
    from placement.upkeep import backups

    target = database_of(config, database)
    counts = backups.restore(target, file, replace=replace)
    click.echo(printable(f"Restored {_contents(counts)} to {target}."))
    click.echo(
        "Claims wait for a healthy sync, and addresses until it has read every node. Expiry, "
        "preemption and jobs are paused. Repeat the extensions and releases made since the "
        "backup, then run `pve-placement jobs resume`."
    )
    with existing_ledger(target) as ledger, ledger.database.read() as connection:
        if not tokens.has_live_admin(connection, time.time()):
            note(
                "The restored database has no live admin token. Unless the service is given "
                "PLACEMENT_ADMIN_TOKEN, run `pve-placement tokens create NAME --role admin` "
                "with the same --config or --database."
            )


@db.command()
@config_option
@database_option
def check(config: Path | None, database: str | None) -> None:
    """Check that the database is consistent. The exit status is 1 if it is not."""
    from placement.upkeep import audit

    with existing_ledger(database_of(config, database)) as ledger:
        faults, notes = audit.faults(ledger), audit.excesses(ledger)
    for line in (*(f"Fault: {each}" for each in faults), *(f"Note: {each}" for each in notes)):
        click.echo(printable(line))
    if faults:
        raise SystemExit(1)
    click.echo("The database is consistent.")


@db.command()
@click.argument("target_url")
@config_option
@database_option
def move(target_url: str, config: Path | None, database: str | None) -> None:
    """Copy all data into the empty database at TARGET_URL. Stop the service first.

    Others can see a command line, so give its password in PGPASSWORD.
    """
    from placement.db.database import Database
    from placement.upkeep import backups

    target = Database(target_url)
    counts = backups.move(database_of(config, database), target)
    click.echo(printable(f"Copied {_contents(counts)} to {target}. Now set `database` to it."))


def _contents(counts: Counter[str]) -> str:
    return ", ".join(
        counted(counts[f"{name}s"], name) for name in ("provider", "consumer", "claim")
    )
