"""The pages about claims, jobs and events. Only an admin sees those of other projects."""

from collections.abc import Sequence

from marshmallow import Schema
from sqlalchemy import String, cast

from placement.api.dashboard import tables
from placement.api.dashboard.layout import ROWS, Typed, own, page, render
from placement.api.native.events import event_id
from placement.api.routing import Call, Reply, about
from placement.jobs import engine
from placement.ledger.transactions import ReadTransaction
from placement.store import claim_rows, event_search, events, overview, pausing
from placement.store.events import Event
from placement.store.guest_rows import GUESTS


class ClaimListing(Schema):
    q = about("The start of a name.", Typed())
    state = Typed()
    after = about("`project/name` of the last claim of the page before.", Typed())


class EventListing(Schema):
    subject = about("The name of a claim, a guest or a node, or a VMID.", Typed())
    before = about("An event's `id`.", event_id())


@page("/claims", query=ClaimListing)
def claims_page(call: Call) -> Reply:
    """Show claims, by project and name."""
    after, prefix, state = map(call.query.get, ("after", "q", "state"))
    with call.ledger.read() as reading:
        connection = reading.connection
        found, onward = claim_rows.page(connection, ROWS, after, prefix, state=state, **own(call))
        table = tables.claim_table(call, reading, found)
        tally = overview.claims_by_state(connection, **own(call))
    return render(call, "claims", table=table, more=bool(onward), tally=tally)


@page("/events", query=EventListing)
def events_page(call: Call) -> Reply:
    """Show the jobs under way, and what was done, newest first."""
    typed, before = call.query.get("subject"), call.query.get("before")
    with call.ledger.read() as reading:
        connection = reading.connection
        meant = event_search.subjects(reading, typed, call.caller.only_project) if typed else None
        conditions = [meant.condition] if meant else []
        found = events.newest(connection, ROWS + 1, before, *conditions, **own(call))
        names = _guest_names(reading, found[:ROWS])
        jobs, pause = engine.active(connection, **own(call)), pausing.paused(connection)
    active = [job for job in jobs if not meant or meant.has(job.project, job.subject)]
    return render(
        call,
        "events",
        events=found[:ROWS],
        more=len(found) > ROWS,
        jobs=active[:ROWS],
        names=names,
        all_jobs=len(active),
        pause=pause,
    )


def _guest_names(reading: ReadTransaction, shown: Sequence[Event]) -> dict[str, str]:
    """Name the guests that go by `cluster/vmid`, by event. An older event may mean another."""
    label = GUESTS.c.cluster + "/" + cast(GUESTS.c.vmid, String)
    found = GUESTS.where(reading.connection, label.in_({event.subject for event in shown}))
    guests = {guest.label: guest for guest in found}
    return {
        event.id: guest.name
        for event in shown
        if (guest := guests.get(event.subject))
        and guest.name
        and guest.tracking.appeared <= event.revision
    }
