"""What one survey saw."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from placement.proxmox.addresses import Address
from placement.proxmox.guest_config import Disk, GuestConfig
from placement.proxmox.ha import HaRule
from placement.proxmox.resources import GuestRef, GuestRow, PciMapping, Storage
from placement.proxmox.storage_replies import Ceph


@dataclass(frozen=True, slots=True)
class Problem:
    """`code` is that of the matching error class, such as `no_quorum`."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Node:
    """None means not known, never "has none". A silent node keeps its last known values."""

    name: str
    online: bool
    maintenance: bool
    has_statistics: bool
    """Without them it is not known which of its guests run."""
    trouble: str | None
    """Why the node did not answer in this round."""
    cpus: int | None
    memory_mb: int | None
    load: tuple[float, float, float] | None
    """Over 1, 5 and 15 minutes; only from a node that answered."""
    cpu_flags: frozenset[str] | None
    cpu_model: str | None
    cpu_vendor: str | None
    bridges: frozenset[str] | None
    pci_devices: Mapping[str, int] | None
    """How many devices each mapping has here."""
    mappings: frozenset[str] | None
    """Those of any kind that have an entry here, as in `GuestConfig.mappings`."""
    files: frozenset[str] | None
    """The snippets and ISOs on its local storages that some guest names."""
    storages: Mapping[str, Storage]

    @property
    def responsive(self) -> bool:
        return self.trouble is None


@dataclass(frozen=True, slots=True)
class NodeNetwork:
    """What is known of the addresses on one node."""

    trouble: str | None
    """Why the node did not answer in this round."""
    cluster_address: frozenset[Address]
    """The one that the cluster lists for it, even while it is down."""
    addresses: frozenset[Address] | None
    """Its own and its gateways'."""
    unread_configs: tuple[int, ...]
    has_unasked_guests: bool


@dataclass(frozen=True, slots=True)
class Sdn:
    addresses: frozenset[Address]
    """Gateways, and IPAM entries of no guest."""
    dhcp_ranges: frozenset[tuple[Address, Address]]


@dataclass(frozen=True, slots=True)
class Replica:
    node: str
    copied: bool
    """False until its job has run once."""


@dataclass(frozen=True, slots=True)
class Guest:
    """Count `config`, unless it is None or a `placeholder`; the row's sizes are only a hint."""

    row: GuestRow
    config: GuestConfig | None
    """The last one read, in this round or before."""
    config_error: str | None
    """Why the config is missing or may be outdated."""
    volumes: tuple[Disk, ...]
    """The volumes that count as its own, with a size from the storage where the config has none."""
    disks_since: int
    """A storage's figures include these volumes if its `measured_in` is no less than this."""
    migrating_to: str | None
    replicas: tuple[Replica, ...] | None
    reported: frozenset[Address] | None
    """The addresses that the container, or the VM's agent, last gave."""
    leased: frozenset[Address] | None
    """Its entries in the SDN's IPAM."""
    cloned_on: frozenset[str]
    """The storages of its node on which linked clones rest on its volumes."""
    last_restart: str | None
    """Differs from before once the VM was stopped or started, other than by a live migration."""
    start_failure: str | None
    """Why the container's last start failed, in Proxmox's words, while that task is listed."""

    @property
    def ref(self) -> GuestRef:
        return self.row.ref

    @property
    def name(self) -> str | None:
        """Never the cached row's, which can be that of the VMID's previous owner."""
        return self.config.name if self.config else None

    @property
    def template(self) -> bool:
        return self.config.template if self.config else bool(self.row.template)


def _empty() -> Mapping[Any, Any]:
    return MappingProxyType({})


@dataclass(frozen=True, slots=True)
class ClusterView:
    started_at: float
    """By the surveyor's clock, before the first read."""
    problems: tuple[Problem, ...]
    """With any of these, what is absent from the view may well exist."""
    warnings: tuple[str, ...] = ()
    version: str | None = None
    cluster_name: str | None = None
    """Proxmox's own name for it; None for a standalone node."""
    nodes: Mapping[str, Node] = field(default_factory=_empty)
    """Only those that the surveyor is limited to."""
    guests: Mapping[int, Guest] = field(default_factory=_empty)
    """By VMID, on every node."""
    pci_mappings: Mapping[str, PciMapping] = field(default_factory=_empty)
    ha_rules: tuple[HaRule, ...] | None = None
    """None if they could never be read, as with `ceph` and `sdn`."""
    without_failback: frozenset[int] = frozenset()
    """The HA guests that may stay on any node that their rule allows."""
    without_auto_rebalance: frozenset[int] = frozenset()
    """The HA guests that Proxmox's balancer passes over."""
    crs: Mapping[str, str] | None = None
    """The settings of HA's scheduler, such as `ha`, its mode."""
    watched_since: float = 0.0
    """Since when every guest's `last_restart` has been kept."""
    ceph: Ceph | None = None
    sdn: Sdn | None = None
    networks: Mapping[str, NodeNetwork] = field(default_factory=_empty)
    """Of every node, also those that the surveyor is not limited to."""
    leftovers: Mapping[str, frozenset[int] | None] = field(default_factory=_empty)
    """The VMIDs without a guest that HA, replication or volumes name, by what names them."""

    @property
    def healthy(self) -> bool:
        """Whether the view is whole enough to release anything."""
        return not self.problems
