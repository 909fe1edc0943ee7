"""The strategies. Each is one function from an outlook to scores, and one line in `STRATEGIES`."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

import numpy as np

from placement.scheduler.layout import Vector
from placement.scheduler.names import CELL_CLASSES, DISABLED, MEMORY_MB, VCPU
from placement.scheduler.outlook import Outlook, Rating
from placement.scheduler.topsis import topsis_scores


def pack(outlook: Outlook) -> Rating:
    """Prefer the node left fullest, so that whole nodes stay free for large guests."""
    return _mean_fullness(outlook, dict.fromkeys(outlook.asked, 1.0))


def spread(outlook: Outlook) -> Rating:
    """Prefer the node left emptiest."""
    fullness, parts = pack(outlook)
    return Rating(1 - fullness, parts)


def weighted(outlook: Outlook) -> Rating:
    """As `spread`, but each class counts by its weight, whether it is asked for or not."""
    weights = outlook.preference.weights or dict.fromkeys(outlook.asked, 1.0)
    fullness, parts = _mean_fullness(outlook, weights)
    return Rating(1 - fullness, parts)


def topsis(outlook: Outlook) -> Rating:
    """Pick as Proxmox's static scheduler would, among the nodes that have room."""
    layout, snapshot = outlook.layout, outlook.snapshot
    cpus, memory = (outlook.by_tree(layout.stock(name).total) for name in (VCPU, MEMORY_MB))
    # As in Proxmox, every working node of the cluster takes part, even one that cannot be picked.
    fits = np.zeros(layout.size, np.bool_)
    fits[outlook.roots] = True
    clusters = [owner for owner, rows in layout.by_owner.items() if fits[rows].any()]
    working = layout.nodes & layout.owned_by(clusters) & ~layout.with_any_trait([DISABLED])
    rivals = fits | working & (cpus > 0) & (memory > 0)
    scores, parts = topsis_scores(
        cpus_used=outlook.by_tree(snapshot.used(VCPU))[rivals],
        cpus_total=cpus[rivals],
        memory_used=outlook.by_tree(snapshot.used(MEMORY_MB))[rivals],
        memory_total=memory[rivals],
        cpus=outlook.asked.get(VCPU, 0),
        memory=outlook.asked.get(MEMORY_MB, 0),
    )
    position = rivals.cumsum()[outlook.roots] - 1
    return Rating(scores[position], {name: part[position] for name, part in parts.items()})


def keep_room(outlook: Outlook) -> Rating:
    """Cost the fewest places for the large shape, then fit tightest."""
    shape, asked = outlook.preference.keep_room_for, outlook.asked
    free = {name: outlook.free(name) for name in shape}
    before = _places(free, shape)
    after = _places({name: free[name] - asked.get(name, 0) for name in shape}, shape)
    if cells := _places_in_cells(outlook):
        before, after = np.minimum(before, cells[0]), np.minimum(after, cells[1])
    lost = before - after
    tightness, parts = pack(outlook)
    # Each count of lost places has its own band of scores: 1/2 to 1, 1/3 to 1/2, and so on.
    scores = (lost + 1 + tightness) / ((lost + 1) * (lost + 2))
    return Rating(scores, {"places_lost": lost, "places_left": after, **parts})


STRATEGIES: dict[str, Callable[[Outlook], Rating]] = {
    "spread": spread,
    "pack": pack,
    "topsis": topsis,
    "weighted": weighted,
    "keep_room": keep_room,
}


def _mean_fullness(outlook: Outlook, weights: Mapping[str, float]) -> Rating:
    # Mean, not max: a node with idle cores and no memory left is stranded, not packed.
    parts = {name: outlook.fullness(name) for name in sorted(weights)}
    whole = sum(weights.values())
    return Rating(_sum(part * (weights[name] / whole) for name, part in parts.items()), parts)


def _places(free: Mapping[str, Vector], shape: Mapping[str, int]) -> Vector:
    fewest: Vector = reduce(np.minimum, (free[name] / amount for name, amount in shape.items()))
    return np.floor(fewest).clip(min=0)


def _places_in_cells(outlook: Outlook) -> tuple[Vector, Vector] | None:
    """Places within single NUMA cells, before and after; unbounded on a node without cells."""
    large = outlook.preference.keep_room_for
    shape = {cell: large[name] for name, cell in CELL_CLASSES.items() if name in large}
    capacities = [outlook.layout.stock(name).capacity for name in shape]
    if not any(capacity.any() for capacity in capacities):
        return None
    free = {name: outlook.snapshot.free(name) for name in shape}
    by_cell = _places(free, shape)
    has_cells = outlook.by_tree(_sum(capacities)) > 0
    before = np.where(has_cells, outlook.by_tree(by_cell), np.inf)[outlook.roots]
    cell = next((outlook.landing[name] for name in shape if name in outlook.landing), None)
    if cell is None:
        return before, before
    left = {name: free[name][cell] - outlook.asked.get(name, 0) for name in shape}
    return before, before - by_cell[cell] + _places(left, shape)


def _sum(vectors: Iterable[Vector]) -> Vector:
    return reduce(np.add, vectors)
