"""Nodes and storages as providers, and what guests take from them."""

from uuid import uuid4

import pytest

from tests.sync.conftest import GIB, SMALL, actions, add_small, free


def test_a_template_takes_disk_only_and_a_stopped_guest_counts_unless_told(any_lab):
    lab = any_lab
    lab.configure(vmid_range=[100, 199])
    lab.cluster.add_guest(100, "pve1", memory_mb=128 * GIB, disk_gb=10, template=True)
    lab.cluster.add_guest(101, "pve1", type="lxc", memory_mb=8 * GIB, disk_gb=20)
    lab.cluster.add_guest(102, "pve1", memory_mb=16 * GIB, disk_gb=30, running=False)
    lab.sync()
    assert free(lab, "pve1", "MEMORY_MB") == 40 * GIB
    assert actions(lab) == []

    lab.configure(count_stopped_guests=False)
    lab.sync()
    assert free(lab, "pve1", "MEMORY_MB") == 56 * GIB
    assert lab.used("pve1")["DISK_GB"] == 60
    assert lab.api.claim("next", SMALL).ok()["placement"]["vmid"] == 103


def test_an_unlimited_container_is_charged_as_configured_and_fractions_round_up(lab):
    lab.cluster.add_guest(100, "pve1", type="lxc", cores=None)
    lab.cluster.add_guest(101, "pve2", "lxc", cores=None, disk_gb=0.5, config={"cpulimit": "1.5"})
    lab.sync()
    assert lab.used("pve1")["VCPU"] == 1
    assert lab.used("pve2") == {"VCPU": 2, "MEMORY_MB": GIB, "DISK_GB": 1}
    lab.configure(unlimited_container_cpus=6)
    lab.sync()
    assert lab.used("pve1")["VCPU"] == 6


def test_a_standalone_node_with_a_reserve_and_a_ratio_takes_21_claims(make_lab):
    lab = make_lab(1, standalone=True, reserved_memory_mb="8G", memory_ratio=1.5)
    assert lab.sync().problem is None
    answers = [lab.api.claim(f"c{n}", {"MEMORY_MB": "4G"}).status for n in range(22)]
    assert answers == [201] * 21 + [409]


def test_a_node_overrides_its_cluster_and_a_ceiling_holds_back_a_share(make_lab):
    own = {"PVE2": {"cpu_ratio": 1, "max_memory_percent": 75, "reserved_disk_gb": 100}}
    lab = make_lab(cpu_ratio=2, max_disk_percent=95, node=own)
    lab.sync()
    assert [free(lab, "pve1", name) for name in SMALL] == [32, 64 * GIB, 950]
    assert [free(lab, "pve2", name) for name in SMALL] == [16, 48 * GIB, 900]


def test_no_guest_gets_more_cpus_than_its_host_has_threads(lab):
    lab.sync()
    assert lab.api.claim("wide", {"VCPU": 17}).code == "placement.not_enough_resources"
    assert lab.api.claim("wide", {"VCPU": 16}).status == 201


def test_what_an_operator_added_survives_while_sync_takes_back_its_own(make_lab):
    lab = make_lab(pools={"gold": ["pve1"], "empty": []})
    lab.sync()
    node, rack, synced = lab.uuid("pve1"), str(uuid4()), lab.provider("pve1")
    lab.api.put("/traits/CUSTOM_QUIET").ok()
    theirs = {"CUSTOM_QUIET", "COMPUTE_STATUS_DISABLED"}
    lab.api.set_on_provider(node, "traits", [*synced.traits, *theirs])
    lab.api.set_on_provider(node, "aggregates", [*synced.aggregates, rack])
    stock = {"resource_class": "VGPU", "total": 2}
    lab.api.post(f"/resource_providers/{node}/inventories", stock).ok()

    for maintenance in (True, False):
        lab.cluster.nodes["pve1"].maintenance = maintenance
        lab.configure(pools={"empty": []})
        lab.sync()
    after = lab.provider("pve1")
    assert after.traits == synced.traits - {"CUSTOM_POOL_GOLD"} | theirs
    assert after.aggregates == {rack}
    assert after.inventories["VGPU"].total == 2
    assert lab.api.candidates("resources=VCPU:1&required=CUSTOM_POOL_EMPTY") == []


