"""Cordoning and draining nodes."""

from dataclasses import asdict
from typing import Any

from marshmallow import Schema, fields

from placement.api.native.plan_views import LeftView, PlanMoveView, ShutdownView
from placement.api.native.scope import DryRun
from placement.api.routing import Call, Reply, about, native
from placement.claims import cordons
from placement.config.section import schema_of
from placement.errors import Invalid
from placement.forms import Flag, Form, Text
from placement.model import places
from placement.operations import drain_progress, drain_stopping, drains, migration_plans, returns
from placement.operations.drain_progress import Progress
from placement.operations.drains import DrainRequest
from placement.scheduler.model import Provider
from placement.scheduler.names import CORDONED, DISABLED, DISABLED_BECAUSE
from placement.tokens import Role

_CORDON, _DRAIN = "/nodes/<node>/cordon", "/nodes/<node>/drain"
_NO_NODE = {400: "No node has that name, or two clusters have one. Then use its UUID."}
_ROLLED = "A roll is at this node (`placement.plan_under_way`)."


class Reason(Form):
    reason = about("For the event.", Text(1000))


class Reopening(Reason):
    bring_back = about("Also hold the way back for the guests that its drain moved off.", Flag())
    migrate = about("Have the service bring them back. By default, as in the drain.", Flag())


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
        "`stuck` lists guests) or `stopped`. After `bring_back`, `returning` and `returned`.",
        fields.String(),
    )
    moves = fields.List(fields.Nested(PlanMoveView))
    stuck = about(
        "What should leave but has no move, and what has arrived but did not start.",
        fields.List(fields.Nested(LeftView)),
    )
    shutdowns = about("Those that cannot leave.", fields.List(fields.Nested(ShutdownView)))
    stale = about(
        "Why sync does not know what runs there now. Null while it does.",
        fields.String(allow_none=True),
    )
    skipped = about("What need not leave, such as templates.", fields.List(fields.Nested(LeftView)))
    dry_run = about("Present on a dry run.", fields.Boolean())


@native(
    "PUT", _CORDON, Role.ADMIN, body=Reason, reply=CordonView, errors={**_NO_NODE, 409: _ROLLED}
)
def cordon_node(call: Call, node: str) -> Reply:
    """Keep new guests off a node. Those that are there stay.

    If it is cordoned already, a `reason` replaces the earlier one.
    """
    who, reason = call.caller.name, call.body.get("reason")
    with call.ledger.write() as tx:
        root = places.one_node(tx.snapshot, node)
        migration_plans.check_not_being_rolled(tx, root)  # It would lift this cordon with its own.
        root = cordons.cordon(tx, root, who, reason)
        if reason:
            cordons.set_reason(tx, root, who, reason)
        return Reply(_node(root))


@native(
    "DELETE",
    _CORDON,
    Role.ADMIN,
    query=Reopening,
    reply=DrainView,
    errors={
        **_NO_NODE,
        403: "`migrate` needs the cluster's `allow_migrate` (`placement.not_allowed`).",
        409: f"{_ROLLED} Or there is nothing to bring back, or the node is not up "
        "(`placement.cannot_move`).",
    },
)
def uncordon_node(call: Call, node: str) -> Reply:
    """Lift a node's cordon, stop its drain, and start what that shut down.

    A node that is offline stays disabled. Only `bring_back` adds a drain's keys to the reply.
    """
    who, reason, migrate = call.caller.name, call.query.get("reason"), call.query.get("migrate")
    if call.query.get("bring_back"):
        returns.bring_back(call.ledger, call.settings, node, who, reason, migrate)
        return show_drain(call, node)
    if migrate is not None:
        raise Invalid("migrate goes only with bring_back.")
    return Reply(_node(returns.uncordon(call.ledger, node, who, reason)))


@native(
    "POST",
    _DRAIN,
    Role.ADMIN,
    query=DryRun,
    body=schema_of(DrainRequest),
    reply=DrainView,
    errors={
        **_NO_NODE,
        403: "`migrate` and `shutdown` need `allow_migrate` (`placement.not_allowed`).",
        409: "With `all_or_nothing`, a guest cannot move (`placement.cannot_move`). The error "
        f"has `stuck`. {_ROLLED}",
        503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
    },
    heavy=True,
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


@native("DELETE", _DRAIN, Role.ADMIN, reply=DrainView, errors={**_NO_NODE, 409: _ROLLED})
def stop_drain(call: Call, node: str) -> Reply:
    """Revert the moves that have not started. The others go on, and the cordon stays."""
    with call.ledger.write() as tx:
        root = places.one_node(tx.snapshot, node)
        migration_plans.check_not_being_rolled(tx, root)
        drain_stopping.stop(tx, root, call.caller.name)
    drain_stopping.finish(call.ledger, call.caller.name)
    return show_drain(call, node)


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
