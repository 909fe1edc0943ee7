"""One guest of a view, as a row of the ledger: what it is, and what it takes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from placement import proxmox
from placement.config.cluster import ClusterSettings
from placement.lazy import cached_property
from placement.model import usage
from placement.model.guest import Guest, GuestFacts, HaRule, Tracking, own_consumer
from placement.proxmox import ClusterView, Disk, GuestConfig
from placement.scheduler.model import Allocations
from placement.scheduler.names import (
    DISK_GB,
    MEMORY_MB,
    NUMA_MEMORY_MB,
    NUMA_VCPU,
    VCPU,
    custom_name,
)
from placement.sync import guest_facts
from placement.sync.provider_map import ProviderMap
from placement.units import GIB, MIB

MOST = 2**31 - 1
"""Of one class. Proxmox stores any size that is typed, and the sums must fit the database."""
_TINY_KINDS, _TINY_BYTES = ("cloudinit", "efi", "tpm"), 16 * MIB
"""These must not round a guest's disks up by a whole GiB."""


@dataclass(frozen=True)
class SyncContext:
    """What every guest of a round is judged by."""

    settings: ClusterSettings
    view: ClusterView
    provider_map: ProviderMap
    restored: bool
    """The ledger is a backup's, so a guest that is new to it may be old."""
    seen_until: float
    """When the last healthy round before this one began."""

    @property
    def now(self) -> float:
        return self.view.started_at

    @cached_property
    def ha_rules(self) -> dict[int, list[HaRule]]:
        return guest_facts.ha_rules_by_vmid(self.view)


def real_config(seen: proxmox.Guest) -> GuestConfig | None:
    return seen.config if seen.config and not seen.config.placeholder else None


def observed(context: SyncContext, seen: proxmox.Guest, before: Guest | None) -> Guest:
    """Make a guest's row from a view. Whatever could not be read stays as it was."""
    config, ref, cluster = real_config(seen), seen.ref, context.settings.name
    facts = guest_facts.updated(
        before.facts if before else GuestFacts(),
        context.view,
        seen,
        context.ha_rules.get(ref.vmid, ()),
        context.seen_until,
    )
    if facts.replicated_to or facts.replicas:
        facts = replace(facts, replicas=_replicas(context.provider_map, seen, facts))
    template = config.template if config else before.template if before else seen.template
    tracking = before.tracking if before else Tracking()
    if tracking.downtime == "over" and facts.running:
        tracking = replace(tracking, downtime=None)
    stopped = facts.running is False and not tracking.downtime
    stopped_since = before.stopped_since if before else None
    if not stopped or template or (seen.config and seen.config.placeholder):
        stopped_since = None
    elif stopped_since is None:  # Never earlier, though it lies ahead: this clock may be wrong.
        stopped_since = context.now
    idle = template or (stopped and not context.settings.count_stopped_guests)
    return Guest(
        cluster=cluster,
        vmid=ref.vmid,
        kind=ref.kind,
        name=config.name if config else before.name if before else None,
        node=ref.node,
        template=template,
        consumer_uuid=before.consumer_uuid if before else own_consumer(cluster, ref.vmid),
        charge=_usage(context, seen, before.charge if before else None, idle),
        facts=facts,
        tracking=tracking,
        stopped_since=stopped_since,
        revision=before.revision if before else 0,
    )


def _usage(
    context: SyncContext, seen: proxmox.Guest, last: Allocations | None, idle: bool
) -> Allocations | None:
    provider_map, node, row = context.provider_map, seen.ref.node, seen.row
    if config := real_config(seen):
        disks = _disks(provider_map, node, seen.volumes, last or {})
        taken = usage.total([*([] if idle else _compute(context, node, config)), *disks])
        return {uuid: {c: min(n, MOST) for c, n in held.items()} for uuid, held in taken.items()}
    if last is not None:
        return provider_map.carried(last, node)
    if seen.config or idle or not row.memory_mb or node not in provider_map.roots:
        return None
    # Its config has never been read. The listed sizes may be wrong, but are nearer than nothing.
    return {provider_map.roots[node]: {VCPU: math.ceil(row.cpus or 1), MEMORY_MB: row.memory_mb}}


def _compute(context: SyncContext, node: str, config: GuestConfig) -> Iterator[Allocations]:
    if node not in context.provider_map.roots:
        return
    root = context.provider_map.snapshot.providers[context.provider_map.roots[node]]
    cpus = math.ceil(config.cpus or context.settings.unlimited_container_cpus)
    devices = Counter(custom_name("PCI", name) for name in config.pci_mappings)
    taken = {VCPU: cpus, MEMORY_MB: config.memory_mb, **devices}
    yield {root.uuid: {name: n for name, n in taken.items() if name in root.inventories}}
    for pin in config.numa_pins:
        memory = pin.memory_mb or config.memory_mb / len(config.numa_pins)
        for number in pin.host_nodes:
            if cell := context.provider_map.cell(node, number):
                whole = {NUMA_VCPU: pin.cpus, NUMA_MEMORY_MB: memory}
                yield {cell: {c: math.ceil(n / len(pin.host_nodes)) for c, n in whole.items()}}


def _replicas(provider_map: ProviderMap, seen: proxmox.Guest, facts: GuestFacts) -> Allocations:
    """Work out what the guest's replicas take.

    Each target of a job holds a whole copy of the local volumes, on the same storage id.
    """
    last, targets = facts.replicas, set(facts.replicated_to)
    targets.discard(seen.ref.node)
    if not (targets and real_config(seen)):
        return {uuid: last[uuid] for uuid in last if provider_map.nodes_of({uuid: {}}) & targets}
    copied = [disk for disk in seen.volumes if disk.replicated and disk.kind != "cloudinit"]
    return provider_map.local(
        usage.total(e for n in targets for e in _disks(provider_map, n, copied, last))
    )


def _disks(
    provider_map: ProviderMap, node: str, volumes: Iterable[Disk], last: Allocations
) -> Iterator[Allocations]:
    sizes: dict[str, list[int | None]] = {}
    for disk in volumes:
        if provider := provider_map.disk(node, disk.storage or ""):
            is_tiny = disk.kind in _TINY_KINDS and (disk.size_bytes or 0) <= _TINY_BYTES
            sizes.setdefault(provider, []).append(0 if is_tiny else disk.size_bytes)
    for provider, each in sizes.items():
        # Never 0, so that a move still looks for the storage.
        least = max(1, last.get(provider, {}).get(DISK_GB, 0) if None in each else 0)
        size = math.ceil(sum(filter(None, each)) / GIB)
        yield {provider: {DISK_GB: min(max(least, size), MOST)}}
