"""Who holds an observed guest's allocations: its claim, a linked consumer, or sync itself."""

from dataclasses import replace

from placement import proxmox
from placement.claims import conflicts
from placement.claims.linking import unlinked
from placement.model import usage
from placement.model.claim import Claim, State, make_part
from placement.model.guest import Guest
from placement.scheduler.model import Allocations
from placement.sync import links
from placement.sync.entries import Entries, Notes, Verdict
from placement.sync.observation import SyncContext, observed, real_config
from placement.sync.settling import settling


def judge(context: SyncContext, entries: Entries, seen: proxmox.Guest) -> Verdict:
    vmid = seen.ref.vmid
    before, move = entries.guests.get(vmid), entries.move_of(vmid)
    guest = observed(context, seen, before)
    if claim := entries.claims.get(vmid):
        if claim.restored and conflicts.is_replacement(claim, before, guest):
            guest = guest.tracked(replaced=True)
        verdict = _claimed(context, claim, guest, seen, moving=move is not None)
    elif move:
        verdict = Verdict(guest)  # The move holds both its nodes until it ends.
    else:
        verdict = links.judge(context, entries, guest, before) or _unclaimed(guest, before)
    target = seen.migrating_to
    bearer = entries.consumers.get(verdict.guest.consumer_uuid)
    arriving: Allocations = {}
    if target and not (bearer and target in context.provider_map.nodes_of(bearer.allocations)):
        arriving = context.provider_map.local(
            context.provider_map.carried(guest.charge or {}, target)
        )
    verdict.writes.append(guest.arrival_write(arriving))
    ahead = [arriving, *([bearer.allocations] if bearer and move else [])]
    verdict.writes.append(guest.replica_write(usage.total(ahead)))
    return verdict


def rehomed(
    context: SyncContext, claim: Claim, node: str, actual: Allocations | None = None
) -> Claim:
    """The claim on `node`. Even on its own, a storage may have passed to another provider."""
    provider_map, parts = context.provider_map, {}
    for key, part in claim.parts.items():
        provider = provider_map.snapshot.providers.get(part["provider"])
        if provider and provider.owner is None and node == claim.node:
            parts[key] = part  # A provider that the operator made.
        elif uuid := provider_map.counterpart(node, part["storage"], part["cell"], actual):
            parts[key] = make_part(provider_map.snapshot, uuid, part["resources"])
        elif provider and node == claim.node:
            parts[key] = part
    if (node, parts) == (claim.node, claim.parts):
        return claim
    return claim.standing_on(provider_map.snapshot, provider_map.roots[node], parts)


def _unclaimed(guest: Guest, before: Guest | None) -> Verdict:
    guest = unlinked(guest)
    verdict = Verdict(guest, writes=[guest.own_write(guest.charge or {})])
    if before and before.node != guest.node:
        verdict.events.append(("followed", f"It moved from {before.node} to {guest.node}."))
    if before and before.consumer_uuid != guest.consumer_uuid:
        why = f"The consumer {before.consumer_uuid}, or the tag that named it, is gone."
        verdict.events.append(("unlinked", why))
    return verdict


def _claimed(
    context: SyncContext, claim: Claim, guest: Guest, seen: proxmox.Guest, *, moving: bool
) -> Verdict:
    events: Notes = []
    guest = replace(guest, consumer_uuid=claim.uuid)
    if claim.state in (State.HELD, State.LAPSED):
        if claim.state == State.LAPSED:  # Nothing is held for it, so there is no place to wait at.
            guest = guest.tracked(settled=True)
        claim = claim.becoming(State.BOUND, message=None, deadline=None)
    at_home = guest.node == claim.node
    guest = settling(context, guest, at_home=at_home, may_follow=claim.state == State.BOUND)
    if guest.tracking.settled and guest.node in context.provider_map.roots and not moving:
        if not at_home:
            events.append(("followed", f"Its guest is on {guest.node}, not {claim.node}."))
        claim = rehomed(context, claim, guest.node, guest.charge)

    flag = _flag(context, claim, guest, seen)
    if claim.state == State.BOUND and flag != guest.tracking.flag:
        guest = guest.tracked(flag=flag)
        claim = replace(claim, message=flag)
        events += [("flagged", flag)] if flag else []

    # A new guest on its template's node is on its way: only the claimed place is allocated.
    actual = guest.charge if guest.node == claim.node or not claim.held else None
    known = context.provider_map.snapshot.providers
    reserved = {uuid: held for uuid, held in claim.reserved.items() if claim.held and uuid in known}
    writes = [] if moving else [claim.write(usage.covering(reserved, actual))]
    return Verdict(guest, claim, [*writes, guest.own_write({})], events)


def _flag(context: SyncContext, claim: Claim, guest: Guest, seen: proxmox.Guest) -> str | None:
    if guest.node not in context.provider_map.roots:
        return f"The guest {guest.label} is on {guest.node}, which is not synced."
    config = real_config(seen)
    if config is None:
        return guest.tracking.flag
    if conflicts.looks_its_own(claim, guest):
        return None
    return (
        f"The guest {guest.label} is named {config.name or 'nothing'}, unlike its claim. "
        "Someone else may have taken this VMID."
    )
