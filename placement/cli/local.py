"""Options of the commands that work on the config file and database directly."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from placement.cli.output import note
from placement.errors import SetupError

if TYPE_CHECKING:
    from placement.config.load import Config
    from placement.db.database import Database
    from placement.ledger.transactions import Ledger

USUAL_CONFIG = "placement.toml"
"""What `init` writes. It is never read unasked: a command must not depend on its folder."""

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="PLACEMENT_CONFIG",
    metavar="FILE",
    help="The config file. [env: PLACEMENT_CONFIG]",
)
database_option = click.option(
    "--database",
    envvar="PLACEMENT_DATABASE",
    metavar="URL",
    help="A SQLAlchemy URL, in place of the config's. [env: PLACEMENT_DATABASE]",
)
bind_option = click.option("--bind", metavar="HOST:PORT", help="[default: 127.0.0.1:8778]")


def load_config(path: Path | None, **overrides: Any) -> "Config":
    from placement.config.load import Config
    from placement.logs import set_up_logging

    if path is None and os.path.isfile(USUAL_CONFIG):
        note(f"Warning: {USUAL_CONFIG} is not read without --config {USUAL_CONFIG}.")
    config = Config(path, **overrides)
    set_up_logging(config.settings.log_level)
    return config


def database_of(path: Path | None, url: str | None) -> "Database":
    """Return the configured database, without creating it."""
    from placement.db.database import Database

    return Database(load_config(path, database=url).settings.database_url)


@contextmanager
def existing_ledger(database: "Database") -> Iterator["Ledger"]:
    """Open the ledger of an existing database.

    Neither sets a database up nor upgrades one, which an older service may be running on.
    """
    from placement.db import schema
    from placement.ledger.transactions import Ledger
    from placement.upkeep import backups

    with schema.explained_failures(database):
        if backups.stored_format(database) != schema.known_versions()[0]:
            raise SetupError(f"{database} is in an older format. Start the service to upgrade it.")
        yield Ledger(database)
