"""Replies recorded from real clusters parse to the values that they hold."""

import json

import pytest
from needs import reference

from placement.proxmox import addresses, errors, node_replies, resources, storage_replies, tasks
from placement.proxmox.guest_config import parse_config

REPLIES = reference("proxmox/replies")
GIB = 2**30
CHECKS = {}


def covers(name):
    return lambda check: CHECKS.setdefault(f"{name}.json", check)


def test_each_check_has_its_file():
    assert [name for name in CHECKS if not (REPLIES / name).exists()] == []


@pytest.mark.parametrize("name", sorted(p.name for p in REPLIES.glob("*") if p.suffix != ".md"))
def test_a_real_reply_parses(name):
    assert name in CHECKS, f"no parser covers {name}"
    reply = json.loads((REPLIES / name).read_text())
    CHECKS[name](reply["data"] if isinstance(reply, dict) else reply)


@covers("cluster-resources-pve7-local-zfs")
def unequal_nodes(data):
    found = resources.parse_resources(data)
    nodes = {node.name: (node.cpus, node.memory_mb) for node in found.nodes}
    assert (len(nodes), nodes["node1"], nodes["node2"]) == (4, (8, 62865), (12, 32012))
    guests = {row.ref.vmid: row for row in found.guests}
    assert [vmid for vmid, row in guests.items() if row.template] == [101]
    assert [vmid for vmid, row in guests.items() if row.running] == [100]
    assert (guests[102].memory_mb, guests[102].tags) == (8000, ("tool+cloud-init",))
    assert (len(found.storages), any(storage.shared for storage in found.storages)) == (12, False)


@covers("cluster-resources-pve9-ceph")
def shared_ceph(data):
    found = resources.parse_resources(data)
    guests = {row.ref.vmid: row for row in found.guests}
    assert (len(guests), guests[100].ref) == (11, resources.GuestRef("node1", "lxc", 100))
    assert (guests[101].cpus, guests[101].memory_mb) == (8, 16192)
    assert (guests[101].boot_disk_bytes, guests[101].tags) == (128 * GIB, ("cluster", "node"))
    assert [node.ha_state for node in found.nodes] == ["online"] * 3
    ceph = [(s.shared, s.active, s.total_bytes) for s in found.storages if s.name == "ceph-nvme"]
    assert ceph == [(True, True, 1758015471431)] * 3


@covers("cluster-status")
def membership(data):
    online = frozenset({"node1", "node2", "node3"})
    assert resources.parse_membership(data) == resources.Membership("cluster1", True, online)


@covers("node-status-pve7")
def node_status(data):
    status = node_replies.parse_node_status(data)
    assert (status.cpus, status.memory_mb, status.load) == (8, 62865, (0, 0, 0))
    assert {"fpu", "avx2", "hwp_epp"} <= status.cpu_flags


@covers("node-lxc-list")
def vmid_as_number_and_as_text(data):
    rows = [resources.parse_guest_row(row, "pve", "lxc") for row in data]
    assert [(r.ref.vmid, r.cpus, r.memory_mb) for r in rows] == [(103, 1, 512), (104, 1, 512)]


@covers("node-storage")
def node_storages(data):
    thin = node_replies.parse_node_storages(data, "pve")["local-lvm"]
    assert (thin.active, thin.shared, thin.content) == (True, False, {"images", "rootdir"})
    assert (thin.total_bytes, thin.used_bytes, thin.free_bytes) == (
        4290772992,
        43765884,
        4247007108,
    )


@covers("node-network")
def bridges(data):
    assert node_replies.parse_bridges(data) == {"vmbr0"}
    assert set(map(str, addresses.parse_node_addresses(data))) == {"192.0.2.1", "192.0.2.2"}


def volumes(config):
    return {d.key: (d.kind, d.storage, d.size_bytes) for d in config.disks if d.takes_space}


@covers("lxc-config-mountpoint")
def unlimited_container(data):
    config = parse_config("lxc", data)
    assert (config.name, config.cpus, config.memory_mb) == ("CT100", None, 512)
    assert volumes(config) == dict.fromkeys(("rootfs", "mp0"), ("disk", "local-lvm", GIB))
    assert (config.boot_disk, config.digest[:8]) == ("rootfs", "863c5900")


@covers("qemu-config-defaults-omitted")
def vm_with_defaults(data):
    config = parse_config("qemu", data)
    assert (config.cpus, config.memory_mb, config.boot_disk) == (1, 512, "virtio0")
    assert volumes(config) == {
        "unused0": ("unused", "local-lvm", None),
        "virtio0": ("disk", "local", 2 * GIB),
    }


@covers("qemu-config-cloudinit")
def vm_with_cloud_init(data):
    config = parse_config("qemu", data)
    assert (config.memory_mb, config.tags) == (1000, ("one", "two", "three"))
    assert (config.bridges, config.description, config.host_ties) == ({"vmbr0"}, "A test qemu", ())
    assert volumes(config) == {
        "ide0": ("cloudinit", "local-lvm", 4 * 2**20),
        "scsi0": ("disk", "local-lvm", 8 * GIB),
    }


@covers("exchanges-tasks-and-errors")
def tasks_and_errors(exchanges):
    def replies(ending, method="GET"):
        return [
            each["body"]["data"]
            for each in exchanges
            if (each["method"], each["status"]) == (method, 200) and each["path"].endswith(ending)
        ]

    assert resources.parse_version(*replies("/version")) == "6.2-4"
    started = map(tasks.parse_upid, replies("", "POST") + replies("", "DELETE"))
    assert [(task.node, task.type, task.vmid) for task in started] == [
        ("pve", "vzcreate", 100),
        ("pve", "vzclone", 100),
        ("pve", "vzdestroy", 101),
    ]
    running, failed, *done = map(tasks.parse_task_status, replies("/status"))
    assert (running.running, running.succeeded, running.upid.started_at) == (
        True,
        False,
        1606311378,
    )
    assert type(failed.error) is errors.ProxmoxError  # A missing template is not a missing guest.
    assert "alpine-3.10" in str(failed.error)
    assert [task.succeeded for task in done] == [True] * 3
    assert [tasks.parse_task_log(log)[-1:] for log in replies("/log")] == [(), ("TASK OK",)]
    assert storage_replies.parse_volumes(*replies("content?vmid=101")) == {
        "local-lvm:vm-101-disk-0": storage_replies.Volume(GIB, 101)
    }
    refused = [each for each in exchanges if each["status"] != 200]
    assert [errors.classify(each["reason"], each["status"]) for each in refused] == [
        errors.BadRequest,
        errors.GuestMissing,
        errors.GuestExists,
        errors.GuestMissing,
        errors.GuestExists,
    ]
