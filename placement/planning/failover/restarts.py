"""What each workload needs in order to restart, and on which nodes it may, capacity aside."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from placement.errors import Refusal
from placement.model import places, usage
from placement.model.census import Census
from placement.model.claim import State
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning import constraints
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.planning.query import node_traits
from placement.scheduler import wording
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import DISABLED, DISABLED_BECAUSE, DISK_GB, MEMORY_MB, VCPU
from placement.scheduler.provider_index import Rows, Vector
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


class Dimension(NamedTuple):
    """A class, of the node itself or of like providers under it."""

    name: str
    cell: int | None = None
    """A VM's config names its NUMA cell by number."""
    traits: frozenset[str] | None = None


class Limit(NamedTuple):
    reason: str
    """Completes "3 nodes ...", for those that it leaves out."""
    nodes: frozenset[int]
    is_lasting: bool = True


@dataclass(frozen=True)
class Restart:
    """Nodes are positions in `Restarts.nodes`."""

    needs: tuple[int, ...]
    """By dimension."""
    limits: tuple[Limit, ...]
    able: frozenset[int]
    """The nodes that no lasting limit leaves out."""
    hosts: frozenset[int]
    """Those that no limit leaves out."""
    tie: str | None
    """Why it can restart nowhere, whatever the other nodes are like."""


