"""The questions about a whole cluster: does it survive a node, and how many more guests fit."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from marshmallow.validate import Length

from placement.claims import addresses, quotas, selection
from placement.config.cluster import ClusterSettings
from placement.config.section import setting, table
from placement.config.settings import Settings, look_up
from placement.errors import Invalid
from placement.forms import CommaList, Count, Text
from placement.jobs import building
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.order import Order
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.operations import spare
from placement.operations.reservations import occupancy
from placement.planning import headroom
from placement.planning.failover.admission import spare_of
from placement.planning.failover.ha_replay import HaScheduler
from placement.planning.failover.spare import Spare
from placement.planning.headroom import Headroom, Supply
from placement.planning.plan import Stuck
from placement.scheduler import wording
from placement.scheduler.model import Provider
from placement.scheduler.query import Restriction
from placement.store import clusters, identifiers
from placement.store.state import load_state

MOST_COUNTED = 2000
MOST_ADDED = 100
SECONDS = 20.0
"""A count stops after this, so that its answer comes before a client gives up."""


@dataclass(frozen=True, kw_only=True)
class Share:
    shape: ClaimRequest = setting(table(ClaimRequest), about="A claim's request.")
    count: int = setting(Count(1, MOST_COUNTED), 1, about="How many of it each round has.")


@dataclass(frozen=True, kw_only=True)
class NewNodes:
    like: str = setting(Text(), about="The node to copy, empty and open to claims.")
    count: int = setting(Count(1, MOST_ADDED), 1)


@dataclass(frozen=True, kw_only=True)
class CapacityRequest:
    shape: ClaimRequest | None = setting(table(ClaimRequest), None, about="A claim's request.")
    mix: tuple[Share, ...] = setting(
        CommaList(table(Share), validate=Length(max=20)),
        (),
        about="In place of `shape`: several, claimed in this order, round after round.",
    )
    tolerate_node_failures: int | None = setting(
        Count(0, 2), None, about="By default the cluster's setting."
    )
    add_nodes: tuple[NewNodes, ...] = setting(
        CommaList(table(NewNodes), validate=Length(max=MOST_ADDED)), ()
    )
    remove_nodes: tuple[str, ...] = setting(
        CommaList(Text(), validate=Length(max=1000)),
        (),
        about="Their guests go to the others first.",
    )
    limit: int = setting(Count(1, MOST_COUNTED), MOST_COUNTED, about="Where the count stops.")

    def __post_init__(self) -> None:
        if bool(self.shape) == bool(self.mix):
            raise ValueError("Give either shape or mix.")
        if sum(each.count for each in self.add_nodes) > MOST_ADDED:
            raise ValueError(f"At most {MOST_ADDED} nodes can be added.")
        groups = {(g.name, (g.policy, g.across)) for s in self.shares if (g := s.shape.group)}
        if len(groups) > len(dict(groups)):
            raise ValueError("The shapes of one group must have the same policy.")
        if any(s.shape.adopt or s.shape.reservation or s.shape.preempt for s in self.shares):
            raise ValueError(
                "A shape takes what is free: leave out adopt, reservation and preempt."
            )

    @property
    def shares(self) -> tuple[Share, ...]:
        return (Share(shape=self.shape),) if self.shape else self.mix


@dataclass(frozen=True)
class Answer:
    found: Headroom
    nodes: Mapping[str, int]
    survives: bool
    survives_when_full: bool
    unplaced: Sequence[Stuck]
    tolerate: int


def spare_capacity(tx: ReadTransaction, settings: Settings, cluster: str) -> Spare:
    """Load a cluster for the failover check. A stale one is refused, as its yes could be false."""
    state = load_state(tx, settings)
    state.check_open(cluster)
    return spare_of(state, spare.censuses(tx, settings, {cluster: 0})[cluster])


def survives(found: Spare, failures: int) -> bool:
    return not any(map(found.left, found.losses(failures)))


def ha_scheduler(tx: ReadTransaction, settings: Settings, cluster: str) -> HaScheduler:
    details = clusters.known(tx.connection, settings)[cluster].details
    return HaScheduler.of((details.get("crs") or {}).get("ha"), details.get("version"))


@dataclass(frozen=True)
class Question:
    """All that was loaded for an answer, which is then worked out with no transaction open."""

    cluster: str
    request: CapacityRequest
    state: ClusterState
    mix: Sequence[tuple[Order, int]]
    supplies: Sequence[Supply]
    removed: Sequence[Provider]

    def answer(self) -> Answer:
        cluster, state = self.cluster, self.state
        for each in self.request.add_nodes:
            like = _node(self.state, cluster, each.like)
            for _ in range(each.count):
                state = state.with_node(like.uuid)
        state, unplaced = headroom.without_nodes(state, cluster, self.removed)
        ours = places.of_cluster(state.snapshot, cluster)
        here = Restriction("cluster", f"outside the cluster {cluster}", ours)
        mix = [(_confined(state, order).limited(here), count) for order, count in self.mix]
        if unplaced:
            why = f"The other nodes cannot take {len(unplaced):,} of the removed nodes' guests."
            found = Headroom(state, "remove_nodes", why)
        else:
            most, end = self.request.limit, time.monotonic() + SECONDS
            found = headroom.fill(
                state, cluster, mix, self.supplies, most, lambda: time.monotonic() > end
            )
        tolerate, gone = state.censuses[cluster].tolerate, {node.uuid for node in self.removed}

        def is_safe(of: ClusterState) -> bool:
            return not unplaced and survives(spare_of(of, of.censuses[cluster]), max(1, tolerate))

        nodes = {
            places.node_name(node): found.by_node[node.uuid]
            for node in places.nodes_of(state.snapshot, cluster)
            if node.uuid not in gone
        }
        return Answer(found, nodes, is_safe(state), is_safe(found.state), unplaced, tolerate)


def question(
    tx: ReadTransaction, settings: Settings, cluster: str, project: str, request: CapacityRequest
) -> Question:
    own = settings.cluster[cluster]
    tolerate = request.tolerate_node_failures
    tolerated = {cluster: own.tolerate_node_failures if tolerate is None else tolerate}
    census = spare.censuses(tx, settings, tolerated)[cluster]
    state = load_state(tx, settings)
    state.check_open(cluster)
    removed = list(
        {n.uuid: n for n in (_node(state, cluster, n) for n in request.remove_nodes)}.values()
    )
    if removed or request.add_nodes:  # Supposed nodes must not displace what claims have cached.
        census = replace(census, memo={})
    leaving = [w for node in removed for w in census.residents(node.uuid).workloads.values()]
    parts = [
        load_state(tx, settings, (), s.shape, project, name=headroom.name_of(s.shape))
        for s in request.shares
    ]
    parts.append(load_state(tx, settings, leaving))
    state = replace(
        state,
        members={rule: each for part in parts for rule, each in part.members.items()},
        policies={rule: each for part in parts for rule, each in part.policies.items()},
        templates=census.templates,
        censuses={cluster: census},
    )
    shapes = [each.shape for each in request.shares]
    for each in shapes:
        building.check(settings, each, None)
    if any(each.preemptible for each in shapes) and occupancy.set_aside(tx.snapshot):
        raise Invalid("Backfill on set-aside nodes is not counted: leave out preemptible.")
    mix = [(Order(project, "shape", "", each.shape, {}), each.count) for each in request.shares]
    supplies = list(_supplies(tx, state, own, project, shapes))
    return Question(cluster, request, state, mix, supplies, removed)


def _confined(state: ClusterState, order: Order) -> Order:
    return building.confined(state.snapshot, state.settings, order)


def _node(state: ClusterState, cluster: str, typed: str) -> Provider:
    ours = places.nodes_named(state.snapshot, [typed]) & places.of_cluster(state.snapshot, cluster)
    if not ours:
        raise Invalid(f"The cluster {cluster} has no node {typed}.")
    return state.snapshot.providers[min(ours)]


def _supplies(
    tx: ReadTransaction,
    state: ClusterState,
    cluster: ClusterSettings,
    project: str,
    shapes: Sequence[ClaimRequest],
) -> Iterator[Supply]:
    settings, one_each = state.settings, [1] * len(shapes)
    if cluster.max_guests is not None:
        left = cluster.max_guests - selection.guest_count(tx, state, cluster)
        yield Supply("max_guests", f"max_guests is {cluster.max_guests:,}.", left, one_each)
    first, last = cluster.vmid_range
    space = identifiers.vmid_space(cluster.name)
    left = identifiers.count_free(
        tx, space, [(first, last)], cluster.vmid_cooldown, settings.rulebook.vmids
    )
    yield Supply("vmids", f"No VMID from {first} to {last} is left (vmid_range).", left, one_each)
    pools = [
        each.ip_pool and look_up("IP pool", each.ip_pool, settings.ip_pools)[0] for each in shapes
    ]
    for name in sorted(set(filter(None, pools))):
        left, takes = addresses.count_free(tx, settings, name), [int(p == name) for p in pools]
        yield Supply("addresses", f"The IP pool {name} has no address left.", left, takes)
    for name, left in quotas.left(tx, settings, project).items():
        takes = one_each if name == "claims" else [each.totals.get(name, 0) for each in shapes]
        why = f"The quota of {project} has no {wording.noun(name)} left."
        yield Supply("quota", why, left, takes)
