"""The doctor's checks of the operator's rules: those that select nothing, or cannot all hold."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from placement.config.cluster import ClusterSettings
from placement.config.rules import RuleSettings
from placement.config.selector import Identity
from placement.config.settings import Settings
from placement.doctor.findings import Finding, Level
from placement.errors import did_you_mean, listing
from placement.model.workload import APART, TOGETHER
from placement.proxmox import ClusterView
from placement.scheduler.names import POOL_PREFIX, custom_name
from placement.units import counted


class _Bond(NamedTuple):
    """A hard policy, of ours or of HA's."""

    name: str
    together: bool
    across: str | None
    vmids: frozenset[int]


class _Demand(NamedTuple):
    """What one rule asks of its guests' nodes."""

    name: str
    vmids: frozenset[int]
    nodes: frozenset[str]
    traits: RuleSettings | None = None


def findings(settings: Settings, views: Mapping[str, ClusterView]) -> Iterator[Finding]:
    """`views` are the healthy ones, by cluster."""
    selected = {name: _selected(settings, view) for name, view in views.items()}
    problems = list(_unknown_names(settings))
    if views.keys() == settings.cluster.keys():
        problems += [
            f"The rule {name} matches no guest: none has the {rule.match}."
            for name, rule in settings.rules.items()
            if not any(each[name] for each in selected.values())
        ]
    for name, view in views.items():
        problems += _contradictions(settings, settings.cluster[name], view, selected[name])
    yield from (Finding(Level.WARNING, "rules", each) for each in dict.fromkeys(problems))
    if settings.rules and views and not problems:
        yield Finding(Level.OK, "rules", "Each rule matches a guest, and contradicts no other.")


def _selected(settings: Settings, view: ClusterView) -> dict[str, frozenset[int]]:
    found: dict[str, set[int]] = {name: set() for name in settings.rules}
    for vmid, guest in ((vmid, each) for vmid, each in view.guests.items() if not each.template):
        name = guest.config.name if guest.config else guest.row.name
        who = Identity.of([name], guest.row.tags, guest.row.pool, vmid)
        for rule in settings.rulebook.selecting(who):
            found[rule].add(vmid)
    return {name: frozenset(vmids) for name, vmids in found.items()}


def _unknown_names(settings: Settings) -> Iterator[str]:
    pools = {custom_name("POOL", pool) for each in settings.clusters for pool in each.pools}
    labels = {k for each in settings.clusters for node in each.node.values() for k in node.labels}
    for name, rule in settings.rules.items():
        for trait in (t for t in rule.terms.names if t.startswith(POOL_PREFIX) and t not in pools):
            hint = did_you_mean(trait, pools)
            yield f"rules.{name}.required names {trait}, which is no cluster's pool.{hint}"
        if rule.across and rule.across not in labels:
            hint = did_you_mean(rule.across, labels)
            yield f"rules.{name}.across is {rule.across}, but no node has that label.{hint}"


def _contradictions(
    settings: Settings,
    cluster: ClusterSettings,
    view: ClusterView,
    selected: Mapping[str, frozenset[int]],
) -> Iterator[str]:
    bonds, demands = [], []
    for name, rule in ((name, rule) for name, rule in settings.rules.items() if selected[name]):
        named, vmids = f"the rule {name}", selected[name]
        if rule.policy in (TOGETHER, APART):
            bonds.append(_Bond(named, rule.policy == TOGETHER, rule.across, vmids))
            yield from _lack_of_domains(cluster, view, bonds[-1])
        if rule.required:
            nodes = frozenset(node for node in view.nodes if _may_suit(cluster, node, rule))
            demands.append(_Demand(named, vmids, nodes, rule))
            if not nodes:
                yield f"The rule {name} selects guests in {cluster.name}, where no node meets it."
        if rule.pinned and (managed := [v for v in vmids if view.guests[v].row.ha_managed]):
            yield f"The rule {name} pins {listing(managed)}, but HA may move them."
    ours = {f"the rule {name}" for name in settings.rules}
    for theirs in view.ha_rules or ():
        named = f"the HA rule {theirs.name}"
        if theirs.kind != "nodes":
            bonds.append(_Bond(named, theirs.kind == "together", None, theirs.vmids))
        else:  # Even a rule that is not strict sends its guests to its own nodes.
            liked = view.nodes.keys() - theirs.nodes if theirs.avoid else theirs.nodes
            demands.append(_Demand(named, theirs.vmids, frozenset(liked)))
    for one, other, vmids in _clashes(bonds, demands):
        if one in ours or other in ours:
            whom = listing(f"{cluster.name}/{vmid}" for vmid in vmids)
            yield f"T{one[1:]} contradicts {other}: {whom} cannot meet both."


def _clashes(
    bonds: Sequence[_Bond], demands: Sequence[_Demand]
) -> Iterator[tuple[str, str, frozenset[int]]]:
    for one, other in combinations(bonds, 2):
        joined, parted = (one, other) if one.together else (other, one)
        is_opposed = one.together != other.together and joined.across in (None, parted.across)
        if is_opposed and len(both := one.vmids & other.vmids) > 1:
            yield one.name, other.name, both
    units = [bond.vmids for bond in bonds if bond.together and not bond.across]
    for first, second in (pair for pair in combinations(demands, 2) if _exclude(*pair)):
        if both := first.vmids & second.vmids:
            yield first.name, second.name, both
        for unit in (each for each in units if each & first.vmids and each & second.vmids):
            yield first.name, second.name, unit


def _exclude(first: _Demand, second: _Demand) -> bool:
    if first.traits and second.traits:
        terms = first.traits.terms, second.traits.terms
        if any(c <= b.forbidden for a, b in (terms, terms[::-1]) for c in a.required):
            return True
    return bool(first.nodes and second.nodes) and first.nodes.isdisjoint(second.nodes)


def _may_suit(cluster: ClusterSettings, node: str, rule: RuleSettings) -> bool:
    """Judge a node by its pools. Its other traits are in the ledger, which is not read here."""
    pools = (p for p, nodes in cluster.pools.items() if node.lower() in map(str.lower, nodes))
    own = {custom_name("POOL", pool) for pool in pools}
    clauses = (c for c in rule.terms.required if all(t.startswith(POOL_PREFIX) for t in c))
    return own.isdisjoint(rule.terms.forbidden) and all(own & clause for clause in clauses)


def _lack_of_domains(cluster: ClusterSettings, view: ClusterView, bond: _Bond) -> Iterator[str]:
    across, lead = bond.across, f"T{bond.name[1:]}"
    values = {n: cluster.settings_of(n).labels.get(across) if across else n for n in view.nodes}
    if bare := [node for node, value in values.items() if value is None]:
        yield f"{lead} keeps its guests off {listing(bare)}, for want of the label {across}."
    count = len({value.lower() for value in values.values() if value})
    if not bond.together and len(bond.vmids) > count:
        what = counted(count, across or "node")
        yield f"{lead} parts {len(bond.vmids)} guests, but {cluster.name} has {what}."
