"""Writing a guest's config the way Proxmox does: what is read back is not what was sent."""

import re
from dataclasses import replace
from itertools import count
from typing import Any

from .model import Guest
from .nics import VM_MODELS
from .state import State
from .volumes import DISK_KEY, Disk, Json, parse_disk, properties

NET_KEY = re.compile(r"net\d+")


def split_tags(text: str) -> list[str]:
    return [tag for tag in re.split(r"[;,\s]+", text) if tag]


def write_config(state: State, guest: Guest, changes: Json) -> None:
    """Apply changes at once. None deletes a key, and `storage:GiB` allocates a volume."""
    for key, value in changes.items():
        if value is None:
            guest.config.pop(key, None)
        elif DISK_KEY.fullmatch(key):
            _attach(state, guest, key, value)
        else:
            guest.config[key] = value


def normalised(guest: Guest, changes: Json) -> Json:
    return {key: _normalised(guest, key, value) for key, value in changes.items()}


def new_volume(state: State, guest: Guest, storage: str, disk: Disk) -> Disk:
    """Make a copy of `disk` under a name of the guest's own on `storage`."""
    taken = {other.volid for other in guest.disks.values()}
    prefix = "base" if guest.template and not disk.cloudinit else "vm"
    as_file = storage in state.storages and state.storages[storage].has_files
    format = "qcow2" if disk.qcow2 else "raw"
    pattern = f"{storage}:{guest.vmid}/{{}}.{format}" if as_file else f"{storage}:{{}}"
    disk = replace(disk, options=tuple(o for o in disk.options if not o.startswith("format=")))
    if disk.cloudinit:
        volid = pattern.format(f"vm-{guest.vmid}-cloudinit")
        return replace(disk, volid=volid, options=("media=cdrom",))
    volids = (pattern.format(f"{prefix}-{guest.vmid}-disk-{n}") for n in count())
    return replace(disk, volid=next(volid for volid in volids if volid not in taken))


def without_mac_address(nic: str) -> str:
    return re.sub(r"(,hwaddr|,macaddr)?=(\w\w:){5}\w\w", "", nic)


def _mac_address(guest: Guest, key: str) -> str:
    number = (guest.vmid * 32 + int(key.removeprefix("net"))) % 2**24
    return "BC:24:11:" + number.to_bytes(3, "big").hex(":").upper()


def _attach(state: State, guest: Guest, key: str, text: str) -> None:
    disk = parse_disk(text)
    size = disk.requested_size
    if size is not None and disk.storage:
        disk = new_volume(state, guest, disk.storage, replace(disk, size=size))
        text = str(replace(disk, size=None) if disk.cloudinit else disk)
        if key.startswith("unused"):
            guest.unused_sizes[disk.volid], text = size, disk.volid
    guest.config[key] = text


def _normalised(guest: Guest, key: str, value: Any) -> Any:
    if value is None:
        return None
    if key == "description":
        if guest.is_vm:
            return value.rstrip() or None
        return value.rstrip("\n") + "\n" if value else None
    if key == "tags":
        return ";".join(sorted(set(split_tags(value.lower())))) or None
    if key == "cipassword":
        return "**********"
    if NET_KEY.fullmatch(key):
        return _with_mac_address(guest, key, value)
    return value


def _with_mac_address(guest: Guest, key: str, text: str) -> str:
    nic = properties(text, "model")
    if not guest.is_vm:
        nic = {**nic, "hwaddr": nic.get("hwaddr", _mac_address(guest, key)), "type": "veth"}
    elif not any(model in nic for model in VM_MODELS):
        model = nic.pop("model", "virtio")
        nic = {model: nic.pop("macaddr", _mac_address(guest, key)), **nic}
    return ",".join(f"{name}={value}" for name, value in nic.items())
