"""The plan: one step after another, each for the most pressing goal that a move can serve.

No step undoes an earlier goal, and whether a step exists depends on nothing but the layout. So a
plan that ends for lack of steps leaves nothing for the next one.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import islice

import numpy as np

from placement.errors import listing
from placement.model.census import Census
from placement.model.state import ClusterState
from placement.planning.plan import PlannedMove, Stuck
from placement.planning.rebalance import room
from placement.planning.rebalance.layout import Layout
from placement.planning.rebalance.options import Moves, Options, Policy, Table, Unit, best, first
from placement.planning.rebalance.safeguard import Safeguard
from placement.planning.violations import Violation, violations

NEARLY = 0.1
"""A move that gains this much less than the best one is taken if it is cheaper."""
MOST_FORGONE = 0.01
"""By how much all the cheaper moves together may leave the highest load higher."""
LEAST_GAIN = 0.001, 0.01
"""A move must gain half of what it takes off its node, kept within these bounds."""
_TINY = 1e-9


class Goal(StrEnum):
    OVERFULL = "overfull"
    RULE = "rule"
    FAILOVER = "failover"
    LOAD = "load"


@dataclass(frozen=True)
class Step:
    """The moves of guests that go together."""

    moves: Moves
    goal: Goal
    why: str
    gain: float
    """By how much the higher of its two nodes' loads falls. A repair may raise it."""


@dataclass(frozen=True)
class Rebalance:
    steps: Sequence[Step]
    before: Layout
    after: Layout
    broken_before: Sequence[Violation]
    broken_after: Sequence[Violation]
    stuck: Sequence[Stuck]
    """The guests that still break a rule, and those that cannot leave an overfull node."""
    is_complete: bool
    """More moves would gain nothing."""
    left_alone: Counter[str | None]
    """How many workloads the policy passes over, by reason."""

    @property
    def moves(self) -> list[PlannedMove]:
        return [move for step in self.steps for move in step.moves]


Proposal = tuple[Goal, Sequence[tuple[Moves, str]]]
"""Moves that serve a goal only if all are made, each with its reason."""


def rebalance(state: ClusterState, census: Census, policy: Policy) -> Rebalance:
    """Plan for the census's cluster. The state must have the members of its workloads' rules."""
    before = Layout.of(state, census)
    broken = violations(before.state, census.workloads().values())
    planner = _Planner(before, broken, policy, NEARLY).run()
    if planner.steps:
        # A slightly smaller move can lead the later ones astray.
        greedy = _Planner(before, broken, policy, 0).run()
        if len(greedy.broken) <= len(planner.broken) and greedy.peak < planner.peak - MOST_FORGONE:
            planner = greedy
    if returning := planner.returning():
        # A later move has done what one of theirs was for.
        direct = planner.again_sparing(returning)
        if direct.left > planner.left and direct.ends_as_well_as(planner):
            planner = direct
    is_complete = planner.propose(math.inf) is None
    stuck = planner.stuck(is_complete=is_complete)
    left_alone = Counter(map(policy.leaves_alone, census.workloads().values()))
    return Rebalance(
        planner.steps,
        before,
        planner.layout,
        broken,
        planner.broken,
        stuck,
        is_complete,
        left_alone,
    )


