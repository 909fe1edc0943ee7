"""The rules that are broken now: each restriction that rules out a workload's own node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from placement.errors import Refusal
from placement.model import places
from placement.model.census import Census
from placement.model.state import ClusterState
from placement.model.workload import Member, Rule, Workload
from placement.planning import constraints
from placement.planning.demand import Demand, Mode, NamedRestriction, ProviderRestriction
from placement.planning.query import node_traits
from placement.scheduler import wording
from placement.scheduler.model import Provider
from placement.scheduler.query import Restriction
from placement.units import counted

_MOST_TOLD = 5


@dataclass(frozen=True)
class Violation:
    rule: str
    """The name of the group or rule, or of the claim whose own request is not met."""
    kind: str
    """As in explanations: `group`, `ha_rule`, `nodes`, `required` and so on."""
    workloads: Sequence[Workload]
    message: str
    project: str | None = None
    """Whose group or claim it is. Others may not learn its names."""

    @property
    def vmids(self) -> list[int]:
        return sorted(each.vmid for each in self.workloads if each.vmid is not None)

    @property
    def clusters(self) -> set[str]:
        holders = (each.guest or each.claim for each in self.workloads)
        return {each.cluster for each in holders if each and each.cluster}


def violations(state: ClusterState, workloads: Iterable[Workload]) -> list[Violation]:
    """Find what these workloads will break once their moves are made, as a planner must know.

    The state must have the members of their rules.
    """
    return _gathered(_breaches(_settled(state, arrived=True), workloads, arrived=True))


def in_censuses(state: ClusterState, censuses: Sequence[Census]) -> list[Violation]:
    """Find all that is broken now. A move may yet fail, so its guest is judged on its source.

    A node is judged again only if what it depends on has changed.
    """
    settings, snapshot = state.settings, state.snapshot
    nodes = [(uuid, each) for census in censuses for uuid, each in census.by_node.items()]
    members: dict[Rule, dict[str, Member]] = defaultdict(dict)
    for uuid, residents in nodes:
        for rule, here in residents.members(settings, uuid).items():
            members[rule] |= here
    templates = [each for census in censuses for each in census.templates]
    state, found = replace(state, members=members, templates=templates), list[Breach]()
    shapes = [(p.shape(), p.labels) for p in snapshot.providers.values()]
    surroundings = settings, shapes, state.vocabulary.stamp, templates
    for census in censuses:  # So that each node's own can be compared by identity.
        if census.memo.get("surroundings") == surroundings:
            surroundings = census.memo["surroundings"]
        census.memo["surroundings"] = surroundings
    settled = cache(partial(_settled, state, arrived=False))
    for uuid, residents in nodes:
        premises = surroundings, {rule: members[rule] for rule in residents.members(settings, uuid)}
        if (known := residents.memo.get("breaches")) is None or known[0] != premises:
            breaches = list(_breaches(settled(), residents.workloads.values(), arrived=False))
            known = residents.memo["breaches"] = premises, breaches
        found += known[1]
    return _gathered(found)


Told = tuple[str, str]
"""In words: who breaks it, and the node with what rules it out."""
Breach = tuple[tuple[str, str, str], Workload, Told]
"""The name, kind and scope of what is broken, by whom, and that in words."""


def _settled(state: ClusterState, *, arrived: bool) -> ClusterState:
    """Count each member that is moving on one node only: its target, or its source."""
    end = -1 if arrived else 0
    settled = {
        rule: {uuid: Member(each.label, each.nodes[end]) for uuid, each in members.items()}
        for rule, members in state.members.items()
    }
    return replace(state, members=settled)


def _gathered(breaches: Iterable[Breach]) -> list[Violation]:
    found: dict[tuple[str, str, str], dict[str, tuple[Workload, Told]]] = defaultdict(dict)
    for key, workload, told in breaches:
        found[key].setdefault(workload.uuid, (workload, told))
    return [_violation(*key, found[key].values()) for key in sorted(found)]


def _breaches(
    state: ClusterState, workloads: Iterable[Workload], *, arrived: bool
) -> Iterator[Breach]:
    for workload in workloads:
        guest = workload.guest
        is_bound = workload.limited_as or (guest and guest.facts.ha_rules)
        if not (is_bound or workload.selected_by(state.settings)):
            continue
        if (node := _node(state, workload, arrived=arrived)) is None:
            continue
        for each in _broken(state, workload, node):
            if isinstance(each, NamedRestriction):
                key = each.name, each.rule, each.scope
            else:
                key = workload.subject, each.rule, workload.limited_as
            whom = workload.subject if _project(*key[1:]) else _public_name(workload)
            yield key, workload, (whom, f"{places.node_name(node)}, a node {each.reason}")


def _node(state: ClusterState, workload: Workload, *, arrived: bool) -> Provider | None:
    if workload.guest and workload.guest.missing_since is not None:
        return None
    if move := workload.moving:
        return state.snapshot.providers.get(move.target_uuid if arrived else move.source_uuid)
    return state.node_of(workload)


def _broken(state: ClusterState, workload: Workload, node: Provider) -> list[Restriction]:
    demand = Demand(workload, Mode.AUDIT, workload.claim.asked if workload.claim else None)
    found: list[Restriction] = []
    of_traits: constraints.Constraint = partial(_unmet_traits, node=node)
    for constraint in (*constraints.CONSTRAINTS, of_traits):
        try:
            found += constraint(state, demand)
        except Refusal:  # The request names something that is gone. The rest of it still counts.
            continue
    on_nodes = (each for each in found if not isinstance(each, ProviderRestriction))
    return [each for each in on_nodes if (node.uuid in each.uuids) != each.keep]


def _unmet_traits(state: ClusterState, demand: Demand, node: Provider) -> Iterator[Restriction]:
    required, forbidden = node_traits(state, demand)
    pools = state.settings.pool_names
    for clause in required:
        if not clause & node.traits:
            yield Restriction("required", wording.lacking(clause, pools), frozenset())
    for trait in sorted(forbidden & node.traits):
        yield Restriction("forbidden", wording.having(trait, pools), frozenset())


def _project(kind: str, scope: str) -> str | None:
    return None if kind in ("rule", "ha_rule") else scope or None


def _public_name(workload: Workload) -> str:
    if workload.guest:
        return workload.guest.label + (f" ({workload.guest.name})" if workload.guest.name else "")
    return f"A claim of {workload.project}"


def _violation(
    name: str, kind: str, scope: str, found: Iterable[tuple[Workload, Told]]
) -> Violation:
    ordered = sorted(found, key=lambda each: (each[0].vmid or 0, each[0].subject))
    by_place: dict[str, list[str]] = defaultdict(list)
    for _, (whom, place) in ordered[:_MOST_TOLD]:
        by_place[place].append(whom)
    told = [
        f"{', '.join(others)} and {last} are on {place}." if others else f"{last} is on {place}."
        for place, (*others, last) in by_place.items()
    ]
    if len(ordered) > _MOST_TOLD:
        told.append(f"{counted(len(ordered) - _MOST_TOLD, 'more breaks', 'more break')} it too.")
    return Violation(
        name, kind, [each for each, _ in ordered], " ".join(told), _project(kind, scope)
    )
