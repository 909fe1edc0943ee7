"""What is in use, by provider and by project."""

from marshmallow import Schema, fields
from marshmallow.validate import Regexp

from placement.api.compat.values import NO_PROVIDER, current_provider, provider_generation, text
from placement.api.routing import Call, Reply, about, route
from placement.api.versions import since
from placement.ledger import consumers
from placement.ledger.consumers import Usage
from placement.tokens import Role

UNTYPED = "unknown"
_NO_TYPE = "Must be all, unknown, or a type in A-Z, 0-9 and _."


def _sums() -> fields.Dict:
    return fields.Dict(fields.String(), fields.Integer())


class Usages(Schema):
    usages = about("Amounts in use, by resource class.", _sums())


class ProviderUsages(Usages):
    generation = provider_generation()


class UsagesByType(Schema):
    usages = about(
        "By consumer type: amounts by resource class, and `consumer_count`.",
        fields.Dict(fields.String(), _sums()),
    )


class UsageFilter(Schema):
    project_id = text(required=True)
    user_id = text()
    consumer_type = since(
        38,
        about(
            "One type; `unknown` for consumers without; or `all` for one sum.",
            fields.String(validate=Regexp(r"^([A-Z0-9_]{1,255}|all|unknown)$", error=_NO_TYPE)),
        ),
    )


@route(
    "GET",
    "/resource_providers/<uuid>/usages",
    Role.READER,
    reply=ProviderUsages,
    errors={404: NO_PROVIDER},
)
def show_provider_usages(call: Call, uuid: str) -> Reply:
    """Show how much of each of a provider's inventories is in use."""
    provider = current_provider(call, uuid)
    used = {name: provider.used.get(name, 0) for name in provider.inventories}
    return Reply({"usages": used, "generation": provider.generation})


@route("GET", "/usages", Role.READER, since=9, until=37, query=UsageFilter, reply=Usages)
def show_usages(call: Call) -> Reply:
    """Sum what a project, or one user in it, holds."""
    return Reply({"usages": sum(_by_type(call).values(), Usage()).resources})


@route("GET", "/usages", Role.READER, since=38, query=UsageFilter, reply=UsagesByType)
def show_usages_by_type(call: Call) -> Reply:
    """Sum what a project, or one user in it, holds, by consumer type."""
    usages, wanted = _by_type(call), call.query.get("consumer_type")
    if wanted == "all" and usages:
        usages = {"all": sum(usages.values(), Usage())}
    shown = {
        kind: {**usage.resources, "consumer_count": usage.consumers}
        for kind, usage in usages.items()
        if wanted in (None, kind)
    }
    return Reply({"usages": shown})


def _by_type(call: Call) -> dict[str, Usage]:
    with call.ledger.database.read() as connection:
        found = consumers.usage_by_type(
            connection, call.query["project_id"], call.query.get("user_id")
        )
    return {kind or UNTYPED: usage for kind, usage in found.items()}
