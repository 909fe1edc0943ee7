"""Traits, and a provider's traits."""

from collections.abc import Callable
from typing import Any

from marshmallow import Schema, ValidationError

from placement import containers
from placement.api.compat.query_fields import QueryText
from placement.api.compat.values import (
    NO_PROVIDER,
    STALE_PROVIDER,
    current_provider,
    path_uuid,
    provider_generation,
    text,
)
from placement.api.routing import Call, Reply, about, route
from placement.forms import Flag
from placement.ledger import custom_names, providers
from placement.ledger.vocabulary import Kind, standard_first
from placement.scheduler.model import Provider
from placement.tokens import Role

_OF_PROVIDER = "/resource_providers/<uuid>/traits"
_NO_TRAIT = "There is no such trait."


class NameTest(QueryText):
    def _deserialize(self, value: str, *_: Any, **__: Any) -> Callable[[str], bool]:
        operator, colon, operand = value.partition(":")
        if colon and operator == "in":
            return frozenset(operand.split(",")).__contains__
        if colon and operator == "startswith":
            return lambda name: name.startswith(operand)
        raise ValidationError("Must be startswith:PREFIX or in:NAME,NAME.")


class TraitFilter(Schema):
    name = about("`startswith:PREFIX` or `in:NAME,NAME`.", NameTest())
    associated = about("Whether some provider has it.", Flag(truthy={"true"}, falsy={"false"}))


class TraitNames(Schema):
    traits = containers.List(text(), required=True)


class ProviderTraits(TraitNames):
    generation = provider_generation()


@route("GET", "/traits", Role.READER, since=6, query=TraitFilter, reply=TraitNames)
def list_traits(call: Call) -> Reply:
    """List the standard and custom traits."""
    state = call.state
    names = list(filter(call.query.get("name"), state.vocabulary.names[Kind.TRAIT]))
    if "associated" in call.query:
        in_use = {trait for each in state.snapshot.providers.values() for trait in each.traits}
        names = [name for name in names if (name in in_use) == call.query["associated"]]
    return Reply({"traits": names})


@route("GET", "/traits/<name>", Role.READER, since=6, statuses=(204,), errors={404: _NO_TRAIT})
def show_trait(call: Call, name: str) -> Reply:
    """Check that a trait exists."""
    vocabulary = call.state.vocabulary
    return Reply(modified=custom_names.created_at(vocabulary, Kind.TRAIT, name))


@route("PUT", "/traits/<name>", Role.ADMIN, since=6, statuses=(201, 204))
def ensure_trait(call: Call, name: str) -> Reply:
    """Create a custom trait: 201, or 204 if it exists. Its name starts with `CUSTOM_`."""
    custom_names.check_custom(Kind.TRAIT, name)
    with call.ledger.write() as tx:
        is_new = custom_names.ensure(tx, Kind.TRAIT, [name])
    made = custom_names.created_at(tx.vocabulary, Kind.TRAIT, name)
    return Reply(status=201 if is_new else 204, location=f"/traits/{name}", modified=made)


@route(
    "DELETE",
    "/traits/<name>",
    Role.ADMIN,
    since=6,
    statuses=(204,),
    errors={400: "It is a standard trait.", 404: _NO_TRAIT, 409: "A provider has it."},
)
def delete_trait(call: Call, name: str) -> Reply:
    """Delete a custom trait."""
    with call.ledger.write() as tx:
        custom_names.remove(tx, Kind.TRAIT, name)
    return Reply()


@route("GET", _OF_PROVIDER, Role.READER, since=6, reply=ProviderTraits, errors={404: NO_PROVIDER})
def list_provider_traits(call: Call, uuid: str) -> Reply:
    """List a provider's traits."""
    return _traits_of(current_provider(call, uuid))


@route(
    "PUT",
    _OF_PROVIDER,
    Role.ADMIN,
    since=6,
    body=ProviderTraits,
    reply=ProviderTraits,
    errors={400: "A trait does not exist.", 404: NO_PROVIDER, 409: STALE_PROVIDER},
)
def set_provider_traits(call: Call, uuid: str) -> Reply:
    """Replace a provider's traits."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid), call.body["generation"])
        provider = providers.set_traits(tx, provider, call.body["traits"])
    return _traits_of(provider)


@route("DELETE", _OF_PROVIDER, Role.ADMIN, since=6, statuses=(204,), errors={404: NO_PROVIDER})
def delete_provider_traits(call: Call, uuid: str) -> Reply:
    """Take all traits off a provider."""
    with call.ledger.write() as tx:
        providers.set_traits(tx, providers.get(tx.snapshot, path_uuid(uuid)), [])
    return Reply()


def _traits_of(provider: Provider) -> Reply:
    body = {"traits": standard_first(provider.traits), "generation": provider.generation}
    return Reply(body, modified=provider.updated_at)
