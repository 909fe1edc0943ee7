"""Named claims."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any
from urllib.parse import quote

from marshmallow import Schema, fields
from marshmallow.validate import Length

from placement import containers
from placement.api.native.claim_view import ClaimView, victim_view, view
from placement.api.native.scope import (
    OTHER_PROJECT,
    DryRunScope,
    OneProjectReply,
    Scope,
    other_projects,
    place_filter,
    project_filter,
    project_of,
    require,
    scoped,
)
from placement.api.routing import Call, Reply, about, native
from placement.claims import adoption
from placement.config.section import schema_of
from placement.errors import Forbidden, Invalid
from placement.forms import Choice, Count, Flag, Form, KeepDuration, Lifetime, Text
from placement.model.claim import State
from placement.model.move import MoveState
from placement.model.order import Order
from placement.model.request import ClaimRequest, check_size
from placement.operations import admission, batches, deadlines, expiry, removal
from placement.planning.plan import Plan
from placement.store import claim_rows
from placement.store.claim_rows import CLAIMS
from placement.store.move_rows import MOVES
from placement.tokens import Role

PAGE = 1000
NO_CLAIM = "The project has no such claim."
_REFUSALS = {
    403: f"{OTHER_PROJECT} Or `placement.not_allowed`, which names the setting that is off, or "
    "`placement.priority_too_high`.",
    409: "`placement.not_enough_resources` (with `explanation` and `can_ever_fit`), "
    "`placement.failover_at_risk`, `placement.no_available_vm_id`, `placement.no_available_ip`, "
    "`placement.exceeded_number_of_vms`, `placement.quota_exceeded`, "
    "`placement.queue_full`, `placement.group_policy_differs` or `placement.claim_cannot_change`.",
    503: "Its cluster has had no healthy sync for too long (`placement.cluster_stale`).",
}


class PutOptions(DryRunScope):
    explain = about("Say in `status.explanation` why a new claim went where it did.", Flag())


class DeleteOptions(Scope):
    destroy = about("Also destroy its guest, if that has the claim's marker.", Flag())


class Extension(Form):
    by = about("Added to its hold and its expiry, or to now if they are past.", Lifetime(1))
    keep = about(
        "Against expiry: `true`, for as long as in `2d`, or `false` to end.", KeepDuration()
    )


class Batch(Form):
    claims = about(
        "Placed in this order. Each needs a `name`.",
        containers.List(
            fields.Nested(schema_of(ClaimRequest)), required=True, validate=Length(1, batches.MOST)
        ),
    )


class Claims(Schema):
    claims = fields.List(fields.Nested(ClaimView))


class ClaimPage(Claims, OneProjectReply):
    next = about("Send it as `after` for the next page.", fields.String(allow_none=True))


class ClaimFilter(Schema):
    project = about("For an admin: another project, or `*` for all.", Text())
    state = Choice([*State, MoveState.MOVING])
    cluster = Text()
    node = Text()
    vmid = Count()
    group = Text()
    prefix = about("Of the name.", Text())
    limit = about(f"The most claims on a page: {PAGE} unless less.", Count(1))
    after = about("The `next` of the page before.", Text(500))


@native(
    "PUT",
    "/claims/<name>",
    Role.CLAIMER,
    query=PutOptions,
    body=schema_of(ClaimRequest),
    reply=ClaimView,
    statuses=(201, 200, 202),
    errors=_REFUSALS,
)
def put_claim(call: Call, name: str) -> Reply:
    """Choose and hold a node, storage, VMID and IP: 201 when new, 200 when repeated.

    Changed resources resize it in place. A lapsed claim takes its place again. It never relocates.
    202 while it is queued, for `wait` or until its victims are gone.
    """
    order, dry_run = _order(call, name, call.body, call.sent), call.query.get("dry_run", False)
    with call.service.heavy_work.turn("claim") if order.request.preempt else nullcontext():
        plan = admission.put(call.ledger, call.settings, order, dry_run=dry_run)
    is_new = plan.placements[0].decision.before is None
    location = f"/claims/{quote(name, safe='')}" if is_new else None
    return Reply(_view(call, plan), status=_status([plan]), location=location)


@native(
    "POST",
    "/claims",
    Role.CLAIMER,
    query=PutOptions,
    body=Batch,
    heavy=True,
    reply=Claims,
    statuses=(201, 200, 202),
    errors=_REFUSALS,
)
def put_claims(call: Call) -> Reply:
    """Put many claims: all of them, or none. A refusal names its `claim`.

    202 if any is queued, else 201 if any is new.
    """
    [sent] = call.sent.values()
    requests, settings = call.body["claims"], call.settings
    names = [str(each.name) if type(each.name) in (str, int) else "" for each in requests]
    if "" in names or len(set(names)) < len(names):
        raise Invalid("Each claim of a batch needs a name of its own.")
    orders = [_order(call, *each) for each in zip(names, requests, sent, strict=True)]
    plans = batches.put(call.ledger, settings, orders, dry_run=call.query.get("dry_run", False))
    body = {"claims": [_view(call, plan) for plan in plans]}
    return Reply(body, status=_status(plans))


@native("GET", "/claims/<name>", Role.READER, query=Scope, reply=ClaimView, errors={404: NO_CLAIM})
def show_claim(call: Call, name: str) -> Reply:
    """Show a claim. It answers until it is deleted, with `held: false` once it has lapsed."""
    with call.ledger.database.read() as connection:
        claim = require(call, connection, CLAIMS, "claim", name)
        due = deadlines.of(connection, [claim])
        return Reply(view(claim, due, MOVES.one(connection, consumer_uuid=claim.uuid)))


@native("GET", "/claims", Role.READER, query=ClaimFilter, reply=ClaimPage, heavy=True)
def list_claims(call: Call) -> Reply:
    """List the project's claims, by name."""
    query, limit = call.query, min(call.query.get("limit", PAGE), PAGE)
    equal: dict[str, Any] = {key: query[key] for key in ("state", "vmid", "group") if key in query}
    whose, prefix = project_filter(call), query.get("prefix")
    equal |= place_filter(call, CLAIMS)
    with call.ledger.database.read() as connection:
        found, after = claim_rows.page(
            connection, limit, query.get("after"), prefix, **equal, **whose
        )
        others = other_projects(
            call, lambda: claim_rows.projects(connection, prefix, **equal), is_empty=not found
        )
        moved = MOVES.where(connection, MOVES.c.consumer_uuid.in_([claim.uuid for claim in found]))
        due = deadlines.of(connection, found)
    moves = {move.consumer_uuid: move for move in moved}
    views = [view(claim, due, moves.get(claim.uuid)) for claim in found]
    return scoped(call, claims=views, next=after, other_projects=others)


