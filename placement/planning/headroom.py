"""How many more guests fit: claims are placed one after another, as real ones would be."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

from placement.model.claim import Claim
from placement.model.order import Order
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Member, Rule, Workload
from placement.planning.demand import Demand, Mode
from placement.planning.evacuate import evacuate
from placement.planning.place import Unplaced, place
from placement.planning.plan import Stuck, after
from placement.scheduler.explain import explain
from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB


@dataclass(frozen=True)
class Supply:
    """Something countable that claims use up, beside the resources of nodes."""

    name: str
    why: str
    """For when it has run out."""
    left: int
    takes: Sequence[int]
    """For each shape."""


@dataclass
class Headroom:
    state: ClusterState
    """With all that fit."""
    limited_by: str
    why: str
    by_node: Counter[str] = field(default_factory=Counter)
    """By root UUID."""
    by_shape: Counter[int] = field(default_factory=Counter)


def fill(
    state: ClusterState,
    cluster: str,
    mix: Sequence[tuple[Order, int]],
    supplies: Sequence[Supply],
    most: int,
    is_late: Callable[[], bool],
) -> Headroom:
    """Place so many of each shape in turn, round after round, until one is refused."""
    found = Headroom(state, "limit", f"The count stopped at {most:,}. More may fit.")
    left, storages = [each.left for each in supplies], set[str]()
    turns = cycle(shape for shape, (_, count) in enumerate(mix) for _ in range(count))
    for number, shape in enumerate(islice(turns, most)):
        order = mix[shape][0]
        claim = Claim.supposed(order.project, name_of(order.request), order.request)
        workload = Workload(f"guest {number + 1}", claim=claim)
        placed = place(
            found.state, Demand(workload, Mode.ARRIVE, order.request, order.restrictions)
        )
        if isinstance(placed, Unplaced):
            return replace(found, limited_by=_cause(placed, storages), why=placed.refusal().detail)
        for at, supply in enumerate(supplies):
            left[at] -= supply.takes[shape]
            if supply.takes[shape] and left[at] < 0:
                return replace(found, limited_by=supply.name, why=supply.why)
        state = found.state.adding(workload, placed.node.uuid, placed.taken)
        found.state = state.counting(cluster, [workload.holding(placed.taken)])
        found.by_node[placed.node.uuid] += 1
        found.by_shape[shape] += 1
        storages.update(filter(None, (part["storage"] for part in placed.parts.values())))
        if is_late():
            why = f"The count took too long, and stopped at {number + 1:,}. More may fit."
            return replace(found, why=why)
    return found


def name_of(shape: ClaimRequest) -> str:
    """A shape's name matters only to the rules that select by name."""
    return str(shape.name or "a new guest")


def without_nodes(
    state: ClusterState, cluster: str, nodes: Iterable[Provider]
) -> tuple[ClusterState, list[Stuck]]:
    """Suppose that these nodes are gone, and their workloads on the others. Some may not fit."""
    uuids = [node.uuid for node in nodes]
    for uuid in uuids:
        state = state.without_node(uuid)
    stuck: list[Stuck] = []
    for uuid in uuids:
        here = state.censuses[cluster].residents(uuid).workloads
        # Locks and the like pass, and a claim's owner would move it, so only constraints count.
        plan = evacuate(replace(state, workloads=here), state.snapshot.providers[uuid], forced=True)
        stuck += plan.unplaced
        moved = [
            each.workload.moved(state.snapshot, each.target, each.relocation) for each in plan.moves
        ]
        state = after(state, plan.moves).counting(cluster, moved)
        state = replace(state, members=_arrived(state, {each.uuid for each in moved}))
    return state, stuck


def _arrived(state: ClusterState, uuids: set[str]) -> Mapping[Rule, Mapping[str, Member]]:
    return {
        rule: {u: Member(m.label, m.nodes[-1]) if u in uuids else m for u, m in members.items()}
        for rule, members in state.members.items()
    }


def _cause(refused: Unplaced, storages: set[str]) -> str:
    """Name what ran out: a class, with its storage if it is disk, or else the last rule to bite."""
    if refused.risk:
        return "failover"
    found = explain(refused.snapshot, refused.query)
    if found.nearest is None:
        return found.removed[-1].rule if found.removed else "nodes"
    if found.nearest.resource_class != DISK_GB:
        return found.nearest.resource_class
    asked = refused.demand.request.storage if refused.demand.request else None
    names = [asked] if asked else sorted(storages)
    return f"{DISK_GB} on {', '.join(names)}" if names else DISK_GB
