"""All the workloads of one cluster, by node: what a question about failover needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from placement.config.settings import Settings
from placement.model import places
from placement.model.guest import MOVE_TYPE, REPLICA_TYPE, Guest
from placement.model.workload import Member, Members, Rule, Workload
from placement.scheduler.model import Allocations
from placement.scheduler.snapshot import Snapshot

UNSYNCED = ""
"""Stands for a cluster's name, for the claims on providers that sync does not manage."""


@dataclass(frozen=True, eq=False)
class Residents:
    """The workloads of one node, by UUID. One that is moving is on both its nodes."""

    workloads: Mapping[str, Workload] = field(default_factory=dict)
    memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """What planners have worked out from this very value."""

    def members(self, settings: Settings, node: str) -> Members:
        """Find, for each rule, those of its members that are here. This is the node's UUID."""
        known: tuple[Settings, Members] | None = self.memo.get("members")
        if known is None or known[0] is not settings:
            found: dict[Rule, dict[str, Member]] = defaultdict(dict)
            for each in self.workloads.values():
                for rule in each.rules(settings):
                    move = each.moving
                    nodes = (move.source_uuid, move.target_uuid) if move else (node,)
                    found[rule][each.uuid] = Member(each.name_in(rule), *nodes)
            known = self.memo["members"] = settings, dict(found)
        return known[1]

    def becoming(self, workloads: Mapping[str, Workload]) -> "Residents":
        """Reuse the last successor if it is the same, as it is for each member of a batch."""
        last: Residents | None = self.memo.get("successor")
        if last is None or last.workloads != workloads:
            last = self.memo["successor"] = Residents(workloads)
        return last


@dataclass(frozen=True, eq=False)
class Census:
    cluster: str
    by_node: Mapping[str, Residents] = field(default_factory=dict)
    """By root UUID."""
    templates: Sequence[Guest] = ()
    tolerate: int = 0
    """How many nodes may fail at once."""
    promised: Allocations = field(default_factory=dict)
    """What is free now but spoken for. Negative where evictions will free more than is needed."""
    memo: dict[str, Any] = field(default_factory=dict, repr=False)
    """Shared with every census that is derived from this one."""

    def residents(self, node: str) -> Residents:
        return self.by_node.get(node) or Residents()

    def workloads(self) -> dict[str, Workload]:
        return {u: w for each in self.by_node.values() for u, w in each.workloads.items()}

    def replacing(
        self, snapshot: Snapshot, gone: Collection[str], workloads: Iterable[Workload] = ()
    ) -> "Census":
        """Take these UUIDs out, and put these workloads where their allocations are."""
        new = {each.uuid: each for each in workloads}
        out = {*gone, *new}
        if not out:
            return self
        changed = {
            node: {uuid: w for uuid, w in each.workloads.items() if uuid not in out}
            for node, each in self.by_node.items()
            if not each.workloads.keys().isdisjoint(out)
        }
        for uuid, workload in new.items():
            for node in self._nodes_of(snapshot, workload):
                if node not in changed:
                    changed[node] = dict(self.residents(node).workloads)
                changed[node][uuid] = workload
        residents = {node: self.residents(node).becoming(each) for node, each in changed.items()}
        return replace(self, by_node={**self.by_node, **residents})

    def _nodes_of(self, snapshot: Snapshot, workload: Workload) -> Iterator[str]:
        consumer, known = workload.consumer, snapshot.providers
        # These hold resources for a workload that has a consumer of its own.
        if consumer is None or (consumer.owner and consumer.type in (MOVE_TYPE, REPLICA_TYPE)):
            return
        roots = {known[uuid].root_uuid for uuid in workload.allocations if uuid in known}
        for root in roots | ({workload.moving.source_uuid} if workload.moving else set()):
            node = known.get(root)
            if (
                node
                and places.is_node(node)
                and node.labels.get(places.CLUSTER, UNSYNCED) == self.cluster
            ):
                yield root
