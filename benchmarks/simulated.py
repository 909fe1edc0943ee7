"""A simulated cluster in a process of its own, so that its work does not count as ours."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from benchmarks.traffic import Json
from placement.simulator import Cluster, Simulator
from tests.support.lab import cluster_settings

GUEST_MEMORY_MB = 2048


@contextmanager
def cluster(
    nodes: int, guests: int, latency: float = 0, *, name: str = "lab", crowd: int = 0
) -> Iterator[Json]:
    """Gives its `[[cluster]]` table.

    `latency` is that of each call, in seconds. `crowd` small guests more are on the first node.
    """
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(
        target=_serve, args=(theirs, name, nodes, guests, crowd, latency)
    )
    process.daemon = True
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        process.join()


def _serve(
    pipe: Connection, name: str, nodes: int, guests: int, crowd: int, latency: float
) -> None:
    lab = Cluster(name=name)
    for number in range(nodes):
        lab.add_node(f"pve{number}", cpus=128, memory_gb=512, disk_gb=4000)
    lab.add_storage("ceph", 200_000, shared=True, drift_mb=512)
    for number in range(guests):
        kind, storage = ("qemu", "lxc")[number % 3 == 0], ("local-lvm", "ceph")[number % 7 < 3]
        node = f"pve{number % nodes}"
        lab.add_guest(100 + number, node, kind, f"guest{number}", 2, GUEST_MEMORY_MB, 20, storage)
    for number in range(guests, guests + crowd):
        lab.add_guest(100 + number, "pve0", "qemu", f"guest{number}", 1, 512, 10, "ceph")
    # As Proxmox does, it answers from published statistics.
    lab.cache_statistics(every=60)
    with Simulator(lab, record=False) as sim:
        sim.latency = latency
        pipe.send(cluster_settings(sim) | {"name": name})
        pipe.recv()
