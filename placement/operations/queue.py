"""Serving the claims that wait, in their order."""

from dataclasses import dataclass, replace

from placement.claims.selection import NoRoom
from placement.config.settings import Settings
from placement.errors import Refusal, Unavailable
from placement.jobs import building
from placement.ledger.books import Books, Transaction
from placement.model import places
from placement.model.claim import Claim, State
from placement.operations import admission, waiters
from placement.operations.waiters import WAITERS
from placement.scheduler.frames import build_frames
from placement.scheduler.query import Restriction, SearchTooLarge
from placement.scheduler.search import roots_that_fit
from placement.store import claim_rows
from placement.store.claim_rows import CLAIMS
from placement.store.clusters import ClusterStale


def serve(books: Books, settings: Settings) -> None:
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
                    _try(tx, settings, claim.uuid, awaited)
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


def _try(tx: Transaction, settings: Settings, uuid: str, awaited: frozenset[str]) -> None:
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
        order = building.confined(tx, settings, order)
        outcome = admission.grant_or_evict(tx, settings, order, claim)
    except Refusal as refusal:
        if isinstance(refusal, Unavailable) and not isinstance(refusal, ClusterStale):
            raise
        if tx.now < waiter.until and admission.can_pass(settings, order, refusal):
            raise _StillWaiting(_usable_nodes(tx, refusal)) from None
        why = f"It waited in vain. {refusal.detail}"
        WAITERS.remove(tx.connection, waiter)
        claim_rows.note(
            tx, claim_rows.save(tx, claim.failed(refusal.code, why)), "queue", "failed", why
        )
    else:
        if outcome.claim.state != State.QUEUED:
            WAITERS.remove(tx.connection, waiter)


def _usable_nodes(tx: Transaction, refusal: Refusal) -> frozenset[str]:
    if not isinstance(refusal, NoRoom):
        return frozenset()
    empty = tx.snapshot.emptied()
    try:
        roots = roots_that_fit(empty, refusal.query).nonzero()[0]
    except SearchTooLarge:  # One hard puzzle must not stop the whole queue.
        roots = build_frames(empty, refusal.query).roots
    return frozenset(empty.layout.uuid_objects[roots])
