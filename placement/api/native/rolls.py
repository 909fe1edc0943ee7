"""Taking a cluster's nodes through their maintenance, one after another."""

from marshmallow import Schema, fields

from placement.api.native.plan_views import UNDER_WAY, LeftView, PlanMoveView, ShutdownView
from placement.api.native.scope import NO_CLUSTER, DryRun, path_cluster
from placement.api.routing import Call, Reply, about, native
from placement.config.section import schema_of
from placement.operations import drain_stopping, rolls
from placement.operations.roll_record import RollRequest, Stage
from placement.operations.rolls import ContinueRequest
from placement.tokens import Role

_PATH = "/clusters/<name>/roll"


class RollStepView(Schema):
    node = fields.String()
    state = about("`planned`, the roll's `stage` while it is here, or `done`.", fields.String())
    moves = about("Off the node.", fields.List(fields.Nested(PlanMoveView)))
    returns = about("Back onto it.", fields.List(fields.Nested(PlanMoveView)))
    stuck = about(
        "The guests that cannot leave. One that is to be shut down has a `state`, once its step "
        "has begun.",
        fields.List(fields.Nested(ShutdownView)),
    )
    not_returned = about("The guests that cannot come back.", fields.List(fields.Nested(LeftView)))


class RollView(Schema):
    cluster = fields.String()
    state = about(
        "`idle` (none was begun), `running`, `waiting` (at a pause), `needs_consent` (quorum is "
        "in doubt), `failed`, `stopped` or `done`. A dry run's is `planned` or `stuck`.",
        fields.String(),
    )
    node = about("The one that it is at.", fields.String(allow_none=True))
    stage = about(
        f"In order: {', '.join(f'`{each}`' for each in Stage)}.", fields.String(allow_none=True)
    )
    message = about("What it waits for, or how to go on.", fields.String(allow_none=True))
    migrate = fields.Boolean()
    pauses = about("The stages at which it waits for `continue`.", fields.List(fields.String()))
    steps = about("Those to come are as first planned.", fields.List(fields.Nested(RollStepView)))
    dry_run = about("Present on a dry run.", fields.Boolean())


@native(
    "POST",
    _PATH,
    Role.ADMIN,
    query=DryRun,
    body=schema_of(RollRequest),
    reply=RollView,
    errors={
        **NO_CLUSTER,
        403: "`migrate` and `shutdown` need `allow_migrate`, and `reboot` needs `allow_reboot` "
        "(`placement.not_allowed`).",
        409: "A node is not up, or cannot be emptied (`placement.cannot_move`); then the error "
        f"has `stuck`. {UNDER_WAY}",
        503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
    },
    heavy=True,
)
def roll_cluster(call: Call, name: str) -> Reply:
    """For each node in turn: empty it, let the work be done, and bring its guests back."""
    ledger, settings = call.ledger, call.settings
    cluster = path_cluster(settings, name)
    if call.query.get("dry_run"):
        return Reply(rolls.preview(ledger, settings, cluster, call.body) | {"dry_run": True})
    return Reply(rolls.begin(ledger, settings, cluster, call.body, call.caller.name))


@native("GET", _PATH, Role.ADMIN, reply=RollView, errors=NO_CLUSTER)
def show_roll(call: Call, name: str) -> Reply:
    """Show how far the cluster's latest roll has come."""
    cluster = path_cluster(call.settings, name)
    with call.ledger.read() as reading:
        return Reply(rolls.progress(reading, call.settings, cluster))


@native(
    "POST",
    f"{_PATH}/continue",
    Role.ADMIN,
    body=schema_of(ContinueRequest),
    reply=RollView,
    errors={
        **NO_CLUSTER,
        409: "No roll waits, or not at that node and stage (`placement.roll_not_waiting`).",
    },
)
def continue_roll(call: Call, name: str) -> Reply:
    """Say that the work on the emptied node is done, or end another pause.

    A roll that has failed tries again. One that needs consent goes on, and asks no more.
    """
    cluster = path_cluster(call.settings, name)
    with call.ledger.write() as tx:
        rolls.go_on(tx, call.settings, cluster, call.body, call.caller.name)
    return show_roll(call, name)


@native("DELETE", _PATH, Role.ADMIN, reply=RollView, errors=NO_CLUSTER)
def stop_roll(call: Call, name: str) -> Reply:
    """End the roll where it is. Moves that have started go on, and its node stays cordoned."""
    cluster = path_cluster(call.settings, name)
    with call.ledger.write() as tx:
        rolls.stop(tx, call.settings, cluster, call.caller.name)
    drain_stopping.finish(call.ledger, call.caller.name)
    return show_roll(call, name)
