"""The guests that sync has seen, and the consumer that carries each one's charge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from sqlalchemy import Connection

from placement.claims import identifiers, places
from placement.claims.identifiers import Identifier
from placement.db.records import Records
from placement.db.tables.claims import guests
from placement.errors import NotFound
from placement.ledger.allocations import Write
from placement.ledger.books import Transaction
from placement.scheduler.model import Allocations

INSTANCE = "INSTANCE"
SYNC_PROJECT = "proxmox"


@dataclass(frozen=True, kw_only=True)
class Guest:
    cluster: str
    vmid: int
    kind: str
    name: str | None
    node: str
    template: bool
    consumer_uuid: str
    """Its claim's, or the plain consumer linked to it, else `own_consumer`."""
    charge: Allocations | None
    """What the guest itself takes, where it is now; None until its config has been read."""
    details: Mapping[str, Any] = field(default_factory=dict)
    stopped_since: float | None = None
    missing_since: float | None = None
    revision: int = 0
    """The revision that last wrote it."""

    @property
    def label(self) -> str:
        return f"{self.cluster}/{self.vmid}"

    @property
    def own_consumer(self) -> str:
        return own_consumer(self.cluster, self.vmid)

    def own_write(self, allocations: Allocations) -> Write:
        """A write of sync's own consumer for this guest."""
        owner = places.sync_owner(self.cluster)
        return Write(self.own_consumer, allocations, SYNC_PROJECT, self.label, INSTANCE, owner)


GUESTS = Records(guests, Guest)


def own_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:guest:{cluster}/{vmid}"))


def require(connection: Connection, cluster: str, vmid: int) -> Guest:
    guest = GUESTS.one(connection, cluster=cluster, vmid=vmid)
    if guest is None:
        raise NotFound(f"Sync knows no guest {vmid} in the cluster {cluster}.")
    return guest


def save(tx: Transaction, guest: Guest) -> Guest:
    guest = replace(guest, revision=tx.revision)
    GUESTS.save(tx.connection, guest)
    return guest


def hold_identifiers(tx: Transaction, guest: Guest, addresses: Collection[Identifier]) -> None:
    """Keep its VMID, and the addresses in its config, from being handed out."""
    vmid = (identifiers.vmid_space(guest.cluster), guest.vmid)
    identifiers.hold_exactly(tx, guest.label, [vmid, *addresses])


def inherit_identifiers(tx: Transaction, guest: Guest, inherited: Collection[Identifier]) -> None:
    """Keep what its claim held. The guest may use an address that its config does not show."""
    holder = _heir(guest)
    identifiers.hold(tx, holder, set(inherited) - identifiers.held_by(tx.connection, holder))


def forget(tx: Transaction, guest: Guest) -> None:
    """Drop the record and its VMID and addresses. Its consumer is the caller's to deal with."""
    identifiers.hold_exactly(tx, guest.label)
    identifiers.hold_exactly(tx, _heir(guest))
    GUESTS.remove(tx.connection, guest)


def _heir(guest: Guest) -> str:
    return f"{guest.label} inherited"
