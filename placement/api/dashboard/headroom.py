"""The form that asks how many more guests fit, perhaps with more nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marshmallow import ValidationError

from placement.api.dashboard.layout import Typed, chosen_cluster, page, render
from placement.api.dashboard.shapes import Shape, request_of
from placement.api.native.failover import count_capacity
from placement.api.routing import Call, Parameters, Reply, about
from placement.errors import Invalid, Refusal
from placement.forms import Count, problems
from placement.operations.capacity import MOST_ADDED, CapacityRequest, NewNodes
from placement.store import overview


class Question(Shape):
    tolerate = about(
        "How many node failures to keep capacity for. Default: as configured.", Typed()
    )
    add = about("How many nodes to add.", Typed())
    like = about("The node that they are copies of.", Typed())
    remove = about("A node to do without.", Typed())


@page("/capacity", query=Question, errors={404: "The config has no such cluster."})
def capacity_page(call: Call) -> Reply:
    """Count how many more guests of a size fit, and say what runs out first."""
    cluster = chosen_cluster(call)
    with call.ledger.read() as reading:
        found = overview.read(reading, call.settings, cluster)
    request = answer = problem = None
    try:
        if cluster and call.query.keys() - {"cluster"}:
            request = _request(call.query)
            answer = count_capacity(replace(call, query=Parameters(), body=request), cluster).body
    except Refusal as refusal:
        problem = refusal
    return render(
        call,
        "capacity",
        problem.status if problem else 200,
        cluster=cluster,
        clusters=list(call.settings.cluster),
        nodes=[node.node for node in found.nodes],
        pools=[pool.name for pool in found.pools],
        asked=request,
        answer=answer,
        problem=problem and problem.detail,
    )


def _request(typed: Mapping[str, Any]) -> CapacityRequest:
    shape, like = request_of(typed), typed.get("like")
    count = _number(typed.get("add"), "Add nodes", MOST_ADDED)
    if count and not like:
        raise Invalid("Choose the node that the added ones are like.")
    return CapacityRequest(
        shape=shape,
        tolerate_node_failures=_number(typed.get("tolerate"), "Failures to survive", 2),
        add_nodes=(NewNodes(like=like, count=count or 1),) if like and count != 0 else (),
        remove_nodes=(typed["remove"],) if typed.get("remove") else (),
    )


def _number(text: str | None, label: str, most: int) -> int | None:
    try:
        return Count(0, most).deserialize(text) if text else None
    except ValidationError as error:
        raise Invalid(" ".join(problems(error.messages, label))) from None
