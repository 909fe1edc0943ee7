"""Claims on providers that sync manages: storage, VMIDs, guests and their leases."""

import pytest

from placement.model.guest import own_consumer
from placement.simulator import Simulator
from tests.claims.conftest import NO_CAPACITY, POOLS, SMALL, names, placed, refusal, used
from tests.support.lab import cluster_settings, with_nodes

NO_VMID, NO_IP = "placement.no_available_vm_id", "placement.no_available_ip"
WEB = {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 8}


@pytest.fixture
def lab(make_lab):
    lab = make_lab(vmid_range=[200, 203], top={"ip_pools": POOLS})
    lab.sync()
    return lab


def build(lab, answer):
    """Make the claim's guest, as its owner would."""
    place = answer.ok()["placement"]
    lab.cluster.add_guest(place["vmid"], place["node"])
    lab.sync(after=1)
    return place


def vanish(lab, vmid):
    lab.cluster.remove_guest(vmid)
    lab.sync(after=1)
    lab.sync(after=301)


def vmid(lab, name):
    return placed(lab.api.claim(name, SMALL), "vmid")


def test_storage_is_chosen_or_named_and_comes_back_by_its_proxmox_id(lab):
    lab.cluster.add_storage("Fast-NVMe", 100, nodes=["pve2"])
    lab.cluster.add_storage("ceph", 5000, shared=True)
    lab.sync()

    def place(name, size, **more):
        answer = lab.api.claim(name, {"VCPU": 1, "DISK_GB": size}, **more)
        return placed(answer), placed(answer, "storage")

    assert place("w", 2000) == ("pve1", "ceph")
    assert place("x", 10, storage="fast-nvme") == ("pve2", "Fast-NVMe")
    assert place("y", 10, required="CUSTOM_STORAGE_LOCAL_LVM", nodes="lab/pve1") == (
        "pve1",
        "local-lvm",
    )
    assert used(lab.api, "DISK_GB") == {"lab/ceph": 2000, "lab/pve2/Fast-NVMe": 10, "lab/pve1": 10}
    assert "Did you mean ceph" in lab.api.claim("z", WEB, storage="cepf").detail


def test_several_disks_lie_on_their_own_storages_and_add_up(lab):
    lab.cluster.add_storage("fast", 100, nodes=["pve2"])
    lab.cluster.add_storage("ceph", 5000, shared=True)
    lab.sync()

    def claim(*sizes):
        storages = zip(sizes, ("fast", "ceph", "fast"), strict=True)
        disks = [{"size": size, "storage": storage} for size, storage in storages]
        return lab.api.claim("web", WEB, storage="local-lvm", disks=disks), disks

    assert refusal(claim(60, 500, 41)[0]) == NO_CAPACITY
    for sizes in ((10, 20, 30), (60, 500, 40)):
        answer, disks = claim(*sizes)
        assert (placed(answer), placed(answer, "disks")) == ("pve2", disks)
    assert used(lab.api, "DISK_GB") == {"lab/pve2": 8, "lab/pve2/fast": 100, "lab/ceph": 500}
    assert refusal(lab.api.claim("web", WEB, storage="ceph", disks=disks)) == NO_CAPACITY


def test_a_cluster_is_named_or_passed_over_when_it_has_no_vmid(lab):
    with Simulator(with_nodes(1, name="edge", clock=lab.clock)) as edge:
        lab.site.configure(cluster=[lab.settings, cluster_settings(edge, vmid_range=[200, 200])])
        lab.sync()
    first = lab.api.claim("x", SMALL, cluster="EDGE")
    second = lab.api.claim("y", SMALL, strategy="pack")

    assert [(placed(a, "cluster"), placed(a, "vmid")) for a in (first, second)] == [
        ("edge", 200),
        ("lab", 200),
    ]
    assert refusal(lab.api.claim("z", SMALL, cluster="edge")) == NO_VMID
    assert names(lab.api, "cluster=edge") == names(lab.api, "vmid=200&cluster=edge") == ["x"]
    assert placed(lab.api.post("/claims/y/move"), "cluster") == "lab"
    assert refusal(lab.api.post("/claims/x/move")) == NO_CAPACITY


def test_vmids_skip_guests_and_templates_even_on_nodes_that_are_not_managed(make_lab):
    lab = make_lab(vmid_range=[200, 204])
    lab.configure(nodes=["pve1", "pve2"])
    lab.cluster.add_guest(200, "pve2", type="lxc", running=False)
    lab.cluster.add_guest(201, "pve1", template=True)
    lab.cluster.add_guest(203, "pve3")
    lab.sync()

    assert [vmid(lab, name) for name in "xy"] == [202, 204]
    assert refusal(lab.api.claim("z", SMALL)) == NO_VMID


