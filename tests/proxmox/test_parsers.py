from contextlib import suppress
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from placement.proxmox import TO_READ, errors, ha, node_replies, permissions, resources, tasks
from placement.proxmox.guest_config import parse_config, parse_pending

GIB = 2**30
UPID = "UPID:pve1:00000C58:10000D636:5FBE5E7B:qmigrate:100:placement@pve!sync:"


@pytest.mark.parametrize(
    ("kind", "config", "cpus", "memory_mb"),
    [
        ("qemu", {}, 1, 512),
        ("qemu", {"sockets": 2, "cores": "4", "memory": "current=2048"}, 8, 2048),
        ("qemu", {"cores": 8, "vcpus": 3, "cpulimit": "0.5", "memory": "4096"}, 3, 4096),
        ("lxc", {"cpulimit": "0"}, None, 512),
        ("lxc", {"cpulimit": "0.5", "memory": 256}, 0.5, 256),
        ("lxc", {"cores": 4, "cpulimit": "0.5"}, 4, 512),
    ],
)
def test_sizes_follow_proxmoxs_defaults(kind, config, cpus, memory_mb):
    parsed = parse_config(kind, config)
    assert (parsed.cpus, parsed.memory_mb) == (cpus, memory_mb)


def test_every_kind_of_disk_is_told_apart():
    config = parse_config(
        "qemu",
        {
            "boot": "order=ide2;virtio1;net0",
            "scsihw": "virtio-scsi-pci",
            "scsi0": "size=1.5TiB,file=ceph:vm-1-disk-0",
            "scsi1": "/dev/disk/by-path/pci-0000:00:17.0,size=512",
            "virtio1": "local:9/base-9-disk-0.qcow2/1/vm-1-disk-1.qcow2,size=1032M",
            "efidisk0": "ceph:vm-1-disk-2,size=528K",
            "tpmstate0": "ceph:vm-1-disk-3,size=4M",
            "ide0": "local:1/vm-1-cloudinit.qcow2,media=cdrom",
            "ide2": "local:iso/debian.iso,media=cdrom,size=600M",
            "ide3": "cdrom,media=cdrom",
            "unused0": "ceph:vm-1-disk-4",
            "vmstate": "ceph:vm-1-state-suspend",
        },
    )
    assert {d.key: (d.kind, d.storage, d.size_bytes, d.takes_space) for d in config.disks} == {
        "scsi0": ("disk", "ceph", 1536 * GIB, True),
        "scsi1": ("host_path", None, 512, False),
        "virtio1": ("disk", "local", 1032 * 2**20, True),
        "efidisk0": ("efi", "ceph", 528 * 1024, True),
        "tpmstate0": ("tpm", "ceph", 4 * 2**20, True),
        "ide0": ("cloudinit", "local", 4 * 2**20, True),
        "ide2": ("cdrom", "local", 600 * 2**20, False),
        "ide3": ("cdrom", None, None, False),
        "unused0": ("unused", "ceph", None, True),
        "vmstate": ("state", "ceph", None, True),
    }
    assert config.boot_disk == "virtio1"
    assert [disk.key for disk in config.disks if disk.linked_clone] == ["virtio1"]
    assert [tie.split()[0] for tie in config.host_ties] == ["ide3", "scsi1"]


def test_a_container_shows_its_addresses_and_what_ties_it_to_the_host():
    config = parse_config(
        "lxc",
        {
            "hostname": 1234,
            "net0": "name=eth0,bridge=vmbr0,ip=192.0.2.5/24,gw=192.0.2.1,ip6=2001:DB8::5/64",
            "net1": "name=eth1,bridge=vnet1,ip=dhcp,ip6=auto",
            "mp0": "/srv/a=b,mp=/a",
            "mp1": "volume=/mnt/nfs,mp=/b,shared=1",
            "dev0": "/dev/dri/card0",
            "dev1": "/dev/net/tun",
            "description": "marker\n",
            "lxc": [["lxc.cap.drop", ""]],
        },
    )
    assert list(map(str, config.addresses)) == ["192.0.2.5/24", "2001:db8::5/64"]
    assert (config.name, config.description) == ("1234", "marker")
    assert config.bridges == {"vmbr0", "vnet1"}
    assert config.host_ties == (
        "dev0 is the host device /dev/dri/card0, which no other node is known to have",
        "mp0 is the host path /srv/a=b",
    )


