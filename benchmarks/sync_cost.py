"""What a first import and a quiet round of sync cost. Run `python -m benchmarks.sync_cost`."""

import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click

from placement.simulator import Cluster, Simulator
from tests.support.lab import cluster_settings
from tests.support.site import Clock, Site

QUIET_ROUNDS = 5


def simulate(pipe, nodes, guests, latency):
    """In a process of its own, so that the simulator's work does not count as sync's."""
    cluster = Cluster(name="lab")
    for number in range(nodes):
        cluster.add_node(f"pve{number}", cpus=128, memory_gb=512, disk_gb=4000)
    cluster.add_storage("ceph", 200_000, shared=True, drift_mb=512)
    for number in range(guests):
        kind, storage = ("qemu", "lxc")[number % 3 == 0], ("local-lvm", "ceph")[number % 7 < 3]
        node = f"pve{number % nodes}"
        cluster.add_guest(100 + number, node, kind, f"guest{number}", 2, 2048, 20, storage)
    # As Proxmox does, it answers from published statistics.
    cluster.cache_statistics(every=60)
    with Simulator(cluster, record=False) as sim:
        sim.latency = latency
        pipe.send(cluster_settings(sim))
        pipe.recv()


def timed_round(site):
    began, cpu = time.perf_counter(), time.process_time()
    [health] = site.service.syncer.run_once(site.term)
    assert not health.problem, health.problem
    return time.perf_counter() - began, time.process_time() - cpu


def measure(site, guests):
    site.run()
    seconds, cpu_seconds = timed_round(site)
    before = site.books.current().snapshot.providers
    counted = sum(provider.used.get("MEMORY_MB", 0) for provider in before.values()) // 2048
    assert counted == guests, f"Only {counted} guests were counted."
    # Old enough that each quiet round also reads its share of the configs again.
    site.clock.advance(600)
    quiet = []
    for _ in range(QUIET_ROUNDS):
        site.clock.advance(10)
        quiet.append(timed_round(site))
    after = site.books.current().snapshot.providers
    return {
        "import_seconds": round(seconds, 1),
        "import_cpu_seconds": round(cpu_seconds, 1),
        "quiet_round_seconds": round(statistics.median(wall for wall, _ in quiet), 2),
        "quiet_round_cpu_seconds": round(statistics.median(cpu for _, cpu in quiet), 2),
        "providers_written_in_quiet_rounds": sum(after[u] != before.get(u) for u in after),
    }


@click.command(help=__doc__)
@click.option("--nodes", default=50, show_default=True)
@click.option("--guests", default=5000, show_default=True)
@click.option("--latency-ms", default=20, show_default=True, help="Of each call to Proxmox.")
def main(nodes, guests, latency_ms):
    ours, theirs = multiprocessing.Pipe()
    simulator = multiprocessing.Process(
        target=simulate, args=(theirs, nodes, guests, latency_ms / 1000), daemon=True
    )
    simulator.start()
    theirs.close()
    settings = {"cluster": [ours.recv()]}
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Site(Path(folder), f"sqlite:///{folder}/books.db", settings, Clock())) as site,
        ):
            figures = measure(site, guests)
    finally:
        ours.send("stop")
        simulator.join()
    print(json.dumps({"nodes": nodes, "guests": guests, "latency_ms": latency_ms} | figures))


if __name__ == "__main__":
    main()
