"""Making a claim, repeating it, changing it, and giving it up.

`decide` only reads, so a dry run or a "what if" needs no write lock. `save` writes its decision.
"""

import secrets
from dataclasses import replace
from functools import partial
from uuid import uuid4

from placement.claims import addresses, adoption, moves, quotas, selection
from placement.config.settings import Settings, look_up
from placement.ledger import allocations, capacity
from placement.ledger.transactions import ReadTransaction, Transaction
from placement.model import usage
from placement.model.claim import MARKER_PREFIX, NEW, Claim, State
from placement.model.order import CannotChange, Order
from placement.model.request import ClaimRequest, to_keep
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning import projects, resizing, templates
from placement.planning.demand import Demand, Mode
from placement.planning.place import Unplaced, fits, place
from placement.planning.plan import Decision
from placement.scheduler.explain import explain_choice
from placement.store import claim_rows, guest_rows, identifiers
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS


def decide(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim | None
) -> Decision | Unplaced:
    """Work out what the order changes. Refusals for anything but resources are raised."""
    if before and before.root_uuid:
        decision = _repeat(tx, state, order, before)
    elif order.request.adopt:
        claim = _with_lifetime(tx, unplaced(tx, order, before), None, order.request)
        decision = adoption.decide(tx, state, order, claim, before)
    else:
        decision = _create(tx, state, order, before)
    if isinstance(decision, Decision) and not order.skips_quota:
        quotas.check(tx, state, order.project, decision.writes)
    return decision


def save(tx: Transaction, decision: Decision, who: str) -> Claim:
    """Write a decision that was made in this transaction."""
    claim, before = decision.claim, decision.before
    if claim is before:
        return claim
    if decision.writes:
        allocations.write(tx, decision.writes, are_new=not (before or decision.adopted))
    had = claim_rows.identifiers_of(before) if before else set()
    identifiers.hold(tx, claim.uuid, claim_rows.identifiers_of(claim) - had)
    if guest := decision.adopted:
        moves.forget(tx, guest.own_consumer)
        guest_rows.save(tx, guest)
    if before is None or before.state != claim.state:
        return claim_rows.transition(tx, before, claim, who, decision.why)
    if decision.why:
        claim_rows.note(tx, claim, who, "changed", decision.why)
    return claim_rows.save(tx, claim)


def release(
    tx: Transaction, claim: Claim, who: str, why: str, *, guest_is_gone: bool = False
) -> None:
    """Forget a claim. If its guest exists, all that the guest uses passes to sync.

    The guest goes on counting for the project, or releasing would be a way around its quota.
    """
    moves.forget(tx, claim.uuid)
    writes = [claim.write({})]
    guest = GUESTS.one(tx.connection, consumer_uuid=claim.uuid)
    if guest and (guest_is_gone or guest.missing_since is not None):
        guest_rows.forget(tx, guest, destroyed=guest_is_gone and claim.state != State.CREATING)
    elif guest:
        if not (claim.restored and claim.conflict):  # Then it is somebody else's guest.
            guest = guest.tracked(released_by=claim.project)
            guest_rows.inherit_identifiers(
                tx, guest, identifiers.held_by(tx.connection, claim.uuid)
            )
            why += f" The guest {guest.label} still exists, and counts for {claim.project}."
        writes.append(guest.own_write(claim.reserved if guest.charge is None else guest.charge))
        guest_rows.save(tx, replace(guest, consumer_uuid=guest.own_consumer))
    allocations.write(tx, writes, force=True)
    identifiers.hold_exactly(tx, claim.uuid)
    CLAIMS.remove(tx.connection, claim)
    claim_rows.note(tx, claim, who, "released", why)


def unplaced(tx: ReadTransaction, order: Order, before: Claim | None) -> Claim:
    """The claim that the order asks for. One that was queued or failed stays the same claim."""
    request = order.request
    return Claim(
        uuid=before.uuid if before else str(uuid4()),
        project=order.project,
        name=order.name,
        user=order.user,
        request=to_keep(order.sent),
        state=before.state if before else NEW,
        marker=before.marker if before else MARKER_PREFIX + secrets.token_hex(16),
        group=request.group.name if request.group else None,
        reservation=request.reservation,
        created_at=before.created_at if before and before.state == State.QUEUED else tx.now,
    )


def _create(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim | None
) -> Decision | Unplaced:
    request, settings = order.request, state.settings
    claim = _with_lifetime(tx, unplaced(tx, order, before), None, request)
    if request.cluster:
        state.check_open(look_up("cluster", request.cluster, settings.cluster)[0])
    workload = Workload(claim.uuid, claim=claim)
    demand = Demand(
        workload,
        Mode.ARRIVE,
        request,
        order.restrictions,
        order.enters_set_aside,
        planned=order.planned,
        uses_default_storage=order.uses_default_storage,
    )
    if isinstance(choice := selection.choose(tx, state, demand, order.limit), Unplaced):
        return choice
    placed, vmid = choice
    claim = claim.standing_on(state.snapshot, placed.node.uuid, placed.parts)
    claim = claim.becoming(State.HELD, vmid=vmid, deadline=_deadline(tx, settings, claim, request))
    claim = addresses.with_address(tx, state, claim, request.ip_pool)
    claim = templates.with_source(state.snapshot, state.templates, claim, request)
    writes = [claim.write(claim.reserved)]
    capacity.check(state.snapshot, writes, claim.reserved)
    why = f"Placed on {claim.node} by {placed.preference.strategy}."
    if not order.explain:
        return Decision(claim, before, writes, why)
    explanation = explain_choice(placed.found, placed.preference)
    return Decision(claim, before, writes, why, explanation=explanation, found=placed.found)


