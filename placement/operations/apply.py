"""Planning outside the write lock, and applying a plan in a short transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from placement.claims import moves, service
from placement.config.settings import Settings
from placement.jobs import building
from placement.ledger.capacity import DoesNotFit
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.claim import State
from placement.model.move import Move
from placement.model.state import ClusterState
from placement.operations import removal, waiters
from placement.planning.plan import Eviction, Placement, Plan

Planned = TypeVar("Planned")
Result = TypeVar("Result")

TRIES_WITHOUT_LOCK = 3


class StalePlan(Exception):
    """What a plan relied on has changed."""


def apply(
    tx: Transaction,
    settings: Settings,
    plan: Plan,
    who: str,
    *,
    current: ClusterState | None = None,
    plan_uuid: str | None = None,
) -> list[Move]:
    """Write a plan, through the ledger's check. Gives the moves that it began.

    A plan with a `basis` needs that state loaded again, as `current`.
    """
    if plan.basis and not (current and plan.basis.agrees_with(current)):
        raise StalePlan
    try:
        for each in plan.evictions:
            removal.begin(
                tx,
                settings,
                each.claim,
                who,
                each.why,
                beneficiary=each.beneficiary,
                if_stopped=each.if_stopped,
            )
        for placement in plan.placements:
            _place(tx, placement, plan.evictions, who)
        return [moves.begin(tx, settings, each, who, plan_uuid) for each in plan.moves]
    except DoesNotFit as refusal:
        if plan.basis:
            raise StalePlan from refusal
        raise


def _place(tx: Transaction, placement: Placement, evictions: Sequence[Eviction], who: str) -> None:
    before = placement.decision.before
    claim = service.save(tx, placement.decision, who)
    if claim.state == State.QUEUED and not (before and before.state == State.QUEUED):
        waiters.enqueue(tx, placement.order, claim)
    if placement.promised:
        victims = [each.claim for each in evictions if each.beneficiary == claim.uuid]
        waiters.promise(tx, claim, placement.promised, victims)
    if placement.cooldown:
        waiters.cool_down(tx, claim.uuid, placement.cooldown)
    if placement.builds:
        building.begin(tx, claim, placement.order)


def plan_then_apply(
    ledger: Ledger,
    plan: Callable[[ReadTransaction], Planned],
    carry_out: Callable[[Transaction, Planned], Result],
) -> Result:
    """Plan on a read, and carry it out under the lock. `carry_out` may raise `StalePlan`.

    If others keep getting in between, the last try plans under the lock, so that it ends.
    """
    for _ in range(TRIES_WITHOUT_LOCK):
        with ledger.read() as reading:
            planned = plan(reading)
        with suppress(StalePlan), ledger.write(is_long=True) as tx:
            return carry_out(tx, planned)
    with ledger.write(is_long=True) as tx:
        try:
            return carry_out(tx, plan(tx))
        except StalePlan as stale:
            raise (stale.__cause__ or stale) from None
