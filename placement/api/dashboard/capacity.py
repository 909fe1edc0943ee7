"""The pages about nodes, pools and storages."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from marshmallow import Schema

from placement.api.dashboard.layout import Typed, own, page, paged, render
from placement.api.routing import Call, Reply, about
from placement.errors import NotFound
from placement.forms import Choice, Count
from placement.model import usage
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.store import clusters, overview, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.overview import Node, Storage

SHOWN = (VCPU, MEMORY_MB, DISK_GB)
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


@page("/", query=NodeListing)
def nodes_page(call: Call) -> Reply:
    """Show the health of sync, and how full each node is."""
    query, settings = call.query, call.settings
    with call.ledger.read() as reading:
        found = overview.read(reading, settings)
        known = clusters.known(reading.connection, settings)
        pause = pausing.paused(reading.connection)
        claims = overview.claims_by_state(reading.connection, **own(call))
    in_state = _CONDITIONS.get(query.get("state", ""), lambda _: True)
    nodes = [
        node
        for node in _listed(call, found.nodes)
        if in_state(node)
        and query.get("cluster", "") in ("", node.cluster)
        and query.get("pool", "") in ("", *node.pools)
    ]
    return render(
        call,
        "nodes",
        found=found,
        nodes=paged(call, nodes),
        totals=overview.summed(node.resources for node in found.nodes),
        tally={name: sum(bool(test(n)) for n in found.nodes) for name, test in _CONDITIONS.items()},
        clusters=[known[name] for name in settings.cluster],
        pause=pause,
        claims=claims,
        classes=SHOWN,
    )


@page("/nodes/<uuid>", query=Paging, errors={404: "There is no such node."})
def node_page(call: Call, uuid: str) -> Reply:
    """Show one node, with its storages, its guests and the claims that wait for theirs."""
    with call.ledger.read() as reading:
        found = overview.read(reading, call.settings)
        node = next((each for each in found.nodes if each.uuid == uuid.lower()), None)
        if node is None:
            raise NotFound(f"There is no node {uuid[:40]}.")
        guests = GUESTS.all(reading.connection, cluster=node.cluster or "", node=node.node)
        claims = CLAIMS.all(reading.connection, root_uuid=node.uuid, **own(call))
        traits = reading.snapshot.providers[node.uuid].traits
    with_guest = {guest.consumer_uuid for guest in guests}
    sized = [
        (guest, usage.by_class(guest.charge or {}))
        for guest in sorted(guests, key=lambda guest: guest.vmid)
    ]
    return render(
        call,
        "node",
        node=node,
        storages=[each for each in found.storages if node.uuid in each.reached_by],
        guests=paged(call, sized),
        claims={claim.uuid: claim for claim in claims},
        holds=[claim for claim in claims if claim.held and claim.uuid not in with_guest],
        traits=sorted(traits),
        classes=SHOWN,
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
    """Return those that match the search, in the order asked for.

    By name, pve2 comes before pve10.
    """
    words, order = call.query.get("q", "").lower().split(), call.query.get("sort", "name")

    def matches(row: Node | Storage) -> bool:
        text = f"{row.name} {getattr(row, 'storage', '') or ''}".lower()
        return all(word in text for word in words)

    def rank(row: Any) -> tuple[float, str]:
        weight = row.guests if order == "guests" else 0
        if usage := row.resources.get(order.upper()):
            weight = usage.used / max(usage.capacity, 1)
        return -weight, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), row.name.lower())

    return sorted(filter(matches, rows), key=rank)
