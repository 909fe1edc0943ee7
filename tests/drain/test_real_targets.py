"""A drain names only targets where the guest runs and stays, and blocks nothing else."""

import math
from dataclasses import replace

import pytest

from placement.simulator.cpus import ATOM, EPYC, OLD_XEON, XEON
from placement.store import guest_rows
from tests.drain.conftest import by_vmid

HOST = {"cpu": "host"}


@pytest.fixture
def make_cluster(make_drain_lab):
    """`make_cluster(EPYC, ATOM)`: pve1 to drain, and ever larger targets, with these CPUs."""

    def make(*cpus, **settings):
        lab = make_drain_lab(*(64 * number for number in range(1, len(cpus))), **settings)
        for node, cpu in zip(lab.cluster.nodes.values(), cpus, strict=True):
            vars(node).update(cpu)
        lab.cluster.add_storage("ceph", shared=True)
        lab.cluster.add_storage("tank", type="zfspool")
        return lab

    return make


def planned(lab, **body):
    """Give the targets and the reasons, by VMID."""
    lab.sync(1)
    plan = lab.drain("?dry_run=true", **body).ok()
    return by_vmid(plan["moves"], "target"), by_vmid(plan["stuck"], "why")


def carried_out(lab, **body):
    lab.drain(migrate=True, **body).ok()
    lab.finish()
    lab.cluster.finish_tasks()
    lab.sync(1)
    return lab.progress()


def explains(reasons, words):
    return reasons.keys() == words.keys() and all(words[n] in reasons[n] for n in words)


@pytest.mark.parametrize("version", [8, 9])
def test_a_vm_goes_only_where_its_cpu_model_runs(make_cluster, version):
    lab = make_cluster(EPYC, EPYC, ATOM, version=version)
    lab.cluster.nodes["pve3"].memory_gb = 1024
    lab.cluster.nodes["pve3"].cpus = 128
    models = ("host", "x86-64-v3", "EPYC", "kvm64", "x86-64-v2-AES", "x86-64-v2,flags=+ibpb;+avx")
    for vmid, model in enumerate(models, 100):
        lab.add(vmid, config={"cpu": model})
    lab.add(106, config=HOST, running=False)
    lab.add(107, config={"cpu": "EPYC"}, running=False)
    lab.add(108, node="pve2", memory_gb=32)
    targets, _ = planned(lab)
    assert {vmid for vmid, node in targets.items() if node == "pve3"} == {103, 104, 106}
    assert carried_out(lab)["state"] == "drained"
    assert not any(guest.crashed for guest in lab.cluster.guests.values())


def test_a_host_vm_may_return_to_where_it_started_until_it_is_restarted(make_cluster):
    lab = make_cluster(OLD_XEON, XEON)
    for vmid in (100, 101):
        lab.add(vmid, config=HOST)
    lab.add(102, node="pve2", config=HOST)
    lab.sync()
    assert carried_out(lab)["state"] == "drained"
    lab.api.delete("/nodes/pve1/cordon").ok()
    lab.clock.advance(5)
    guest = lab.sim.client().nodes("pve2").qemu(101)
    guest.status.stop.post()
    guest.status.start.post()  # Between two rounds, so only its tasks tell.
    lab.sync(5)
    back = lab.api.post("/nodes/pve2/drain?dry_run=true", {}).ok()
    assert by_vmid(back["moves"], "target") == {100: "pve1"}
    assert explains(by_vmid(back["stuck"], "why"), {101: "pve2's CPU", 102: "pve2's CPU"})

    lab.site.restart()
    lab.sync(600)  # It has run all through the gap.
    assert lab.api.post("/guests/lab/100/move?dry_run=true", {}).ok()["target"] == "pve1"
    lab.site.restart()
    lab.clock.advance(300)
    lab.cluster.stop_guest(100)
    lab.cluster.start_guest(100)
    lab.sync(300)
    assert lab.api.post("/guests/lab/100/move?dry_run=true", {}).status == 409


