"""Reading and writing guests, and the identifiers that they hold."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import Connection, tuple_

from placement.config.selector import Selector
from placement.db.records import Records
from placement.db.tables.claims import guests
from placement.errors import NotFound
from placement.ledger import allocations
from placement.ledger.transactions import Transaction
from placement.model.guest import Guest, GuestFacts, Tracking
from placement.store import disk_space, identifiers
from placement.store.identifiers import Identifier

HOLDER_SUFFIXES = _CONFIGURED, _REPORTED, _INHERITED = "", " reported", " inherited"
"""After a guest's label: the holders of its identifiers, the surest first."""


class _GuestRecords(Records[Guest]):
    """Keeps `facts` and `tracking` in one document, which leaves out their defaults."""

    def _item(self, columns: dict[str, Any]) -> Guest:
        parts: dict[type, dict[str, Any]] = {GuestFacts: {}, Tracking: {}}
        for key, value in columns.pop("details").items():
            if key in _FIELDS:
                parts[_FIELDS[key][0]][key] = tuple(value) if type(value) is list else value
        facts, tracking = GuestFacts(**parts[GuestFacts]), Tracking(**parts[Tracking])
        return Guest(**columns, facts=facts, tracking=tracking)

    def _column(self, item: Guest, name: str) -> Any:
        if name != "details":
            return getattr(item, name)
        parts = {GuestFacts: item.facts, Tracking: item.tracking}
        values = {key: getattr(parts[part], key) for key, (part, _) in _FIELDS.items()}
        return {key: value for key, value in values.items() if value != _FIELDS[key][1]}


_FIELDS = {
    each.name: (type(blank), getattr(blank, each.name))
    for blank in (GuestFacts(), Tracking())
    for each in fields(blank)
}
"""By key: the class that has it, and its default."""
GUESTS = _GuestRecords(guests, Guest)


def require(connection: Connection, cluster: str, vmid: int) -> Guest:
    guest = GUESTS.one(connection, cluster=cluster, vmid=vmid)
    if guest is None:
        raise NotFound(f"Sync knows no guest {vmid} in the cluster {cluster}.")
    return guest


def page(
    connection: Connection,
    limit: int | None,
    after: tuple[str, int],
    selector: Selector | None = None,
    **equal: Any,
) -> list[Guest]:
    """List guests, by cluster and VMID."""
    order = (guests.c.cluster, guests.c.vmid)
    matching = [guests.c[key] == value for key, value in equal.items()]
    most = None if selector else limit
    found = GUESTS.where(connection, tuple_(*order) > after, *matching, order_by=order, limit=most)
    return (
        [each for each in found if selector.selects(each.identity)][:limit] if selector else found
    )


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
    if (
        guest.facts.replicas
    ):  # Proxmox leaves them behind, where they count through the measured use.
        disk_space.vacate(tx, guest.facts.replicas)
        if destroyed:  # They keep its VMID too, until sync has looked.
            holder = identifiers.cluster_holder(guest.cluster, "replicas")
            vmid = identifiers.vmid_space(guest.cluster), guest.vmid
            identifiers.hold(tx, holder, {vmid} - identifiers.held_by(tx.connection, holder))
        allocations.write(tx, [guest.replica_write(guest.facts.replicas)], force=True)
    GUESTS.remove(tx.connection, guest)


def holder_names(label: str) -> list[str]:
    return [label + suffix for suffix in HOLDER_SUFFIXES]


def _identifiers(guest: Guest) -> dict[str, set[Identifier]]:
    facts, space = guest.facts, identifiers.vmid_space(guest.cluster)
    vmids = {(space, vmid) for vmid in (guest.vmid, *facts.other_vmids)}
    return {
        _CONFIGURED: vmids.union(map(identifiers.of_address, facts.addresses or ())),
        _REPORTED: set(map(identifiers.of_address, (*facts.reported, *facts.leased))),
    }
