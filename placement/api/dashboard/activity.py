"""The pages about claims, jobs and events. Only an admin sees those of other projects."""

from marshmallow import Schema

from placement.api.dashboard.layout import ROWS, Typed, own, page, render
from placement.api.native.events import event_id
from placement.api.routing import Call, Reply, about
from placement.jobs import engine
from placement.model.move import MoveState
from placement.store import claim_rows, events, overview, pausing
from placement.store.move_rows import MOVES


class ClaimListing(Schema):
    q = about("The start of a name.", Typed())
    state = Typed()
    after = about("`project/name` of the last claim of the page before.", Typed())


class EventListing(Schema):
    subject = Typed()
    before = about("An event's `id`.", event_id())


@page("/claims", query=ClaimListing)
def claims_page(call: Call) -> Reply:
    """Show claims, by project and name."""
    after, prefix, state = map(call.query.get, ("after", "q", "state"))
    with call.ledger.database.read() as connection:
        found = claim_rows.page(connection, ROWS + 1, after, prefix, state=state, **own(call))
        moves = MOVES.all(connection, state=MoveState.MOVING)
        tally = overview.claims_by_state(connection, **own(call))
    return render(
        call,
        "claims",
        claims=found[:ROWS],
        more=len(found) > ROWS,
        moves={move.consumer_uuid: move for move in moves},
        tally=tally,
    )


@page("/events", query=EventListing)
def events_page(call: Call) -> Reply:
    """Show the jobs under way, and what was done, newest first."""
    subject = call.query.get("subject")
    equal = own(call) | ({"subject": subject} if subject else {})
    with call.ledger.database.read() as connection:
        found = events.newest(connection, ROWS + 1, call.query.get("before"), **equal)
        active, pause = engine.active(connection, **equal), pausing.paused(connection)
    return render(
        call, "events", events=found[:ROWS], more=len(found) > ROWS, jobs=active, pause=pause
    )
