"""Fitting one more item into a plan, by sending others elsewhere. Pure arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

from placement.scheduler.model import Key

MOST_DISPLACED = 6
"""For the sake of one item."""


@dataclass(frozen=True, eq=False)
class Option:
    """One way to place an item."""

    node: str
    needs: Mapping[Key, int]


@dataclass(frozen=True, eq=False)
class Item:
    options: Sequence[Option]
    apart: frozenset[Hashable]
    """Two items that have one of these in common may not share a node."""


class Packing:
    def __init__(self, free: Mapping[Key, int]) -> None:
        self.chosen: dict[Item, Option] = {}
        self._free = dict(free)
        self._on: dict[str, list[Item]] = defaultdict(list)
        self._steps = 0

    def place(self, item: Item, option: Option) -> None:
        self.chosen[item] = option
        self._on[option.node].append(item)
        for key, amount in option.needs.items():
            self._free[key] -= amount

    def squeeze_in(self, item: Item, steps: int) -> int:
        """Place the item if so many steps find a way, displacing few. Returns the steps left."""
        self._steps = steps
        if item.options and self._sums_allow(item):
            for most in range(MOST_DISPLACED + 1):
                if self._place_all([item], frozenset(), most):
                    break
        return max(0, self._steps)

    def _sums_allow(self, item: Item) -> bool:
        """Whether enough is free on all nodes together. If not, no shuffling helps."""
        free: Counter[str] = Counter()
        for (_, name), amount in self._free.items():
            free[name] += max(0, amount)
        needed: Counter[str] = Counter()
        for (_, name), amount in item.options[0].needs.items():
            needed[name] += amount
        return needed <= free

    def _place_all(self, homeless: list[Item], pinned: frozenset[Item], most: int) -> bool:
        """Place them all and displace at most `most` others, or else leave all as it was."""
        if not homeless:
            return True
        item, *rest = homeless
        for option, displaced in self._ways(item, pinned, most):
            before = [(other, self._lift(other)) for other in displaced]
            self.place(item, option)
            if self._place_all([*displaced, *rest], pinned | {item}, most - len(displaced)):
                return True
            self._lift(item)
            for other, place in before:
                self.place(other, place)
        return False

    def _ways(
        self, item: Item, pinned: frozenset[Item], most: int
    ) -> Iterator[tuple[Option, tuple[Item, ...]]]:
        for option in item.options:
            movable = [other for other in self._on[option.node] if other not in pinned]
            enough: list[set[Item]] = []
            for displaced in chain.from_iterable(combinations(movable, n) for n in range(most + 1)):
                self._steps -= 1
                if self._steps < 0:
                    return
                minimal = not any(fewer.issubset(displaced) for fewer in enough)
                if minimal and self._fits(item, option, displaced):
                    enough.append(set(displaced))
                    yield option, displaced
                    if not displaced:
                        break

    def _fits(self, item: Item, option: Option, without: tuple[Item, ...]) -> bool:
        for key, amount in option.needs.items():
            freed = sum(self.chosen[other].needs.get(key, 0) for other in without)
            if amount > self._free[key] + freed:
                return False
        staying = (other for other in self._on[option.node] if other not in without)
        return not item.apart or all(item.apart.isdisjoint(other.apart) for other in staying)

    def _lift(self, item: Item) -> Option:
        option = self.chosen.pop(item)
        self._on[option.node].remove(item)
        for key, amount in option.needs.items():
            self._free[key] += amount
        return option
