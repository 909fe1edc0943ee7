"""Options of the commands that work on the config file and database directly."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from placement.config.load import Config
    from placement.service import Service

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

    config = Config(path, **overrides)
    set_up_logging(config.settings.log_level)
    return config


def open_service(path: Path | None, database: str | None) -> "Service":
    from placement.service import Service

    return Service(load_config(path, database=database))
