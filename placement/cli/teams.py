"""`usage`, `quotas` and `adopt`."""

from typing import TYPE_CHECKING, Any

import click

from placement.cli.output import Report, Table, amount, bar, state_of, with_csv
from placement.cli.remote import dry_run_option, project_option, remote
from placement.cli.request import SIZES

if TYPE_CHECKING:
    from placement.client import Client, Limit


@click.command()
@remote
@with_csv
@click.option(
    "--by", default="project", metavar="WHAT", help="project (the default), tag or proxmox_pool."
)
def usage(client: "Client", by: str) -> Report:
    """Sum guests and resources by project, tag or Proxmox pool.

    A guest counts for each of its tags. In CSV and JSON, memory is in MiB and disk in GiB.
    """
    found = client.usage(by)
    sums = [*found.usage.items(), *([("", found.others)] if found.others else [])]
    more = {name for _, each in sums for name in each.resources}.difference(SIZES)
    classes = [*SIZES, *sorted(more)]
    rows = [(name, s.guests, *(s.resources.get(c, 0) for c in classes)) for name, s in sums]
    shown = [
        (name or "(none)", s.guests, *(amount(c, s.resources.get(c, 0)) for c in classes))
        for name, s in sums
    ]
    headers = (found.by.replace("_", " "), "guests", *(SIZES.get(c, c) for c in classes))
    only = found.only_project
    table = Table(headers, shown, f"Nothing is in use{f' in the project {only}' if only else ''}.")
    listed = [{"name": name, **each.raw} for name, each in sums]
    header = (found.by, "guests", *classes)
    return Report("usage", found.raw, [table], listed, rows=[header, *rows], only_project=only)


@click.command()
@remote
def quotas(client: "Client") -> Report:
    """Show each project's limits beside its use."""
    found = client.quotas()
    rows: list[tuple[object, ...]] = []
    for project, quota in found.items():
        limits = {"claims": quota.claims, **quota.resources}
        rows += [(project, SIZES.get(k, k), *_figures(k, each)) for k, each in limits.items()]
        for key in ("clusters", "pools", "storages", "ip_pools"):
            if (names := getattr(quota, key)) is not None:
                rows.append((project, key, None, names or "none allowed", None))
    table = Table(("project", "of", "used", "limit", ""), rows, "There is no quota to show.")
    by_project = {name: each.raw for name, each in found.items()}
    listed = [{"project": name, **each} for name, each in by_project.items()]
    return Report("quotas", {"quotas": by_project}, [table], listed)


def _figures(name: str, each: "Limit") -> tuple[str, str, str | None]:
    if each.limit is None:
        return amount(name, each.used), "no limit", None
    return amount(name, each.used), amount(name, each.limit), bar(each.used, each.limit)


@click.command()
@remote
@click.option("--tag", multiple=True, metavar="TAG", help="With this Proxmox tag.")
@click.option("--name", multiple=True, metavar="GLOB", help="As in 'web-*'.")
@click.option("--proxmox-pool", multiple=True, metavar="NAME")
@click.option("--vmid", multiple=True, metavar="VMID")
@click.option("--cluster", metavar="NAME")
@dry_run_option
@project_option
def adopt(client: "Client", cluster: str | None, dry_run: bool, **given: Any) -> Report:
    """Give a project the guests that are already there.

    Each gets a claim of its own name and sizes. A guest must meet every option that is given,
    with any one of its values.
    """
    if not (match := {key: ",".join(values) for key, values in given.items() if values}):
        raise click.UsageError("Say which guests, as in --tag web or --name '*'.")
    found = client.adopt(match, cluster=cluster, dry_run=dry_run)
    outcome = state_of("adopted", dry_run=found.dry_run)
    rows = [
        *(
            (f"{c.placement.cluster}/{c.placement.vmid}", c.name, c.status.project, outcome)
            for c in found.claims
        ),
        *((each.guest, None, None, each.reason) for each in found.skipped),
    ]
    table = Table(("guest", "claim", "project", "outcome"), rows, "No guest matches.")
    return Report("adoption", found.raw, [table], dry_run=found.dry_run)
