"""Setting aside the nodes that reservations stand on, and taking them back."""

from placement.errors import Conflict, listing
from placement.ledger import custom_names, providers
from placement.ledger.transactions import Transaction
from placement.ledger.vocabulary import Kind
from placement.operations.reservations import record
from placement.scheduler.model import Provider
from placement.scheduler.names import SET_ASIDE
from placement.store import events


def set_aside(tx: Transaction, node: Provider, who: str) -> None:
    if SET_ASIDE not in node.traits:
        custom_names.ensure(tx, Kind.TRAIT, [SET_ASIDE])
        providers.set_traits(tx, node, node.traits | {SET_ASIDE})
        events.record(tx, who, "set_aside", node.name, "For reservations.")


def take_back(tx: Transaction, node: Provider, who: str) -> None:
    if SET_ASIDE not in node.traits:
        return
    if needing := sorted("/".join(r.key) for r in record.still_open(tx) if node.uuid in r.places):
        raise Conflict(
            f"{node.name} is promised to {listing(needing)}. Cancel that, or wait for its end.",
            code="placement.node_is_booked",
            reservations=needing,
        )
    providers.set_traits(tx, node, node.traits - {SET_ASIDE})
    events.record(tx, who, "taken_back", node.name, "Open to all claims again.")
