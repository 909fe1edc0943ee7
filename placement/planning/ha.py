"""Where Proxmox's HA lets a guest stay."""

from collections.abc import Collection, Mapping

from placement.model import places
from placement.model.guest import Guest, HaRule
from placement.model.state import ClusterState
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE

_UNLISTED = -1
"""The priority of a node that a rule puts last."""


def node_rules(guest: Guest) -> list[HaRule]:
    return [rule for rule in guest.facts.ha_rules if rule["kind"] == "nodes"]


def priorities(rule: HaRule, nodes: Collection[str]) -> dict[str, int]:
    """Rank these nodes and the rule's own. Those that a strict rule forbids are left out."""
    listed = rule["nodes"]
    if rule.get("avoid"):
        liked = {node: 0 for node in nodes if node not in listed}
    else:
        liked = {node: rule.get("priorities", {}).get(node, 0) for node in listed}
    return (dict.fromkeys(nodes, _UNLISTED) if rule.get("loose") else {}) | liked


def favoured(rule: HaRule, nodes: Mapping[str, Provider], lost: Collection[str] = ()) -> set[str]:
    """Find the available nodes of the highest priority. HA knows nothing of a cordon."""
    ranked = {
        name: rank
        for name, rank in priorities(rule, nodes).items()
        if name not in lost and (name not in nodes or is_available(nodes[name]))
    }
    return {name for name, rank in ranked.items() if rank == max(ranked.values())}


def is_available(node: Provider) -> bool:
    why = node.labels.get(DISABLED_BECAUSE)
    return why not in (places.OFFLINE, places.IN_MAINTENANCE, places.REMOVED)


def fails_back(guest: Guest) -> bool:
    """Say whether HA returns it to its favoured nodes now. A stopped guest is left alone."""
    return guest.facts.ha_failback and guest.facts.running is not False


def rule_that_returns(state: ClusterState, guest: Guest) -> str | None:
    """Name the rule by which HA would bring it back to its node from any other."""
    nodes = places.nodes_by_name(state.snapshot, guest.cluster)
    for rule in node_rules(guest) if fails_back(guest) else ():
        has_others = priorities(rule, nodes).keys() - {guest.node}
        if has_others and favoured(rule, nodes) == {guest.node}:
            return rule["name"]
    return None


def maintenance_command(node: str) -> str:
    return f"ha-manager crm-command node-maintenance enable {node}"
