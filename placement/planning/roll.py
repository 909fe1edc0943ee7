"""Planning a whole roll: each node is emptied in turn, on the cluster as the last one left it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from placement.errors import listing
from placement.model.census import Census
from placement.model.state import ClusterState
from placement.planning.blockers import misfit
from placement.planning.emptying import Terms, empty, is_in_the_works
from placement.planning.failover.spare import in_order
from placement.planning.plan import PlannedMove, Stuck, ended
from placement.scheduler import wording
from placement.scheduler.model import Provider


@dataclass(frozen=True)
class Step:
    node: Provider
    moves: Sequence[PlannedMove]
    returning: Sequence[PlannedMove]
    """Those of `moves` that are undone afterwards."""
    stuck: Sequence[Stuck]
    staying_away: Sequence[Stuck]


def roll(
    state: ClusterState,
    census: Census,
    nodes: Sequence[Provider],
    terms: Terms,
    *,
    return_guests: bool,
) -> Iterator[Step]:
    """Plan each node's step. The state must have the members of every rule in the census."""
    for number, uuid in enumerate(each.uuid for each in nodes):
        node = state.snapshot.providers[uuid]
        residents = sorted(census.residents(node.uuid).workloads.values(), key=in_order)
        # Its step will wait for these, and then plan for what has become of them.
        here = {each.uuid: each for each in residents if not is_in_the_works(each)}
        own = replace(
            terms,
            avoided=avoided([each.uuid for each in nodes], number, return_guests=return_guests),
            ha=terms.ha and (census, terms.ha[1]),
        )
        emptying = empty(replace(state, workloads=here), node, own)
        returning, lasting, barred = [], [], []
        # Its capacity is held, so only a node that is overfull now cannot take them all back.
        left = {name: node.free(name) for name in node.used}
        for move in emptying.plan.moves:
            for name, amount in move.workload.allocations.get(node.uuid, {}).items():
                left[name] += amount
        for move in sorted(emptying.plan.moves, key=lambda each: in_order(each.workload)):
            needs = move.workload.allocations.get(node.uuid, {})
            lacking = [wording.noun(name) for name, n in needs.items() if n > left[name]]
            no_room = f"Its node is overfull, and short of {listing(lacking)}." if lacking else None
            if not (return_guests or move.workload.uuid in emptying.left_to_ha):
                lasting.append(move)
            elif why := no_room or misfit(state, move.arrived(state), node):
                lasting.append(move)
                barred.append(Stuck(move.workload, why))
            else:
                returning.append(move)
                left |= {name: left[name] - amount for name, amount in needs.items()}
        yield Step(node, emptying.plan.moves, returning, emptying.plan.unplaced, barred)
        state = ended(state, lasting)
        census = census.replacing(state.snapshot, (), [move.arrived(state) for move in lasting])


def avoided(nodes: Sequence[str], number: int, *, return_guests: bool) -> frozenset[str]:
    """Find the nodes from which a guest that stays away would have to move again."""
    return frozenset(() if return_guests else nodes[number + 1 :])
