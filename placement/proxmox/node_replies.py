"""What a node says of itself."""

import re
from dataclasses import dataclass

from placement.proxmox import values
from placement.proxmox.errors import BadReply
from placement.proxmox.resources import Storage
from placement.units import MIB

_VENDORS = (
    ("AuthenticAMD", "svm", "AMD|EPYC|Ryzen|Opteron"),
    ("GenuineIntel", "vmx", "Intel|Xeon|Atom|Celeron|Pentium"),
)


@dataclass(frozen=True, slots=True)
class NodeStatus:
    cpus: int
    memory_mb: int
    load: tuple[float, float, float]
    cpu_flags: frozenset[str]
    cpu_model: str
    cpu_vendor: str
    """Empty if neither Proxmox nor the CPU's name and flags tell."""


def parse_node_status(data: object) -> NodeStatus:
    status = values.record(data, "the node status")
    cpu = values.record(status.get("cpuinfo"), "cpuinfo")
    memory = values.record(status.get("memory"), "memory")
    load = [values.number(each, "load") for each in values.items(status.get("loadavg"), "load")]
    if len(load) != 3:
        raise BadReply(f"there should be 3 load averages, not {len(load)}")
    flags = frozenset(values.words(cpu.get("flags"), "flags"))
    model = values.text(cpu.get("model") or "", "model")
    return NodeStatus(
        cpus=values.integer(cpu.get("cpus"), "cpus"),
        memory_mb=values.integer(memory.get("total"), "memory") // MIB,
        load=(load[0], load[1], load[2]),
        cpu_flags=flags,
        cpu_model=model,
        cpu_vendor=values.optional_text(cpu.get("vendor"), "vendor") or _vendor(model, flags),
    )


def _vendor(model: str, flags: frozenset[str]) -> str:
    """Infer what Proxmox 8 leaves out."""
    for vendor, flag, names in _VENDORS:
        if flag in flags or re.search(rf"\b({names})\b", model, re.IGNORECASE):
            return vendor
    return ""


def parse_bridges(data: object) -> frozenset[str]:
    """Linux and OVS bridges, and SDN vnets, whose rows may have no type."""
    return frozenset(
        values.text(row.get("iface"), "iface")
        for row in values.records(data, "the network")
        if row.get("type") in ("bridge", "OVSBridge", "vnet", None)
    )


def parse_node_storages(data: object, node: str) -> dict[str, Storage]:
    storages = {}
    for row in values.records(data, "the storages"):
        name = values.text(row.get("storage"), "a storage's name")
        storages[name] = Storage(
            node=node,
            name=name,
            type=values.text(row.get("type", ""), "type"),
            shared=values.flag(row.get("shared")),
            content=frozenset(values.words(row.get("content"), "content")),
            active=values.flag(row.get("active")) and values.flag(row.get("enabled", 1)),
            total_bytes=values.positive(row.get("total"), "total"),
            used_bytes=values.integer(row.get("used") or 0, "used"),
            free_bytes=values.integer(row.get("avail") or 0, "avail"),
        )
    return storages
