"""`violations` and `rebalance`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from placement.cli import plans
from placement.cli.claims import follow_options
from placement.cli.exits import Exit, Failure
from placement.cli.failover import cluster_argument, only_cluster
from placement.cli.output import Report, Table
from placement.cli.remote import dry_run_option, remote
from placement.units import counted

if TYPE_CHECKING:
    from placement.client import Balance, Client, Rebalance


@click.command()
@remote
def violations(client: "Client") -> Report:
    """List the rules that are broken now.

    The exit status is 8 if there are any. `rebalance` mends them first.
    """
    found = client.violations()
    rows = [(each.rule, each.kind, each.project, each.vmids, each.message) for each in found]
    table = Table(("rule", "kind", "project", "vmids", "what"), rows, "No rule is broken.")
    why = f"{counted(len(found), 'rule is', 'rules are')} broken."
    failure = Failure(why, Exit.CONFLICT) if found else None
    listed = [each.raw for each in found]
    return Report("violations", {"violations": listed}, [table], listed, failure=failure)


@click.command()
@cluster_argument
@remote
@click.option("--max-moves", type=click.IntRange(1), metavar="N", help="[default: 10]")
@plans.migrate_option
@click.option("--restart-containers", is_flag=True, help="Also move running containers.")
@click.option(
    "--tolerance",
    type=click.IntRange(0, 100),
    metavar="POINTS",
    help="Loads that differ by no more count as even. [default: 5]",
)
@plans.reason_option
@dry_run_option
@click.option("--status", is_flag=True, help="Only show how far the latest one has come.")
@click.option("--stop", is_flag=True, help="Call off the moves that have not started.")
@follow_options
def rebalance(
    client: "Client",
    name: str | None,
    status: bool,
    stop: bool,
    detach: bool,
    timeout: float | None,
    **request: Any,
) -> Report:
    """Mend overfull nodes and broken rules, and even out the load.

    It prints the commands that migrate the guests, or with --migrate has the service do it.
    The exit status is 10 while moves remain, unless you gave --migrate --detach, and 8 if one
    failed or was called off. CLUSTER is needed if there are several.
    """
    if status or stop:
        plans.check_alone(request, status=status, stop=stop)
    cluster = only_cluster(client, name)
    if status or stop:
        found = client.stop_rebalance(cluster) if stop else client.get_rebalance(cluster)
    else:
        found = client.rebalance(cluster, **request)
        if found.migrate and not (detach or found.dry_run):
            found = _follow(client, cluster, timeout)
    told, failure = [*_told(found)], None
    if detach and request["migrate"] and found.state == "moving" and not found.dry_run:
        told += ["", "It goes on. `rebalance --status` shows how far it has come."]
    elif not (stop or found.dry_run):
        failure = _unless_done(found)
    return Report("rebalance", found.raw, told, failure=failure, dry_run=found.dry_run)


def _follow(client: "Client", cluster: str, timeout: float | None) -> "Rebalance":
    with plans.following(client) as show_step:

        def describe(found: "Rebalance") -> None:
            left = plans.busy(found.moves) + sum(m.state == "planned" for m in found.moves)
            show_step(f"{left} of {counted(len(found.moves), 'move')} still to make in {cluster}")

        return client.wait_for_rebalance(cluster, timeout=timeout, on_poll=describe)


def _unless_done(found: "Rebalance") -> Failure | None:
    if found.state == "moving":
        return Failure(f"The rebalancing of {found.cluster} is not over yet.", Exit.UNFINISHED)
    if missed := sum(each.state != "confirmed" for each in found.moves):
        why = f"{missed} of {counted(len(found.moves), 'move')} did not succeed."
        return Failure(why, Exit.CONFLICT)
    return None


def _told(found: "Rebalance") -> Iterator[Table | str]:
    if found.before is None or found.after is None:
        yield f"{found.cluster} has not been rebalanced yet."
        return
    yield f"The rebalancing of {found.cluster}: {'a plan only' if found.dry_run else found.state}."
    rows = [
        (
            m.guest,
            m.name,
            m.source,
            m.target,
            f"{m.gain:.1f}",
            plans.move_state(m, dry_run=found.dry_run),
            f"{m.reason} {m.message or ''}".strip(),
        )
        for m in found.moves
    ]
    headers = "guest", "name", "source", "target", "gain", "state", "note"
    yield Table(headers, rows, "No move would help.")
    labels = "highest load", "spread", "overfull nodes", "broken rules", "survives a failure"
    figures = zip(labels, _figures(found.before), _figures(found.after), strict=True)
    yield from ("", Table(("", "before", "as planned"), list(figures)))
    if notes := [*_notes(found), *(each.message for each in found.after.violations)]:
        yield from ("", *notes)
    if found.stuck:
        stuck = [(each.guest, each.name, each.reason) for each in found.stuck]
        yield from ("", Table(("guest", "name", "why it stays"), stuck))
    yield from plans.commands(found.moves, dry_run=found.dry_run, kind="rebalancing")
    if not (found.migrate or found.dry_run) and any(m.state == "planned" for m in found.moves):
        yield from ("", "Once those have arrived, `rebalance --status` prints the next commands.")


def _figures(balance: "Balance") -> tuple[str, ...]:
    return (
        f"{balance.peak:.0f}%",
        f"{balance.spread:.0f} points",
        ", ".join(balance.overfull) or "none",
        ", ".join(each.rule for each in balance.violations) or "none",
        "yes" if balance.survives else "NO",
    )


def _notes(found: "Rebalance") -> Iterator[str]:
    if not found.complete:
        yield "More moves would help: raise --max-moves, or run it again afterwards."
    if count := found.left_alone.get("containers"):
        yield f"{counted(count, 'running container')} cannot move without --restart-containers."
    if count := found.left_alone.get("ha_balanced"):
        yield f"{counted(count, 'HA guest is', 'HA guests are')} left to Proxmox's own balancer."
