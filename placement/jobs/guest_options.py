"""A claim and its `create`, as the parameters that Proxmox is sent. Pure."""

import math
import re
from itertools import count
from typing import Any

from placement.jobs.engine import JobFailed
from placement.model.claim import CELL_KEY, Claim, Part, disks_of, numa_option
from placement.model.guest_spec import DNS_NAME, NICS, GuestSpec, join_properties, split_properties
from placement.proxmox import GuestConfig
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.units import GIB

DEFAULT_BRIDGE = "vmbr0"


def description(claim: Claim, spec: GuestSpec) -> str:
    return f"{spec.options.get('description', '')}\n\n{claim.marker}".strip()


def for_new_container(claim: Claim, spec: GuestSpec) -> dict[str, Any]:
    return {
        **_name(claim, spec),
        **spec.options,
        **_size(claim),
        **_networks(claim, spec, {}),
        **added_disks(claim, spec, set()),
        "rootfs": _new_volume(claim.parts[DISK_GB]),
        "description": description(claim, spec),
        "unprivileged": True,
    }


def for_clone(claim: Claim, spec: GuestSpec, config: GuestConfig) -> dict[str, Any]:
    """What a clone, which has its template's settings, must be changed in."""
    options = {k: v for k, v in spec.options.items() if k not in ("pool", "description")}
    options = (
        _name(claim, spec) | options | _size(claim) | _networks(claim, spec, dict(config.networks))
    )
    if spec.type == "qemu":
        # A template's count of plugged CPUs, or its balloon's floor, may exceed the new size.
        options |= {"sockets": 1, "delete": "vcpus,balloon"}
        if (cell := claim.parts.get(CELL_KEY)) and cell["cell"] is not None:
            options |= {"numa": True, "numa0": numa_option(cell)}
    return options


def added_disks(claim: Claim, spec: GuestSpec, taken: set[str]) -> dict[str, str]:
    """The claim's `disks`, in the first slots that are free."""
    family = "scsi" if spec.type == "qemu" else "mp"
    slots = (f"{family}{number}" for number in count() if f"{family}{number}" not in taken)
    return {
        next(slots): _new_volume(part) + (f",mp=/mnt/disk{index}" if family == "mp" else "")
        for index, part in enumerate(disks_of(claim.parts))
    }


def boot_disk_growth(claim: Claim, template: GuestConfig) -> tuple[str, int] | None:
    """The disk to grow, and to how many GiB, so that the clone's disks come to `DISK_GB`."""
    sizes = {
        disk.key: math.ceil((disk.size_bytes or 0) / GIB)
        for disk in template.disks
        if disk.kind == "disk"
    }
    claimed = claim.parts[DISK_GB]["resources"][DISK_GB]
    spare = claimed - sum(sizes.values())
    if spare < 0:
        raise JobFailed(
            f"The template's disks take {sum(sizes.values()):,} GiB, and cannot shrink to the "
            f"{claimed:,} DISK_GB that were claimed."
        )
    boot = template.boot_disk
    return (boot, sizes[boot] + spare) if boot and spare else None


def _name(claim: Claim, spec: GuestSpec) -> dict[str, Any]:
    key = "name" if spec.type == "qemu" else "hostname"
    return {key: claim.name} if re.fullmatch(DNS_NAME, claim.name) else {}


def _size(claim: Claim) -> dict[str, Any]:
    resources = claim.asked.resources
    return {"cores": resources[VCPU], "memory": resources[MEMORY_MB]}


def _new_volume(part: Part) -> str:
    return f"{part['storage']}:{part['resources'][DISK_GB]}"


def _networks(claim: Claim, spec: GuestSpec, present: dict[str, str]) -> dict[str, str]:
    """Each NIC as the template has it, under what `create` says, under the claim's address."""
    keys = [f"{family}{number}" for family in ("net", "ipconfig") for number in NICS]
    wanted = {k: split_properties(spec.options[k]) for k in keys if k in spec.options}
    if claim.ip:
        six = "6" if ":" in claim.ip else ""
        address = {f"ip{six}": claim.details["ip_cidr"], f"gw{six}": claim.details["gateway"]}
        key = "net0" if spec.type == "lxc" else "ipconfig0"
        wanted[key] = wanted.get(key, {}) | {name: text for name, text in address.items() if text}
        if "net0" not in present:
            wanted.setdefault("net0", {})
    merged = {}
    for key, changes in wanted.items():
        before = split_properties(present[key]) if key in present else _new_nic(spec, key)
        if "model" in changes:  # Proxmox writes a VM's as `virtio=<MAC address>`.
            before = {name: text for name, text in before.items() if text.count(":") != 5}
        merged[key] = join_properties(before | changes)
    return merged


def _new_nic(spec: GuestSpec, key: str) -> dict[str, str]:
    if not key.startswith("net"):
        return {}
    lead = {"name": f"eth{key[3:]}"} if spec.type == "lxc" else {"model": "virtio"}
    return lead | {"bridge": DEFAULT_BRIDGE}
