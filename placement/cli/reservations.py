"""`reservations`."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from placement.cli import values
from placement.cli.groups import ListsByDefault
from placement.cli.output import Report, Table, amount, elsewhere, facts, none_of, state_of
from placement.cli.remote import dry_run_option, project_option, remote
from placement.cli.request import place_options, request_from, size_options
from placement.scheduler import wording

if TYPE_CHECKING:
    from placement.client import Client, Reservation


@click.group(cls=ListsByDefault)
def reservations() -> None:
    """List and book capacity for later, on nodes that are set aside.

    A TIME is `now`, or as in `2030-01-31 09:00`: local time, unless it has a zone.
    """


@reservations.command()
@click.argument("name")
@remote
@size_options
@click.option("--count", type=click.IntRange(1), metavar="N", help="How many such guests.")
@click.option("--start", type=values.TIME, required=True, help="now, or '2030-01-31 09:00'.")
@click.option("--end", type=values.TIME)
@click.option("--duration", type=values.DURATION, help="Instead of --end.")
@place_options
@dry_run_option
@project_option
def create(client: "Client", name: str, **given: Any) -> Report:
    """Book places for guests of one size."""
    return _report(client.reserve(name, **request_from(given)))


@reservations.command("list")
@remote
@click.option("--state", metavar="STATE", help="pending, active, ended or cancelled.")
@click.option("--project", metavar="NAME", help="For an admin: whose; '*' for all.")
def list_reservations(client: "Client", state: str | None) -> Report:
    """List the reservations, by start. This is the default."""
    found = client.reservations(state=state)
    has_projects = len({each.project for each in found}) > 1
    rows = [
        (
            r.name,
            r.project if has_projects else None,
            r.state,
            r.start,
            r.end,
            _drawn(r),
            _drawn_sizes(r),
        )
        for r in found
    ]
    headers = ("name", "project", "state", "start", "end", "claimed", "drawn")
    only, others = found.only_project, found.other_projects
    table = Table(headers, rows, none_of("reservations", only, others))
    data = [each.raw for each in found]
    return Report("reservations", data, [table], only_project=only, other_projects=others)


@reservations.command()
@click.argument("name")
@remote
@project_option
def show(client: "Client", name: str) -> Report:
    """Show one reservation."""
    return _report(client.get_reservation(name))


@reservations.command()
@click.argument("name")
@remote
@click.option("--by", type=values.DURATION, help="Added to its end.")
@click.option("--end", type=values.TIME, help="Instead of --by: the new end.")
@project_option
def extend(client: "Client", name: str, by: str | None, end: datetime | str | None) -> Report:
    """Move a reservation's end to a later time."""
    if bool(by) == bool(end):
        raise click.UsageError("Give either --by, as in --by 2h, or --end.")
    return _report(client.extend_reservation(name, by=by, end=end))


@reservations.command()
@click.argument("name")
@remote
@project_option
def cancel(client: "Client", name: str) -> Report:
    """Cancel a reservation. Claims that consented are destroyed, as at its end."""
    from placement.client import NotFound

    outcome = f"Nothing is reserved as {name} now."
    try:
        client.get_reservation(name)
    except NotFound as error:
        outcome = f"There is no reservation {name}, so nothing was cancelled.{elsewhere(error.raw)}"
    client.cancel_reservation(name)  # In either case: only its answer tells that from a wrong URL.
    return Report("reservation", {"name": name}, [outcome])


@reservations.command("set-aside")
@click.argument("node")
@remote
def set_aside(client: "Client", node: str) -> Report:
    """Keep a node for reservations. Its guests stay."""
    client.set_aside(node)
    return Report("node", {"node": node, "set_aside": True}, [f"{node} is set aside."])


@reservations.command("take-back")
@click.argument("node")
@remote
def take_back(client: "Client", node: str) -> Report:
    """Open a node that was set aside to all claims again."""
    client.take_back(node)
    return Report("node", {"node": node, "set_aside": False}, [f"{node} is not set aside."])


def _drawn(reservation: "Reservation") -> str:
    return f"{reservation.drawn.claims} of {reservation.count}"


def _drawn_sizes(reservation: "Reservation") -> list[str]:
    """Say how much of each class is drawn. A claim may be larger or smaller than one place."""
    drawn, count = reservation.drawn.resources, reservation.count
    return [
        f"{amount(name, drawn.get(name, 0))} of {amount(name, each * count)} {wording.noun(name)}"
        for name, each in reservation.resources.items()
    ]


def _report(booked: "Reservation") -> Report:
    table = facts(
        name=booked.name,
        state=state_of(booked.state, dry_run=booked.dry_run),
        start=booked.start,
        end=booked.end,
        each_guest=[wording.quantity(name, count) for name, count in booked.resources.items()],
        places=[f"{each.count} on {each.node}" for each in booked.nodes] or None,
        claimed=_drawn(booked),
        drawn=_drawn_sizes(booked),
        overstayers=booked.overstayers or None,
        message=booked.message,
    )
    return Report("reservation", booked.raw, [table], dry_run=booked.dry_run)
