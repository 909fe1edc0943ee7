"""Frames: the part of a candidate that decides its score.

A frame is a root, with a provider fixed for the slots that ask for its CPU, memory, storage and
NUMA cell. Frames are few enough to build and score all at once. Other slots stay *open*, since
their combinations (six of eight GPUs, say) can run to millions.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from placement.lazy import cached_property
from placement.scheduler import filters
from placement.scheduler.names import CELL_CLASSES, DISK_GB
from placement.scheduler.provider_index import Mask, ProviderIndex, Rows
from placement.scheduler.query import Query, SearchTooLarge
from placement.scheduler.snapshot import Snapshot

LOCATED = frozenset({*CELL_CLASSES, *CELL_CLASSES.values(), DISK_GB})
"""Classes scored on the very provider that gives them. Others are scored on the whole tree."""

MAX_FRAMES = 1_000_000


class Options:
    """One slot's possible providers, grouped by root."""

    def __init__(self, index: ProviderIndex, links: Mask) -> None:
        self._index, self.links = index, links

    @cached_property
    def providers(self) -> Rows:
        return self._index.link_provider[self.links]

    @cached_property
    def counts(self) -> Rows:
        return np.bincount(self._index.link_root[self.links], minlength=self._index.size)

    @cached_property
    def ends(self) -> Rows:
        return self.counts.cumsum()

    def of(self, root: int) -> list[int]:
        end = self.ends[root]
        return self.providers[end - self.counts[root] : end].tolist()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Frames:
    roots: Rows
    fixed: dict[int, Rows]
    """By slot, the provider in each frame."""
    options: list[Options]

    def options_in(self, frame: int) -> list[list[int]]:
        return [
            [int(self.fixed[slot][frame])] if slot in self.fixed else options.of(self.roots[frame])
            for slot, options in enumerate(self.options)
        ]

    def select(self, which: Rows | Mask) -> "Frames":
        fixed = {slot: providers[which] for slot, providers in self.fixed.items()}
        return Frames(self.roots[which], fixed, self.options)


def located_slots(query: Query) -> dict[str, int]:
    """Return, for each class that is scored where it lands, the one slot that asks for it."""
    return {
        name: index
        for index, slot in enumerate(query.slots)
        for name in slot.resources
        if name in LOCATED and name not in query.contested
    }


def build_frames(snapshot: Snapshot, query: Query) -> Frames:
    index = snapshot.index
    options = [Options(index, links) for links in filters.options(snapshot, query)]
    if index.is_flat:  # A root serves every slot itself, so the filters have said it all.
        roots = reduce(np.logical_and, (each.links for each in options)).nonzero()[0]
        return Frames(roots, dict.fromkeys(range(len(options)), roots), options)
    viable = np.logical_and.reduce([each.counts > 0 for each in options])
    frames = Frames(viable.nonzero()[0], {}, options)
    located = located_slots(query).values()
    for slot, each in enumerate(options):
        if each.counts.max(initial=0) <= 1:
            frames.fixed[slot] = each.providers[each.ends[frames.roots] - 1]
        elif slot in located:
            frames = _branch(frames, slot)
    for clause in query.joint_traits:
        frames = frames.select(_could_bring(index, frames, query, index.with_any_trait(clause)))
    return frames


def _branch(frames: Frames, slot: int) -> Frames:
    """Repeat each frame once for each of this slot's options."""
    options = frames.options[slot]
    counts = options.counts[frames.roots]
    if counts.sum() > MAX_FRAMES:
        raise SearchTooLarge
    branched = frames.select(np.arange(len(counts)).repeat(counts))
    from_end = counts.cumsum().repeat(counts) - np.arange(len(branched.roots))
    branched.fixed[slot] = options.providers[options.ends[branched.roots] - from_end]
    return branched


def _could_bring(index: ProviderIndex, frames: Frames, query: Query, has_trait: Mask) -> Mask:
    """Find the frames where a provider of the unsuffixed group has the trait, or an
    open one could.
    """
    possible = np.zeros(len(frames.roots), np.bool_)
    for slot in query.loose_slots:
        if slot in frames.fixed:
            possible |= has_trait[frames.fixed[slot]]
        else:
            links = frames.options[slot].links & has_trait[index.link_provider]
            possible |= index.roots_with(links)[frames.roots]
    return possible