def test_snapshots_block_only_what_proxmox_cannot_copy(make_cluster):
    lab = make_cluster(EPYC, EPYC)
    cluster, iso = lab.cluster, lab.cluster.add_file("local:iso/old.iso")
    lab.add(100)
    lab.add(101, type="lxc")
    lab.add(102, running=False)
    lab.add(103, storage="tank")
    lab.add(104, storage="ceph")
    lab.add(105, storage="tank", running=False)
    lab.add(106, storage="tank", type="lxc")
    lab.add(107, storage="tank")
    cluster.add_replication(107, "pve2")
    lab.add(108, storage="ceph")
    lab.add(109)
    for vmid in range(100, 110):
        cluster.add_snapshot(vmid, **({"ide2": f"{iso},media=cdrom"} if vmid == 108 else {}))
    cluster.configure_guest(109, parent=None)  # As after a rollback and a deletion.
    targets, stuck = planned(lab)
    words = dict.fromkeys((100, 101, 102, 103, 109), "has a snapshot") | {108: "old.iso"}
    assert explains(stuck, words), stuck
    assert lab.drain(all_or_nothing=True).status == 409
    progress = carried_out(lab)
    assert by_vmid(progress["moves"], "state") == dict.fromkeys(targets, "confirmed")
    assert cluster.guests[101].running


def test_devices_block_or_narrow_as_proxmox_has_it(make_cluster):
    lab = make_cluster(EPYC, EPYC, EPYC, count_stopped_guests=False)
    cluster = lab.cluster
    cluster.add_usb_mapping("dongle", ["pve1", "pve2"])
    cluster.add_dir_mapping("share", ["pve1", "pve2"])
    cluster.add_pci_mapping("gpu", {"pve1": 1, "pve2": 1})
    cluster.add_storage("isos", shared=True, type="nfs", content="iso", nodes=["pve1", "pve2"])
    cluster.nodes["pve3"].cpus = 8
    configs = [
        {"usb0": "mapping=dongle"},
        {"virtiofs0": "share"},
        {"hostpci0": "mapping=gpu"},
        {"amd-sev": "type=std"},
        {"vga": "std,clipboard=vnc", "machine": "pc-i440fx-9.0"},
        {"ivshmem": "size=4"},
    ]
    for number, config in enumerate(configs):
        lab.add(100 + number, config=config)
        lab.add(200 + number, config=config, running=False)
    lab.add(300, config={"ide2": f"{cluster.add_file('isos:iso/a.iso')},media=cdrom"})
    lab.add(301, cores=12, config={"vcpus": 2})
    lab.add(302, type="lxc", config={"dev0": "/dev/net/tun"})
    lab.add(303, type="lxc", config={"dev0": "/dev/ttyUSB0"})
    lab.add(304, config={"scsi1": "local-lvm:vm-100-disk-7,size=1G"})
    targets, stuck = planned(lab)
    words = {100: "dongle", 101: "share", 102: "gpu", 103: "amd-sev", 104: "clipboard"}
    words |= {105: "ivshmem", 205: "ivshmem", 303: "ttyUSB0", 304: "the guest 100"}
    assert explains(stuck, words), stuck
    assert {targets[vmid] for vmid in (200, 201, 202, 300, 301)} == {"pve2"}
    assert set(by_vmid(carried_out(lab)["moves"], "state").values()) == {"confirmed"}


def test_a_guest_goes_only_where_its_snippets_are_known_to_be(make_cluster):
    lab = make_cluster(EPYC, EPYC, EPYC)
    lab.cluster.storages["local"].content += ",snippets"
    own = lab.cluster.add_file("local:snippets/user.yaml", ["pve1", "pve2"])
    hook = lab.cluster.add_file("local:snippets/hook.sh", ["pve1"])
    lab.add(100, config={"cicustom": f"user={own}"})
    lab.add(101, type="lxc", config={"hookscript": hook})
    assert explains(planned(lab)[1], dict.fromkeys((100, 101), "Datastore.Allocate"))
    lab.cluster.grant("/storage/local", "Datastore.Allocate")
    lab.clock.advance(60)
    targets, stuck = planned(lab)
    assert (targets, explains(stuck, {101: f"without the file {hook}"})) == ({100: "pve2"}, True)


