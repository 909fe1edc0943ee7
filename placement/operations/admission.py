"""A PUT of a claim: placed at once, queued, or given others' resources."""

from collections.abc import Collection, Mapping

from placement.claims import addresses
from placement.config.settings import Quota, Settings
from placement.errors import Forbidden, Refusal
from placement.jobs import building
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import Claim, State
from placement.model.order import CannotChange, Order
from placement.model.request import to_keep
from placement.model.state import ClusterStale, ClusterState
from placement.model.workload import Workload, operators_rules
from placement.operations import spare, waiters
from placement.operations.apply import StalePlan, apply, plan_then_apply
from placement.operations.preemption import SCARCITY, Preemption
from placement.operations.reservations import consume
from placement.operations.reservations.consume import NotStarted
from placement.planning.failover.admission import FailoverAtRisk
from placement.planning.place import NoCapacity, Unplaced
from placement.planning.plan import Decision, Placement, Plan
from placement.store import clusters
from placement.store.claim_rows import CLAIMS
from placement.store.move_rows import MOVES
from placement.store.state import load_state
from placement.store.workloads import load_workload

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


def put(ledger: Ledger, settings: Settings, order: Order, *, dry_run: bool = False) -> Plan:
    """Decide on an order and write that. Victims are chosen outside the write lock."""
    if dry_run:
        with ledger.read() as reading:
            return decide(reading, settings, order)
    spare.warm(ledger, settings)
    _warm_rules(ledger, settings, order)
    if not (order.request.preempt or _expires_on_need(settings)):
        with ledger.write() as tx:
            return admit(tx, settings, order)

    def confirm(tx: Transaction, planned: Plan) -> Plan:
        try:
            return admit(tx, settings, order, [each.claim.uuid for each in planned.evictions])
        except SCARCITY as refusal:
            raise StalePlan from refusal

    return plan_then_apply(ledger, lambda reading: decide(reading, settings, order), confirm)


def admit(
    tx: Transaction, settings: Settings, order: Order, among: Collection[str] | None = None
) -> Plan:
    """Decide and write in one transaction."""
    plan = decide(tx, settings, order, among)
    apply(tx, settings, plan, order.user)
    return plan


def decide(
    tx: ReadTransaction,
    settings: Settings,
    order: Order,
    among: Collection[str] | None = None,
    unsaved: Mapping[str, Workload] | None = None,
) -> Plan:
    """Work out what becomes of an order, or raise its refusal.

    `among` limits the victims. `unsaved` is for the dry run of a batch.
    """
    request, unsaved = order.request, unsaved or {}
    before = CLAIMS.one(tx.connection, project=order.project, name=order.name)
    if before and before.uuid in unsaved:
        before = unsaved[before.uuid].claim
    if before and before.restored and before.cluster in settings.cluster:
        raise _unconfirmed(tx, settings, before)
    if before and before.state in _BUSY:
        if before.state == State.DESTROYING or to_keep(order.sent) != before.request:
            raise CannotChange(f"The claim {before.name} is {before.state}. Wait for that to end.")
        return _unchanged(tx, order, before)
    building.check(settings, request, before)
    if before and before.root_uuid:
        if before.state == State.BOUND and request.create not in (None, before.asked.create):
            raise CannotChange(f"The guest of {before.name} exists, so create cannot change it.")
        may_build = request.create and before.state == State.HELD
        if before.held and not may_build and to_keep(order.sent) == before.request:
            return _unchanged(tx, order, before)
        workload = load_workload(tx, before.uuid, before)
        state = load_state(tx, settings, [workload], request, order.project, unsaved, order.name)
        if isinstance(granted := _grant(tx, spare.guarded(tx, state), order, before), Unplaced):
            raise granted.refusal()
        return granted
    order = building.confined(tx.snapshot, settings, order)
    if order.waits_because:  # If it fits by now, or never can, the queue's next round finds that.
        return _queued(tx, order, before, order.waits_because)
    state = load_state(tx, settings, (), request, order.project, unsaved, order.name)
    return _arrive(Preemption(tx, spare.guarded(tx, state), order, before, among))


