"""Freeing capacity for a claim that was refused, out of claims that have consented to go."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from sqlalchemy import select

from placement.claims import quotas
from placement.claims.addresses import NoAddress
from placement.claims.quotas import QuotaExceeded, TooManyGuests
from placement.claims.selection import NoVmid
from placement.config.settings import Settings, look_up
from placement.errors import Refusal, listing
from placement.jobs import consent
from placement.ledger.transactions import ReadTransaction
from placement.ledger.values import Write
from placement.model.claim import Claim, State
from placement.model.order import Order
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.operations import expiry, removal, waiters
from placement.operations.reservations import consume
from placement.planning import victims
from placement.planning.failover.admission import FailoverAtRisk
from placement.planning.place import NoCapacity, Unplaced
from placement.planning.plan import Decision, Eviction, Placement, Plan
from placement.planning.victims import EvictionCost
from placement.store import gaps, identifiers, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.gaps import Gaps
from placement.store.workloads import load_workloads

SCARCITY = (NoCapacity, FailoverAtRisk, NoVmid, NoAddress, TooManyGuests, QuotaExceeded)
"""The refusals that others' leaving can cure."""


@dataclass(frozen=True)
class Candidate:
    claim: Claim
    workload: Workload
    cost: EvictionCost


def candidates(
    tx: ReadTransaction,
    settings: Settings,
    skipped: Gaps,
    below: float | None,
    *,
    allowed_only: bool = True,
    among: Collection[str] | None = None,
    unsaved: Iterable[Workload] = (),
) -> dict[str, Candidate]:
    """By UUID: the expired claims, and the preemptible ones with a priority `below` that."""
    clusters = [each.name for each in settings.clusters if each.allow_destroy or not allowed_only]
    if not clusters or pausing.paused(tx.connection):
        return {}
    able = [expiry.is_at_rest(tx.now), CLAIMS.c.held.is_(True), CLAIMS.c.cluster.in_(clusters)]
    able += [] if among is None else [CLAIMS.c.uuid.in_(among)]
    uuids = select(CLAIMS.c.uuid).where(*able)
    expired = set(tx.connection.scalars(uuids.where(expiry.has_expired(tx.now, skipped))))
    found = set(expired)
    if below is not None:
        found.update(tx.connection.scalars(uuids.where(CLAIMS.c.yields_above < below)))
    workloads = {each.uuid: each for each in (load_workloads(tx, found) if found else ())}
    for each, claim in ((each, each.claim) for each in unsaved):
        workloads.pop(each.uuid, None)
        if claim and claim.state in (State.HELD, State.BOUND) and claim.cluster in clusters:
            yields = (
                below is not None and claim.yields_above is not None and claim.yields_above < below
            )
            if (yields or each.uuid in expired) and not (each.moving or claim.spared_until):
                workloads[each.uuid] = each
    return {
        each.uuid: Candidate(
            claim,
            each,
            EvictionCost(
                each.uuid,
                each.allocations,
                each.uuid in expired,
                claim.yields_above or 0,
                (claim.created_at, claim.vmid or 0),
            ),
        )
        for each in workloads.values()
        if (claim := each.claim) and each.consumer and not consent.is_untouchable(claim, each.guest)
    }


@dataclass(frozen=True)
class _Choice:
    victims: Sequence[Claim]
    placed: Claim
    """The requester, as it will stand."""
    skipped: Gaps


