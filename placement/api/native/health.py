"""The health check."""

from marshmallow import Schema, fields

from placement.api.native.scope import Time
from placement.api.routing import Call, Reply, about, native
from placement.claims import clusters


class ClusterHealth(Schema):
    state = about(
        "`ok`; `failing` if the last round was unfit; `stale` once claims are refused.",
        fields.String(),
    )
    cause = fields.String(allow_none=True)
    healthy_at = about("When the last healthy round began.", Time(allow_none=True))


class Health(Schema):
    status = about("`ok`, or `degraded` if any cluster is not.", fields.String())
    clusters = about("By name.", fields.Dict(fields.String(), fields.Nested(ClusterHealth)))


@native("GET", "/healthz", None, reply=Health)
def show_health(call: Call) -> Reply:
    """Say whether the service works, and how well it sees each cluster.

    It answers 200 so long as the database does: a cluster's trouble is no reason for a proxy to
    drop a replica.
    """
    settings, now = call.settings, call.books.clock()
    with call.books.database.read() as connection:
        known = clusters.known(connection, settings)
    shown = {
        name: {
            "state": cluster.state(now),
            "cause": cluster.staleness(now) or cluster.problem,
            "healthy_at": cluster.healthy_at,
        }
        for name, cluster in known.items()
        if name in settings.cluster
    }
    all_well = all(each["state"] == "ok" for each in shown.values())
    return Reply({"status": "ok" if all_well else "degraded", "clusters": shown})
