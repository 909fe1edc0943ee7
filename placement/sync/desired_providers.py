"""The providers that a cluster should have, by a healthy view and its settings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from placement.config.cluster import DEFAULT_CAPACITY, Capacity, ClusterSettings
from placement.model import places
from placement.model.cpus import Cpu
from placement.proxmox import ClusterView, Node, Storage
from placement.proxmox.resources import GUEST_CONTENT
from placement.scheduler import names
from placement.scheduler.model import Backing, Inventory, Provider
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU, custom_name
from placement.sync import host_memory, spaces
from placement.sync.cpu_flags import cpu_traits
from placement.sync.free_space import Measurement, has_drifted
from placement.units import GIB

_OSDS = "ceph_osds"
_NOISE = GIB // 8
"""So that a figure which wobbles just under a whole GiB does not lose all of it."""
_INSTALLED = ("local-lvm", "local-zfs")


@dataclass
class DesiredProvider:
    """Sync's share of one provider."""

    uuid: str
    name: str
    parent_uuid: str | None = None
    inventories: dict[str, Inventory] = field(default_factory=dict)
    traits: set[str] = field(default_factory=set)
    aggregates: set[str] = field(default_factory=set)
    labels: dict[str, Any] = field(default_factory=dict)
    disabled_because: str | None = None
    unknown: list[str] = field(default_factory=list)
    """Prefixes of the traits and classes that could not be read, and so stay as they are."""
    measurement: Measurement | None = None
    """None also while its storage gives no figures."""


def stable_uuid(kind: str, *path: object) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:{kind}:{'/'.join(map(str, path))}"))


def closed(inventory: Inventory) -> Inventory:
    """Keeps what is allocated on it, and takes nothing new."""
    return replace(inventory, reserved=inventory.total)


