"""The rules that are broken now: each restriction that rules out a workload's own node."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from placement.errors import Refusal
from placement.model import places
from placement.model.state import ClusterState, Member
from placement.model.workload import Workload
from placement.planning import constraints
from placement.planning.demand import Demand, Mode, NamedRestriction, ProviderRestriction
from placement.planning.query import node_traits
from placement.scheduler.model import Provider
from placement.scheduler.query import Restriction

_MOST_TOLD = 5


@dataclass(frozen=True)
class Violation:
    rule: str
    """The name of the group or rule, or of the claim whose own request is not met."""
    kind: str
    """As in explanations: `group`, `ha_rule`, `nodes`, `required` and so on."""
    workloads: Sequence[Workload]
    message: str

    @property
    def vmids(self) -> list[int]:
        return sorted(each.vmid for each in self.workloads if each.vmid is not None)


def violations(state: ClusterState, workloads: Iterable[Workload]) -> list[Violation]:
    """Find what these workloads break. One that is moving is judged on its target.

    The state must have the members of their rules.
    """
    arrived = {
        rule: {uuid: Member(each.label, each.nodes[-1]) for uuid, each in members.items()}
        for rule, members in state.members.items()
    }
    state = replace(state, members=arrived)
    found: dict[tuple[str, str, str], dict[str, tuple[Workload, str]]] = {}
    for workload in workloads:
        if (node := _destination(state, workload)) is None:
            continue
        for each in _broken(state, workload, node):
            if isinstance(each, NamedRestriction):
                key = each.name, each.rule, each.scope
            else:
                key = workload.subject, each.rule, workload.project or ""
            told = f"{workload.subject} is on {places.node_name(node)}, a node {each.reason}."
            found.setdefault(key, {}).setdefault(workload.uuid, (workload, told))
    return [_violation(key[0], key[1], found[key].values()) for key in sorted(found)]


def _destination(state: ClusterState, workload: Workload) -> Provider | None:
    if workload.guest and workload.guest.missing_since is not None:
        return None
    if move := workload.moving:
        return state.snapshot.providers.get(move.target_uuid)
    return state.node_of(workload)


def _broken(state: ClusterState, workload: Workload, node: Provider) -> list[Restriction]:
    def under(demand: Demand) -> list[Restriction]:
        found = constraints.restrictions(state, demand)
        on_nodes = (each for each in found if not isinstance(each, ProviderRestriction))
        broken = [each for each in on_nodes if (node.uuid in each.uuids) != each.keep]
        return [*broken, *_unmet_traits(state, demand, node)]

    try:
        return under(Demand(workload, Mode.AUDIT, workload.claim.asked if workload.claim else None))
    except Refusal:  # Its request names something that is gone. Its rules still count.
        return under(Demand(workload, Mode.AUDIT))


def _unmet_traits(state: ClusterState, demand: Demand, node: Provider) -> Iterator[Restriction]:
    required, forbidden = node_traits(state, demand)
    for clause in required:
        if not clause & node.traits:
            yield Restriction("required", f"without {' or '.join(sorted(clause))}", frozenset())
    for trait in sorted(forbidden & node.traits):
        yield Restriction("forbidden", f"with {trait}", frozenset())


def _violation(name: str, kind: str, found: Iterable[tuple[Workload, str]]) -> Violation:
    ordered = sorted(found, key=lambda each: (each[0].vmid or 0, each[0].subject))
    told = [text for _, text in ordered[:_MOST_TOLD]]
    if len(ordered) > _MOST_TOLD:
        told.append(f"{len(ordered) - _MOST_TOLD} more break it too.")
    return Violation(name, kind, [workload for workload, _ in ordered], " ".join(told))
