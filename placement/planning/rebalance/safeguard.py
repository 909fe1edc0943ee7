"""What a move may not make worse unless it is a repair: soft groups, and the failover check."""

from dataclasses import replace

from placement.planning import rules
from placement.planning.demand import Demand
from placement.planning.failover import changes
from placement.planning.failover.admission import Admission
from placement.planning.failover.spare import Lost
from placement.planning.rebalance.layout import Layout
from placement.planning.rebalance.options import Moves, Options, Unit

MOST_REFUSED = 12
"""Failover checks that one search may fail, since each packs the cluster anew."""


class Safeguard:
    """An `Attempt` for one search. Its verdicts depend on nothing but the layout."""

    def __init__(self, options: Options, layout: Layout) -> None:
        self._options, self._layout = options, layout
        self._refused: set[tuple[float, ...]] = set()
        self._losses = list(layout.losses)

    def __call__(self, unit: Unit, target: int) -> Moves | None:
        alike = (target, *unit.needs.tolist())
        if alike in self._refused or len(self._refused) >= MOST_REFUSED:
            return None
        if self._harms_soft_group(unit, target):
            return None
        moves = self._options.moves(self._layout, unit, target)
        if moves and not (self._keeps_failover(moves) and self._is_admitted(moves)):
            self._refused.add(alike)
            return None
        return moves

    def _harms_soft_group(self, unit: Unit, target: int) -> bool:
        layout = self._layout
        for each in unit.members:
            if any(not rule.hard for rule in each.rules(layout.state.settings)):
                against = rules.penalties(layout.state, Demand.to_move(each))
                if against[layout.uuid(target)] > against[layout.uuid(unit.source)]:
                    return True
        return False

    def _keeps_failover(self, moves: Moves) -> bool:
        before, after = self._layout.spare, self._layout.after(moves).spare

        def is_worse(lost: Lost) -> bool:
            left = after.loss(lost).problem.quick(after.free_without(lost)).left
            return left > 0 and left > before.left(lost) and after.left(lost) > before.left(lost)

        if worse := next(filter(is_worse, after.in_doubt(self._losses)), None):
            self._losses.remove(worse)
            self._losses.insert(0, worse)  # It will likely rule the next move out too.
        return worse is None

    def _is_admitted(self, moves: Moves) -> bool:
        """Where capacity is kept for a failover, a move may not use it even while under way."""
        census = self._layout.census
        if not census.tolerate:
            return True
        state = replace(self._layout.state, censuses={census.cluster: census})
        admission = Admission(state)
        return all(
            admission.allows(census.cluster, change)
            for m in moves
            for change in changes.of_move(state, m.workload, m.source, m.target, m.relocation)
        )
