"""What a synced guest's own config, and the cluster's HA rules, allow of a move."""

from collections.abc import Collection, Iterator

from sqlalchemy import select

from placement.db.tables.claims import moves
from placement.ledger.books import Reading
from placement.model import places
from placement.model.guest import Guest
from placement.scheduler.names import custom_name
from placement.scheduler.query import Restriction
from placement.store.guest_rows import GUESTS


def restrictions(tx: Reading, guest: Guest, along: Collection[int]) -> Iterator[Restriction]:
    """`along` are the VMIDs that are to leave its node with it."""
    layout = tx.snapshot.layout
    for bridge in guest.facts.bridges:
        # A bridge that no node shows is hidden from the token, or missing where it runs now too.
        if (having := layout.with_any_trait([custom_name("BRIDGE", bridge)])).any():
            uuids = frozenset(layout.uuid_objects[having])
            yield Restriction("bridge", f"without the bridge {bridge}", uuids)
    targets = guest.facts.replicated_to
    if targets and guest.kind == "qemu" and guest.facts.running is not False:
        reason = "without a replica of it, which a running VM with replication needs"
        yield Restriction("replication", reason, _roots(tx, guest, targets))
    for rule in guest.facts.ha_rules:
        name, others = f"the HA rule {rule['name']}", _whereabouts(tx, guest, rule["vmids"])
        if rule["kind"] == "nodes":
            yield Restriction("ha_rule", f"outside {name}", _roots(tx, guest, rule["nodes"]))
        for vmid, node, target in others:
            if rule["kind"] == "apart":
                roots = _roots(tx, guest, [node, target or node])
                yield Restriction("ha_rule", f"holding {vmid}, against {name}", roots, keep=False)
            elif target or vmid not in along:
                roots = _roots(tx, guest, [target or node])
                yield Restriction("ha_rule", f"away from {vmid}, against {name}", roots)


def _whereabouts(
    tx: Reading, guest: Guest, vmids: Collection[int]
) -> Iterator[tuple[int, str, str | None]]:
    """Each of these guests' VMID and node, and the node that it is heading for."""
    there = GUESTS.c.cluster == guest.cluster, GUESTS.c.missing_since.is_(None)
    for other in GUESTS.where(tx.connection, *there, GUESTS.c.vmid.in_(vmids)):
        moving = moves.c.consumer_uuid == other.consumer_uuid, moves.c.state == "moving"
        target = tx.connection.scalar(select(moves.c.target).where(*moving))
        yield other.vmid, other.node, target or other.facts.migrating_to


def _roots(tx: Reading, guest: Guest, nodes: Collection[str]) -> frozenset[str]:
    known, ours = tx.snapshot.providers, places.of_cluster(tx.snapshot, guest.cluster)
    return frozenset(uuid for uuid in ours if known[uuid].labels.get(places.NODE) in nodes)
