"""`nodes`, `candidates` and `guests`: what there is, and what would fit."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from placement.cli.output import Report, Table, amount, bar, note
from placement.cli.remote import project_option, remote
from placement.cli.request import SIZES, candidate_options, request_from
from placement.scheduler.names import DISK_GB, MEMORY_MB, is_device

if TYPE_CHECKING:
    from placement.client import Client, Guest, Node, Storage, Usage


@click.command()
@remote
@click.option("--cluster", metavar="NAME")
@click.option("--pool", metavar="NAME")
def nodes(client: "Client", **filters: Any) -> Report:
    """Show how full the nodes, pools, storages and devices are.

    Use counts guests and holds. Capacity is after reserves and ratios. ! marks an overfull one.
    The column "host" is the memory that is kept for the node itself.
    """
    found = client.nodes(**filters)
    for name, cluster in client.health().clusters.items():
        if cluster.state != "ok":
            note(f"Warning: sync of {name} is {cluster.state}. {cluster.cause or ''}")
    has_clusters = len({node.cluster for node in found}) > 1
    names = {node.uuid: node.name if has_clusters else node.node for node in found}
    rows = [(names[n.uuid], *_gauges(n.resources), _host_memory(n), _remarks(n)) for n in found]
    none = "There are no nodes. They come from a [[cluster]] in the config, after its first sync."
    shown: list[Table | str] = [Table(("node", *SIZES.values(), "host", "notes"), rows, none)]
    if pools := [(pool.name, *_gauges(pool.resources), pool.nodes) for pool in found.pools]:
        shown += ["", Table(("pool", *SIZES.values(), "nodes"), pools)]
    if shared := [(each.name, *_gauges(each.resources)) for each in found.storages if each.shared]:
        shown += ["", Table(("shared storage", *SIZES.values()), shared)]
    devices = [
        (name, names[node.uuid], _gauge(name, usage))
        for node in found
        for name, usage in node.resources.items()
        if is_device(name)
    ]
    if devices:
        shown += ["", Table(("device", "node", "used"), sorted(devices, key=lambda row: row[0]))]
    if fuller := list(_fuller_than_allocated(found.storages)):
        headers = ("storage", "node", "unallocated", "really free", "same space as")
        shown += ["", Table(headers, fuller)]
    return Report("nodes", found.raw, shown, found.raw["nodes"])


@click.command()
@remote
@candidate_options
@click.option("--name", metavar="NAME", help="The claim's, for rules that match names.")
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", show_default=True)
@project_option
def candidates(client: "Client", **given: Any) -> Report:
    """Show where a new claim could go, best first, and why.

    Nothing is held.
    """
    data = client.claim_candidates(**request_from(given)).raw
    listed, explanation = data["candidates"], data["explanation"]
    rows = [
        (
            each["node"],
            each["storage"],
            f"{each['score']:.3f}",
            [f"{SIZES.get(part, part)} {value:.2f}" for part, value in each["parts"].items()],
        )
        for each in listed
    ]
    headers = ("node", "storage", "score", f"figures of {explanation.get('strategy')}")
    table = Table(headers, rows, "No node fits.")
    return Report("candidates", data, [table, explanation["summary"]], listed)


@click.command()
@remote
@click.option("--cluster", metavar="NAME")
@click.option("--node", metavar="NAME")
@click.option("--tag", multiple=True, metavar="TAG", help="With this Proxmox tag, or one of a,b.")
@click.option("--proxmox-pool", multiple=True, metavar="NAME")
@click.option("--templates", is_flag=True, help="Only the templates.")
def guests(client: "Client", templates: bool, **filters: Any) -> Report:
    """List the guests that sync has seen, and what each takes."""
    filters |= {key: ",".join(filters[key]) or None for key in ("tag", "proxmox_pool")}
    found = client.guests(template=templates or None, **filters)
    rows = [
        (
            f"{each.cluster}/{each.vmid}",
            each.name,
            each.type,
            each.node,
            _activity(each),
            *(amount(name, each.resources.get(name, 0)) for name in SIZES),
            each.proxmox_pool,
            each.tags,
        )
        for each in found
    ]
    headers = ("guest", "name", "type", "node", "state", *SIZES.values(), "pool", "tags")
    table = Table(headers, rows, "There are no guests.")
    return Report("guests", [each.raw for each in found], [table])


def _gauges(resources: Mapping[str, "Usage"]) -> list[str]:
    return [_gauge(name, resources[name]) if name in resources else "" for name in SIZES]


def _gauge(name: str, usage: "Usage") -> str:
    figures = f"{amount(name, usage.used)}/{amount(name, usage.capacity)}"
    return f"{bar(usage.used, usage.capacity)} {figures}{'!' if usage.excess else ''}"


def _host_memory(node: "Node") -> str:
    memory = node.resources.get(MEMORY_MB)
    return amount(MEMORY_MB, memory.reserved) if memory else ""


def _fuller_than_allocated(storages: Iterable["Storage"]) -> Iterator[tuple[object, ...]]:
    for each in storages:
        disk = each.resources[DISK_GB]
        if (left := disk.capacity - disk.used) > disk.free + 1:  # Sizes are rounded to a GiB.
            figures = amount(DISK_GB, left), amount(DISK_GB, disk.free)
            yield each.storage or each.name, each.node or "shared", *figures, each.same_space_as


def _remarks(node: "Node") -> list[str]:
    state = [node.disabled_because or node.state] if node.state != "enabled" else []
    labels = (f"{key}={value}" for key, value in node.labels.items())
    return [*state, *(["set aside"] if node.set_aside else []), *node.pools, *labels]


def _activity(guest: "Guest") -> str:
    if guest.missing_since:
        return "missing"
    if guest.template:
        return "template"
    if guest.migrating_to:
        return f"migrating to {guest.migrating_to}"
    return {True: "running", False: "stopped", None: "unknown"}[guest.running]
