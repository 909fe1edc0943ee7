"""Making a claim, repeating it, changing it, and giving it up."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from placement.claims import addresses, adoption, demand, moves, quotas, selection, templates
from placement.claims.selection import NoRoom
from placement.config.settings import Settings, look_up
from placement.errors import Conflict, Invalid
from placement.ledger import allocations, consumers
from placement.ledger.books import Reading, Transaction
from placement.model import usage
from placement.model.claim import MARKER_PREFIX, Claim, State
from placement.model.request import ClaimRequest, to_keep
from placement.scheduler.explain import explain_choice
from placement.scheduler.query import Preference, Query, Restriction
from placement.scheduler.search import search
from placement.store import claim_rows, guest_rows, identifiers, move_rows
from placement.store.claim_rows import CLAIMS
from placement.store.events import Action
from placement.store.guest_rows import GUESTS

_ARRIVALS: Mapping[str, Action] = {State.LAPSED: "retaken", State.QUEUED: "claimed"}


@dataclass(frozen=True)
class Order:
    """One PUT of a claim."""

    project: str
    name: str
    user: str
    request: ClaimRequest
    sent: Mapping[str, Any]
    explain: bool = False
    restrictions: tuple[Restriction, ...] = ()
    """More limits on where a claim that has no place yet may go."""
    enters_set_aside: bool = False
    """The caller answers for what is promised on set-aside nodes."""

    def __post_init__(self) -> None:
        name = self.name
        if not (0 < len(name) <= 200 and name.isprintable()) or "/" in name or not name.strip(". "):
            raise Invalid("A claim's name has 1 to 200 printable characters, and no slash.")


@dataclass(frozen=True)
class Outcome:
    claim: Claim
    is_new: bool = False
    explanation: Mapping[str, Any] | None = None
    victims: Sequence[Claim] = ()


class CannotChange(Conflict):
    code = "placement.claim_cannot_change"


def put(tx: Transaction, settings: Settings, order: Order, existing: Claim | None) -> Outcome:
    """A refusal is an exception, which undoes the transaction, so it holds nothing."""
    with quotas.enforced(tx, settings, [order.project]):
        if existing is None or existing.root_uuid is None:
            return _create(tx, settings, order, existing)
        return Outcome(_repeat(tx, settings, existing, order))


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
    allocations.write(tx, writes, facts=True)
    identifiers.hold_exactly(tx, claim.uuid)
    CLAIMS.remove(tx.connection, claim)
    claim_rows.note(tx, claim, who, "released", why)


def unplaced(tx: Reading, order: Order, before: Claim | None) -> Claim:
    """The claim that the order asks for. One that was queued or failed stays the same claim."""
    request = order.request
    return Claim(
        uuid=before.uuid if before else str(uuid4()),
        project=order.project,
        name=order.name,
        user=order.user,
        request=to_keep(order.sent),
        state=State.HELD,
        marker=before.marker if before else MARKER_PREFIX + secrets.token_hex(16),
        group=request.group.name if request.group else None,
        reservation=request.reservation,
        created_at=before.created_at if before and before.state == State.QUEUED else tx.now,
    )


def _create(tx: Transaction, settings: Settings, order: Order, before: Claim | None) -> Outcome:
    request, is_new = order.request, before is None
    claim = _with_lifetime(tx, unplaced(tx, order, before), None, request)
    if request.adopt:
        adopter = adoption.adopt(tx, settings, claim, order.user)
        adopter = addresses.with_address(tx, settings, adopter, request.ip_pool, new=False)
        return Outcome(claim_rows.save(tx, adopter, is_new=is_new), is_new)
    if request.cluster:
        selection.check_open(tx, settings, look_up("cluster", request.cluster, settings.cluster)[0])
    query, preference = demand.constrained(tx, settings, claim, request, demand.sized(tx, request))
    query = demand.open_nodes_only(query, set_aside_too=order.enters_set_aside)
    query = selection.restricted(query, *order.restrictions)
    choice = selection.choose(tx, settings, query, preference)
    claim = claim.standing_on(tx.snapshot, choice.found.root_uuid(0), demand.parts_of(choice.found))
    claim = replace(claim, vmid=choice.vmid, deadline=_deadline(tx, settings, claim, request))
    if claim.cluster and claim.vmid:
        identifiers.hold(tx, claim.uuid, [(identifiers.vmid_space(claim.cluster), claim.vmid)])
    claim = addresses.with_address(tx, settings, claim, request.ip_pool)
    claim = templates.with_source(tx, claim, request.source)
    allocations.write(tx, [claim.write(claim.reserved)])
    claim = claim_rows.save(tx, claim, is_new=is_new)
    claim_rows.note(
        tx, claim, order.user, "claimed", f"Placed on {claim.node} by {preference.strategy}."
    )
    explanation = explain_choice(choice.found, preference) if order.explain else None
    return Outcome(claim, is_new, explanation)


def _repeat(tx: Transaction, settings: Settings, before: Claim, order: Order) -> Claim:
    request, sent = order.request, to_keep(order.sent)
    if before.held and sent == before.request:
        return before
    old = before.asked
    if request.adopt not in (None, old.adopt):
        raise CannotChange(f"The claim {before.name} exists. Only a new claim can adopt a guest.")
    if old.ip_pool and old.ip_pool.lower() != (request.ip_pool or "").lower():
        raise CannotChange(
            f"The claim {before.name} has an address from {old.ip_pool}, which its guest may be "
            "using. To change its ip_pool, delete it and claim again."
        )
    group = request.group.name if request.group else None
    claim = replace(before, request=sent, group=group, reservation=request.reservation)
    if not before.held or (old.shape, old.constraints) != (request.shape, request.constraints):
        claim = templates.with_source(tx, _refit(tx, settings, claim, old, order), request.source)
        action: Action = "changed" if before.held else _ARRIVALS[before.state]
        claim_rows.note(tx, claim, order.user, action, f"Holds its room on {claim.node}.")
    if claim.state == State.HELD and (not before.held or old.hold != request.hold):
        claim = replace(claim, deadline=_deadline(tx, settings, claim, request))
    claim = _with_lifetime(tx, claim, old if before.held else None, request)
    return claim_rows.save(tx, addresses.with_address(tx, settings, claim, request.ip_pool))


def _refit(
    tx: Transaction, settings: Settings, claim: Claim, old: ClaimRequest, order: Order
) -> Claim:
    """Hold what is asked for now, where the claim already stands."""
    if move_rows.under_way(tx.connection, claim.uuid):
        raise CannotChange(f"The claim {claim.name} is moving. Confirm or revert the move first.")
    selection.check_open(tx, settings, claim.cluster)
    query, preference = _query_in_place(tx, settings, claim, old, order)
    consumer = consumers.get(tx.connection, claim.uuid)
    held = consumer.allocations if consumer else {}
    lifted = usage.without(tx.snapshot, held)
    lead = f"The claim {claim.name} stays on {claim.node}, where this does not fit."
    # Room is the ledger's to judge: on an overfull node, a claim may still shrink.
    keepable = usage.without(tx.snapshot, held, excess=False)
    found = search(keepable, query, preference, limit=1) or search(
        lifted.emptied(), query, preference, 1
    )
    if not found:
        raise NoRoom(lead, lifted, query)
    claim = replace(claim, parts=demand.parts_of(found))
    guest = GUESTS.one(tx.connection, consumer_uuid=claim.uuid)
    actual = guest.charge if guest and guest.node == claim.node else None
    try:
        allocations.write(tx, [claim.write(usage.covering(claim.reserved, actual))])
    except allocations.DoesNotFit:
        raise NoRoom(lead, lifted, query) from None
    return claim if claim.held else replace(claim, state=State.HELD, message=None)


def _query_in_place(
    tx: Transaction, settings: Settings, claim: Claim, old: ClaimRequest, order: Order
) -> tuple[Query, Preference]:
    request = order.request
    query, preference = demand.sized(tx, request), settings.scheduler.preference
    if claim.held and (old.storage, old.disks) == (request.storage, request.disks):
        query = replace(query, groups=tuple(replace(group, only=()) for group in query.groups))
    # Limits that have not changed are not judged again: HA may have moved the guest past them.
    if not claim.held or old.constraints != request.constraints:
        query, preference = demand.constrained(tx, settings, claim, request, query)
    if not claim.held:
        query = demand.open_nodes_only(query, set_aside_too=order.enters_set_aside)
        if claim.cluster:
            selection.check_guest_cap(tx, settings.cluster[claim.cluster])
            selection.check_vmid_still_ours(tx, claim)
        addresses.check_still_ours(tx, settings, claim)
    return demand.in_place(query, claim), preference


def _with_lifetime(
    tx: Transaction, claim: Claim, old: ClaimRequest | None, request: ClaimRequest
) -> Claim:
    """Its age counts from when it got its room, or from when it first asked for a `max_age`."""
    aging = old and old.max_age and claim.expires_at and claim.expires_at - old.max_age
    expires_at = (aging or tx.now) + request.max_age if request.max_age else None
    rank = request.priority if request.preemptible else None
    terms = (expires_at, request.expire_when_stopped, rank)
    if terms == (claim.expires_at, claim.stopped_limit, claim.yields_above):
        return claim
    return replace(claim, expires_at=expires_at, stopped_limit=terms[1], yields_above=rank)


def _deadline(
    tx: Transaction, settings: Settings, claim: Claim, request: ClaimRequest
) -> float | None:
    # Where sync sees no guests, none can appear, so only a hold that was asked for runs out.
    hold = request.hold or (settings.default_hold if claim.cluster else None)
    return tx.now + hold if hold else None
