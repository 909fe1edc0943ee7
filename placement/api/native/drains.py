"""Cordoning and draining nodes."""

from dataclasses import asdict
from typing import Any

from marshmallow import Schema, fields

from placement.api.native.plan_views import LeftView, PlanMoveView
from placement.api.native.scope import DryRun
from placement.api.routing import Call, Reply, about, native
from placement.claims import cordons
from placement.config.section import schema_of
from placement.forms import Form, Text
from placement.model import places
from placement.operations import drain_progress, drains
from placement.operations.drain_progress import Progress
from placement.operations.drains import DrainRequest
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED, DISABLED_BECAUSE
from placement.tokens import Role

_CORDON, _DRAIN = "/nodes/<node>/cordon", "/nodes/<node>/drain"
_NO_NODE = {400: "No node has that name, or two clusters have one. Then use its UUID."}


class Reason(Form):
    reason = about("For the event.", Text(1000))


class CordonView(Schema):
    node = about("Proxmox's name; the provider's where sync does not manage it.", fields.String())
    cluster = fields.String(allow_none=True)
    provider_uuid = fields.String()
    cordoned = fields.Boolean()
    disabled = about("Whether new claims pass it over, for any reason.", fields.Boolean())
    disabled_because = about("Such as `cordoned` or `offline`.", fields.String(allow_none=True))


class DrainView(CordonView):
    state = about(
        "`idle` (no drain was begun), `draining`, `drained`, `stuck` (no move is under way, and "
        "`stuck` lists guests) or `stopped`.",
        fields.String(),
    )
    moves = fields.List(fields.Nested(PlanMoveView))
    stuck = about(
        "What should leave but has no move, and what has arrived but did not start.",
        fields.List(fields.Nested(LeftView)),
    )
    stale = about(
        "Why sync does not know what runs there now. Null while it does.",
        fields.String(allow_none=True),
    )
    skipped = about("What need not leave, such as templates.", fields.List(fields.Nested(LeftView)))
    dry_run = about("Present on a dry run.", fields.Boolean())


@native("PUT", _CORDON, Role.ADMIN, body=Reason, reply=CordonView, errors=_NO_NODE)
def cordon_node(call: Call, node: str) -> Reply:
    """Keep new guests off a node. Those that are there stay."""
    with call.ledger.write() as tx:
        root = places.one_node(tx.snapshot, node)
        return Reply(_node(cordons.cordon(tx, root, call.caller.name, call.body.get("reason"))))


@native("DELETE", _CORDON, Role.ADMIN, query=Reason, reply=CordonView, errors=_NO_NODE)
def uncordon_node(call: Call, node: str) -> Reply:
    """Lift a node's cordon, and stop its drain. A node that is offline stays disabled."""
    with call.ledger.write() as tx:
        who, reason = call.caller.name, call.query.get("reason")
        drains.stop(tx, places.one_node(tx.snapshot, node), who, forget=True)
        return Reply(_node(cordons.lift(tx, places.one_node(tx.snapshot, node), who, reason)))


@native(
    "POST",
    _DRAIN,
    Role.ADMIN,
    query=DryRun,
    body=schema_of(DrainRequest),
    reply=DrainView,
    errors={
        **_NO_NODE,
        403: "`migrate` needs the cluster's `allow_migrate` (`placement.not_allowed`).",
        409: "With `all_or_nothing`, a guest cannot move (`placement.cannot_move`). The error "
        "has `stuck`.",
        503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
    },
)
def drain_node(call: Call, node: str) -> Reply:
    """Cordon a node, and hold a target for each of its guests. A repeat plans for those left."""
    if not call.query.get("dry_run"):
        return Reply(
            _drain(*drains.begin(call.ledger, call.settings, node, call.body, call.caller.name))
        )
    with call.ledger.read() as reading:
        reply = _drain(*drains.preview(reading, call.settings, node, call.body))
    return Reply(reply | {"dry_run": True})


@native("GET", _DRAIN, Role.ADMIN, reply=DrainView, errors=_NO_NODE)
def show_drain(call: Call, node: str) -> Reply:
    """Show how far a node's drain has come. It names the claims of every project."""
    with call.ledger.read() as reading:
        root = places.one_node(reading.snapshot, node)
        return Reply(_drain(root, drain_progress.of(reading, call.settings, root)))


@native("DELETE", _DRAIN, Role.ADMIN, reply=DrainView, errors=_NO_NODE)
def stop_drain(call: Call, node: str) -> Reply:
    """Revert the moves that have not started. The others go on, and the cordon stays."""
    with call.ledger.write() as tx:
        root = places.one_node(tx.snapshot, node)
        drains.stop(tx, root, call.caller.name)
        return Reply(_drain(root, drain_progress.of(tx, call.settings, root)))


def _node(root: Provider) -> dict[str, Any]:
    return {
        "node": places.node_name(root),
        "cluster": root.labels.get(places.CLUSTER),
        "provider_uuid": root.uuid,
        "cordoned": CORDONED in root.traits,
        "disabled": DISABLED in root.traits,
        "disabled_because": root.labels.get(DISABLED_BECAUSE),
    }


def _drain(node: Provider, progress: Progress) -> dict[str, Any]:
    return _node(node) | asdict(progress)
