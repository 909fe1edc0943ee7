"""Where a new claim could go."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.explanations import ExplanationView, ScoreParts
from placement.api.native.scope import Scope, project_of
from placement.api.routing import Call, Reply, about, native
from placement.config.section import schema_of
from placement.errors import Conflict, Invalid
from placement.forms import Count, Text
from placement.jobs import building
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.order import Order
from placement.model.request import ClaimRequest
from placement.model.state import ClusterStale
from placement.operations import spare
from placement.operations.reservations import consume
from placement.planning.place import Unplaced
from placement.planning.plan import Decision
from placement.scheduler.explain import explain
from placement.scheduler.names import DISK_GB
from placement.scheduler.search import Candidates
from placement.store.state import load_state
from placement.tokens import Role

_LIMIT = 10


class CandidateOptions(Scope):
    name = about("The name that the claim would have, for rules that match names.", Text())
    limit = about(f"At most so many: {_LIMIT} by default.", Count(1))


class ClaimCandidateView(ScoreParts):
    storage = about("For `DISK_GB`.", fields.String(allow_none=True))
    allocations = about(
        "Amounts by provider and class.",
        fields.Dict(fields.String(), fields.Dict(fields.String(), fields.Integer())),
    )


class ClaimCandidatesView(Schema):
    candidates = about("Best first.", fields.List(fields.Nested(ClaimCandidateView)))
    explanation = about(
        "Only `summary`, if the cause is not the nodes but a quota, say, or a used-up IP pool.",
        fields.Nested(ExplanationView),
    )


@native(
    "POST",
    "/candidates",
    Role.READER,
    query=CandidateOptions,
    body=schema_of(ClaimRequest),
    reply=ClaimCandidatesView,
    heavy=True,
)
def list_claim_candidates(call: Call) -> Reply:
    """List the places that a new claim with this request could get now. Nothing is held.

    It neither waits nor evicts. If the claim would be refused, the list is empty.
    """
    if call.body.adopt:
        raise Invalid("A guest is adopted where it is, so adopt has no candidates.")
    limit = min(call.query.get("limit", _LIMIT), call.settings.scheduler.max_candidates)
    name = call.query.get("name", "unnamed")
    order = Order(project_of(call), name, call.caller.name, call.body, call.sent, True, limit=limit)
    try:
        with call.ledger.read() as reading:
            decision = _decide(call, reading, order)
    except (Conflict, ClusterStale) as refusal:
        return Reply({"candidates": [], "explanation": {"summary": refusal.detail}})
    if isinstance(decision, Unplaced):
        return Reply({"candidates": [], "explanation": _why_none(decision)})
    found, explanation = decision.found, decision.explanation
    assert found is not None
    assert explanation is not None
    listed = [scored | _taken(found, index) for index, scored in enumerate(explanation["scores"])]
    return Reply({"candidates": listed, "explanation": explanation})


def _decide(call: Call, reading: ReadTransaction, order: Order) -> Decision | Unplaced:
    settings, request = call.settings, order.request
    building.check(settings, request, None)
    order = building.confined(reading.snapshot, settings, order)
    state = load_state(reading, settings, (), request, order.project, {}, order.name)
    return consume.decide(reading, spare.guarded(reading, state), order, None)


def _why_none(unplaced: Unplaced) -> dict[str, Any]:
    explanation = explain(unplaced.snapshot, unplaced.query).as_dict()
    explanation |= {"strategy": unplaced.preference.strategy, "scores": []}
    if unplaced.risk:
        explanation |= {"fit": 0, "summary": unplaced.refusal().detail}
    return explanation


def _taken(found: Candidates, index: int) -> dict[str, Any]:
    allocations = found.allocations(index)
    disks = (found.snapshot.providers[p] for p, held in allocations.items() if DISK_GB in held)
    storages = (each.labels.get(places.STORAGE) for each in disks)
    return {"storage": next(storages, None), "allocations": allocations}
