"""An admin's word on a cluster that sync cannot see."""

from marshmallow import Schema, fields

from placement.api.native.scope import path_cluster
from placement.api.routing import Call, Reply, about, native
from placement.operations import forgetting
from placement.store import clusters
from placement.tokens import Role


class Skipped(Schema):
    skipped = about("Nodes, `the SDN`, or `*` for the whole cluster.", fields.List(fields.String()))


@native(
    "POST",
    "/clusters/<name>/skip-unread",
    Role.ADMIN,
    reply=Skipped,
    errors={404: "The config has no such cluster."},
)
def skip_unread(call: Call, name: str) -> Reply:
    """Let IP pools, and restored claims, go on without what sync has not read in a cluster.

    An address that is in use only there can then be handed out. It holds until that part is read.
    """
    with call.ledger.write() as tx:
        cluster = path_cluster(call.settings, name)
        skipped = clusters.skip_unread(tx, call.settings, cluster, call.caller.name)
    return Reply({"skipped": skipped})


@native(
    "DELETE",
    "/clusters/<name>",
    Role.ADMIN,
    statuses=(204,),
    errors={
        404: "There is no such cluster.",
        409: "It is in the config, or has claims, reservations, plain consumers, jobs or your own "
        "providers (`placement.cluster_in_use`).",
    },
)
def forget_cluster(call: Call, name: str) -> Reply:
    """Forget a cluster that is no longer in the config, with its providers and guests.

    Nothing changes in Proxmox. Its guests' addresses become free for claims.
    """
    with call.ledger.write() as tx:
        forgetting.forget(tx, call.settings, name.strip(), call.caller.name)
    return Reply()
