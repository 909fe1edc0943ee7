import pytest

from placement.proxmox import Actions, Connection, Endpoint, Surveyor
from placement.simulator import Cluster, Simulator

DEBIAN = "local:vztmpl/debian-13.tar.zst"
both_versions = pytest.mark.parametrize("cluster", [8, 9], indirect=True)


def three_nodes(**options):
    cluster = Cluster(**options)
    for name in ("pve1", "pve2", "pve3"):
        cluster.add_node(name)
    cluster.add_storage("ceph", size_gb=10_000, shared=True)
    cluster.add_file(DEBIAN, nodes=["pve1"])
    cluster.add_guest(100, "pve1", name="web", cores=2, memory_mb=4096, disk_gb=20)
    cluster.add_guest(101, "pve2", type="lxc", name="dns", memory_mb=512)
    return cluster


def connect(sim, **options):
    defaults = {"urls": sim.urls, "ca_file": sim.ca_file, "retry_wait": 0}
    if "password" not in options:
        defaults["token"] = sim.token
    return Connection(Endpoint(**defaults | options))


def calls(sim, ending):
    return [request for request in sim.requests if request.path.endswith(ending)]


@pytest.fixture
def cluster(clock, request):
    return three_nodes(clock=clock, version=getattr(request, "param", 9))


@pytest.fixture
def sim(cluster):
    with Simulator(cluster, per_node=True) as running:
        yield running


@pytest.fixture
def actions(sim):
    return Actions(connect(sim))


@pytest.fixture
def surveyor_of(clock):
    made = []

    def make(sim, **options):
        # No deadline is to pass by accident on a busy machine.
        made.append(Surveyor(connect(sim), **{"clock": clock, "deadline": 30} | options))
        return made[-1]

    yield make
    for surveyor in made:
        surveyor.close()


@pytest.fixture
def survey(sim, surveyor_of):
    return surveyor_of(sim).survey
