"""Reservations, and the nodes that are set aside for them."""

from collections.abc import Collection
from urllib.parse import quote

from marshmallow import Schema, fields

from placement.api.native.scope import (
    OTHER_PROJECT,
    DryRunScope,
    OneProjectReply,
    Scope,
    Time,
    other_projects,
    project_filter,
    project_of,
    require,
    scoped,
)
from placement.api.routing import Call, Reply, about, native
from placement.config.section import schema_of
from placement.errors import Invalid
from placement.forms import Choice, Form, Lifetime, Text
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.operations.reservations import booking, nodes, views
from placement.operations.reservations.booking import Booking
from placement.operations.reservations.record import RESERVATIONS, Phase
from placement.operations.reservations.request import BookingRequest, Instant
from placement.tokens import Role

_ONE = "/reservations/<name>"
_SET_ASIDE = "/nodes/<node>/set-aside"
_NO_RESERVATION = "The project has no such reservation."
_NO_NODE = "There is no such node, or two clusters have one of that name."


class BookedNode(Schema):
    node = fields.String()
    cluster = about("Null where sync does not manage the node.", fields.String(allow_none=True))
    provider_uuid = fields.String()
    count = about("For how many guests it has places there.", fields.Integer())


class Drawn(Schema):
    claims = about("How many of its claims hold resources on its nodes.", fields.Integer())
    resources = about("Their sum, by class.", fields.Dict(fields.String(), fields.Integer()))


class ReservationView(Schema):
    name = fields.String()
    project = fields.String()
    resources = about("For each guest.", fields.Dict(fields.String(), fields.Integer()))
    count = fields.Integer()
    start = Time()
    end = Time()
    state = about(f"One of {', '.join(f'`{phase}`' for phase in Phase)}.", fields.String())
    message = about("Why it cannot be kept as things stand.", fields.String(allow_none=True))
    nodes = fields.List(fields.Nested(BookedNode))
    drawn = fields.Nested(Drawn)
    overstayers = about("Its claims that are left after its end.", fields.List(fields.String()))
    dry_run = about("Present on a dry run.", fields.Boolean())


class Reservations(OneProjectReply):
    reservations = fields.List(fields.Nested(ReservationView))


class ReservationFilter(Schema):
    project = about("For an admin: another project, or `*` for all.", Text())
    state = Choice(Phase)


class Prolongation(Form):
    by = about("Added to its end, as in `2h`.", Lifetime(1))
    end = about("Instead of `by`: the new end. Safe to repeat.", Instant())


@native(
    "PUT",
    _ONE,
    Role.CLAIMER,
    query=DryRunScope,
    body=schema_of(BookingRequest),
    reply=ReservationView,
    statuses=(201, 200),
    errors={
        403: OTHER_PROJECT,
        409: "`placement.reservation_does_not_fit` (with `fitting`, and `next_start`, null if no "
        "time would do), `placement.reservation_cannot_change`, `placement.failover_at_risk` or "
        "`placement.quota_exceeded`.",
    },
    heavy=True,
)
def put_reservation(call: Call, name: str) -> Reply:
    """Book places for `count` guests on set-aside nodes: 201 when new, 200 when repeated.

    A changed request books it anew, unless claims draw on it. If that is refused, it stays.
    """
    project, dry_run = project_of(call), call.query.get("dry_run")

    def decide(tx: ReadTransaction, within: Collection[str] | None = None) -> Booking:
        return booking.plan(tx, call.settings, project, name, call.body, call.sent, within)

    def show(tx: ReadTransaction, booked: Booking) -> Reply:
        body = views.shown(tx, booked.reservation) | ({"dry_run": True} if dry_run else {})
        location = f"/reservations/{quote(name, safe='')}" if booked.is_new else None
        return Reply(body, status=201 if booked.is_new else 200, location=location)

    if dry_run:
        with call.ledger.read() as reading:
            return show(reading, decide(reading))
    return booking.book(call.ledger, decide, call.caller.name, show)


@native(
    "GET", "/reservations", Role.READER, query=ReservationFilter, reply=Reservations, heavy=True
)
def list_reservations(call: Call) -> Reply:
    """List the project's reservations, by start."""
    state = call.query.get("state")
    with call.ledger.read() as reading:
        listed = views.listed(reading, **project_filter(call))
        found = [each for each in listed if state in (None, each["state"])]
        others = other_projects(call, lambda: views.projects(reading, state), is_empty=not found)
    return scoped(call, reservations=found, other_projects=others)


@native("GET", _ONE, Role.READER, query=Scope, reply=ReservationView, errors={404: _NO_RESERVATION})
def show_reservation(call: Call, name: str) -> Reply:
    """Show a reservation. One that is over is kept as long as events are, or it has claims."""
    with call.ledger.read() as reading:
        reservation = require(call, reading.connection, RESERVATIONS, "reservation", name)
        return Reply(views.shown(reading, reservation))


@native(
    "POST",
    f"{_ONE}/extend",
    Role.CLAIMER,
    query=Scope,
    body=Prolongation,
    reply=ReservationView,
    errors={
        404: _NO_RESERVATION,
        409: "`placement.reservation_does_not_fit` (with `latest_end`), or it is over "
        "(`placement.reservation_cannot_change`).",
    },
)
def extend_reservation(call: Call, name: str) -> Reply:
    """Move a reservation's end to a later time."""
    if len(call.body) != 1:
        raise Invalid('Give either by, as in {"by": "1h"}, or end.')

    def decide(tx: ReadTransaction, within: Collection[str] | None = None) -> Booking:
        before = require(call, tx.connection, RESERVATIONS, "reservation", name)
        end = call.body.get("end") or before.end + call.body["by"]
        return booking.plan_extension(tx, call.settings, before, end, within)

    def show(tx: ReadTransaction, booked: Booking) -> Reply:
        return Reply(views.shown(tx, booked.reservation))

    return booking.book(call.ledger, decide, call.caller.name, show)


@native("DELETE", _ONE, Role.CLAIMER, query=Scope, statuses=(204,))
def cancel_reservation(call: Call, name: str) -> Reply:
    """Cancel a reservation; 204 also if it is over, or there is none.

    Its claims fare as at its end: those that consented are destroyed, and the others overstay.
    """
    with call.ledger.write() as tx:
        if reservation := RESERVATIONS.one(tx.connection, project=project_of(call), name=name):
            booking.cancel(tx, reservation, call.caller.name)
    return Reply()


@native("PUT", _SET_ASIDE, Role.ADMIN, statuses=(204,), errors={400: _NO_NODE})
def set_node_aside(call: Call, node: str) -> Reply:
    """Keep a node, by name or UUID, for reservations and their backfill. Its guests stay."""
    with call.ledger.write() as tx:
        nodes.set_aside(tx, places.one_node(tx.snapshot, node), call.caller.name)
    return Reply()


@native(
    "DELETE",
    _SET_ASIDE,
    Role.ADMIN,
    statuses=(204,),
    errors={
        400: _NO_NODE,
        409: "`placement.node_is_booked`, with the `reservations` that need it.",
    },
)
def take_node_back(call: Call, node: str) -> Reply:
    """Open a node to all claims again; 204 also if it was not set aside."""
    with call.ledger.write() as tx:
        nodes.take_back(tx, places.one_node(tx.snapshot, node), call.caller.name)
    return Reply()
