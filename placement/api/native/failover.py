"""Whether a cluster survives a node, and how many more guests it takes."""

from collections.abc import Iterable
from typing import Any

from marshmallow import Schema, fields

from placement.api.native.scope import Scope, path_cluster, project_of
from placement.api.routing import Call, Reply, about, native
from placement.config.rules import Label
from placement.config.section import schema_of
from placement.forms import Count, Flag, Form
from placement.model.workload import Workload
from placement.operations import capacity
from placement.operations.capacity import CapacityRequest
from placement.planning.failover.ha_replay import HaReplay
from placement.planning.failover.report import Outcome, outcome
from placement.planning.plan import Stuck
from placement.tokens import Role

_ERRORS = {
    404: "The config has no such cluster.",
    503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
}


class FailoverQuery(Form):
    plan = about("Also show where each guest would restart.", Flag())
    tolerate_node_failures = about("With 2, every pair of nodes is tried too.", Count(1, 2))
    across = about("A label such as `rack`: also try losing all nodes with each value.", Label())


class GuestName(Schema):
    vmid = about("Null for a consumer without a guest.", fields.Integer(allow_none=True))
    name = about(
        "The guest's, or else the claim's if the caller may see that.",
        fields.String(allow_none=True),
    )
    consumer_uuid = fields.String()


class UnplacedView(GuestName):
    reason = fields.String()


class RestartView(GuestName):
    source = fields.String()
    target = fields.String()


class LossView(Schema):
    survives = about("Whether `no_room` is empty.", fields.Boolean())
    no_room = about(
        "Those that could restart, but for which no capacity was found.",
        fields.List(fields.Nested(UnplacedView)),
    )
    tied = about("Those that can restart nowhere.", fields.List(fields.Nested(UnplacedView)))
    shortfall = about(
        "By class: how much the nodes that come nearest would need more.",
        fields.Dict(keys=fields.String(), values=fields.Integer()),
    )
    ha_overfills = about(
        "The nodes to which Proxmox's HA would send more than they have free.",
        fields.List(fields.String()),
    )
    restarts = about("How many have a place in the plan.", fields.Integer())
    plan = about("Present with `plan=true`.", fields.List(fields.Nested(RestartView)))


class NodeLossView(LossView):
    node = fields.String()


class PairLossView(LossView):
    nodes = fields.List(fields.String())


class DomainLossView(PairLossView):
    name = about("The label's value.", fields.String())


class FailoverView(Schema):
    cluster = fields.String()
    survives = about("Whether it survives every loss that was tried.", fields.Boolean())
    nodes = fields.List(fields.Nested(NodeLossView))
    pairs = about(
        "With `tolerate_node_failures=2`: the first 20 pairs that it does not survive.",
        fields.List(fields.Nested(PairLossView)),
    )
    domains = about("With `across`: each of them.", fields.List(fields.Nested(DomainLossView)))


class CapacityView(Schema):
    cluster = fields.String()
    fits = about("How many claims would succeed, one after another.", fields.Integer())
    limited_by = about(
        "What runs out first: a class, `DISK_GB on` a storage, `vmids`, `addresses`, `failover` "
        "(the spare capacity), `quota`, `max_guests`, `remove_nodes`, or a rule such as `group`. "
        "`limit` means that the count was stopped, and more may fit.",
        fields.String(),
    )
    why = about("The same, in words.", fields.String())
    nodes = about("How many on each.", fields.Dict(keys=fields.String(), values=fields.Integer()))
    shapes = about("How many of each, in the order of `mix`.", fields.List(fields.Integer()))
    survives = about("With the nodes added and removed, before the new guests.", fields.Boolean())
    survives_when_full = about("With all that fit.", fields.Boolean())
    tolerate_node_failures = about("What the count has kept capacity for.", fields.Integer())
    unplaced = about(
        "Guests of removed nodes that fit nowhere.", fields.List(fields.Nested(UnplacedView))
    )


