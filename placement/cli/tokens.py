"""`tokens`. It works on the database, so that a lost admin token can be replaced."""

import re
from datetime import datetime
from pathlib import Path

import click

from placement.cli.groups import ListsByDefault
from placement.cli.local import config_option, database_of, database_option, existing_ledger
from placement.cli.output import Report, Table, note, reporting
from placement.cli.values import DURATION, Value
from placement.units import format_time, parse_duration


def _name(text: str) -> str:
    # Names stand in events and logs, and a project's also in URLs, where / and * mean more.
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", text.strip()):
        raise ValueError("Use 1 to 64 letters, digits and . _ @ + -, with a letter or digit first")
    return text.strip()


_NAME = Value("name", _name)


@click.group("tokens", cls=ListsByDefault)
def group() -> None:
    """List, make and revoke tokens."""


@group.command()
@click.argument("name", type=_NAME)
@click.option(
    "--role",
    type=click.Choice(["reader", "claimer", "admin"], case_sensitive=False),
    default="claimer",
    show_default=True,
)
@click.option("--project", type=_NAME, help="Whose claims it works on. [default: its name]")
@click.option("--expires-in", type=DURATION, help="As in 90d. [default: never]")
@config_option
@database_option
@reporting
def create(
    name: str,
    role: str,
    project: str | None,
    expires_in: str | None,
    config: Path | None,
    database: str | None,
) -> Report:
    """Make a token and print it. It cannot be shown again."""
    from placement import tokens
    from placement.db import schema

    if expires_in and not parse_duration(expires_in):
        raise click.UsageError("That token would never work. For no end, leave out --expires-in.")
    project, chosen = project or name, database_of(config, database)
    is_new = schema.find_version(chosen) is None
    if is_new:  # Tokens may be made before the service first starts.
        with schema.changing_schema(chosen) as connection:
            schema.upgrade(connection, str(chosen))
    with existing_ledger(chosen) as ledger, ledger.write() as tx:
        end = tx.now + parse_duration(expires_in) if expires_in else None
        secret = tokens.create(tx, name, tokens.Role[role.upper()], project, end)
    if is_new or not (config or database):
        where = f"{chosen}, which is new" if is_new else chosen
        note(f"Made in {where}. For another database, give --config or --database.")
    data: dict[str, str | None] = {"name": name, "role": role, "project": project, "token": secret}
    data["expires_at"] = format_time(end) if end else None
    return Report("placement", data, [secret], {"token": secret})


@group.command("list")
@config_option
@database_option
@reporting
def list_tokens(config: Path | None, database: str | None) -> Report:
    """List the tokens, without their secrets. This is the default."""
    from placement import tokens

    with existing_ledger(database_of(config, database)) as ledger, ledger.database.read() as db:
        listed = [
            {
                "name": each.name,
                "role": each.role,
                "project": each.project,
                "created_at": format_time(each.created_at),
                "revoked_at": each.revoked_at and format_time(each.revoked_at),
                "expires_at": each.expires_at and format_time(each.expires_at),
                "last_used_at": each.last_used_at and format_time(each.last_used_at),
            }
            for each in tokens.list_all(db)
        ]
    times = "created", "last used", "expires", "revoked"
    rows = [
        (
            t["name"],
            t["role"],
            t["project"],
            *(_moment(t[f"{k.replace(' ', '_')}_at"]) for k in times),
        )
        for t in listed
    ]
    table = Table(("name", "role", "project", *times), rows, "There are no tokens.")
    return Report("tokens", listed, [table])


@group.command()
@click.argument("name")
@config_option
@database_option
@reporting
def revoke(name: str, config: Path | None, database: str | None) -> Report:
    """Revoke a token, for all workers at once."""
    from placement import tokens

    with existing_ledger(database_of(config, database)) as ledger, ledger.write() as tx:
        tokens.revoke(tx, name.strip())
    return Report("token", {"name": name, "revoked": True}, [f"Revoked {name}."])


def _moment(text: object) -> datetime | None:
    """Convert a timestamp for output.

    A table shows this in local time.
    """
    return datetime.fromisoformat(str(text)) if text else None
