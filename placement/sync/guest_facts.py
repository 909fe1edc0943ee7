"""A guest's facts, from a view. Whatever could not be read stays as it was."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from placement import proxmox
from placement.model.claim import MARKER_PREFIX
from placement.model.cpus import DEFAULT_MODEL
from placement.model.guest import Cloning, GuestFacts, HaRule
from placement.properties import parse_properties
from placement.proxmox import ClusterView, GuestConfig, cloning
from placement.proxmox.mobility import Mobility

_MARKER = re.compile(rf"{MARKER_PREFIX}[0-9a-f]{{32}}")


def updated(
    before: GuestFacts,
    view: ClusterView,
    seen: proxmox.Guest,
    ha_rules: Sequence[HaRule],
    seen_until: float,
) -> GuestFacts:
    row = seen.row
    facts: dict[str, Any] = {
        "lock": row.lock,
        "ha_managed": row.ha_managed,
        "migrating_to": seen.migrating_to,
        "tags": tuple(row.tags),
        "pool": row.pool,
    }
    if row.running is not None:
        facts["running"] = row.running
    if row.running or seen.start_failure:
        facts["start_failure"] = seen.start_failure
    if row.ref.kind == "qemu" and row.running is not None:
        facts["started_on"] = _started_on(before, view, seen, seen_until) if row.running else None
        facts["last_restart"] = seen.last_restart or before.last_restart
    for key, addresses in (("reported", seen.reported), ("leased", seen.leased)):
        if addresses is not None:
            facts[key] = tuple(sorted(map(str, addresses)))
    if seen.replicas is not None:
        facts["replicated_to"] = tuple(each.node for each in seen.replicas)
    if view.ha_rules is not None:
        facts["ha_rules"] = () if row.ha_state == "ignored" else tuple(ha_rules)
        facts["ha_failback"] = row.ref.vmid not in view.without_failback
        facts["ha_auto_rebalance"] = row.ref.vmid not in view.without_auto_rebalance
    if seen.config and not seen.config.placeholder:
        facts |= _of_config(seen, seen.config) | _of_mobility(Mobility(view, seen, seen.config))
        facts["cloning"] = _cloning(view, seen, seen.config) if seen.config.template else None
    return replace(before, **facts)


def ha_rules_by_vmid(view: ClusterView) -> dict[int, list[HaRule]]:
    by_vmid: dict[int, list[HaRule]] = {}
    for rule in view.ha_rules or ():
        # A rule goes on naming a node that has left the cluster.
        nodes = sorted(name for name in rule.nodes if name in view.networks)
        seen: HaRule = {"name": rule.name, "kind": rule.kind, "nodes": nodes, "vmids": []}
        if ranks := {name: rule.nodes[name] for name in nodes if rule.nodes[name]}:
            seen["priorities"] = ranks
        if not rule.strict:
            seen["loose"] = True
        if rule.avoid:
            seen["avoid"] = True
        for vmid in rule.vmids:
            others = [] if rule.kind == "nodes" else sorted(rule.vmids - {vmid})
            by_vmid.setdefault(vmid, []).append({**seen, "vmids": others})
    return by_vmid


def _started_on(
    before: GuestFacts, view: ClusterView, seen: proxmox.Guest, seen_until: float
) -> str:
    """Name the node on which a running VM began. In doubt it is the present one, which is safe."""
    began_unseen = seen_until < view.started_at - seen.row.uptime <= view.watched_since
    has_restarted = seen.last_restart not in (None, before.last_restart)
    return (None if has_restarted or began_unseen else before.started_on) or seen.ref.node


def _of_config(seen: proxmox.Guest, config: GuestConfig) -> dict[str, Any]:
    named_for = {vmid for disk in config.disks for vmid in disk.named_for}
    models = (model or DEFAULT_MODEL for model in (config.cpu_model, config.next_cpu_model))
    return {
        "protected": config.protected,
        "needs_digest": config.needs_digest,
        "addresses": tuple(sorted({str(address.ip) for address in config.addresses})),
        "bridges": tuple(sorted(config.bridges)),
        "storages": tuple(sorted({disk.storage for disk in config.disks if disk.storage})),
        "other_vmids": tuple(sorted(named_for - {seen.ref.vmid})),
        "markers": tuple(_MARKER.findall(config.description)),
        "cpu_models": tuple(dict.fromkeys(models)) if seen.ref.kind == "qemu" else (),
        "cpu_flags": tuple(sorted(filter(None, {*config.cpu_flags, config.encryption}))),
        "threads": config.threads,
        "ha_cpus": None if seen.ref.kind == "qemu" else config.cpu_limit or config.cpus or 0,
        "mappings": tuple(sorted(config.mappings - {"hwrng"})),
    }


def _of_mobility(mobility: Mobility) -> dict[str, Any]:
    return {
        "blockers": tuple(mobility.blockers()),
        "ties": tuple(mobility.ties()),
        "restart_nodes": mobility.restart_nodes(),
        "copies": mobility.copies(),
        "shared_storages": tuple(sorted(mobility.shared_storages())),
        "files": tuple(sorted(mobility.local_files())),
    }


def _cloning(view: ClusterView, seen: proxmox.Guest, config: GuestConfig) -> Cloning:
    node = view.nodes.get(seen.ref.node)
    volumes, disks = cloning.cloned(config), config.disks
    shared_files = config.files - Mobility(view, seen, config).local_files()
    nics = {key: text for key, text in config.networks if key.startswith("net")}
    return Cloning(
        obstacles=list(cloning.obstacles(config)),
        link_obstacles=list(
            cloning.link_obstacles(seen.ref.kind, config, node.storages if node else {})
        ),
        host_ties=list(config.host_ties),
        disks_gb=cloning.disks_gb(config),
        scsi_disks=sum(disk.key.startswith("scsi") for disk in disks),
        boot_storage=next((disk.storage for disk in volumes if disk.key == config.boot_disk), None),
        storages=sorted({disk.storage for disk in volumes if disk.storage}),
        iso_storages=sorted({d.storage for d in disks if d.kind == "cdrom" and d.storage}),
        file_storages=sorted({volume.partition(":")[0] for volume in shared_files}),
        cloud_init=any(disk.kind == "cloudinit" for disk in disks),
        nics={key: parse_properties(text, "model").get("bridge") for key, text in nics.items()},
        devices=list(config.pci_mappings),
        threads=config.least_threads,
        hugepage_mb=config.hugepage_mb,
        features=config.features,
        privileged=config.privileged,
    )
