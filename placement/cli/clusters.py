"""`skip-unread` and `forget-cluster`: for a cluster that sync cannot see."""

from typing import TYPE_CHECKING

import click

from placement.cli.failover import only_cluster
from placement.cli.output import Report
from placement.cli.remote import remote

if TYPE_CHECKING:
    from placement.client import Client


@click.command("skip-unread")
@click.argument("cluster")
@remote
def skip_unread(client: "Client", cluster: str) -> Report:
    """Let IP pools go on without a cluster's unread nodes.

    An address that is in use only there can then be handed out. It holds until they are read.
    """
    skipped = client.skip_unread(only_cluster(client, cluster))
    what = "reading it at all" if "*" in skipped else ", ".join(skipped)
    told = f"IP pools go on in {cluster} without {what}." if skipped else "Nothing is unread there."
    return Report("cluster", {"name": cluster, "skipped": skipped}, [told])


@click.command("forget-cluster")
@click.argument("name")
@remote
def forget_cluster(client: "Client", name: str) -> Report:
    """Forget a cluster that has left the config.

    Its nodes, storages and guests leave the database. Nothing changes in Proxmox. It is refused
    while claims, reservations or consumers of the Placement API are there.
    """
    client.forget_cluster(name)
    return Report("cluster", {"name": name, "forgotten": True}, [f"Forgot the cluster {name}."])
