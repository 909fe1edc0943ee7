"""The host's devices that a VM's config names, directly or through the cluster's mappings."""

import re
from dataclasses import dataclass

from .state import State
from .volumes import Json, properties

_DEVICE_KEY = re.compile(r"(hostpci|usb|virtiofs|serial|parallel)\d+|ivshmem")


@dataclass(frozen=True)
class Device:
    key: str
    kind: str  # `pci`, `usb` or `dir` where it can be mapped
    mapping: str | None = None


def devices_in(config: Json) -> list[Device]:
    found = []
    for key in filter(_DEVICE_KEY.fullmatch, config):
        family, options = key.rstrip("0123456789"), properties(config[key], "host")
        if family == "virtiofs":
            found.append(Device(key, "dir", options.get("dirid") or options.get("host")))
        elif options.get("host") not in ("socket", "spice"):
            found.append(Device(key, family.removeprefix("host"), options.get("mapping")))
    return found


def definition(state: State, device: Device) -> Json:
    return state.mappings.get(device.kind, {}).get(device.mapping or "", {})


def number_on(state: State, device: Device, node: str) -> int:
    """Count the entries that a device's mapping has for a node."""
    entries = definition(state, device).get("map", [])
    return sum(properties(entry)["node"] == node for entry in entries)


def missing_on(state: State, config: Json, node: str) -> list[str]:
    """List the keys of the mapped devices that a node has no entry for."""
    return [d.key for d in devices_in(config) if d.mapping and not number_on(state, d, node)]


def unmovable(config: Json, running: bool) -> list[str]:
    """List what Proxmox calls the VM's local devices."""
    devices = devices_in(config)
    names = [device.key for device in devices if not device.mapping]
    if running:
        names += [key for key in ("amd-sev", "intel-tdx") if key in config]
        names += ["virtiofs"] if any(device.kind == "dir" for device in devices) else []
    return names
