"""`failover` and `capacity`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from placement.cli.exits import Exit, Failure
from placement.cli.output import Report, Table
from placement.cli.remote import project_option, remote
from placement.cli.request import request_from, shape_options
from placement.cli.values import read_text
from placement.errors import did_you_mean, listing
from placement.scheduler import wording
from placement.units import counted

if TYPE_CHECKING:
    from placement.client import Client, Loss

cluster_argument = click.argument("name", metavar="[CLUSTER]", required=False)


@click.command()
@cluster_argument
@remote
@click.option("--plan", is_flag=True, help="Show where each guest would restart.")
@click.option("--tied", is_flag=True, help="List the guests that can restart nowhere.")
@click.option(
    "--tolerate-node-failures",
    "--tolerate",
    type=click.IntRange(1, 2),
    metavar="N",
    help="With 2, also try every pair of nodes.",
)
@click.option("--across", metavar="LABEL", help="Also try losing each whole rack, or the like.")
def failover(client: "Client", name: str | None, tied: bool, **options: Any) -> Report:
    """Check that the cluster survives the loss of any node.

    The exit status is 8 if some guests would not fit. CLUSTER is needed if there are several.
    """
    found = client.failover(only_cluster(client, name), **options)
    losses = [*found.nodes, *found.pairs, *found.domains]
    rows = [
        (
            _lost(each),
            "yes" if each.survives else "NO",
            each.restarts,
            len(each.no_room) or None,
            len(each.tied) or None,
            [wording.quantity(key, n) for key, n in each.shortfall.items()],
            ", ".join(each.ha_overfills),
        )
        for each in losses
    ]
    headers = ("lost", "survives", "restart", "no capacity", "tied", "shortfall", "HA overfills")
    shown: list[Table | str] = [Table(headers, rows, "It has no nodes.")]
    if guests := [row for each in losses for row in _guests(each, with_tied=tied)]:
        shown += ["", Table(("lost", "vmid", "name", "outcome", "note"), guests)]
    if not tied and any(each.tied for each in losses):
        shown += ["", "Tied guests can restart nowhere, and stay down. --tied lists them."]
    if any(each.ha_overfills for each in losses):
        shown += ["", "Proxmox's HA does not look at free memory, and would overfill those nodes."]
    failing = [_lost(each) for each in losses if not each.survives]
    why = f"{found.cluster} does not survive the loss of {'; '.join(failing)}."
    return Report(
        "failover", found.raw, shown, failure=Failure(why, Exit.CONFLICT) if failing else None
    )


@click.command()
@cluster_argument
@remote
@shape_options
@click.option("--mix", metavar="FILE", help='JSON, as in [{"shape": {...}, "count": 3}].')
@click.option(
    "--tolerate-node-failures",
    "--tolerate",
    type=click.IntRange(0, 2),
    metavar="N",
    help="Keep capacity for so many lost nodes. [default: the cluster's setting]",
)
@click.option("--add-node", "add", multiple=True, metavar="LIKE[=N]", help="As in pve1, or pve1=2.")
@click.option("--remove-node", "remove_nodes", multiple=True, metavar="NODE")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop counting there.")
@project_option
def capacity(client: "Client", name: str | None, mix: str | None, **given: Any) -> Report:
    """Count how many more guests of a shape fit.

    \b
      pve-placement capacity --cpus 4 --memory 16G --tolerate 1 --add-node pve1
    """
    cluster = only_cluster(client, name or given.pop("cluster"))
    asked = {key: given.pop(key) for key in ("tolerate_node_failures", "limit")}
    asked["remove_nodes"] = [n for each in given.pop("remove_nodes") for n in each.split(",")]
    added = (each.partition("=") for each in given.pop("add"))
    asked["add_nodes"] = [{"like": like, "count": count or 1} for like, _, count in added]
    if mix and any(given.values()):
        raise click.UsageError("--mix has the shapes: leave out the options for one.")
    asked |= {"mix": _mix(mix)} if mix else {"shape": request_from(given)}
    found = client.capacity(cluster, **asked)
    spare = found.tolerate_node_failures
    kept = f", with {counted(spare, 'node')} to spare" if spare else ""
    each = f" ({' + '.join(map(str, found.shapes))})" if mix else ""
    least = "At least " if found.limited_by == "limit" else ""
    # In these two cases no claim was refused.
    next_one = "" if found.limited_by in ("limit", "remove_nodes") else "The next is refused: "
    verb = "fits" if found.fits == 1 else "fit"
    what, on, storage = found.limited_by.partition(" on ")
    shown: list[Table | str] = [
        f"{least}{found.fits:,} more{each} {verb} in {found.cluster}{kept}.",
        f"Limited by {wording.noun(what)}{on}{storage}. {next_one}{found.why}",
        "",
        Table(("node", "more guests"), list(found.nodes.items())),
        "",
        f"It survives a node's loss before them: {'yes' if found.survives else 'no'}. "
        f"With them all: {'yes' if found.survives_when_full else 'no'}.",
    ]
    if found.unplaced:
        rows = [(each.vmid, each.name, each.reason) for each in found.unplaced]
        shown += ["", Table(("vmid", "name", "why it fits nowhere"), rows)]
    return Report("capacity", found.raw, shown)


def only_cluster(client: "Client", named: str | None, advice: str = "") -> str:
    """Return the cluster that was named, or else the service's only one."""
    known = sorted(client.health().clusters)
    if named:
        if named.strip().lower() in map(str.lower, known):
            return named
        hint = did_you_mean(named, known) or f" Known: {listing(known)}."
        raise Failure(f"There is no cluster {named}.{hint}{advice}", Exit.BAD_INPUT)
    if len(known) != 1:
        raise click.UsageError(f"Name the cluster: {', '.join(known) or 'the config has none'}.")
    return known[0]


def _mix(file: str) -> Any:
    try:
        return json.loads(read_text(file, "mix"))
    except ValueError as error:
        raise click.UsageError(f"--mix is not JSON: {error}.") from None


def _lost(loss: "Loss") -> str:
    if loss.name:
        return f"{loss.name} ({', '.join(loss.nodes)})"
    return loss.node or " and ".join(loss.nodes)


def _guests(loss: "Loss", *, with_tied: bool) -> Iterator[tuple[object, ...]]:
    for label, guests in (("no capacity", loss.no_room), ("tied", loss.tied if with_tied else ())):
        for each in guests:
            yield _lost(loss), each.vmid, each.name or each.consumer_uuid, label, each.reason
    for restart in loss.plan:
        name = restart.name or restart.consumer_uuid
        yield _lost(loss), restart.vmid, name, f"to {restart.target}", None
