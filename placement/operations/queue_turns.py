"""One waiter's turn: it is served, it fails, or it goes on waiting."""

from collections.abc import Collection

from sqlalchemy import delete, select

from placement.claims import quotas
from placement.config.settings import Quota, Settings
from placement.errors import Refusal, Unavailable
from placement.jobs import building
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import Claim, State
from placement.model.order import Order
from placement.model.state import ClusterStale
from placement.operations import admission, spare, waiters
from placement.operations.apply import apply
from placement.operations.preemption import Preemption
from placement.operations.waiters import WAITERS, Waiter
from placement.planning.place import Unplaced
from placement.planning.plan import Plan
from placement.scheduler.frames import build_frames
from placement.scheduler.query import Restriction, SearchTooLarge
from placement.scheduler.search import roots_that_fit
from placement.store import claim_rows
from placement.store.claim_rows import CLAIMS
from placement.store.state import load_state


class OutOfTurn(Exception):
    """A waiter would fit, but so might those before it, who have not been asked."""


def hand_over(ledger: Ledger, settings: Settings, uuid: str) -> None:
    with ledger.write() as tx:
        waiter, claim = _waiting(tx, uuid)
        if waiter and waiter.promise and claim:
            waiters.hand_over_if_ready(tx, settings, waiter, claim)


def try_one(
    ledger: Ledger, settings: Settings, uuid: str, awaited: frozenset[str], *, is_next: bool
) -> frozenset[str] | None:
    """Serve one waiter or fail it. If it goes on waiting, gives the nodes that it could use.

    It is judged on a read first, so a round in which nothing moves holds up no writer.
    """
    with ledger.read() as reading:
        turn = _turn(reading, settings, uuid, awaited, None)
    if turn is None or isinstance(turn, frozenset):
        return turn
    if isinstance(turn, Plan) and not is_next:
        raise OutOfTurn
    victims = [each.claim.uuid for each in turn.evictions] if isinstance(turn, Plan) else []
    with ledger.write() as tx:
        turn = _turn(tx, settings, uuid, awaited, victims)
        if turn is None or isinstance(turn, frozenset):
            return turn
        waiter, claim = _waiting(tx, uuid)
        if isinstance(turn, Plan):
            [placement] = turn.placements
            apply(tx, settings, turn, placement.order.user)
            claim = placement.claim
        elif claim:
            why = f"It waited in vain. {turn.detail}"
            claim = claim_rows.transition(tx, claim, claim.failed(turn.code, why), "queue", why)
            _forget_oldest_failed(tx, settings, claim.project)
        if waiter and claim and claim.state != State.QUEUED:
            WAITERS.remove(tx.connection, waiter)
    return None


def _forget_oldest_failed(tx: Transaction, settings: Settings, project: str) -> None:
    """Keep no more failed claims than the project may queue, or they could fill the database."""
    theirs = CLAIMS.c.project == project, CLAIMS.c.state == State.FAILED
    newest_first = select(CLAIMS.c.uuid).where(*theirs).order_by(CLAIMS.c.revision.desc())
    beyond = newest_first.offset(max(1, settings.quotas.get(project, Quota()).queued))
    tx.connection.execute(delete(CLAIMS.table).where(CLAIMS.c.uuid.in_(beyond.correlate(None))))


def _turn(
    tx: ReadTransaction,
    settings: Settings,
    uuid: str,
    awaited: frozenset[str],
    among: Collection[str] | None,
) -> Plan | Refusal | frozenset[str] | None:
    """Judge a waiter: its plan, its refusal, the nodes it waits for, or None if it is gone."""
    waiter, claim = _waiting(tx, uuid)
    if waiter is None or claim is None or waiter.promise:
        return None
    order, unplaced = waiter.order(claim), None
    if awaited and not order.request.skips_queue:
        reason = "awaited by earlier claims in the queue"
        order = order.limited(Restriction("queue", reason, awaited, keep=False, passing=True))
    try:
        order = building.confined(tx.snapshot, settings, order)
        state = load_state(
            tx, settings, request=order.request, project=order.project, name=order.name
        )
        result = admission.grant_or_evict(
            Preemption(tx, spare.guarded(tx, state), order, claim, among)
        )
        if isinstance(result, Plan):
            return result
        unplaced = result
        raise unplaced.refusal()
    except Refusal as refusal:
        if isinstance(refusal, Unavailable) and not isinstance(refusal, ClusterStale):
            raise
        if tx.now < waiter.until and admission.can_pass(settings, order, refusal):
            # Nodes are not kept for one whose quota would refuse it anyway.
            if unplaced and not _is_over_quota(tx, settings, order):
                return _usable_nodes(unplaced)
            return frozenset()
        return refusal


def _is_over_quota(tx: ReadTransaction, settings: Settings, order: Order) -> bool:
    asked = {**order.request.totals, "claims": 1}
    return any(
        0 < asked.get(name, 0) > n for name, n in quotas.left(tx, settings, order.project).items()
    )


def _waiting(tx: ReadTransaction, uuid: str) -> tuple[Waiter | None, Claim | None]:
    return WAITERS.one(tx.connection, claim_uuid=uuid), CLAIMS.one(tx.connection, uuid=uuid)


def _usable_nodes(unplaced: Unplaced) -> frozenset[str]:
    empty = unplaced.state.snapshot.emptied()
    try:
        roots = roots_that_fit(empty, unplaced.query).nonzero()[0]
    except SearchTooLarge:  # One hard puzzle must not stop the whole queue.
        roots = build_frames(empty, unplaced.query).roots
    return frozenset(empty.index.uuid_objects[roots])
