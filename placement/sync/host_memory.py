"""The memory that a node needs for itself, where the config does not say."""

from placement.proxmox import Node

SYSTEM_MB = 2048
ZFS_SHARE, ZFS_MOST_MB = 0.1, 16 * 1024
"""The limit of ZFS's cache that Proxmox's installer sets."""
OSD_MB = 4096


def needed_mb(node: Node, memory_mb: int, osds: int) -> int:
    has_zfs = any(storage.type == "zfspool" for storage in node.storages.values())
    cache = min(round(memory_mb * ZFS_SHARE), ZFS_MOST_MB) if has_zfs else 0
    return SYSTEM_MB + cache + osds * OSD_MB
