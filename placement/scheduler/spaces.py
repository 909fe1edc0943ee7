"""Disk that is really free, where providers have a `Backing`.

A provider can give no more than its capacity leaves, and no more than was measured free, less what
is held and not yet built. In both sums, all providers on one space count together.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from placement.scheduler.model import Provider
from placement.scheduler.provider_index import Vector

_NOISE = 1e-6


class Spaces:
    def __init__(self, providers: Sequence[Provider]) -> None:
        """Group the providers by space.

        `providers` are in the order of the index's rows.
        """
        backed = {row: each.backing for row, each in enumerate(providers) if each.backing}
        members: dict[str, list[int]] = defaultdict(list)
        for row, backing in backed.items():
            members[backing.space].append(row)
        self._rows = np.array(list(backed), np.intp)
        self._space = np.array([members[each.space][0] for each in backed.values()], np.intp)
        figures = [(each.weight, each.free, each.built) for each in backed.values()]
        self._weight, self._free, self._built = np.array(figures, np.float64).reshape(-1, 3).T
        self.siblings = {
            row: {other: backed[row].weight / backed[other].weight for other in rows}
            for rows in members.values()
            if len(rows) > 1
            for row in rows
        }
        """For a row that shares its space: what one unit of it costs each row there, itself too."""

    def __bool__(self) -> bool:
        return bool(len(self._rows))

    def allocated(self, used: Vector) -> Vector:
        """Return, by row, what is allocated on its whole space, in its own units."""
        if not self.siblings:
            return used
        allocated = used.copy()
        allocated[self._rows] = self._summed(used[self._rows])
        return allocated

    def really_free(self, used: Vector) -> Vector:
        """Return what is really free, by row; infinite where nothing is measured."""
        free = np.full(len(used), np.inf)
        free[self._rows] = self._free - self._summed(used[self._rows] - self._built)
        return free

    def _summed(self, amounts: Vector) -> Vector:
        if not self.siblings:
            return amounts
        sums = np.bincount(self._space, amounts * self._weight)
        return np.ceil(sums[self._space] / self._weight - _NOISE)
