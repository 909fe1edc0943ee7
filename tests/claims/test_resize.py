import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, placed, refusal, set_total, used

pytestmark = pytest.mark.usefixtures("nodes")


def test_it_grows_and_shrinks_in_place(api):
    first = api.claim("web", {"VCPU": 2}, ip_pool="prod").ok()
    for size in (8, 1):
        answer = api.claim("web", {"VCPU": size}, ip_pool="prod")
        assert (answer.status, answer.json["placement"]) == (200, first["placement"])
        assert (answer.json["resources"], used(api)) == ({"VCPU": size}, {"a": size})


def test_it_is_refused_rather_than_relocated(api, nodes):
    before = api.claim("web", {"VCPU": 2}).ok()
    api.allocate({nodes["a"]: {"VCPU": 5}}).ok()

    for answer in (api.claim("web", {"VCPU": 4}), api.claim("web", {"VCPU": 2}, nodes=["b"])):
        assert (refusal(answer), "stays on a" in answer.detail) == (NO_CAPACITY, True)
    assert (api.get("/claims/web").ok(), used(api)) == (before, {"a": 7})


def test_a_refusal_names_a_node_where_the_size_then_works(make_lab):
    lab = make_lab(3)
    lab.cluster.add_storage("ceph", 100, shared=True)
    for vmid, node, memory_gb in ((100, "pve1", 50), (101, "pve2", 50), (102, "pve3", 20)):
        lab.cluster.add_guest(vmid, node, memory_mb=memory_gb * 1024)
    lab.sync()
    lab.api.put("/nodes/pve2/cordon").ok()
    lab.api.put("/nodes/pve3/cordon").ok()

    def resize(memory):
        return lab.api.claim(
            "web", {"MEMORY_MB": memory, "DISK_GB": 80}, storage="ceph", cluster="lab"
        )

    assert placed(resize("4G")) == "pve1"
    assert resize("32G").detail.endswith(
        "No node that it could move to has the capacity for this size."
    )
    lab.api.delete("/nodes/pve2/cordon").ok()
    lab.api.delete("/nodes/pve3/cordon").ok()
    assert resize("32G").detail.endswith("This size would fit on pve3: move the claim there first.")
    assert "even if its node were empty" in resize("1T").detail
    lab.api.post("/claims/web/move", {"target": "pve3"}).ok()
    lab.api.post("/claims/web/move/confirm").ok()
    assert placed(resize("32G")) == "pve3"


def test_a_class_can_be_added_and_dropped(api, nodes):
    api.add_provider("a-gpu", nodes["a"], VGPU=1)
    api.add_provider("b-fpga", nodes["b"], FPGA=1)
    api.claim("web", SMALL, nodes="a").ok()

    api.claim("web", {"MEMORY_MB": 512, "VGPU": 1}, nodes="a").ok()

    assert (used(api), used(api, "MEMORY_MB"), used(api, "VGPU")) == ({}, {"a": 512}, {"a-gpu": 1})
    assert refusal(api.claim("web", {"MEMORY_MB": 512, "FPGA": 1}, nodes="a")) == NO_CAPACITY


@pytest.mark.parametrize("total", [6, 2], ids=["overfull", "smaller than the claim itself"])
def test_on_an_overfull_node_the_excess_may_stay_or_shrink(api, nodes, total):
    api.claim("web", {"VCPU": 4}).ok()
    api.allocate({nodes["a"]: {"VCPU": 4}}).ok()
    set_total(api, nodes["a"], VCPU=total)

    assert refusal(api.claim("web", {"VCPU": 5})) == NO_CAPACITY
    api.claim("web", {"VCPU": 4, "MEMORY_MB": 512}).ok()
    api.claim("web", {"VCPU": 3}).ok()
    assert used(api) == {"a": 7}


def test_a_disabled_node_still_lets_its_claims_resize(api, nodes):
    api.claim("web", {"VCPU": 4}).ok()
    api.set_on_provider(nodes["a"], "traits", ["COMPUTE_STATUS_DISABLED"])
    assert placed(api.claim("web", SMALL)) == "a"


def test_an_address_can_be_added_but_not_dropped(api):
    api.claim("web", SMALL).ok()
    assert placed(api.claim("web", SMALL, ip_pool="prod"), "ip") == "192.0.2.10"
    assert refusal(api.claim("web", SMALL)) == "placement.claim_cannot_change"
