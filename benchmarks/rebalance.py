"""Ten moves on lopsided clusters: ours, those of Ganeti's `hbal`, and a plain greedy search's."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks import ganeti
from benchmarks.planning_labs import LARGE_GUESTS, SMALL_GUESTS, seeded, synced
from benchmarks.traffic import Json
from tests.support.site import Site

MOVES = 10
BEHIND_GREEDY = 3
"""The most points by which our peak may be above the greedy search's."""


@dataclass(frozen=True)
class Outcome:
    peak: float
    spread: float
    moved_gb: float
    ms: float

    @classmethod
    def of(cls, cluster: Json, nodes: list[str], seconds: float = 0) -> "Outcome":
        loads = _loads(cluster, nodes).values()
        pairs = zip(cluster["guests"], nodes, strict=True)
        moved = sum(guest["memory_mb"] for guest, node in pairs if node != guest["node"])
        return cls(max(loads), max(loads) - min(loads), moved / 1024, 1000 * seconds)


def lopsided(seed: int, nodes: int, guests: int, shapes: tuple[tuple[int, int], ...]) -> Json:
    """Deal the guests out anew, so that each node fills towards a share of its own."""
    cluster, chance = seeded(seed, nodes, guests, shapes), random.Random(seed)
    sizes = {name: node["memory_mb"] for name, node in cluster["nodes"].items()}
    wanted = {name: chance.uniform(0.1, 1) * size for name, size in sizes.items()}
    used = dict.fromkeys(sizes, 0)
    for guest in cluster["guests"]:
        fitting = [name for name in sizes if used[name] + guest["memory_mb"] <= 0.95 * sizes[name]]
        guest["node"] = min(
            fitting, key=lambda name: (used[name] + guest["memory_mb"]) / wanted[name]
        )
        used[guest["node"]] += guest["memory_mb"]
    return cluster


def compared(seeds: int) -> Iterator[dict[str, Outcome]]:
    """Give each cluster's outcomes. Our time is that of a worker's first request."""
    for seed in range(seeds):
        cluster = lopsided(seed, 16, 80, LARGE_GUESTS)
        ganeti.survives(cluster)  # So that fetching its programs is not timed.
        began = time.perf_counter()
        theirs = ganeti.balanced(cluster, MOVES)
        seconds = time.perf_counter() - began
        with synced(cluster) as site:
            ours = _ours(site, cluster)
        yield {
            "Before": Outcome.of(cluster, [guest["node"] for guest in cluster["guests"]]),
            "`hbal`": Outcome.of(cluster, theirs, seconds),
            "Greedy": Outcome.of(cluster, _greedy(cluster)),
            "Ours": ours,
        }


def at_size(database: str) -> Iterator[tuple[str, Outcome]]:
    """Time dry runs on 50 nodes with 5,000 guests."""
    cluster = lopsided(0, 50, 5000, SMALL_GUESTS[:6])
    yield "Before", Outcome.of(cluster, [guest["node"] for guest in cluster["guests"]])
    with synced(cluster, database) as site:
        yield "10 moves, a worker's first", _ours(site, cluster)
        yield "10 moves, later", _ours(site, cluster)
        yield "100 moves", _ours(site, cluster, 100)


def _ours(site: Site, cluster: Json, moves: int = MOVES) -> Outcome:
    began = time.perf_counter()
    answer = site.api.post("/clusters/lab/rebalance?dry_run=true", {"max_moves": moves})
    seconds = time.perf_counter() - began
    nodes = [guest["node"] for guest in cluster["guests"]]
    for move in answer.ok()["moves"]:
        nodes[move["vmid"] - 100] = move["target"]
    return Outcome.of(cluster, nodes, seconds)


def _greedy(cluster: Json) -> list[str]:
    """Always make the move off the fullest node that leaves the lowest loads, highest first."""
    nodes = [guest["node"] for guest in cluster["guests"]]
    for _ in range(MOVES):
        loads = _loads(cluster, nodes)
        fullest = max(loads, key=loads.__getitem__)
        ways = [
            [*nodes[:index], target, *nodes[index + 1 :]]
            for index, node in enumerate(nodes)
            if node == fullest
            for target in loads
        ]
        nodes = min(ways, key=lambda way: sorted(_loads(cluster, way).values(), reverse=True))
    return nodes


def _loads(cluster: Json, nodes: list[str]) -> dict[str, float]:
    """Work out each node's load in percent, with the guests on these nodes."""
    memory, cpus = dict.fromkeys(cluster["nodes"], 0), dict.fromkeys(cluster["nodes"], 0)
    for guest, node in zip(cluster["guests"], nodes, strict=True):
        memory[node] += guest["memory_mb"]
        cpus[node] += guest["cpus"]
    return {
        name: 100 * max(memory[name] / n["memory_mb"], cpus[name] / n["cpus"] / ganeti.CPU_RATIO)
        for name, n in cluster["nodes"].items()
    }