def test_ha_rules_decide_where_a_guest_stays(make_cluster):
    lab = make_cluster(EPYC, EPYC, EPYC)
    cluster = lab.cluster
    for vmid in range(100, 108):
        lab.add(vmid, storage="ceph", running=vmid != 104)
    cluster.add_ha_resource(103, failback=0)
    cluster.add_ha_resource(104, state="stopped")
    cluster.add_ha_resource(105, state="ignored")
    cluster.add_ha_resource(107, state="error")
    cluster.add_ha_rule("fast", [100], nodes="pve1:2,pve2:2,pve3:1")
    cluster.add_ha_rule("home", [101, 103, 104], nodes="pve1")
    cluster.add_ha_rule("not3", [102], nodes="pve3", affinity="negative", strict=1)
    cluster.add_ha_rule("only1", [105], nodes="pve1", strict=1)
    cluster.add_ha_rule("broken", [106], nodes="pve1", strict=1, errors={"nodes": "conflict"})
    targets, stuck = planned(lab)
    command = "ha-manager crm-command node-maintenance enable pve1"
    assert explains(stuck, {101: command, 107: "error state"}), stuck
    assert (targets[100], targets[102]) == ("pve2", "pve2")
    carried_out(lab)
    assert {vmid: lab.nodes()[vmid] for vmid in targets} == targets


def test_a_group_of_proxmox_8_fails_back_unless_told_not_to(make_cluster):
    lab = make_cluster(EPYC, EPYC, version=8)
    for vmid, name, options in ((100, "home", {}), (101, "loose", {"nofailback": 1})):
        lab.add(vmid, storage="ceph")
        lab.cluster.add_ha_group(name, "pve1:2,pve2:1", **options)
        lab.cluster.add_ha_resource(vmid, name)
    targets, stuck = planned(lab)
    assert (targets, list(stuck)) == ({101: "pve2"}, [100])


def test_storages_are_mapped_within_what_proxmox_can_copy(make_cluster):
    lab = make_cluster(EPYC, EPYC)
    cluster = lab.cluster
    cluster.storages["local-lvm"].nodes = {"pve1"}
    cluster.add_storage("thin2", nodes=["pve2"])
    lab.add(100)
    lab.add(101, running=False)
    lab.add(102, type="lxc")
    lab.add(103)
    cluster.add_ha_resource(103)
    lab.add(104, type="lxc", storage="tank")
    assert planned(lab)[0].keys() == {104}
    targets, stuck = planned(lab, storage="tank")
    words = dict.fromkeys((101, 102), "from lvmthin to zfspool") | {103: "local-lvm"}
    assert (targets.keys(), explains(stuck, words)) == ({100, 104}, True), stuck
    assert "HA moves them" in lab.api.post("/guests/lab/103/move", {"storage": "thin2"}).detail
    assert "thin2" in lab.drain(storage="local-lvm:thin3").detail
    progress = carried_out(lab, storage=" LOCAL-LVM : thin2 ")
    assert by_vmid(progress["moves"], "state") == dict.fromkeys((100, 101, 102, 104), "confirmed")
    assert cluster.guests[102].config["rootfs"].startswith("thin2:")


@pytest.mark.parametrize("how", ["service", "ha", "by hand"])
def test_a_container_that_does_not_start_there_is_reported(make_cluster, how):
    lab = make_cluster(EPYC, EPYC)
    lab.add(100, type="lxc", storage="ceph")
    if how == "ha":
        lab.cluster.add_ha_resource(100)
    lab.sync()
    lab.cluster.plan_task("vzstart", error="failed to mount /srv", times=None)
    if how == "by hand":
        lab.drain().ok()
        lab.cluster.migrate_guest(100, "pve2")
        lab.sync(1)
    else:
        lab.drain(migrate=True).ok()
        lab.finish()
    for _ in range(2):
        progress = lab.progress()
        assert progress["state"] == "stuck"
        assert explains(by_vmid(progress["stuck"], "why"), {100: "failed to mount /srv"}), progress
        lab.sync(1)
    assert lab.drain().ok()["state"] == "drained"


def test_a_failed_migration_shows_the_cause_from_its_log(make_cluster):
    lab = make_cluster(EPYC, EPYC)
    lab.add(100)
    lab.add(101, storage="ceph")
    lab.sync()
    lab.drain(migrate=True).ok()
    lab.cluster.add_snapshot(100)  # Sync has yet to see either.
    lab.cluster.nodes["pve2"].bridges = ["vmbr1"]
    lab.work()
    why = by_vmid(lab.progress()["stuck"], "why")
    assert explains(why, {100: "non-replicated snapshot exists", 101: "bridge 'vmbr0'"}), why


