"""Who uses what, and each project's limits."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.native.scope import ScopedReply
from placement.api.routing import Call, Reply, about, native
from placement.claims import quotas
from placement.forms import Choice
from placement.store import usage_report
from placement.tokens import Role


class UsageQuery(Schema):
    by = about("By default, `project`.", Choice(["project", "tag", "proxmox_pool"]))


class Sums(Schema):
    guests = fields.Integer(attribute="consumers")
    resources = about("By class.", fields.Dict(fields.String(), fields.Integer()))


class UsageReport(ScopedReply):
    by = fields.String()
    usage = about("By name.", fields.Dict(fields.String(), fields.Nested(Sums)))
    others = about("The guests with no tag, or in no pool.", fields.Nested(Sums, allow_none=True))


class LimitView(Schema):
    limit = about("Null if there is none.", fields.Integer(allow_none=True))
    used = fields.Integer()


def _only(what: str) -> fields.Field[Any]:
    names = fields.List(fields.String(), allow_none=True)
    return about(f"The only {what} that it may use. Null for any.", names)


class QuotaView(Schema):
    claims = fields.Nested(LimitView)
    resources = about("By class.", fields.Dict(fields.String(), fields.Nested(LimitView)))
    max_priority = fields.Integer()
    clusters = _only("clusters")
    pools = _only("pools of nodes")
    storages = _only("storages")
    ip_pools = _only("IP pools")


class Quotas(Schema):
    quotas = about("By project.", fields.Dict(fields.String(), fields.Nested(QuotaView)))


@native("GET", "/reports/usage", Role.READER, query=UsageQuery, reply=UsageReport, heavy=True)
def show_usage(call: Call) -> Reply:
    """Sum guests and resources. Templates, replicas and the sources of moves are left out.

    By project, it is what each holds, with or without a guest, and only an admin sees other
    projects. By tag or pool, it is what the guests take. A guest counts for each of its tags.
    """
    by = call.query.get("by", "project")
    only = call.caller.only_project if by == "project" else None
    with call.ledger.database.read() as connection:
        found: dict[Any, Any] = (
            usage_report.by_project(connection, only)
            if by == "project"
            else usage_report.by_fact(connection, by)
        )
    others = found.pop(None, None)
    usage = dict(sorted(found.items()))
    return Reply({"by": by, "usage": usage, "others": others, "only_project": only})


@native("GET", "/quotas", Role.READER, reply=Quotas)
def list_quotas(call: Call) -> Reply:
    """Show each project's limits beside its use. Only an admin sees other projects."""
    settings, shown = call.settings, {}
    with call.ledger.read() as reading:
        for project, quota in sorted(settings.quotas.items()):
            if call.caller.only_project in (None, project):
                limits = quotas.beside_use(reading, settings, project)
                found = {name: each._asdict() for name, each in limits.items()}
                shown[project] = {**vars(quota), "claims": found.pop("claims"), "resources": found}
    return Reply({"quotas": shown})
