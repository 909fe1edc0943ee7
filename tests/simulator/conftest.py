import pytest

from placement.simulator import Cluster, Simulator

from .support import OSTEMPLATE, Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def version():
    return 9


@pytest.fixture
def cluster(clock, version):
    cluster = Cluster(version=version, clock=clock)
    for name in ("pve1", "pve2", "pve3"):
        cluster.add_node(name)
    cluster.add_storage("ceph", size_gb=10000, shared=True)
    cluster.add_file(OSTEMPLATE, nodes=["pve1"])
    cluster.add_guest(100, "pve1", name="web", cores=2, memory_mb=4096, disk_gb=20)
    cluster.add_guest(101, "pve2", type="lxc", name="dns")
    cluster.add_guest(900, "pve1", name="debian", storage="ceph", template=True)
    cluster.add_guest(901, "pve1", type="lxc", name="alpine", template=True)
    return cluster


@pytest.fixture
def sim(cluster):
    with Simulator(cluster) as sim:
        yield sim


@pytest.fixture
def api(sim):
    return sim.client()