@pytest.mark.parametrize("migrate", [True, False])
def test_a_move_that_no_longer_works_is_not_carried_out(make_cluster, migrate):
    lab = make_cluster(EPYC, EPYC, ATOM)
    lab.cluster.nodes["pve3"].cpus = 128
    lab.add(100, config=HOST, running=False)
    lab.add(101, type="lxc")
    lab.sync()
    assert by_vmid(lab.drain(migrate=migrate).ok()["moves"], "target")[100] == "pve3"
    lab.cluster.start_guest(100)
    lab.cluster.add_snapshot(101)
    lab.cluster.task_seconds = math.inf
    lab.sync(61)
    lab.work()
    assert not lab.migrate_calls()
    assert not any(by_vmid(lab.progress()["moves"], "command").values())
    again = lab.drain().ok()
    assert (by_vmid(again["moves"], "target")[100], list(by_vmid(again["stuck"], "why"))) == (
        "pve2",
        [101],
    )


def test_a_guest_that_was_just_started_waits_for_sync(make_cluster):
    lab = make_cluster(EPYC, ATOM)
    lab.add(100, config=HOST, running=False)
    lab.sync()
    lab.drain(migrate=True).ok()
    lab.cluster.start_guest(100)
    lab.finish()
    assert not lab.migrate_calls()
    assert "pve1's CPU" in lab.progress()["stuck"][0]["why"]


def test_a_migration_waits_until_sync_knows_what_its_guest_needs(make_cluster):
    lab = make_cluster(EPYC, ATOM)
    lab.cluster.nodes["pve1"].bridges = ["vmbr0", "dmz"]
    changes = {
        100: ("lxc", {"net1": "name=eth1,bridge=dmz"}, "bridge dmz"),
        101: ("lxc", {"dev0": "/dev/ttyUSB0"}, "ttyUSB0"),
        102: ("qemu", {"cpu": "x86-64-v3"}, "x86-64-v3"),
        103: ("qemu", {"hookscript": "local:snippets/hook.sh"}, "hook.sh"),
    }
    for vmid, (kind, _, _) in changes.items():
        lab.add(vmid, type=kind, running=kind == "lxc")
    lab.add(104)
    lab.lab.configure(parallel_migrations=5)
    lab.sync()
    lab.drain(migrate=True).ok()
    for vmid, (_, config, _) in changes.items():  # No listing and no task shows these.
        lab.cluster.configure_guest(vmid, **config)
    with lab.site.ledger.write() as tx:  # As the last release stored it.
        old = guest_rows.GUESTS.one(tx.connection, vmid=104)
        guest_rows.save(tx, replace(old, facts=replace(old.facts, cpu_models=None)))
    lab.finish()
    assert lab.migrate_calls() == ["/nodes/pve1/qemu/104/migrate"]
    why = by_vmid(lab.progress()["stuck"], "why")
    assert explains(why, {vmid: words for vmid, (_, _, words) in changes.items()}), why


def test_a_node_without_statistics_is_not_known_to_be_empty(make_cluster):
    lab = make_cluster(EPYC, EPYC, count_stopped_guests=False)
    lab.add(100, storage="ceph", running=False)
    lab.sync()
    assert lab.drain().ok()["stale"] is None
    lab.cluster.stall_statistics("pve1")
    lab.cluster.start_guest(100)
    lab.sync(400)
    assert "pvestatd" in lab.progress()["stale"]
    lab.cluster.revive_node("pve1")
    lab.sync(10)
    assert (lab.progress()["state"], lab.progress()["stale"]) == ("stuck", None)


def test_where_a_vm_started_speaks_for_its_twins_but_not_for_a_pending_model(make_cluster):
    lab = make_cluster(OLD_XEON, XEON, OLD_XEON)
    for vmid in (100, 101):
        lab.add(vmid, config=HOST)
    lab.sync()
    for vmid in (100, 101):
        lab.cluster.migrate_guest(vmid, "pve2")
    lab.sync(1)
    lab.sim.client().nodes("pve2").qemu(101).config.put(cpu="Skylake-Server")
    lab.sync(61)
    answers = [
        lab.api.post(f"/guests/lab/{vmid}/move?dry_run=true", {"target": target}).status
        for vmid, target in ((100, "pve3"), (101, "pve1"))
    ]
    assert answers == [200, 409]
