"""A provider's aggregates."""

from marshmallow import Schema

from placement import containers
from placement.api.compat.values import (
    NO_PROVIDER,
    STALE_PROVIDER,
    Uuid,
    current_provider,
    no_repeats,
    path_uuid,
    provider_generation,
    provider_in_path,
)
from placement.api.routing import Call, Reply, route
from placement.api.versions import since
from placement.ledger import providers
from placement.tokens import Role

_PATH = "/resource_providers/<uuid>/aggregates"


class ProviderAggregates(Schema):
    aggregates = containers.List(Uuid(), required=True, validate=no_repeats)
    generation = since(19, provider_generation())


@route("GET", _PATH, Role.READER, since=1, reply=ProviderAggregates, errors={404: NO_PROVIDER})
def list_aggregates(call: Call, uuid: str) -> Reply:
    """List the aggregates that a provider is in."""
    provider = current_provider(call, uuid)
    return Reply({"aggregates": sorted(provider.aggregates), "generation": provider.generation})


@route(
    "PUT",
    _PATH,
    Role.ADMIN,
    since=1,
    until=18,
    subject=provider_in_path,
    body=containers.List(Uuid(), validate=no_repeats),
    reply=ProviderAggregates,
    errors={404: NO_PROVIDER},
)
def set_aggregates_unchecked(call: Call, uuid: str) -> Reply:
    """Replace a provider's aggregates with a bare list. Its generation stays as it is."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid))
        providers.set_aggregates(tx, provider, call.body, advance=False)
    return Reply({"aggregates": call.body})


@route(
    "PUT",
    _PATH,
    Role.ADMIN,
    since=19,
    subject=provider_in_path,
    body=ProviderAggregates,
    reply=ProviderAggregates,
    errors={404: NO_PROVIDER, 409: STALE_PROVIDER},
)
def set_aggregates(call: Call, uuid: str) -> Reply:
    """Replace a provider's aggregates. An aggregate exists by being named."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid), call.body["generation"])
        provider = providers.set_aggregates(tx, provider, call.body["aggregates"])
    return Reply({"aggregates": call.body["aggregates"], "generation": provider.generation})
