"""`forget-cluster`: clear away a cluster that has left the config."""

from typing import TYPE_CHECKING

import click

from placement.cli.output import Report
from placement.cli.remote import remote

if TYPE_CHECKING:
    from placement.client import Client


@click.command("forget-cluster")
@click.argument("name")
@remote
def forget_cluster(client: "Client", name: str) -> Report:
    """Forget a cluster that has left the config.

    Its nodes, storages and guests leave the books. Nothing changes in Proxmox. It is refused while
    claims, reservations or consumers of the Placement API are there.
    """
    client.forget_cluster(name)
    return Report("cluster", {"name": name, "forgotten": True}, [f"Forgot the cluster {name}."])
