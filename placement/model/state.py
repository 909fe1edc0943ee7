"""The clusters at one moment, as a value. A planner asks "what if" by deriving another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from placement.config.settings import Settings
from placement.errors import Unavailable
from placement.ledger import capacity
from placement.ledger.vocabulary import Vocabulary
from placement.model import places, usage
from placement.model.census import Census
from placement.model.guest import Guest
from placement.model.workload import Member, Members, Rule, Workload
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import CORDONED, DISABLED, DISABLED_BECAUSE, DISK_GB, SET_ASIDE
from placement.scheduler.snapshot import Snapshot


class ClusterStale(Unavailable):
    code = "placement.cluster_stale"


@dataclass(frozen=True)
class ClusterState:
    """Every provider, and of the rest only what the question needs. `store.state` loads it."""

    snapshot: Snapshot
    settings: Settings
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    members: Members = field(default_factory=dict)
    """By rule and workload UUID. Promised places count."""
    policies: Mapping[Rule, str] = field(default_factory=dict)
    """For a group: the `terms` that its other members have, which a newcomer must share."""
    templates: Sequence[Guest] = ()
    closed: Mapping[str, str] = field(default_factory=dict)
    """The clusters that take no claims now, each with the cause."""
    removed: Sequence[Workload] = ()
    """Those that `removing` took out, which the database still has."""
    unsaved: Mapping[str, Workload] = field(default_factory=dict)
    """The claims that a dry run has made or changed so far. They stand in for their rows."""
    censuses: Mapping[str, Census] = field(default_factory=dict)
    """Of the clusters whose spare capacity `place` is to keep."""
    withheld: Allocations = field(default_factory=dict)
    """What the snapshot counts as used only to keep a search off it."""

    def node_of(self, workload: Workload) -> Provider | None:
        """The node that it is allocated on."""
        known = self.snapshot.providers
        if workload.claim and workload.claim.root_uuid:
            return known.get(workload.claim.root_uuid)
        roots = (known[known[uuid].root_uuid] for uuid in workload.allocations)
        return next(filter(places.is_node, roots), None)

    def holds_on(self, workload: Workload, node: Provider) -> bool:
        known = self.snapshot.providers
        return any(known[uuid].root_uuid == node.uuid for uuid in workload.allocations)

    def others(self, rule: Rule, workload: Workload) -> list[Member]:
        """The rule's members, except this one."""
        return [m for uuid, m in self.members.get(rule, {}).items() if uuid != workload.uuid]

    def check_open(self, cluster: str | None) -> None:
        if cluster and cluster in self.closed:
            raise ClusterStale(self.closed[cluster])

    def adding(self, workload: Workload, node: str, taken: Allocations) -> "ClusterState":
        """The state with the workload on this node. If it is elsewhere already, it is on both."""
        members = dict(self.members)
        for rule in workload.rules(self.settings):
            known = members.get(rule, {})
            was = known.get(workload.uuid)
            member = replace(was, target=node) if was else Member(workload.name_in(rule), node)
            members[rule] = {**known, workload.uuid: member}
        workloads = {**self.workloads, workload.uuid: workload}
        return replace(self.using(taken), workloads=workloads, members=members)

    def using(self, taken: Allocations) -> "ClusterState":
        """The state with these amounts in use too."""
        return replace(self, snapshot=_grown(self.snapshot, taken))

    def withholding(self, amounts: Allocations) -> "ClusterState":
        return replace(self.using(amounts), withheld=usage.total([self.withheld, amounts]))

    def counting(self, cluster: str, workloads: Iterable[Workload]) -> "ClusterState":
        """The state whose census has these workloads. The snapshot must count them already."""
        census = self.censuses[cluster].replacing(self.snapshot, (), workloads)
        return replace(self, censuses={**self.censuses, cluster: census})

    def without_node(self, uuid: str, because: str = places.REMOVED) -> "ClusterState":
        """The state in which this node is disabled. Its workloads are still to be moved."""
        node = self.snapshot.providers[uuid]
        labels = {**node.labels, DISABLED_BECAUSE: because}
        disabled = replace(node, traits=node.traits | {DISABLED}, labels=labels)
        return replace(self, snapshot=self.snapshot.updated([disabled]))

    def with_node(self, like: str) -> "ClusterState":
        """The state with an empty, open copy of this node, named as in `new-1`."""
        known = self.snapshot.providers
        taken = {places.node_name(each) for each in known.values()}
        name = next(f"new-{n}" for n in count(1) if f"new-{n}" not in taken)
        tree = [each for each in known.values() if each.root_uuid == like]
        return replace(self, snapshot=self.snapshot.updated([_copied(each, name) for each in tree]))

    def removing(self, workloads: Sequence[Workload]) -> "ClusterState":
        """The state once these are released, and their guests destroyed."""
        snapshot, replicas = self.snapshot, usage.total(each.replicas for each in workloads)
        disks: dict[str | None, list[Allocations]] = {None: [replicas]}
        for guest in (each.guest for each in workloads if each.guest):
            destroyed = guest.kind if guest.missing_since is None else None
            disks.setdefault(destroyed, []).append(guest.charge or {})
        for kind, held in disks.items():
            snapshot = snapshot.updated(usage.vacated(snapshot, usage.total(held), kind))
        freed = usage.total([replicas, *(each.allocations for each in workloads)])
        less = {uuid: {name: -n for name, n in held.items()} for uuid, held in freed.items()}
        gone = {each.uuid for each in workloads}
        return replace(
            self.disregarding(workloads),
            snapshot=_grown(snapshot, less),
            workloads={uuid: each for uuid, each in self.workloads.items() if uuid not in gone},
            removed=(*self.removed, *workloads),
        )

    def assuming(self, unsaved: Mapping[str, Workload]) -> "ClusterState":
        """The state with these in place of their rows. The snapshot must count them already."""
        if not unsaved:
            return self
        members = {r: dict(m) for r, m in self.disregarding(unsaved.values()).members.items()}
        policies = dict(self.policies)
        for rule, known in members.items():
            for uuid, each in unsaved.items():
                if not ((claim := each.claim) and claim.root_uuid):
                    continue
                if rule.is_group_of(claim):
                    known[uuid] = Member(claim.name, claim.root_uuid)
                    if claim.held:
                        policies[rule] = each.own_rules[0].terms
                elif rule.kind == "rule" and rule.name in each.selected_by(self.settings):
                    known[uuid] = Member(each.name_in(rule), claim.root_uuid)
                    if each.guest:  # Adopted, so it is no longer a member as sync's own.
                        known.pop(each.guest.own_consumer, None)
        return replace(self, members=members, policies=policies, unsaved=unsaved)

    def disregarding(self, workloads: Iterable[Workload]) -> "ClusterState":
        """The state in which these are members of no rule. They keep what they hold."""
        uuids = {each.uuid for each in workloads}
        members = {
            rule: {uuid: known[uuid] for uuid in known if uuid not in uuids}
            if not uuids.isdisjoint(known)
            else known
            for rule, known in self.members.items()
        }
        return replace(self, members=members)

    def agrees_with(self, other: "ClusterState") -> bool:
        """Whether the two differ in nothing but usage, which the ledger checks by itself."""

        def premises(state: ClusterState) -> tuple[object, ...]:
            return state.workloads, state.members, state.templates, state.closed.keys()

        reshaped = other.snapshot.reshaped_since(self.snapshot)
        return not reshaped and premises(self) == premises(other)


def _grown(snapshot: Snapshot, growth: Allocations) -> Snapshot:
    known = snapshot.providers
    return snapshot.updated([capacity.grown(known[uuid], more) for uuid, more in growth.items()])


def _copied(provider: Provider, node: str) -> Provider:
    """Copy a provider into the tree of a new node, with nothing allocated or written."""
    labels = {key: value for key, value in provider.labels.items() if key != DISABLED_BECAUSE}
    backing, is_root = provider.backing, provider.parent_uuid is None
    if backing:
        free = provider.inventories[DISK_GB].total - provider.inventories[DISK_GB].reserved
        backing = replace(backing, space=f"{node} {backing.space}", free=free, built=0)
    return replace(
        provider,
        uuid=f"{node} {provider.uuid}",
        name=f"{labels.get(places.CLUSTER)}/{node}" + ("" if is_root else f"/{provider.name}"),
        root_uuid=f"{node} {provider.root_uuid}",
        parent_uuid=None if is_root else f"{node} {provider.parent_uuid}",
        used={},
        traits=provider.traits - {DISABLED, CORDONED, SET_ASIDE},
        labels=labels | ({places.NODE: node} if is_root else {}),
        backing=backing,
    )
