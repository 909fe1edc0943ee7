"""The guests that sync has seen, and the consumer that carries each one's charge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from sqlalchemy import Connection, tuple_

from placement.claims import identifiers, places
from placement.claims.identifiers import Identifier
from placement.claims.quotas import MOVE_TYPE
from placement.db.records import Records
from placement.db.tables.claims import guests
from placement.errors import NotFound
from placement.ledger.allocations import Write
from placement.ledger.books import Transaction
from placement.scheduler.model import Allocations

INSTANCE = "INSTANCE"
SYNC_PROJECT = "proxmox"
_REMEMBERED = 2**15  # Every round asks for each guest's UUIDs, and hashing them adds up.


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
    """As sync last saw it. A key is absent while it is not known.

    Its state: `running`, `lock`, `ha_managed`, `migrating_to`, `tags`. From its config:
    `protected`, `addresses`, `bridges`, `storages`, and `blockers` (why it cannot migrate, in
    words). `ha_rules` are the strict ones that name it. `settled` is set once it has been seen
    where its claim or linked consumer stands. `appeared` is the revision that first saw it, or saw
    it return. `link` is the consumer that a call linked it to, and `linked_project` the project
    that last had it linked, by call or tag.
    """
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

    def arrival_write(self, allocations: Allocations) -> Write:
        """A write of what it will take on the target of a migration that no move has held."""
        consumer, owner = arrival_consumer(self.cluster, self.vmid), places.sync_owner(self.cluster)
        return Write(consumer, allocations, SYNC_PROJECT, self.label, MOVE_TYPE, owner)


GUESTS = Records(guests, Guest)


@lru_cache(_REMEMBERED)
def own_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:guest:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def arrival_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:arrival:{cluster}/{vmid}"))


def require(connection: Connection, cluster: str, vmid: int) -> Guest:
    guest = GUESTS.one(connection, cluster=cluster, vmid=vmid)
    if guest is None:
        raise NotFound(f"Sync knows no guest {vmid} in the cluster {cluster}.")
    return guest


def page(connection: Connection, limit: int, after: tuple[str, int], **equal: Any) -> list[Guest]:
    """In the order of cluster and VMID."""
    order = (guests.c.cluster, guests.c.vmid)
    matching = [guests.c[key] == value for key, value in equal.items()]
    return GUESTS.where(connection, tuple_(*order) > after, *matching, order_by=order, limit=limit)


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
    for holder in holder_names(guest):
        identifiers.hold_exactly(tx, holder)
    GUESTS.remove(tx.connection, guest)


def holder_names(guest: Guest) -> tuple[str, str]:
    """Under which it holds what its config shows, and what it has inherited."""
    return guest.label, _heir(guest)


def _heir(guest: Guest) -> str:
    return f"{guest.label} inherited"
