"""Keeping new guests off a node. The trait CORDONED is a cordon's record, which sync honours."""

from dataclasses import replace

from placement.ledger import custom_names, providers
from placement.ledger.transactions import Transaction
from placement.ledger.vocabulary import Kind
from placement.model.places import ADDED, CORDON
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED, DISABLED_BECAUSE
from placement.store import event_search, events

BECAUSE = CORDON
"""A node's DISABLED_BECAUSE while nothing else is wrong with it."""


def disable(tx: Transaction, node: Provider, because: str) -> Provider:
    """Disable a node until sync next judges it. One that is disabled keeps its reason."""
    if DISABLED in node.traits:
        return node
    return providers.set_traits(tx, _disabling(node, because), node.traits | {DISABLED})


def cordoned(node: Provider) -> Provider:
    """The node as `cordon` would leave it."""
    node = node if DISABLED in node.traits else _disabling(node, BECAUSE)
    return replace(node, traits=node.traits | {CORDONED, DISABLED})


def cordon(tx: Transaction, node: Provider, who: str, why: str | None) -> Provider:
    if node.traits >= {CORDONED, DISABLED}:
        return node
    custom_names.ensure(tx, Kind.TRAIT, [CORDONED])
    node = disable(tx, node, BECAUSE)
    events.record(tx, who, "cordoned", node.name, why or "It is to take no new guests.")
    return providers.set_traits(tx, node, node.traits | {CORDONED})


def set_reason(tx: Transaction, node: Provider, who: str, why: str) -> None:
    """Give a cordon this reason. Its latest event is the record of that."""
    if why != event_search.cordon_reason(tx.connection, node.name):
        events.record(tx, who, "cordoned", node.name, why)


def lift(tx: Transaction, node: Provider, who: str, why: str | None) -> Provider:
    """Lift a node's cordon.

    A node that is disabled for another reason too, or by its operator, stays so.
    """
    if CORDONED not in node.traits:
        return node
    lifted = {CORDONED}
    if node.labels.get(DISABLED_BECAUSE) == BECAUSE:
        lifted |= _added(node) & {DISABLED}
        node = _noting(node, _added(node) - lifted, {})
    events.record(tx, who, "uncordoned", node.name, why or "Its cordon was lifted.")
    return providers.set_traits(tx, node, node.traits - lifted)


def _disabling(node: Provider, because: str) -> Provider:
    return _noting(node, {*_added(node), DISABLED}, {DISABLED_BECAUSE: because})


def _added(node: Provider) -> set[str]:
    return set(node.labels.get(ADDED, {}).get("traits", ()))


def _noting(node: Provider, added: set[str], because: dict[str, str]) -> Provider:
    labels = {key: value for key, value in node.labels.items() if key != DISABLED_BECAUSE}
    labels[ADDED] = {**labels.get(ADDED, {}), "traits": sorted(added)}
    return replace(node, labels=labels | because)
