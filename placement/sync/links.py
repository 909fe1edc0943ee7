"""Guests that an orchestrator's plain consumer pays for.

That consumer is written only when its guest has moved unasked. What the guest takes beyond it is
allocated to sync's own.
"""

from dataclasses import replace

from placement.claims.linking import tagged_consumers, without_link
from placement.ledger.values import Consumer, Write
from placement.model import usage
from placement.model.guest import Guest
from placement.model.usage import beyond
from placement.scheduler.model import Allocations
from placement.sync.entries import Entries, Notes, Verdict
from placement.sync.observation import SyncContext
from placement.sync.settling import settling


def judge(
    context: SyncContext, entries: Entries, guest: Guest, before: Guest | None
) -> Verdict | None:
    """Allocate the guest to its linked consumer. None if it has none."""
    called = guest.tracking.link
    tagged = [] if guest.template else tagged_consumers(guest.facts.tags)
    named = [called, *tagged] if called else tagged
    for uuid in sorted(named, key=lambda each: each != guest.consumer_uuid):
        consumer, is_linked = entries.consumers.get(uuid), uuid == guest.consumer_uuid
        is_free = is_linked or uuid not in entries.linked
        if consumer and is_free and _may_pay(context, consumer, guest, tagged):
            # A VMID is soon reused, and the call may have been about its last guest.
            guest = guest if uuid == called else without_link(guest)
            return _linked(context, entries, consumer, guest, before)
        if is_linked and _handed_over(context, entries, guest):
            return Verdict(guest)
    return None


def _may_pay(context: SyncContext, consumer: Consumer, guest: Guest, tagged: list[str]) -> bool:
    # Once a consumer is deleted, any project can make one with its UUID.
    is_meant = consumer.uuid in tagged or consumer.project == guest.tracking.linked_project
    return (
        is_meant
        and consumer.owner is None
        and bool(context.provider_map.nodes_of(consumer.allocations))
    )


def _linked(
    context: SyncContext, entries: Entries, consumer: Consumer, guest: Guest, before: Guest | None
) -> Verdict:
    provider_map = context.provider_map
    events: Notes = []
    held: Allocations = consumer.allocations
    if guest.consumer_uuid != consumer.uuid:
        events.append(("linked", f"To the consumer {consumer.uuid}."))
    at_home = provider_map.nodes_of(held) <= {guest.node}
    was_settled = guest.tracking.settled
    guest = replace(guest, consumer_uuid=consumer.uuid).tracked(linked_project=consumer.project)
    guest = settling(context, guest, at_home=at_home)
    # Where the guest has stayed and its consumer has left, the orchestrator is about to migrate it.
    unasked = before.node != guest.node if before and was_settled else guest.tracking.settled
    writes = []
    if unasked and not at_home and guest.node in provider_map.roots:
        moved = provider_map.carried(held, guest.node, guest.charge)
        writes.append(Write(consumer.uuid, moved, consumer.project, consumer.user))
        events.append(("followed", f"It is on {guest.node}, so {consumer.uuid} is too."))
        held, at_home = moved, True
    if at_home:
        if held != guest.tracking.held:
            guest = guest.tracked(held=held, held_at=consumer.revision)
        writes.append(guest.own_write(beyond(guest.charge, held)))
    elif not was_settled:
        # It may be a clone on its way to its consumer, unless it has had a claim before.
        is_placed = guest.tracking.released_by is not None
        writes.append(guest.own_write(beyond(guest.charge, held) if is_placed else {}))
    else:  # Its consumer has gone ahead, and need not have left anything in its place.
        behind = (_handed_over(context, entries, guest) and guest.tracking.held) or {}
        writes.append(guest.own_write(beyond(guest.charge, usage.total([held, behind]))))
    return Verdict(guest, None, writes, events)


def _handed_over(context: SyncContext, entries: Entries, guest: Guest) -> bool:
    """Whether a migration's consumer holds the place that the linked one has left."""
    held = guest.tracking.held
    return (
        held is not None
        and context.provider_map.nodes_of(held) == {guest.node}
        and any(
            other.owner is None
            and other.project == guest.tracking.linked_project
            and other.allocations == held
            and other.revision > guest.tracking.held_at
            and other.uuid not in entries.linked
            for other in entries.consumers.values()
        )
    )
