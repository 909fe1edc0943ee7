"""What lies on each storage, and the figures that Proxmox reports for it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from .model import Guest, Storage, Volume
from .volumes import GIB

Written = Counter[tuple[str, str | None]]
"""Bytes by storage and node. A shared storage's node is None."""


def volumes_of(guest: Guest, storages: Mapping[str, Storage]) -> Iterator[Volume]:
    """Yield each of a guest's volumes once, and their replicas."""
    for disk in {disk.volid: disk for disk in guest.disks.values()}.values():
        storage = storages.get(disk.storage or "")
        if storage is None or not disk.owned:
            continue
        size = guest.size_of(disk)
        written = size if storage.is_thick_for(guest) else int(size * guest.written)
        is_copied = storage.replicates(disk)
        copies = [node for node, job in guest.replication.items() if is_copied and job["last_sync"]]
        for node in {None} if storage.shared else {guest.node, *copies}:
            yield Volume(disk.volid, node, guest.content, size, written)


def written(storages: Mapping[str, Storage], guests: Collection[Guest]) -> Written:
    any_thick = any(each.type in ("lvm", "zfspool") for each in storages.values())
    volumes = [each for storage in storages.values() for each in storage.leftovers]
    for guest in (each for each in guests if any_thick or each.written):
        volumes += volumes_of(guest, storages)
    sums: Written = Counter()
    for volume in {(each.volid, each.node): each for each in volumes}.values():
        sums[volume.storage, volume.node] += volume.written
    return sums


def figures(
    storages: Mapping[str, Storage], sums: Written, storage: Storage, node: str
) -> tuple[int, int]:
    """Give total and used bytes."""

    def own(each: Storage) -> int:
        foreign = int(each.used_gb_on.get(node, each.used_gb) * GIB)
        return foreign + sums[each.name, None if each.shared else node]

    if storage.type in ("iscsi", "iscsidirect"):
        return 0, 0
    base = storages[storage.on or storage.name]
    size = int(base.size_gb_on.get(node, base.size_gb) * GIB)
    members = [each for each in storages.values() if (each.on or each.name) == base.name]
    raw_used = sum(own(each) * each.copies for each in members)
    free = max(0, size * base.copies - raw_used) // storage.copies
    # A dataset or a Ceph pool reports its own use. Anything else reports that of the whole.
    used = min(own(storage), size) if base.type in ("zfspool", "rbd") else size - free
    return used + free, used
