"""What planners return. `operations.apply` carries it out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from placement.ledger.values import Write
from placement.model import usage
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.move import Move
from placement.model.order import Order
from placement.model.state import ClusterState
from placement.model.usage import Relocation
from placement.model.workload import Member, Workload
from placement.planning.place import Placed
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.search import Candidates


@dataclass(frozen=True)
class PlannedMove:
    workload: Workload
    source: Provider
    target: Provider
    relocation: Relocation
    taken: Allocations
    """What it adds on the target."""
    bwlimit: int | None = None

    @classmethod
    def of(cls, placed: Placed, source: Provider) -> "PlannedMove":
        workload, relocation = placed.demand.workload, placed.relocation(source)
        return cls(
            workload, source, placed.node, relocation, placed.taken, placed.demand.move.bwlimit
        )

    def arrived(self, state: ClusterState) -> Workload:
        """Its workload, as that will be on the target."""
        return self.workload.moved(state.snapshot, self.target, self.relocation)


@dataclass(frozen=True)
class Stuck:
    workload: Workload
    why: str


@dataclass(frozen=True)
class Decision:
    """All that an order is to change. `service.save` writes it."""

    claim: Claim
    """As it will be."""
    before: Claim | None
    writes: Sequence[Write] = ()
    why: str = ""
    """For its event. Empty if it needs none."""
    adopted: Guest | None = None
    """The guest that it takes over, as that will be."""
    explanation: Mapping[str, Any] | None = None
    found: Candidates | None = None
    """With `explanation`: the places that it scores."""


@dataclass(frozen=True)
class Placement:
    """What becomes of an order: its claim is placed, changed or queued."""

    order: Order
    decision: Decision
    builds: bool = False
    promised: Claim | None = None
    """The claim as it will stand, once the plan's evictions are done."""
    cooldown: float = 0
    """For how long the promised VMID may yet have to cool."""
    move: Move | None = None
    """The claim's latest, for the reply."""

    @property
    def claim(self) -> Claim:
        """As it will be."""
        return self.decision.claim.creating() if self.builds else self.decision.claim

    @property
    def standing(self) -> Claim | None:
        """The claim on the place that it gets or is promised, if there is one."""
        claim = self.promised or self.claim
        return claim if claim.root_uuid else None


@dataclass(frozen=True)
class Eviction:
    claim: Claim
    why: str
    beneficiary: str = ""
    """The UUID of the claim that needs its resources."""
    if_stopped: bool = False
    """It consented only because its guest is stopped."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    basis: ClusterState | None = None
    """The state that it was made for, if that was outside the transaction that applies it."""
    placements: Sequence[Placement] = ()
    evictions: Sequence[Eviction] = ()
    moves: Sequence[PlannedMove] = ()
    unplaced: Sequence[Stuck] = ()


def after(state: ClusterState, moves: Iterable[PlannedMove]) -> ClusterState:
    """The state while these moves are under way."""
    for move in moves:
        state = state.adding(move.workload, move.target.uuid, move.taken)
    return state


def ended(state: ClusterState, moves: Iterable[PlannedMove]) -> ClusterState:
    """The state once these moves have ended. Its workloads stay as they were."""
    for move in moves:
        left = move.workload
        before, now = _footprint(left), _footprint(move.arrived(state))
        snapshot = state.snapshot.updated(usage.vacated(state.snapshot, usage.beyond(before, now)))
        ruled = {
            rule: {
                **state.members.get(rule, {}),
                left.uuid: Member(left.name_in(rule), move.target.uuid),
            }
            for rule in left.rules(state.settings)
        }
        members = {**state.members, **ruled} if ruled else state.members
        state = replace(state, snapshot=snapshot, members=members).using(usage.net([now], [before]))
    return state


def _footprint(workload: Workload) -> Allocations:
    return usage.total([workload.allocations, workload.replicas])
