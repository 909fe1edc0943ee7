"""The cluster-wide listings: resources, membership, version and PCI mappings."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from placement.proxmox import values
from placement.proxmox.errors import BadReply
from placement.proxmox.guest_config import PLACEHOLDER_LOCKS, GuestKind
from placement.proxmox.storage_replies import Definition
from placement.units import MIB

GUEST_CONTENT = frozenset({"images", "rootdir"})
_KINDS: tuple[GuestKind, ...] = ("qemu", "lxc")


@dataclass(frozen=True, slots=True)
class GuestRef:
    """Enough to address a guest."""

    node: str
    kind: GuestKind
    vmid: int


@dataclass(frozen=True, slots=True)
class GuestRow:
    """A guest as listed. `ref`, `lock`, `tags`, `pool` and `ha_state` are current.

    In the cluster's list the rest comes from a cache that lags by seconds, or by minutes on a
    dead node, and can describe the previous owner of the VMID. None means not known.
    """

    ref: GuestRef
    lock: str | None
    tags: tuple[str, ...]
    ha_state: str | None
    status: str
    name: str | None
    template: bool | None
    cpus: float | None
    memory_mb: int | None
    boot_disk_bytes: int | None
    uptime: int
    pool: str | None = None
    """Only the cluster's list has it."""

    @property
    def running(self) -> bool | None:
        """Whether it holds its memory, as a paused guest does."""
        return None if self.status == "unknown" else self.status != "stopped"

    @property
    def ha_managed(self) -> bool:
        return self.ha_state not in (None, "ignored")


@dataclass(frozen=True, slots=True)
class NodeRow:
    name: str
    status: str
    ha_state: str | None
    cpus: int | None
    memory_mb: int | None


@dataclass(frozen=True, slots=True)
class Storage:
    """One storage as one node sees it: a shared one appears, in full, once for each node."""

    node: str
    name: str
    type: str
    shared: bool
    content: frozenset[str]
    active: bool
    total_bytes: int | None
    """None while it is not known, and so are the next two. On Ceph and ZFS it drifts."""
    used_bytes: int = 0
    free_bytes: int = 0
    measured_in: int = 0
    """The round whose guests' disks these figures include. 0 if there are no figures."""
    definition: Definition | None = None
    templates: frozenset[str] | None = None
    """The volume ids of its container templates; None while they are not known."""


@dataclass(frozen=True, slots=True)
class Resources:
    nodes: tuple[NodeRow, ...]
    guests: tuple[GuestRow, ...]
    storages: tuple[Storage, ...]


@dataclass(frozen=True, slots=True)
class Membership:
    cluster_name: str | None
    """None for a standalone node, which needs no quorum."""
    quorate: bool
    online: frozenset[str]
    addresses: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By node: the one that the others reach it at."""


@dataclass(frozen=True, slots=True)
class PciMapping:
    name: str
    devices: Mapping[str, int]
    """How many each node has."""
    live_migration: bool
    mediated: bool = False


def parse_resources(data: object) -> Resources:
    """Parse the cluster's resource list.

    A row that cannot be read fails the whole list, since leaving it out would look deleted.
    """
    rows = values.records(data, "the resources")
    return Resources(
        nodes=tuple(_node_row(row) for row in rows if row.get("type") == "node"),
        guests=tuple(
            parse_guest_row(row, values.text(row.get("node"), "a guest's node"), kind)
            for kind in _KINDS
            for row in rows
            if row.get("type") == kind
        ),
        storages=tuple(_storage_row(row) for row in rows if row.get("type") == "storage"),
    )


def parse_guest_row(data: object, node: str, kind: GuestKind) -> GuestRow:
    """Parse a row of the cluster's or a node's list, or a guest's current status."""
    row = values.record(data, "a guest")
    lock = values.optional_text(row.get("lock"), "lock")
    # What is published for a guest that is still being built are defaults, not its sizes.
    sizes = {} if lock in PLACEHOLDER_LOCKS else row
    memory = values.positive(sizes.get("maxmem"), "maxmem")
    ha = values.record(row.get("ha") or {}, "ha")
    ha_state = ha.get("state", "started") if values.flag(ha.get("managed")) else row.get("hastate")
    return GuestRow(
        ref=GuestRef(node, kind, values.integer(row.get("vmid"), "vmid")),
        lock=lock,
        tags=values.words(row.get("tags"), "tags"),
        ha_state=values.optional_text(ha_state, "hastate"),
        status=values.text(row.get("status", "unknown"), "status"),
        name=values.optional_text(row.get("name"), "name"),
        template=values.flag(row.get("template")) if "maxmem" in row else None,
        cpus=values.number(sizes.get("maxcpu") or sizes.get("cpus") or 0, "maxcpu") or None,
        memory_mb=math.ceil(memory / MIB) if memory else None,
        boot_disk_bytes=values.positive(sizes.get("maxdisk"), "maxdisk"),
        uptime=values.integer(row.get("uptime") or 0, "uptime"),
        pool=values.optional_text(row.get("pool"), "pool"),
    )


