"""Many claims in one request: all of them, or none."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from placement.claims import quotas
from placement.config.settings import Settings
from placement.errors import Invalid, Refusal
from placement.ledger import capacity, consumers
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.ledger.values import Consumer, Write
from placement.model import usage
from placement.model.claim import State
from placement.model.order import Order
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import admission, waiters
from placement.operations.apply import StalePlan, plan_then_apply
from placement.planning.plan import Placement, Plan
from placement.scheduler.query import SearchTooLarge
from placement.store.workloads import load_workload

MOST = 500
SECONDS = 10
"""For planning, and again for writing, where it is half of what other writers will wait."""


def put(
    ledger: Ledger, settings: Settings, orders: Sequence[Order], *, dry_run: bool
) -> list[Plan]:
    """Admit the orders one after another, each on what the earlier ones leave."""

    def plan(tx: ReadTransaction) -> list[Plan]:
        return _each(orders, _DryRun(tx, settings).admit)

    def carry_out(tx: Transaction, plans: list[Plan] | None) -> list[Plan]:
        if plans is None:
            return _each(orders, partial(admission.admit, tx, settings))
        try:
            with quotas.enforced(tx, settings, {each.project for each in orders}):
                return _each(orders, _Confirmation(tx, settings, plans).admit)
        except (quotas.QuotaExceeded, quotas.TooManyGuests) as refusal:
            raise StalePlan from refusal

    if dry_run:
        with ledger.read() as reading:
            return plan(reading)
    # A last try has the lock already, so it need not decide twice.
    return plan_then_apply(
        ledger, lambda tx: None if isinstance(tx, Transaction) else plan(tx), carry_out
    )


def _each(orders: Sequence[Order], admit: Callable[[Order], Plan]) -> list[Plan]:
    admitted: list[Plan] = []
    began = time.monotonic()
    for order in orders:
        if admitted and time.monotonic() - began > SECONDS:
            raise Invalid(
                f"Nothing was claimed: placing {len(admitted)} of these took over "
                f"{SECONDS} s. Send smaller batches.",
                code=SearchTooLarge.code,
            )
        try:
            admitted.append(admit(order))
        except Refusal as refusal:
            refusal.detail = f"Nothing was claimed, because of {order.name}: {refusal.detail}"
            refusal.extra["claim"] = order.name
            raise
    return admitted


def _waits(member: Placement) -> bool:
    """Say whether it joins the queue, with no place promised."""
    return not member.standing and member.claim is not member.decision.before


class _Confirmation:
    """Admits each order on its planned place and victims, or to the queue, without a search."""

    def __init__(self, tx: Transaction, settings: Settings, plans: Sequence[Plan]) -> None:
        self._tx, self._settings, self._plans = tx, settings, iter(plans)
        self._stored_as: dict[str, str] = {}
        """A new member had another UUID in the plan, and a later member may evict it."""
        members = (plan.placements[0] for plan in plans)
        self._last_to_wait = {each.order.project: each for each in members if _waits(each)}
        """By project. If the queue has room for that one, it had for those before."""

    def admit(self, order: Order) -> Plan:
        planned = next(self._plans)
        [meant] = planned.placements
        victims = [self._stored_as.get(e.claim.uuid, e.claim.uuid) for e in planned.evictions]
        pinned = replace(
            order,
            planned=meant.standing,
            waits_because=meant.claim.message if _waits(meant) else None,
            explain=False,
            skips_quota=bool(meant.standing and not victims),
        )
        try:
            if meant is self._last_to_wait.get(order.project):
                waiters.check_room(self._tx, self._settings, order.project)
            plan = admission.admit(self._tx, self._settings, pinned, victims)
        except Refusal as refusal:
            raise StalePlan from refusal
        [got] = plan.placements
        if meant.standing and not got.standing:  # It was queued, but might fit elsewhere.
            raise StalePlan
        self._stored_as[meant.claim.uuid] = got.claim.uuid
        decision = replace(got.decision, explanation=meant.decision.explanation)
        return replace(plan, placements=[replace(got, order=order, decision=decision)])


class _DryRun:
    """Keeps in memory what `apply` would write."""

    def __init__(self, tx: ReadTransaction, settings: Settings) -> None:
        self._tx, self._settings = tx, settings
        self._unsaved: dict[str, Workload] = {}

    def admit(self, order: Order) -> Plan:
        plan = admission.decide(self._tx, self._settings, order, unsaved=self._unsaved)
        [admitted] = plan.placements
        claim, decision, writes = admitted.claim, admitted.decision, admitted.decision.writes
        for victim in (each.claim for each in plan.evictions):
            going = self._unsaved.get(victim.uuid) or load_workload(self._tx, victim.uuid, victim)
            self._unsaved[victim.uuid] = replace(going, claim=victim.becoming(State.DESTROYING))
        if admitted.promised:
            claim = replace(claim, **waiters.promise_of(admitted.promised))
            coming = usage.total(
                self._unsaved[each.claim.uuid].allocations for each in plan.evictions
            )
            writes = [
                claim.write(
                    waiters.resources_to_hold(self._tx.snapshot, claim.reserved, {}, coming)
                )
            ]
        if claim is not decision.before:
            stored = load_workload(self._tx, claim.uuid, claim) if decision.before else None
            workload = stored or Workload(claim.uuid, claim=claim)
            workload = replace(workload, guest=decision.adopted or workload.guest)
            self._unsaved[claim.uuid] = self._written(workload, writes) if writes else workload
        return plan

    def _written(self, workload: Workload, writes: Sequence[Write]) -> Workload:
        """Count the writes in the snapshot. Gives the workload as it would then be."""
        tx, own = self._tx, next(each for each in writes if each.consumer == workload.uuid)
        before = consumers.get_many(tx.connection, [each.consumer for each in writes])
        growth = capacity.growth_of(writes, before.values())
        self._tx = tx.seeing(ClusterState(tx.snapshot, self._settings).using(growth).snapshot)
        head = own.consumer, own.project, own.user, own.type, own.owner, 0, tx.now, tx.revision
        return replace(workload, consumer=Consumer(*head, usage.total([own.allocations])))
