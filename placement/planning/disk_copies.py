"""Which storage can take a moving guest's local disks."""

from collections.abc import Iterator

from placement.model import places
from placement.model.guest import Guest
from placement.planning.demand import Demand
from placement.scheduler.model import Provider
from placement.scheduler.names import SHARES
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot

_FILE_STORAGES = ("dir", "nfs", "cifs", "glusterfs", "cephfs", "btrfs")


def restrictions(snapshot: Snapshot, demand: Demand, source: Provider) -> Iterator[Restriction]:
    """Limit the providers that may take over from this one."""
    own, guest = source.labels.get(places.STORAGE), demand.workload.guest
    wanted = demand.move.storage_for(own)
    if wanted is None:
        shared = places.select(snapshot, lambda provider: SHARES in provider.traits)
        yield Restriction("storage", "without local storage", shared, keep=False)
        return
    named = places.storages_named(snapshot, wanted)
    yield Restriction("storage", f"without the storage {wanted}", named)
    for uuid in sorted(named) if guest else ():
        if guest and (why := _why_not(guest, source, snapshot.providers[uuid])):
            reason = f"unable to take its disks onto {wanted}, since {why}"
            yield Restriction("storage", reason, frozenset([uuid]), keep=False)


def why_ids_stay(guest: Guest | None) -> str | None:
    """Say why Proxmox keeps the guest's disks under their storage ids."""
    if guest and guest.facts.ha_managed:
        return "HA moves them only to a storage of the same id"
    if guest and guest.facts.replicated_to:
        return "replication needs the same storage id on each node"
    return None


def _why_not(guest: Guest, source: Provider, target: Provider) -> str | None:
    if source.labels.get(places.STORAGE) == target.labels.get(places.STORAGE):
        return None
    if why := why_ids_stay(guest):
        return why
    if places.CONTENT_FOR[guest.kind] not in target.labels.get(places.CONTENT, ()):
        return f"it takes no disks of {'VMs' if guest.kind == 'qemu' else 'containers'}"
    copy = guest.facts.copies.get(source.labels.get(places.STORAGE, ""), "raw")
    old, new = (each.labels.get(places.STORAGE_TYPE) for each in (source, target))
    if copy == "live" or old == new:
        return None
    to_files = new in _FILE_STORAGES and "btrfs" not in (old, new)
    if "zfspool" in (old, new) or (copy != "raw" and not to_files):
        what = {"raw": "a disk", "qcow2": "a qcow2 disk", "snapshots": "a disk with snapshots"}
        return f"Proxmox cannot copy {what[copy]} from {old} to {new} unless a running VM uses it"
    return None
