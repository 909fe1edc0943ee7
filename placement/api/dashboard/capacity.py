"""The pages about nodes, pools and storages."""

from collections.abc import Callable, Iterable
from typing import Any

from marshmallow import Schema

from placement.api.dashboard import tables
from placement.api.dashboard.layout import Typed, own, page, paged, render
from placement.api.dashboard.tables import SHOWN
from placement.api.dashboard.words import natural
from placement.api.routing import Call, Reply, about
from placement.errors import NotFound
from placement.forms import Choice, Count
from placement.model import usage
from placement.operations.move_progress import named
from placement.scheduler.names import DISK_GB
from placement.store import overview
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.overview import Node, Storage
from placement.store.workloads import load_workloads

_CONDITIONS: dict[str, Callable[[Node], object]] = {
    "enabled": lambda node: not node.disabled_because,
    "disabled": lambda node: node.disabled_because,
    "overfull": lambda node: any(usage.excess for usage in node.resources.values()),
    "pending": lambda node: any(usage.pending for usage in node.resources.values()),
    "set aside": lambda node: node.set_aside,
}


class Paging(Schema):
    page = Count(1)


class StorageListing(Paging):
    q = about("Part of a name.", Typed())
    sort = about("By name, or the fullest first.", Choice(["name", DISK_GB.lower()]))


class NodeListing(StorageListing):
    cluster = Typed()
    pool = Typed()
    state = about(f"One of {', '.join(f'`{each}`' for each in _CONDITIONS)}.", Typed())
    sort = about("By name, or the most first.", Choice(["name", "guests", *map(str.lower, SHOWN)]))


@page("/nodes", query=NodeListing)
def nodes_page(call: Call) -> Reply:
    """Show how full each node is."""
    query, settings = call.query, call.settings
    in_state = _CONDITIONS.get(query.get("state", ""), lambda _: True)
    with call.ledger.read() as reading:
        found = overview.read(reading, settings)
        matching = [
            node
            for node in _listed(call, found.nodes)
            if in_state(node)
            and query.get("cluster", "") in ("", node.cluster)
            and query.get("pool", "") in ("", *node.pools)
        ]
        nodes = paged(call, matching)
        notes = tables.node_notes(call, reading, nodes.rows)
    return render(
        call,
        "nodes",
        found=found,
        nodes=nodes,
        notes=notes,
        states=list(_CONDITIONS),
        clusters=list(settings.cluster),
        classes=SHOWN,
    )


@page("/nodes/<uuid>", query=Paging, errors={404: "There is no such node."})
def node_page(call: Call, uuid: str) -> Reply:
    """Show one node, with its storages, its guests, and what is held there for others."""
    with call.ledger.read() as reading:
        connection, found = reading.connection, overview.read(reading, call.settings)
        node = next((each for each in found.nodes if each.uuid == uuid.lower()), None)
        if node is None:
            raise NotFound(f"There is no node {uuid[:40]}.")
        there = GUESTS.all(connection, cluster=node.cluster or "", node=node.node)
        guests = paged(call, sorted(there, key=lambda guest: guest.vmid))
        moves = tables.visible_moves(call, reading)
        arriving = [each for each, move in moves.items() if move.target_uuid == node.uuid]
        incoming = load_workloads(reading, arriving) if arriving else []
        with_guest = {guest.consumer_uuid for guest in there}
        claims = CLAIMS.all(connection, root_uuid=node.uuid, **own(call))
        holds = [claim for claim in claims if claim.held and claim.uuid not in with_guest]
        shown = {
            "note": tables.node_notes(call, reading, [node])[node.uuid],
            "table": tables.guest_table(call, reading, guests.rows),
            "holds": tables.claim_table(call, reading, holds),
            "traits": sorted(reading.snapshot.providers[node.uuid].traits),
        }
    return render(
        call,
        "node",
        status=200,
        node=node,
        storages=[each for each in found.storages if node.uuid in each.reached_by],
        guests=guests,
        incoming=[(named(each), each.move, usage.by_class(each.allocations)) for each in incoming],
        classes=SHOWN,
        **shown,
    )


@page("/storage", query=StorageListing)
def storage_page(call: Call) -> Reply:
    """Show how full each pool and each storage is."""
    with call.ledger.read() as reading:
        found = overview.read(reading, call.settings)
    storages = _listed(call, found.storages)
    if call.query.get("sort", "name") == "name":
        storages.sort(key=lambda storage: not storage.shared)
    return render(call, "storage", pools=found.pools, storages=paged(call, storages), classes=SHOWN)


def _listed(call: Call, rows: Iterable[Node] | Iterable[Storage]) -> list[Any]:
    """Return those that match the search, in the order asked for."""
    words, order = call.query.get("q", "").lower().split(), call.query.get("sort", "name")

    def matches(row: Node | Storage) -> bool:
        text = f"{row.name} {getattr(row, 'storage', '') or ''}".lower()
        return all(word in text for word in words)

    def rank(row: Any) -> tuple[float, str]:
        weight = row.guests if order == "guests" else 0
        if usage := row.resources.get(order.upper()):
            weight = usage.used / max(usage.capacity, 1)
        return -weight, natural(row.name)

    return sorted(filter(matches, rows), key=rank)
