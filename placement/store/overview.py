"""How full each node, pool and storage is. It takes a few queries, however many there are."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from placement.config.settings import Settings, look_up
from placement.db.tables.claims import claims, guests, moves
from placement.db.tables.ledger import allocations, consumers, providers
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.guest import REPLICA_TYPE
from placement.model.move import MoveState
from placement.scheduler import names, wording
from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB, POOL_PREFIX, custom_name
from placement.scheduler.snapshot import Snapshot
from placement.store import clusters


@dataclass(frozen=True, slots=True)
class Usage:
    """Of one class. In a sum, one provider's free capacity does not offset another's excess."""

    capacity: int = 0
    used: int = 0
    pending: int = 0
    """The part of `used` that is held for a guest that is not there."""
    free: int = 0
    excess: int = 0
    reserved: int = 0
    """What is kept back from guests, and so is no part of `capacity`."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.capacity + other.capacity,
            self.used + other.used,
            self.pending + other.pending,
            self.free + other.free,
            self.excess + other.excess,
            self.reserved + other.reserved,
        )


Usages = Mapping[str, Usage]


@dataclass(frozen=True)
class Node:
    name: str
    node: str
    cluster: str | None
    uuid: str
    pools: Sequence[str]
    disabled_because: str | None
    cordoned: bool
    set_aside: bool
    labels: Mapping[str, str]
    guests: int
    resources: Usages
    """Of its whole tree, without the shared storage that it reaches."""

    @property
    def state(self) -> str:
        return "disabled" if self.disabled_because else "enabled"


@dataclass(frozen=True)
class Pool:
    name: str
    nodes: int
    guests: int
    resources: Usages


@dataclass(frozen=True)
class Storage:
    name: str
    storage: str | None
    cluster: str | None
    node: str | None
    uuid: str
    shared: bool
    reached_by: Sequence[str]
    """Nodes' UUIDs."""
    same_space_as: Sequence[str]
    resources: Usages


@dataclass(frozen=True)
class Overview:
    nodes: Sequence[Node]
    pools: Sequence[Pool]
    storages: Sequence[Storage]


def read(
    reading: ReadTransaction,
    settings: Settings,
    cluster: str | None = None,
    pool: str | None = None,
) -> Overview:
    """Read the nodes, pools and storages.

    With a filter, pools and storages are those of the nodes that pass it.
    """
    known = sorted(reading.snapshot.providers.values(), key=lambda provider: provider.name)
    pending = _pending(reading.connection)
    usages = {provider.uuid: _usages(reading.snapshot, provider, pending) for provider in known}
    pool_names = _pool_names(settings, known)
    nodes = _nodes(reading, settings, known, usages, pool_names)
    pools = sorted(pool_names.values())
    if cluster:
        present = [*settings.cluster, *(node.cluster for node in nodes if node.cluster)]
        cluster, _ = look_up("cluster", cluster, dict.fromkeys(present))
        nodes = [node for node in nodes if node.cluster == cluster]
        pools = sorted({name for node in nodes for name in node.pools})
    if pool:
        traits = (pool.upper(), custom_name("POOL", pool))
        pool = next((pool_names[trait] for trait in traits if trait in pool_names), pool)
        pool, _ = look_up("pool", pool, dict.fromkeys(pool_names.values()))
        nodes, pools = [node for node in nodes if pool in node.pools], [pool]
    storages = _storages(reading.snapshot, known, nodes, usages)
    if cluster or pool:
        storages = [storage for storage in storages if storage.reached_by]
    return Overview(nodes, [_pool(name, nodes) for name in pools], storages)


def summed(several: Iterable[Usages]) -> Usages:
    total: dict[str, Usage] = {}
    for usages in several:
        for name, usage in usages.items():
            total[name] = total[name] + usage if name in total else usage
    return total


def claims_by_state(connection: Connection, **equal: str) -> dict[str, int]:
    """As replies show them: a move under way hides the claim's own state."""
    under_way = (moves.c.consumer_uuid == claims.c.uuid) & (moves.c.state == MoveState.MOVING)
    state = func.coalesce(moves.c.state, claims.c.state)
    query = select(state, func.count()).outerjoin_from(claims, moves, under_way).group_by(state)
    query = query.where(*(claims.c[key] == value for key, value in equal.items()))
    return dict(connection.execute(query).all())


