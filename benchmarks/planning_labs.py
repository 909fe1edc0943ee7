"""Seeded clusters of unequal nodes, as `ganeti` takes them, and a service that has synced one."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.ganeti import CPU_RATIO
from benchmarks.traffic import Json
from placement.simulator import Cluster, Simulator
from tests.support.lab import cluster_settings
from tests.support.site import Clock, Site

NODES = ((128, 32), (192, 48), (256, 64), (384, 96), (512, 128))
"""GiB and threads."""
LARGE_GUESTS = ((4, 2), (8, 2), (12, 4), (16, 4), (24, 8), (32, 8), (48, 12), (64, 16))
SMALL_GUESTS = ((1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (2, 2), (3, 1), (4, 2), (6, 2))


def seeded(
    seed: int, nodes: int, guests: int, shapes: tuple[tuple[int, int], ...] = LARGE_GUESTS
) -> Json:
    """Put each guest on a node where it fits, more likely on a larger one. Some may not fit."""
    chance = random.Random(seed)
    sizes = {f"pve{number}": chance.choice(NODES) for number in range(nodes)}
    free = {name: [memory, cpus * CPU_RATIO] for name, (memory, cpus) in sizes.items()}
    placed = []
    for memory, cpus in (chance.choice(shapes) for _ in range(guests)):
        if fitting := [
            name for name, left in free.items() if left[0] >= memory and left[1] >= cpus
        ]:
            [node] = chance.choices(fitting, [sizes[name][0] for name in fitting])
            free[node] = [free[node][0] - memory, free[node][1] - cpus]
            placed.append({"node": node, "memory_mb": memory * 1024, "cpus": cpus})
    described = {name: {"memory_mb": gb * 1024, "cpus": cpus} for name, (gb, cpus) in sizes.items()}
    return {"nodes": described, "guests": placed}


def simulated(described: Json) -> Cluster:
    """Make the cluster. The guest at index 0 has the VMID 100, and so on."""
    cluster = Cluster(name="lab")
    for name, node in described["nodes"].items():
        cluster.add_node(name, node["cpus"], node["memory_mb"] / 1024, disk_gb=None)
    cluster.add_storage("ceph", 1_000_000, shared=True)
    for index, guest in enumerate(described["guests"]):
        size = {"cores": guest["cpus"], "memory_mb": guest["memory_mb"], "storage": "ceph"}
        cluster.add_guest(100 + index, guest["node"], **size, **guest.get("more", {}))
    cluster.cache_statistics(every=60)
    return cluster


@contextmanager
def synced(described: Json, database: str | None = None, **settings: object) -> Iterator[Site]:
    """Give the service in this process, with the cluster `lab` synced once. Its clock stands."""
    with (
        tempfile.TemporaryDirectory(prefix="placement-bench-") as folder,
        Simulator(simulated(described), record=False) as sim,
    ):
        url = database or f"sqlite:///{folder}/ledger.db"
        config = {"cluster": [cluster_settings(sim, **settings)]}
        with closing(Site(Path(folder), url, config, Clock())) as site:
            site.run()
            [health] = site.service.syncer.run_once(site.term)
            assert not health.problem, health.problem
            yield site
