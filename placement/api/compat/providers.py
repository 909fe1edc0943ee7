"""Resource providers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from uuid import uuid4

from flask import request
from marshmallow import Schema, fields
from marshmallow.validate import Length

from placement.api.compat.query_fields import Aggregates, Pairs, Traits, read_group
from placement.api.compat.values import (
    NO_PROVIDER,
    Link,
    Uuid,
    current_provider,
    path_uuid,
    provider_in_path,
)
from placement.api.routing import Call, Reply, about, route
from placement.api.versions import needs, since
from placement.errors import Invalid
from placement.ledger import providers
from placement.scheduler.filters import matching_providers
from placement.scheduler.model import Provider
from placement.tokens import Role

REPARENTING = 37
_LINKS_SINCE = {"inventories": 0, "usages": 0, "aggregates": 1, "traits": 6, "allocations": 11}
_DUPLICATE = "The name or UUID is taken (`placement.duplicate_name`)."


class ProviderLinks(fields.List[Any]):
    def _serialize(self, value: Any, *_: Any, **__: Any) -> list[Any]:
        path, version = (
            f"{request.script_root}/resource_providers/{value}",
            self.metadata["version"],
        )
        parts = [part for part, first in _LINKS_SINCE.items() if first <= version]
        return [{"rel": "self", "href": path}, *({"rel": p, "href": f"{path}/{p}"} for p in parts)]


class ResourceProvider(Schema):
    uuid = Uuid()
    name = fields.String()
    generation = about("Rises with each change, to detect concurrent writes.", fields.Integer())
    parent_uuid = since(14, Uuid(data_key="parent_provider_uuid", allow_none=True))
    root_uuid = since(14, Uuid(data_key="root_provider_uuid"))
    links = ProviderLinks(fields.Nested(Link), attribute="uuid", dump_only=True)


class ResourceProviders(Schema):
    resource_providers = fields.List(fields.Nested(ResourceProvider))


class ProviderUpdate(Schema):
    name = about("Unique among providers.", fields.String(required=True, validate=Length(max=200)))
    parent_provider_uuid = since(14, about("Null for a root.", Uuid(allow_none=True)))


class ProviderCreation(ProviderUpdate):
    uuid = about("Made up by the service if left out.", Uuid())


class ProviderFilter(Schema):
    name = about("The exact name.", fields.String())
    uuid = Uuid()
    member_of = since(3, about("`UUID`, `in:UUID,UUID`; from 1.32 either after `!`.", Aggregates()))
    resources = since(4, about("Has capacity for these, as in `VCPU:2,DISK_GB:20`.", Pairs()))
    in_tree = since(14, about("In the same tree as this provider.", Uuid()))
    required = since(18, about("`A,B`; from 1.22 `!C`; from 1.39 `in:D,E`.", Traits()))


@route("GET", "/resource_providers", Role.READER, query=ProviderFilter, reply=ResourceProviders)
def list_providers(call: Call) -> Reply:
    """List the providers that match every filter."""
    state, query = call.state, call.query
    found = list(state.snapshot.providers.values())
    if query.keys() - {"name", "uuid"}:
        # With a suffix, a group is judged on each provider by itself.
        group = replace(read_group(query, "", state.vocabulary), suffix="_self")
        found = matching_providers(state.snapshot, group)
    for key in ("name", "uuid"):
        if query.get(key):
            found = [provider for provider in found if getattr(provider, key) == query[key]]
    found.sort(key=lambda provider: (_depth(provider, state.snapshot.providers), provider.name))
    modified = max((provider.updated_at for provider in found), default=None)
    return Reply({"resource_providers": found}, modified=modified)


_CREATION: dict[str, Any] = {"body": ProviderCreation, "errors": {409: _DUPLICATE}}


@route("POST", "/resource_providers", Role.ADMIN, until=19, statuses=(201,), **_CREATION)
def create_provider_quietly(call: Call) -> Reply:
    """Create a provider. The reply has only a `Location` header."""
    return Reply(location=create_provider(call).location)


@route("POST", "/resource_providers", Role.ADMIN, since=20, reply=ResourceProvider, **_CREATION)
def create_provider(call: Call) -> Reply:
    """Create a provider."""
    uuid = call.body.get("uuid") or str(uuid4())
    with call.ledger.write() as tx:
        made = providers.create(tx, uuid, call.body["name"], call.body.get("parent_provider_uuid"))
    return Reply(made, location=f"/resource_providers/{uuid}", modified=made.updated_at)


@route(
    "GET",
    "/resource_providers/<uuid>",
    Role.READER,
    reply=ResourceProvider,
    errors={404: NO_PROVIDER},
)
def show_provider(call: Call, uuid: str) -> Reply:
    """Show a provider."""
    provider = current_provider(call, uuid)
    return Reply(provider, modified=provider.updated_at)


@route(
    "PUT",
    "/resource_providers/<uuid>",
    Role.ADMIN,
    subject=provider_in_path,
    body=ProviderUpdate,
    reply=ResourceProvider,
    errors={404: NO_PROVIDER, 409: _DUPLICATE},
)
def update_provider(call: Call, uuid: str) -> Reply:
    """Rename a provider, or give it a parent. From 1.37 a parent can be changed or removed."""
    with call.ledger.write() as tx:
        provider = providers.get(tx.snapshot, path_uuid(uuid))
        parent = call.body.get("parent_provider_uuid", provider.parent_uuid)
        if parent != provider.parent_uuid:
            if provider.parent_uuid and call.version < REPARENTING:
                raise Invalid(f"{provider.name} has a parent already. {needs(REPARENTING)}")
            provider = providers.set_parent(tx, provider, parent)
        provider = providers.rename(tx, provider, call.body["name"])
    return Reply(provider, modified=provider.updated_at)


@route(
    "DELETE",
    "/resource_providers/<uuid>",
    Role.ADMIN,
    statuses=(204,),
    errors={
        404: NO_PROVIDER,
        409: "It has allocations (`placement.resource_provider.inuse`) or children "
        "(`placement.resource_provider.cannot_delete_parent`).",
    },
)
def delete_provider(call: Call, uuid: str) -> Reply:
    """Delete a provider, with its inventories, traits and aggregates."""
    with call.ledger.write() as tx:
        providers.delete(tx, providers.get(tx.snapshot, path_uuid(uuid)))
    return Reply()


def _depth(provider: Provider, known: Mapping[str, Provider]) -> int:
    """Return the provider's depth in its tree.

    Parents are listed first, so that a client can copy a listing in order.
    """
    depth = 0
    while provider.parent_uuid:
        provider, depth = known[provider.parent_uuid], depth + 1
    return depth
