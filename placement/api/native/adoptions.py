"""Adopting many guests at once."""

from marshmallow import Schema, fields

from placement.api.native.claim_view import ClaimView, view
from placement.api.native.plan_views import LeftView
from placement.api.native.scope import DryRunScope, project_of
from placement.api.routing import Call, Reply, about, native
from placement.config.section import schema_of
from placement.model.workload import Workload
from placement.operations import adoptions, batches, deadlines
from placement.operations.adoptions import AdoptionRequest
from placement.operations.move_progress import shown_left
from placement.tokens import Role


class Adopted(Schema):
    claims = fields.List(fields.Nested(ClaimView))
    skipped = about("Those that match, and stay as they are.", fields.List(fields.Nested(LeftView)))
    dry_run = about("Present on a dry run.", fields.Boolean())


@native(
    "POST",
    "/adoptions",
    Role.ADMIN,
    query=DryRunScope,
    body=schema_of(AdoptionRequest),
    reply=Adopted,
    errors={
        400: f"More than {batches.MOST} guests match.",
        409: "Together they exceed the project's quota. None is adopted then.",
        503: "The cluster has not been seen for too long (`placement.cluster_stale`).",
    },
    heavy=True,
)
def adopt_guests(call: Call) -> Reply:
    """Give each matching guest a claim of its own name and sizes. It is safe to repeat.

    A name that is taken gets the VMID added.
    """
    ledger, settings, dry_run = call.ledger, call.settings, call.query.get("dry_run", False)
    with ledger.read() as reading:
        project, who = project_of(call), call.caller.name
        orders, skipped = adoptions.orders(reading, settings, call.body, project, who)
    plans = batches.put(ledger, settings, orders, dry_run=dry_run) if orders else []
    claims = [plan.placements[0].claim for plan in plans]
    due = deadlines.fetch(ledger.database, claims)
    body = {
        "claims": [view(claim, due, dry_run=dry_run) for claim in claims],
        "skipped": [shown_left(Workload("", guest=guest), why) for guest, why in skipped],
    }
    return Reply(body | {"dry_run": True} if dry_run else body)
