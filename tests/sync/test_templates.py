"""Claims that name a template, or adopt a guest."""

import pytest

from placement.upkeep import audit
from tests.sync.conftest import GIB, SMALL, add_small

DEBIAN = "local:vztmpl/debian-13.tar.zst"


def places(lab, count, *keys, **request):
    claims = [lab.api.claim(f"c{number}", SMALL, **request).ok() for number in range(count)]
    return {tuple(claim["placement"][key] for key in keys) for claim in claims}


def test_each_node_clones_its_own_copy_of_a_local_template(any_lab):
    lab = any_lab
    lab.cluster.add_guest(9001, "pve1", name="debian", template=True)
    lab.cluster.add_guest(9003, "pve3", name="debian", template=True)
    lab.sync()
    found = places(lab, 4, "node", "template_vmid", "template_node", template="Debian")
    assert found == {("pve1", 9001, "pve1"), ("pve3", 9003, "pve3")}
    assert lab.api.claim("by-id", SMALL, template=9003).ok()["placement"]["node"] == "pve3"
    assert "Did you mean debian?" in lab.api.claim("typo", SMALL, template="debain").detail


def test_a_shared_template_reaches_other_nodes_only_onto_shared_storage(lab):
    lab.cluster.add_storage("ceph", 100_000, shared=True, nodes=["pve1", "pve2"])
    lab.cluster.add_guest(9000, "pve1", name="debian", storage="ceph", template=True)
    lab.sync()
    found = places(lab, 4, "node", "storage", "template_node", template="debian")
    assert {node for node, _, _ in found} == {"pve1", "pve2"}
    assert {each for each in found if each[0] == "pve2"} == {("pve2", "ceph", "pve1")}


def test_a_local_cloud_init_drive_keeps_a_shared_template_on_its_node(lab):
    lab.cluster.add_storage("ceph", shared=True)
    drive = {"ide2": "local-lvm:cloudinit"}
    lab.cluster.add_guest(9000, "pve2", storage="ceph", template=True, config=drive)
    lab.sync()
    assert places(lab, 3, "node", template="9000") == {("pve2",)}


def test_an_ostemplate_needs_the_file_and_a_storage_for_containers(lab):
    lab.cluster.storages["local-lvm"].content = "images"
    lab.cluster.add_storage("subvols", 100, content="rootdir")
    lab.cluster.add_file(DEBIAN, nodes=["pve2"])
    lab.sync()
    found = places(lab, 2, "node", "storage", "template_vmid", "template_node", template=DEBIAN)
    assert found == {("pve2", "subvols", None, "pve2")}
    refusal = lab.api.claim("vm-disk", SMALL, template=DEBIAN, storage="local-lvm")
    assert refusal.code == "placement.not_enough_resources"


def test_an_admin_adopts_a_guest_even_on_an_overfull_node_and_no_marker_is_given(lab):
    lab.cluster.add_storage("ceph", shared=True)
    add_small(lab, 100, "pve2", name="legacy", storage="ceph")
    lab.cluster.add_guest(101, "pve2", memory_mb=64 * GIB)
    lab.sync()
    before = lab.used("pve2")
    assert lab.site.as_role("claimer").claim("web", SMALL, adopt=100).status == 403
    assert lab.api.claim("web", SMALL | {"MEMORY_MB": "8G"}, adopt=100).status == 409

    lab.api.claim("web", SMALL, adopt=100).ok()
    lab.sync()
    claim = lab.api.claim("web", SMALL, adopt=100).ok()
    place = [claim["placement"][key] for key in ("node", "vmid", "storage", "marker")]
    assert place == ["pve2", 100, "ceph", None]
    assert (claim["status"]["state"], claim["status"]["message"]) == ("bound", None)
    assert (lab.used("pve2"), lab.used("ceph")) == (before, {"DISK_GB": 20})
    assert {request.method for request in lab.sim.requests} == {"GET"}
    assert lab.api.claim("again", SMALL, adopt=100).code == "placement.cannot_adopt"
    assert lab.api.claim("web", SMALL, adopt=101).code == "placement.claim_cannot_change"
    assert lab.api.claim("nothing", SMALL, adopt=555).status == 400


@pytest.fixture
def addressed(make_lab):
    """The guest 100 has the pool's third address, and 101 one outside the pool."""
    pool = {"network": "192.0.2.0/24", "range": ["192.0.2.10", "192.0.2.20"]}
    lab = make_lab(1, top={"ip_pools": {"prod": pool}})
    for vmid, address in ((100, "192.0.2.12"), (101, "192.0.2.99")):
        add_small(lab, vmid, "pve1", config={"ipconfig0": f"ip={address}/24"})
    lab.sync()
    yield lab
    assert audit.faults(lab.site.ledger) == []


@pytest.mark.parametrize("at_adoption", [{"ip_pool": "prod"}, {}])
def test_an_adopted_guest_keeps_its_address_as_the_claims(addressed, at_adoption):
    addressed.api.claim("web", SMALL, adopt=100, **at_adoption).ok()
    addressed.sync()
    claim = addressed.api.claim("web", SMALL, ip_pool="prod").ok()
    assert claim["placement"]["ip_cidr"] == "192.0.2.12/24"


def test_adoption_gives_no_address_that_the_guest_does_not_have(addressed):
    refused = addressed.api.claim("web", SMALL, adopt=101, ip_pool="prod")
    assert (refused.status, "Leave out ip_pool" in refused.detail) == (409, True)
    addressed.api.claim("web", SMALL, adopt=101).ok()
    assert addressed.api.claim("web", SMALL, ip_pool="prod").ok()["placement"]["ip"] == "192.0.2.10"


def test_adoption_gives_no_address_that_another_claim_holds(addressed):
    taken = addressed.api.claim("other", SMALL, ip_pool="prod").ok()["placement"]["ip_cidr"]
    add_small(addressed, 102, "pve1", config={"ipconfig0": f"ip={taken}"})
    addressed.sync()
    refused = addressed.api.claim("web", SMALL, adopt=102, ip_pool="prod")
    assert (refused.status, "another claim" in refused.detail) == (409, True)
    assert "also used by the guest lab/102" in addressed.claimed("other")["status"]["message"]
    addressed.api.delete("/claims/other").ok()


@pytest.mark.parametrize("configured", [None, "192.0.2.15"])
def test_adoption_gives_back_a_deleted_claims_address_unless_the_guest_has_another(
    addressed, configured
):
    place = addressed.api.claim("web", SMALL, ip_pool="prod").ok()["placement"]
    add_small(
        addressed, place["vmid"], "pve1", config={"ipconfig0": configured and f"ip={configured}/24"}
    )
    addressed.sync()
    addressed.api.delete("/claims/web").ok()
    again = addressed.api.claim("web", SMALL, adopt=place["vmid"], ip_pool="prod").ok()
    assert again["placement"]["ip"] == (configured or place["ip"])
