"""Queued claims, and the resources that are held for those whose victims are on their way out."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from placement.claims import service
from placement.config.settings import Quota, Settings
from placement.db.records import Records
from placement.db.statement import Statement
from placement.db.tables.lifecycle import waiters
from placement.errors import Conflict, Refusal
from placement.jobs import building, engine
from placement.ledger import allocations, consumers
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import usage
from placement.model.claim import Claim, State
from placement.model.order import Order
from placement.model.state import ClusterStale
from placement.model.workload import Workload
from placement.operations.reservations import consume
from placement.planning.place import Unplaced
from placement.planning.plan import Decision
from placement.scheduler.model import Allocations
from placement.scheduler.snapshot import Snapshot
from placement.store import claim_rows, identifiers
from placement.store.claim_rows import CLAIMS
from placement.store.state import load_state
from placement.store.workloads import load_workloads
from placement.units import counted

PROMISED = ("cluster", "root_uuid", "node", "vmid", "ip", "parts", "details")
_IN_VAIN = "The claim that needed its capacity can no longer be placed there."
_is_queued = CLAIMS.c.state == State.QUEUED, CLAIMS.c.project == bindparam("project")
_QUEUED = Statement(select(func.count().label("queued")).where(*_is_queued))
_LAST = Statement(select(func.max(waiters.c.position).label("position")))


class QueueFull(Conflict):
    code = "placement.queue_full"


@dataclass(frozen=True, kw_only=True)
class Waiter:
    claim_uuid: str
    position: int
    until: float
    """When it gives up, unless it has a promise."""
    promise: Mapping[str, Any] | None = None
    """The place that it gets once its victims are gone: the `PROMISED` fields of its claim."""
    victims: Sequence[str] = ()
    """The claims that have yet to go."""
    ready_at: float | None = None
    """When the VMID that it was promised will have cooled down."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    def order(self, claim: Claim) -> Order:
        request = claim.asked
        if request.create:
            request = replace(request, create=replace(request.create, secrets=self.secrets))
        return Order(claim.project, claim.name, claim.user, request, claim.request)


WAITERS = Records(waiters, Waiter)


def is_anyone_waiting(connection: Connection) -> bool:
    return _LAST.rows(connection)[0].position is not None


def check_room(
    tx: ReadTransaction,
    settings: Settings,
    project: str,
    why: str = "",
    unsaved: Iterable[Workload] = (),
) -> None:
    """Refuse a project one more waiter than its limit."""
    most = settings.quotas.get(project, Quota()).queued
    [(count,)] = _QUEUED.rows(tx.connection, {"project": project})
    count += sum(bool(w.claim and w.claim.state == State.QUEUED) for w in unsaved)
    if count >= most:
        raise QueueFull(
            f"The project {project} has {counted(count, 'claim')} in the queue, and its limit "
            f"(quotas.{project}.queued) is {most:,}. {why}"
        )


def queued(tx: ReadTransaction, order: Order, before: Claim | None, why: str) -> Decision:
    """The decision that the claim waits, and says `why`."""
    if before and before.state == State.QUEUED:
        return Decision(before if before.message == why else replace(before, message=why), before)
    claim = service.unplaced(tx, order, before).becoming(State.QUEUED, message=why)
    return Decision(claim, before, why=why)


def enqueue(tx: Transaction, order: Order, claim: Claim) -> None:
    """Put a claim that has just been queued at the end of the queue."""
    [(last,)] = _LAST.rows(tx.connection)
    create = order.request.create
    waiter = Waiter(
        claim_uuid=claim.uuid,
        position=(last or 0) + 1,
        until=tx.now + order.request.wait,
        secrets=create.secrets if create else {},
    )
    WAITERS.save(tx.connection, waiter)


def dequeue(tx: Transaction, claim: Claim) -> None:
    if waiter := WAITERS.one(tx.connection, claim_uuid=claim.uuid):
        withdraw_promise(tx, waiter, claim, "The claim that needed its capacity was deleted.")
        WAITERS.remove(tx.connection, waiter)


def promise(tx: Transaction, claim: Claim, placed: Claim, victims: Sequence[Claim]) -> None:
    """Hold for a queued claim all of its coming place that its victims do not hold."""
    [waiter] = WAITERS.all(tx.connection, claim_uuid=claim.uuid)
    waiter = replace(
        waiter, promise=promise_of(placed), victims=[victim.uuid for victim in victims]
    )
    identifiers.hold_exactly(tx, claim.uuid, claim_rows.identifiers_of(placed))
    _hold_resources(tx, waiter, claim)


def promise_of(placed: Claim) -> dict[str, Any]:
    """The fields that make a queued claim stand where this one does."""
    return {name: getattr(placed, name) for name in PROMISED}


def promised(connection: Connection, project: str) -> list[tuple[Claim, Sequence[str]]]:
    """The project's claims that have a promise, as they will stand, each with its victims."""
    has_promise = waiters.c.promise.is_not(None)
    theirs = CLAIMS.c.project == project, CLAIMS.c.state == State.QUEUED
    among = CLAIMS.c.uuid.in_(select(waiters.c.claim_uuid).where(has_promise))
    queued = {each.uuid: each for each in CLAIMS.where(connection, *theirs, among)}
    return [
        (replace(queued[each.claim_uuid], **each.promise), each.victims)
        for each in WAITERS.where(connection, has_promise)
        if each.promise and each.claim_uuid in queued
    ]


