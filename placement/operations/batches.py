"""Many claims in one request: all of them, or none."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from placement.claims.orders import Order
from placement.config.settings import Settings
from placement.errors import Invalid, Refusal
from placement.ledger import capacity, consumers
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.ledger.values import Consumer, Write
from placement.model import usage
from placement.model.claim import State
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import admission, waiters
from placement.operations.admission import Admission
from placement.scheduler.query import SearchTooLarge
from placement.store.state import load_workload

SECONDS = 10
"""Half of what other writers will wait."""


def put(
    ledger: Ledger, settings: Settings, orders: Sequence[Order], *, dry_run: bool
) -> list[Admission]:
    """Admit the orders one after another, each on what the earlier ones leave."""
    if dry_run:
        with ledger.read() as reading:
            return _each(orders, _DryRun(reading, settings).admit)
    with ledger.write() as tx:
        return _each(
            orders,
            lambda order: admission.apply(tx, settings, admission.decide(tx, settings, order)),
        )


def _each(orders: Sequence[Order], admit: Callable[[Order], Admission]) -> list[Admission]:
    admitted: list[Admission] = []
    began = time.monotonic()
    for order in orders:
        if admitted and time.monotonic() - began > SECONDS:
            raise Invalid(
                f"Nothing was claimed: placing {len(admitted)} of these took over "
                f"{SECONDS} s, and other writers wait meanwhile. Send smaller batches.",
                code=SearchTooLarge.code,
            )
        try:
            admitted.append(admit(order))
        except Refusal as refusal:
            refusal.detail = f"Nothing was claimed, because of {order.name}: {refusal.detail}"
            refusal.extra["claim"] = order.name
            raise
    return admitted


class _DryRun:
    """Keeps in memory what `admission.apply` would write."""

    def __init__(self, tx: ReadTransaction, settings: Settings) -> None:
        self._tx, self._settings = tx, settings
        self._unsaved: dict[str, Workload] = {}

    def admit(self, order: Order) -> Admission:
        admitted = admission.decide(self._tx, self._settings, order, unsaved=self._unsaved)
        claim, decision, writes = admitted.claim, admitted.decision, admitted.decision.writes
        if eviction := admitted.eviction:
            for each, victim in zip(eviction.evicted, eviction.victims, strict=True):
                self._unsaved[each.uuid] = replace(each, claim=victim.becoming(State.DESTROYING))
            claim = replace(claim, **waiters.promise_of(eviction.placed))
            coming = usage.total(each.allocations for each in eviction.evicted)
            writes = [
                claim.write(waiters.room_to_hold(self._tx.snapshot, claim.reserved, {}, coming))
            ]
        if claim is not decision.before:
            stored = load_workload(self._tx, claim.uuid, claim) if decision.before else None
            workload = stored or Workload(claim.uuid, claim=claim)
            workload = replace(workload, guest=decision.adopted or workload.guest)
            self._unsaved[claim.uuid] = self._written(workload, writes) if writes else workload
        return admitted

    def _written(self, workload: Workload, writes: Sequence[Write]) -> Workload:
        """Count the writes in the snapshot. Gives the workload as it would then be."""
        tx, own = self._tx, next(each for each in writes if each.consumer == workload.uuid)
        before = consumers.get_many(tx.connection, [each.consumer for each in writes])
        growth = capacity.growth_of(writes, before.values())
        self._tx = tx.seeing(ClusterState(tx.snapshot, self._settings).using(growth).snapshot)
        head = own.consumer, own.project, own.user, own.type, own.owner, 0, tx.now, tx.revision
        return replace(workload, consumer=Consumer(*head, usage.total([own.allocations])))
