"""By default, a node keeps the memory that it needs for itself."""

import pytest

from tests.sync.conftest import GIB


@pytest.fixture
def lab(make_lab):
    return make_lab(4, reserved_memory_mb=None)


def reserves(lab):
    return [
        node["resources"]["MEMORY_MB"]["reserved"] for node in lab.api.get("/nodes").ok()["nodes"]
    ]


def test_claims_leave_a_plain_host_two_gib(lab):
    lab.sync()
    on_pve1 = [lab.api.claim("a", {"MEMORY_MB": size}, nodes=["pve1"]) for size in ("63G", "62G")]
    assert [each.status for each in on_pve1] == [409, 201]


def test_zfs_and_osds_add_to_it(lab):
    nodes = lab.cluster.nodes
    nodes["pve3"].memory_gb, nodes["pve3"].osds, nodes["pve4"].osds = 512, 1, 3
    nodes["pve1"].has_ceph = False
    lab.cluster.add_storage("tank", type="zfspool", nodes=["pve2", "pve3"])
    assert lab.sync().warnings == []
    expected = [2 * GIB, 2 * GIB + 6554, (2 + 16 + 4) * GIB, (2 + 12) * GIB]
    assert reserves(lab) == expected

    lab.site.restart()
    lab.sim.fail("GET", "*/ceph/osd", times=None)
    lab.sync()
    assert reserves(lab) == expected


def test_a_configured_value_wins(lab):
    lab.cluster.nodes["pve1"].osds = lab.cluster.nodes["pve2"].osds = 3
    lab.configure(reserved_memory_mb="1G", node={"pve2": {"reserved_memory_mb": 0}})
    lab.sync()
    assert reserves(lab) == [GIB, 0, GIB, GIB]


def test_one_node_tells_of_all_of_ceph(lab):
    lab.cluster.nodes["pve4"].osds = 1
    lab.sync()
    lab.sim.requests.clear()
    lab.cluster.nodes["pve4"].osds = 2
    lab.sync(after=70)
    assert [c.path for c in lab.sim.requests if c.path.endswith("/osd")] == ["/nodes/pve1/ceph/osd"]
    assert reserves(lab)[3] == 10 * GIB
