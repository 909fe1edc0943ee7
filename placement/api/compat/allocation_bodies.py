"""The bodies that write allocations, and what they mean to the ledger."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, ValidationError, fields
from marshmallow.validate import Length, Regexp

from placement import containers
from placement.api.compat.values import ByUuid, Uuid, Whole, amounts, symbol, text
from placement.api.routing import Call, about
from placement.api.versions import since, until
from placement.ledger.values import Write

MAX_CONSUMERS = 1000
NOBODY = "00000000-0000-0000-0000-000000000000"
"""The project and user of a consumer written before 1.8."""

REFUSALS = {
    400: "A provider or class does not exist.",
    403: "A claimer named another project, or another project's consumer.",
    409: "It does not fit; or `consumer_generation` is stale (`placement.concurrent_update`); or "
    "the consumer belongs to a claim or to sync (`placement.consumer.managed`); or a quota is "
    "used up (`placement.quota_exceeded`, `placement.exceeded_number_of_vms`); or it takes "
    "capacity that a failover needs (`placement.failover_at_risk`).",
}


class Holding(Schema):
    resources = amounts(required=True, validate=Length(1))
    generation = about("The provider's generation. Ignored in a write.", Whole())


class ProviderReference(Schema):
    uuid = Uuid(required=True)


class ListedHolding(Schema):
    resource_provider = fields.Nested(ProviderReference, required=True)
    resources = amounts(required=True, validate=Length(1))


def mappings() -> fields.Dict:
    suffix = fields.String(validate=Regexp(r"^[a-zA-Z0-9_-]{0,64}$", error="Not a suffix."))
    by_suffix = containers.Dict(
        suffix, containers.List(Uuid(), validate=Length(1)), validate=Length(1)
    )
    return since(34, about("The providers that serve each group. Ignored in a write.", by_suffix))


def _holdings(**options: Any) -> ByUuid:
    field = ByUuid(fields.Nested(Holding), required=True, data_key="allocations", **options)
    return about("By provider UUID. Where it may be empty, that deletes the consumer.", field)


def _not_empty(holdings: Any) -> None:
    if not holdings:
        raise ValidationError("Cannot be empty.")


class ConsumerFields(Schema):
    project_id = since(8, text(required=True))
    user_id = since(8, text(required=True))
    consumer_generation = since(
        28,
        about(
            "As last read; null for a new consumer.",
            Whole(required=True, allow_none=True),
        ),
    )
    consumer_type = since(38, about("Such as `INSTANCE`.", symbol(required=True)))
    mappings = mappings()


class ConsumerWrite(ConsumerFields):
    holdings = _holdings()


class SingleWrite(ConsumerFields):
    listed = until(
        11,
        containers.List(
            fields.Nested(ListedHolding), required=True, validate=_not_empty, data_key="allocations"
        ),
    )
    filled = since(12, until(27, _holdings(validate=_not_empty)))
    holdings = since(28, _holdings())


def consumer_writes(least: int, **options: Any) -> ByUuid:
    count = Length(least, MAX_CONSUMERS, error="Must name {min} to {max} consumers.")
    return about(
        "By consumer UUID.", ByUuid(fields.Nested(ConsumerWrite), validate=count, **options)
    )


def to_write(call: Call, consumer: str, body: Mapping[str, Any]) -> Write:
    holdings = body.get("holdings") or body.get("filled") or {}
    holdings |= {each["resource_provider"]["uuid"]: each for each in body.get("listed", ())}
    return Write(
        consumer,
        {provider: holding["resources"] for provider, holding in holdings.items()},
        project=body.get("project_id") or call.caller.only_project or NOBODY,
        user=body.get("user_id", NOBODY),
        type=body.get("consumer_type"),
        generation=body.get("consumer_generation", "any"),
    )
