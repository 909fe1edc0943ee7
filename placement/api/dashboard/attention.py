"""The front page: what needs attention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from placement.api.dashboard import plans
from placement.api.dashboard.capacity import NodeListing
from placement.api.dashboard.layout import home, own, page, render
from placement.api.dashboard.tables import SHOWN, node_notes
from placement.api.native.violations import list_violations
from placement.api.routing import Call, Reply
from placement.errors import NotFound, Refusal, listing
from placement.model import places
from placement.operations import capacity
from placement.planning.failover.spare import Spare
from placement.scheduler import wording
from placement.scheduler.names import DISK_GB, MEMORY_MB
from placement.scheduler.snapshot import Snapshot
from placement.store import clusters, overview, pausing
from placement.store.overview import Node, Storage
from placement.units import counted

NEARLY_FULL = 0.9
"""The share of a storage that is written, as Proxmox measures it."""
_MOST_OF_A_KIND = 5
_MOST_NODES = 8
_OUTDATED = "these pages may be out of date. The cause is below."


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    path: str | None
    """Of the page that says more."""
    is_urgent: bool = True


@page("/", query=NodeListing, statuses=(200, 303))
def overview_page(call: Call) -> Reply:
    """Show what needs attention, the health of sync, and the fullest nodes.

    With a filter or an order, it leads on to the list of nodes.
    """
    if call.query:
        return Reply(status=303, headers={"Location": f"{home()}/nodes?{urlencode(call.query)}"})
    settings = call.settings
    with call.ledger.read() as reading:
        found, snapshot = overview.read(reading, settings), reading.snapshot
        known = clusters.known(reading.connection, settings)
        synced, now = [known[name] for name in settings.cluster], reading.now
        pause = pausing.paused(reading.connection)
        claims = overview.claims_by_state(reading.connection, **own(call))
        begun = plans.load(call, reading)
        fullest = sorted(found.nodes, key=_memory_share, reverse=True)[:_MOST_NODES]
        notes = node_notes(call, reading, fullest)
    kinds = [
        [
            Finding("Sync", f"The sync of {each.name} is {state}: {_OUTDATED}", None)
            for each in synced
            if (state := each.state(now)) != "ok"
        ],
        list(_failover(call, found.nodes)),
        list(_violations(call)),
        list(_overfull(found.nodes)),
        list(_storages(snapshot, found.storages)),
        list(_stuck(begun)),
        list(_down(snapshot, found.nodes)),
    ]
    return render(
        call,
        "overview",
        findings=[each for kind in kinds for each in _cut_short(kind)],
        under_way=[each for each in begun if each.is_running],
        found=found,
        fullest=fullest,
        notes=notes,
        totals=overview.summed(node.resources for node in found.nodes),
        disabled=overview.summed(node.resources for node in found.nodes if node.disabled_because),
        clusters=synced,
        pause=pause,
        claims=claims,
        classes=SHOWN,
    )


@page("/<path:other>", statuses=())
def unknown_page(_: Call, other: str) -> Reply:
    """Answer any other path under `/ui/` with a 404 that is a page."""
    raise NotFound(f"There is no page at /ui/{other[:200]}.")


def _memory_share(node: Node) -> float:
    usage = node.resources.get(MEMORY_MB)
    return usage.used / max(usage.capacity, 1) if usage else 0


def _cut_short(kind: list[Finding]) -> list[Finding]:
    if len(kind) <= _MOST_OF_A_KIND + 1:
        return kind
    more = f"And {len(kind) - _MOST_OF_A_KIND:,} more."
    path = {"Overfull": "nodes?state=overfull", "Down": "nodes?state=disabled"}.get(kind[0].kind)
    return [*kind[:_MOST_OF_A_KIND], replace(kind[-1], text=more, path=path or kind[-1].path)]


def _failover(call: Call, nodes: Sequence[Node]) -> Iterator[Finding]:
    for name, cluster in call.settings.cluster.items():
        if sum(node.cluster == name for node in nodes) < 2:  # Nobody expects one node to survive.
            continue
        try:
            with call.ledger.read() as reading:
                spare = capacity.spare_capacity(reading, call.settings, name)
        except Refusal:
            text = f"Whether {name} survives a node is unknown until it is synced."
            yield Finding("Failover", text, None)
            continue
        if loss := _not_survived(spare, cluster.tolerate_node_failures):
            text = f"{name} would not survive the loss of {loss}."
            yield Finding("Failover", text, f"failover?{urlencode({'cluster': name})}")


def _not_survived(spare: Spare, failures: int) -> str | None:
    """Only count: the failover page's plans and reasons cost many times as much."""
    names = [places.node_name(node) for node in spare.restarts.nodes]
    if left := {names[lost[0]]: spare.left(lost) for lost in spare.losses(1) if spare.left(lost)}:
        which = "any of " * (len(left) > 1) + listing(left, 5)
        counts = set(left.values())
        most = "up to " * (len(counts) > 1) + counted(max(counts), "guest")
        return f"{which}: {most} would stay down for lack of capacity"
    pair = next(filter(spare.left, spare.losses(failures)), None)
    return " and ".join(names[at] for at in pair) if pair else None


def _violations(call: Call) -> Iterator[Finding]:
    for each in list_violations(call).body["violations"]:
        path = f"guests?{urlencode({'q': ','.join(map(str, each['vmids'][:40]))})}"
        lead = "" if each["rule"] in each["message"] else f"{each['rule']}: "
        yield Finding("Violation", lead + each["message"], path)


def _overfull(nodes: Sequence[Node]) -> Iterator[Finding]:
    for node in nodes:
        over = [wording.quantity(name, u.excess) for name, u in node.resources.items() if u.excess]
        if over:
            text = f"{node.name} is over its capacity by {' and '.join(over)}."
            yield Finding("Overfull", text, f"nodes/{node.uuid}")


def _storages(snapshot: Snapshot, storages: Sequence[Storage]) -> Iterator[Finding]:
    for storage in storages:
        provider = snapshot.providers[storage.uuid]
        backing, stock = provider.backing, provider.inventories.get(DISK_GB)
        if (
            not (backing and stock)
            or snapshot.first_on_space(storage.uuid, DISK_GB) != storage.uuid
        ):
            continue
        if (written := 1 - backing.free / max(stock.total, 1)) >= NEARLY_FULL:
            free, whole = (wording.figure(DISK_GB, n) for n in (backing.free, stock.total))
            where = "" if storage.shared else f" on {storage.node}"
            text = f"{storage.storage}{where} is {written:.0%} full: {free} of {whole} are free."
            yield Finding("Storage", text, f"storage?{urlencode({'q': storage.name})}")


def _stuck(begun: Sequence[plans.Begun]) -> Iterator[Finding]:
    for each in begun:
        if each.trouble:
            text = f"{each.title} {each.trouble}"
            yield Finding(each.kind, text, "plans", is_urgent=each.state != "waiting")


def _down(snapshot: Snapshot, nodes: Sequence[Node]) -> Iterator[Finding]:
    for node in nodes:
        if node.cluster and not places.is_up(snapshot.providers[node.uuid]):
            yield Finding("Down", f"{node.name} is {node.disabled_because}.", f"nodes/{node.uuid}")