class DesiredProviders:
    def __init__(
        self, settings: ClusterSettings, view: ClusterView, known: Mapping[str, Provider]
    ) -> None:
        self._settings, self._view, self._known = settings, view, known
        self._cluster = settings.name
        self.warnings = list(settings.misnamed_nodes(view.nodes))
        self.all = [each for node in view.nodes.values() for each in self._tree(node)]
        """Parents come before their children."""
        self.all += self._shared()

    def _new(
        self, kind: str, *path: object, parent: DesiredProvider | None = None
    ) -> DesiredProvider:
        return DesiredProvider(
            stable_uuid(kind, self._cluster, *path),
            "/".join(map(str, (self._cluster, *path))),
            parent.uuid if parent else None,
            labels={places.CLUSTER: self._cluster},
        )

    def _tree(self, node: Node) -> Iterator[DesiredProvider]:
        capacity, root = self._settings.capacity_of(node.name), self._new("node", node.name)
        root.labels[places.NODE] = node.name
        root.disabled_because = _why_disabled(node, capacity)
        self._add_hardware(root, node, capacity)
        self._add_memberships(root, node)
        self._add_ostemplates(root, node)
        local = {s.name: s for s in _guest_storages(node) if not s.shared}
        shares = self._shares(list(local.values()))
        self._add_main_storage(root, node, local, shares, capacity)
        yield root
        for name, storage in local.items():
            child = self._new("storage", node.name, name, parent=root)
            if name != root.labels.get(places.STORAGE) and self._add_disk(
                child, [storage], shares[name], capacity
            ):
                yield child
        for number, cell in enumerate(self._settings.settings_of(node.name).numa):
            child = self._new("cell", node.name, f"numa{number}", parent=root)
            child.labels[places.CELL] = number
            cpus = _offer(cell.cpus, 0, capacity.max_cpu_percent, capacity.cpu_ratio)
            memory = _offer(cell.memory_mb, 0, capacity.max_memory_percent, capacity.memory_ratio)
            child.inventories[names.NUMA_VCPU] = replace(cpus, max_unit=cell.cpus)
            child.inventories[names.NUMA_MEMORY_MB] = memory
            yield child

    def _add_hardware(self, root: DesiredProvider, node: Node, limits: Capacity) -> None:
        if cpus := node.cpus or self._total(root, VCPU):
            offer = _offer(cpus, limits.reserved_cpus, limits.max_cpu_percent, limits.cpu_ratio)
            # Proxmox will not start a VM that has more CPUs than its host has threads.
            root.inventories[VCPU] = replace(offer, max_unit=cpus)
        if memory := node.memory_mb or self._total(root, MEMORY_MB):
            ceph, reserved = self._view.ceph, limits.reserved_memory_mb
            osds = ceph.osds.get(node.name, 0) if ceph else self._labels(root).get(_OSDS, 0)
            root.labels[_OSDS] = osds
            if reserved is None:
                reserved = host_memory.needed_mb(node, memory, osds)
            root.inventories[MEMORY_MB] = _offer(
                memory, reserved, limits.max_memory_percent, limits.memory_ratio
            )
        for mapping, count in (node.pci_devices or {}).items():
            root.inventories[custom_name("PCI", mapping)] = Inventory(count)
        root.traits |= cpu_traits(node.cpu_flags or ())
        root.traits |= {custom_name("BRIDGE", bridge) for bridge in node.bridges or ()}
        read = {
            "HW_CPU_": node.cpu_flags,
            "CUSTOM_BRIDGE_": node.bridges,
            "CUSTOM_PCI_": node.pci_devices,
        }
        root.unknown = [prefix for prefix, value in read.items() if value is None]
        flags = " ".join(sorted(node.cpu_flags or ()))
        cpu = Cpu(node.cpu_vendor or "", node.cpu_model or "", flags)
        mediated = sorted(m for m in node.pci_devices or () if self._view.pci_mappings[m].mediated)
        seen = {
            places.CPU: None if node.cpu_flags is None else cpu._asdict(),
            places.MAPPINGS: None if node.mappings is None else sorted(node.mappings),
            places.MEDIATED: None if node.pci_devices is None else mediated,
            places.BRIDGES: None if node.bridges is None else sorted(node.bridges),
            places.FILES: None if node.files is None else sorted(node.files),
        }
        for label, value in seen.items():
            if kept := self._labels(root).get(label) if value is None else value:
                root.labels[label] = kept

    def _add_memberships(self, root: DesiredProvider, node: Node) -> None:
        root.traits.add(custom_name("CLUSTER", self._cluster))
        for pool, members in self._settings.pools.items():
            if node.name.lower() in map(str.lower, members):
                root.traits.add(trait := custom_name("POOL", pool))
                root.aggregates.add(stable_uuid("pool", trait))
        if labels := self._settings.settings_of(node.name).labels:
            root.labels[places.LABELS] = dict(labels)
        reached = [each for each in node.storages.values() if each.shared and self._usable(each)]
        root.labels[places.SHARED_STORAGES] = sorted(storage.name for storage in reached)
        own = (each for each in node.storages.values() if not each.shared and self._usable(each))
        root.labels[places.LOCAL_STORAGES] = sorted(storage.name for storage in own)
        for storage in reached:
            if storage.content & GUEST_CONTENT:
                root.aggregates.add(stable_uuid("reach", self._cluster, storage.name))

    def _add_ostemplates(self, root: DesiredProvider, node: Node) -> None:
        before = self._labels(root).get(places.OSTEMPLATES, ())
        found: set[str] = set()
        for storage in filter(self._usable, node.storages.values()):
            remembered = {volume for volume in before if volume.startswith(f"{storage.name}:")}
            found |= remembered if storage.templates is None else storage.templates
        root.labels[places.OSTEMPLATES] = sorted(found)

    def _add_main_storage(
        self,
        root: DesiredProvider,
        node: Node,
        local: Mapping[str, Storage],
        shares: Mapping[str, spaces.Share],
        capacity: Capacity,
    ) -> None:
        asked, chosen = capacity.main_storage, self._labels(root).get(places.STORAGE)
        name = next((each for each in local if each.lower() == (asked or "").lower()), None)
        if asked and not name:
            self.warnings.append(f"main_storage: {node.name} has no local guest storage {asked}")
        before = self._known.get(root.uuid)
        if not name and before and chosen not in local and DISK_GB in before.used:
            root.labels[places.STORAGE] = chosen  # It is gone, but its disks are still allocated.
            return
        sized = [storage for storage in local.values() if storage.total_bytes]
        best = max(sized, key=_merit).name if sized else None
        if name := name or (chosen if chosen in local else best):
            self._add_disk(root, [local[name]], shares[name], capacity)

    def _shared(self) -> Iterator[DesiredProvider]:
        rows: dict[str, list[Storage]] = {}
        for node in self._view.nodes.values():
            for storage in _guest_storages(node):
                if storage.shared:
                    rows.setdefault(storage.name, []).append(storage)
        shares = self._shares([_freshest(seen) for seen in rows.values()])
        for name, seen in rows.items():
            shared = self._new("shared", name)
            shared.traits.add(names.SHARES)
            shared.aggregates.add(stable_uuid("reach", self._cluster, name))
            if self._add_disk(
                shared, seen, shares[name], DEFAULT_CAPACITY.overlaid(self._settings)
            ):
                yield shared

    def _shares(self, storages: list[Storage]) -> dict[str, spaces.Share]:
        return spaces.shares(storages, self._view.ceph.pools if self._view.ceph else {})

    def _add_disk(
        self, provider: DesiredProvider, seen: list[Storage], share: spaces.Share, limits: Capacity
    ) -> bool:
        """From one storage's rows, one for each node. False if its size has never been known."""
        storage = _freshest(seen)
        same = self._labels(provider).get(places.STORAGE) == storage.name
        before = self._total(provider, DISK_GB) if same else 0
        total = round(share.total_bytes / GIB)
        if before and not (total and has_drifted(before, total)):
            total = before
        if not total:
            return False
        offer = _offer(total, limits.reserved_disk_gb, limits.max_disk_percent, limits.disk_ratio)
        heard = [row for row in seen if self._view.nodes[row.node].online] or seen
        provider.inventories[DISK_GB] = offer if any(map(self._usable, heard)) else closed(offer)
        provider.traits.add(custom_name("STORAGE", storage.name))
        provider.labels[places.STORAGE] = storage.name
        provider.labels[places.CONTENT] = sorted(storage.content & GUEST_CONTENT)
        provider.labels[places.STORAGE_TYPE] = storage.type
        provider.labels[places.THICK] = _thick_for(storage)
        if storage.measured_in:
            space = f"{self._cluster}/{'' if storage.shared else storage.node}/{share.first}"
            kept_free = _offer(total, 0, limits.max_disk_percent, None).reserved
            free = max(0, (storage.free_bytes + _NOISE) // GIB - kept_free)
            backing = Backing(space, share.weight, free, built=0)
            provider.measurement = Measurement(backing, storage.measured_in)
        return True

    def _usable(self, storage: Storage) -> bool:
        # An offline node is disabled as a whole, and says nothing about its storages.
        return storage.active or not self._view.nodes[storage.node].online

    def _labels(self, provider: DesiredProvider) -> Mapping[str, Any]:
        return self._known[provider.uuid].labels if provider.uuid in self._known else {}

    def _total(self, provider: DesiredProvider, name: str) -> int:
        before = self._known.get(provider.uuid)
        return before.inventories[name].total if before and name in before.inventories else 0


def _guest_storages(node: Node) -> list[Storage]:
    return [storage for storage in node.storages.values() if storage.content & GUEST_CONTENT]


def _freshest(rows: list[Storage]) -> Storage:
    return max(rows, key=lambda row: (row.measured_in, bool(row.total_bytes)))


def _thick_for(storage: Storage) -> list[str]:
    if storage.type == "zfspool" and storage.definition and not storage.definition.sparse:
        return ["qemu"]  # A container's volume only has a quota.
    return ["lxc", "qemu"] if storage.type == "lvm" else []


def _merit(storage: Storage) -> tuple[bool, int, int]:
    kinds = len(storage.content & GUEST_CONTENT)
    return storage.name in _INSTALLED, kinds, storage.total_bytes or 0


def _offer(
    total: int, reserved: int | None, percent: float | None, ratio: float | None
) -> Inventory:
    above_ceiling = total - math.floor(total * (percent or 100) / 100)
    held_back = min(total, max(reserved or 0, above_ceiling))
    return Inventory(total, held_back, allocation_ratio=ratio or 1.0)


def _why_disabled(node: Node, capacity: Capacity) -> str | None:
    if not node.online:
        return places.OFFLINE
    if node.maintenance:
        return places.IN_MAINTENANCE
    if not node.responsive:
        return places.SILENT
    limits = zip(node.load or (), capacity.max_load or (), strict=False)
    return "above max_load" if any(load > most for load, most in limits) else None
