"""The list of guests."""

from collections.abc import Sequence

from marshmallow import Schema
from sqlalchemy import Connection, select, tuple_

from placement.api.dashboard.layout import Paged, Typed, page, paged, render
from placement.api.dashboard.tables import SHOWN, guest_table
from placement.api.routing import Call, Reply, about
from placement.forms import Count
from placement.model.guest import Guest
from placement.store import guest_rows
from placement.store.guest_rows import GUESTS

_STATES = ("running", "stopped", "template", "missing")


class GuestListing(Schema):
    q = about(
        "Words that must all match: part of a name, or a whole VMID, node, tag, pool or address. "
        "Commas part alternatives.",
        Typed(),
    )
    state = about(f"One of {', '.join(f'`{each}`' for each in _STATES)}.", Typed())
    page = Count(1)


@page("/guests", query=GuestListing)
def guests_page(call: Call) -> Reply:
    """Show the guests that sync has seen, by cluster and VMID."""
    state, typed = call.query.get("state"), call.query.get("q", "").lower()
    searches = [words for each in typed.split(",") if (words := each.split())]
    with call.ledger.read() as reading:
        if state or searches:
            everyone = guest_rows.page(reading.connection, None, ("", 0))
            in_state = (guest for guest in everyone if not state or state == _state(guest))
            guests = paged(call, [g for g in in_state if not searches or _matches(g, searches)])
        else:
            guests = _unfiltered(call, reading.connection)
        table = guest_table(call, reading, guests.rows)
    return render(call, "guests", guests=guests, table=table, states=_STATES, classes=SHOWN)


def _unfiltered(call: Call, connection: Connection) -> Paged[Guest]:
    """Load only the page's guests, since decoding their records is most of the cost."""
    order = GUESTS.c.cluster, GUESTS.c.vmid
    keys = paged(call, connection.execute(select(*order).order_by(*order)).all())
    wanted = tuple_(*order).in_([tuple(key) for key in keys.rows])
    return Paged(
        GUESTS.where(connection, wanted, order_by=order), keys.number, keys.last, keys.total
    )


def _state(guest: Guest) -> str:
    if guest.missing_since is not None:
        return "missing"
    return "template" if guest.template else "running" if guest.facts.running else "stopped"


def _matches(guest: Guest, searches: Sequence[Sequence[str]]) -> bool:
    facts, name = guest.facts, (guest.name or "").lower()
    place = (guest.vmid, guest.label, guest.cluster, guest.node, facts.pool)
    whole = {str(each).lower() for each in (*place, *facts.tags, *(facts.addresses or ())) if each}
    return any(all(word in whole or word in name for word in words) for words in searches)
