"""Whatever takes resources on a node, and the rules that tie it to others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from placement.ledger.values import Consumer
from placement.model import places, usage
from placement.model.claim import Claim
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
    """A claim's group, or a rule of Proxmox's HA, that keeps its members together or apart."""

    kind: Literal["group", "ha_rule"]
    scope: str
    """The project of a group, the cluster of an HA rule."""
    name: str
    policy: str

    def __str__(self) -> str:
        return f"the {'group' if self.kind == 'group' else 'HA rule'} {self.name}"

    @property
    def together(self) -> bool:
        return "anti" not in self.policy

    @property
    def hard(self) -> bool:
        return self.policy in (TOGETHER, APART)

    def is_group_of(self, claim: Claim) -> bool:
        """Whether the claim is in this group, under whichever policy."""
        return (self.kind, self.scope, self.name) == ("group", claim.project, claim.group)


def group_rules(project: str, request: ClaimRequest | None) -> tuple[Rule, ...]:
    """The rule of the request's group, if it has one."""
    group = request.group if request else None
    return (Rule("group", project, group.name, group.policy),) if group else ()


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
    def moving(self) -> Move | None:
        """Its move, while that is under way."""
        return self.move if self.move and self.move.state == MoveState.MOVING else None

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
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
