"""What a node says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from placement.proxmox import values
from placement.proxmox.errors import BadReply
from placement.proxmox.resources import Storage


@dataclass(frozen=True, slots=True)
class NodeStatus:
    cpus: int
    memory_mb: int
    load: tuple[float, float, float]
    cpu_flags: frozenset[str]


@dataclass(frozen=True, slots=True)
class MigrationCheck:
    """Proxmox's own opinion of a move. It does not look at free capacity."""

    running: bool
    allowed_nodes: frozenset[str] | None
    """None where Proxmox does not say, as older versions do not for a running VM."""
    refused_nodes: Mapping[str, str]
    """The reason for each node."""
    local_disks: tuple[str, ...]
    local_devices: tuple[str, ...]


def parse_node_status(data: object) -> NodeStatus:
    status = values.record(data, "the node status")
    cpu = values.record(status.get("cpuinfo"), "cpuinfo")
    memory = values.record(status.get("memory"), "memory")
    load = [values.number(each, "load") for each in values.items(status.get("loadavg"), "load")]
    if len(load) != 3:
        raise BadReply(f"there should be 3 load averages, not {len(load)}")
    return NodeStatus(
        cpus=values.integer(cpu.get("cpus"), "cpus"),
        memory_mb=values.integer(memory.get("total"), "memory") // values.MIB,
        load=(load[0], load[1], load[2]),
        cpu_flags=frozenset(values.words(cpu.get("flags"), "flags")),
    )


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
        total = values.positive(row.get("total"), "total")
        storages[name] = Storage(
            node=node,
            name=name,
            type=values.text(row.get("type", ""), "type"),
            shared=values.flag(row.get("shared")),
            content=frozenset(values.words(row.get("content"), "content")),
            active=values.flag(row.get("active")) and values.flag(row.get("enabled", 1)),
            total_bytes=total,
            used_bytes=values.integer(row.get("used") or 0, "used") if total else None,
        )
    return storages


def parse_volumes(data: object) -> dict[str, int]:
    """The bytes of each volume in a storage's content."""
    return {
        values.text(row.get("volid"), "volid"): values.integer(row.get("size") or 0, "size")
        for row in values.records(data, "the storage's content")
    }


def parse_migration_check(data: object) -> MigrationCheck:
    # VMs spell these keys with underscores, containers with hyphens.
    check = {key.replace("-", "_"): each for key, each in values.record(data, "the check").items()}

    def names(key: str) -> tuple[str, ...]:
        return tuple(values.text(name, key) for name in values.items(check.get(key) or [], key))

    refused = values.record(check.get("not_allowed_nodes") or {}, "not_allowed_nodes")
    disks = values.records(check.get("local_disks") or [], "local_disks")
    return MigrationCheck(
        running=values.flag(check.get("running")),
        allowed_nodes=frozenset(names("allowed_nodes")) if "allowed_nodes" in check else None,
        refused_nodes={node: said for node, why in refused.items() if (said := _refusal(why))},
        local_disks=tuple(values.text(disk.get("volid"), "volid") for disk in disks),
        local_devices=names("local_resources"),
    )


def _refusal(reasons: object) -> str:
    def name(thing: object) -> str:
        return str(thing.get("sid") if isinstance(thing, dict) else thing)

    return "; ".join(
        f"{key.replace('_', ' ').replace('-', ' ')}: "
        + ", ".join(map(name, things if isinstance(things, list) else [things]))
        for key, things in values.record(reasons, "a refusal").items()
        if things
    )
