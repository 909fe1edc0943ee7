"""Allocations."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, fields

from placement.api.compat.allocation_bodies import (
    REFUSALS,
    Holding,
    SingleWrite,
    consumer_writes,
    to_write,
)
from placement.api.compat.usages import UNTYPED
from placement.api.compat.values import (
    NO_PROVIDER,
    ByUuid,
    amounts,
    canonical_uuid,
    path_uuid,
    provider_generation,
)
from placement.api.routing import Call, Reply, about, route
from placement.api.versions import since
from placement.claims import quotas
from placement.errors import Invalid
from placement.ledger import allocations, consumers, providers
from placement.operations import rolls, spare
from placement.planning import projects
from placement.store import clusters
from placement.tokens import Role

_ONE = "/allocations/<consumer_uuid>"


class ConsumerAllocations(Schema):
    allocations = about("By provider UUID.", ByUuid(fields.Nested(Holding)))
    project_id = since(12, fields.String())
    user_id = since(12, fields.String())
    consumer_generation = since(28, fields.Integer())
    consumer_type = since(38, fields.String())


class ConsumerHolding(Schema):
    resources = amounts()
    consumer_generation = since(28, fields.Integer())


class ProviderAllocations(Schema):
    allocations = about("By consumer UUID.", ByUuid(fields.Nested(ConsumerHolding)))
    generation = provider_generation()


@route("GET", _ONE, Role.READER, reply=ConsumerAllocations)
def show_allocations(call: Call, consumer_uuid: str) -> Reply:
    """Show what a consumer holds. For an unknown consumer the reply is empty `allocations`."""
    with call.ledger.read() as reading:
        consumer = consumers.get(reading.connection, path_uuid(consumer_uuid))
    if consumer is None:
        return Reply({"allocations": {}})
    held = {
        uuid: {"resources": resources, "generation": reading.snapshot.providers[uuid].generation}
        for uuid, resources in consumer.allocations.items()
    }
    body = {
        "allocations": held,
        "project_id": consumer.project,
        "user_id": consumer.user,
        "consumer_generation": consumer.generation,
        "consumer_type": consumer.type or UNTYPED,
    }
    return Reply(body, modified=consumer.updated_at)


@route("PUT", _ONE, Role.CLAIMER, body=SingleWrite, statuses=(204,), errors=REFUSALS)
def set_allocations(call: Call, consumer_uuid: str) -> Reply:
    """Replace all that a consumer holds. A provider with capacity never refuses for being busy."""
    consumer = canonical_uuid(consumer_uuid)
    if consumer is None:
        raise Invalid(f"A consumer is named by a UUID, which {consumer_uuid[:80]} is not.")
    return _write(call, {consumer: call.body})


@route(
    "POST",
    "/allocations",
    Role.CLAIMER,
    since=13,
    body=consumer_writes(1),
    statuses=(204,),
    errors=REFUSALS,
)
def set_many_allocations(call: Call) -> Reply:
    """Replace what several consumers hold: all of them, or none."""
    return _write(call, call.body)


@route(
    "DELETE",
    _ONE,
    Role.CLAIMER,
    statuses=(204,),
    errors={404: "It holds nothing.", 409: "It belongs to a claim or to sync."},
)
def delete_allocations(call: Call, consumer_uuid: str) -> Reply:
    """Release all that a consumer holds."""
    with call.ledger.write() as tx:
        only_project = call.caller.only_project
        allocations.delete_consumer(tx, path_uuid(consumer_uuid), only_project=only_project)
    return Reply()


@route(
    "GET",
    "/resource_providers/<uuid>/allocations",
    Role.READER,
    reply=ProviderAllocations,
    errors={404: NO_PROVIDER},
)
def list_provider_allocations(call: Call, uuid: str) -> Reply:
    """List who holds what on a provider."""
    with call.ledger.read() as reading:
        provider = providers.get(reading.snapshot, path_uuid(uuid))
        holders = consumers.on_providers(reading.connection, [provider.uuid])
    held = {
        uuid: {"resources": each.allocations[provider.uuid], "consumer_generation": each.generation}
        for uuid, each in holders.items()
    }
    body = {"allocations": held, "generation": provider.generation}
    return Reply(body, modified=provider.updated_at)


def _write(call: Call, bodies: Mapping[str, Any]) -> Reply:
    writes = [to_write(call, consumer, body) for consumer, body in bodies.items()]
    whose, settings = {write.project for write in writes}, call.settings
    spare.warm(call.ledger, settings)
    with (
        call.ledger.write() as tx,
        quotas.enforced(tx, settings, whose),
        spare.enforced(tx, settings, list(bodies)),
    ):
        before, named = tx.snapshot, {uuid for each in writes for uuid in each.allocations}
        clusters.check_not_restored(tx, settings, named)
        limited = [each.consumer for each in writes if each.project in settings.quotas]
        earlier = consumers.get_many(tx.connection, limited) if limited else {}
        allocations.write(tx, writes, only_project=call.caller.only_project)
        rolls.check_room_not_held(tx, before, named)
        projects.check_writes(tx.snapshot, settings, writes, earlier.values())
    return Reply()
