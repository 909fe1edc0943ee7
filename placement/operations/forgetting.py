"""Taking a cluster out of the ledger, at an admin's word. Nothing is sent to Proxmox."""

from collections.abc import Iterator

from placement.claims import moves, releases
from placement.config.settings import Settings
from placement.errors import Conflict, NotFound, did_you_mean, listing
from placement.jobs import engine
from placement.ledger import allocations, consumers, providers
from placement.ledger.transactions import Transaction
from placement.ledger.values import Write
from placement.model import places
from placement.operations import waiters
from placement.operations.reservations import record as reservations
from placement.store import clusters, events, guest_rows, identifiers
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import CLUSTERS, Cluster
from placement.store.guest_rows import GUESTS
from placement.units import counted


class ClusterInUse(Conflict):
    code = "placement.cluster_in_use"


def forget(tx: Transaction, settings: Settings, typed: str, who: str) -> None:
    """Take a cluster out of the ledger.

    Only what sync made goes. Whatever a client made there is that client's to delete first.
    """
    cluster = _named(tx, settings, typed)
    name, owner = cluster.name, places.sync_owner(cluster.name)
    if name in settings.cluster:
        raise ClusterInUse(f"The cluster {name} is in the config. Remove its [[cluster]] first.")
    uuids = places.of_cluster(tx.snapshot, name)
    if uses := list(_uses(tx, name, uuids)):
        raise ClusterInUse(f"The cluster {name} still has {'; and '.join(uses)}.")

    why = f"The cluster {name} was forgotten."
    for waiter in waiters.WAITERS.all(tx.connection):
        if waiter.promise and waiter.promise["cluster"] == name:
            [claim] = CLAIMS.all(tx.connection, uuid=waiter.claim_uuid)
            waiters.withdraw_promise(tx, waiter, claim, why)
    known = GUESTS.all(tx.connection, cluster=name)
    for guest in known:
        moves.forget(tx, guest.consumer_uuid)
        guest_rows.forget(tx, guest)
    for release in releases.RELEASES.all(tx.connection, cluster=name):
        releases.drop(tx, release)
    for holder in identifiers.held_in_cluster(tx.connection, name):
        identifiers.hold_exactly(tx, holder)
    held = consumers.on_providers(tx.connection, uuids).values()
    writes = [Write(each.uuid, {}, owner=owner) for each in held if each.owner == owner]
    allocations.write(tx, writes, force=True)
    for uuid in sorted(uuids, key=lambda each: tx.snapshot.providers[each].parent_uuid is None):
        providers.delete(tx, tx.snapshot.providers[uuid])
    CLUSTERS.remove(tx.connection, cluster)
    counts = f"It had {counted(len(uuids), 'provider')} and {counted(len(known), 'guest')}."
    events.record(tx, who, "cluster_forgotten", name, counts)


def _named(tx: Transaction, settings: Settings, typed: str) -> Cluster:
    """Find the cluster that a typed name means.

    After a rename, two names may differ only in case.
    """
    known = clusters.known(tx.connection, settings)
    alike = (cluster for name, cluster in known.items() if name.lower() == typed.lower())
    if cluster := known.get(typed) or next(alike, None):
        return cluster
    raise NotFound(f"There is no cluster {typed[:80]}.{did_you_mean(typed, known)}")


def _uses(tx: Transaction, name: str, uuids: frozenset[str]) -> Iterator[str]:
    held = consumers.on_providers(tx.connection, uuids).values()
    booked = [each for each in reservations.still_open(tx) if not uuids.isdisjoint(each.places)]
    theirs = {
        "claims": [f"{c.project}/{c.name}" for c in CLAIMS.all(tx.connection, cluster=name)],
        "reservations": ["/".join(each.key) for each in booked],
        "consumers": [each.uuid for each in held if each.owner is None],
        "providers": [
            each.name
            for each in tx.snapshot.providers.values()
            if each.parent_uuid in uuids and each.uuid not in uuids
        ],
    }
    yield from (f"{kind} to delete: {listing(found)}" for kind, found in theirs.items() if found)
    if active := engine.active(tx.connection, cluster=name):
        yield f"jobs that have yet to end: {listing(job.id for job in active)}"
