"""One cluster between two moves: its nodes' loads, its workloads, and its spare capacity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from placement.lazy import cached_property
from placement.model import places
from placement.model.census import Census, Residents
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.failover.restarts import Restarts
from placement.planning.failover.spare import Lost, Spare, in_order
from placement.planning.plan import PlannedMove, ended
from placement.scheduler.model import Resources
from placement.scheduler.names import DISABLED, MEMORY_MB, SET_ASIDE, VCPU
from placement.scheduler.provider_index import Mask, Vector

CLASSES = (MEMORY_MB, VCPU)
"""What a load is made of. These are also the first dimensions of `Restarts`."""


@dataclass(frozen=True)
class Layout:
    """Nodes are positions in `restarts.nodes`, and amounts are by node and class."""

    state: ClusterState
    census: Census
    restarts: Restarts
    capacity: Vector
    used: Vector
    """Once the moves that others have begun are over."""
    is_open: Mask
    """Whether a node takes guests."""

    @classmethod
    def of(cls, state: ClusterState, census: Census) -> "Layout":
        restarts = Restarts.of(state, census)
        nodes = [state.snapshot.providers[each.uuid] for each in restarts.nodes]
        used = np.array([amounts(node.used) for node in nodes]).reshape(-1, len(CLASSES))
        free = np.array([[node.free(name) for name in CLASSES] for node in nodes])
        capacity = used + free.reshape(used.shape)
        for at, node in enumerate(nodes):
            for each in census.residents(node.uuid).workloads.values():
                if each.is_leaving(node):
                    used[at] -= needs_of([each])
        is_open = np.array([not {DISABLED, SET_ASIDE} & n.traits for n in nodes], np.bool_)
        return cls(replace(state, censuses={}), census, restarts, capacity, used, is_open)

    def uuid(self, at: int) -> str:
        return self.restarts.nodes[at].uuid

    def name(self, at: int) -> str:
        return places.node_name(self.restarts.nodes[at])

    def residents(self, at: int) -> Residents | None:
        return self.census.by_node.get(self.uuid(at))

    def workloads_on(self, at: int) -> list[Workload]:
        return sorted(self.spare.workloads_on(at), key=in_order)

    @cached_property
    def shares(self) -> Vector:
        shares: Vector = self.used / np.maximum(self.capacity, 1)
        return shares

    @cached_property
    def loads(self) -> Vector:
        """The larger of each node's shares."""
        loads: Vector = self.shares.max(axis=1)
        return loads

    @cached_property
    def free(self) -> Vector:
        free: Vector = np.maximum(self.capacity - self.used, 0)
        return free

    def fullest_first(self) -> list[int]:
        return [int(at) for at in np.argsort(-self.loads, kind="stable")]

    def overfull(self) -> list[int]:
        return [at for at in self.fullest_first() if self.loads[at] > 1]

    @cached_property
    def spare(self) -> Spare:
        return Spare(self.state, self.census, self.restarts, self.census.promised)

    @cached_property
    def losses(self) -> list[Lost]:
        """What the failover check tries: one node, or as many as the cluster is to tolerate."""
        return self.spare.losses(max(1, self.census.tolerate))

    def failing(self) -> Iterator[Lost]:
        """Give the losses that would leave some workload without capacity."""
        return filter(self.spare.left, self.spare.in_doubt(self.losses))

    def after(self, moves: Sequence[PlannedMove]) -> "Layout":
        """Suppose that these moves have ended."""
        state, used = ended(self.state, moves), self.used.copy()
        for move in moves:
            used[self.restarts.position[move.source.uuid]] -= needs_of([move.workload])
            used[self.restarts.position[move.target.uuid]] += needs_of([move.workload])
        census = self.census.replacing(state.snapshot, (), [move.arrived(state) for move in moves])
        return replace(self, state=state, census=census, used=used)


def amounts(held: Resources) -> Vector:
    return np.array([held.get(name, 0) for name in CLASSES], np.float64)


def needs_of(workloads: Sequence[Workload]) -> Vector:
    held = [resources for each in workloads for resources in each.allocations.values()]
    return np.array([sum(each.get(name, 0) for each in held) for name in CLASSES], np.float64)
