"""What a strategy sees: the load of each frame, before and after placing."""

from typing import NamedTuple

import numpy as np

from placement.scheduler.frames import Frames, located_slots
from placement.scheduler.provider_index import Rows, Vector
from placement.scheduler.query import Preference, Query
from placement.scheduler.snapshot import Snapshot


class Rating(NamedTuple):
    scores: Vector
    """From 0 to 1, one for each frame. Higher is better."""
    parts: dict[str, Vector]
    """The figures behind the scores, for explanations."""


class ScoringContext:
    def __init__(
        self, snapshot: Snapshot, query: Query, frames: Frames, preference: Preference
    ) -> None:
        self.snapshot, self.index, self.preference = snapshot, snapshot.index, preference
        self.roots = frames.roots
        self.asked = query.totals
        self.landing: dict[str, Rows] = {
            name: frames.fixed[slot] for name, slot in located_slots(query).items()
        }
        """For the classes that land on one known provider, that provider in each frame."""

    def fullness(self, resource_class: str) -> Vector:
        """Return the fraction of capacity in use after placing; 0 where there is no
        such capacity.
        """
        capacity = self.index.inventory(resource_class).capacity
        used = self._by_frame(resource_class, self.snapshot.used(resource_class))
        used += self.asked.get(resource_class, 0)
        return used / np.maximum(self._by_frame(resource_class, capacity), 1)

    def free(self, resource_class: str) -> Vector:
        """Return what is free before placing."""
        return self._by_frame(resource_class, self.snapshot.free(resource_class).clip(min=0))

    def by_tree(self, by_provider: Vector) -> Vector:
        """Return, for each root, the sum over all that it can draw on."""
        return self.index.sum_by_root(by_provider[self.index.link_provider])

    def _by_frame(self, resource_class: str, by_provider: Vector) -> Vector:
        if resource_class in self.landing:
            return by_provider[self.landing[resource_class]]
        return self.by_tree(by_provider)[self.roots]
