"""The page that shows where each node's guests would restart."""

from dataclasses import replace

from marshmallow import Schema

from placement.api.dashboard.layout import Typed, chosen_cluster, page, paged, render
from placement.api.dashboard.tables import visible_moves
from placement.api.native.failover import show_failover
from placement.api.routing import Call, Parameters, Reply, about
from placement.errors import Unavailable
from placement.forms import Count


class Losses(Schema):
    cluster = about("By default, the first.", Typed())
    tolerate_node_failures = about(
        "With 2, every pair of nodes is tried too. By default as configured.", Count(1, 2)
    )
    lost = about("The node, or the pair as `a,b`, whose guests to list.", Typed())
    page = Count(1)


@page("/failover", query=Losses, errors={404: "The config has no such cluster."})
def failover_page(call: Call) -> Reply:
    """Show, for each node, where its guests would restart if it died, and which could not."""
    cluster, report, problem = chosen_cluster(call), None, None
    try:
        if cluster:
            configured = call.settings.cluster[cluster].tolerate_node_failures
            asked = {"tolerate_node_failures": configured, "plan": True} | call.query
            report = show_failover(replace(call, query=Parameters(asked)), cluster).body
    except Unavailable as stale:
        problem = stale.detail
    losses = sorted(report["nodes"], key=lambda loss: loss["survives"]) if report else []
    with call.ledger.read() as reading:
        moves = visible_moves(call, reading)
    return render(
        call,
        "failover",
        cluster=cluster,
        clusters=list(call.settings.cluster),
        report=report,
        losses=paged(call, losses),
        moves=moves,
        problem=problem,
    )
