"""A guest that sync has seen, and the consumers that carry its usage."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NotRequired, TypedDict
from uuid import NAMESPACE_URL, uuid5

from placement.config.selector import Identity
from placement.ledger.values import Write
from placement.model import places, usage
from placement.scheduler.model import Allocations
from placement.scheduler.names import DISK_GB

INSTANCE = "INSTANCE"
REPLICA_TYPE = "REPLICA"
SYNC_PROJECT = "proxmox"
_REMEMBERED = 2**15  # Every round asks for each guest's UUIDs, and hashing them adds up.
MOVE_TYPE = "MIGRATION"
HIBERNATED = "suspended"
"""The one lock that stays for as long as its guest is left alone."""


class HaRule(TypedDict):
    """A rule of Proxmox's HA, as one of its guests sees it."""

    name: str
    kind: str
    """`nodes`, `together` or `apart`."""
    nodes: list[str]
    vmids: list[int]
    """The rule's other guests."""
    priorities: NotRequired[dict[str, int]]
    """Of its nodes; the higher wins. 0 is left out."""
    loose: NotRequired[bool]
    """It is not strict: other nodes come last, but are allowed."""
    avoid: NotRequired[bool]
    """Its nodes are those to keep off."""


class Cloning(TypedDict):
    """What a clone gets from a template, and what keeps it from being made."""

    obstacles: list[str]
    link_obstacles: list[str]
    host_ties: list[str]
    disks_gb: int
    scsi_disks: int
    boot_storage: str | None
    storages: list[str]
    """Those of its own volumes."""
    iso_storages: list[str]
    file_storages: list[str]
    """The shared storages of its ISOs and snippets."""
    cloud_init: bool
    nics: dict[str, str | None]
    """The bridge of each."""
    devices: list[str]
    """A PCI mapping's id, once for each device."""
    threads: int
    hugepage_mb: NotRequired[int]
    features: str
    privileged: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class GuestFacts:
    """What Proxmox last said of a guest. None is "not known" unless it says otherwise."""

    running: bool | None = None
    lock: str | None = None
    """None if it has none."""
    migrating_to: str | None = None
    """None while it stays."""
    tags: tuple[str, ...] = ()
    pool: str | None = None
    """Its Proxmox pool. None if it is in none."""
    protected: bool = False
    markers: tuple[str, ...] | None = None
    """Those of claims, in its description."""
    needs_digest: str | None = None
    """Tells whether these facts still match its config."""
    blockers: tuple[str, ...] | None = None
    """What in its config keeps it from migrating, in words."""
    ties: tuple[str, ...] = ()
    """What keeps it from starting elsewhere if its node dies, in words."""
    restart_nodes: tuple[str, ...] | None = None
    """Those with a copy of its local disks. None if it needs none."""
    start_failure: str | None = None
    """Why its last start failed, in Proxmox's words. None if it did not."""
    cpu_models: tuple[str, ...] | None = None
    """A VM's present one, and then a pending one. A container has none."""
    cpu_flags: tuple[str, ...] = ()
    """What it needs of a CPU beyond its model."""
    threads: int = 0
    """How many a node must have to start it."""
    started_on: str | None = None
    """The node whose CPU a running VM found when it started."""
    last_restart: str | None = None
    """The latest task that `started_on` takes into account."""
    bridges: tuple[str, ...] = ()
    mappings: tuple[str, ...] = ()
    """Its mapped devices and directories, as `pci/ID`, `usb/ID` or `dir/ID`."""
    files: tuple[str, ...] = ()
    """Its snippets and ISOs on local storages."""
    storages: tuple[str, ...] | None = None
    shared_storages: tuple[str, ...] = ()
    """Those that any node must reach to run it. Its snapshots and files count too."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """By local storage, how its volumes migrate: `live`, `raw`, `qcow2` or with `snapshots`."""
    cloning: Cloning | None = None
    """Only of a template."""
    other_vmids: tuple[int, ...] = ()
    """Those that its volumes are named for."""
    addresses: tuple[str, ...] | None = None
    """By its config."""
    reported: tuple[str, ...] = ()
    """Its addresses by its own word."""
    leased: tuple[str, ...] = ()
    """Its addresses by the IPAM."""
    ha_managed: bool = False
    ha_failback: bool = True
    ha_auto_rebalance: bool = True
    """Its HA resource lets Proxmox's balancer move it, where that is on."""
    ha_cpus: float | None = None
    """What HA's scheduler counts for a container, where 0 is unlimited. None for a VM."""
    ha_rules: tuple[HaRule, ...] = ()
    replicated_to: tuple[str, ...] = ()
    """The target nodes of its replication jobs."""
    replicas: Allocations = field(default_factory=dict)
    """What its copies on those nodes take."""

    @property
    def is_migrating(self) -> bool:
        return bool(self.migrating_to) or self.lock == "migrate"


