"""Property strings, sizes and the disks that a guest's config names."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MIB = 2**20
GIB = 2**30
CLOUDINIT_SIZE = 4 * MIB
Json = dict[str, Any]

DISK_KEY = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+|rootfs")
_UNITS = {"T": 2**40, "G": GIB, "M": MIB, "K": 2**10, "": 1}
_SIZE = re.compile(r"(\d+(?:\.\d+)?)(?:([KMGT])(?:iB)?)?")
_NEW_VOLUME = re.compile(r"[^:/]+:(\d+(?:\.\d+)?)")


def properties(text: object, default_key: str = "") -> dict[str, str]:
    """Split `first,key=value,...`; an item without a key goes under `default_key`."""
    items = (item.partition("=") for item in str(text).split(",") if item)
    return dict((key, value) if equals else (default_key, key) for key, equals, value in items)


def parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError("value does not match the regex pattern")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_size(size: int) -> str:
    return next(f"{size // unit}{name}" for name, unit in _UNITS.items() if size % unit == 0)


@dataclass(frozen=True)
class Disk:
    volid: str
    size: int | None
    options: tuple[str, ...]

    def __str__(self) -> str:
        size = [] if self.size is None else [f"size={format_size(self.size)}"]
        return ",".join([self.volid, *self.options, *size])

    @property
    def storage(self) -> str | None:
        """Name its storage, or give None for an empty drive or a host path."""
        name, colon, _ = self.volid.partition(":")
        return name if colon and not self.volid.startswith("/") else None

    @property
    def cdrom(self) -> bool:
        return "media=cdrom" in self.options

    @property
    def cloudinit(self) -> bool:
        return bool(re.search(r"cloudinit(\.raw|\.qcow2)?$", self.volid))

    @property
    def qcow2(self) -> bool:
        return self.volid.endswith(".qcow2") or "format=qcow2" in self.options

    @property
    def base(self) -> str | None:
        """Name the volume that a linked clone's rests on, where its id tells."""
        found = re.search(r"(base(?:vol)?-[^/]+)/", self.volid)
        return found[1] if found else None

    @property
    def owner(self) -> int | None:
        """Give the VMID that it is named for."""
        found = re.search(r"(?:vm|base|subvol|basevol)-(\d+)-[^/]*$", self.volid)
        return int(found[1]) if found else None

    @property
    def owned(self) -> bool:
        """Say if it is the guest's own volume, to be copied, moved and removed with it."""
        return self.storage is not None and (self.cloudinit or not self.cdrom)

    @property
    def requested_size(self) -> int | None:
        """Give the size that `storage:8` or `storage:cloudinit` asks to allocate."""
        if self.volid.endswith(":cloudinit"):
            return CLOUDINIT_SIZE
        match = _NEW_VOLUME.fullmatch(self.volid)
        return int(float(match[1]) * GIB) if match else None


@lru_cache(maxsize=2**15)
def parse_disk(text: str) -> Disk:
    found = properties(text)
    volid = found.pop("", "") or found.pop("file", "") or found.pop("volume", "")
    size = found.pop("size", "")
    options = tuple(f"{key}={value}" for key, value in found.items())
    return Disk(volid, parse_size(size) if _SIZE.fullmatch(size) else None, options)
