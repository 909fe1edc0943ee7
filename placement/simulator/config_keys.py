"""The config keys that each kind of guest takes, and who may set them."""

import re

from .configs import NET_KEY, split_tags
from .errors import ApiError
from .model import Guest
from .parameters import (
    Checker,
    count,
    decimal,
    description,
    dns_name,
    each,
    flag,
    generic_name,
    integer,
    matching,
    one_of,
    text,
)
from .state import State
from .volumes import DISK_KEY, Json, parse_disk, properties


def _tags(value: str) -> str:
    if not all(re.fullmatch(r"\w[\w+.-]*", tag, re.ASCII) for tag in split_tags(value)):
        raise ValueError("invalid format - invalid characters in tag")
    return value


def _vm_memory(value: str) -> str:
    integer(16)(value.removeprefix("current="))
    return value


def _container_nic(value: str) -> str:
    nic = properties(value)
    if "name" not in nic:
        raise ValueError("invalid format - net.name: property is missing and it is not optional")
    matching(r"dhcp|manual|[\d.]+/\d+", "IPv4 network configuration")(nic.get("ip", "manual"))
    return value


_COMMON: dict[str, Checker] = {
    "cores": integer(1, 8192),
    "cpulimit": decimal,
    "cpuunits": count,
    "description": description,
    "tags": _tags,
    **each(flag, "onboot protection template"),
    **each(text, "arch hookscript lock nameserver ostype searchdomain startup unused[n]"),
}
KEYS: dict[str, dict[str, Checker]] = {
    "qemu": {
        **_COMMON,
        "name": dns_name,
        "memory": _vm_memory,
        "bios": one_of("seabios", "ovmf"),
        "sshkeys": matching(r"[-%\w.!~*'()]*", "urlencoded string"),
        **each(integer(1), "sockets vcpus"),
        **each(count, "balloon shares"),
        **each(flag, "acpi autostart ciupgrade freeze kvm localtime numa reboot tablet"),
        **each(text, "ide[n] sata[n] scsi[n] virtio[n] efidisk0 tpmstate0 scsihw boot bootdisk"),
        **each(text, "cicustom cipassword citype ciuser ipconfig[n] net[n] numa[n] hugepages"),
        **each(text, "affinity agent args audio0 cpu hostpci[n] hotplug keyboard machine rng0"),
        **each(text, "serial[n] smbios1 usb[n] vga vmgenid watchdog"),
    },
    "lxc": {
        **_COMMON,
        "hostname": dns_name,
        "memory": integer(16),
        "net[n]": _container_nic,
        **each(count, "swap tty"),
        **each(flag, "console debug unprivileged"),
        **each(text, "cmode dev[n] features mp[n] rootfs timezone"),
    },
}

_PRIVILEGES = {
    key: f"VM.Config.{kind}"
    for kind, keys in {
        "CPU": "cores sockets vcpus cpu cpulimit cpuunits numa numa[n]",
        "Memory": "memory swap balloon shares",
        "Disk": "boot bootdisk",
        "Network": "net[n] hostname nameserver searchdomain",
        "HWType": "acpi audio[n] hostpci[n] hotplug kvm machine scsihw serial[n] tablet vga",
        "Cloudinit": "cicustom cipassword citype ciupgrade ciuser ipconfig[n] sshkeys",
    }.items()
    for key in keys.split()
}
_ROOT_ONLY = ("affinity", "args", "dev[n]", "hookscript", "lock")


def check_changes(state: State, guest: Guest, changes: Json) -> None:
    """Refuse what the caller may not set, or what names a storage that cannot take it."""
    for key, value in changes.items():
        if _needs_root(key, str(value)):
            raise ApiError(f"only root can set '{key}' config")
        privilege = _PRIVILEGES.get(generic_name(key), "VM.Config.Options")
        if DISK_KEY.fullmatch(key):
            privilege = "VM.Config.CDROM" if "media=cdrom" in str(value) else "VM.Config.Disk"
        # Tags are checked on the guest's own path, where a pool's rights do not reach.
        state.access.require_on_guest(guest.vmid, None if key == "tags" else guest.pool, privilege)
        if value is not None:
            _check_resources(state, guest, key, value)


def check_storage(state: State, node: str, storage: str, content: str) -> None:
    state.access.require(f"/storage/{storage}", "Datastore.AllocateSpace")
    state.storage_at(node, storage, content)


def check_bridge(state: State, node: str, nic: str) -> None:
    if bridge := properties(nic).get("bridge"):
        state.access.require(state.nodes[node].bridge_path(bridge), "SDN.Use")


def _check_resources(state: State, guest: Guest, key: str, value: str) -> None:
    if DISK_KEY.fullmatch(key):
        disk = parse_disk(value)
        if disk.owned and disk.storage:
            check_storage(state, guest.node, disk.storage, guest.content)
    elif NET_KEY.fullmatch(key):
        check_bridge(state, guest.node, value)
    elif key.startswith("hostpci"):
        state.access.require(f"/mapping/pci/{properties(value)['mapping']}", "Mapping.Use")


def _needs_root(key: str, value: str) -> bool:
    if key == "features":
        return bool(properties(value).keys() - {"nesting", ""})
    if key.startswith("hostpci"):
        return "mapping" not in properties(value)
    if DISK_KEY.fullmatch(key):
        return parse_disk(value).volid.startswith("/")
    return generic_name(key) in _ROOT_ONLY
