"""A believable cluster for the demo."""

import time
from collections.abc import Callable
from copy import deepcopy

from .cluster import Cluster
from .cpus import EPYC

POOLS = {"gold": ["pve1", "pve2", "pve3"], "silver": ["pve4", "pve5", "pve6"]}
VM_TEMPLATE = 9000
OSTEMPLATE = "cephfs:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"

_GOLD = EPYC | {"bridges": ["vmbr0", "vmbr1"]}
# name, threads, memory in GiB, local-lvm in GiB, load
_NODES = [
    ("pve1", 64, 256, 3500, 14.2),
    ("pve2", 64, 256, 3500, 6.8),
    ("pve3", 64, 192, 1750, 2.1),
    ("pve4", 32, 128, 1750, 7.5),
    ("pve5", 32, 96, 900, 1.9),
    ("pve6", 16, 64, 900, 0.1),
]
# node, type, name, cores, memory in GiB, disk in GiB, storage
_GUESTS = [
    ("pve1", "qemu", "postgres-1", 16, 64, 500, "local-lvm"),
    ("pve1", "qemu", "k8s-control-1", 4, 8, 40, "ceph"),
    ("pve1", "qemu", "k8s-worker-1", 12, 48, 200, "ceph"),
    ("pve1", "qemu", "gitlab", 8, 24, 250, "ceph"),
    ("pve1", "qemu", "search-1", 8, 32, 300, "local-lvm"),
    ("pve1", "lxc", "haproxy-1", 2, 2, 8, "local-lvm"),
    ("pve1", "lxc", "dns-1", 1, 1, 4, "local-lvm"),
    ("pve2", "qemu", "postgres-2", 16, 64, 500, "local-lvm"),
    ("pve2", "qemu", "k8s-control-2", 4, 8, 40, "ceph"),
    ("pve2", "qemu", "k8s-worker-2", 12, 48, 200, "ceph"),
    ("pve2", "qemu", "mail", 2, 4, 120, "ceph"),
    ("pve2", "lxc", "haproxy-2", 2, 2, 8, "local-lvm"),
    ("pve2", "lxc", "redis", 2, 8, 16, "local-lvm"),
    ("pve3", "qemu", "k8s-control-3", 4, 8, 40, "ceph"),
    ("pve3", "qemu", "keycloak", 2, 4, 20, "ceph"),
    ("pve3", "qemu", "web-1", 2, 4, 20, "ceph"),
    ("pve3", "lxc", "vault", 2, 2, 10, "ceph"),
    ("pve3", "lxc", "dns-2", 1, 1, 4, "local-lvm"),
    ("pve4", "qemu", "ci-runner-1", 8, 16, 100, "local-lvm"),
    ("pve4", "qemu", "ci-runner-2", 8, 16, 100, "local-lvm"),
    ("pve4", "qemu", "windows-build", 4, 16, 150, "local-lvm"),
    ("pve4", "qemu", "staging-db", 4, 16, 200, "ceph"),
    ("pve4", "lxc", "prometheus", 4, 8, 200, "local-lvm"),
    ("pve4", "lxc", "grafana", 1, 2, 8, "ceph"),
    ("pve5", "qemu", "staging-web", 2, 4, 20, "ceph"),
    ("pve5", "qemu", "nextcloud", 4, 8, 400, "ceph"),
    ("pve5", "lxc", "wiki", 1, 2, 16, "local-lvm"),
    ("pve5", "lxc", "apt-cache", 1, 1, 60, "local-lvm"),
    ("pve5", "qemu", "old-intranet", 2, 4, 40, "local-lvm"),
    ("pve6", "lxc", "sandbox", 2, 2, 16, "local-lvm"),
]
_STOPPED = ("windows-build", "old-intranet", "sandbox")
# By Proxmox pool and tag: how its guests' names start.
_TEAMS = {
    "data": ("postgres", "redis", "search"),
    "platform": ("k8s", "haproxy", "dns", "vault", "keycloak", "prometheus", "grafana"),
    "dev": ("ci-runner", "windows-build", "gitlab", "staging", "sandbox"),
}


def sample_cluster(clock: Callable[[], float] = time.time) -> Cluster:
    """Build six unevenly loaded nodes, pve6 in maintenance, with room for 100 small guests."""
    cluster = Cluster(name="lab", clock=clock)
    for name, cpus, memory_gb, disk_gb, load in _NODES:
        hardware = deepcopy(_GOLD) if name in POOLS["gold"] else {}
        loadavg = (load, load * 0.9, load * 0.8)
        host = cluster.add_node(name, cpus, memory_gb, disk_gb, loadavg=loadavg, **hardware)
        host.address, host.gateway = f"192.0.2.{len(cluster.nodes) + 1}/24", "192.0.2.1"
        host.boot_seconds = 3
        host.osds = 2 if name in POOLS["gold"] else 0
    cluster.grant("/nodes", "Sys.PowerMgmt")
    cluster.nodes["pve6"].maintenance = True
    cluster.storages["local-lvm"].used_gb = 180
    cluster.add_storage("ceph", 20000, shared=True, used_gb=940, drift_mb=64)
    cluster.add_storage("cephfs", 2000, True, type="cephfs", content="iso,vztmpl,backup")
    cluster.add_file(OSTEMPLATE)
    cluster.add_pci_mapping("gpu", {"pve4": 1, "pve5": 2})
    for vmid, (node, type, name, cores, memory_gb, disk_gb, storage) in enumerate(_GUESTS, 100):
        running = name not in _STOPPED
        team = next((team for team, names in _TEAMS.items() if name.startswith(names)), None)
        sizes = cores, memory_gb * 1024, disk_gb
        tags = {"tags": team}
        cluster.add_guest(vmid, node, type, name, *sizes, storage, running, config=tags, pool=team)
    cluster.add_guest(
        VM_TEMPLATE,
        "pve1",
        name="debian-13",
        disk_gb=4,
        storage="ceph",
        template=True,
        config={"ide2": "ceph:cloudinit", "agent": "1"},
    )
    control_plane = [g.vmid for g in cluster.guests.values() if g.name.startswith("k8s-control")]
    cluster.add_ha_rule("k8s-control-apart", control_plane, affinity="negative")
    return cluster


def add_trouble(cluster: Cluster) -> None:
    """Overfill pve4, nearly fill its disk, and add a guest that no other node has room for."""
    cluster.add_guest(130, "pve4", "qemu", "load-test", 8, 60 * 1024, 50, "ceph")
    cluster.add_guest(131, "pve3", "qemu", "warehouse", 16, 150 * 1024, 800, "ceph")
    cluster.storages["local-lvm"].used_gb_on["pve4"] = 1640