@dataclass(frozen=True)
class Preemption:
    """The search for victims for one order. It only reads."""

    tx: ReadTransaction
    state: ClusterState
    order: Order
    before: Claim | None
    among: Collection[str] | None = None
    """Victims that were chosen already, to be checked again under the write lock."""

    def plan(self) -> Plan | None:
        """Queue the claim with a promised place, and evict those whose going frees it."""
        choice = self._search(allowed_only=True)
        if choice is None:
            return None
        if self.order.project in self.state.settings.quotas:
            self._check_quota(choice)
        # Each side reads this, and neither may learn the names of another project's claims.
        guests = listing(f"{victim.cluster}/{victim.vmid}" for victim in choice.victims)
        why = f"Its place on {choice.placed.node} is held, while these are evicted: {guests}."
        queued = waiters.queued(self.tx, self.order, self.before, why)
        cooldown = self._cooldown(choice.placed)
        return Plan(
            placements=[Placement(self.order, queued, promised=choice.placed, cooldown=cooldown)],
            evictions=[
                self._eviction(each, queued.claim, choice.skipped) for each in choice.victims
            ],
        )

    def _eviction(self, victim: Claim, claim: Claim, skipped: Gaps) -> Eviction:
        request = self.order.request
        whom = claim.name if claim.project == victim.project else f"the project {claim.project}"
        yields = victim.yields_above is not None and victim.yields_above < request.priority
        too_old = expiry.is_too_old(victim, self.tx.now, skipped)
        idle = not (too_old or (yields and request.preempt))
        return Eviction(
            victim, f"Evicted for {whom} (priority {request.priority}).", claim.uuid, idle
        )

    def advice(self) -> str:
        """For a refusal: what stood in the way of an eviction that would have cured it."""
        if self.order.request.preempt and (pause := pausing.paused(self.tx.connection)):
            return f" Preemption is paused: {pause.why}"
        found = self._search(allowed_only=False)
        if found is None:
            return ""
        for victim in found.victims:
            if obstacle := removal.destroy_blocker(self.state.settings, victim):
                return f" Evicting others would free enough, but {obstacle}"
        return (
            " Expired guests could free enough: send wait, to have them destroyed for this claim."
        )

    def _search(self, *, allowed_only: bool) -> _Choice | None:
        tx, settings, request = self.tx, self.state.settings, self.order.request
        below = request.priority if request.preempt else None
        skipped = gaps.read(tx.connection, settings, tx.now)
        left = candidates(
            tx,
            settings,
            skipped,
            below,
            allowed_only=allowed_only,
            among=self.among,
            unsaved=self.state.unsaved.values(),
        )
        if not left:
            return None
        chosen, placed = self._choose(left) if self.among is None else self._confirm(left)
        if not (chosen and isinstance(placed, Claim)):
            return None
        return _Choice([each.claim for each in chosen], placed, skipped)

    def _confirm(self, able: Mapping[str, Candidate]) -> tuple[list[Candidate], object]:
        """Those of the planned victims that may still go, and what their going gives."""
        chosen = [able[uuid] for uuid in self.among or () if uuid in able]
        return chosen, self._without(chosen)

    def _choose(self, left: dict[str, Candidate]) -> tuple[list[Candidate], object]:
        """Add victims until the claim is placed, and then spare those that are not needed."""
        chosen: list[Candidate] = []
        last: list[Candidate] = []
        while not isinstance(result := self._without(chosen), Claim):
            if not (
                last := [left.pop(each.uuid) for each in self._cure(result, left, len(chosen))]
            ):
                return [], result
            chosen += last
        # The last were the fewest that free their node, unless some going has changed more than
        # amounts there. Trying each of many takes long, so it is left to the cases in doubt.
        in_group = {uuid for members in self.state.members.values() for uuid in members}
        is_plain = not any(each.claim.uuid in in_group or each.workload.replicas for each in chosen)
        is_plain = is_plain and not self.state.censuses
        needed = {c.claim.uuid for c in last if is_plain and c.claim.root_uuid == result.root_uuid}
        for each in sorted(chosen, key=lambda each: each.cost.worth, reverse=True):
            if each.claim.uuid not in needed:
                rest = [other for other in chosen if other is not each]
                if isinstance(placed := self._without(rest), Claim):
                    chosen, result = rest, placed
        return chosen, result

    def _without(self, gone: Sequence[Candidate]) -> Claim | Unplaced | Refusal:
        """The claim as it would be placed with these gone, or why it still would not."""
        state = self.state.removing([each.workload for each in gone])
        result = self._decide(state)
        if isinstance(result, NoVmid):
            # A VMID that is cooling is waited for, so nobody has to go for it.
            clusters = [replace(each, vmid_cooldown=0) for each in state.settings.clusters]
            result = self._decide(
                replace(state, settings=replace(state.settings, clusters=clusters))
            )
        return result

    def _decide(self, state: ClusterState) -> Claim | Unplaced | Refusal:
        try:
            decision = consume.decide(self.tx, state, self.order, self.before)
        except Refusal as refusal:
            return refusal
        return decision.claim if isinstance(decision, Decision) else decision

    def _cure(
        self, refusal: Unplaced | Refusal, left: Mapping[str, Candidate], taken: int
    ) -> list[EvictionCost]:
        """Who must go as well."""
        if isinstance(refusal, Unplaced) and (risk := refusal.risk):
            # Any guest's going may free spare capacity. Each try takes half as many again.
            there = (each.cost for each in left.values() if each.claim.cluster == risk.cluster)
            return sorted(there, key=lambda each: each.worth)[: 1 + taken // 2]
        if isinstance(refusal, Unplaced):
            costs = [each.cost for each in left.values()]
            return victims.choose(refusal.snapshot, refusal.query, refusal.preference, costs)
        helpful = [each.cost for each in left.values() if self._helps(refusal, each.claim)]
        return sorted(helpful, key=lambda each: each.worth)[:1]

    def _helps(self, refusal: Refusal, claim: Claim) -> bool:
        if isinstance(refusal, NoAddress):
            pool = look_up("IP pool", str(self.order.request.ip_pool), self.state.settings.ip_pools)
            return claim.ip is not None and ip_address(claim.ip) in pool[1].subnet
        if not isinstance(refusal, SCARCITY):
            return False
        if "cluster" in refusal.extra:
            return bool(claim.cluster == refusal.extra["cluster"])
        return claim.project == self.order.project

    def _cooldown(self, placed: Claim) -> float:
        cluster = self.state.settings.cluster.get(placed.cluster or "")
        if cluster is None or placed.vmid is None:
            return 0
        vmid = (identifiers.vmid_space(cluster.name), placed.vmid)
        freed = identifiers.released_at(self.tx.connection, vmid)
        return 0 if freed is None else max(0, freed + cluster.vmid_cooldown - self.tx.now)

    def _check_quota(self, choice: _Choice) -> None:
        """The project's other promises are only partly allocated, but will count in full."""
        placed = choice.placed
        assumed = [Write(victim.uuid, {}) for victim in choice.victims]
        for claim, theirs in waiters.promised(self.tx.connection, placed.project):
            assumed += [claim.write(claim.reserved), *(Write(uuid, {}) for uuid in theirs)]
        for unsaved in (each.claim for each in self.state.unsaved.values() if each.claim):
            if unsaved.state in (State.QUEUED, State.DESTROYING):
                assumed.append(unsaved.write({} if unsaved.held else unsaved.reserved))
        quotas.check(self.tx, self.state, placed.project, [placed.write(placed.reserved)], assumed)