@pytest.mark.both_databases
def test_the_longest_unused_vmid_goes_first_after_its_cool_down(lab):
    assert [vmid(lab, name) for name in "abc"] == [200, 201, 202]
    for name in "ca":
        lab.api.delete(f"/claims/{name}").ok()
        lab.sync(after=100)
    assert vmid(lab, "d") == 203
    lab.sync(after=399)
    assert refusal(lab.api.claim("e", SMALL)) == NO_VMID
    lab.sync(after=200)
    assert [vmid(lab, name) for name in "ef"] == [202, 200]


def test_max_guests_counts_claims_and_guests_in_the_range(lab):
    lab.configure(max_guests=2)
    lab.cluster.add_guest(100, "pve1")
    lab.cluster.add_guest(200, "pve1")
    lab.sync()
    build(lab, lab.api.claim("x", WEB))
    assert refusal(lab.api.claim("y", SMALL)) == "placement.exceeded_number_of_vms"


def test_addresses_in_any_guests_config_are_skipped(lab):
    lab.cluster.add_guest(100, "pve1", config={"ipconfig0": "ip=192.0.2.10/24"}, running=False)
    net = "name=eth0,bridge=vmbr0,ip=192.0.2.12/24"
    lab.cluster.add_guest(101, "pve2", type="lxc", config={"net0": net})
    lab.sync()
    assert placed(lab.api.claim("x", SMALL, ip_pool="prod"), "ip") == "192.0.2.11"
    assert refusal(lab.api.claim("y", SMALL, ip_pool="prod")) == NO_IP


@pytest.mark.both_databases
def test_deleting_a_claim_hands_its_living_guest_to_sync(lab):
    lab.configure(vmid_range=[200, 201], vmid_cooldown=0)
    lab.site.configure(ip_pools={"one": {"network": "192.0.2.7/32"}})
    place = build(lab, lab.api.claim("web", WEB, ip_pool="one"))

    lab.api.delete("/claims/web").ok()

    assert lab.api.held_by(own_consumer("lab", 200)) == {place["provider_uuid"]: WEB}
    assert vmid(lab, "other") == 201
    for _ in ("before a round", "after one"):
        assert (lab.used("pve1"), refusal(lab.api.claim("x", SMALL))) == (WEB, NO_VMID)
        assert refusal(lab.api.claim("other", SMALL, ip_pool="one")) == NO_IP
        lab.sync(after=1)
    vanish(lab, 200)
    again = lab.api.claim("x", SMALL, ip_pool="one")
    assert (placed(again, "vmid"), placed(again, "ip")) == (200, place["ip"])


def test_a_claim_shrunk_below_its_guest_is_charged_what_the_guest_takes(lab):
    build(lab, lab.api.claim("web", WEB | {"VCPU": 4}))
    lab.api.claim("web", WEB | {"MEMORY_MB": 256}).ok()
    assert lab.used("pve1") == WEB


def test_it_holds_for_an_hour_unless_its_guest_appears(lab):
    build(lab, lab.api.claim("built", WEB))
    waiting = lab.api.claim("late", WEB).ok()["placement"]
    lab.sync(after=3599)
    assert names(lab.api, "state=lapsed") == []
    lab.sync(after=2)

    assert (names(lab.api, "state=bound"), names(lab.api, "state=lapsed")) == (["built"], ["late"])
    assert (used(lab.api), lab.claimed("late")["placement"]) == ({"lab/pve1": 1}, waiting)
    assert vmid(lab, "next") == 202
    assert lab.api.claim("late", WEB).ok()["placement"] == waiting


def test_only_a_healthy_round_begun_after_the_deadline_lapses_it(lab):
    lab.api.claim("web", WEB, hold=60).ok()
    lab.sim.hook("GET", "*cluster/resources*", lambda *_: lab.clock.advance(30))
    began = lab.clock.now + 50
    lab.sync(after=50)
    assert lab.clock.now == began + 30
    lab.site.run("leases")
    lab.cluster.quorate = False
    lab.sync(after=1)
    assert lab.claimed("web")["held"]

    lab.cluster.quorate = True
    lab.sync(after=1)
    assert not lab.claimed("web")["held"]


