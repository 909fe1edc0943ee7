"""A VMID is not free while something in Proxmox still names it."""

import pytest

from tests.sync.conftest import SMALL, add_small, build


@pytest.fixture
def lab(make_lab):
    lab = make_lab(2, vmid_range=[200, 202], vmid_cooldown=0, vanish_grace=0)
    lab.cluster.add_storage("tank", type="zfspool", content="images,rootdir,backup")
    return lab


def free_vmids(lab):
    answers = [lab.api.claim(f"c{number}", SMALL) for number in range(3)]
    for number in range(3):
        lab.api.delete(f"/claims/c{number}").ok()
    return sorted(each.json["placement"]["vmid"] for each in answers if each.status == 201)


def test_a_listed_volume_keeps_its_vmid_and_a_backup_does_not(lab):
    lab.cluster.add_volume("tank:vm-200-cloudinit", 0.004, "pve2")
    lab.cluster.add_volume("tank:backup/vzdump-qemu-201-old.vma.zst", 5, "pve1")
    lab.sync()
    assert free_vmids(lab) == [201, 202]

    lab.site.restart()
    fault = lab.sim.fail("GET", "*/content", times=None)
    lab.sync()
    assert free_vmids(lab) == [201, 202]

    fault.remove()
    lab.cluster.storages["tank"].leftovers.clear()
    lab.sync()
    assert free_vmids(lab) == [200, 201, 202]


def test_a_volume_in_another_guests_config_keeps_its_vmid_from_an_auditor_too(lab):
    lab.cluster.revoke("/", "VM.Config.Disk")
    linked = "tank:base-202-disk-0/vm-100-disk-3,size=1G"
    add_small(lab, 100, "pve1", config={"unused0": "tank:vm-200-disk-0", "scsi1": linked})
    lab.sync()
    assert free_vmids(lab) == [201]
    lab.cluster.remove_guest(100)
    lab.sync()
    assert free_vmids(lab) == [200, 201, 202]


def test_ha_and_replication_entries_outlive_a_config_that_was_removed_by_hand(lab):
    for vmid in (200, 201, 202):
        add_small(lab, vmid, "pve1", disk_gb=None)
    lab.cluster.add_ha_resource(200)
    lab.cluster.add_replication(201, "pve2")
    lab.sync()
    for vmid in (200, 201, 202):
        lab.cluster.remove_config(vmid)
    lab.sync()
    assert free_vmids(lab) == [202]


def test_a_lapsed_claim_does_not_take_back_a_vmid_that_has_leftovers(lab):
    lab.sync()
    lab.api.claim("web", SMALL, hold="1m").ok()
    lab.cluster.add_volume("tank:vm-200-disk-0", 5, "pve2")
    lab.sync(after=100)
    refused = lab.api.claim("web", SMALL, hold="1m")
    assert refused.code == "placement.no_available_vm_id"
    assert "named by the volumes on tank of pve2" in refused.detail


def test_nobody_is_evicted_for_a_vmid_that_its_replica_would_keep(lab):
    lab.configure(allow_destroy=True, vmid_range=[200, 200])
    lab.sync()
    claim = lab.api.claim("old", SMALL, storage="tank", nodes=["pve1"], preemptible=True).ok()
    build(lab, claim, storage="tank", config={"description": claim["placement"]["marker"]})
    lab.cluster.add_replication(200, "pve2")
    lab.sync()
    refused = lab.api.claim("urgent", SMALL, priority=1, preempt=True)
    assert refused.code == "placement.no_available_vm_id"


def test_a_destroyed_guests_vmid_is_free_at_once_unless_it_leaves_a_replica(lab):
    for vmid in (200, 201):
        add_small(lab, vmid, "pve1", storage="tank")
    lab.cluster.add_replication(201, "pve2")
    lab.sync()
    for vmid in (200, 201):
        lab.cluster.remove_guest(vmid)
    lab.sync()
    assert free_vmids(lab) == [200, 202]
