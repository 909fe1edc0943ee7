"""A PUT of a claim: placed at once, queued, or given others' room."""

from dataclasses import replace

from placement.claims import addresses
from placement.claims.selection import NoRoom
from placement.claims.service import CannotChange, Order, Outcome
from placement.config.settings import Quota, Settings
from placement.errors import Forbidden, Refusal
from placement.jobs import building
from placement.ledger.books import Transaction
from placement.model.claim import Claim, State
from placement.model.request import to_keep
from placement.operations import preemption, waiters
from placement.operations.preemption import SCARCITY
from placement.operations.reservations import drawing
from placement.operations.reservations.drawing import NotStarted
from placement.store import clusters
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import ClusterStale

BEHIND = "It is behind others in the queue."
_BUSY = (State.QUEUED, State.CREATING, State.DESTROYING)
_NO_QUOTA = Quota()


def check_priority(settings: Settings, order: Order) -> None:
    ceiling = settings.quotas.get(order.project, _NO_QUOTA).max_priority
    if order.request.priority > ceiling:
        raise Forbidden(
            f"The project {order.project} may ask for a priority of at most {ceiling} "
            f"(quotas.{order.project}.max_priority).",
            code="placement.priority_too_high",
        )


def put(tx: Transaction, settings: Settings, order: Order) -> Outcome:
    request = order.request
    before = CLAIMS.one(tx.connection, project=order.project, name=order.name)
    if before and before.restored and before.cluster in settings.cluster:
        raise _unconfirmed(tx, settings, before)
    if before and before.state in _BUSY:
        if before.state == State.DESTROYING or to_keep(order.sent) != before.request:
            raise CannotChange(f"The claim {before.name} is {before.state}. Wait for that to end.")
        return Outcome(before)
    if request.create:
        building.check_addresses(settings, request.create)
    if before and before.root_uuid:
        if before.state == State.BOUND and request.create not in (None, before.asked.create):
            raise CannotChange(f"The guest of {before.name} exists, so create cannot change it.")
        return _grant(tx, settings, order, before)
    order = building.confined(tx, settings, order)
    if request.wait or request.preempt or request.create:
        return _arrive(tx, settings, order, before)
    try:
        return _grant(tx, settings, order, before)
    except NoRoom as refusal:  # Nothing is written before this one.
        # A client that did not ask to wait could not use a reply without a place.
        if refusal.can_ever_fit and any(each.expiry == "on_need" for each in settings.clusters):
            refusal.detail += preemption.advice(tx, settings, order, before)
        raise


def _unconfirmed(tx: Transaction, settings: Settings, claim: Claim) -> Refusal:
    if claim.conflict:
        return CannotChange(f"{claim.conflict} Delete the claim and claim again.")
    known = clusters.known(tx.connection, settings)
    own = known[str(claim.cluster)]
    cause = own.staleness(tx.now) or own.why_unread()
    cause = cause or (claim.ip and addresses.why_unknown(known, settings, claim))
    lead = f"The claim {claim.name} came from a backup, and sync has yet to check it."
    return ClusterStale(f"{lead} {cause or ''}".strip())


def _arrive(tx: Transaction, settings: Settings, order: Order, before: Claim | None) -> Outcome:
    request = order.request
    try:
        if not (request.wait and not request.skips_queue and waiters.in_order(tx.connection, 1)):
            return grant_or_evict(tx, settings, order, before)
        with tx.attempt(keep=False):  # So that one that can never fit fails at once.
            _grant(tx, settings, order, before)
        why = BEHIND
    except (*SCARCITY, ClusterStale, NotStarted) as refusal:
        passing = can_pass(settings, order, refusal)
        if not (request.wait and passing):
            if passing and isinstance(refusal, SCARCITY):
                refusal.detail += preemption.advice(tx, settings, order, before)
            raise
        why = refusal.detail
    return Outcome(waiters.enqueue(tx, order, before, why), before is None)


def grant_or_evict(
    tx: Transaction, settings: Settings, order: Order, before: Claim | None
) -> Outcome:
    try:
        with tx.attempt():
            return _grant(tx, settings, order, before)
    except SCARCITY:
        plan = preemption.plan(tx, settings, order, before)
        if plan is None:
            raise
    claim = preemption.carry_out(tx, settings, order, before, plan)
    return Outcome(claim, before is None, victims=plan.victims)


def _grant(tx: Transaction, settings: Settings, order: Order, before: Claim | None) -> Outcome:
    outcome = drawing.put(tx, settings, order, before)
    if order.request.create is None:
        return outcome
    return replace(outcome, claim=building.begin_if_due(tx, settings, outcome.claim, order))


def can_pass(settings: Settings, order: Order, refusal: Refusal) -> bool:
    """Whether waiting could lift the refusal."""
    quota, asked = settings.quotas.get(order.project, _NO_QUOTA), order.request.resources
    if quota.claims == 0 or any(asked.get(name, 0) > n for name, n in quota.resources.items()):
        return False
    if isinstance(refusal, NoRoom):
        return refusal.can_ever_fit
    return isinstance(refusal, (*SCARCITY, ClusterStale, NotStarted))
