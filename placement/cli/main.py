"""The `pve-placement` command."""

import sys

import click

from placement.cli import db, demo, serve, sync, tokens
from placement.errors import Refusal, SetupError
from placement.logs import printable


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pve-placement")
def command() -> None:
    """A scheduler for Proxmox VE."""


command.add_command(db.db)
command.add_command(demo.demo)
command.add_command(serve.serve)
command.add_command(sync.sync)
command.add_command(tokens.token)


def main() -> None:
    try:
        command(prog_name="pve-placement")
    except (SetupError, Refusal) as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(1)
