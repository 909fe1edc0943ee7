"""The health check."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from marshmallow import Schema, fields

from placement.api.auth import ANONYMOUS
from placement.api.native.scope import Time
from placement.api.routing import Call, Reply, about, native
from placement.claims import conflicts
from placement.config.settings import Settings
from placement.db import schema
from placement.errors import listing
from placement.ledger.transactions import ReadTransaction
from placement.model.claim import Claim
from placement.operations import deferral
from placement.store import clusters, replicas
from placement.store.clusters import Cluster
from placement.tokens import Caller
from placement.units import counted

DESTROYS_WAITING = "placement.destroys_waiting"
CLAIMS_IN_CONFLICT = "placement.claims_in_conflict"
ADDRESSES_UNREAD = "placement.addresses_unread"
REPLICAS_DIFFER = "placement.replicas_differ"


class ClusterHealth(Schema):
    state = about(
        "`ok`; `failing` if the last round was unhealthy; `stale` once claims are refused.",
        fields.String(),
    )
    cause = about("Only with a token.", fields.String(allow_none=True))
    healthy_at = about(
        "When the last healthy round began. Only with a token.", Time(allow_none=True)
    )


class ProblemView(Schema):
    code = about(f"Stable, such as `{DESTROYS_WAITING}`.", fields.String())
    message = about("Only with a token.", fields.String())


class Health(Schema):
    status = about(
        "`ok`, or `degraded` if a cluster is not or there is a problem.", fields.String()
    )
    clusters = about("By name.", fields.Dict(fields.String(), fields.Nested(ClusterHealth)))
    problems = about("What else needs an admin.", fields.List(fields.Nested(ProblemView)))


@native("GET", "/healthz", None, reply=Health)
def show_health(call: Call) -> Reply:
    """Say whether the service works, and how well it sees each cluster.

    It answers 200 so long as this replica can use the database: a cluster's trouble is no reason
    for a proxy to drop it. Without a valid token it gives only states and codes.
    """
    settings, detailed = call.settings, call.caller is not ANONYMOUS
    with call.ledger.database.read() as connection:
        schema.check_not_migrated(connection)
    with call.ledger.read() as reading:
        known = clusters.known(reading.connection, settings)
        problems = [
            {"code": code, "message": message} if detailed else {"code": code}
            for code, message in _problems(reading, settings, known, call.caller)
        ]
    shown = {name: _cluster(known[name], reading.now, detailed) for name in settings.cluster}
    all_well = not problems and all(each["state"] == "ok" for each in shown.values())
    status = "ok" if all_well else "degraded"
    return Reply({"status": status, "clusters": shown, "problems": problems})


def _problems(
    reading: ReadTransaction, settings: Settings, known: Mapping[str, Cluster], caller: Caller
) -> Iterator[tuple[str, str]]:
    """Return each problem's code and message."""
    if claims := deferral.waiting(reading, settings):
        why = (
            "Destroys fell due during an outage or a jump of the clock, and wait for `jobs resume`"
        )
        yield DESTROYS_WAITING, f"{why}: {_names(claims, caller)}."
    if claims := conflicts.flagged(reading.connection):
        why = "Another holder has the address or the VMID of"
        yield CLAIMS_IN_CONFLICT, f"{why} {_names(claims, caller)}. Each claim's message names it."
    for name, keys in replicas.differing(reading, settings).items():
        yield (
            REPLICAS_DIFFER,
            f"The replica {name} has other settings than this one: {listing(keys)}.",
        )
    for name in settings.cluster:
        is_waited_for = any(pool.serves(name) for pool in settings.ip_pools.values())
        if is_waited_for and (cause := known[name].why_unread()):
            yield ADDRESSES_UNREAD, f"IP pools give no addresses. {cause}"


def _names(claims: Sequence[Claim], caller: Caller) -> str:
    """Name the claims that the caller may see, and count the others."""
    own = [f"{c.project}/{c.name}" for c in claims if caller.only_project in (None, c.project)]
    parts = [listing(own)] if own else []
    if others := len(claims) - len(own):
        parts.append(f"{counted(others, 'claim')} of other projects")
    return ", and ".join(parts)


def _cluster(cluster: Cluster, now: float, detailed: bool) -> dict[str, Any]:
    # A cause can quote Proxmox's URLs and our user there.
    details = {"cause": cluster.staleness(now) or cluster.problem, "healthy_at": cluster.healthy_at}
    return {"state": cluster.state(now), **(details if detailed else {})}
