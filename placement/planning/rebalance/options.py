"""Which guests may move, and which of their moves is best.

Arithmetic ranks all moves at once. The constraints are asked only about those at the top.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from placement.errors import Refusal
from placement.model import usage
from placement.model.census import Residents
from placement.model.move import MoveRequest
from placement.model.workload import Workload
from placement.planning.affinity_units import AffinityUnit
from placement.planning.demand import Demand
from placement.planning.evacuate import skip_reason, stuck_reason
from placement.planning.place import Placed, place
from placement.planning.plan import PlannedMove
from placement.planning.rebalance.layout import Layout, needs_of
from placement.planning.rule_units import must_stay_together
from placement.scheduler.names import DISK_GB, MEMORY_MB, SET_ASIDE
from placement.scheduler.provider_index import Mask, Vector

Moves = tuple[PlannedMove, ...]
"""One for each guest of a unit."""

HA_BALANCED = "Proxmox's own balancer manages it (ha-auto-rebalance)."
CONTAINER = "It is a running container, which a move restarts (restart_containers)."
_RESTART_COST = 2.0**30
"""In MiB copied: more than any migration that keeps its guest running."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    max_moves: int = 10
    tolerance: float = 0.05
    """Two nodes whose loads differ by no more than this are even."""
    restart_containers: bool = False
    ha_balances: bool = False
    """Proxmox's own balancer is on."""

    def leaves_alone(self, workload: Workload) -> str | None:
        """Say why a guest stays that could move."""
        if (guest := workload.guest) is None:
            return "It has no guest."
        if self.ha_balances and guest.facts.ha_managed and guest.facts.ha_auto_rebalance:
            return HA_BALANCED
        if _restarts(workload) and not self.restart_containers:
            return CONTAINER
        return None


@dataclass(frozen=True, eq=False)
class Unit:
    """Guests of one node that move together."""

    members: Sequence[Workload]
    source: int
    needs: Vector
    cost: float

    @property
    def key(self) -> tuple[object, ...]:
        return self.source, *(each.uuid for each in self.members)


class Table:
    """The loads after each move of these units, by unit and target."""

    def __init__(self, layout: Layout, units: Sequence[Unit]) -> None:
        self.units = units
        self.needs = np.array([each.needs for each in units]).reshape(-1, layout.used.shape[1])
        self.costs = np.array([each.cost for each in units])
        sources = np.array([each.source for each in units], np.intp)
        capacity, needs = np.maximum(layout.capacity, 1), self.needs[:, None, :]
        self.source = ((layout.used[sources] - self.needs) / capacity[sources]).max(axis=1)[:, None]
        self.target = ((layout.used + needs) / capacity).max(axis=2)
        self.peak = np.maximum(self.source, self.target)
        self.gain = np.maximum(layout.loads[sources, None], layout.loads) - self.peak
        self.fits = (needs <= layout.free).all(axis=2) & layout.is_open
        self.fits[np.arange(len(units)), sources] = False

    def ranked(self, wanted: Mask, *keys: Vector) -> Iterator[tuple[int, int]]:
        """Give the wanted moves that fit, lowest keys first, and then to the emptiest target."""
        rows, targets = np.nonzero(self.fits & wanted)
        columns = (np.broadcast_to(key, self.fits.shape) for key in (*keys, self.target))
        order = np.lexsort([column[rows, targets] for column in columns][::-1])
        return zip(rows[order].tolist(), targets[order].tolist(), strict=True)


