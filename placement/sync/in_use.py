"""Holds the addresses and VMIDs that a cluster uses outside its guests. Notes what is unread."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from placement.errors import listing
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.proxmox import ClusterView
from placement.proxmox.view import NodeNetwork
from placement.store import identifiers
from placement.store.clusters import Cluster
from placement.store.identifiers import Identifier, of_address
from placement.sync.entries import Entries

SDN = "the SDN"

Held = set[Identifier]


@contextmanager
def updating(ledger: Ledger, cluster: str, view: ClusterView) -> Iterator[None]:
    """Hold what is new first and let go last, since an identifier may pass to or from a guest.

    What could not be read stays held, and an unhealthy view only adds.
    """
    with ledger.read() as reading:
        changes = list(_changes(reading, cluster, view))
    _write(ledger, {holder: old | new for holder, old, new in changes if new - old})
    yield
    _write(ledger, {holder: new for holder, old, new in changes if old - new})


def _write(ledger: Ledger, wanted: Mapping[str, Held]) -> None:
    if wanted:
        with ledger.write() as tx:
            for holder, each in wanted.items():
                identifiers.hold_exactly(tx, holder, each)


def with_coverage(cluster: Cluster, view: ClusterView, entries: Entries) -> Cluster:
    """The cluster, noting whose addresses this healthy view leaves unknown."""
    causes = {
        node: _why_unread(network, entries, was_read=node in cluster.read)
        for node, network in view.networks.items()
    }
    causes[SDN] = None if view.sdn or SDN in cluster.read else "It could not be read."
    unread = {name: cause for name, cause in causes.items() if cause}
    ranges = sorted([str(a), str(b)] for a, b in view.sdn.dhcp_ranges) if view.sdn else None
    silent = {node for node, network in view.networks.items() if network.trouble}
    # An admin's word covers what was unread then, and no later guest on a node that answers.
    same = {
        name
        for name in unread
        if name in silent or unread[name] == (cluster.unread or {}).get(name)
    }
    return replace(
        cluster,
        unread=unread,
        read=sorted(causes.keys() - unread.keys()),
        skipped=[name for name in cluster.skipped if name in same],
        dhcp_ranges=cluster.dhcp_ranges if ranges is None else ranges,
    )


def _why_unread(network: NodeNetwork, entries: Entries, *, was_read: bool) -> str | None:
    vmids = network.unread_configs
    if was_read:
        known = (entries.guests.get(vmid) for vmid in vmids)
        # A claim's new guest has the claim's address.
        new = [g.vmid for g in known if g and g.facts.addresses is None]
        vmids = () if network.trouble else tuple(v for v in new if v not in entries.claims)
    elif network.trouble and (vmids or network.addresses is None):
        return f"{network.trouble}."
    elif network.addresses is None:
        return "Its network could not be read."
    elif network.has_unasked_guests:
        return "Its guests are still being asked for their addresses."
    return f"The configs of {listing(vmids, 5)} could not be read." if vmids else None


def _changes(
    tx: ReadTransaction, cluster: str, view: ClusterView
) -> Iterator[tuple[str, Held, Held]]:
    """Each holder, with what it has and what it should have."""
    held = identifiers.held_in_cluster(tx.connection, cluster)
    seen = {
        identifiers.cluster_holder(cluster, what): each
        for what, each in _seen(cluster, view).items()
    }
    for holder in held.keys() | seen.keys():
        before = held.get(holder, set())
        wanted, is_complete = seen.get(holder, (set(), True))
        yield holder, before, wanted if is_complete and view.healthy else wanted | before


def _seen(cluster: str, view: ClusterView) -> Mapping[str, tuple[Held, bool]]:
    """By what uses them: its identifiers, and whether those are known to be all."""
    seen = {SDN: (set(map(of_address, view.sdn.addresses if view.sdn else ())), bool(view.sdn))}
    for node, network in view.networks.items():
        addresses = network.cluster_address.union(network.addresses or ())
        seen[f"the node {node}"] = set(map(of_address, addresses)), network.addresses is not None
    space = identifiers.vmid_space(cluster)
    for what, vmids in view.leftovers.items():
        seen[what] = {(space, vmid) for vmid in vmids or ()}, vmids is not None
    return seen
