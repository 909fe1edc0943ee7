"""Which steps of a plan can be held now.

A step is held only if it fits while every held one is still on both its nodes. So held steps may
run in any order and all at once, and one that needs what another frees waits for that to end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from placement.errors import Refusal, listing
from placement.model import places
from placement.model.move import CannotMove, MoveRequest
from placement.model.state import ClusterState
from placement.planning.affinity_units import AffinityUnit
from placement.planning.evacuate import stuck_reason
from placement.planning.failover import changes
from placement.planning.place import Unplaced, place
from placement.planning.plan import after
from placement.planning.rebalance.options import Moves, Policy


@dataclass(frozen=True)
class Pending:
    """A step that is not held yet. Nodes and workloads go by UUID."""

    number: int
    workloads: Sequence[str]
    source: str
    target: str
    is_repair: bool
    """It may use the capacity that is kept for a failover."""


def turns(
    state: ClusterState, pending: Sequence[Pending], policy: Policy, *, is_busy: bool
) -> Iterator[tuple[Pending, Moves | str]]:
    """Give each step that need not wait, with its moves or with why it is given up.

    `is_busy` says that moves of the plan are under way.
    """
    awaited: set[str] = set()
    for step in pending:
        # Overtaking could take the very capacity that an earlier step waits for.
        if awaited and (state.censuses or not awaited.isdisjoint([step.target, *step.workloads])):
            awaited.update([step.target, *step.workloads])
            continue
        try:
            moves = _moves(replace(state, censuses={}) if step.is_repair else state, step, policy)
        except Refusal as refusal:
            if is_busy:
                awaited.update([step.target, *step.workloads])
            else:
                yield step, refusal.detail
        else:
            yield step, moves
            state, is_busy = _under_way(state, moves), True


def _moves(state: ClusterState, step: Pending, policy: Policy) -> Moves:
    """Plan the step again, on the cluster as it is. Raises if it does not work now."""
    known, members = state.snapshot.providers, [state.workloads[u] for u in step.workloads]
    if step.source not in known or step.target not in known:
        raise CannotMove("One of its nodes is gone.")
    source, target = known[step.source], places.node_name(known[step.target])
    for each in members:
        if not state.holds_on(each, source):
            raise CannotMove(f"{each.label} is no longer on {places.node_name(source)}.")
        if why := policy.leaves_alone(each) or stuck_reason(state, each, source, "Rebalance"):
            raise CannotMove(f"{each.label} stays. {why}")
    unit = AffinityUnit(members, source, MoveRequest(target=step.target))
    if way := next(unit.destinations(state, 1), None):
        return way.moves
    lead = f"{target} cannot take {listing(each.label for each in members)} now."
    found = place(state.disregarding(members), unit.demands[0])
    raise found.refusal(lead) if isinstance(found, Unplaced) else CannotMove(lead)


def _under_way(state: ClusterState, moves: Moves) -> ClusterState:
    for move in moves:
        supposed = changes.under_way(move.workload, move.source, move.target, move.relocation)
        state = after(state, [move])
        state = replace(state, workloads={**state.workloads, supposed.uuid: supposed})
        for cluster in state.censuses:
            state = state.counting(cluster, [supposed])
    return state