def _repeat(
    tx: ReadTransaction, state: ClusterState, order: Order, before: Claim
) -> Decision | Unplaced:
    request, sent = order.request, to_keep(order.sent)
    if before.held and sent == before.request:
        return Decision(before, before)
    old = before.asked
    if request.adopt not in (None, old.adopt):
        raise CannotChange(f"The claim {before.name} exists. Only a new claim can adopt a guest.")
    if old.ip_pool and old.ip_pool.lower() != (request.ip_pool or "").lower():
        raise CannotChange(
            f"The claim {before.name} has an address from {old.ip_pool}, which its guest may be "
            "using. To change its ip_pool, delete it and claim again."
        )
    if request.ip_pool and not before.ip:
        name = look_up("IP pool", request.ip_pool, state.settings.ip_pools)[0]
        projects.check_ip_pool(state.settings, before.project, name)
    group = request.group.name if request.group else None
    claim = replace(before, request=sent, group=group, reservation=request.reservation)
    workload = replace(state.workloads.get(claim.uuid, Workload(claim.uuid)), claim=claim)
    decision = Decision(claim, before)
    if not before.held or (old.shape, old.constraints) != (request.shape, request.constraints):
        if isinstance(refitted := _refit(tx, state, order, workload, decision), Unplaced):
            return refitted
        decision, claim = refitted, refitted.claim
    if claim.state == State.HELD and (not before.held or old.hold != request.hold):
        claim = replace(claim, deadline=_deadline(tx, state.settings, claim, request))
    claim = _with_lifetime(tx, claim, old if before.held else None, request)
    guest = workload.guest if claim.state == State.BOUND else None
    return replace(decision, claim=addresses.with_address(tx, state, claim, request.ip_pool, guest))


def _refit(
    tx: ReadTransaction, state: ClusterState, order: Order, workload: Workload, decision: Decision
) -> Decision | Unplaced:
    """Hold what is asked for now, where the claim already stands."""
    claim, guest, request = decision.claim, workload.guest, order.request
    if workload.moving:
        raise CannotChange(f"The claim {claim.name} is moving. Confirm or revert the move first.")
    state.check_open(claim.cluster)
    old = (decision.before or claim).asked
    demand = Demand(
        workload,
        Mode.RESIZE if claim.held and old.constraints == request.constraints else Mode.STAY,
        request,
        enters_set_aside=order.enters_set_aside,
        keeps_disks=claim.held and (old.storage, old.disks) == (request.storage, request.disks),
    )
    placed = place(state, demand)
    if not claim.held:
        if claim.cluster:
            selection.check_guest_cap(tx, state, state.settings.cluster[claim.cluster])
            selection.check_vmid_still_ours(tx, state, claim)
        addresses.check_still_ours(tx, state, claim)

    def advised(refused: Unplaced) -> Unplaced:
        if demand.mode is not Mode.RESIZE or order.enters_set_aside:
            return refused
        return replace(refused, advice=partial(resizing.advice, state, workload, request))

    if isinstance(placed, Unplaced):
        return advised(placed)
    claim = replace(claim, parts=placed.parts)
    actual = guest.charge if guest and guest.node == claim.node else None
    writes = [claim.write(usage.covering(claim.reserved, actual))]
    if not fits(state, writes, workload.consumer):
        return advised(placed.withdrawn())
    claim = claim if claim.held else claim.becoming(State.HELD, message=None)
    claim = (
        claim if guest else templates.with_source(state.snapshot, state.templates, claim, request)
    )
    return replace(
        decision, claim=claim, writes=writes, why=f"Holds its resources on {claim.node}."
    )


def _with_lifetime(
    tx: ReadTransaction, claim: Claim, old: ClaimRequest | None, request: ClaimRequest
) -> Claim:
    """Set when the claim expires, and whether it is preemptible.

    Its age counts from when it got its resources, or from when it first asked for a `max_age`.
    """
    aging = old and old.max_age and claim.expires_at and claim.expires_at - old.max_age
    expires_at = (aging or tx.now) + request.max_age if request.max_age else None
    rank = request.priority if request.preemptible else None
    terms = (expires_at, request.expire_when_stopped, rank)
    if terms == (claim.expires_at, claim.stopped_limit, claim.yields_above):
        return claim
    return replace(claim, expires_at=expires_at, stopped_limit=terms[1], yields_above=rank)


def _deadline(
    tx: ReadTransaction, settings: Settings, claim: Claim, request: ClaimRequest
) -> float | None:
    # Where sync sees no guests, none can appear, so only a hold that was asked for runs out.
    hold = request.hold or (settings.default_hold if claim.cluster else None)
    return tx.now + hold if hold else None
