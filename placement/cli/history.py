"""`events` and `jobs`."""

from typing import TYPE_CHECKING, Any

import click

from placement.cli.groups import ListsByDefault
from placement.cli.output import Report, Table, none_of, note
from placement.cli.remote import remote
from placement.cli.values import options

if TYPE_CHECKING:
    from placement.client import Client, Job

PAUSED = "Jobs are paused until `pve-placement jobs resume`."

STEPS = {
    "make": "creating the guest and its disks",
    "unprotect": "preparing the new guest",
    "configure": "applying the guest's settings",
    "resize": "sizing the disk",
    "start": "starting the guest",
    "add_to_ha": "putting the guest under HA",
    "remove_from_ha": "taking the guest out of HA",
    "check": "checking that the guest may be destroyed",
    "shutdown": "shutting the guest down",
    "stop": "stopping the guest",
    "restart": "starting the guest again",
    "destroy": "deleting the guest and its disks",
    "migrate": "migrating the guest",
    "arrive": "checking that the guest has arrived",
    "look": "finding out where the guest is",
    "healthy": "checking the cluster's health",
    "quorum": "checking that quorum holds without the node",
    "empty": "checking that the node is empty",
    "reboot": "rebooting the node",
    "restarted": "waiting for the node to come back",
    "seen": "waiting for sync to see the node",
}
"""What a job is doing, by its `step`. The steps' names are stored, and the API shows them."""

_filters = options(
    click.option("--project", metavar="NAME", help="For an admin: only this project's."),
    click.option("--limit", type=click.IntRange(1), default=20, metavar="N", show_default=True),
)


@click.command()
@remote
@click.option("--action", metavar="ACTION")
@click.option("--subject", metavar="NAME", help="A claim, a node, a guest or a VMID.")
@_filters
def events(client: "Client", **filters: Any) -> Report:
    """List what was done, by whom and why, newest first."""
    found = client.events(**filters)
    rows = [(each.at, each.who, each.action, each.subject, each.why) for each in found]
    only = found.only_project
    table = Table(("time", "who", "action", "subject", "why"), rows, none_of("events", only))
    return Report("events", [each.raw for each in found], [table], only_project=only)


@click.group(cls=ListsByDefault)
def jobs() -> None:
    """List the work on Proxmox, or resume it after a restore or an outage."""


@jobs.command("list")
@remote
@click.option("--state", metavar="STATE")
@click.option("--kind", metavar="KIND", help="As in build or destroy.")
@click.option("--cluster", metavar="NAME")
@click.option("--subject", metavar="NAME", help="A claim, or CLUSTER/VMID.")
@_filters
def list_jobs(client: "Client", **filters: Any) -> Report:
    """List the jobs, newest first. This is the default."""
    found = client.jobs(**filters)
    if found.paused:
        note(f"{PAUSED} {found.paused.why}")
    for message in _waiting_destroys(client):
        note(message)
    rows = [(j.id, j.created_at, j.kind, j.subject, j.state, j.error or doing(j)) for j in found]
    only = found.only_project
    table = Table(("id", "began", "kind", "subject", "state", "note"), rows, none_of("jobs", only))
    return Report("jobs", found.raw, [table], found.raw["jobs"], only_project=only)


@jobs.command()
@remote
def resume(client: "Client") -> Report:
    """Let expiry, preemption, jobs and waiting destroys go on."""
    waited = [f"Resumed: {message}" for message in _waiting_destroys(client)]
    client.resume_jobs()
    return Report("jobs", {"paused": None}, [*waited, "Expiry, preemption and jobs are running."])


def doing(job: "Job") -> str | None:
    """Say what a job waits for, or else what it does. A newer service may have other steps."""
    return job.message or (job.step and STEPS.get(job.step, job.step))


def _waiting_destroys(client: "Client") -> list[str]:
    problems = client.health().problems
    return [p.message for p in problems if p.code == "placement.destroys_waiting" and p.message]
