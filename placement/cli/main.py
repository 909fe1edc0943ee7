"""The `pve-placement` command."""

import sys
from io import TextIOWrapper
from typing import Any

import click

from placement.cli import (
    claims,
    clusters,
    db,
    demo,
    doctor,
    failover,
    history,
    init,
    moves,
    nodes,
    rebalance,
    reservations,
    roll,
    serve,
    sync,
    teams,
    tokens,
)
from placement.cli.exits import explained

SECTIONS: dict[str, list[click.Command]] = {
    "Set up": [init.init, doctor.doctor, serve.serve, demo.demo],
    "Look around": [
        nodes.nodes,
        nodes.guests,
        nodes.candidates,
        teams.usage,
        teams.quotas,
        history.events,
    ],
    "Place guests": [
        claims.claim,
        claims.claims,
        claims.show,
        claims.extend,
        claims.release,
        teams.adopt,
        moves.move,
        reservations.reservations,
    ],
    "Look after nodes": [
        failover.failover,
        failover.capacity,
        moves.cordon,
        moves.uncordon,
        moves.drain,
        roll.roll,
        rebalance.violations,
        rebalance.rebalance,
        clusters.skip_unread,
        clusters.forget_cluster,
    ],
    "Look after the service": [tokens.group, history.jobs, sync.sync, db.db],
}


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with explained():
            return super().invoke(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(62)) for each in commands]
                )


@click.group(
    cls=_Main,
    commands=[each for commands in SECTIONS.values() for each in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Each command has its own --help.",
)
@click.version_option(package_name="pve-placement")
def command() -> None:
    """A scheduler for Proxmox VE. To begin: init, then serve, then claim."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    command(prog_name="pve-placement")
