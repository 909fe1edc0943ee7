"""A seeded stream of arrivals and departures on mixed hardware, placed by the real scheduler.

Every strategy meets the same stream. Arrivals outnumber departures, so the cluster fills.
"""

import random
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from placement.scheduler.model import Inventory, Provider, Resources
from placement.scheduler.query import Group, Preference, Query, Shuffle
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.strategies import STRATEGIES

CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")
NODES = 6 * [(16, 64, 1000)] + 8 * [(32, 128, 2000)] + 4 * [(48, 256, 4000)] + 2 * [(64, 192, 2000)]
"""Threads, GiB of memory, GB of disk."""
CPU_RATIO = 2.0
LARGE = (14, 48, 200)
FLAVORS = {(1, 2, 20): 25, (2, 4, 40): 25, (4, 4, 40): 12, (2, 16, 80): 12, (4, 8, 100): 12}
FLAVORS |= {(8, 16, 160): 8, LARGE: 6}
"""With their shares of the arrivals."""
DEPARTURE_CHANCE = 0.35
MEASURE_AT = 0.6
"""The share of the cluster's memory in use when load and large places are read."""

CHOOSERS = {name: Preference(name) for name in STRATEGIES} | {
    "weighted": Preference("weighted", weights={"MEMORY_MB": 2, "DISK_GB": 1}),
    "randomize=true": Preference(randomize=Shuffle("true")),
}


class Result(NamedTuple):
    admitted: float
    peak_load: float
    large_placeable: float


def measure(chooser: str, seeds: int) -> Result:
    runs = [simulate(CHOOSERS[chooser], seed) for seed in range(seeds)]
    return Result(*map(statistics.fmean, zip(*runs, strict=True)))


def simulate(preference: Preference, seed: int) -> Result:
    snapshot = Snapshot(_node(f"pve{index:02}", size) for index, size in enumerate(NODES))
    threshold = MEASURE_AT * snapshot.free("MEMORY_MB").sum()
    running: list[tuple[str, Resources]] = []
    admitted, measured = 0, None
    for leaver, wanted in _stream(seed):
        if leaver is not None and running:
            node, held = running.pop(int(leaver * len(running)))
            snapshot = _with_usage(snapshot, node, held, -1)
        ranking = replace(preference, seed=seed * 100_000 + admitted)
        found = search(snapshot, Query((Group("", wanted),)), ranking, limit=1)
        if not found:
            break
        running.append((found.root_uuid(0), wanted))
        snapshot, admitted = _with_usage(snapshot, *running[-1], 1), admitted + 1
        if measured is None and snapshot.used("MEMORY_MB").sum() >= threshold:
            measured = snapshot
    measured = measured or snapshot
    return Result(admitted, _peak_load(measured), _large_places(measured))


def _stream(seed: int) -> Iterator[tuple[float | None, Resources]]:
    rng = random.Random(seed)
    while True:
        leaver = rng.random() if rng.random() < DEPARTURE_CHANCE else None
        yield leaver, _resources(rng.choices(list(FLAVORS), list(FLAVORS.values()))[0])


def _resources(size: tuple[int, int, int]) -> dict[str, int]:
    return dict(zip(CLASSES, (size[0], size[1] * 1024, size[2]), strict=True))


def _node(name: str, size: tuple[int, int, int]) -> Provider:
    inventory = {each: Inventory(total) for each, total in _resources(size).items()}
    inventory["VCPU"] = Inventory(size[0], allocation_ratio=CPU_RATIO)
    return Provider(name, name, name, inventories=inventory)


def _with_usage(snapshot: Snapshot, node: str, resources: Resources, sign: int) -> Snapshot:
    provider = snapshot.providers[node]
    used = {name: provider.used.get(name, 0) + sign * resources[name] for name in CLASSES}
    return snapshot.updated([replace(provider, used=used)])


def _peak_load(snapshot: Snapshot) -> float:
    """The fullest node's CPU or memory, in percent of its capacity."""
    loads = (snapshot.used(name) / snapshot.index.inventory(name).capacity for name in CLASSES[:2])
    return 100 * max(float(load.max()) for load in loads)


def _large_places(snapshot: Snapshot) -> int:
    large = _resources(LARGE)
    return sum(min(p.free(c) // n for c, n in large.items()) for p in snapshot.providers.values())
