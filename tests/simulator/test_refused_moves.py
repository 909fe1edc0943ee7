"""What Proxmox refuses to move, and what moves and then cannot run."""

from itertools import count

import pytest

from placement.simulator.cpus import ATOM, EPYC, OLD_XEON, XEON

from .support import log, outcome, refusal

ABORTED, PROBLEMS = "migration aborted", "migration problems"
ISO = "local:iso/debian.iso,media=cdrom"
ONLINE_SNAPSHOT = "not possible if non-replicated snapshot exists"


@pytest.fixture
def add(cluster):
    cluster.add_storage("zfs", type="zfspool")
    cluster.add_storage("files", type="dir", content="images,rootdir,snippets")
    vmids = count(200)
    return lambda node="pve1", **more: cluster.add_guest(next(vmids), node, **more)


@pytest.fixture
def move(api):
    def move(guest, target="pve3", storage=None):
        """Migrate with every option that helps, and give the task's exit status and log."""
        vm = {"online": 1, "with-local-disks": 1, "targetstorage": storage}
        options = vm if guest.is_vm else {"restart": 1, "target-storage": storage}
        path = api.nodes(guest.node)(f"{guest.type}/{guest.vmid}")
        upid = path.migrate.post(target=target, **options)
        return outcome(api, upid), log(api, upid)

    return move


def assert_moves_unless(cause, guest, move, **how):
    was_running = guest.running
    ending, lines = move(guest, **how)
    assert (ending, guest.node) == ((ABORTED, "pve1") if cause else ("OK", "pve3")), lines
    assert (cause or "finished successfully") in lines
    assert (guest.running, "lock" in guest.config) == (was_running, False)


def test_what_ties_a_running_vm_and_a_stopped_one_to_its_node(cluster, add, move):
    cluster.add_pci_mapping("here", {"pve1": 1})
    cluster.add_pci_mapping("gpu", {"pve1": 1, "pve3": 1})
    cluster.add_pci_mapping("vgpu", {"pve1": 1, "pve3": 1}, live=True)
    cluster.add_usb_mapping("dongle", cluster.nodes)
    cluster.add_dir_mapping("share", cluster.nodes)
    same, old_machine = object(), {"machine": "pc-q35-9.2"}
    for config, running, stopped in [
        ({"ide2": ISO}, "local cdrom image", same),
        ({"ide2": "cdrom,media=cdrom"}, "local cdrom drive", same),
        ({"ide2": "files:cloudinit", "serial0": "socket", "usb0": "spice"}, None, same),
        ({"scsi1": "/dev/sdb"}, "local file/device", same),
        ({"scsi1": "/dev/sdb,shared=1"}, None, same),
        ({"scsi1": "local-lvm:vm-100-disk-7"}, "owned by other VM (owner = VM 100)", same),
        ({"scsi1": "zfs:base-900-disk-0/linked"}, "a clone of 'base-900-disk-0'", same),
        ({"hostpci0": "0000:01:00.0"}, "local devices: hostpci0", same),
        ({"serial0": "/dev/ttyS0"}, "local devices: serial0", same),
        ({"hostpci0": "mapping=here"}, "missing mapped devices hostpci0", same),
        ({"hostpci0": "mapping=gpu"}, "following mapped devices: hostpci0", None),
        ({"hostpci0": "mapping=vgpu"}, None, same),
        ({"usb0": "mapping=dongle"}, "following mapped devices: usb0", None),
        ({"virtiofs0": "share"}, "local devices: virtiofs", None),
        ({"amd-sev": "type=std"}, "local devices: amd-sev", None),
        ({"vga": "std,clipboard=vnc"} | old_machine, "clipboard", None),
        ({"vga": "std,clipboard=vnc"}, None, same),
    ]:
        assert_moves_unless(running, add(config=config), move)
        cause = running if stopped is same else stopped
        assert_moves_unless(cause, add(config=config, running=False), move)


def test_snapshots_move_only_where_the_storage_can_send_them(cluster, add, move):
    qcow2 = {"scsi0": "files:8,format=qcow2"}
    for more, cause in [
        ({"storage": "ceph"}, None),
        ({"storage": "zfs"}, ONLINE_SNAPSHOT),
        ({"storage": "zfs", "running": False}, None),
        ({"config": qcow2, "running": False}, None),
        ({"running": False}, "non-migratable snapshot exists"),
        ({"type": "lxc", "storage": "zfs"}, None),
        ({"type": "lxc"}, "non-migratable snapshot exists"),
    ]:
        cluster.add_snapshot((guest := add(**more)).vmid)
        assert_moves_unless(cause, guest, move)
    _, lines = move(guest)
    assert lines.index("shutdown CT") < lines.index("can't migrate local volume")
    for keys, cause in [({"ide2": ISO}, "cdrom"), ({"vmstate": "zfs:state"}, ONLINE_SNAPSHOT)]:
        cluster.add_snapshot((guest := add(storage="ceph")).vmid, **keys)
        assert_moves_unless(cause, guest, move)


def test_a_running_replicated_vm_goes_only_to_its_replica(cluster, add, move):
    guest = add(storage="zfs")
    cluster.add_replication(guest.vmid, "pve3", disable=1)
    cluster.add_snapshot(guest.vmid)
    assert "not a replication target" in refusal(move, guest, "pve2").content
    assert_moves_unless(None, guest, move)
    cluster.stop_guest(guest.vmid)
    assert move(guest, "pve2")[0] == "OK"


