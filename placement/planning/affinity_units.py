"""Workloads that leave a node, in units that must go to one node together, or not at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from placement.model import usage
from placement.model.move import MoveRequest
from placement.model.state import ClusterState
from placement.model.workload import Rule, Workload
from placement.planning.demand import Demand
from placement.planning.disk_copies import why_ids_stay
from placement.planning.packing import Option
from placement.planning.place import Placed, Unplaced, place
from placement.planning.plan import PlannedMove, after
from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class Destination(Option):
    moves: tuple[PlannedMove, ...]
    """One for each of the unit."""


@dataclass(frozen=True, eq=False)
class AffinityUnit:
    members: Sequence[Workload]
    source: Provider
    request: MoveRequest
    avoided: frozenset[str] = frozenset()

    @property
    def demands(self) -> list[Demand]:
        """Those whose disks must keep their storage ids are planned without another."""
        same_ids = replace(self.request, storage=None)
        demands = (
            Demand.to_move(each, same_ids if why_ids_stay(each.guest) else self.request)
            for each in self.members
        )
        return [replace(each, avoided=self.avoided) for each in demands]

    def size(self, snapshot: Snapshot) -> tuple[int, ...]:
        held = usage.by_class(usage.total(each.local(snapshot) for each in self.members))
        return tuple(held.get(name, 0) for name in (MEMORY_MB, VCPU, DISK_GB))

    def rules(self, state: ClusterState, policy: str) -> frozenset[Rule]:
        every = (rule for each in self.members for rule in each.rules(state.settings))
        return frozenset(rule for rule in every if rule.policy == policy)

    def destinations(self, state: ClusterState, limit: int) -> Iterator[Destination]:
        """The ways for all of them to go, best first."""
        first, *others = self.demands
        # Or each would be held back by the others, which are still on the source.
        state = state.disregarding(self.members) if others else state
        leading = place(state, first, None if others else limit)
        for option in leading.options() if isinstance(leading, Placed) else ():
            moves, node = [PlannedMove.of(option, self.source)], option.node.uuid
            for demand in others:
                there = Restriction("group", "elsewhere", frozenset([node]))
                following = place(after(state, moves), demand.limited(there))
                if isinstance(following, Unplaced):
                    break
                moves.append(PlannedMove.of(following, self.source))
            else:
                taken = usage.across_spaces(state.snapshot, usage.total(m.taken for m in moves))
                needs = {(uuid, name): amount for uuid, name, amount in usage.entries(taken)}
                yield Destination(node, needs, tuple(moves))
