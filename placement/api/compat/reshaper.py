"""Moving inventories and their allocations together."""

from marshmallow import Schema, fields
from marshmallow.validate import Length

from placement.api.compat.allocation_bodies import consumer_writes, to_write
from placement.api.compat.inventories import Inventories, read_inventories
from placement.api.compat.values import ByUuid
from placement.api.routing import Call, Reply, about, route
from placement.errors import Invalid
from placement.ledger import allocations, providers
from placement.tokens import Role


class Reshape(Schema):
    inventories = about(
        "By provider UUID.", ByUuid(fields.Nested(Inventories), required=True, validate=Length(1))
    )
    allocations = consumer_writes(0, required=True)


@route(
    "POST",
    "/reshaper",
    Role.ADMIN,
    since=30,
    body=Reshape,
    statuses=(204,),
    errors={
        400: "A provider does not exist (`placement.resource_provider.not_found`).",
        409: "A generation is stale, the allocations do not fit, or a removed class stays in use.",
    },
)
def reshape(call: Call) -> Reply:
    """Replace inventories and allocations in one step, as when a class moves to a child."""
    writes = [to_write(call, uuid, body) for uuid, body in call.body["allocations"].items()]
    with call.ledger.write() as tx:
        inventories = {}
        for uuid, body in call.body["inventories"].items():
            try:
                providers.get(tx.snapshot, uuid, body["generation"])
            except providers.NoSuchProvider as error:
                raise Invalid(error.detail, code="placement.resource_provider.not_found") from None
            inventories[uuid] = read_inventories(call, body)
        allocations.reshape(tx, inventories, writes)
    return Reply()
