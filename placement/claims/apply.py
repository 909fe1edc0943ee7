"""Planning outside the write lock, and applying a plan in a short transaction."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from placement.claims import moves
from placement.ledger.capacity import DoesNotFit
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model.state import ClusterState
from placement.planning.plan import Plan

Planned = TypeVar("Planned")
Result = TypeVar("Result")

TRIES_WITHOUT_LOCK = 3


class StalePlan(Exception):
    """What a plan relied on has changed."""


def apply(tx: Transaction, plan: Plan, current: ClusterState, who: str, plan_uuid: str) -> None:
    """Begin the plan's moves. `current` is its basis, loaded again in this transaction."""
    if not plan.basis.agrees_with(current):
        raise StalePlan
    try:
        for each in plan.moves:
            moves.begin(tx, current.settings, each, who, plan_uuid)
    except DoesNotFit as refusal:
        raise StalePlan from refusal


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
        with suppress(StalePlan), ledger.write() as tx:
            return carry_out(tx, planned)
    with ledger.write() as tx:
        try:
            return carry_out(tx, plan(tx))
        except StalePlan as stale:
            raise (stale.__cause__ or stale) from None