def test_a_vm_shows_its_devices_and_numa_pins():
    keys = {
        "hostpci0": "mapping=gpu,pcie=1",
        "hostpci1": "mapping=gpu",
        "hostpci2": "0000:01:00.0",
        "usb0": "spice",
        "serial0": "socket",
        "numa0": "cpus=0-2;5,hostnodes=1,memory=2048,policy=bind",
    }
    config = parse_config("qemu", keys | {"numa": 1})
    assert config.pci_mappings == ("gpu", "gpu")
    assert config.host_ties == ("hostpci2 is the host device 0000:01:00.0",)
    assert [(p.host_nodes, p.cpus, p.memory_mb) for p in config.numa_pins] == [({1}, 4, 2048)]
    assert parse_config("qemu", keys).numa_pins == ()


def test_pending_changes_are_charged_at_the_larger_value():
    config = parse_pending(
        "qemu",
        [
            {"key": "memory", "value": "8192", "pending": "1024"},
            {"key": "cores", "value": 2, "pending": 6},
            {"key": "scsi0", "value": "a:vm-1-disk-0,size=1G", "delete": 1},
            {"key": "scsi1", "pending": "a:vm-1-disk-1,size=2G"},
            {"key": "ipconfig0", "value": "ip=192.0.2.1/24", "pending": "ip=192.0.2.2/24"},
            {"key": "name", "value": "web"},
        ],
    )
    assert (config.cpus, config.memory_mb, len(config.addresses)) == (6, 8192, 2)
    assert [disk.size_bytes for disk in config.disks] == [GIB, 2 * GIB]
    assert parse_pending("lxc", [{"key": "cores", "value": 2, "delete": 1}]).cpus is None


def test_the_default_sizes_of_a_guest_being_built_are_not_believed():
    row = {"vmid": "100", "lock": "create", "maxcpu": 64, "maxmem": 2**29, "maxdisk": 4 * GIB}
    parsed = resources.parse_guest_row(row, "pve1", "lxc")
    assert (parsed.cpus, parsed.memory_mb, parsed.boot_disk_bytes, parsed.running) == (None,) * 4


def test_a_privilege_that_does_not_propagate_is_missing():
    reply = {need.path: {need.name: 1} for need in TO_READ}
    reply |= {"/vms": {"VM.Audit": 0}, "/pool/ci": {"VM.Allocate": 1}, "/storage/nas": {}}
    missing = permissions.parse_permissions(reply).missing(TO_READ)
    assert list(map(str, missing)) == ["VM.Audit on /vms", "Datastore.Audit on /storage/nas"]


# Junk made of real keys and fragments, since pure noise would stop at the first check.
KEYS = """key value pending delete memory cores cpulimit scsi0 rootfs net0 numa numa0 boot tags type
vmid node storage maxmem maxcpu maxdisk status name ha id map next-id lower cpuinfo loadavg cpus
total iface volid size not_allowed_nodes local_disks allowed-nodes upid endtime n t rule resources
nodes group sid manager_status service_status state target version online"""
BITS = f"""qemu lxc node storage cluster node-affinity resource-affinity migrate stopped vm:100
a:1,b
size= size=1e9G cpus=0-99999999 hostnodes=9-1 current= ip= node=a , = / 1.5 nan inf -1 ² {UPID}"""
words = st.sampled_from(KEYS.split() + BITS.split())
scalars = st.one_of(
    st.none(),
    st.integers(),
    st.just(10**400),
    st.floats(),
    st.text(max_size=4),
    words,
    st.lists(words, max_size=3).map("".join),
)
SOUND = {
    "key": "memory",
    "type": "qemu",
    "node": "a",
    "storage": "a",
    "vmid": 100,
    "id": "a",
    "rule": "a",
    "group": "a",
    "sid": "vm:100",
    "upid": UPID,
    "status": "stopped",
    "n": 1,
    "cpuinfo": {"cpus": 1},
}
keys = st.sampled_from(KEYS.split())
nested = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=4,
)
rows = st.dictionaries(keys, nested, max_size=5).map(lambda changes: SOUND | changes)
PARSERS = [
    *(partial(parse, kind) for parse in (parse_config, parse_pending) for kind in ("qemu", "lxc")),
    partial(resources.parse_guest_row, node="a", kind="lxc"),
    partial(node_replies.parse_node_storages, node="a"),
    lambda data: ha.parse_ha_groups(data, data),
    *(
        parse
        for module in (resources, node_replies, tasks, ha, permissions)
        for name, parse in vars(module).items()
        if name.startswith("parse_") and parse.__code__.co_argcount == 1
    ),
]


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(nested | rows)
def test_junk_raises_nothing_but_bad_reply(junk):
    for parse in PARSERS:
        for data in (junk, [junk]):
            with suppress(errors.BadReply):
                parse(data)