@dataclass(frozen=True, kw_only=True, slots=True)
class Tracking:
    """What we have worked out about a guest: whose it is, and whether it has arrived."""

    appeared: int = 0
    """The revision that first saw it, or saw it return."""
    settled: bool = False
    """It has been seen where its claim or linked consumer stands."""
    astray_since: float | None = None
    """Since when it has been seen elsewhere, while not yet settled."""
    flag: str | None = None
    """Why it may not be its claim's guest."""
    replaced: bool = False
    """It is not the guest that its restored claim had."""
    link: str | None = None
    """The consumer that a call linked it to."""
    linked_project: str | None = None
    """The project that last had it linked, by call or tag."""
    held: Allocations | None = None
    """What its linked consumer last held on its node."""
    held_at: int = 0
    """The revision of that consumer then."""
    released_by: str | None = None
    """The project that it counts for since its claim was released."""
    downtime: Literal["begun", "over"] | None = None
    """A drain has shut it down. Until it is seen running after that, it is not taken for idle."""


@dataclass(frozen=True, kw_only=True)
class Guest:
    cluster: str
    vmid: int
    kind: Literal["qemu", "lxc"]
    name: str | None
    node: str
    template: bool
    consumer_uuid: str
    """Its claim's, or the plain consumer linked to it, else `own_consumer`."""
    charge: Allocations | None
    """What the guest itself takes, where it is now; None until its config has been read."""
    facts: GuestFacts = field(default_factory=GuestFacts)
    tracking: Tracking = field(default_factory=Tracking)
    stopped_since: float | None = None
    missing_since: float | None = None
    revision: int = 0
    """The revision that last wrote it."""

    @property
    def label(self) -> str:
        return f"{self.cluster}/{self.vmid}"

    @property
    def identity(self) -> Identity:
        return Identity.of([self.name], self.facts.tags, self.facts.pool, self.vmid)

    @property
    def own_consumer(self) -> str:
        return own_consumer(self.cluster, self.vmid)

    @property
    def replica_consumer(self) -> str:
        return replica_consumer(self.cluster, self.vmid)

    @property
    def sync_consumers(self) -> tuple[str, ...]:
        return sync_consumers(self.cluster, self.vmid)

    @property
    def footprint(self) -> Allocations:
        """What it takes, with its replicas."""
        return usage.total([self.charge or {}, self.facts.replicas])

    def tracked(self, **changes: Any) -> "Guest":
        """The guest with these fields of its `tracking` changed."""
        return replace(self, tracking=replace(self.tracking, **changes))

    def moved(self, target: str, relocation: usage.Relocation) -> "Guest":
        """The guest on its target. If a replica was there, the source keeps its copy instead."""
        facts = self.facts
        if target in facts.replicated_to:
            back = {
                new[DISK_GB]: {DISK_GB: old} for old, new in relocation.items() if DISK_GB in new
            }

            def swapped(nodes: tuple[str, ...]) -> tuple[str, ...]:
                return tuple(sorted({*nodes, self.node} - {target}))

            facts = replace(
                facts,
                replicas=usage.relocate(facts.replicas, back),
                replicated_to=swapped(facts.replicated_to),
                restart_nodes=None if facts.restart_nodes is None else swapped(facts.restart_nodes),
            )
        charge = self.charge and usage.relocate(self.charge, relocation)
        return replace(self, node=target, charge=charge, facts=facts)

    def own_write(self, held: Allocations) -> Write:
        """A write of sync's own consumer for this guest."""
        owner, project = places.sync_owner(self.cluster), self.tracking.released_by
        return Write(self.own_consumer, held, project or SYNC_PROJECT, self.label, INSTANCE, owner)

    def replica_write(self, covered: Allocations) -> Write:
        """A write of what its replicas take, beyond the space that a move to one of them holds."""
        rest, owner = usage.beyond(self.facts.replicas, covered), places.sync_owner(self.cluster)
        return Write(self.replica_consumer, rest, SYNC_PROJECT, self.label, REPLICA_TYPE, owner)

    def arrival_write(self, held: Allocations) -> Write:
        """A write of what it will take on the target of a migration that no move has held."""
        consumer, owner = arrival_consumer(self.cluster, self.vmid), places.sync_owner(self.cluster)
        return Write(consumer, held, SYNC_PROJECT, self.label, MOVE_TYPE, owner)


@lru_cache(_REMEMBERED)
def own_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:guest:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def arrival_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:arrival:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def replica_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:replica:{cluster}/{vmid}"))


def sync_consumers(cluster: str, vmid: int) -> tuple[str, ...]:
    """All those that sync may keep for one guest."""
    return tuple(name(cluster, vmid) for name in (own_consumer, arrival_consumer, replica_consumer))