@native(
    "DELETE",
    "/claims/<name>",
    Role.CLAIMER,
    query=DeleteOptions,
    reply=ClaimView,
    statuses=(204, 202),
    errors={403: "`allow_destroy` is off, or the guest was adopted (`placement.not_allowed`)."},
)
def delete_claim(call: Call, name: str) -> Reply:
    """Release a claim; 204 also if there is none. A guest that still exists stays counted.

    202 while its guest is being destroyed, or its unfinished build undone. It is then gone,
    or back in its earlier state with the cause in `status.message`.
    """
    project, settings, destroy = project_of(call), call.settings, call.query.get("destroy", False)
    with call.ledger.write() as tx:
        if claim := CLAIMS.one(tx.connection, project=project, name=name):
            claim = removal.delete(tx, settings, claim, call.caller.name, destroy=destroy)
        if claim is None:
            return Reply()
        return Reply(view(claim, deadlines.of(tx.connection, [claim])), status=202)


@native(
    "POST",
    "/claims/<name>/extend",
    Role.CLAIMER,
    query=Scope,
    body=Extension,
    reply=ClaimView,
    errors={404: NO_CLAIM, 409: "It is queued, failed or being destroyed."},
)
def extend_claim(call: Call, name: str) -> Reply:
    """Give a claim more time, or keep it from expiring."""
    by, keep = call.body.get("by"), call.body.get("keep")
    if by is None and keep is None:
        raise Invalid('Give by, as in {"by": "1h"}, or keep.')
    with call.ledger.write() as tx:
        claim = require(call, tx.connection, CLAIMS, "claim", name)
        claim = expiry.extend(tx, claim, call.caller.name, by, keep)
        due = deadlines.of(tx.connection, [claim])
        return Reply(view(claim, due, MOVES.one(tx.connection, consumer_uuid=claim.uuid)))


def _order(call: Call, name: str, request: ClaimRequest, sent: Mapping[str, Any]) -> Order:
    if request.adopt and call.caller.role is not Role.ADMIN:
        raise Forbidden("Only an admin may adopt a guest.")
    check_size(sent)
    explain = call.query.get("explain", False)
    order = Order(project_of(call), name, call.caller.name, request, sent, explain)
    if request.priority > 0 and call.caller.role is not Role.ADMIN:
        admission.check_priority(call.settings, order)
    if request.resources:
        return order
    with call.ledger.read() as reading:
        return adoption.with_sizes(reading, call.settings, order)


def _status(plans: list[Plan]) -> int:
    placements = [each for plan in plans for each in plan.placements]
    if any(each.claim.state == State.QUEUED for each in placements):
        return 202
    return 200 if all(each.decision.before for each in placements) else 201


def _view(call: Call, plan: Plan) -> dict[str, Any]:
    [placement] = plan.placements
    victims = [victim_view(each.claim, call.caller.only_project) for each in plan.evictions]
    more = {"explanation": placement.decision.explanation, "victims": victims}
    due = deadlines.fetch(call.ledger.database, [placement.claim])
    return view(placement.claim, due, placement.move, dry_run=call.query.get("dry_run"), **more)
