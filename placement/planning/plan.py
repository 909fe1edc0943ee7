"""What a planner returns for several workloads. `claims.apply` carries it out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from placement.model.state import ClusterState
from placement.model.usage import Relocation
from placement.model.workload import Workload
from placement.planning.place import Placed
from placement.scheduler.model import Allocations, Provider


@dataclass(frozen=True)
class PlannedMove:
    workload: Workload
    source: Provider
    target: Provider
    relocation: Relocation
    taken: Allocations
    """What it adds on the target."""

    @classmethod
    def of(cls, placed: Placed, source: Provider) -> "PlannedMove":
        workload, relocation = placed.demand.workload, placed.relocation(source)
        return cls(workload, source, placed.node, relocation, placed.taken)


@dataclass(frozen=True)
class Stuck:
    workload: Workload
    why: str


@dataclass(frozen=True)
class Plan:
    basis: ClusterState
    """The state that it was made for."""
    moves: Sequence[PlannedMove] = ()
    unplaced: Sequence[Stuck] = ()


def after(state: ClusterState, moves: Iterable[PlannedMove]) -> ClusterState:
    """The state while these moves are under way."""
    for move in moves:
        state = state.adding(move.workload, move.target.uuid, move.taken)
    return state
