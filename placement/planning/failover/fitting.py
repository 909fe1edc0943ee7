"""Packing items of several dimensions onto nodes. Pure arithmetic, and the same every time.

Most problems are settled by a bound or by one greedy pass. The others get a bounded search, so
a placement is always real, but a very tight one can be missed.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.lazy import cached_property
from placement.scheduler.provider_index import Mask, Vector

Counts = NDArray[np.int64]
"""By kind and node: how many items go there."""

SEARCH_STEPS = 40_000
_DEEPEST = 400
_GREEDY_STEPS = 60
"""What placing one item greedily costs, in steps of the search."""
_TINY = 1e-9


class Kind(NamedTuple):
    """Items that are alike."""

    needs: tuple[int, ...]
    """By dimension. The first is the main one."""
    hosts: tuple[int, ...]
    apart: frozenset[Hashable] = frozenset()
    """Two items that have one of these in common may not share a node."""
    weight: int = 1
    """How many workloads one item stands for."""


@dataclass(frozen=True)
class Fit:
    placed: Counts
    left: int
    """The weight of the items without a place."""
    steps: int = 0


class Problem:
    """`free` is by dimension and node everywhere, and is -1 on a node that takes nothing."""

    def __init__(self, kinds: Sequence[tuple[Kind, int]], nodes: int, dimensions: int) -> None:
        """`kinds` come with their counts, in the order in which they choose."""
        self.kinds = [kind for kind, _ in kinds]
        self._counts = np.array([count for _, count in kinds], np.int64)
        self._weights = np.array([kind.weight for kind in self.kinds], np.int64)
        self._needs = np.array([k.needs for k in self.kinds], np.float64).reshape(-1, dimensions)
        self._divisors = np.maximum(self._needs, _TINY)[:, :, None]
        self._hosts = np.zeros((len(kinds), nodes), np.bool_)
        for row, kind in enumerate(self.kinds):
            self._hosts[row, kind.hosts] = True
        self._has_conflicts = any(kind.apart for kind in self.kinds)

    @staticmethod
    def are_easy(problems: Sequence["Problem"], free: Vector) -> list[bool]:
        """Say for each whether `quick` is sure to place everything.

        It fails only once each host is too full in some dimension, and the items that chose
        earlier may be too few to bring that about.
        """
        if not problems:
            return []
        parts = zip(*(each._bound for each in problems), strict=True)
        needs, earlier, dimensions, hosts = map(np.concatenate, parts)
        share = np.full(hosts.shape, np.inf)
        for at, offered in enumerate(free):
            np.minimum(share, (offered + 1 - needs[:, at, None]) / earlier[:, at, None], out=share)
        may_fail = (np.maximum(share, 0) * hosts).sum(axis=1) <= dimensions
        owners = np.repeat(np.arange(len(problems)), [len(each.kinds) for each in problems])
        doubts = np.bincount(owners, may_fail, len(problems)).tolist()
        return [not (n or each._has_conflicts) for n, each in zip(doubts, problems, strict=True)]

    def quick(self, free: Vector) -> Fit:
        """Give each kind the fullest nodes that it fits."""
        free, placed = free + 0.5, np.zeros(self._hosts.shape, np.int64)
        for row, kind in enumerate(self.kinds):
            slots = np.maximum(np.floor((free / self._divisors[row]).min(axis=0)), 0)
            slots *= self._hosts[row]
            if kind.apart:
                slots = np.minimum(slots, self._clear_for(kind, placed))
            order = free[0].argsort(kind="stable")
            slots = slots[order]
            placed[row, order] = np.minimum(
                slots, np.maximum(self._counts[row] - slots.cumsum() + slots, 0)
            )
            free -= self._needs[row, :, None] * placed[row]
        return self._fit(placed)

    def thorough(self, free: Vector, quick: Fit) -> Fit:
        """Look harder for a way to place all that fit anywhere at all."""
        fitting = (free >= self._needs[:, :, None]).all(axis=1) & self._hosts
        counts = self._counts * fitting.any(axis=1)
        if (quick.placed.sum(axis=1) == counts).all() or not self._sums_allow(free, counts):
            return quick
        scarcity = (counts @ self._needs) / np.square(np.maximum(free, 0).sum(axis=1) + 1)
        sizes = self._needs @ scarcity
        order = np.lexsort((-sizes, fitting.sum(axis=1) > 1))
        items = [row for row in order.tolist() for _ in range(counts[row])]
        steps = _GREEDY_STEPS * len(items)
        placed = self._spread(free, items, scarcity)
        if placed is None and len(items) <= _DEEPEST:
            search = _Search(self.kinds, items, fitting, free)
            placed, steps = search.run(), steps + search.steps
        return self._fit(quick.placed if placed is None else placed, steps)

    @cached_property
    def _bound(self) -> tuple[Vector, Vector, Counts, Mask]:
        volumes = (self._needs * self._counts[:, None]).cumsum(axis=0) - self._needs
        is_needed = self._needs > 0
        return (
            self._needs,
            np.maximum(volumes * is_needed, _TINY),
            is_needed.sum(axis=1),
            self._hosts,
        )

    def _fit(self, placed: Counts, steps: int = 0) -> Fit:
        return Fit(placed, int((self._counts - placed.sum(axis=1)) @ self._weights), steps)

    def _clear_for(self, kind: Kind, placed: Counts) -> Mask:
        rivals = [row for row, other in enumerate(self.kinds) if other.apart & kind.apart]
        clear: Mask = placed[rivals].sum(axis=0) == 0
        return clear

    def _sums_allow(self, free: Vector, counts: Counts) -> bool:
        """Count items and nodes in whole pieces of each size that occurs."""
        for needs, offered in zip(self._needs.T, np.maximum(free, 0), strict=True):
            pieces = np.unique(np.append(needs[needs > 0], 1))[:, None]
            if ((needs // pieces) @ counts > (offered // pieces).sum(axis=1)).any():
                return False
        return True

    def _spread(self, free: Vector, items: list[int], scarcity: Vector) -> Counts | None:
        """Give each item the node that has most of what it needs most."""
        free, placed = free.copy(), np.zeros(self._hosts.shape, np.int64)
        for row in items:
            needs, kind = self._needs[row], self.kinds[row]
            fits = (free >= needs[:, None]).all(axis=0) & self._hosts[row]
            if kind.apart:
                fits &= self._clear_for(kind, placed)
            if not fits.any():
                return None
            node = np.where(fits, (needs * np.square(scarcity)) @ free, -1).argmax()
            placed[row, node] += 1
            free[:, node] -= needs
        return placed


class _Search:
    """Depth first, trying only one of the arrangements that differ by swapping like for like."""

    def __init__(self, kinds: list[Kind], items: list[int], fitting: Mask, free: Vector) -> None:
        self._kinds, self._items, self._shape = kinds, items, fitting.shape
        usable = np.flatnonzero(fitting.any(axis=0))
        self._nodes: list[int] = usable[free[0, usable].argsort(kind="stable")].tolist()
        self._free = [tuple(map(int, free[:, node])) for node in self._nodes]
        self._takes = [tuple(fitting[:, node].tolist()) for node in self._nodes]
        self._apart: list[frozenset[Hashable]] = [frozenset()] * len(self._nodes)
        needs = np.array([kinds[row].needs for row in reversed(items)], np.int64)
        self._rest = needs.cumsum(axis=0)[::-1].tolist()
        self._least = np.minimum.accumulate(needs)[::-1].tolist()
        self._chosen: list[int] = []
        self.steps = 0

    def run(self) -> Counts | None:
        if not self._place(0):
            return None
        placed = np.zeros(self._shape, np.int64)
        for row, at in zip(self._items, self._chosen, strict=True):
            placed[row, self._nodes[at]] += 1
        return placed

    def _place(self, number: int) -> bool:
        if number == len(self._items):
            return True
        self.steps += 2 * len(self._nodes)
        if self.steps > SEARCH_STEPS or not self._is_enough_left(number):
            return False
        row, tried = self._items[number], set()
        kind = self._kinds[row]
        first = self._chosen[-1] if number and self._items[number - 1] == row else 0
        for at in range(first, len(self._nodes)):
            free, apart = self._free[at], self._apart[at]
            if not self._takes[at][row] or apart & kind.apart:
                continue
            left = tuple(map(int.__sub__, free, kind.needs))
            if min(left) < 0 or (alike := (free, self._takes[at], apart)) in tried:
                continue
            tried.add(alike)
            self._free[at], self._apart[at] = left, apart | kind.apart
            self._chosen.append(at)
            if self._place(number + 1):
                return True
            self._free[self._chosen.pop()], self._apart[at] = free, apart
        return False

    def _is_enough_left(self, number: int) -> bool:
        """Leave out the nodes that not even the least of the remaining items fits."""
        least = self._least[number]
        usable = [free for free in self._free if all(map(int.__ge__, free, least))]
        sums = map(sum, zip(*usable, strict=True))
        return bool(usable) and all(map(int.__ge__, sums, self._rest[number]))
