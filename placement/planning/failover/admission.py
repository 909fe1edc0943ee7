"""Admission control: no change may leave more workloads without capacity after a node's loss."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from placement.errors import Conflict
from placement.model import places, usage
from placement.model.census import Census
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.failover.fitting import SEARCH_STEPS
from placement.planning.failover.restarts import Restarts
from placement.planning.failover.spare import Lost, Spare
from placement.scheduler.model import Allocations
from placement.scheduler.search import Candidates
from placement.units import counted

STEPS = 4 * SEARCH_STEPS
"""For all the places that one request tries. After that only the greedy pass counts."""


@dataclass(frozen=True)
class Risk:
    """A loss that a change would make worse."""

    cluster: str
    nodes: tuple[str, ...]
    before: int
    after: int
    """How many workloads would not fit."""

    def __str__(self) -> str:
        more = f", up from {self.before:,}" if self.before else ""
        guests = counted(self.after, "guest")
        return (
            f"The cluster {self.cluster} would not survive the loss of {' and '.join(self.nodes)}: "
            f"{guests} would have nowhere to restart{more} (tolerate_node_failures)."
        )


class FailoverAtRisk(Conflict):
    code = "placement.failover_at_risk"

    def __init__(self, risk: Risk, lead: str = "", *, can_ever_fit: bool = True) -> None:
        self.can_ever_fit = can_ever_fit
        lost: dict[str, Any] = {
            "cluster": risk.cluster,
            "node": risk.nodes[0],
            "nodes": list(risk.nodes),
        }
        super().__init__(f"{lead} {risk}".strip(), can_ever_fit=can_ever_fit, **lost)


@dataclass(frozen=True)
class Change:
    workloads: Sequence[Workload]
    """As they will be."""
    growth: Allocations
    """Negative where it frees something."""
    gone: Collection[str] = ()


def spare_of(state: ClusterState, census: Census) -> Spare:
    """Find a cluster's spare capacity, with what the state supposes."""
    census = census.replacing(state.snapshot, (), state.unsaved.values())
    census = census.replacing(state.snapshot, [each.uuid for each in state.removed])
    return Spare(state, census, Restarts.of(state, census), _taken(state, census))


class Admission:
    """Judges the changes that one request might make."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._steps = state, STEPS
        self._before: dict[str, tuple[Spare, list[Lost]]] = {}
        self.first_risk: Risk | None = None

    def guards(self, node: str) -> str | None:
        """Name the node's cluster, if that keeps spare capacity."""
        cluster = self._state.snapshot.providers[node].labels.get(places.CLUSTER)
        census = self._state.censuses.get(cluster or "")
        return cluster if census and census.tolerate else None

    def allows(self, cluster: str, change: Change) -> bool:
        before, state = self._spare(cluster)[0], self._state
        census = before.census.replacing(state.snapshot, change.gone, change.workloads)
        taken = usage.net([_taken(state, census), change.growth])
        return self.allows_spare(Spare(state, census, before.restarts, taken))

    def allows_spare(self, after: Spare) -> bool:
        before, losses = self._spare(after.census.cluster)
        for lost in after.in_doubt(losses):
            problem, free = after.loss(lost).problem, after.free_without(lost)
            if not (fit := problem.quick(free)).left:
                continue
            if fit.left > before.left(lost) and self._steps > 0:
                fit = problem.thorough(free, fit)
                self._steps -= fit.steps
            if fit.left > before.left(lost):
                losses.sort(key=lost.__ne__)  # It will likely rule the next place out too.
                names = tuple(places.node_name(after.restarts.nodes[at]) for at in lost)
                risk = Risk(after.census.cluster, names, before.left(lost), fit.left)
                self.first_risk = self.first_risk or risk
                return False
        return True

    def sift(
        self,
        find: Callable[[int | None], Candidates],
        changes: Callable[[Candidates, int], Iterable[Change]],
        limit: int | None,
    ) -> Candidates:
        """Keep the best `limit` candidates whose changes are all allowed."""
        verdicts: dict[object, bool] = {}

        def passes(found: Candidates, index: int) -> bool:
            node = found.root_uuid(index)
            if (cluster := self.guards(node)) is None:
                return True
            if (key := _likeness(found, index)) not in verdicts:
                verdicts[key] = all(self.allows(cluster, each) for each in changes(found, index))
            return verdicts[key]

        found = find(limit)
        if all(passes(found, index) for index in range(len(found))):
            return found
        found, kept = find(None) if len(found) == limit else found, list[int]()
        for index in range(len(found)):
            if len(kept) != limit and passes(found, index):
                kept.append(index)
        return found.only(kept)

    def _spare(self, cluster: str) -> tuple[Spare, list[Lost]]:
        if cluster not in self._before:
            spare = spare_of(self._state, census := self._state.censuses[cluster])
            self._before[cluster] = spare, spare.losses(census.tolerate)
        return self._before[cluster]


def _taken(state: ClusterState, census: Census) -> Allocations:
    return usage.net([census.promised], [state.withheld])


def _likeness(found: Candidates, index: int) -> object:
    """Make a key that is equal for candidates which differ only in which twin device they take."""
    known, taken = found.snapshot.providers, found.allocations(index)

    def described(uuid: str, held: Mapping[str, int]) -> str:
        provider = known[uuid]
        which = (sorted(provider.traits), provider.labels) if provider.parent_uuid else uuid
        return repr((which, held, [provider.free(name) for name in held]))

    return found.root_uuid(index), *sorted(described(uuid, held) for uuid, held in taken.items())
