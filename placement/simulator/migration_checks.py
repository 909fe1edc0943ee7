"""What Proxmox refuses to migrate, in the order in which a migration's task finds out."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from .devices import definition, devices_in, missing_on, unmovable
from .errors import ApiError
from .measures import machine_of
from .model import Guest, Storage
from .state import State
from .volumes import DISK_KEY, Disk, parse_disk, properties


@dataclass(frozen=True)
class Move:
    target: str
    storages: str | None = None  # one id for all local disks, or `from:to` pairs
    local_disks: bool = False
    restart: bool = False

    @property
    def storage_map(self) -> dict[str, str]:
        """Give the target storages by source. The empty key stands for all others."""
        pairs = (entry.rpartition(":") for entry in (self.storages or "").split(","))
        return {old: new for old, _, new in pairs if new and new != "1"}

    def storage_for(self, source: str) -> str:
        return self.storage_map.get(source) or self.storage_map.get("", source)


@dataclass
class _Use:
    """A volume, and how the guest's config and snapshots name it."""

    disk: Disk
    key: str = ""  # empty if only a snapshot names it
    in_snapshot: bool = False

    @property
    def mirrored(self) -> bool:
        """Say if QEMU itself copies it when the VM runs."""
        attached = bool(self.key) and not self.key.startswith(("unused", "tpmstate"))
        return attached and not self.disk.cloudinit


def check_preparation(state: State, guest: Guest, move: Move) -> None:
    """Refuse what is found before the guest is locked or shut down."""
    if guest.is_vm:
        _check_devices(state, guest, move.target)
    elif guest.running and not move.restart:
        raise ApiError("lxc live migration is currently not implemented")
    for use in _uses(guest):
        disk = use.disk
        if disk.storage and disk.owned and state.is_local(disk.storage):
            state.storage_at(move.target, move.storage_for(disk.storage), guest.content)
        elif disk.storage and not state.is_local(disk.storage):
            state.storage_at(move.target, disk.storage)
        elif use.key and not guest.is_vm and _is_host_path(disk):
            kind = "device" if disk.volid.startswith("/dev/") else "bind"
            raise ApiError(f"cannot migrate local {kind} mount point '{use.key}'")


def check_volumes(state: State, guest: Guest, move: Move, log: Callable[[str], None]) -> None:
    """Refuse the local volumes that cannot be copied, logging the reason for each."""
    uses = [use for use in _uses(guest) if _is_local(state, guest, use.disk)]
    noun = "disk" if guest.is_vm else "volume"
    for use in (use for use in uses if use.disk.owned):
        if use.disk.cloudinit:
            log(f"found generated disk '{use.disk.volid}' (in current VM config)")
        else:
            how = "attached" if use.key else "referenced by snapshot(s)"
            how = "unused" if use.key.startswith("unused") else how
            log(f"found local {noun} '{use.disk.volid}' ({how})")
    faults = {u.disk.volid: fault for u in uses if (fault := _fault(state, guest, move, u))}
    for volid, fault in faults.items():
        log(f"can't migrate local {noun} '{volid}': {fault}")
    try:
        if faults:
            raise ApiError(f"can't migrate {guest.noun} - check log")
        for use in uses:
            if base := use.disk.base:
                raise ApiError(f"can't migrate '{use.disk.volid}' as it's a clone of '{base}'")
            if guest.running and use.mirrored and not move.local_disks:
                raise ApiError(
                    "can't live migrate attached local disks without with-local-disks option"
                )
    except ApiError as error:
        scanning = "Problem found while scanning volumes - " if guest.is_vm else ""
        raise ApiError(scanning + error.message) from error
    for use in uses:
        if use.disk.storage and not (guest.running and use.mirrored):
            target = state.storages[move.storage_for(use.disk.storage)]
            _check_copy(use, state.storages[use.disk.storage], target)


def _uses(guest: Guest) -> list[_Use]:
    uses = {disk.volid: _Use(disk, key) for key, disk in guest.disks.items()}
    for config in guest.snapshots.values():
        for key in config:
            if key == "vmstate" or DISK_KEY.fullmatch(key):
                disk = parse_disk(config[key])
                uses.setdefault(disk.volid, _Use(disk)).in_snapshot = True
    return list(uses.values())


def _is_host_path(disk: Disk) -> bool:
    return disk.volid.startswith("/") and "shared=1" not in disk.options


def _is_local(state: State, guest: Guest, disk: Disk) -> bool:
    on_host = _is_host_path(disk) or disk.volid == "cdrom"
    return state.is_local(disk.storage) or (guest.is_vm and on_host)


def _fault(state: State, guest: Guest, move: Move, use: _Use) -> str | None:
    disk = use.disk
    if disk.storage is None:
        return "can't migrate local cdrom drive" if disk.volid == "cdrom" else "local file/device"
    if disk.cdrom:
        return None if disk.cloudinit else "local cdrom image"
    if disk.owner not in (None, guest.vmid):
        other = f"VM (owner = VM {disk.owner})" if guest.is_vm else f"guest (owner = {disk.owner})"
        return f"owned by other {other}"
    storage = state.storages[disk.storage]
    if use.in_snapshot:
        replicated = move.target in guest.replication and storage.replicates(disk)
        if guest.running and not replicated:
            return "online storage migration not possible if non-replicated snapshot exists"
        inside = disk.qcow2 and not storage.options.get("snapshot-as-volume-chain")
        if not (inside or storage.type in ("zfspool", "btrfs")):
            return "non-migratable snapshot exists"
    if not guest.is_vm:
        return f"clone of '{disk.base}'" if disk.base else None
    if guest.template and any(
        each.volid.startswith(f"{disk.volid}/")
        for other in state.guests_on(guest.node)
        for each in other.disks.values()
    ):
        return "referenced by linked clone(s)"
    return None


def _check_copy(use: _Use, source: Storage, target: Storage) -> None:
    types = {source.type, target.type}
    own_format = "zfspool" in types or (use.in_snapshot and source.type == "btrfs")
    if len(types) > 1 and (own_format or (use.disk.qcow2 and not target.has_files)):
        raise ApiError(
            f"storage migration for '{use.disk.volid}' to storage '{target.name}' failed - "
            f"cannot migrate from storage type '{source.type}' to '{target.type}'"
        )


def _check_devices(state: State, guest: Guest, target: str) -> None:
    if local := unmovable(guest.config, guest.running):
        raise ApiError(f"can't migrate VM which uses local devices: {', '.join(local)}")
    if missing := missing_on(state, guest.config, target):
        raise ApiError(f"can't migrate to '{target}': missing mapped devices {', '.join(missing)}")
    if not guest.running:
        return
    devices = devices_in(guest.config)
    if bound := [d.key for d in devices if not definition(state, d).get("live-migration-capable")]:
        raise ApiError(
            f"can't live migrate running VM which uses following mapped devices: {', '.join(bound)}"
        )
    if properties(guest.config.get("vga", "")).get("clipboard") == "vnc":
        major, minor = re.findall(r"(\d+)\.(\d+)", machine_of(guest, state.version))[0]
        if state.version < 9 or (int(major), int(minor)) < (10, 1):
            raise ApiError("VMs with 'clipboard' set to 'vnc' are not live migratable")