def _node_row(row: Mapping[str, object]) -> NodeRow:
    memory = values.positive(row.get("maxmem"), "maxmem")
    return NodeRow(
        name=values.text(row.get("node"), "a node's name"),
        status=values.text(row.get("status", "unknown"), "status"),
        ha_state=values.optional_text(row.get("hastate"), "hastate"),
        cpus=values.positive(row.get("maxcpu"), "maxcpu"),
        memory_mb=memory // MIB if memory else None,
    )


def _storage_row(row: Mapping[str, object]) -> Storage:
    total = values.positive(row.get("maxdisk"), "maxdisk")
    used = values.integer(row.get("disk") or 0, "disk")
    return Storage(
        node=values.text(row.get("node"), "a storage's node"),
        name=values.text(row.get("storage"), "a storage's name"),
        type=values.text(row.get("plugintype", ""), "plugintype"),
        shared=values.flag(row.get("shared")),
        content=frozenset(values.words(row.get("content"), "content")),
        active=row.get("status") == "available",
        total_bytes=total,
        used_bytes=used,
        free_bytes=max(0, (total or 0) - used),
    )


def parse_membership(data: object) -> Membership:
    rows = values.records(data, "the cluster status")
    nodes = [row for row in rows if row.get("type") == "node"]
    cluster = next((row for row in rows if row.get("type") == "cluster"), None)
    if cluster is None and len(nodes) != 1:
        raise BadReply("the cluster status shows neither a cluster nor a standalone node")
    return Membership(
        cluster_name=values.text(cluster.get("name"), "the cluster's name") if cluster else None,
        quorate=cluster is None or values.flag(cluster.get("quorate")),
        online=frozenset(
            values.text(row.get("name"), "a node's name")
            for row in nodes
            if values.flag(row.get("online"))
        ),
        addresses={str(row.get("name")): str(row["ip"]) for row in nodes if row.get("ip")},
    )


def parse_version(data: object) -> str:
    return values.text(values.record(data, "the version").get("version"), "version")


def parse_next_id_range(data: object) -> range:
    """Parse, from the datacenter's options, the range of VMIDs that Proxmox offers."""
    option = values.record(data, "the options").get("next-id") or {}
    bounds = option if isinstance(option, dict) else values.properties(option, "next-id")
    return range(
        values.integer(bounds.get("lower", 100), "next-id"),
        values.integer(bounds.get("upper", 1_000_000), "next-id"),
    )


def parse_pci_mappings(data: object) -> tuple[PciMapping, ...]:
    return tuple(
        PciMapping(
            name=values.text(row.get("id"), "a mapping's id"),
            devices=MappingProxyType(
                dict(
                    Counter(
                        values.text(values.properties(entry, "map").get("node"), "a mapped node")
                        for entry in values.items(row.get("map", []), "map")
                    )
                )
            ),
            live_migration=values.flag(row.get("live-migration-capable")),
            mediated=values.flag(row.get("mdev")),
        )
        for row in values.records(data, "the PCI mappings")
    )
