"""Clusters that have left the config."""

from placement.api.routing import Call, Reply, native
from placement.lifecycle import forgetting
from placement.tokens import Role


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
    with call.books.write() as tx:
        forgetting.forget(tx, call.settings, name.strip(), call.caller.name)
    return Reply()
