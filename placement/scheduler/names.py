"""Traits, resource classes and labels that mean something to the service itself."""

import re

VCPU = "VCPU"
MEMORY_MB = "MEMORY_MB"
DISK_GB = "DISK_GB"
NUMA_VCPU = "CUSTOM_NUMA_VCPU"
NUMA_MEMORY_MB = "CUSTOM_NUMA_MEMORY_MB"
CELL_CLASSES = {VCPU: NUMA_VCPU, MEMORY_MB: NUMA_MEMORY_MB}
"""What a pinned guest draws from its NUMA cell, for what it draws from its node."""

SHARES = "MISC_SHARES_VIA_AGGREGATE"
DISABLED = "COMPUTE_STATUS_DISABLED"
POOL_PREFIX = "CUSTOM_POOL_"
PCI_PREFIX = "CUSTOM_PCI_"
SET_ASIDE = "CUSTOM_SET_ASIDE"
"""On a node that only reservations, and the guests that backfill them, may use."""
CORDONED = "CUSTOM_CORDONED"
"""On a node that is to take no new guests. Sync keeps it disabled meanwhile."""

DISABLED_BECAUSE = "disabled_because"
"""A provider's label that completes "2 nodes ...", such as "in maintenance"."""


def is_device(resource_class: str) -> bool:
    standard = "PCI_DEVICE", "PGPU", "VGPU", "FPGA"
    return resource_class.startswith(PCI_PREFIX) or resource_class in standard


def custom_name(kind: str, name: str) -> str:
    """Return the trait or class for a Proxmox name: `STORAGE`, `local-lvm` is
    CUSTOM_STORAGE_LOCAL_LVM.
    """
    return f"CUSTOM_{kind}_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
