"""Property strings, sizes and the disks that a guest's config names."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MIB = 2**20
GIB = 2**30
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
        """None for an empty drive or a host path."""
        name, colon, _ = self.volid.partition(":")
        return name if colon and not self.volid.startswith("/") else None

    @property
    def cdrom(self) -> bool:
        return "media=cdrom" in self.options

    @property
    def cloudinit(self) -> bool:
        return self.volid.endswith("cloudinit")

    @property
    def owned(self) -> bool:
        """Whether it is the guest's own volume, to be copied, moved and removed with it."""
        return self.storage is not None and (self.cloudinit or not self.cdrom)

    @property
    def requested_size(self) -> int | None:
        """The size that `storage:8` or `storage:cloudinit` asks to allocate."""
        if self.volid.endswith(":cloudinit"):
            return 4 * MIB
        match = _NEW_VOLUME.fullmatch(self.volid)
        return int(float(match[1]) * GIB) if match else None


@lru_cache(maxsize=2**15)
def parse_disk(text: str) -> Disk:
    found = properties(text)
    volid = found.pop("", "") or found.pop("file", "") or found.pop("volume", "")
    size = found.pop("size", "")
    options = tuple(f"{key}={value}" for key, value in found.items())
    return Disk(volid, parse_size(size) if _SIZE.fullmatch(size) else None, options)
