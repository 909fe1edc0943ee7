"""What a guest needs of a node in order to start there."""

import re
from collections import Counter

from .configs import NET_KEY
from .cpus import MODELS, guest_visible
from .devices import definition, devices_in, number_on
from .errors import ApiError
from .model import Guest, Node
from .state import State
from .volumes import properties

_STATIC_MEMORY = 1024
_MODULES_PER_SIZE = 32
_HOST_FLAGS = ("aes", "pcid", "pdpe1gb", "md-clear", "ssbd", "ibpb")  # of those a config may add


class ProcessFailed(ApiError):
    """QEMU or LXC itself gave up. The task says only that, and the cause is in its log."""

    def __init__(self, guest: Guest, cause: str) -> None:
        vm, container = "start failed: QEMU exited with code 1", f"container '{guest.vmid}' failed"
        super().__init__(vm if guest.is_vm else f"startup for {container}")
        self.cause = cause


def cause_of(error: ApiError) -> str:
    return error.cause if isinstance(error, ProcessFailed) else error.message


def check_start(state: State, guest: Guest, node: Node, incoming: bool = False) -> None:
    """Raise what a start on `node` would. An `incoming` live migration reads no snippets."""
    if not incoming:
        _check_snippets(state, guest, node)
    _check_volumes(state, guest, node)
    if guest.is_vm:
        if guest.topology_cpus > node.cpus:
            raise ApiError(f"MAX {node.cpus} vcpus allowed per VM on this node")
        _check_memory(guest)
        _check_mappings(state, guest, node)
        _check_cpu(guest, node)
    for key in guest.config:
        if re.fullmatch(r"dev\d+", key):
            path = properties(guest.config[key], "path")["path"]
            if path not in node.devices:
                raise ApiError(f"Device {path} does not exist")
        elif NET_KEY.fullmatch(key):
            _check_bridge(state, guest, node, properties(guest.config[key]).get("bridge"))


def survives_on(guest: Guest, node: Node) -> bool:
    """Say if a running VM finds on `node` all of the CPU that it was started with."""
    if _cpu_model(guest) not in ("host", "max"):
        return True
    seen = guest.process
    lacking = guest_visible(seen.cpu_flags) - guest_visible(node.cpu_flags)
    return seen.cpu_vendor == node.real_vendor and not lacking


def _cpu_model(guest: Guest) -> str:
    return properties(guest.config.get("cpu", ""), "cputype").get("cputype", "kvm64")


def _check_cpu(guest: Guest, node: Node) -> None:
    model = _cpu_model(guest)
    vendor, flags = MODELS.get(model) or MODELS.get(
        re.sub(r"-(IBRS|IBPB|v\d)$", "", model), (None, "")
    )
    changes = properties(guest.config.get("cpu", "")).get("flags", "").split(";")
    added = {flag.replace("-", "_") for flag in _HOST_FLAGS if f"+{flag}" in changes}
    needed = {flag for flag in flags.split() if f"-{flag}" not in changes} | added
    lacking = sorted(needed - set(node.cpu_flags.split()))
    if vendor and vendor != node.real_vendor:
        lacking.append(vendor)
    if lacking and model not in ("host", "max"):
        raise ProcessFailed(
            guest, f"kvm: Host doesn't support requested features: {', '.join(lacking)}"
        )


def _check_bridge(state: State, guest: Guest, node: Node, bridge: str | None) -> None:
    if bridge in (None, *node.bridges, *node.vnets):
        return
    if any(bridge in other.vnets for other in state.nodes.values()):
        raise ProcessFailed(guest, f"vnet {bridge} is not allowed on this node")
    raise ProcessFailed(guest, f"bridge '{bridge}' does not exist")


def _check_snippets(state: State, guest: Guest, node: Node) -> None:
    if (script := guest.config.get("hookscript")) and not _has_file(state, node, script):
        raise ApiError(
            f"hookscript error for {guest.vmid} on pre-start: script '{script}' does not exist"
        )
    for volid in properties(guest.config.get("cicustom", "")).values():
        if not _has_file(state, node, volid):
            raise ApiError(f"volume '{volid}' does not exist")


def _has_file(state: State, node: Node, volid: str) -> bool:
    return volid in state.storage_at(node.name, volid.partition(":")[0]).files_on(node.name)


def _check_volumes(state: State, guest: Guest, node: Node) -> None:
    for key, disk in guest.disks.items():
        if disk.storage and not key.startswith("unused"):
            storage = state.storage_at(node.name, disk.storage)
            if not (disk.owned or storage.shared or _has_file(state, node, disk.volid)):
                raise ApiError(f"volume '{disk.volid}' does not exist")


def _check_mappings(state: State, guest: Guest, node: Node) -> None:
    mapped = [device for device in devices_in(guest.config) if device.mapping]
    taken = Counter(
        (device.kind, device.mapping)
        for other in (state.guests.values() if mapped else ())
        if other.running and other.vmid != guest.vmid and node.name in (other.node, other.bound_for)
        for device in devices_in(other.config)
    )
    for device in mapped:
        there = number_on(state, device, node.name)
        if not there:
            kind = "Directory" if device.kind == "dir" else f"{device.kind.upper()} device"
            raise ApiError(f"{kind} mapping not found for '{device.mapping}'")
        taken[device.kind, device.mapping] += 1
        exclusive = device.kind == "pci" and not definition(state, device).get("mdev")
        if exclusive and taken[device.kind, device.mapping] > there:
            raise ApiError(f"could not find a free device for '{device.key}'")


def _check_memory(guest: Guest) -> None:
    config, memory = guest.config, guest.memory_mb
    cells = [properties(config[key]) for key in config if re.fullmatch(r"numa\d+", key)]
    numa = int(config.get("numa", 0))
    if "memory" in str(config.get("hotplug", "")).split(","):
        if not numa:
            raise ApiError("NUMA needs to be enabled for memory hotplug")
        if cells:
            raise ApiError("Memory hotplug does not work in combination with custom numa topology")
        _check_modules(memory)
    elif numa and cells and sum(int(cell.get("memory", 0)) for cell in cells) != memory:
        raise ApiError("total memory for NUMA nodes must be equal to vm static memory")


def _check_modules(memory: int) -> None:
    if memory < _STATIC_MEMORY:
        raise ApiError(f"minimum memory must be {_STATIC_MEMORY}MB")
    rest, module = memory - _STATIC_MEMORY, 512
    while rest > module * _MODULES_PER_SIZE:
        rest, module = rest - module * _MODULES_PER_SIZE, module * 2
    if rest % module:
        raise ApiError(f"memory size ({memory}) must be aligned to {module} for hotplugging")
