"""The rules for providers: their trees, inventories, traits and aggregates."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from placement.db.tables.ledger import providers as table
from placement.errors import Conflict, Invalid, NotFound, listing
from placement.ledger.transactions import Transaction
from placement.ledger.vocabulary import Kind
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.snapshot import Snapshot


class NoSuchProvider(NotFound):
    def __init__(self, uuid: str) -> None:
        # neutron-lib matches the first five words.
        super().__init__(f"No resource provider with uuid {uuid[:80]} exists.")


class Duplicate(Conflict):
    code = "placement.duplicate_name"


class StaleProvider(Conflict):
    code = "placement.concurrent_update"

    def __init__(self, provider: Provider, expected: int) -> None:
        super().__init__(
            f"resource provider generation conflict: {provider.name} is at generation "
            f"{provider.generation}, not {expected}. Read it again and redo your change."
        )


class InventoryInUse(Conflict):
    code = "placement.inventory.inuse"

    def __init__(self, provider: Provider, classes: Iterable[str]) -> None:
        # Older Nova matches "Inventory for ... on resource provider ... in use".
        super().__init__(
            f"Inventory for '{listing(classes)}' on resource provider '{provider.uuid}' in use. "
            "Remove the allocations on it first."
        )


def get(snapshot: Snapshot, uuid: str, generation: int | None = None) -> Provider:
    """Look a provider up.

    With `generation`, also make sure that the provider has not changed since.
    """
    provider = snapshot.providers.get(uuid)
    if provider is None:
        raise NoSuchProvider(uuid)
    if generation is not None and generation != provider.generation:
        raise StaleProvider(provider, generation)
    return provider


def create(
    tx: Transaction, uuid: str, name: str, parent_uuid: str | None = None, **more: Any
) -> Provider:
    """Create a provider.

    `more` is any other fields of `Provider`; their names must be in the vocabulary.
    """
    root_uuid = _parent(tx, uuid, parent_uuid).root_uuid if parent_uuid else uuid
    if uuid in tx.snapshot.providers:
        raise Duplicate(f"Conflicting resource provider uuid: {uuid} is taken.")
    _check_name_is_free(tx, name)
    return tx.put(Provider(uuid, name, root_uuid, parent_uuid, **more))


def rename(tx: Transaction, provider: Provider, name: str) -> Provider:
    if name != provider.name:
        _check_name_is_free(tx, name)
    return tx.put(replace(provider, name=name))


def set_parent(tx: Transaction, provider: Provider, parent_uuid: str | None) -> Provider:
    """Move the provider, with all that is under it."""
    root_uuid = _parent(tx, provider.uuid, parent_uuid).root_uuid if parent_uuid else provider.uuid
    below = _children(tx, provider)
    for descendant in below:  # The list grows as it is walked.
        below += _children(tx, descendant)
    if any(descendant.uuid == parent_uuid for descendant in below):
        raise Invalid(f"{parent_uuid} is under {provider.name}, so it cannot be its parent.")
    for descendant in below:
        tx.put(replace(descendant, root_uuid=root_uuid))
    return tx.put(replace(provider, parent_uuid=parent_uuid, root_uuid=root_uuid))


def delete(tx: Transaction, provider: Provider) -> None:
    if children := _children(tx, provider):
        raise Conflict(
            f"{provider.name} has children: {listing(c.name for c in children)}. Delete those.",
            code="placement.resource_provider.cannot_delete_parent",
        )
    if provider.used:
        raise Conflict(
            f"{provider.name} has allocations. Remove them first.",
            code="placement.resource_provider.inuse",
        )
    tx.remove(provider.uuid)


def set_inventories(
    tx: Transaction, provider: Provider, inventories: Mapping[str, Inventory]
) -> Provider:
    """Replace them all. Capacity may drop below usage, but a class in use cannot go."""
    tx.vocabulary.check(Kind.CLASS, inventories)
    if in_use := provider.used.keys() - inventories.keys():
        raise InventoryInUse(provider, in_use)
    return _advance(tx, provider, inventories=dict(inventories))


def set_traits(tx: Transaction, provider: Provider, traits: Iterable[str]) -> Provider:
    wanted = frozenset(traits)
    tx.vocabulary.check(Kind.TRAIT, sorted(wanted))
    return provider if wanted == provider.traits else _advance(tx, provider, traits=wanted)


def set_aggregates(
    tx: Transaction, provider: Provider, aggregates: Iterable[str], *, advance: bool = True
) -> Provider:
    changed = replace(provider, aggregates=frozenset(aggregates))
    return _advance(tx, changed) if advance else tx.put(changed)


def _advance(tx: Transaction, provider: Provider, **changes: Any) -> Provider:
    return tx.put(replace(provider, generation=provider.generation + 1, **changes))


def _parent(tx: Transaction, uuid: str, parent_uuid: str) -> Provider:
    if parent_uuid == uuid:
        raise Invalid(f"{uuid} cannot be its own parent.")
    if parent_uuid not in tx.snapshot.providers:
        raise Invalid(f"The parent provider {parent_uuid} does not exist.")
    return tx.snapshot.providers[parent_uuid]


def _children(tx: Transaction, provider: Provider) -> list[Provider]:
    uuids = tx.connection.scalars(select(table.c.uuid).where(table.c.parent_uuid == provider.uuid))
    return [tx.snapshot.providers[uuid] for uuid in uuids]


def _check_name_is_free(tx: Transaction, name: str) -> None:
    if holder := tx.connection.scalar(select(table.c.uuid).where(table.c.name == name)):
        # Nova matches the first four words.
        raise Duplicate(f"Conflicting resource provider name: {name} belongs to {holder}.")