def test_only_a_running_vms_attached_disks_change_to_any_storage_type(cluster, add, move):
    for more, storage, cause in [
        ({"storage": "zfs"}, "local-lvm", None),
        ({"storage": "zfs", "running": False}, "local-lvm", "type 'zfspool' to 'lvmthin'"),
        ({"config": {"unused0": "local-lvm:1"}}, "zfs", "type 'lvmthin' to 'zfspool'"),
        ({"config": {"unused0": "files:1,format=qcow2"}}, "local-lvm", "type 'dir' to 'lvmthin'"),
        ({"type": "lxc"}, "zfs", "type 'lvmthin' to 'zfspool'"),
        ({"type": "lxc"}, "files", None),
    ]:
        assert_moves_unless(cause, add(**more), move, storage=storage)
    cluster.add_storage("nvme", nodes=["pve1"])
    assert "not available on node 'pve3'" in refusal(move, add(storage="nvme")).content
    assert_moves_unless("not available on node 'pve3'", add(type="lxc", storage="nvme"), move)


def test_guests_that_cannot_start_on_the_target(cluster, add, move):
    cluster.nodes["pve1"].bridges.append("vmbr1")
    cluster.nodes["pve1"].devices.append("/dev/dri/card0")
    script = cluster.add_file("files:snippets/hook.sh", ["pve1"])
    nic, no_bridge = {"net0": "virtio,bridge=vmbr1"}, "bridge 'vmbr1' does not exist"
    for more, ending, node, running, cause in [
        ({"config": nic}, PROBLEMS, "pve1", True, no_bridge),
        ({"config": nic, "running": False}, "OK", "pve3", False, no_bridge),
        ({"config": {"hookscript": script}}, "OK", "pve3", True, "hook.sh"),
        ({"config": {"cicustom": f"user={script}"}}, "OK", "pve3", True, "hook.sh"),
        ({"type": "lxc", "config": {"dev0": "/dev/dri/card0"}}, PROBLEMS, "pve3", False, "card0"),
    ]:
        guest = add(**more)
        assert cluster.why_not_start(guest.vmid) is None
        ended, lines = move(guest)
        assert (ended, guest.node, guest.running) == (ending, node, running)
        assert cause in (cluster.why_not_start(guest.vmid) if ended == "OK" else lines)
    cluster.plan_task("vzstart", error="no init")
    ended, lines = move(guest := add(type="lxc"))
    assert (ended, guest.node, guest.running, "no init" in lines) == (PROBLEMS, "pve3", False, True)


def test_a_cpu_model_guards_a_live_move_and_host_does_not(cluster, add, move):
    for name, cpu in {"epyc": EPYC, "xeon": XEON, "old": OLD_XEON, "atom": ATOM}.items():
        cluster.add_node(name, **cpu)
    for model, route, ending, crashed in [
        ("kvm64", "epyc atom", "OK", False),
        ("x86-64-v2-AES", "epyc atom old", "OK", False),
        ("x86-64-v3", "epyc xeon pve1", "OK", False),
        ("x86-64-v3", "epyc atom", PROBLEMS, False),
        ("x86-64-v4", "xeon epyc", PROBLEMS, False),
        ("SandyBridge", "xeon old", "OK", False),
        ("EPYC", "epyc xeon", PROBLEMS, False),
        ("host", "old xeon old", "OK", False),
        ("host", "xeon old", "OK", True),
        ("host", "old epyc", "OK", True),
    ]:
        first, *targets = route.split()
        guest = add(first, config={"cpu": model})
        assert {move(guest, target)[0] for target in targets} == {ending}, (model, route)
        assert (guest.crashed, guest.running) == (crashed, not crashed), (model, route)


def test_a_vm_starts_only_with_a_free_device_and_memory_that_adds_up(cluster, api, add):
    cluster.add_pci_mapping("gpu", {"pve1": 1})
    hotplug = {"numa": 1, "hotplug": "disk,memory"}
    for config, cause in [
        ({"hostpci0": "mapping=gpu"}, "OK"),
        ({"hostpci0": "mapping=gpu"}, "could not find a free device"),
        ({"usb0": "mapping=dongle"}, "mapping not found"),
        ({"ide2": ISO}, "does not exist"),
        ({"numa": 1, "numa0": "cpus=0,memory=512"}, "total memory for NUMA nodes"),
        (hotplug | {"memory": "512"}, "minimum memory"),
        (hotplug | {"memory": "17920"}, "aligned to 1024"),
        (hotplug | {"memory": "16896"}, "OK"),
    ]:
        vmid = add(running=False, config=config).vmid
        assert cause in (cluster.why_not_start(vmid) or "OK")
        assert cause in outcome(api, api.nodes("pve1").qemu(vmid).status.start.post())


def test_the_precheck_knows_storages_and_not_snapshots(cluster, api, add):
    cluster.add_storage("nvme", nodes=["pve1", "pve2"])
    cluster.add_snapshot(vmid := add(storage="nvme").vmid)
    reply = api.nodes("pve1").qemu(vmid).migrate.get()
    assert reply["not_allowed_nodes"] == {"pve2": {}, "pve3": {"unavailable_storages": ["nvme"]}}
