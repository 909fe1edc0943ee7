"""Remembers which guests the ledger agreed on, so that a quiet round need not judge them again."""

from placement import proxmox
from placement.claims.linking import tagged_consumers
from placement.sync.entries import Entries
from placement.sync.observation import SyncContext, real_config


class UnchangedCache:
    """Only for sync's own guests at rest, whose verdict depends on no clock and on nobody else."""

    def __init__(self) -> None:
        self._surroundings: object = None
        self._before: dict[int, object] = {}
        self._now: dict[int, object] = {}

    def begin_round(self, context: SyncContext) -> None:
        view = context.view
        shared = {
            (name, storage.name, storage.shared, storage.type, storage.content, storage.definition)
            for name, node in view.nodes.items()
            for storage in node.storages.values()
        }
        # An index is the same object for as long as nothing but usage changes.
        providers = context.provider_map.snapshot.index, context.provider_map.places()
        exempt = view.without_failback, view.without_auto_rebalance
        ha = view.ha_rules, exempt, view.networks.keys(), view.watched_since
        surroundings = context.settings, ha, view.pci_mappings, shared, providers
        self._before = self._now if surroundings == self._surroundings else {}
        self._surroundings, self._now = surroundings, {}

    def still_holds(self, entries: Entries, seen: proxmox.Guest) -> bool:
        vmid, grounds = seen.ref.vmid, _grounds(entries, seen)
        if grounds is None or grounds != self._before.get(vmid):
            return False
        self._now[vmid] = grounds
        return True

    def reached(self, entries: Entries, seen: proxmox.Guest) -> None:
        self._now[seen.ref.vmid] = _grounds(entries, seen)


def _grounds(entries: Entries, seen: proxmox.Guest) -> object:
    """All that the verdict rests on; None if that is more than can be listed."""
    row, vmid = seen.row, seen.ref.vmid
    guest = entries.guests.get(vmid)
    if guest is None or real_config(seen) is None or seen.migrating_to or vmid in entries.claims:
        return None
    if guest.consumer_uuid != guest.own_consumer or guest.tracking.link:
        return None
    if entries.move_of(vmid) or any(tagged_consumers(row.tags)):
        return None
    held = map(entries.consumers.get, guest.sync_consumers)
    listed = row.ref, row.lock, row.tags, row.pool, row.ha_state, row.status
    return (
        guest,
        *held,
        listed,
        seen.config,
        seen.volumes,
        seen.replicas,
        seen.reported,
        seen.leased,
        seen.cloned_on,
        seen.last_restart,
        seen.start_failure,
    )
