"""Where a claim would fit at a size that its own node refuses."""

from dataclasses import replace

from placement.errors import Refusal
from placement.model import places
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.blockers import blockers
from placement.planning.demand import Demand, Mode
from placement.planning.place import Placed, place
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Restriction


def advice(state: ClusterState, workload: Workload, request: ClaimRequest) -> str:
    """Name the best node that it could move to and then be resized on, in a sentence."""
    try:
        node = _best_node(state, workload, request)
    except Refusal:  # The resize's own refusal is the answer that matters.
        return ""
    if node is None:
        return "No node that it could move to has the capacity for this size."
    here = state.node_of(workload)
    if here and (blocked := blockers(state, workload, here)):
        return f"This size would fit on {node}, but the claim cannot move. {blocked[0].text()}"
    return f"This size would fit on {node}: move the claim there first."


def _best_node(state: ClusterState, workload: Workload, request: ClaimRequest) -> str | None:
    reachable = place(state, Demand.to_move(workload), limit=None)
    if not isinstance(reachable, Placed):
        return None
    nodes = frozenset(each.node.uuid for each in reachable.options())
    disk = workload.claim.parts.get(DISK_GB) if workload.claim else None
    if disk and not request.storage:  # A move keeps the storage's id.
        request = replace(request, storage=disk["storage"])
    limit = Restriction("target", "out of its reach", nodes)
    # Without it, since what it holds on shared storage is part of the new size.
    found = place(state.removing([workload]), Demand(workload, Mode.ARRIVE, request, (limit,)))
    return places.node_name(found.node) if isinstance(found, Placed) else None