class Restarts:
    """A cluster's nodes as arrays, with each workload's `Restart` once it has been asked for."""

    def __init__(self, state: ClusterState, census: Census, premises: object) -> None:
        self._premises = premises
        # Who shares a node with whom changes with each claim, and is judged in `spare`.
        self._state = ClusterState(
            state.snapshot, state.settings, state.vocabulary, templates=census.templates
        )
        synced = places.nodes_of(state.snapshot, census.cluster)
        self.nodes = [n for n in synced if n.labels.get(DISABLED_BECAUSE) != places.RETIRED]
        self.position = {node.uuid: at for at, node in enumerate(self.nodes)}
        self.is_open = np.array([DISABLED not in node.traits for node in self.nodes], np.bool_)
        self._givers: dict[tuple[Dimension, int], list[Provider]] = {}
        for provider in state.snapshot.providers.values():
            if (at := self.position.get(provider.root_uuid)) is not None:
                for name in provider.inventories.keys() - {DISK_GB}:
                    self._givers.setdefault((_dimension(provider, name), at), []).append(provider)
        main = [Dimension(MEMORY_MB), Dimension(VCPU)]
        self.dimensions = main + sorted({d for d, _ in self._givers}.difference(main), key=_order)
        self._row = {dimension: row for row, dimension in enumerate(self.dimensions)}
        self._arrays = {dimension: self._arrays_of(dimension) for dimension in self.dimensions}
        self._known: dict[str, tuple[Workload, Restart | None]] = {}
        self._limits: dict[object, Limit] = {}
        self._hosts: dict[tuple[Limit, ...], tuple[frozenset[int], frozenset[int]]] = {}

    @classmethod
    def of(cls, state: ClusterState, census: Census) -> "Restarts":
        """Reuse the census's last one while nothing but usage has changed."""
        known = state.snapshot.providers
        ours = places.of_cluster(state.snapshot, census.cluster)
        shapes = {uuid: (known[uuid].shape(), known[uuid].labels) for uuid in ours}
        premises = shapes, known.keys(), state.settings, state.vocabulary.stamp, census.templates
        last: Restarts | None = census.memo.get("restarts")
        if last is None or last._premises != premises:
            last = census.memo["restarts"] = cls(state, census, premises)
        count = sum(len(each.workloads) for each in census.by_node.values())
        if len(last._known) > 2 * count + 1000:  # Those that have gone, or were only supposed.
            present = census.workloads()
            last._known = {u: each for u, each in last._known.copy().items() if u in present}
        return last

    def free(self, snapshot: Snapshot, taken: Allocations) -> Vector:
        """Work out what each node has left, by dimension, once `taken` is in use too."""
        free, index = np.zeros((len(self.dimensions), len(self.nodes))), snapshot.index
        for row, (dimension, (uuids, nodes, are_single)) in enumerate(self._arrays.items()):
            left = snapshot.unallocated(dimension.name)
            for uuid in taken.keys() & index.row.keys():
                left[index.row[uuid]] -= taken[uuid].get(dimension.name, 0)
            left = np.maximum(left[[index.row[uuid] for uuid in uuids]], 0)
            # A sum over larger providers would count pieces that no one request can use.
            (np.add if are_single else np.maximum).at(free[row], nodes, left)
        return np.where(self.is_open, free, -1)

    def limit(self, each: Restriction, *, is_lasting: bool) -> Limit:
        if (key := (each, is_lasting)) not in self._limits:
            nodes = (at for uuid, at in self.position.items() if (uuid in each.uuids) == each.keep)
            self._limits[key] = Limit(each.reason, frozenset(nodes), is_lasting)
        return self._limits[key]

    def __getitem__(self, workload: Workload) -> Restart | None:
        """Work out its restart. None if there is nothing to restart."""
        known = self._known.get(workload.uuid)
        if known is None or known[0] is not workload:
            known = self._known[workload.uuid] = workload, self._restart(workload)
        return known[1]

    def _arrays_of(self, dimension: Dimension) -> tuple[list[str], Rows, bool]:
        """List its providers and their nodes, and say whether each gives just one unit."""
        found = [(p, at) for (d, at), each in self._givers.items() if d == dimension for p in each]
        are_single = all(p.inventories[dimension.name].capacity <= 1 for p, _ in found)
        return [p.uuid for p, _ in found], np.array([at for _, at in found], np.intp), are_single

    def _restart(self, workload: Workload) -> Restart | None:
        if not _runs(workload):
            return None
        claim, guest = workload.claim, workload.guest
        if guest and (guest.missing_since is not None or guest.facts.cpu_models is None):
            is_unread = guest.missing_since is None and guest.facts.running and not claim
            workload = replace(workload, guest=None)
        else:
            is_unread = False
        needs = [0] * len(self.dimensions)
        for uuid, name, amount in usage.entries(workload.in_full().local(self._state.snapshot)):
            dimension = _dimension(self._state.snapshot.providers[uuid], name)
            if (row := self._row.get(dimension)) is not None:
                needs[row] += amount
        if not any(needs):
            return None
        limits = (*self._constraints(workload), *self._offers(needs))
        if is_unread:
            limits = (Limit("not known to suit it, as its config is unread", frozenset(), False),)
        if limits not in self._hosts:
            every = frozenset(self.position.values())
            able = every.intersection(*(each.nodes for each in limits if each.is_lasting))
            self._hosts[limits] = able, able.intersection(*(each.nodes for each in limits))
        tie = None if is_unread else _tie(self._state.snapshot, workload)
        return Restart(tuple(needs), limits, *self._hosts[limits], tie)

    def _constraints(self, workload: Workload) -> list[Limit]:
        def under(demand: Demand) -> list[Restriction]:
            found = constraints.restrictions(self._state, demand)
            return [*found, *self._with_traits(demand)]

        request = workload.claim.asked if workload.claim else None
        try:
            found = under(Demand(workload, Mode.RESTART, request))
        except Refusal:  # Its request names something that is gone.
            found = under(Demand(workload, Mode.RESTART))
        return [
            self.limit(each, is_lasting=not each.passing)
            for each in found
            # One that is moving may be lost from either of its nodes.
            if not isinstance(each, ProviderRestriction) and each.rule != "source"
        ]

    def _with_traits(self, demand: Demand) -> Iterator[Restriction]:
        required, forbidden = node_traits(self._state, demand)
        pools = self._state.settings.pool_names
        for clause in required:
            uuids = frozenset(node.uuid for node in self.nodes if clause & node.traits)
            yield Restriction("required", wording.lacking(clause, pools), uuids)
        for trait in sorted(forbidden):
            uuids = frozenset(node.uuid for node in self.nodes if trait not in node.traits)
            yield Restriction("forbidden", wording.having(trait, pools), uuids)

    def _offers(self, needs: Iterable[int]) -> Iterator[Limit]:
        """Keep to the nodes that have each class, and give that much of it to one guest."""
        for dimension, amount in zip(self.dimensions, needs, strict=True):
            name = dimension.name
            if amount and (dimension, amount) not in self._limits:
                givers = {at: each for (d, at), each in self._givers.items() if d == dimension}
                self._limits[dimension] = Limit(f"without {name}", frozenset(givers))
                willing = frozenset(
                    at
                    for at, each in givers.items()
                    if len(each) > 1 or each[0].inventories[name].allows(amount)
                )
                reason = f"unable to give {wording.quantity(name, amount)} to one guest"
                self._limits[dimension, amount] = Limit(reason, willing, False)
            if amount:
                yield from (self._limits[dimension], self._limits[dimension, amount])


def _runs(workload: Workload) -> bool:
    """Say whether it runs, or was promised that it may: a claim counts even while stopped."""
    claim, guest = workload.claim, workload.guest
    if guest and guest.template:
        return False
    if claim:
        return claim.state != State.DESTROYING
    is_plain = workload.consumer is not None and workload.consumer.owner is None
    return is_plain or bool(
        guest and guest.missing_since is None and guest.facts.running is not False
    )


def _tie(snapshot: Snapshot, workload: Workload) -> str | None:
    if workload.guest:
        return "; ".join(workload.guest.facts.ties) or None
    local: Mapping[str, Mapping[str, int]] = workload.local(snapshot)
    disks = (snapshot.providers[uuid] for uuid in local if DISK_GB in local[uuid])
    names = sorted(each.labels.get(places.STORAGE, each.name) for each in disks)
    return f"it holds disks on the local storage {', '.join(names)}" if names else None


def _dimension(provider: Provider, name: str) -> Dimension:
    if provider.parent_uuid is None:
        return Dimension(name)
    return Dimension(name, provider.labels.get(places.CELL), provider.traits)


def _order(dimension: Dimension) -> tuple[object, ...]:
    name, cell, traits = dimension
    return name, -1 if cell is None else cell, traits is not None, sorted(traits or ())
