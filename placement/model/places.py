"""What providers stand for in Proxmox, by the labels that sync puts on them."""

from collections.abc import Callable, Collection, Iterable, Mapping

from placement.errors import Invalid, did_you_mean
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE, DISK_GB, SHARES, custom_name
from placement.scheduler.snapshot import Snapshot

CLUSTER = "cluster"
NODE = "node"
"""On a node: Proxmox's name for it."""
STORAGE = "storage"
"""On a provider with DISK_GB: the storage's id."""
CONTENT = "content"
"""Beside STORAGE: what it takes, of `images` and `rootdir`."""
CONTENT_FOR = {"qemu": "images", "lxc": "rootdir"}
STORAGE_TYPE = "storage_type"
"""Beside STORAGE: such as `lvmthin`."""
THICK = "thick"
"""Beside STORAGE: the kinds of guest whose disks take their full size there at once."""
CELL = "cell"
"""On a NUMA cell: its number on the host."""
SHARED_STORAGES = "shared_storages"
"""On a node: the ids of the shared storages that it reaches, whatever they hold."""
LOCAL_STORAGES = "local_storages"
"""On a node: the ids of its own storages, whatever they hold."""
CPU = "cpu"
"""On a node: the fields of a `cpus.Cpu`."""
MAPPINGS = "mappings"
"""On a node: the mappings that have an entry for it, as in `GuestFacts.mappings`."""
MEDIATED = "mediated"
"""On a node: the ids of its PCI mappings that give mediated devices."""
BRIDGES = "bridges"
"""On a node: its bridges and vnets, spelled as Proxmox wants them."""
FILES = "files"
"""On a node: those of the guests' `files` that it has."""
OSTEMPLATES = "ostemplates"
"""On a node: the volume ids of the container templates that it can read."""
LABELS = "labels"
"""On a node: the operator's own, such as its rack."""
ADDED = "added_by_sync"
"""The traits, aggregates and classes that are the service's to remove, not an operator's."""
OFFLINE, IN_MAINTENANCE = "offline", "in maintenance"
"""Why a node is disabled that Proxmox's HA passes over too."""
REMOVED = "removed"
"""Why a node is disabled that a capacity question supposes gone. It counts as offline."""
CORDON = "cordoned"
SILENT = "not answering"
RETIRED = "no longer synced"
"""Why a provider is disabled that has left its cluster, or its `nodes`, and cannot go yet."""
UNSEEN = "not seen for too long"
"""Why the nodes of a stale cluster are disabled."""
UNCONFIGURED = "in a cluster that is not in the config"


def sync_owner(cluster: str) -> str:
    """The owner of a cluster's providers, and of the consumers that sync makes for it."""
    return f"sync of {cluster}"


def node_name(root: Provider) -> str:
    return str(root.labels.get(NODE, root.name))


def is_node(provider: Provider) -> bool:
    return provider.parent_uuid is None and SHARES not in provider.traits


def is_up(node: Provider) -> bool:
    """Say whether sync finds nothing wrong with a node, though its operator may have closed it."""
    return node.labels.get(DISABLED_BECAUSE) in (None, CORDON, IN_MAINTENANCE)


def has_bridge(node: Provider, name: str) -> bool:
    """Say whether a guest can attach to this bridge or vnet. Without sync, a trait says so."""
    if BRIDGES in node.labels:
        return name in node.labels[BRIDGES]
    return custom_name("BRIDGE", name) in node.traits


def domains(snapshot: Snapshot, label: str) -> Mapping[str, str]:
    """Find the value of this label on each node that has it, by UUID and in lower case."""

    def find() -> dict[str, str]:
        own = ((uuid, each.labels.get(LABELS, ())) for uuid, each in snapshot.providers.items())
        return {uuid: labels[label].lower() for uuid, labels in own if label in labels}

    return snapshot.cached(("domains", label), find)


def select(snapshot: Snapshot, test: Callable[[Provider], object]) -> frozenset[str]:
    return frozenset(uuid for uuid, provider in snapshot.providers.items() if test(provider))


def of_cluster(snapshot: Snapshot, cluster: str) -> frozenset[str]:
    return owned_by(snapshot, sync_owner(cluster))


def owned_by(snapshot: Snapshot, owner: str | None) -> frozenset[str]:
    index = snapshot.index
    return snapshot.cached(
        ("owned", owner), lambda: frozenset(index.uuid_objects[index.owned_by([owner])])
    )


def nodes_of(snapshot: Snapshot, cluster: str) -> list[Provider]:
    """List a cluster's nodes by name, retired ones too."""
    return list(nodes_by_name(snapshot, cluster).values())


def nodes_by_name(snapshot: Snapshot, cluster: str) -> Mapping[str, Provider]:
    def find() -> dict[str, Provider]:
        index = snapshot.index
        uuids = index.uuid_objects[index.owned_by([sync_owner(cluster)]) & index.nodes]
        return {node_name(node): node for node in map(snapshot.providers.__getitem__, uuids)}

    return snapshot.cached(("nodes", cluster), find)


def roots_named(snapshot: Snapshot, cluster: str, names: Collection[str]) -> frozenset[str]:
    """Find the UUIDs of the cluster's nodes with exactly these names."""
    return frozenset(node.uuid for node in nodes_of(snapshot, cluster) if node_name(node) in names)


def nodes_named(snapshot: Snapshot, names: Iterable[str]) -> frozenset[str]:
    """By Proxmox's name, `cluster/node` or UUID, in any case. A name may match in two clusters."""
    nodes = filter(is_node, snapshot.providers.values())
    return _named("node", names, nodes, lambda node: (node_name(node), node.name, node.uuid))


def one_node(snapshot: Snapshot, name: str) -> Provider:
    nodes = [snapshot.providers[uuid] for uuid in nodes_named(snapshot, [name.strip()])]
    if len(nodes) > 1:
        choices = " or ".join(sorted(f"{node.name} ({node.uuid})" for node in nodes))
        raise Invalid(f"{name} could be {choices}. Give the node's UUID.")
    return nodes[0]


def storages_named(snapshot: Snapshot, name: str) -> frozenset[str]:
    """By Proxmox's id, or by the provider's name or UUID."""
    disks = (each for each in snapshot.providers.values() if DISK_GB in each.inventories)
    return _named(
        "storage", [name], disks, lambda d: (d.labels.get(STORAGE, d.name), d.name, d.uuid)
    )


def _named(
    what: str,
    names: Iterable[str],
    providers: Iterable[Provider],
    spellings: Callable[[Provider], tuple[str, ...]],
) -> frozenset[str]:
    exact: dict[str, set[str]] = {}
    any_case: dict[str, set[str]] = {}
    for provider in providers:
        for spelling in spellings(provider):
            exact.setdefault(spelling, set()).add(provider.uuid)
            any_case.setdefault(spelling.lower(), set()).add(provider.uuid)
    found: set[str] = set()
    for name in names:
        if name.lower() not in any_case:
            raise Invalid(f"There is no {what} {name}.{did_you_mean(name, exact)}")
        found |= exact.get(name) or any_case[name.lower()]
    return frozenset(found)
