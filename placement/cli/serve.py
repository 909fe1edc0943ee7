"""`serve`."""

from pathlib import Path

import click

from placement.cli.local import bind_option, config_option, database_option, load_config


@click.command()
@config_option
@database_option
@bind_option
@click.option("--workers", type=click.IntRange(1), metavar="N", help="[default: 2]")
def serve(config: Path | None, database: str | None, bind: str | None, workers: int | None) -> None:
    """Run the service, with sync and jobs in its background."""
    from placement.api.server import Server
    from placement.service import Service

    loaded = load_config(config, database=database, bind=bind, workers=workers)
    Server(Service.for_serving(loaded)).run()
