"""Fills a frame's slots one by one, lazily, under the rules that bind slots to each other."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Query, SearchTooLarge
from placement.scheduler.snapshot import Snapshot

MAX_DEAD_ENDS = 100_000
LOW_BUDGET_DEAD_ENDS, LOW_BUDGET_DEAD_ENDS_PER_NODE = 5000, 20

Arrangement = tuple[int, ...]
"""A provider's row for each slot."""


def slots_interact(query: Query) -> bool:
    """Whether providers that suit their slots one by one can still clash."""
    return bool(query.contested or query.isolated_slots or query.same_subtree)


class Arranger:
    """What the walks of one search share, their budget of dead ends above all."""

    def __init__(self, snapshot: Snapshot, query: Query) -> None:
        self.snapshot, self.index, self.query = snapshot, snapshot.index, query
        self.dead_ends_left = MAX_DEAD_ENDS
        if query.low_budget:
            for_nodes = LOW_BUDGET_DEAD_ENDS_PER_NODE * int(self.index.nodes.sum())
            self.dead_ends_left = min(MAX_DEAD_ENDS, LOW_BUDGET_DEAD_ENDS + for_nodes)
        self.free = {
            name: snapshot.free(name).clip(max=self.index.inventory(name).max_unit)
            for name in query.contested
        }
        self.siblings = snapshot.spaces.siblings if DISK_GB in query.contested else {}
        self.contests = [
            [(name, amount) for name, amount in slot.resources.items() if name in query.contested]
            for slot in query.slots
        ]
        self.subtrees = [
            [index for index, slot in enumerate(query.slots) if slot.group.suffix in suffixes]
            for suffixes in query.same_subtree
        ]
        roles = [
            (contest, bool(slot.group.suffix), [index in members for members in self.subtrees])
            for index, (slot, contest) in enumerate(zip(query.slots, self.contests, strict=True))
        ]
        self.roles = [roles.index(role) for role in roles]
        """Slots with the same role weigh alike on all later slots."""

    def arrangements(self, options: Sequence[Sequence[int]]) -> Iterator[Arrangement]:
        return _Walk(self, options).onward()


class _Walk:
    """A depth-first walk of one frame that never enters the same dead end twice.

    Positions are compared up to symmetry. Having failed to put nine groups on eight like devices
    in one order, it does not try the other 40,319.
    """

    def __init__(self, arranger: Arranger, options: Sequence[Sequence[int]]) -> None:
        self.arranger, self.query, self.index = arranger, arranger.query, arranger.index
        self.options = options
        self.chosen: list[int] = []
        self.free = {
            (row, name): float(arranger.free[name][row])
            for rows, contest in zip(options, arranger.contests, strict=True)
            for name, _ in contest
            for row in rows
        }
        self.dead: set[Hashable] = set()
        self.kinds: dict[int, int] = {}

    def onward(self) -> Iterator[Arrangement]:
        slot = len(self.chosen)
        contest, last = self.arranger.contests[slot], slot == len(self.options) - 1
        for row in self.options[slot]:
            if not self._admits(slot, row):
                continue
            if last:
                yield (*self.chosen, row)
                continue
            self.chosen.append(row)
            before = self._take(row, contest)
            fruitful = False
            if not (self.dead and self._position() in self.dead):
                for arrangement in self.onward():
                    fruitful = True
                    yield arrangement
            if not fruitful:
                self._mark_dead_end()
            self.free.update(before)
            self.chosen.pop()

    def _take(self, row: int, contest: Sequence[tuple[str, int]]) -> dict[tuple[int, str], float]:
        """Lower what is free on this row and those sharing its space. Returns what they had."""
        before = {}
        for name, amount in contest:
            costs = self.arranger.siblings.get(row) if name == DISK_GB else None
            for other, cost in (costs or {row: 1.0}).items():
                if (other, name) in self.free:
                    before[other, name] = self.free[other, name]
                    self.free[other, name] -= amount * cost
        return before

    def _admits(self, slot: int, row: int) -> bool:
        query, chosen = self.query, self.chosen
        for name, amount in self.arranger.contests[slot]:
            if self.free[row, name] < amount:
                return False
        if slot in query.isolated_slots and row in chosen[query.isolated_slots.start :]:
            return False
        if query.one_provider_per_tree:
            root = self.index.root
            if any(other != row and root[other] == root[row] for other in chosen):
                return False
        if query.joint_traits and slot == query.loose_slots[-1]:
            traits = [self.arranger.snapshot.at(other).traits for other in (*chosen, row)]
            if any(all(map(clause.isdisjoint, traits)) for clause in query.joint_traits):
                return False
        for members in self.arranger.subtrees:
            if slot == members[-1]:
                rows = {row, *(chosen[member] for member in members[:-1])}
                if not rows.intersection(*map(self.index.lineage, rows)):
                    return False
        return True

    def _mark_dead_end(self) -> None:
        self.dead.add(self._position())
        self.arranger.dead_ends_left -= 1
        if self.arranger.dead_ends_left < 0:
            raise SearchTooLarge

    def _position(self) -> Hashable:
        """Return the choices so far, with like providers and like slots made interchangeable."""
        self.kinds = self.kinds or self._sort_into_kinds()
        load = defaultdict(list)
        for row, role in zip(self.chosen, self.arranger.roles, strict=False):
            load[row].append(role)
        return tuple(sorted((self.kinds[row], *sorted(roles)) for row, roles in load.items()))

    def _sort_into_kinds(self) -> dict[int, int]:
        """Number the providers, alike where no rule of this query can tell them apart."""
        query, index = self.query, self.index
        serves = defaultdict(list)
        for slot, rows in enumerate(self.options):
            for row in rows:
                serves[row].append(slot)
        numbers: dict[Hashable, int] = {}
        kinds = {}
        for row, slots in serves.items():
            traits = self.arranger.snapshot.at(row).traits
            place = None
            if query.same_subtree or query.one_provider_per_tree:
                is_leaf = index.parent[row] is not None and row not in index.parents
                place = (is_leaf, index.parent[row] if is_leaf else row)
            kind = (
                tuple(slots),
                tuple(min(free[row], query.totals[c]) for c, free in self.arranger.free.items()),
                tuple(clause.isdisjoint(traits) for clause in query.joint_traits),
                place,
                row if row in self.arranger.siblings else None,
            )
            kinds[row] = numbers.setdefault(kind, len(numbers))
        return kinds
