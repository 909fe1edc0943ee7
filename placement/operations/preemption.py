"""Making room for a claim that was refused, out of claims that have consented to go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from placement.claims import quotas
from placement.claims.addresses import NoAddress
from placement.claims.parties import APART, TOGETHER
from placement.claims.quotas import QuotaExceeded, TooManyGuests
from placement.claims.selection import NoRoom, NoVmid
from placement.claims.service import Order
from placement.config.scheduling import overridden
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, Refusal, listing
from placement.jobs import consent
from placement.ledger import allocations, consumers
from placement.ledger.books import Reading, Transaction
from placement.model.claim import HOLDING, Claim
from placement.operations import expiry, removal, waiters
from placement.operations.reservations import drawing
from placement.planning import victims
from placement.planning.victims import Victim
from placement.scheduler.query import Restriction
from placement.store import gaps, identifiers, pausing
from placement.store.claim_rows import CLAIMS
from placement.store.gaps import Gaps
from placement.store.guest_rows import GUESTS

SCARCITY = (NoRoom, NoVmid, NoAddress, TooManyGuests, QuotaExceeded)
"""The refusals that others' leaving can cure."""


@dataclass(frozen=True)
class Plan:
    victims: Sequence[Claim]
    placed: Claim
    """The requester, as it will stand."""
    cooldown: float
    """For how long the VMID may yet have to cool."""
    skipped: Gaps


def candidates(
    tx: Reading,
    settings: Settings,
    skipped: Gaps,
    below: float | None,
    *,
    allowed_only: bool = True,
) -> dict[str, tuple[Claim, Victim]]:
    """By UUID: the expired claims, and the preemptible ones with a priority `below` that."""
    clusters = [each.name for each in settings.clusters if each.allow_destroy or not allowed_only]
    if not clusters or pausing.paused(tx.connection):
        return {}
    able = (expiry.is_at_rest(tx.now), CLAIMS.c.state.in_(HOLDING), CLAIMS.c.cluster.in_(clusters))
    found = CLAIMS.where(tx.connection, *able, expiry.has_expired(tx.now, skipped))
    expired = {claim.uuid for claim in found}
    if below is not None:
        found += CLAIMS.where(tx.connection, *able, CLAIMS.c.yields_above < below)
    if not found:
        return {}
    theirs = GUESTS.where(tx.connection, GUESTS.c.consumer_uuid.in_({each.uuid for each in found}))
    guests = {guest.consumer_uuid: guest for guest in theirs}
    uuids = {each.uuid for each in found if not consent.is_untouchable(each, guests.get(each.uuid))}
    held = consumers.get_many(tx.connection, uuids)
    return {
        claim.uuid: (
            claim,
            Victim(
                claim.uuid,
                held[claim.uuid].allocations,
                claim.uuid in expired,
                claim.yields_above or 0,
                (claim.created_at, claim.vmid or 0),
            ),
        )
        for claim in found
        if claim.uuid in held
    }


def plan(
    tx: Transaction,
    settings: Settings,
    order: Order,
    before: Claim | None,
    *,
    allowed_only: bool = True,
) -> Plan | None:
    """Whose going would let an ordinary claim succeed. Changes nothing."""
    request = order.request
    below = request.priority if request.preempt else None
    skipped = gaps.read(tx.connection, settings, tx.now)
    able = candidates(tx, settings, skipped, below, allowed_only=allowed_only)
    if not able:
        return None
    trial = _Trial(tx, settings, _minding_its_group(tx, order), before, able)
    chosen: list[Victim] = []
    while isinstance(result := trial.without(chosen), list):
        if not result:
            return None
        chosen += result
    # One who goes for a VMID or an address may have made another's going needless.
    for victim in sorted(chosen, key=lambda each: each.worth, reverse=True):
        rest = [each for each in chosen if each is not victim]
        if rest and isinstance(placed := trial.without(rest, advise=False), Claim):
            chosen, result = rest, placed
    doomed = [able[victim.uuid][0] for victim in chosen]
    return Plan(doomed, result, trial.cooldown(result), skipped) if doomed else None


def carry_out(
    tx: Transaction, settings: Settings, order: Order, before: Claim | None, plan: Plan
) -> Claim:
    if order.project in settings.quotas:
        _check_quota(tx, settings, plan)
    # Each side reads these words, and neither may learn the names of another project's claims.
    guests = listing(f"{victim.cluster}/{victim.vmid}" for victim in plan.victims)
    message = f"Its room on {plan.placed.node} is held, while these are evicted: {guests}."
    claim = waiters.enqueue(tx, order, before, message)
    for victim in plan.victims:
        whom = claim.name if claim.project == victim.project else f"the project {claim.project}"
        why = f"Evicted for {whom} (priority {order.request.priority})."
        yields = victim.yields_above is not None and victim.yields_above < order.request.priority
        too_old = expiry.is_too_old(victim, tx.now, plan.skipped)
        idle = not (too_old or (yields and order.request.preempt))
        removal.begin(tx, settings, victim, order.user, why, room_for=claim.uuid, if_stopped=idle)
    waiters.promise(tx, claim, plan.placed, plan.victims)
    if plan.cooldown:
        waiters.cool_down(tx, claim.uuid, plan.cooldown)
    return claim