class _Planner:
    def __init__(
        self, layout: Layout, broken: Sequence[Violation], policy: Policy, nearly: float
    ) -> None:
        self.layout, self.broken, self.left = layout, broken, policy.max_moves
        self.steps: list[Step] = []
        self._start, self._nearly = (layout, broken), nearly
        self._policy, self._options, self._moved = policy, Options(policy), set[str]()

    def run(self) -> "_Planner":
        while self.left and (proposal := self.propose(self.left)):
            self.take(proposal)
        return self

    def returning(self) -> set[str]:
        """Name the workloads that the plan moves back to a node that they have left."""
        left, found = set[tuple[str, str]](), set[str]()
        for move in (move for step in self.steps for move in step.moves):
            left.add((move.workload.uuid, move.source.uuid))
            if (move.workload.uuid, move.target.uuid) in left:
                found.add(move.workload.uuid)
        return found

    def again_sparing(self, uuids: Iterable[str]) -> "_Planner":
        """Plan from the start, and move these only if no other will do."""
        other = _Planner(*self._start, self._policy, self._nearly)
        other._moved.update(uuids)
        return other.run()

    def ends_as_well_as(self, other: "_Planner") -> bool:
        faults = zip(self._faults(), other._faults(), strict=True)
        return all(own <= its for own, its in faults) and self.peak <= other.peak + MOST_FORGONE

    def _faults(self) -> tuple[int, int, int]:
        layout = self.layout
        stranded = sum(map(layout.spare.left, layout.failing()))
        return len(layout.overfull()), len(self.broken), stranded

    @property
    def peak(self) -> float:
        return float(self.layout.loads[self.layout.is_open].max(initial=0))

    def propose(self, most: float) -> Proposal | None:
        """Find the next moves, at most so many."""
        goals = (self._for_overfull, self._for_rules, self._for_failover, self._for_load)
        proposals = (proposal for goal in goals for proposal in goal(most))
        return next((p for p in proposals if sum(len(moves) for moves, _ in p[1]) <= most), None)

    def take(self, proposal: Proposal) -> None:
        goal, parts = proposal
        for moves, why in parts:
            before, self.layout = self.layout, self.layout.after(moves)
            ends = [before.restarts.position[n.uuid] for n in (moves[0].source, moves[0].target)]
            gain = float(before.loads[ends].max() - self.layout.loads[ends].max())
            self.steps.append(Step(moves, goal, why, gain))
            self._moved.update(move.workload.uuid for move in moves)
            self.left -= len(moves)
        if self.broken:  # No move breaks a rule, so only those who did are judged again.
            now = self.layout.census.workloads()
            uuids = {each.uuid for violation in self.broken for each in violation.workloads}
            self.broken = violations(self.layout.state, [now[uuid] for uuid in uuids])

    def stuck(self, *, is_complete: bool) -> list[Stuck]:
        layout, found = self.layout, []
        breaking = {each.uuid for violation in self.broken for each in violation.workloads}
        for at, node in enumerate(layout.restarts.nodes):
            for each in layout.workloads_on(at):
                is_wanted = each.uuid in breaking or layout.loads[at] > 1
                if not is_wanted or each.moving or not each.allocations.get(node.uuid):
                    continue
                why = self._options.why_stays(layout, each, at)
                if why is None and is_complete:
                    why = (
                        "No node that suits it, and those that it must stay with, has the capacity."
                    )
                found += [Stuck(each, why)] if why else []
        return found

    def _for_overfull(self, most: float) -> Iterator[Proposal]:
        layout, attempt = self.layout, partial(self._options.moves, self.layout)
        for at in layout.overfull():
            why = f"{layout.name(at)} is overfull, at {layout.loads[at]:.0%}."
            is_over = layout.used[at] > layout.capacity[at]
            units = [u for u in self._options.units(layout, at) if u.needs[is_over].any()]
            for table in self._tables(units, most):
                for wanted in (table.source <= 1, table.source > 1):
                    if moves := best(table, wanted, attempt, self._nearly):
                        yield Goal.OVERFULL, [(moves, why)]
            yield from self._with_room(Goal.OVERFULL, units, why)

    def _for_rules(self, most: float) -> Iterator[Proposal]:
        layout, attempt = self.layout, partial(self._options.moves, self.layout)
        for violation in self.broken:
            uuids = {each.uuid for each in violation.workloads}
            roots = {uuid for each in violation.workloads for uuid in each.allocations}
            units = [
                unit
                for at, node in enumerate(layout.restarts.nodes)
                if node.uuid in roots
                for unit in self._options.units(layout, at)
                if any(each.uuid in uuids for each in unit.members)
            ]
            for table in self._tables(units, most):
                cheapest = table.ranked(table.fits, table.costs[:, None], table.peak)
                if moves := first(table, cheapest, attempt):
                    yield Goal.RULE, [(moves, violation.message)]
            yield from self._with_room(Goal.RULE, units, violation.message)

    def _for_failover(self, most: float) -> Iterator[Proposal]:
        layout = self.layout
        for lost, workloads, chain in room.for_failover(self._options, layout):
            nodes, whom = (
                " and ".join(map(layout.name, lost)),
                listing(w.subject for w in workloads),
            )
            why = f"It frees capacity for {whom} to restart, should {nodes} fail."
            yield Goal.FAILOVER, [(moves, why) for moves in chain]

    def _for_load(self, most: float) -> Iterator[Proposal]:
        layout = self.layout
        for rank, at in enumerate(at for at in layout.fullest_first() if layout.is_open[at]):
            load = layout.loads[at]
            is_emptier = layout.is_open & (layout.loads < load - self._policy.tolerance - _TINY)
            if not is_emptier.any():
                return
            for table in self._tables(self._options.units(layout, at), most):
                is_worth_it = table.gain >= np.clip((load - table.source) / 2, *LEAST_GAIN) - _TINY
                attempt = Safeguard(self._options, layout)
                if moves := best(table, is_emptier & is_worth_it, attempt, self._nearly):
                    to = layout.restarts.position[moves[0].target.uuid]
                    which = "" if rank else ", the fullest node,"
                    why = (
                        f"{layout.name(at)}{which} is at {load:.0%}, "
                        f"and {layout.name(to)} at {layout.loads[to]:.0%}."
                    )
                    yield Goal.LOAD, [(moves, why)]

    def _tables(self, units: Sequence[Unit], most: float) -> Iterator[Table]:
        """Offer a guest that the plan has moved already only if no other will do."""
        units = [each for each in units if len(each.members) <= most]
        unmoved = [u for u in units if self._moved.isdisjoint(each.uuid for each in u.members)]
        if unmoved:
            yield Table(self.layout, unmoved)
        if len(unmoved) < len(units):
            yield Table(self.layout, units)

    def _with_room(self, goal: Goal, units: Iterable[Unit], why: str) -> Iterator[Proposal]:
        """Move others out of the way of a unit that fits nowhere."""
        by_cost = sorted(units, key=lambda unit: unit.cost)
        free = (unit for unit in by_cost if not self._options.is_stuck(self.layout, unit))
        for unit in islice(free, room.TRIES):
            for *others, own in room.for_unit(self._options, self.layout, unit):
                making = f"It frees capacity for {listing(each.subject for each in unit.members)}."
                yield goal, [*((moves, making) for moves in others), (own, why)]
