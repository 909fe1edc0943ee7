"""Whatever takes resources on a node, and the rules that tie it to others."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from placement.config.selector import Identity
from placement.config.settings import Settings
from placement.lazy import cached_property
from placement.ledger.values import Consumer
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.move import Move, MoveState
from placement.model.request import ClaimRequest
from placement.model.usage import Relocation
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import SHARES
from placement.scheduler.snapshot import Snapshot

TOGETHER, APART = "affinity", "anti-affinity"
_HA_POLICIES = {"together": TOGETHER, "apart": APART}


@dataclass(frozen=True)
class Rule:
    """A claim's group, an operator's rule or one of HA's. It keeps members together or apart."""

    kind: Literal["group", "rule", "ha_rule"]
    scope: str
    """The project of a group, the cluster of an HA rule."""
    name: str
    policy: str
    across: str | None = None
    """The label whose values it keeps them in or apart by. None for nodes."""

    def __str__(self) -> str:
        return f"the {self.kind.replace('ha_', 'HA ')} {self.name}"

    @property
    def terms(self) -> str:
        """What all of a group's members must agree on."""
        return f"{self.policy} across {self.across}" if self.across else self.policy

    @property
    def shares_a_node(self) -> bool:
        return self.policy == TOGETHER and not self.across

    @property
    def together(self) -> bool:
        return "anti" not in self.policy

    @property
    def hard(self) -> bool:
        return self.policy in (TOGETHER, APART)

    def is_group_of(self, claim: Claim) -> bool:
        """Whether the claim is in this group, under whichever policy."""
        return (self.kind, self.scope, self.name) == ("group", claim.project, claim.group)


@dataclass(frozen=True)
class Member:
    """Where one member of a rule is. Nodes are root UUIDs."""

    label: str
    node: str
    target: str | None = None
    """While it moves. It then counts on both."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node, self.target) if self.target else (self.node,)


Members = Mapping[Rule, Mapping[str, Member]]
"""By rule and workload UUID."""


def group_rules(project: str, request: ClaimRequest | None) -> tuple[Rule, ...]:
    """The rule of the request's group, if it has one."""
    group = request.group if request else None
    return (Rule("group", project, group.name, group.policy, group.across),) if group else ()


def operators_rules(settings: Settings, names: Iterable[str]) -> tuple[Rule, ...]:
    """Those of these rules that have a policy."""
    found = ((name, settings.rules[name]) for name in names)
    return tuple(Rule("rule", "", name, r.policy, r.across) for name, r in found if r.policy)


@dataclass(frozen=True)
class Workload:
    """A guest, a claim without one, or a plain consumer."""

    uuid: str
    """Its consumer's."""
    consumer: Consumer | None = None
    claim: Claim | None = None
    guest: Guest | None = None
    move: Move | None = None
    """Its latest."""

    @property
    def allocations(self) -> Allocations:
        return self.consumer.allocations if self.consumer else {}

    @property
    def replicas(self) -> Allocations:
        """Disk space that is already its own, should it move there."""
        return self.guest.facts.replicas if self.guest else {}

    @property
    def label(self) -> str:
        return self.guest.label if self.guest else self.claim.name if self.claim else self.uuid

    @property
    def vmid(self) -> int | None:
        return self.guest.vmid if self.guest else self.claim.vmid if self.claim else None

    @property
    def subject(self) -> str:
        """Its name in events."""
        return self.claim.name if self.claim else self.label

    def name_in(self, rule: Rule) -> str:
        """Its name among a rule's members. Only a group's are all of one project."""
        return self.subject if rule.kind == "group" or not self.guest else str(self.guest.vmid)

    @property
    def project(self) -> str | None:
        return self.claim.project if self.claim else None

    @property
    def limited_as(self) -> str:
        """The project whose limits on places hold for it: its claim's, or its linked consumer's."""
        consumer = self.consumer
        if not self.claim and self.guest and consumer and not consumer.owner:
            return consumer.project
        return self.project or ""

    @property
    def moving(self) -> Move | None:
        """Its move, while that is under way."""
        return self.move if self.move and self.move.state == MoveState.MOVING else None

    @cached_property
    def identity(self) -> Identity:
        """What the operator's rules select it by. A guest's own tags count once it is built."""
        claim, guest = self.claim, self.guest
        if claim is None:
            return guest.identity if guest else Identity()
        if guest and guest.name and claim.state != State.CREATING:
            return guest.identity.joined(Identity.of([claim.name], (), None, None))
        return guest.identity.joined(claim.identity) if guest else claim.identity

    def selected_by(self, settings: Settings) -> tuple[str, ...]:
        """Name the operator's rules that bear on it."""
        if not settings.rules or (self.guest and self.guest.template):
            return ()
        return settings.rulebook.selecting(self.identity)

    def rules(self, settings: Settings) -> tuple[Rule, ...]:
        """All that keep it together with others, or apart."""
        if names := self.selected_by(settings):
            return self.own_rules + operators_rules(settings, names)
        return self.own_rules

    @cached_property
    def own_rules(self) -> tuple[Rule, ...]:
        """Its claim's group, and HA's rules."""
        claim, guest = self.claim, self.guest
        rules = list(group_rules(claim.project, claim.asked) if claim and claim.group else ())
        for each in guest.facts.ha_rules if guest else ():
            if guest and (policy := _HA_POLICIES.get(each["kind"])):
                rules.append(Rule("ha_rule", guest.cluster, each["name"], policy))
        return tuple(rules)

    def holding(self, allocations: Allocations) -> "Workload":
        """Suppose that it holds these, and nothing else."""
        blank = Consumer(self.uuid, "", "", None, None, 0, 0, 0)
        return replace(
            self, consumer=replace(self.consumer or blank, allocations=usage.total([allocations]))
        )

    def moved(self, snapshot: Snapshot, target: Provider, relocation: Relocation) -> "Workload":
        """Suppose that it has arrived on the target."""
        claim = self.claim and self.claim.relocated(snapshot, target.uuid, relocation)
        guest = self.guest and self.guest.moved(places.node_name(target), relocation)
        arrived = replace(self, claim=claim, guest=guest, move=None)
        return arrived.holding(usage.relocate(self.allocations, relocation))

    def is_leaving(self, node: Provider) -> bool:
        return self.moving is not None and self.moving.source_uuid == node.uuid

    def in_full(self) -> "Workload":
        """Add what sync holds for a linked guest whose consumer holds too little."""
        guest = self.guest
        if self.claim or not guest or self.uuid == guest.own_consumer:
            return self
        return self.holding(usage.covering(self.allocations, guest.charge))

    def local(self, snapshot: Snapshot) -> Allocations:
        """What it holds on its node. Shared disks stay where they are."""
        held = self.allocations
        return {uuid: held[uuid] for uuid in held if SHARES not in snapshot.providers[uuid].traits}