def grant_or_evict(ask: Preemption) -> Plan | Unplaced:
    """Place the claim, if need be at the cost of others."""
    try:
        granted = _grant(ask.tx, ask.state, ask.order, ask.before)
    except SCARCITY:
        if evicting := ask.plan():
            return evicting
        raise
    return (ask.plan() or granted) if isinstance(granted, Unplaced) else granted


def _warm_rules(ledger: Ledger, settings: Settings, order: Order) -> None:
    """Catch up on a rule's members outside the write lock: a process's first look is slow."""
    if settings.rules:
        asking = Workload("", claim=Claim.supposed(order.project, order.name, order.request))
        if operators_rules(settings, asking.selected_by(settings)):
            with ledger.read() as reading:
                load_state(reading, settings, [asking])


def _unchanged(tx: ReadTransaction, order: Order, claim: Claim) -> Plan:
    move = MOVES.one(tx.connection, consumer_uuid=claim.uuid)
    return Plan(placements=[Placement(order, Decision(claim, claim), move=move)])


def _arrive(ask: Preemption) -> Plan:
    tx, order, request, settings = ask.tx, ask.order, ask.order.request, ask.state.settings
    # A client that asked for none of these could not use a reply without a place.
    can_wait = bool(request.wait or request.preempt or request.create)
    is_behind = request.wait and not request.skips_queue and _is_anyone_queued(tx, ask.state)
    try:
        # One that is behind others is tried too, so that it fails at once if it can never fit.
        if can_wait and not is_behind:
            result = grant_or_evict(ask)
        else:
            result = _grant(tx, ask.state, order, ask.before)
        if isinstance(result, Unplaced):
            raise result.refusal()
        if not is_behind:
            return result
        why = BEHIND
    except (*SCARCITY, ClusterStale, NotStarted) as refusal:
        passing = can_pass(settings, order, refusal)
        if not (request.wait and passing):
            curable = SCARCITY if can_wait else (NoCapacity,) if _expires_on_need(settings) else ()
            if passing and isinstance(refusal, curable):
                refusal.detail += ask.advice()
            raise
        why = refusal.detail
    waiters.check_room(tx, settings, order.project, why, ask.state.unsaved.values())
    return _queued(tx, order, ask.before, why)


def _queued(tx: ReadTransaction, order: Order, before: Claim | None, why: str) -> Plan:
    return Plan(placements=[Placement(order, waiters.queued(tx, order, before, why))])


def _grant(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim | None
) -> Plan | Unplaced:
    decision = consume.decide(tx, state, order, before)
    if isinstance(decision, Unplaced):
        return decision
    builds = building.is_due(tx, state, decision.claim, order)
    workload = state.workloads.get(decision.claim.uuid)
    return Plan(
        placements=[Placement(order, decision, builds, move=workload.move if workload else None)]
    )


def _is_anyone_queued(tx: ReadTransaction, state: ClusterState) -> bool:
    states = (each.claim.state for each in state.unsaved.values() if each.claim)
    return State.QUEUED in states or waiters.is_anyone_waiting(tx.connection)


def _expires_on_need(settings: Settings) -> bool:
    return any(each.expiry == "on_need" for each in settings.clusters)


def _unconfirmed(tx: ReadTransaction, settings: Settings, claim: Claim) -> Refusal:
    if claim.conflict:
        return CannotChange(f"{claim.conflict} Delete the claim and claim again.")
    known = clusters.known(tx.connection, settings)
    own = known[str(claim.cluster)]
    cause = own.staleness(tx.now) or own.why_unread()
    cause = cause or (claim.ip and addresses.why_unknown(known, settings, claim))
    lead = f"The claim {claim.name} came from a backup, and sync has yet to check it."
    return ClusterStale(f"{lead} {cause or ''}".strip())


def can_pass(settings: Settings, order: Order, refusal: Refusal) -> bool:
    """Whether waiting could lift the refusal."""
    quota, asked = settings.quotas.get(order.project, _NO_QUOTA), order.request.resources
    if quota.claims == 0 or any(asked.get(name, 0) > n for name, n in quota.resources.items()):
        return False
    if isinstance(refusal, NoCapacity | FailoverAtRisk):
        return refusal.can_ever_fit
    return isinstance(refusal, (*SCARCITY, ClusterStale, NotStarted))