def test_a_node_is_described_by_traits_and_its_pci_mappings_are_counted(lab):
    lab.cluster.add_pci_mapping("a100", {"pve1": 2})
    lab.cluster.add_guest(100, "pve1", config={"hostpci0": "mapping=a100"})
    lab.sync()
    assert lab.provider("pve1").traits >= {
        "CUSTOM_CLUSTER_LAB",
        "CUSTOM_STORAGE_LOCAL_LVM",
        "CUSTOM_BRIDGE_VMBR0",
        "HW_CPU_X86_AVX2",
        "HW_CPU_X86_AESNI",
        "HW_CPU_X86_SSE42",
    }
    assert [lab.api.claim(name, {"CUSTOM_PCI_A100": 1}).status for name in "ab"] == [201, 409]


def test_five_nodes_that_share_a_storage_take_ten_claims_not_fifty(make_lab):
    lab = make_lab(5)
    lab.cluster.add_storage("ceph", 10_000, shared=True, drift_mb=64)
    lab.sync()
    big = {"VCPU": 1, "DISK_GB": 1000}
    answers = [lab.api.claim(f"c{n}", big, storage="ceph").status for n in range(11)]
    assert answers == [201] * 10 + [409]


def test_every_disk_counts_on_its_own_storage_and_local_ones_stay_apart(any_lab):
    lab = any_lab
    lab.cluster.add_storage("fast", 2000)
    lab.cluster.add_storage("ceph", 10_000, shared=True)
    disks = {"scsi1": "fast:100", "scsi2": "ceph:300", "scsi3": "ceph:50"}
    add_small(lab, 100, "pve1", config=disks)
    lab.sync()
    used = [lab.used(name).get("DISK_GB") for name in ("pve1", "pve1/fast", "pve2/fast", "ceph")]
    assert used == [20, 100, None, 350]


def test_a_quiet_round_writes_no_provider_guest_or_claim_though_totals_drift(lab):
    lab.cluster.add_storage("ceph", 10_000, shared=True, drift_mb=64)
    add_small(lab, 100, "pve1", storage="ceph")
    lab.sync()
    lab.api.claim("web", SMALL).ok()
    before = lab.site.ledger.current()
    for _ in range(5):
        lab.sync(after=70)
    after = lab.site.ledger.current()
    assert after.snapshot.providers == before.snapshot.providers
    assert after.revision == before.revision + 5  # The cluster's health, and nothing else.

    lab.cluster.storages["ceph"].drift_mb = 20 * GIB
    ceph = lab.provider("ceph")
    for _ in range(5):
        lab.sync(after=70)
    # Less free space is noted at once, but nothing that a client compares has changed.
    now = lab.provider("ceph")
    assert (now.generation, now.inventories) == (ceph.generation, ceph.inventories)
    assert 9980 <= now.backing.free < 10_000

    lab.cluster.storages["ceph"].size_gb, lab.cluster.storages["ceph"].drift_mb = 12_000, 0
    lab.sync()
    assert lab.provider("ceph").inventories["DISK_GB"].total == 12_000


@pytest.mark.parametrize("storage", ["local-lvm", "fast", "ceph"])
@pytest.mark.parametrize("fault", ["inactive", "gone"])
def test_a_lost_storage_keeps_its_charges_and_takes_nothing_new(lab, storage, fault):
    lab.cluster.add_storage("fast")
    lab.cluster.add_storage("ceph", shared=True)
    add_small(lab, 100, "pve1", storage=storage)
    lab.sync()
    lost = lab.cluster.storages[storage]
    lost.disabled, lost.inactive_on = fault == "gone", set(lab.cluster.nodes)
    lab.sync(after=400)
    lab.sync()
    name = {"local-lvm": "pve1", "fast": "pve1/fast", "ceph": "ceph"}[storage]
    assert lab.used(name)["DISK_GB"] == 20
    assert lab.api.claim("new", SMALL, storage=storage, nodes=["pve1"]).status == 409

    lost.disabled, lost.inactive_on = False, set()
    lab.sync(after=100)
    assert lab.api.claim("new", SMALL, storage=storage, nodes=["pve1"]).status == 201


