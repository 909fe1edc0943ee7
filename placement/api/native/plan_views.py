"""The parts that the replies about drains, rolls and rebalancings share."""

from marshmallow import Schema, fields

from placement.api.native.claim_view import MOVE_DEADLINE
from placement.api.native.scope import Time
from placement.api.routing import about

UNDER_WAY = "Another roll or rebalancing is under way there (`placement.plan_under_way`)."


class WorkloadView(Schema):
    guest = about(
        "`cluster/vmid`. Without a guest, the claim's name or the consumer's UUID.", fields.String()
    )
    vmid = fields.Integer(allow_none=True)
    name = about("The guest's, or else the claim's.", fields.String(allow_none=True))


class PlanMoveView(WorkloadView):
    source = fields.String()
    target = fields.String()
    state = about(
        "`planned` (not held yet), `held` (for you to migrate), `queued` (for the service), "
        "`migrating`, `confirmed`, `reverted` or `failed`.",
        fields.String(),
    )
    message = about(
        "What to expect, what it waits for, or why it failed.", fields.String(allow_none=True)
    )
    hold_until = about(MOVE_DEADLINE, Time(allow_none=True))
    command = about(
        "To run on its source. Null once the move has ended or would no longer work, and "
        "without a guest.",
        fields.String(allow_none=True),
    )


class LeftView(WorkloadView):
    reason = fields.String()
    why = about("The same as `reason`.", fields.String())


class ShutdownView(LeftView):
    state = about("`planned`, `stopping`, `stopped` or `starting`.", fields.String())


class ViolationView(Schema):
    rule = about(
        "The name of a group or rule, or of a claim whose request is not met.", fields.String()
    )
    vmids = fields.List(fields.Integer())
    message = fields.String()
