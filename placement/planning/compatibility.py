"""The constraints by which an existing guest really runs on another node, and stays there."""

from collections.abc import Callable, Hashable, Iterator

from placement.model import cpus, places
from placement.model.guest import Guest
from placement.model.state import ClusterState
from placement.planning import ha
from placement.planning.demand import Demand, Mode, NamedRestriction
from placement.scheduler.model import Provider
from placement.scheduler.names import VCPU
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


def storages(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Also those that nothing is allocated on: an ISO's, a LUN's, or only a snapshot's."""
    if not (guest := demand.migrant):
        return
    for name in guest.facts.shared_storages:
        reason = f"unable to reach the storage {name}"
        yield _listing(state, guest, "storage", reason, places.SHARED_STORAGES, name)
    for name in guest.facts.copies:
        if not _is_allocated(state, demand, name):
            reason = f"without the storage {name}"
            yield _listing(state, guest, "storage", reason, places.LOCAL_STORAGES, name)


def bridges(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if not (guest := demand.migrant):
        return
    for bridge in guest.facts.bridges:
        having = _where(state, guest, places.has_bridge, bridge)
        # A stopped guest whose bridge is nowhere cannot start anywhere, so a move costs it nothing.
        if having or guest.facts.running is not False:
            yield Restriction("bridge", f"without the bridge {bridge}", having)


def cpu(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if guest := demand.migrant:
        # A pending model matters only at the next start.
        for number, model in enumerate(guest.facts.cpu_models or ()):
            yield from cpu_model(state.snapshot, guest, model, live=demand.is_live and not number)


def cpu_model(snapshot: Snapshot, guest: Guest, model: str, *, live: bool) -> Iterator[Restriction]:
    """Keep to the nodes that run this model as the guest's own node does."""
    nodes = places.nodes_by_name(snapshot, guest.cluster)
    home = cpus.of(nodes[guest.node]) if guest.node in nodes else None
    if flags := cpus.flags_needed(model, guest.facts.cpu_flags, home):
        uuids = frozenset(n.uuid for n in nodes.values() if cpus.has(cpus.of(n), flags))
        yield Restriction("cpu", f"without the CPU flags that it needs as {model}", uuids)
    if cpus.needs_like_cpu(model, live=live):
        # A running VM sees no more than the CPU that it started on.
        origin = nodes.get(guest.facts.started_on or "") if live else None
        uuids = frozenset(
            node.uuid
            for name, node in nodes.items()
            if name == guest.node
            or node is origin
            or cpus.stands_in_for(cpus.of(node), home)
            or (origin and cpus.stands_in_for(cpus.of(node), cpus.of(origin)))
        )
        reason = f"not known to have all of {guest.node}'s CPU, which the model {model} needs"
        yield Restriction("cpu", reason, uuids)


def threads(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """A VM starts only where all its CPUs fit, also those that are not plugged in."""
    if (guest := demand.migrant) and (needed := guest.facts.threads) > 1:
        enough = _where(state, guest, _has_threads, needed)
        yield Restriction("cpu", f"with fewer than the {needed} threads that it needs", enough)


def mapped_devices(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if guest := demand.migrant:
        for name in guest.facts.mappings:
            reason = f"without an entry in the mapping {name}"
            yield _listing(state, guest, "mapping", reason, places.MAPPINGS, name)


def files(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Proxmox moves a guest without its snippets, and then cannot start it."""
    if not (guest := demand.migrant):
        return
    home = places.nodes_by_name(state.snapshot, guest.cluster).get(guest.node)
    for volume in guest.facts.files:
        reason = f"without the file {volume}"
        if ":snippets/" in volume and not (home and volume in home.labels.get(places.FILES, ())):
            reason = (
                f"not known to have the file {volume} (Proxmox lists snippets only to a token "
                f"with Datastore.Allocate on /storage/{volume.partition(':')[0]})"
            )
        yield _listing(state, guest, "file", reason, places.FILES, volume)


def replication(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if not (guest := demand.migrant):
        return
    if demand.mode is Mode.RESTART and (nodes := guest.facts.restart_nodes) is not None:
        uuids = places.roots_named(state.snapshot, guest.cluster, nodes)
        yield Restriction("replication", "without a replica of its disks", uuids)
    elif demand.is_live and guest.facts.replicated_to:
        reason = "without a replica of it, which a running VM with replication needs"
        uuids = places.roots_named(state.snapshot, guest.cluster, guest.facts.replicated_to)
        yield Restriction("replication", reason, uuids)


def ha_nodes(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    if not (guest := demand.workload.guest if demand.mode is Mode.AUDIT else demand.migrant):
        return
    for rule in ha.node_rules(guest):
        nodes, name = places.nodes_by_name(state.snapshot, guest.cluster), rule["name"]
        allowed = places.roots_named(state.snapshot, guest.cluster, ha.priorities(rule, nodes))
        reason = f"outside the HA rule {name}"
        yield NamedRestriction("ha_rule", reason, allowed, name=name, scope=guest.cluster)
        if demand.leaves and ha.fails_back(guest):
            lost = [guest.node] if demand.mode is Mode.RESTART else []
            best = places.roots_named(state.snapshot, guest.cluster, ha.favoured(rule, nodes, lost))
            reason = f"of a lower priority in the HA rule {name}, so HA would not leave it there"
            yield Restriction("ha_rule", reason, best, passing=demand.mode is Mode.RESTART)


CONSTRAINTS = [storages, bridges, cpu, threads, mapped_devices, files, replication, ha_nodes]


def _where(
    state: ClusterState, guest: Guest, test: Callable[..., bool], *given: Hashable
) -> frozenset[str]:
    """Find the nodes that pass `test(node, *given)`. Thousands of guests may ask the same."""
    nodes = places.nodes_by_name(state.snapshot, guest.cluster).values()
    return state.snapshot.cached(
        (guest.cluster, test, given), lambda: frozenset(n.uuid for n in nodes if test(n, *given))
    )


def _listing(
    state: ClusterState, guest: Guest, rule: str, reason: str, label: str, item: str
) -> Restriction:
    """Keep to the nodes that list the item under this label."""
    return Restriction(rule, reason, _where(state, guest, _lists, label, item))


def _lists(node: Provider, label: str, item: str) -> bool:
    return item in node.labels.get(label, ())


def _has_threads(node: Provider, needed: int) -> bool:
    return VCPU in node.inventories and node.inventories[VCPU].total >= needed


def _is_allocated(state: ClusterState, demand: Demand, storage: str) -> bool:
    """Say whether the search for its disks covers this storage, which a move may exchange."""
    known, guest = state.snapshot.providers, demand.workload.guest
    held = (known[uuid] for uuid in (guest.charge or {} if guest else {}) if uuid in known)
    return demand.mode is Mode.MOVE and any(p.labels.get(places.STORAGE) == storage for p in held)