def advice(tx: Transaction, settings: Settings, order: Order, before: Claim | None) -> str:
    """For a refusal: what stood in the way of an eviction that would have cured it."""
    if order.request.preempt and (pause := pausing.paused(tx.connection)):
        return f" Preemption is paused: {pause.why}"
    found = plan(tx, settings, order, before, allowed_only=False)
    if found is None:
        return ""
    for victim in found.victims:
        if obstacle := removal.hindrance(settings, victim):
            return f" Evicting others would make room, but {obstacle}"
    return " Expired guests could make room: send wait, to have them destroyed for this claim."


def _check_quota(tx: Transaction, settings: Settings, plan: Plan) -> None:
    """The project's other promises hold only part of their room, but will count in full."""
    placed = plan.placed
    with tx.attempt(keep=False):
        for claim, theirs in waiters.promised(tx.connection, placed.project):
            waiters.suppose_gone(tx, theirs)
            allocations.write(tx, [claim.write(claim.reserved)], facts=True)
        waiters.suppose_gone(tx, [victim.uuid for victim in plan.victims])
        with quotas.enforced(tx, settings, [placed.project]):
            allocations.write(tx, [placed.write(placed.reserved)], facts=True)


def _minding_its_group(tx: Reading, order: Order) -> Order:
    """Or two members would each have guests destroyed, for places that only one can take."""
    group = order.request.group
    if group is None or group.policy not in (TOGETHER, APART):
        return order
    others = waiters.promised(tx.connection, order.project)
    nodes = frozenset(str(claim.root_uuid) for claim, _ in others if claim.group == group.name)
    if not nodes:
        return order
    rule = Restriction("group", f"against {group.name}", nodes, keep=group.policy == TOGETHER)
    return replace(order, restrictions=(*order.restrictions, rule))


@dataclass(frozen=True)
class _Trial:
    tx: Transaction
    settings: Settings
    order: Order
    before: Claim | None
    able: dict[str, tuple[Claim, Victim]]

    def without(self, gone: Sequence[Victim], *, advise: bool = True) -> Claim | list[Victim]:
        """The claim as it would be placed, or else who must go as well."""
        tx = self.tx
        with tx.attempt(keep=False):
            waiters.suppose_gone(tx, [victim.uuid for victim in gone])
            try:
                return self._place(self.settings)
            except NoVmid:
                # A VMID that is cooling is waited for, so nobody has to go for it.
                clusters = [replace(each, vmid_cooldown=0) for each in self.settings.clusters]
                try:
                    return self._place(replace(self.settings, clusters=clusters))
                except SCARCITY as error:
                    refusal: Conflict = error
            except SCARCITY as error:
                refusal = error
            except Refusal:
                return []
            left = [victim for _, victim in self.able.values() if victim not in gone]
            return self._cure(refusal, left) if advise else []

    def cooldown(self, placed: Claim) -> float:
        cluster = self.settings.cluster.get(placed.cluster or "")
        if cluster is None or placed.vmid is None:
            return 0
        vmid = (identifiers.vmid_space(cluster.name), placed.vmid)
        freed = identifiers.released_at(self.tx.connection, vmid)
        return 0 if freed is None else max(0, freed + cluster.vmid_cooldown - self.tx.now)

    def _place(self, settings: Settings) -> Claim:
        with self.tx.attempt():
            return drawing.put(self.tx, settings, self.order, self.before).claim

    def _cure(self, refusal: Conflict, left: list[Victim]) -> list[Victim]:
        if isinstance(refusal, NoRoom):
            preference = overridden(self.settings.scheduler.preference, vars(self.order.request))
            return victims.choose(refusal.snapshot, refusal.query, preference, left)
        helpful = [each for each in left if self._helps(refusal, self.able[each.uuid][0])]
        return sorted(helpful, key=lambda each: each.worth)[:1]

    def _helps(self, refusal: Conflict, claim: Claim) -> bool:
        if isinstance(refusal, NoAddress):
            pool = look_up("IP pool", str(self.order.request.ip_pool), self.settings.ip_pools)[1]
            return claim.ip is not None and ip_address(claim.ip) in pool.subnet
        if "cluster" in refusal.extra:
            return bool(claim.cluster == refusal.extra["cluster"])
        return claim.project == self.order.project
