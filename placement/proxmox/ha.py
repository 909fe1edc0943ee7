"""HA groups (Proxmox 8) and rules (Proxmox 9) in one form, and the HA manager's state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal

from placement.proxmox import values
from placement.proxmox.errors import ProxmoxError, Unsupported


@dataclass(frozen=True, slots=True)
class HaRule:
    """Keep `vmids` on `nodes`, together, or apart. Rules that HA does not apply are left out."""

    name: str
    kind: Literal["nodes", "together", "apart"]
    vmids: frozenset[int]
    nodes: Mapping[str, int]
    """Each node's priority; the higher wins."""
    strict: bool
    """A must, not a preference. Together and apart always are."""
    avoid: bool = False
    """`nodes` are those to keep off."""


@dataclass(frozen=True, slots=True)
class HaStatus:
    maintenance: frozenset[str]
    targets: Mapping[int, str]
    """Where HA is moving each guest that it is moving."""


@dataclass(frozen=True, slots=True)
class HaConfig:
    vmids: frozenset[int]
    """All that a resource or a rule names."""
    rules: tuple[HaRule, ...]
    without_failback: frozenset[int]
    without_auto_rebalance: frozenset[int]


def read_ha_config(read: Callable[[str], object]) -> HaConfig:
    """Asks for both forms: a cluster keeps its groups until its last node is upgraded."""
    resources = values.records(read("/cluster/ha/resources"), "the HA resources")
    rules: tuple[HaRule, ...] = ()
    staying = {_vmid(r.get("sid")) for r in resources if not values.flag(r.get("failback", 1))}
    try:
        if resources:
            rules = parse_ha_rules(read("/cluster/ha/rules"))
    except Unsupported:
        pass
    try:
        if any(resource.get("group") for resource in resources):
            groups = values.records(read("/cluster/ha/groups"), "the HA groups")
            rules += parse_ha_groups(groups, resources)
            lenient = [
                group.get("group") for group in groups if values.flag(group.get("nofailback"))
            ]
            staying |= {_vmid(r.get("sid")) for r in resources if r.get("group") in lenient}
    except ProxmoxError as error:
        if "migrated to rules" not in error.detail:
            raise
    vmids = frozenset(_vmid(each.get("sid")) for each in resources)
    vmids = vmids.union(*(rule.vmids for rule in rules))
    exempt = (_vmid(r.get("sid")) for r in resources if not values.flag(r.get("auto-rebalance", 1)))
    rules = tuple(sorted(rules, key=lambda rule: rule.name))
    return HaConfig(vmids, rules, frozenset(staying), frozenset(exempt))


def parse_ha_rules(data: object) -> tuple[HaRule, ...]:
    rules = []
    for row in values.records(data, "the HA rules"):
        if values.flag(row.get("disable")) or row.get("errors"):
            continue
        name = values.text(row.get("rule"), "a rule's name")
        vmids = frozenset(map(_vmid, values.words(row.get("resources"), "resources")))
        if row.get("type") == "node-affinity":
            strict, avoid = values.flag(row.get("strict")), row.get("affinity") == "negative"
            rules.append(HaRule(name, "nodes", vmids, _nodes(row), strict, avoid))
        elif row.get("type") == "resource-affinity":
            together = row.get("affinity") == "positive"
            rules.append(HaRule(name, "together" if together else "apart", vmids, _nodes({}), True))
    return tuple(rules)


def parse_ha_groups(groups: object, resources: object) -> tuple[HaRule, ...]:
    members = values.records(resources, "the HA resources")
    rules = []
    for row in values.records(groups, "the HA groups"):
        name = values.text(row.get("group"), "a group's name")
        vmids = frozenset(_vmid(each.get("sid")) for each in members if each.get("group") == name)
        if vmids:
            strict = values.flag(row.get("restricted"))
            rules.append(HaRule(name, "nodes", vmids, _nodes(row), strict))
    return tuple(rules)


def parse_ha_status(data: object) -> HaStatus:
    reply = values.record(data, "the HA status")
    manager = values.record(reply.get("manager_status") or reply, "manager_status")
    nodes = values.record(manager.get("node_status") or {}, "node_status")
    targets = {}
    for sid, each in values.record(manager.get("service_status") or {}, "service_status").items():
        service = values.record(each, "an HA service")
        if service.get("state") in ("migrate", "relocate") and service.get("target"):
            targets[_vmid(sid)] = values.text(service["target"], "target")
    return HaStatus(frozenset(name for name in nodes if nodes[name] == "maintenance"), targets)


def parse_crs(data: object) -> Mapping[str, str]:
    """Find the settings of HA's scheduler among the datacenter's options."""
    option = values.record(data, "the options").get("crs") or {}
    given = option if isinstance(option, dict) else values.properties(option, "crs")
    return {key: values.text(value, "crs") for key, value in given.items()}


def _vmid(sid: object) -> int:
    return values.integer(values.text(sid, "an HA resource").rpartition(":")[2], "an HA resource")


def _nodes(row: Mapping[str, object]) -> Mapping[str, int]:
    pairs = (word.partition(":") for word in values.words(row.get("nodes"), "nodes"))
    return MappingProxyType(
        {node: values.integer(rank or 0, "priority") for node, _, rank in pairs}
    )
