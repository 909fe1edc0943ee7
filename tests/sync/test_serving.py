"""Sync in the background of real gunicorn, and as a command."""

import pytest

from placement.simulator import Simulator
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until
from tests.support.site import write_config
from tests.sync.conftest import GIB

GOLD = "resources=VCPU:2,MEMORY_MB:4096,DISK_GB:20&required=CUSTOM_POOL_GOLD"


@pytest.fixture
def sim():
    cluster = with_nodes(5)
    for vmid, (node, memory_gb) in enumerate([("pve1", 32), ("pve2", 8), ("pve4", 62)], 100):
        cluster.add_guest(vmid, node, memory_mb=memory_gb * GIB)
    with Simulator(cluster) as running:
        yield running


def is_synced(server, name="lab"):
    return server.api.get("/healthz").ok()["clusters"][name]["state"] == "ok"


@pytest.mark.both_databases
def test_the_pool_query_gives_that_pools_nodes_emptiest_first(serve, sim):
    table = cluster_settings(sim, pools={"gold": ["pve1", "pve2", "pve3", "pve4"]})
    server = serve({"cluster": [table], "log_level": "debug"})
    wait_until(lambda: is_synced(server))
    assert server.api.candidates(GOLD) == ["lab/pve3", "lab/pve2", "lab/pve1"]

    write_config(server.config_file, server.settings | {"cluster": [table | {"memory_ratio": 2}]})
    wait_until(lambda: "lab/pve4" in server.api.candidates(GOLD))
    assert sim.cluster.access.token_value not in server.log


def test_a_cluster_that_hangs_delays_no_other_and_one_can_be_added_while_serving(serve, sim):
    with Simulator(with_nodes(1, name="stuck")) as stuck:
        hang = stuck.hang("GET", "*", times=None)
        tables = [cluster_settings(stuck, retries=100)]
        server = serve({"cluster": tables})
        wait_until(lambda: hang.hits)
        tables.append(cluster_settings(sim, sync_interval="200ms"))
        write_config(server.config_file, server.settings | {"cluster": tables})
        wait_until(lambda: is_synced(server))
        sim.cluster.add_guest(200, "pve5")
        wait_until(lambda: server.api.get("/guests?vmid=200").ok()["guests"])
        assert server.api.get("/healthz").ok()["clusters"]["stuck"]["healthy_at"] is None


def test_the_command_syncs_once_beside_a_running_service(serve, sim):
    server = serve({"cluster": [cluster_settings(sim, sync_interval="1h")]})
    wait_until(lambda: is_synced(server))
    sim.cluster.add_guest(200, "pve5")
    done = server.command("sync")
    assert (done.returncode, done.stdout) == (0, "lab: 5 nodes, 4 guests\n"), done.stderr
    assert server.api.get("/guests?vmid=200").ok()["guests"]
    wait_until(lambda: server.log.count("now leads") == 2)

    sim.cluster.quorate = False
    done = server.command("sync")
    assert (done.returncode, "quorum" in done.stderr) == (1, True)