def test_a_retake_is_refused_if_a_guest_has_taken_the_address(lab):
    ip = placed(lab.api.claim("web", WEB, ip_pool="prod", hold=1), "ip_cidr")
    lab.sync(after=2)
    lab.cluster.add_guest(100, "pve3", config={"ipconfig0": f"ip={ip}"})
    lab.sync(after=1)
    answer = lab.api.claim("web", WEB, ip_pool="prod", hold=1)
    assert (refusal(answer), "lab/100" in answer.detail) == (NO_IP, True)


def test_a_stale_cluster_still_answers_repeats_and_deletes(lab):
    lab.api.claim("web", WEB).ok()
    lab.clock.advance(121)
    assert lab.api.claim("db", WEB).status == lab.api.claim("web", SMALL).status == 503
    assert (lab.api.claim("web", WEB).status, lab.api.delete("/claims/web").status) == (200, 204)


def test_any_synced_guest_moves_with_its_shared_disk_charged_once(lab):
    lab.cluster.add_storage("ceph", 5000, shared=True, nodes=["pve1", "pve3"])
    lab.cluster.add_guest(100, "pve1", config={"scsi1": "ceph:50"})
    lab.sync()
    path = "/guests/lab/100/move"
    assert lab.site.as_role("claimer").post(path).status == 403
    assert lab.api.post("/guests/lab/101/move").status == 404

    assert lab.api.post(path).ok()["target"] == "pve3"
    lab.sync(after=1)
    assert used(lab.api, "DISK_GB") == {"lab/pve1": 8, "lab/pve3": 8, "lab/ceph": 50}
    lab.cluster.move_guest(100, "pve3")
    lab.api.post(f"{path}/confirm").ok()
    for _ in ("before a round", "after one"):
        assert used(lab.api, "DISK_GB") == {"lab/pve3": 8, "lab/ceph": 50}
        lab.sync(after=1)


def test_a_move_can_change_the_storage_of_local_disks(lab):
    lab.cluster.add_storage("fast", 100, nodes=["pve3"])
    lab.sync()
    lab.api.claim("web", WEB, storage="local-lvm").ok()
    lab.api.post("/claims/web/move", {"storage": "fast"}).ok()
    assert placed(lab.api.post("/claims/web/move/confirm"), "storage") == "fast"
    assert placed(lab.api.claim("web", WEB | {"DISK_GB": 9}, storage="local-lvm")) == "pve3"
    assert used(lab.api, "DISK_GB") == {"lab/pve3/fast": 9}


@pytest.mark.parametrize("claimed", [True, False])
def test_a_guest_deleted_meanwhile_fails_its_move_and_leaves_nothing(lab, claimed):
    build(lab, lab.api.claim("web", WEB))
    if not claimed:
        lab.api.delete("/claims/web").ok()
    lab.api.post("/guests/lab/200/move").ok()

    vanish(lab, 200)

    assert used(lab.api) == used(lab.api, "DISK_GB") == {}
    assert lab.api.post("/guests/lab/200/move/confirm").status == 404
    assert len(lab.api.get("/events?action=move_failed").json["events"]) == 1
    if claimed:
        assert lab.claimed("web")["status"]["move"]["state"] == "failed"


def test_a_guest_known_to_be_missing_cannot_confirm_its_move(lab):
    build(lab, lab.api.claim("web", WEB))
    lab.api.post("/claims/web/move").ok()
    lab.cluster.remove_guest(200)
    lab.sync(after=1)
    assert refusal(lab.api.post("/claims/web/move/confirm")) == "placement.cannot_move"


def test_pools_are_named_as_in_the_config(make_lab):
    lab = make_lab(2, pools={"Gold-1": ["pve1"]})
    lab.sync()
    gold, small = "CUSTOM_POOL_GOLD_1", {"VCPU": 1}
    for required, told in (
        ("CUSTOM_POOL_GLOD", "There is no pool glod. Known pools: Gold-1."),
        ([gold, f"!{gold}"], "required both requires and forbids pool Gold-1."),
    ):
        assert lab.api.claim("a", small, required=required).detail == told
    assert "1 not in pool Gold-1" in lab.api.claim("a", small, required=gold, nodes="pve2").detail

    place = lab.api.claim("a", small, required=gold).ok()["placement"]
    lab.cluster.add_guest(place["vmid"], "pve1", name="a")
    lab.sync(after=61)
    lab.cluster.move_guest(place["vmid"], "pve2")
    lab.sync(after=61)
    [broken] = lab.api.get("/violations").ok()["violations"]
    assert broken["message"] == "a is on pve2, a node not in pool Gold-1."