class Options:
    """Finds the moves of one plan, and remembers those that were refused."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._units: dict[Residents, list[Unit]] = {}
        self._stays: dict[tuple[object, ...], str | None] = {}
        self._refused: dict[tuple[object, ...], tuple[Layout, Collection[str]]] = {}

    def units(self, layout: Layout, at: int) -> list[Unit]:
        """List a node's units, except those that the policy leaves alone."""
        node, residents = layout.restarts.nodes[at], layout.residents(at)
        if residents is None or SET_ASIDE in node.traits:
            return []
        if residents not in self._units:
            here = (each for each in layout.workloads_on(at) if not each.is_leaving(node))
            self._units[residents] = [
                Unit(members, at, needs, sum(_cost(layout, each) for each in members))
                for members in must_stay_together(layout.state.settings, here)
                if not any(map(self._policy.leaves_alone, members))
                and (needs := needs_of(members)).any()
            ]
        return self._units[residents]

    def why_stays(self, layout: Layout, workload: Workload, at: int) -> str | None:
        """Say why it is not moved, wherever there might be capacity."""
        if (key := (workload.uuid, at)) not in self._stays:
            state, node = layout.state, layout.restarts.nodes[at]
            self._stays[key] = (
                self._policy.leaves_alone(workload)
                or ("Its node is set aside for reservations." if SET_ASIDE in node.traits else None)
                or skip_reason(state, workload, node)
                or stuck_reason(state, workload, node, "Rebalance")
            )
        return self._stays[key]

    def is_stuck(self, layout: Layout, unit: Unit) -> bool:
        return any(self.why_stays(layout, each, unit.source) for each in unit.members)

    def moves(self, layout: Layout, unit: Unit, target: int) -> Moves | None:
        """Plan the unit's moves to this node, if every constraint allows them."""
        if self._was_refused(layout, unit, target) or self.is_stuck(layout, unit):
            return None
        state, hosts = layout.state, set[str]()
        source = state.snapshot.providers[layout.uuid(unit.source)]
        going = AffinityUnit(unit.members, source, MoveRequest(target=layout.uuid(target)))
        try:
            if way := next(going.destinations(state, 1), None):
                return way.moves
            # One more search answers for all its other targets.
            found = place(state.disregarding(unit.members), Demand.to_move(unit.members[0]), None)
            hosts = (
                {each.node.uuid for each in found.options()} if isinstance(found, Placed) else hosts
            )
        except Refusal:  # Its request names a node or a trait that is gone.
            pass
        self._refused[unit.key] = layout, hosts - {layout.uuid(target)}
        return None

    def _was_refused(self, layout: Layout, unit: Unit, target: int) -> bool:
        """A refusal stands until the target's guests change, or a member of some rule moves."""
        then, hosts = self._refused.get(unit.key, (None, ()))
        if then is None or layout.uuid(target) in hosts:
            return False
        has_rules = any(each.rules(layout.state.settings) for each in unit.members)
        same_rules = then.state.members is layout.state.members or not has_rules
        return same_rules and then.residents(target) is layout.residents(target)


Attempt = Callable[[Unit, int], Moves | None]


def first(table: Table, ranked: Iterator[tuple[int, int]], attempt: Attempt) -> Moves | None:
    return next(filter(None, (attempt(table.units[row], at) for row, at in ranked)), None)


def best(table: Table, wanted: Mask, attempt: Attempt, nearly: float) -> Moves | None:
    """Choose the cheapest move whose gain is within `nearly` of the best that is allowed."""
    for row, at in table.ranked(wanted, table.peak, table.costs[:, None]):
        if moves := attempt(table.units[row], at):
            costs, enough = table.costs[:, None], table.peak[row, at]
            enough += nearly * abs(table.gain[row, at])
            cheaper = wanted & (table.peak <= enough) & (costs < costs[row])
            return first(table, table.ranked(cheaper, costs, table.peak), attempt) or moves
    return None


def _restarts(workload: Workload) -> bool:
    guest = workload.guest
    return guest is not None and guest.kind == "lxc" and guest.facts.running is not False


def _cost(layout: Layout, workload: Workload) -> float:
    """Estimate the MiB that a move copies. A replica has the disks already."""
    held = usage.by_class(workload.local(layout.state.snapshot))
    is_stopped = workload.guest is not None and workload.guest.facts.running is False
    memory = 0 if is_stopped else held.get(MEMORY_MB, 0)
    disks = 0 if workload.replicas else 1024 * held.get(DISK_GB, 0)
    return memory + disks + _RESTART_COST * _restarts(workload)
