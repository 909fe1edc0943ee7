"""Claims that were released before sync saw a guest. One may have been built all the same.

So the address stays held until a healthy round has looked, and a guest that it finds counts for the
project like any other released guest.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection

from placement.db.records import Records
from placement.db.tables.claims import releases
from placement.ledger import allocations, consumers
from placement.ledger.transactions import Ledger, Transaction
from placement.model.claim import Claim
from placement.store import guest_rows, identifiers
from placement.store.guest_rows import GUESTS


@dataclass(frozen=True)
class Release:
    cluster: str
    vmid: int
    project: str
    revision: int

    @property
    def holder(self) -> str:
        return f"{self.cluster}/{self.vmid} released"


RELEASES = Records(releases, Release)


def note(tx: Transaction, claim: Claim) -> None:
    if claim.cluster and claim.vmid:
        release = Release(claim.cluster, claim.vmid, claim.project, tx.revision)
        RELEASES.save(tx.connection, release)
        identifiers.hold(tx, release.holder, [identifiers.of_address(claim.ip)] if claim.ip else [])


def held(connection: Connection) -> set[identifiers.Identifier]:
    return set().union(
        *(identifiers.held_by(connection, r.holder) for r in RELEASES.all(connection))
    )


def resolve(ledger: Ledger, cluster: str, since: int, listed: Collection[int]) -> None:
    """End the releases that sync has now looked into.

    After a healthy round, which began at the revision `since` and `listed` these guests.
    """
    older = RELEASES.c.cluster == cluster, RELEASES.c.revision <= since
    while True:
        with ledger.database.read() as connection:
            if not RELEASES.where(connection, *older, limit=1):
                return
        with ledger.write() as tx:
            for release in RELEASES.where(tx.connection, *older, limit=200):
                if release.vmid in listed:
                    _pass_to_guest(tx, release)
                drop(tx, release)


def drop(tx: Transaction, release: Release) -> None:
    identifiers.hold_exactly(tx, release.holder)
    RELEASES.remove(tx.connection, release)


def _pass_to_guest(tx: Transaction, release: Release) -> None:
    guest = GUESTS.one(tx.connection, cluster=release.cluster, vmid=release.vmid)
    if guest and guest.consumer_uuid == guest.own_consumer:
        guest = guest_rows.save(tx, guest.tracked(released_by=release.project))
        guest_rows.inherit_identifiers(
            tx, guest, identifiers.held_by(tx.connection, release.holder)
        )
        if own := consumers.get(tx.connection, guest.own_consumer):
            allocations.write(tx, [guest.own_write(own.allocations)], force=True)
