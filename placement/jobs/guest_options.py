"""A claim and its `create`, as the parameters that Proxmox is sent. Pure."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import Any

from placement.jobs import guest_memory
from placement.jobs.engine import JobFailed
from placement.model.claim import CELL_KEY, Claim, Part, disks_of, numa_option
from placement.model.guest_spec import (
    DEFAULT_BRIDGE,
    DNS_NAME,
    NICS,
    GuestSpec,
    join_properties,
    split_properties,
)
from placement.proxmox import GuestConfig, cloning
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.units import GIB


def description(claim: Claim, spec: GuestSpec) -> str:
    return f"{spec.options.get('description', '')}\n\n{claim.marker}".strip()


def for_new_container(claim: Claim, spec: GuestSpec) -> dict[str, Any]:
    return {
        **_name(claim, spec),
        **spec.options,
        "features": f"nesting={spec.properties('features').get('nesting', 1)}",
        **_size(claim),
        **_networks(claim, spec, {}),
        **added_disks(claim, spec, set()),
        "rootfs": _new_volume(claim.parts[DISK_GB]),
        "description": description(claim, spec),
        "unprivileged": True,
    }


def for_clone(claim: Claim, spec: GuestSpec, config: GuestConfig) -> dict[str, Any]:
    """What a clone, which has its template's settings, must be changed in."""
    options = {
        k: v for k, v in spec.options.items() if k not in ("pool", "description", "features")
    }
    options = (
        _name(claim, spec) | options | _size(claim) | _networks(claim, spec, dict(config.networks))
    )
    if spec.type == "lxc":
        return options | _features(spec, config)
    cell = claim.parts.get(CELL_KEY)
    numa0 = numa_option(cell) if cell and cell["cell"] is not None else None
    # A template's count of plugged CPUs may exceed the new size.
    options |= {"sockets": 1, "vcpus": None} | guest_memory.changes(
        config, options["memory"], numa0
    )
    deleted = [key for key, value in options.items() if value is None]
    return {key: options[key] for key in options if key not in deleted} | {
        "delete": ",".join(deleted)
    }


def added_devices(mappings: Iterable[str], config: GuestConfig) -> dict[str, str]:
    """Attach those of the claimed devices that the VM does not have yet."""
    slots = (f"hostpci{number}" for number in count() if f"hostpci{number}" not in config.pci_keys)
    lacking = Counter(mappings) - Counter(config.pci_mappings)
    return {next(slots): f"mapping={name}" for name in lacking.elements()}


def added_disks(claim: Claim, spec: GuestSpec, taken: set[str]) -> dict[str, str]:
    """The claim's `disks`, in the first slots that are free."""
    family = "scsi" if spec.type == "qemu" else "mp"
    slots = (f"{family}{number}" for number in count() if f"{family}{number}" not in taken)
    # Unlike a VM's disks, mount points are left out of backups by default.
    return {
        next(slots): _new_volume(part)
        + (f",mp=/mnt/disk{index},backup=1" if family == "mp" else "")
        for index, part in enumerate(disks_of(claim.parts))
    }


def boot_disk_growth(claim: Claim, template: GuestConfig) -> tuple[str, int] | None:
    """The disk to grow, and to how many GiB, so that the clone's disks come to `DISK_GB`."""
    claimed, taken = claim.parts[DISK_GB]["resources"][DISK_GB], cloning.disks_gb(template)
    if claimed < taken:
        raise JobFailed(
            f"The template's disks take {taken:,} GiB, and cannot shrink to the "
            f"{claimed:,} GiB that were claimed."
        )
    boot = next((disk for disk in template.disks if disk.key == template.boot_disk), None)
    size = claimed - cloning.disks_gb(template, but=template.boot_disk)
    return (boot.key, size) if boot and size * GIB > (boot.size_bytes or 0) else None


def _features(spec: GuestSpec, config: GuestConfig) -> dict[str, str]:
    """Set a cloned container's `nesting`. A token must repeat all else exactly as it is."""
    inherited = split_properties(config.features)
    nesting = spec.properties("features").get("nesting", inherited.get("nesting", "1"))
    if config.privileged or nesting == inherited.get("nesting", "0"):
        return {}
    return {"features": join_properties(inherited | {"nesting": nesting})}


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
        of_pool = {"bridge": claim.details.get("bridge"), "tag": claim.details.get("vlan")}
        network = {name: str(value) for name, value in of_pool.items() if value}
        if network or "net0" not in present:
            wanted["net0"] = wanted.get("net0", {}) | network
    merged = {}
    for key, changes in wanted.items():
        before = split_properties(present[key]) if key in present else _new_nic(spec, key)
        if "model" in changes:  # Proxmox writes a VM's as `virtio=<MAC address>`.
            before = {name: text for name, text in before.items() if text.count(":") != 5}
        if key == "net0" and claim.details.get("bridge"):  # The pool names the whole network.
            before.pop("tag", None)
        merged[key] = join_properties(before | changes)
    return merged


def _new_nic(spec: GuestSpec, key: str) -> dict[str, str]:
    if not key.startswith("net"):
        return {}
    lead = {"name": f"eth{key[3:]}"} if spec.type == "lxc" else {"model": "virtio"}
    return lead | {"bridge": DEFAULT_BRIDGE}
