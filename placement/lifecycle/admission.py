"""A PUT of a claim: placed at once, queued, or given others' room. And the serving of the queue."""

from dataclasses import dataclass, replace

from placement.claims import places, record
from placement.claims.choosing import NoRoom
from placement.claims.clusters import ClusterStale
from placement.claims.holding import CannotChange, Order, Outcome
from placement.claims.record import CLAIMS, Claim, State
from placement.claims.request import to_keep
from placement.config.settings import Quota, Settings
from placement.errors import Forbidden, Refusal, Unavailable
from placement.ledger.books import Books, Transaction
from placement.lifecycle import building, preemption, waiters
from placement.lifecycle.preemption import SCARCITY
from placement.lifecycle.reservations import drawing
from placement.lifecycle.reservations.drawing import NotStarted
from placement.lifecycle.waiters import WAITERS
from placement.scheduler.query import Preference, Restriction
from placement.scheduler.search import search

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


def serve_queue(books: Books, settings: Settings) -> None:
    """Each waiter that lacks room keeps those behind it off the nodes that it could use."""
    with books.read() as reading:
        queue = waiters.in_order(reading.connection)
        if not queue:
            return
        claims = {each.uuid: each for each in CLAIMS.all(reading.connection, state=State.QUEUED)}
        nodes = places.select(reading.snapshot, places.is_node)
    awaited: frozenset[str] = frozenset()
    # Each try holds up all other writers, so those that cannot succeed are left out.
    refused: set[str] = set()
    for waiter in queue:
        claim, now = claims[waiter.claim_uuid], books.clock()
        needs = _needs(claim)
        if waiter.promise:
            is_due = waiters.is_ready(waiter, now)
        else:
            is_shut_out = awaited and nodes <= awaited and not claim.asked.skips_queue
            is_due = waiter.until <= now or not (is_shut_out or needs in refused)
        if is_due:
            try:
                with books.write() as tx:
                    _serve(tx, settings, claim.uuid, awaited)
            except _StillWaiting as waiting:
                awaited |= waiting.nodes
                refused.add(needs)


@dataclass
class _StillWaiting(Exception):
    """Also undoes the transaction, so a round in which nothing moves writes nothing."""

    nodes: frozenset[str]


def _needs(claim: Claim) -> str:
    """Claims that are alike in this are refused alike."""
    asked = claim.asked
    rank = asked.priority if asked.preempt else None
    rights = (rank, asked.reservation, asked.preemptible, not asked.create)
    return repr((claim.project, asked.shape, asked.constraints, asked.ip_pool, rights))


def _serve(tx: Transaction, settings: Settings, uuid: str, awaited: frozenset[str]) -> None:
    waiter = WAITERS.one(tx.connection, claim_uuid=uuid)
    claim = CLAIMS.one(tx.connection, uuid=uuid)
    if waiter is None or claim is None:
        return
    if waiter.promise:
        waiters.hand_over_if_ready(tx, settings, waiter, claim)
        return
    order = waiter.order(claim)
    if awaited and not order.request.skips_queue:
        reason = "awaited by earlier claims in the queue"
        order = replace(order, restrictions=(Restriction("queue", reason, awaited, False, True),))
    try:
        outcome = _grant_or_evict(tx, settings, building.confined(tx, settings, order), claim)
    except Refusal as refusal:
        if isinstance(refusal, Unavailable) and not isinstance(refusal, ClusterStale):
            raise
        if tx.now < waiter.until and _can_pass(settings, order, refusal):
            raise _StillWaiting(_usable_nodes(tx, refusal)) from None
        why = f"It waited in vain. {refusal.detail}"
        WAITERS.remove(tx.connection, waiter)
        record.note(tx, record.save(tx, claim.failed(refusal.code, why)), "queue", "failed", why)
    else:
        if outcome.claim.state != State.QUEUED:
            WAITERS.remove(tx.connection, waiter)


def _arrive(tx: Transaction, settings: Settings, order: Order, before: Claim | None) -> Outcome:
    request = order.request
    try:
        if not (request.wait and not request.skips_queue and waiters.in_order(tx.connection, 1)):
            return _grant_or_evict(tx, settings, order, before)
        with tx.attempt(keep=False):  # So that one that can never fit fails at once.
            _grant(tx, settings, order, before)
        why = BEHIND
    except (*SCARCITY, ClusterStale, NotStarted) as refusal:
        can_pass = _can_pass(settings, order, refusal)
        if not (request.wait and can_pass):
            if can_pass and isinstance(refusal, SCARCITY):
                refusal.detail += preemption.advice(tx, settings, order, before)
            raise
        why = refusal.detail
    return Outcome(waiters.enqueue(tx, order, before, why), before is None)


def _grant_or_evict(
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


def _can_pass(settings: Settings, order: Order, refusal: Refusal) -> bool:
    """Whether waiting could lift the refusal."""
    quota, asked = settings.quotas.get(order.project, _NO_QUOTA), order.request.resources
    if quota.claims == 0 or any(asked.get(name, 0) > n for name, n in quota.resources.items()):
        return False
    if isinstance(refusal, NoRoom):
        return refusal.can_ever_fit
    return isinstance(refusal, (*SCARCITY, ClusterStale, NotStarted))


def _usable_nodes(tx: Transaction, refusal: Refusal) -> frozenset[str]:
    if not isinstance(refusal, NoRoom):
        return frozenset()
    found = search(tx.snapshot.emptied(), refusal.query, Preference())
    return frozenset(tx.snapshot.layout.uuid_objects[found.roots])
