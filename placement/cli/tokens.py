"""`token`. It works on the database, so that a lost admin token can be replaced."""

from pathlib import Path

import click

from placement.cli.local import config_option, database_option, open_service
from placement.logs import printable
from placement.units import format_time


@click.group()
def token() -> None:
    """Make, list and revoke tokens."""


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["reader", "claimer", "admin"], case_sensitive=False),
    default="claimer",
    show_default=True,
)
@click.option("--project", help="Whose claims it works on. [default: its name]")
@config_option
@database_option
def create(
    name: str, role: str, project: str | None, config: Path | None, database: str | None
) -> None:
    """Make a token and print it. It cannot be shown again."""
    from placement import tokens

    with open_service(config, database).books.write() as tx:
        secret = tokens.create(tx, name, tokens.Role[role.upper()], project or name)
    click.echo(secret)


@token.command("list")
@config_option
@database_option
def list_tokens(config: Path | None, database: str | None) -> None:
    """List the tokens, without their secrets."""
    from placement import tokens

    with open_service(config, database).books.database.read() as connection:
        for each in tokens.list_all(connection):
            state = f"revoked {format_time(each.revoked_at)}" if each.revoked_at else "active"
            click.echo(printable(f"{each.name}  {each.role}  {each.project}  {state}"))


@token.command()
@click.argument("name")
@config_option
@database_option
def revoke(name: str, config: Path | None, database: str | None) -> None:
    """Revoke a token, for all workers at once."""
    from placement import tokens

    with open_service(config, database).books.write() as tx:
        tokens.revoke(tx, name)
    click.echo(f"Revoked {printable(name)}.")
