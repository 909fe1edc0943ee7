"""The sizes and usage that a node would report for itself and its guests right now."""

import re
from collections.abc import Iterable

from .model import Guest, Node
from .volumes import GIB, MIB, Json, parse_disk, properties

ROOT_DISK = 94 * GIB
ROOT_DISK_USED = 12 * GIB
UPTIME = 86400
_BOOT_CANDIDATE = re.compile(r"(ide|sata|scsi|virtio)\d+")


def measure_node(node: Node, guests: Iterable[Guest], now: float) -> Json:
    used = 2 * GIB + sum(_memory_used(guest) for guest in guests)
    return {
        "maxcpu": node.cpus,
        "maxmem": node.memory,
        "maxdisk": ROOT_DISK,
        "level": "",
        "cpu": min(node.loadavg[0] / node.cpus, 1),
        "mem": min(used, node.memory),
        "disk": ROOT_DISK_USED,
        "uptime": UPTIME if node.booted_at is None else max(int(now - node.booted_at), 0),
    }


def measure_guest(guest: Guest, node: Node, version: int, now: float) -> Json:
    maxdisk = _boot_disk_size(guest) if guest.is_vm else _rootfs_size(guest)
    used = _memory_used(guest)
    row = {
        "name": guest.name,
        "status": "running" if guest.running else "stopped",
        "template": int(guest.template),
        "maxcpu": _cpus(guest, node),
        "maxmem": guest.memory_mb * MIB,
        "maxdisk": maxdisk,
        "cpu": 0.03 if guest.running else 0,
        "mem": used,
        "disk": maxdisk // 4 if guest.running and not guest.is_vm else 0,
        "uptime": max(int(now - guest.process.began), 1) if guest.running else 0,
        "netin": 0,
        "netout": 0,
        "diskread": 0,
        "diskwrite": 0,
    }
    if version >= 9:
        row["memhost"] = used if guest.is_vm else 0
    return row


def machine_of(guest: Guest, version: int) -> str:
    """Name the machine type that a VM runs as: the one it pins, or else QEMU's newest."""
    machine = properties(guest.config.get("machine", ""), "type").get("type", "pc")
    if re.search(r"\d\.\d", machine):
        return machine if "+pve" in machine else f"{machine}+pve0"
    return f"pc-{'q35' if machine == 'q35' else 'i440fx'}-{'10.1' if version >= 9 else '8.1'}+pve0"


def _memory_used(guest: Guest) -> int:
    return guest.memory_mb * MIB * 3 // 4 if guest.running else 0


def _cpus(guest: Guest, node: Node) -> float:
    config = guest.config
    if guest.is_vm:
        return int(config.get("vcpus", 0)) or min(guest.topology_cpus, node.cpus)
    limit = float(config.get("cores") or config.get("cpulimit") or 0) or float(node.cpus)
    return int(limit) if limit.is_integer() else limit


def _boot_disk_size(guest: Guest) -> int:
    config = guest.config
    order = properties(config.get("boot", "")).get("order") or config.get("bootdisk", "")
    for key in order.split(";"):
        if key in config and _BOOT_CANDIDATE.fullmatch(key):
            disk = parse_disk(config[key])
            if not disk.cdrom:
                return disk.size or 0
    return 0


def _rootfs_size(guest: Guest) -> int:
    size = parse_disk(guest.config.get("rootfs", "")).size or 4 * GIB
    # A running container reports its filesystem, which is smaller than the volume.
    return size * 97 // 100 if guest.running else size