def _nodes(
    reading: ReadTransaction,
    settings: Settings,
    known: Sequence[Provider],
    usages: Mapping[str, Usages],
    pool_names: Mapping[str, str],
) -> list[Node]:
    closed = clusters.closed_to_claims(reading.connection, reading.snapshot, settings, reading.now)
    guest_counts = _guest_counts(reading.connection)
    trees = defaultdict(list)
    for provider in known:
        own = dict(usages[provider.uuid])
        if reading.snapshot.first_on_space(provider.uuid, DISK_GB) != provider.uuid:
            own[DISK_GB] = Usage(used=own[DISK_GB].used, pending=own[DISK_GB].pending)
        trees[provider.root_uuid].append(own)
    nodes = []
    for root in filter(places.is_node, known):
        cluster, name = root.labels.get(places.CLUSTER), places.node_name(root)
        nodes.append(
            Node(
                name=root.name,
                node=name,
                cluster=cluster,
                uuid=root.uuid,
                pools=sorted(pool_names[trait] for trait in root.traits & pool_names.keys()),
                disabled_because=_why_disabled(root)
                or (places.UNSEEN if cluster in closed else None),
                cordoned=names.CORDONED in root.traits,
                set_aside=names.SET_ASIDE in root.traits,
                labels=root.labels.get(places.LABELS, {}),
                guests=guest_counts.get((cluster, name), 0),
                resources=summed(trees[root.uuid]),
            )
        )
    return nodes


def _why_disabled(root: Provider) -> str | None:
    if names.DISABLED not in root.traits:
        return None
    return str(root.labels.get(names.DISABLED_BECAUSE, f"marked {names.DISABLED}"))


def _pool(name: str, nodes: Sequence[Node]) -> Pool:
    members = [node for node in nodes if name in node.pools]
    resources = summed(node.resources for node in members)
    return Pool(name, len(members), sum(node.guests for node in members), resources)


def _pool_names(settings: Settings, known: Iterable[Provider]) -> dict[str, str]:
    """By trait, as the config spells them. A pool may also be a trait that was set by hand."""
    traits = set[str]().union(*(provider.traits for provider in known))
    pools = (t for t in traits.union(settings.pool_names) if t.startswith(POOL_PREFIX))
    return {trait: wording.pool_name(trait, settings.pool_names) for trait in pools}


def _storages(
    snapshot: Snapshot,
    known: Sequence[Provider],
    nodes: Sequence[Node],
    usages: Mapping[str, Usages],
) -> list[Storage]:
    by_uuid = {node.uuid: node for node in nodes}
    in_trees = [provider for provider in known if provider.root_uuid in by_uuid]
    storages = []
    for disk in known:
        if DISK_GB not in usages[disk.uuid]:
            continue
        host, shared = by_uuid.get(disk.root_uuid), names.SHARES in disk.traits
        reaching = {host.uuid} if host else set()
        if shared:
            reaching |= {each.root_uuid for each in in_trees if each.aggregates & disk.aggregates}
        storages.append(
            Storage(
                name=disk.name,
                storage=disk.labels.get(places.STORAGE),
                cluster=disk.labels.get(places.CLUSTER),
                node=host.node if host else None,
                uuid=disk.uuid,
                shared=shared,
                reached_by=sorted(reaching),
                same_space_as=[
                    snapshot.providers[uuid].name
                    for uuid in snapshot.siblings(disk.uuid, DISK_GB)
                    if uuid != disk.uuid
                ],
                resources={DISK_GB: usages[disk.uuid][DISK_GB]},
            )
        )
    return storages


def _usages(
    snapshot: Snapshot, provider: Provider, pending: Mapping[tuple[str, str], int]
) -> Usages:
    usages = {}
    for name in {*provider.inventories, *provider.used}:
        used, free = provider.used.get(name, 0), provider.free(name)
        held = pending.get((provider.uuid, name), 0)
        reserved = provider.inventories[name].reserved if name in provider.inventories else 0
        available = max(0, snapshot.free_on(provider.uuid, name))
        usages[name] = Usage(used + free, used, held, available, max(0, -free), reserved)
    return dict(sorted(usages.items()))


def _pending(connection: Connection) -> dict[tuple[str, str], int]:
    """While a guest moves, its own consumer holds the target, and another one what it runs on."""
    seen = select(guests.c.consumer_uuid)
    replicas = select(consumers.c.uuid).where(
        consumers.c.type == REPLICA_TYPE, consumers.c.owner.is_not(None)
    )
    moving = (moves.c.state == MoveState.MOVING) & moves.c.consumer_uuid.in_(seen)
    consumer, place = allocations.c.consumer_uuid, allocations.c.provider_uuid
    sums = select(place, allocations.c.resource_class, func.sum(allocations.c.amount))
    sums = sums.group_by(place, allocations.c.resource_class)
    guestless = sums.where(
        ~seen.where(guests.c.consumer_uuid == consumer).exists(),
        consumer.not_in(select(moves.c.migration_uuid).where(moving)),
        consumer.not_in(replicas),
    )
    targets = sums.where(
        moving,
        moves.c.consumer_uuid == consumer,
        providers.c.uuid == place,
        providers.c.root_uuid == moves.c.target_uuid,
    )
    pending: dict[tuple[str, str], int] = defaultdict(int)
    for uuid, name, amount in connection.execute(guestless.union_all(targets)):
        pending[uuid, name] += int(amount)
    return pending


def _guest_counts(connection: Connection) -> dict[tuple[str | None, str], int]:
    place = (guests.c.cluster, guests.c.node)
    query = select(*place, func.count()).where(~guests.c.template).group_by(*place)
    return {(cluster, node): count for cluster, node, count in connection.execute(query)}