@native(
    "GET",
    "/clusters/<name>/failover",
    Role.READER,
    query=FailoverQuery,
    reply=FailoverView,
    errors={400: "No node has the label in `across`.", **_ERRORS},
    heavy=True,
)
def show_failover(call: Call, name: str) -> Reply:
    """Say, for each node, whether its guests and claims could all restart elsewhere if it died."""
    settings = call.settings
    cluster = path_cluster(settings, name)
    with call.ledger.read() as reading:
        spare = capacity.spare_capacity(reading, settings, cluster)
        replay = HaReplay(spare, capacity.ha_scheduler(reading, settings, cluster))
    failures = call.query.get("tolerate_node_failures", 1)

    def shown(lost: tuple[int, ...]) -> dict[str, Any]:
        return _loss(call, outcome(spare, lost)) | {"ha_overfills": replay.overfills(lost)}

    nodes = [shown(lost) for lost in spare.losses(1)]
    body = {"cluster": cluster, "survives": all(each["survives"] for each in nodes), "nodes": nodes}
    if failures > 1:
        failing = (lost for lost in spare.losses(failures) if len(lost) > 1 and spare.left(lost))
        pairs = [shown(lost) for lost, _ in zip(failing, range(20), strict=False)]
        body |= {"survives": body["survives"] and not pairs, "pairs": pairs}
    if label := call.query.get("across"):
        domains = [shown(lost) | {"name": name} for name, lost in spare.domains(label).items()]
        survives = body["survives"] and all(each["survives"] for each in domains)
        body |= {"survives": survives, "domains": domains}
    return Reply(body)


@native(
    "POST",
    "/clusters/<name>/capacity",
    Role.READER,
    query=Scope,
    body=schema_of(CapacityRequest),
    reply=CapacityView,
    errors=_ERRORS,
    heavy=True,
)
def count_capacity(call: Call, name: str) -> Reply:
    """Count how many more guests of a shape fit, and say what runs out first. Nothing changes."""
    settings = call.settings
    cluster = path_cluster(settings, name)
    with call.ledger.read() as reading:
        question = capacity.question(reading, settings, cluster, project_of(call), call.body)
    answer = question.answer()
    found = answer.found
    return Reply(
        {
            "cluster": cluster,
            "fits": found.by_node.total(),
            "limited_by": found.limited_by,
            "why": found.why,
            "nodes": answer.nodes,
            "shapes": [found.by_shape[number] for number in range(len(question.mix))],
            "survives": answer.survives,
            "survives_when_full": answer.survives_when_full,
            "tolerate_node_failures": answer.tolerate,
            "unplaced": _unplaced(call, answer.unplaced),
        }
    )


def _loss(call: Call, found: Outcome) -> dict[str, Any]:
    shown = {
        "node": found.nodes[0],
        "nodes": found.nodes,
        "survives": not found.no_room,
        "no_room": _unplaced(call, found.no_room),
        "tied": _unplaced(call, found.tied),
        "shortfall": found.shortfall,
        "restarts": len(found.plan),
    }
    if call.query.get("plan"):
        shown["plan"] = [
            _named(call, each.workload) | {"source": each.source, "target": each.target}
            for each in found.plan
        ]
    return shown


def _unplaced(call: Call, stuck: Iterable[Stuck]) -> list[dict[str, Any]]:
    def reason(each: Stuck) -> str:
        # A reason may quote a claim's name, its group, or that of a guest which goes with it.
        claim, rules = each.workload.claim, each.workload.rules(call.settings)
        quotes_its_own = claim and (claim.group or claim.name in each.why)
        quotes_others = any(rule.shares_a_node and rule.kind != "group" for rule in rules)
        if quotes_others and call.caller.only_project:
            return "It must stay with other guests, so only admins can see why."
        if quotes_its_own and not _may_see(call, each.workload):
            return "Only its project and admins can see why."
        return each.why

    return [_named(call, each.workload) | {"reason": reason(each)} for each in stuck]


def _named(call: Call, workload: Workload) -> dict[str, Any]:
    guest, claim = workload.guest, workload.claim if _may_see(call, workload) else None
    name = (guest.name if guest else None) or (claim.name if claim else None)
    return {"vmid": workload.vmid, "name": name, "consumer_uuid": workload.uuid}


def _may_see(call: Call, workload: Workload) -> bool:
    return call.caller.only_project in (None, workload.project)
