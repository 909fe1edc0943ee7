"""What Proxmox will and will not do with a guest's volumes and devices when it changes node."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from placement.lazy import cached_property
from placement.proxmox.guest_config import Disk, GuestConfig
from placement.proxmox.resources import Storage
from placement.proxmox.view import ClusterView, Guest

_CLIPBOARD_MACHINE = [10, 1]
_COPIES = ("live", "raw", "qcow2", "snapshots")
"""How a volume is copied, from the way that any storage takes to the most particular."""


@dataclass(frozen=True)
class Mobility:
    view: ClusterView
    guest: Guest
    config: GuestConfig

    def blockers(self) -> Iterator[str]:
        """Say what stops any migration of the guest in its present state."""
        config = self.config
        yield from config.host_ties
        yield from config.migration_ties
        for disk, storage in self._local:
            if why := self._why_not_copied(disk, storage):
                yield why
        if config.snapshots is None and self._local:
            yield "its snapshots could not be read"
        if self.guest.row.ha_managed and self.view.ha_rules is None:
            yield "its HA rules could not be read"
        if self.guest.row.ha_state == "error":
            yield "HA has it in the error state"
        if self._is_live:
            yield from (f"{each} cannot move while the guest runs" for each in self._not_live())

    def ties(self) -> Iterator[str]:
        """Say what keeps the guest from starting anywhere else, should its node die."""
        yield from self.config.host_ties
        for disk, storage in self._needed_to_start:
            if not self._is_replicated(disk, storage):
                yield f"{disk.key} is on the local storage {storage.name}"

    def restart_nodes(self) -> tuple[str, ...] | None:
        """List the nodes that have a copy of its local disks. None if it needs no copy."""
        if not self._needed_to_start:
            return None
        return tuple(each.node for each in self.guest.replicas or () if each.copied)

    def copies(self) -> dict[str, str]:
        """Say, for each local storage, how its most particular volume is copied."""
        found: dict[str, str] = {}
        for disk, storage in self._local:
            if disk.takes_space:
                ways = (found.get(storage.name, _COPIES[0]), self._copy(disk))
                found[storage.name] = max(ways, key=_COPIES.index)
        return found

    def shared_storages(self) -> set[str]:
        """Find the storages that a target must reach too."""
        named = {disk.storage or "" for disk in self._volumes} | set(map(_id, self.config.snippets))
        return {name for name in named if name and not self._local_storage(name)}

    def local_files(self) -> set[str]:
        """Find the snippets and ISOs that must be on the node where it starts."""
        return {volume for volume in self.config.files if self._local_storage(_id(volume))}

    @property
    def _is_live(self) -> bool:
        return self.guest.ref.kind == "qemu" and self.guest.row.running is not False

    @cached_property
    def _in_snapshots(self) -> dict[str, Disk]:
        """By volume. A snapshot that is still unread is taken to cover all of the config."""
        each = (
            self.config.disks if s.disks is None else s.disks for s in self.config.snapshots or ()
        )
        return {disk.volume: disk for disks in each for disk in disks}

    @cached_property
    def _volumes(self) -> list[Disk]:
        return list((self._in_snapshots | {d.volume: d for d in self.config.disks}).values())

    @cached_property
    def _local(self) -> list[tuple[Disk, Storage]]:
        found = ((disk, self._local_storage(disk.storage or "")) for disk in self._volumes)
        return [(disk, storage) for disk, storage in found if storage]

    @cached_property
    def _needed_to_start(self) -> list[tuple[Disk, Storage]]:
        """A missing cloud-init drive is made anew."""
        return [
            (disk, storage)
            for disk, storage in self._local
            if disk.kind in ("disk", "efi", "tpm", "state") and disk in self.config.disks
        ]

    def _local_storage(self, name: str) -> Storage | None:
        node = self.view.nodes.get(self.guest.ref.node)
        storage = node.storages.get(name) if node else None
        return storage if storage and not storage.shared else None

    def _is_replicated(self, disk: Disk, storage: Storage) -> bool:
        return bool(self.guest.replicas) and disk.replicated and storage.type == "zfspool"

    def _why_not_copied(self, disk: Disk, storage: Storage) -> str | None:
        key = disk.key if disk in self.config.disks else f"{disk.key} of a snapshot"
        where = f"the local storage {storage.name}"
        if disk.kind == "cdrom":
            return f"{key} is the local ISO {disk.volume}"
        if disk.linked_clone:
            return f"{key} is a linked clone on {where}"
        if disk.owner not in (None, self.guest.ref.vmid):
            return f"{key} is on {where}, and belongs to the guest {disk.owner}"
        if storage.name in self.guest.cloned_on:
            return f"{key} is on {where}, and has linked clones there"
        if ("images" if self.guest.ref.kind == "qemu" else "rootdir") not in storage.content:
            return f"{key} is on {where}, whose content does not include such disks"
        if not self._has_snapshot(disk):
            return None
        if self._is_live and not self._is_replicated(disk, storage):
            return f"{key} has a snapshot on {where}, which a live migration cannot copy"
        if disk.kind != "state" and not _copies_snapshots(disk, storage):
            return f"{key} has a snapshot on {where} ({storage.type}), which Proxmox cannot copy"
        return None

    def _has_snapshot(self, disk: Disk) -> bool:
        its = self._in_snapshots.get(disk.volume)
        return its is not None and its.kind not in ("cloudinit", "unused")

    def _copy(self, disk: Disk) -> str:
        if self._has_snapshot(disk) and disk.kind != "state":
            return "snapshots"
        if self._is_live and disk.kind in ("disk", "efi"):
            return "live"
        return "qcow2" if disk.volume.endswith((".qcow2", ".vmdk")) else "raw"

    def _not_live(self) -> Iterator[str]:
        config = self.config
        for each in sorted(config.mappings - {"hwrng"}):
            kind, _, name = each.partition("/")
            pci = self.view.pci_mappings.get(name) if kind == "pci" else None
            if not (pci and pci.live_migration):
                yield f"the {'directory' if kind == 'dir' else kind.upper()} mapping {name}"
        if config.encryption:
            yield f"the memory encryption {config.encryption}"
        version = [
            int(n) for pair in re.findall(r"(\d+)\.(\d+)", config.machine or "") for n in pair
        ]
        if config.has_vnc_clipboard and version[:2] < _CLIPBOARD_MACHINE:
            yield "the VNC clipboard, on a machine version below 10.1,"


def _copies_snapshots(disk: Disk, storage: Storage) -> bool:
    if disk.volume.endswith(".qcow2"):
        return not (storage.definition and storage.definition.volume_chains)
    return storage.type in ("zfspool", "btrfs")


def _id(volume: str) -> str:
    return volume.partition(":")[0]
