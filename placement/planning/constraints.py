"""Where a workload may stand. To add a constraint, write one function and list it below.

Each yields the restrictions that it puts on one demand. Claims, resizes, adoptions, moves, drains,
bookings and their explanations all take them from here.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from placement.config.settings import look_up
from placement.errors import Invalid
from placement.model import places
from placement.model.state import ClusterState
from placement.planning import compatibility, ha, projects, rules, storage_policy, templates
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.scheduler.names import custom_name
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot

Constraint = Callable[[ClusterState, Demand], Iterable[Restriction]]


def named_target(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if target := demand.move.target:
        uuids = places.nodes_named(state.snapshot, [target])
        yield Restriction("target", "not the one named", uuids)


def another_node_of_its_cluster(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.leaves and (source := state.node_of(demand.workload)):
        yield Restriction("source", "where it is now", frozenset([source.uuid]), keep=False)
        same = places.owned_by(state.snapshot, source.owner)
        yield Restriction("cluster", "in another cluster", same)


def shared_storages(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if not demand.leaves:
        return
    snapshot, workload, index = state.snapshot, demand.workload, state.snapshot.index

    def roots_reaching(uuid: str) -> frozenset[str]:
        return frozenset(
            index.uuid_objects[index.roots_with(index.link_provider == index.row[uuid])]
        )

    for uuid in sorted(workload.allocations.keys() - workload.local(snapshot).keys()):
        reaching = snapshot.cached(("reaching", uuid), partial(roots_reaching, uuid))
        reason = f"unable to reach {snapshot.providers[uuid].name}"
        yield Restriction("storage", reason, reaching)


def named_cluster(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.request and demand.request.cluster:
        name, _ = look_up("cluster", demand.request.cluster, state.settings.cluster)
        uuids = places.of_cluster(state.snapshot, name)
        yield Restriction("cluster", f"outside the cluster {name}", uuids)


def named_nodes(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.request and demand.request.nodes:
        names: Sequence[str] = demand.request.nodes
        if demand.leaves or demand.mode is Mode.AUDIT:  # One may have left since it was placed.
            names = [name for name in names if _is_a_node(state.snapshot, name)]
        uuids = places.nodes_named(state.snapshot, names)
        yield Restriction("nodes", "not among those named", uuids)


def ip_pool(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    claim, settings = demand.workload.claim, state.settings
    if not (demand.request and demand.request.ip_pool) or (claim and claim.ip):
        return
    name, pool = look_up("IP pool", demand.request.ip_pool, settings.ip_pools)
    projects.check_ip_pool(settings, demand.workload.project, name)
    if pool.clusters:
        served = (places.of_cluster(state.snapshot, c) for c in settings.cluster if pool.serves(c))
        reason = f"outside the clusters of the IP pool {name}"
        yield Restriction("ip_pool", reason, frozenset().union(*served))


def ip_pool_bridge(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if bridge := _pool_bridge(state, demand):
        index = state.snapshot.index
        having = index.uuid_objects[index.with_any_trait([custom_name("BRIDGE", bridge)])]
        yield Restriction("bridge", f"without the bridge {bridge}", frozenset(having))


def template(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.request and demand.request.source and not demand.workload.guest:
        yield from templates.restrictions(
            state, demand, demand.request, _pool_bridge(state, demand)
        )


def callers_limits(_: ClusterState, demand: Demand) -> Iterable[Restriction]:
    return demand.limits


def open_clusters(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if demand.mode in (Mode.ARRIVE, Mode.MOVE):
        yield from (unseen(state.snapshot, name) for name in state.closed)


_OF_SIZES: list[Constraint] = [
    projects.growth,
    projects.storages,
    storage_policy.excluded_storages,
    storage_policy.default_storage,
]
"""These bear on a resize too, which may take more, or add a disk."""

CONSTRAINTS: list[Constraint] = [
    named_target,
    another_node_of_its_cluster,
    shared_storages,
    *compatibility.CONSTRAINTS,
    named_cluster,
    named_nodes,
    ip_pool,
    ip_pool_bridge,
    template,
    rules.required,
    rules.pinned,
    rules.affinity,
    projects.nodes,
    open_clusters,
    callers_limits,
    *_OF_SIZES,
]
"""An explanation counts each node under the first of these that rules it out.

The default storage gives way only to the constraints that come before it.
"""


def restrictions(state: ClusterState, demand: Demand) -> list[Restriction]:
    """What all the constraints say of this demand."""
    bearing = _OF_SIZES if demand.mode is Mode.RESIZE else CONSTRAINTS
    return [each for constraint in bearing for each in constraint(state, demand)]


def allow(state: ClusterState, demand: Demand, node: str) -> bool:
    """Whether no constraint rules out the node, resources aside."""
    on_nodes = (r for r in restrictions(state, demand) if not isinstance(r, ProviderRestriction))
    return all((node in each.uuids) == each.keep for each in on_nodes)


def penalties(state: ClusterState, demand: Demand) -> Counter[str]:
    """By node: what counts against it, whatever its score."""
    found = Counter(demand.avoided)
    found.update(rules.penalties(state, demand))
    if guest := demand.migrant:
        nodes = places.nodes_by_name(state.snapshot, guest.cluster) if guest.facts.ha_rules else {}
        for preferred in ha.node_rules(guest):
            best = ha.favoured(preferred, nodes, [guest.node])
            found.subtract(nodes[name].uuid for name in best if name in nodes)
        # Going to a replica copies only the changes, and needs no new space.
        known = state.snapshot.providers
        found.subtract({known[uuid].root_uuid for uuid in demand.workload.replicas})
    return found


def unseen(snapshot: Snapshot, cluster: str) -> Restriction:
    """Keep off a cluster that is closed to claims."""
    reason = f"in {cluster}, which has not been seen for too long"
    return Restriction(
        "stale", reason, places.of_cluster(snapshot, cluster), keep=False, passing=True
    )


def _is_a_node(snapshot: Snapshot, name: str) -> bool:
    def find() -> bool:
        try:
            return bool(places.nodes_named(snapshot, [name]))
        except Invalid:
            return False

    return snapshot.cached(("is a node", name), find)


def _pool_bridge(state: ClusterState, demand: Demand) -> str | None:
    """Name the bridge that a guest which is yet to be built needs for its address."""
    request, claim = demand.request, demand.workload.claim
    if not (request and request.ip_pool) or demand.workload.guest:
        return None
    if claim and claim.ip:
        return claim.details.get("bridge")
    return look_up("IP pool", request.ip_pool, state.settings.ip_pools)[1].bridge
