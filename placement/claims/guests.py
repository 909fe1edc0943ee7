"""The guests that sync has seen, and the consumer that carries each one's charge."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from sqlalchemy import Connection, tuple_

from placement.claims import charges, disk_space, identifiers, places
from placement.claims.identifiers import Identifier
from placement.claims.quotas import MOVE_TYPE
from placement.db.records import Records
from placement.db.tables.claims import guests
from placement.errors import NotFound
from placement.ledger import allocations
from placement.ledger.allocations import Write
from placement.ledger.books import Transaction
from placement.scheduler.model import Allocations

INSTANCE = "INSTANCE"
REPLICA_TYPE = "REPLICA"
SYNC_PROJECT = "proxmox"
HOLDER_SUFFIXES = _CONFIGURED, _REPORTED, _INHERITED = "", " reported", " inherited"
"""After a guest's label: the holders of its identifiers, the surest first."""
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
    that last had it linked, by call or tag. `reported` and `leased` are its addresses by its own
    word and by the IPAM's. `other_vmids` are those that its volumes are named for, and `markers`
    those in its description. `replicas` are the allocations of its copies on other nodes, and
    `replicated_to` its jobs' targets. `released_by` is the project that it counts for since its
    claim was released. `replaced` is set if it is not the one that its restored claim had.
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

    @property
    def replica_consumer(self) -> str:
        return replica_consumer(self.cluster, self.vmid)

    @property
    def sync_consumers(self) -> tuple[str, ...]:
        return sync_consumers(self.cluster, self.vmid)

    @property
    def replicas(self) -> Allocations:
        held: Allocations = self.details.get("replicas", {})
        return held

    @property
    def footprint(self) -> Allocations:
        """What it takes, with its replicas."""
        return charges.total([self.charge or {}, self.replicas])

    def released_by(self, project: str) -> "Guest":
        return replace(self, details={**self.details, "released_by": project})

    def disowned(self) -> "Guest":
        """The guest, no longer counting for the project that released it."""
        return replace(self, details={k: v for k, v in self.details.items() if k != "released_by"})

    def own_write(self, held: Allocations) -> Write:
        """A write of sync's own consumer for this guest."""
        owner, project = places.sync_owner(self.cluster), self.details.get("released_by")
        return Write(self.own_consumer, held, project or SYNC_PROJECT, self.label, INSTANCE, owner)

    def replica_write(self, covered: Allocations) -> Write:
        """A write of what its replicas take, beyond the room that a move to one of them holds."""
        rest, owner = charges.beyond(self.replicas, covered), places.sync_owner(self.cluster)
        return Write(self.replica_consumer, rest, SYNC_PROJECT, self.label, REPLICA_TYPE, owner)

    def arrival_write(self, held: Allocations) -> Write:
        """A write of what it will take on the target of a migration that no move has held."""
        consumer, owner = arrival_consumer(self.cluster, self.vmid), places.sync_owner(self.cluster)
        return Write(consumer, held, SYNC_PROJECT, self.label, MOVE_TYPE, owner)


GUESTS = Records(guests, Guest)


@lru_cache(_REMEMBERED)
def own_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:guest:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def arrival_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:arrival:{cluster}/{vmid}"))


@lru_cache(_REMEMBERED)
def replica_consumer(cluster: str, vmid: int) -> str:
    return str(uuid5(NAMESPACE_URL, f"pve-placement:replica:{cluster}/{vmid}"))


def sync_consumers(cluster: str, vmid: int) -> tuple[str, ...]:
    """All those that sync may keep for one guest."""
    return tuple(name(cluster, vmid) for name in (own_consumer, arrival_consumer, replica_consumer))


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


def hold_identifiers(tx: Transaction, guest: Guest, before: Guest | None = None) -> None:
    """Keep its VMID and addresses, and the VMIDs of its volumes, from being handed out."""
    earlier = _identifiers(before) if before else {}
    for suffix, wanted in _identifiers(guest).items():
        if wanted != earlier.get(suffix, set()):
            identifiers.hold_exactly(tx, guest.label + suffix, wanted)


def inherit_identifiers(tx: Transaction, guest: Guest, inherited: Collection[Identifier]) -> None:
    """Keep what its claim held. The guest may use an address that its config does not show."""
    holder = guest.label + _INHERITED
    identifiers.hold(tx, holder, set(inherited) - identifiers.held_by(tx.connection, holder))


def forget(tx: Transaction, guest: Guest, *, destroyed: bool = False) -> None:
    """Drop the record, its identifiers and its replicas. Its consumer is the caller's to write."""
    for holder in holder_names(guest.label):
        identifiers.hold_exactly(tx, holder)
    is_just_freed = destroyed and guest.missing_since is None
    disk_space.vacate(tx, guest.charge or {}, destroyed=guest.kind if is_just_freed else None)
    if guest.replicas:  # Proxmox leaves them behind, where they count through the measured use.
        disk_space.vacate(tx, guest.replicas)
        if destroyed:  # They keep its VMID too, until sync has looked.
            holder = identifiers.cluster_holder(guest.cluster, "replicas")
            vmid = identifiers.vmid_space(guest.cluster), guest.vmid
            identifiers.hold(tx, holder, {vmid} - identifiers.held_by(tx.connection, holder))
        allocations.write(tx, [guest.replica_write(guest.replicas)], facts=True)
    GUESTS.remove(tx.connection, guest)


def holder_names(label: str) -> list[str]:
    return [label + suffix for suffix in HOLDER_SUFFIXES]


def _identifiers(guest: Guest) -> dict[str, set[Identifier]]:
    def addresses(*keys: str) -> set[Identifier]:
        return {identifiers.of_address(each) for key in keys for each in guest.details.get(key, ())}

    space = identifiers.vmid_space(guest.cluster)
    vmids = {(space, vmid) for vmid in (guest.vmid, *guest.details.get("other_vmids", ()))}
    return {_CONFIGURED: vmids | addresses("addresses"), _REPORTED: addresses("reported", "leased")}
