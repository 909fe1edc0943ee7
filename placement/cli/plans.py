"""What `drain`, `roll` and `rebalance` share: showing a plan's moves, and following them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from placement.cli.history import PAUSED
from placement.cli.output import progress

if TYPE_CHECKING:
    from placement.client import Client, DrainMove


reason_option = click.option("--reason", metavar="TEXT", help="For the events.")
migrate_option = click.option(
    "--migrate", is_flag=True, help="Have the service migrate, not only plan."
)
storage_option = click.option(
    "--storage",
    metavar="ID",
    help="For local disks, or pairs as in a:b,c:d. [default: the same id]",
)
bwlimit_option = click.option(
    "--bwlimit", type=click.IntRange(1), metavar="KIB/S", help="For each migration."
)


def check_alone(request: Mapping[str, Any], **actions: bool) -> None:
    """Refuse an action such as --stop beside another, or beside an option of a new plan."""
    if sum(actions.values()) + any(request.values()) > 1:
        *others, last = (f"--{name}" for name in actions)
        raise click.UsageError(f"{', '.join(others)} and {last} each go alone.")


def busy(moves: Iterable["DrainMove"]) -> int:
    """Count the moves that need nothing but time."""
    return sum(each.state in ("queued", "migrating") for each in moves)


def move_state(move: "DrainMove", *, dry_run: bool) -> str:
    """Word a move's state. A dry run has held and queued nothing, whatever its reply says."""
    return "planned" if dry_run and move.state in ("held", "queued") else move.state


def commands(moves: Iterable["DrainMove"], *, dry_run: bool, kind: str) -> list[str]:
    """List the commands of the moves that are the operator's to make, under their nodes."""
    by_source: dict[str, list[str]] = {}
    for each in moves:
        if each.command and each.state == "held":
            by_source.setdefault(each.source, []).append(f"  {each.command}")
    lines = []
    for source, own in by_source.items():
        advice = f"Run these on {source}. Sync confirms each move."
        if dry_run:
            advice = f"No target is held, so do not run these yet. A real {kind} has, for {source}:"
        lines += ["", advice, *own]
    return lines


@contextmanager
def following(client: "Client") -> Iterator[Callable[[str], None]]:
    """Give a function that shows how far a plan has come, and whether jobs are paused."""
    with progress() as show_step:
        yield lambda step: show_step(f"{step}. {PAUSED}" if client.jobs(limit=1).paused else step)
