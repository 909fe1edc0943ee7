"""What Proxmox will and will not do when a token clones a template."""

import math
from collections.abc import Iterator, Mapping

from placement.proxmox.guest_config import Disk, GuestConfig, GuestKind
from placement.proxmox.resources import Storage
from placement.units import GIB

_NEVER_LINK = ("lvm", "iscsi", "iscsidirect")
_LINK_ONLY_QCOW2 = ("dir", "nfs", "cifs", "glusterfs", "cephfs")
"""A container cannot run on the qcow2 file that a link makes there."""


def disks_gb(config: GuestConfig, but: str | None = None) -> int:
    """Add up the sizes of the disks that a clone gets, leaving out the one with this key."""
    sized = (disk for disk in config.disks if disk.kind == "disk" and disk.key != but)
    return math.ceil(sum(disk.size_bytes or 0 for disk in sized) / GIB)


def obstacles(config: GuestConfig) -> Iterator[str]:
    """Say what stops every clone by a token."""
    for disk in config.disks:
        if disk.kind == "host_path":
            yield f"{disk.key} is the host path {disk.volume}"
    for key in config.unmapped_devices:
        yield f"{key} is a host device without a mapping, which only root@pam may clone"


def link_obstacles(
    kind: GuestKind, config: GuestConfig, storages: Mapping[str, Storage]
) -> Iterator[str]:
    """Say what stops a linked clone. Cloud-init and TPM volumes are copied anyway."""
    unable = _NEVER_LINK + (_LINK_ONLY_QCOW2 if kind == "lxc" else ())
    for disk in cloned(config):
        storage = storages.get(disk.storage or "")
        if storage and storage.type in unable and disk.kind in ("disk", "efi"):
            yield f"{disk.key} is on {storage.name} ({storage.type}), which cannot link clones"


def cloned(config: GuestConfig) -> list[Disk]:
    """List the volumes that a clone gets a copy of, or a link to."""
    return [disk for disk in config.disks if disk.takes_space and disk.kind != "unused"]
