"""The strategies. Each is one function of a `ScoringContext`, and one line in `STRATEGIES`."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

import numpy as np

from placement.scheduler.names import CELL_CLASSES, DISABLED, MEMORY_MB, VCPU
from placement.scheduler.provider_index import Vector
from placement.scheduler.scoring_context import Rating, ScoringContext
from placement.scheduler.topsis import topsis_scores


def pack(context: ScoringContext) -> Rating:
    """Prefer the node left fullest, so that whole nodes stay free for large guests."""
    return _mean_fullness(context, dict.fromkeys(context.asked, 1.0))


def spread(context: ScoringContext) -> Rating:
    """Prefer the node left emptiest."""
    fullness, parts = pack(context)
    return Rating(1 - fullness, parts)


def weighted(context: ScoringContext) -> Rating:
    """Score as `spread`, but each class counts by its weight, whether it is asked for or not."""
    weights = context.preference.weights or dict.fromkeys(context.asked, 1.0)
    fullness, parts = _mean_fullness(context, weights)
    return Rating(1 - fullness, parts)


def topsis(context: ScoringContext) -> Rating:
    """Pick as Proxmox's static scheduler would, among the nodes that have capacity."""
    index, snapshot = context.index, context.snapshot
    cpus, memory = (context.by_tree(index.inventory(name).total) for name in (VCPU, MEMORY_MB))
    # As in Proxmox, every working node of the cluster takes part, even one that cannot be picked.
    fits = np.zeros(index.size, np.bool_)
    fits[context.roots] = True
    clusters = [owner for owner, rows in index.by_owner.items() if fits[rows].any()]
    working = index.nodes & index.owned_by(clusters) & ~index.with_any_trait([DISABLED])
    rivals = fits | working & (cpus > 0) & (memory > 0)
    scores, parts = topsis_scores(
        cpus_used=context.by_tree(snapshot.used(VCPU))[rivals],
        cpus_total=cpus[rivals],
        memory_used=context.by_tree(snapshot.used(MEMORY_MB))[rivals],
        memory_total=memory[rivals],
        cpus=context.asked.get(VCPU, 0),
        memory=context.asked.get(MEMORY_MB, 0),
    )
    position = rivals.cumsum()[context.roots] - 1
    return Rating(scores[position], {name: part[position] for name, part in parts.items()})


def keep_room(context: ScoringContext) -> Rating:
    """Prefer the node that loses the fewest places for the large shape, then the tightest."""
    shape, asked = context.preference.keep_room_for, context.asked
    free = {name: context.free(name) for name in shape}
    before = _places(free, shape)
    after = _places({name: free[name] - asked.get(name, 0) for name in shape}, shape)
    if cells := _places_in_cells(context):
        before, after = np.minimum(before, cells[0]), np.minimum(after, cells[1])
    lost = before - after
    tightness, parts = pack(context)
    # Each count of lost places has its own band of scores: 1/2 to 1, 1/3 to 1/2, and so on.
    scores = (lost + 1 + tightness) / ((lost + 1) * (lost + 2))
    return Rating(scores, {"places_lost": lost, "places_left": after, **parts})


STRATEGIES: dict[str, Callable[[ScoringContext], Rating]] = {
    "spread": spread,
    "pack": pack,
    "topsis": topsis,
    "weighted": weighted,
    "keep_room": keep_room,
}


def _mean_fullness(context: ScoringContext, weights: Mapping[str, float]) -> Rating:
    # Mean, not max: a node with idle cores and no memory left is stranded, not packed.
    parts = {name: context.fullness(name) for name in sorted(weights)}
    whole = sum(weights.values())
    return Rating(_sum(part * (weights[name] / whole) for name, part in parts.items()), parts)


def _places(free: Mapping[str, Vector], shape: Mapping[str, int]) -> Vector:
    fewest: Vector = reduce(np.minimum, (free[name] / amount for name, amount in shape.items()))
    return np.floor(fewest).clip(min=0)


def _places_in_cells(context: ScoringContext) -> tuple[Vector, Vector] | None:
    """Count places within single NUMA cells, before and after; unbounded on a node
    without cells.
    """
    large = context.preference.keep_room_for
    shape = {cell: large[name] for name, cell in CELL_CLASSES.items() if name in large}
    capacities = [context.index.inventory(name).capacity for name in shape]
    if not any(capacity.any() for capacity in capacities):
        return None
    free = {name: context.snapshot.free(name) for name in shape}
    by_cell = _places(free, shape)
    has_cells = context.by_tree(_sum(capacities)) > 0
    before = np.where(has_cells, context.by_tree(by_cell), np.inf)[context.roots]
    cell = next((context.landing[name] for name in shape if name in context.landing), None)
    if cell is None:
        return before, before
    left = {name: free[name][cell] - context.asked.get(name, 0) for name in shape}
    return before, before - by_cell[cell] + _places(left, shape)


def _sum(vectors: Iterable[Vector]) -> Vector:
    return reduce(np.add, vectors)
