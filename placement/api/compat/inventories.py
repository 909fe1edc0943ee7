"""A provider's inventories."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from marshmallow import Schema, fields
from marshmallow.validate import Range

from placement.api.compat.values import (
    NO_PROVIDER,
    STALE_PROVIDER,
    Number,
    current_provider,
    path_uuid,
    provider_generation,
    provider_in_path,
    symbol,
    whole,
)
from placement.api.routing import Call, Reply, about, route
from placement.api.versions import needs
from placement.errors import Conflict, Invalid, NotFound
from placement.ledger import custom_names, providers
from placement.ledger.vocabulary import Kind
from placement.scheduler.model import Inventory, Provider
from placement.tokens import Role

FULLY_RESERVED = 26
_ALL = "/resource_providers/<uuid>/inventories"
_ONE = f"{_ALL}/<resource_class>"
_IN_USE = "A class to be removed has allocations (`placement.inventory.inuse`)."
_NO_INVENTORY = "There is no such provider, or it has no such inventory."


class InventoryRecord(Schema):
    total = about("How much there is.", whole(required=True))
    reserved = about("Kept back from guests. May equal `total` from 1.26. Default 0.", whole(0))
    min_unit = about("The least that one consumer may hold. Default 1.", whole())
    max_unit = about("The most that one consumer may hold.", whole())
    step_size = about("Amounts are multiples of this. Default 1.", whole())
    allocation_ratio = about(
        "Capacity is (`total` - `reserved`) times this. Default 1.",
        Number(validate=Range(0, 3.40282e38)),
    )


class ProviderInventory(InventoryRecord):
    generation = provider_generation()


class ListedInventory(InventoryRecord):
    generation = about("Ignored.", provider_generation(required=False))


class InventoryCreation(ListedInventory):
    resource_class = symbol(required=True)


class Inventories(Schema):
    generation = provider_generation()
    inventories = about(
        "By resource class.", fields.Dict(symbol(), fields.Nested(ListedInventory), required=True)
    )


def read_inventory(call: Call, resource_class: str, record: Mapping[str, Any]) -> Inventory:
    inventory = Inventory(**{k: v for k, v in record.items() if k in Inventory.__match_args__})
    if inventory.reserved > inventory.total:
        raise Invalid(f"{resource_class}: reserved cannot be more than total.")
    if inventory.capacity == 0 and call.version < FULLY_RESERVED:
        raise Invalid(f"{resource_class}: the capacity would be 0. {needs(FULLY_RESERVED)}")
    return inventory


def read_inventories(call: Call, body: Mapping[str, Any]) -> dict[str, Inventory]:
    return {name: read_inventory(call, name, each) for name, each in body["inventories"].items()}


@route("GET", _ALL, Role.READER, reply=Inventories, errors={404: NO_PROVIDER})
def list_inventories(call: Call, uuid: str) -> Reply:
    """List a provider's inventories."""
    provider = current_provider(call, uuid)
    return Reply(provider, modified=provider.updated_at)


@route(
    "PUT",
    _ALL,
    Role.ADMIN,
    subject=provider_in_path,
    body=Inventories,
    reply=Inventories,
    errors={404: NO_PROVIDER, 409: f"{STALE_PROVIDER} {_IN_USE}"},
)
def set_inventories(call: Call, uuid: str) -> Reply:
    """Replace all of a provider's inventories. Capacity may drop below what is in use."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid), call.body["generation"])
        provider = providers.set_inventories(tx, provider, read_inventories(call, call.body))
    return Reply(provider)


@route(
    "POST",
    _ALL,
    Role.ADMIN,
    subject=provider_in_path,
    body=InventoryCreation,
    reply=ProviderInventory,
    statuses=(201,),
    errors={404: NO_PROVIDER, 409: "It has this class already."},
)
def add_inventory(call: Call, uuid: str) -> Reply:
    """Add an inventory of one more class."""
    name = call.body["resource_class"]
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid))
        added = {name: read_inventory(call, name, call.body)}
        if name in provider.inventories:
            detail = f"{provider.name} has an inventory of {name} already. Change it with PUT."
            raise Conflict(detail, code="placement.concurrent_update")
        provider = providers.set_inventories(tx, provider, {**provider.inventories, **added})
    location = f"/resource_providers/{provider.uuid}/inventories/{name}"
    return replace(_one(provider, name), location=location)


@route(
    "DELETE", _ALL, Role.ADMIN, since=5, statuses=(204,), errors={404: NO_PROVIDER, 409: _IN_USE}
)
def delete_inventories(call: Call, uuid: str) -> Reply:
    """Delete all of a provider's inventories."""
    with call.ledger.write() as tx:
        providers.set_inventories(tx, providers.get(tx.snapshot, path_uuid(uuid)), {})
    return Reply()


@route("GET", _ONE, Role.READER, reply=ProviderInventory, errors={404: _NO_INVENTORY})
def show_inventory(call: Call, uuid: str, resource_class: str) -> Reply:
    """Show one inventory."""
    provider = current_provider(call, uuid)
    if resource_class not in provider.inventories:
        raise NotFound(_lacks(provider, resource_class))
    return _one(provider, resource_class)


@route(
    "PUT",
    _ONE,
    Role.ADMIN,
    subject=provider_in_path,
    body=ProviderInventory,
    reply=ProviderInventory,
    errors={
        400: "It has no such inventory yet.",
        404: "There is no such provider or class.",
        409: STALE_PROVIDER,
    },
)
def set_inventory(call: Call, uuid: str, resource_class: str) -> Reply:
    """Replace one inventory."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid), call.body["generation"])
        changed = {resource_class: read_inventory(call, resource_class, call.body)}
        if resource_class not in provider.inventories:
            custom_names.created_at(tx.vocabulary, Kind.CLASS, resource_class)  # Else a 404.
            raise Invalid(f"{_lacks(provider, resource_class)} Add it with POST.")
        provider = providers.set_inventories(tx, provider, {**provider.inventories, **changed})
    return _one(provider, resource_class)


@route(
    "DELETE",
    _ONE,
    Role.ADMIN,
    statuses=(204,),
    errors={404: _NO_INVENTORY, 409: "It has allocations (`placement.concurrent_update`)."},
)
def delete_inventory(call: Call, uuid: str, resource_class: str) -> Reply:
    """Delete one inventory."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid))
        kept = dict(provider.inventories)
        if kept.pop(resource_class, None) is None:
            raise NotFound(_lacks(provider, resource_class))
        try:
            providers.set_inventories(tx, provider, kept)
        except providers.InventoryInUse as error:
            # On this route alone, clients know the refusal by another code.
            raise Conflict(error.detail, code="placement.concurrent_update") from None
    return Reply()


def _one(provider: Provider, resource_class: str) -> Reply:
    record = asdict(provider.inventories[resource_class]) | {"generation": provider.generation}
    return Reply(record, modified=provider.updated_at)


def _lacks(provider: Provider, resource_class: str) -> str:
    # neutron-lib matches the first four words.
    return f"No inventory of class {resource_class[:255]} is on {provider.name}."
