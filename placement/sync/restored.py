"""Checks the claims that came from a backup. None is confirmed to a caller before that.

A claim is checked once the view is complete for it: its node has been read and, unless it has a
guest of its own, so has everything that could be using its address.
"""

from collections.abc import Sequence
from dataclasses import replace

from placement.claims import addresses, conflicts, leases, selection
from placement.config.settings import Settings
from placement.ledger.transactions import Ledger, Transaction
from placement.model.claim import Claim, State
from placement.proxmox import ClusterView
from placement.store import claim_rows, clusters
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import CLUSTERS, Cluster
from placement.store.guest_rows import GUESTS
from placement.sync.guests import BATCH, WHO


def check(ledger: Ledger, settings: Settings, cluster: str, view: ClusterView) -> None:
    """Check the restored claims of a cluster.

    For a healthy view, once its guests and its coverage are written.
    """
    with ledger.database.read() as connection:
        waiting = CLAIMS.all(connection, cluster=cluster, restored=True)
    # Where there is capacity for only some, the newest are the ones to lose it.
    waiting.sort(key=lambda claim: claim.created_at, reverse=True)
    for start in range(0, len(waiting), BATCH):
        with ledger.write() as tx:
            _check_batch(tx, settings, cluster, view, waiting[start : start + BATCH])


def _check_batch(
    tx: Transaction, settings: Settings, cluster: str, view: ClusterView, batch: Sequence[Claim]
) -> None:
    [health], known = (
        CLUSTERS.all(tx.connection, name=cluster),
        clusters.known(tx.connection, settings),
    )
    for claim in (c for old in batch for c in CLAIMS.all(tx.connection, uuid=old.uuid)):
        guest = GUESTS.one(tx.connection, cluster=cluster, vmid=claim.vmid)
        if claim.held:
            is_current = (guest is not None) == (claim.vmid in view.guests)
            if not is_current or (guest.node if guest else claim.node) in health.awaited:
                continue
            is_proven = guest is not None and conflicts.looks_its_own(claim, guest)
            if claim.ip and not is_proven and addresses.why_unknown(known, settings, claim):
                continue
        if guest and (conflict := conflicts.of_restored(tx, claim, guest)):
            conflicts.note(tx, claim, WHO, conflict)
            continue
        claim = claim_rows.save(tx, replace(claim, restored=False))
        served = addresses.served_by_pool(known, settings, claim) if claim.ip else []
        if claim.state == State.HELD and (lost := _what_it_lost(tx, claim, served)):
            leases.lapse(tx, claim, WHO, f"It came from a backup, and {lost} is now in use.")


def _what_it_lost(tx: Transaction, claim: Claim, served: Sequence[Cluster]) -> str | None:
    if addresses.other_users(tx.connection, claim) or (
        claim.ip and addresses.is_leased(served, claim)
    ):
        return f"its address {claim.ip}"
    if selection.vmid_user(tx, claim):
        return f"its VMID {claim.vmid}"
    known = tx.snapshot.providers
    for uuid, held in claim.reserved.items():
        if uuid in known and any(tx.snapshot.free_on(uuid, name) < 0 for name in held):
            return f"its capacity on {known[uuid].name}"
    return None
