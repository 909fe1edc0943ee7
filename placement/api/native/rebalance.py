"""Rebalancing a cluster."""

from marshmallow import Schema, fields

from placement.api.native.plan_views import UNDER_WAY, LeftView, PlanMoveView, ViolationView
from placement.api.native.scope import NO_CLUSTER, DryRun, path_cluster
from placement.api.routing import Call, Reply, about, native
from placement.config.section import schema_of
from placement.operations import rebalancing
from placement.operations.rebalancing import RebalanceRequest
from placement.tokens import Role

_PATH = "/clusters/<name>/rebalance"


class RebalanceMoveView(PlanMoveView):
    goal = about("`overfull`, `rule`, `failover` or `load`.", fields.String())
    reason = about("Why it is made.", fields.String())
    gain = about(
        "By how many points the higher of its two nodes' loads falls. A repair's may be negative. "
        "Guests that move together each state the gain of them all.",
        fields.Float(),
    )


class NodeLoadView(Schema):
    node = fields.String()
    open = about("Whether it takes guests.", fields.Boolean())
    # A schema has a method called `load`.
    highest = about(
        "The larger of `memory` and `cpu`.", fields.Float(attribute="load", data_key="load")
    )
    memory = about("Allocated, in percent of capacity.", fields.Float())
    cpu = about("Allocated, in percent of capacity.", fields.Float())


class BalanceView(Schema):
    peak = about("The highest load of an open node, in percent.", fields.Float())
    spread = about("The highest load less the lowest, among open nodes.", fields.Float())
    overfull = about("The nodes whose load is above 100%.", fields.List(fields.String()))
    violations = fields.List(fields.Nested(ViolationView))
    survives = about("Whether the failover check passes.", fields.Boolean())
    nodes = fields.List(fields.Nested(NodeLoadView))


class LeftAloneView(Schema):
    containers = about("Running ones, without `restart_containers`.", fields.Integer())
    ha_balanced = about("Those that Proxmox's own balancer manages.", fields.Integer())


class RebalanceView(Schema):
    cluster = fields.String()
    state = about(
        "`idle` (none was begun), `moving`, `done`, `failed` (some move did not succeed) or "
        "`stopped`.",
        fields.String(),
    )
    migrate = fields.Boolean()
    moves = about("In order.", fields.List(fields.Nested(RebalanceMoveView)))
    before = about("When it was planned.", fields.Nested(BalanceView, allow_none=True))
    after = about("As planned, with every move made.", fields.Nested(BalanceView, allow_none=True))
    complete = about("False if `max_moves` cut the plan short.", fields.Boolean())
    stuck = about(
        "The guests that still break a rule or overfill a node, and cannot move.",
        fields.List(fields.Nested(LeftView)),
    )
    left_alone = about("How many guests were not considered.", fields.Nested(LeftAloneView))
    dry_run = about("Present on a dry run.", fields.Boolean())


@native(
    "POST",
    _PATH,
    Role.ADMIN,
    query=DryRun,
    body=schema_of(RebalanceRequest),
    reply=RebalanceView,
    errors={
        **NO_CLUSTER,
        403: "`migrate` needs the cluster's `allow_migrate` (`placement.not_allowed`).",
        409: UNDER_WAY,
        503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
    },
    heavy=True,
)
def rebalance_cluster(call: Call, name: str) -> Reply:
    """Plan moves that mend overfull nodes, broken rules and failover, and even out the load."""
    ledger, settings = call.ledger, call.settings
    cluster = path_cluster(settings, name)
    if call.query.get("dry_run"):
        return Reply(rebalancing.preview(ledger, settings, cluster, call.body) | {"dry_run": True})
    return Reply(rebalancing.begin(ledger, settings, cluster, call.body, call.caller.name))


@native("GET", _PATH, Role.ADMIN, reply=RebalanceView, errors=NO_CLUSTER)
def show_rebalance(call: Call, name: str) -> Reply:
    """Show how far the cluster's latest rebalancing has come."""
    cluster = path_cluster(call.settings, name)
    with call.ledger.read() as reading:
        return Reply(rebalancing.progress(reading, call.settings, cluster))


@native("DELETE", _PATH, Role.ADMIN, reply=RebalanceView, errors=NO_CLUSTER)
def stop_rebalance(call: Call, name: str) -> Reply:
    """Give up the moves that have not started. The others go on."""
    cluster = path_cluster(call.settings, name)
    rebalancing.stop(call.ledger, call.settings, cluster, call.caller.name)
    return show_rebalance(call, name)
