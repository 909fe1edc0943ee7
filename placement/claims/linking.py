"""Linking a guest to the plain consumer that an orchestrator made for it, so it counts once."""

import re
from collections.abc import Iterable
from dataclasses import replace

from placement.errors import Conflict, Forbidden, Invalid
from placement.ledger import allocations, consumers
from placement.ledger.transactions import Transaction
from placement.ledger.values import Consumer
from placement.model import places, usage
from placement.model.guest import Guest, Tracking
from placement.model.usage import beyond
from placement.scheduler import wording
from placement.scheduler.model import Allocations
from placement.scheduler.names import MEMORY_MB
from placement.store import events, guest_rows, move_rows
from placement.store.guest_rows import GUESTS

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CannotLink(Conflict):
    code = "placement.cannot_link"


def tagged_consumers(tags: Iterable[str]) -> list[str]:
    return [found[0] for tag in tags if (found := _UUID.search(tag.lower()))]


def unlinked(guest: Guest) -> Guest:
    """The guest as sync's own. A link made by a call resumes if its consumer returns."""
    old = guest.tracking
    kept = Tracking(
        appeared=old.appeared,
        link=old.link,
        linked_project=old.linked_project,
        released_by=old.released_by,
        downtime=old.downtime,
    )
    if guest.consumer_uuid == guest.own_consumer and kept == old:
        return guest
    return replace(guest, consumer_uuid=guest.own_consumer, tracking=kept)


def without_link(guest: Guest) -> Guest:
    """The guest with no link to resume, and no project that has a title to it."""
    return guest.tracked(link=None, linked_project=None)


def link(tx: Transaction, guest: Guest, uuid: str, who: str, only_project: str | None) -> Guest:
    consumer = consumers.get(tx.connection, uuid)
    if consumer is None:
        raise Invalid(f"The consumer {uuid} has no allocations. Put them first.")
    _check_project(consumer.project, only_project)
    if consumer.owner:
        raise CannotLink(f"The consumer {uuid} is managed by {consumer.owner}.")
    if guest.consumer_uuid not in (uuid, guest.own_consumer):
        raise CannotLink(f"The guest {guest.label} has a claim or another consumer already.")
    if (other := GUESTS.one(tx.connection, consumer_uuid=uuid)) and other.label != guest.label:
        raise CannotLink(f"The consumer {uuid} is linked to the guest {other.label}.")
    nodes = _nodes_of(tx, consumer.allocations, guest.cluster)
    if not nodes:
        raise CannotLink(f"The consumer {uuid} holds nothing on a node of {guest.cluster}.")
    is_theirs = guest.tracking.linked_project == consumer.project
    if only_project is not None and not (is_theirs and guest.consumer_uuid == uuid):
        if not is_theirs:
            _check_made_before(consumer, guest)
        _check_pays_for(consumer, guest, nodes)
    if only_project is None:
        guest = guest.tracked(released_by=None)
    guest = guest.tracked(link=uuid, linked_project=consumer.project)
    if guest.consumer_uuid != uuid:
        _check_not_moving(tx, guest)
        if nodes == {guest.node}:
            guest = guest.tracked(
                held=consumer.allocations, held_at=consumer.revision, settled=True
            )
            rest = beyond(guest.charge, consumer.allocations)
            allocations.write(tx, [guest.own_write(rest)], force=True)
        events.record(tx, who, "linked", guest.label, f"To the consumer {uuid}.", consumer.project)
    return guest_rows.save(tx, replace(guest, consumer_uuid=uuid))


def unlink(tx: Transaction, guest: Guest, who: str, only_project: str | None) -> None:
    """The guest goes back to sync's consumer. The plain one keeps what it holds."""
    if guest.consumer_uuid == guest.own_consumer and not guest.tracking.link:
        return
    uuid = guest.tracking.link or guest.consumer_uuid
    consumer = consumers.get(tx.connection, uuid)
    if consumer and consumer.owner:
        raise CannotLink(f"The guest {guest.label} belongs to a claim. Delete the claim instead.")
    project = guest.tracking.linked_project
    _check_project(project, only_project)
    if uuid in tagged_consumers(guest.facts.tags):
        raise CannotLink(f"A tag of the guest {guest.label} links it. Remove the tag in Proxmox.")
    _check_not_moving(tx, guest)
    allocations.write(tx, [guest.own_write(guest.charge or {})], force=True)
    guest_rows.save(tx, unlinked(without_link(guest)))
    events.record(tx, who, "unlinked", guest.label, f"From the consumer {uuid}.", project)


def _nodes_of(tx: Transaction, held: Allocations, cluster: str) -> set[str]:
    known = tx.snapshot.providers
    roots = [known[known[uuid].root_uuid] for uuid in held]
    ours = [root for root in roots if root.owner == places.sync_owner(cluster)]
    return {places.node_name(root) for root in ours if places.is_node(root)}


def _check_made_before(consumer: Consumer, guest: Guest) -> None:
    """Refuse a link to a guest that is older than the consumer.

    An orchestrator claims and then builds, so a guest that came first is somebody else's.
    """
    if guest.missing_since is not None:
        raise CannotLink(f"Sync does not see the guest {guest.label} now. Try again once it does.")
    if consumer.revision >= guest.tracking.appeared:
        raise CannotLink(
            f"The guest {guest.label} was there before the consumer {consumer.uuid} was last "
            "written, so it may be somebody else's. Tag it with that UUID in Proxmox, or have an "
            "admin link it."
        )


def _check_pays_for(consumer: Consumer, guest: Guest, nodes: set[str]) -> None:
    """Refuse a link unless the consumer holds the guest's memory, on its node.

    So a link takes no usage off a node that the linking project does not bear itself.
    """
    if guest.charge is None or nodes != {guest.node}:
        raise CannotLink(
            f"The guest {guest.label} is not yet built on the node that the consumer "
            f"{consumer.uuid} holds. Try again once it is."
        )
    if lack := usage.by_class(beyond(guest.charge, consumer.allocations)).get(MEMORY_MB):
        raise CannotLink(
            f"The guest {guest.label} has {wording.quantity(MEMORY_MB, lack)} more than the "
            f"consumer {consumer.uuid} holds. Shrink it, or tag it with that UUID in Proxmox."
        )


def _check_project(project: str | None, only_project: str | None) -> None:
    if only_project not in (None, project):
        raise Forbidden(f"This token may link only consumers of the project {only_project}.")


def _check_not_moving(tx: Transaction, guest: Guest) -> None:
    if move_rows.under_way(tx.connection, guest.consumer_uuid):
        raise CannotLink(f"The guest {guest.label} is moving. Confirm or revert the move first.")