def test_a_dead_node_does_not_keep_a_dead_shared_storage_open(lab):
    lab.cluster.add_storage("ceph", shared=True)
    lab.sync()
    lab.cluster.kill_node("pve3")
    lab.cluster.storages["ceph"].inactive_on = {"pve1", "pve2"}
    lab.sync(after=400)
    assert free(lab, "ceph", "DISK_GB") == 0


def test_absurd_sizes_fill_their_node_and_stop_no_round(lab):
    def absurd(call):
        volume = f"local-lvm:vm-{call.path.split('/')[-2]}-x,size={2**62}T"
        sizes = {"memory": str(2**62), "sockets": 2**62, "scsi1": volume}
        call.reply.extend({"key": key, "value": value} for key, value in sizes.items())

    for vmid in (100, 101):
        add_small(lab, vmid, "pve1")
    lab.sync()
    lab.sim.hook("GET", "*/pending", absurd, after=True, times=None)
    assert lab.sync(after=70).problem is None
    assert lab.used("pve1") == dict.fromkeys(SMALL, 2 * (2**31 - 1))
    assert lab.api.candidates("resources=VCPU:1") == ["lab/pve2", "lab/pve3"]


def test_the_main_storage_is_chosen_once_and_charges_follow_a_new_choice(lab):
    lab.cluster.add_storage("fast", 500)
    add_small(lab, 100, "pve1")
    lab.sync()
    lab.api.claim("web", {"DISK_GB": 7}, storage="fast", nodes=["pve1"]).ok()
    lab.configure(main_storage="fast")
    lab.sync()
    lab.configure(main_storage=None)
    lab.sync()
    assert lab.used("pve1")["DISK_GB"] == 7
    assert lab.used("pve1/local-lvm") == {"DISK_GB": 20}
    assert "lab/pve1/fast" not in lab.api.providers()


def test_a_hand_made_provider_of_the_same_name_is_a_warning(lab):
    theirs = lab.api.add_provider("lab/pve1", VCPU=1)
    add_small(lab, 100, "pve1")
    [warning] = lab.sync().warnings
    assert "Another provider is named lab/pve1" in warning
    [ours] = [uuid for name, uuid in lab.api.providers().items() if name.startswith("lab/pve1 (")]
    assert (lab.api.usage(theirs), lab.api.usage(ours)) == ({"VCPU": 0}, SMALL)


def test_a_pinned_claim_needs_one_cell_with_room(make_lab):
    cells = [{"cpus": 4, "memory_mb": "32G"}] * 2
    lab = make_lab(1, cpu_ratio=1, node={"pve1": {"numa": cells}})
    for cell in (0, 1):
        pin = {"numa": 1, "numa0": f"cpus=0-2,hostnodes={cell},memory=1024,policy=bind"}
        lab.cluster.add_guest(100 + cell, "pve1", cores=3, config=pin)
    lab.sync()
    assert lab.used("pve1/numa1") == {"CUSTOM_NUMA_VCPU": 3, "CUSTOM_NUMA_MEMORY_MB": 1024}
    assert lab.api.claim("pinned", {"VCPU": 2}, numa=True).status == 409
    assert lab.api.claim("floating", {"VCPU": 2}).status == 201

    lab.cluster.remove_guest(101)
    lab.sync()
    lab.sync(after=300)
    place = lab.api.claim("pinned", {"VCPU": 2, "MEMORY_MB": 2048}, numa=True).ok()["placement"]
    assert (place["numa_cell"], place["numa0"]) == (
        1,
        "cpus=0-1,hostnodes=1,memory=2048,policy=bind",
    )


def test_keep_room_counts_its_places_by_cell(make_lab):
    lab = make_lab(1, cpu_ratio=1, node={"pve1": {"numa": [{"cpus": 8, "memory_mb": "32G"}] * 2}})
    lab.cluster.add_guest(
        100, "pve1", config={"numa": 1, "numa0": "cpus=0,hostnodes=1,memory=1024"}
    )
    lab.sync()
    options = {"numa": True, "strategy": "keep_room", "keep_room_for": {"VCPU": 8}}
    assert lab.api.claim("small", {"VCPU": 2}, **options).ok()["placement"]["numa_cell"] == 1
