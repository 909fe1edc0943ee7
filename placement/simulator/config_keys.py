"""The config keys that each kind of guest takes, and who may set them."""

import re
from collections.abc import Iterator

from .configs import NET_KEY, split_tags
from .devices import devices_in
from .errors import ApiError, Forbidden
from .model import Guest
from .nics import container_nic, vm_nic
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
        "net[n]": vm_nic,
        "bios": one_of("seabios", "ovmf"),
        "sshkeys": matching(r"[-%\w.!~*'()]*", "urlencoded string"),
        **each(integer(1), "sockets vcpus"),
        **each(count, "balloon shares"),
        **each(flag, "acpi autostart ciupgrade freeze kvm localtime numa reboot tablet"),
        **each(text, "ide[n] sata[n] scsi[n] virtio[n] efidisk0 tpmstate0 scsihw boot bootdisk"),
        **each(text, "cicustom cipassword citype ciuser ipconfig[n] numa[n] hugepages"),
        **each(text, "affinity agent args audio0 cpu hostpci[n] hotplug keyboard machine rng0"),
        **each(text, "serial[n] smbios1 usb[n] vga vmgenid watchdog"),
        **each(text, "amd-sev intel-tdx ivshmem parallel[n] virtiofs[n]"),
    },
    "lxc": {
        **_COMMON,
        "hostname": dns_name,
        "memory": integer(16),
        "net[n]": container_nic,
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
        "Disk": "boot bootdisk virtiofs[n]",
        "Network": "net[n] hostname nameserver searchdomain",
        "HWType": "acpi audio[n] hostpci[n] hotplug kvm machine scsihw serial[n] tablet vga"
        " rng[n] usb[n]",
        "Cloudinit": "cicustom cipassword citype ciupgrade ciuser ipconfig[n] sshkeys",
    }.items()
    for key in keys.split()
}
_ROOT_ONLY = ("affinity", "args", "dev[n]", "hookscript", "lock")


def check_changes(state: State, guest: Guest, changes: Json) -> None:
    """Refuse what the caller may not set, or what names a storage that cannot take it."""
    for key, value in changes.items():
        if key == "features":
            _check_features(state, guest, value, changes)
            continue
        if _needs_root(key, str(guest.config.get(key, "") if value is None else value)):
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
    check_host_access(state, {key: value})


def check_host_access(state: State, config: Json) -> None:
    """Refuse a VM's use of the host's hardware that the caller may not give it."""
    for device in devices_in(config):
        if device.kind in ("pci", "usb") and not device.mapping:
            raise ApiError(f"only root can set '{device.key}' config for non-mapped devices")
    for mapping in _mappings(state, config):
        state.access.require(f"/mapping/{mapping}", "Mapping.Use")
    for key in filter(DISK_KEY.fullmatch, config):
        if parse_disk(config[key]).volid == "cdrom":
            state.access.require("/", "Sys.Console")


def _mappings(state: State, config: Json) -> Iterator[str]:
    yield from (f"{each.kind}/{each.mapping}" for each in devices_in(config) if each.mapping)
    if properties(config.get("rng0", ""), "source").get("source") == "/dev/hwrng":
        yield "hwrng"
    model = properties(config.get("cpu", ""), "cputype").get("cputype", "")
    if model.startswith("custom-") and state.version >= 9:
        yield f"cpu/{model.removeprefix('custom-')}"


def _check_features(state: State, guest: Guest, value: str | None, changes: Json) -> None:
    """Let only `nesting` change, and only on an unprivileged container."""
    default = not guest.config and state.version >= 9  # that of a container being created
    if not (guest.config | changes).get("unprivileged", default):
        raise Forbidden(
            "changing feature flags for privileged container is only allowed for root@pam"
        )
    old, new = properties(guest.config.get("features", "")), properties(value or "")
    if {key for key, _ in old.items() ^ new.items()} - {"nesting"}:
        raise Forbidden("changing feature flags (except nesting) is only allowed for root@pam")
    state.access.require_on_guest(guest.vmid, guest.pool, "VM.Allocate")


def _needs_root(key: str, value: str) -> bool:
    if DISK_KEY.fullmatch(key):
        return parse_disk(value).volid.startswith("/")
    return generic_name(key) in _ROOT_ONLY or any(not d.mapping for d in devices_in({key: value}))