def cool_down(tx: Transaction, claim_uuid: str, seconds: float) -> None:
    [waiter] = WAITERS.all(tx.connection, claim_uuid=claim_uuid)
    WAITERS.save(tx.connection, replace(waiter, ready_at=tx.now + seconds))


def victim_gone(tx: Transaction, settings: Settings, victim: Claim) -> None:
    """Pass a victim's resources to the claim that evicted it.

    In the transaction that frees the victim's resources, so that they are never free for others.
    """
    for waiter, claim in _waiting_for(tx, victim):
        waiter = replace(waiter, victims=[uuid for uuid in waiter.victims if uuid != victim.uuid])
        if waiter.promise and waiter.promise["vmid"] == victim.vmid:
            cluster = settings.cluster.get(str(victim.cluster))
            waiter = replace(waiter, ready_at=tx.now + (cluster.vmid_cooldown if cluster else 0))
        _hold_resources(tx, waiter, claim)
        hand_over_if_ready(tx, settings, waiter, claim)


def victim_stays(tx: Transaction, victim: Claim) -> None:
    """The others would go for nothing. The queue's next round chooses again."""
    for waiter, claim in _waiting_for(tx, victim):
        withdraw_promise(tx, waiter, claim, "Another victim stays, so this would not be enough.")


def is_ready(waiter: Waiter, now: float) -> bool:
    return not waiter.victims and (waiter.ready_at is None or waiter.ready_at <= now)


def hand_over_if_ready(tx: Transaction, settings: Settings, waiter: Waiter, claim: Claim) -> None:
    if not is_ready(waiter, tx.now):
        if not waiter.victims:
            message = "It holds its capacity, and waits for its VMID to cool down (vmid_cooldown)."
            claim_rows.save(tx, replace(claim, message=message))
        return
    try:
        with suppress(ClusterStale), tx.savepoint():
            order, (decision, builds) = waiter.order(claim), _hand_over(tx, settings, waiter, claim)
            placed = service.save(tx, decision, order.user)
            if builds:
                building.begin(tx, placed, order)
            WAITERS.remove(tx.connection, waiter)
    except Refusal:
        withdraw_promise(tx, waiter, claim, _IN_VAIN)


def recheck_promise(tx: Transaction, settings: Settings, victim: Claim) -> None:
    """Call the evictions off if the hand-over would now be refused, as on a node that was closed.

    Raises `ClusterStale` while that cannot be told.
    """
    for waiter, claim in _waiting_for(tx, victim):
        try:
            _hand_over(tx, settings, waiter, claim)
        except ClusterStale:
            raise
        except Refusal:
            withdraw_promise(tx, waiter, claim, _IN_VAIN)


def _hand_over(
    tx: ReadTransaction, settings: Settings, waiter: Waiter, claim: Claim
) -> tuple[Decision, bool]:
    """Decide on the promised place, with the victims gone. Also says whether a build is due."""
    order = waiter.order(claim)
    state = load_state(tx, settings, request=order.request, project=claim.project, name=claim.name)
    state = state.removing(load_workloads(tx, [claim.uuid, *waiter.victims]))
    decision = consume.decide(tx, state, order, replace(claim, **(waiter.promise or {})))
    if isinstance(decision, Unplaced):
        raise decision.refusal()
    return decision, building.is_due(tx, state, decision.claim, order)


def _waiting_for(tx: Transaction, victim: Claim) -> list[tuple[Waiter, Claim]]:
    promised = WAITERS.where(tx.connection, waiters.c.promise.is_not(None))
    return [
        (waiter, claim)
        for waiter in promised
        if victim.uuid in waiter.victims
        for claim in CLAIMS.all(tx.connection, uuid=waiter.claim_uuid)
    ]


def resources_to_hold(
    snapshot: Snapshot, needed: Allocations, own: Allocations, coming: Allocations
) -> Allocations:
    """What a promised claim holds: what is at hand of its place, less what its victims free."""
    wanted = []
    for uuid, name, need in usage.entries(needed):
        if uuid in snapshot.providers:
            at_hand = own.get(uuid, {}).get(name, 0) + max(0, snapshot.free_on(uuid, name))
            wanted.append({uuid: {name: min(at_hand, need - coming.get(uuid, {}).get(name, 0))}})
    return usage.total(wanted)


def _hold_resources(tx: Transaction, waiter: Waiter, claim: Claim) -> None:
    held = consumers.get_many(tx.connection, [claim.uuid, *waiter.victims])
    own = held.pop(claim.uuid).allocations if claim.uuid in held else {}
    coming = usage.total(consumer.allocations for consumer in held.values())
    needed = replace(claim, **(waiter.promise or {})).reserved
    # It is within what is free, but a part of a claim need not keep to a provider's unit limits.
    allocations.write(
        tx, [claim.write(resources_to_hold(tx.snapshot, needed, own, coming))], force=True
    )
    WAITERS.save(tx.connection, waiter)


def withdraw_promise(tx: Transaction, waiter: Waiter, claim: Claim, why: str) -> None:
    """Release a promised place, and call off its evictions.

    `why` is told to the victims, whose projects may differ, so it names no claim.
    """
    if waiter.promise is None:
        return
    for victim in waiter.victims:
        for job in engine.active(tx.connection, consumer_uuid=victim):
            if job.data.get("for") == claim.uuid:
                engine.cancel(tx, job, why)
    allocations.write(tx, [claim.write({})])
    identifiers.hold_exactly(tx, claim.uuid)
    WAITERS.save(tx.connection, replace(waiter, promise=None, victims=[], ready_at=None))
