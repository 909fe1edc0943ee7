"""Writes what Proxmox measured free on each storage, and how much of the ledger that includes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import select

from placement.ledger.transactions import Ledger
from placement.model import places
from placement.model.claim import State
from placement.model.guest import Guest
from placement.proxmox import ClusterView
from placement.scheduler.model import Backing, Provider
from placement.scheduler.names import DISK_GB
from placement.store.guest_rows import GUESTS
from placement.sync.entries import Entries
from placement.sync.observation import SyncContext

DRIFT = 0.01
"""The share by which a storage's figures may wander before the ledger follows them."""


@dataclass(frozen=True)
class Measurement:
    backing: Backing
    """With nothing built."""
    in_round: int
    """As `Storage.measured_in`."""


def has_drifted(before: int, now: int) -> bool:
    return abs(now - before) > max(1, abs(before) * DRIFT)


def record(
    ledger: Ledger, context: SyncContext, entries: Entries, found: Mapping[str, Measurement]
) -> None:
    """Write the measured free space.

    `found` is by provider. A round in which little has changed writes nothing.
    """
    built = {
        guest.vmid: dict(_built(context, entries, guest, found))
        for guest in entries.guests.values()
    }
    emptying = set(_being_destroyed(context.view, entries))

    def changes(known: Mapping[str, Provider]) -> Iterator[Provider]:
        sums: Counter[str] = Counter()
        for amounts in built.values():
            sums.update(amounts)
        for uuid in found.keys() & known.keys():
            provider = known[uuid]
            backing = _updated(provider, found[uuid], sums[uuid], uuid in emptying)
            if backing != provider.backing:
                yield replace(provider, backing=backing)

    if not any(changes(ledger.current().snapshot.providers)):
        return
    with ledger.write() as tx:
        listed = select(GUESTS.c.vmid, GUESTS.c.revision).filter_by(cluster=context.settings.name)
        revisions = dict(tx.connection.execute(listed).all())
        for vmid, guest in entries.guests.items():
            if revisions.get(vmid) != guest.revision:  # It may have been destroyed or moved since.
                del built[vmid]
        for provider in list(changes(tx.snapshot.providers)):
            tx.put(provider)


def _updated(provider: Provider, found: Measurement, built: int, is_emptying: bool) -> Backing:
    before = provider.backing
    now = replace(found.backing, built=min(built, provider.used.get(DISK_GB, 0)))
    if before is None:
        return now
    unchanged = replace(now, free=before.free, built=before.built)
    # A thick disk's space is given back when its destroy ends, so it must not show sooner.
    has_grown = now.free + now.built > before.free + before.built
    if has_grown and is_emptying and provider.labels.get(places.THICK):
        return unchanged
    is_noise = now.built == before.built and not has_drifted(before.free, now.free)
    return unchanged if is_noise and now.free >= before.free else now


def _built(
    context: SyncContext, entries: Entries, guest: Guest, found: Mapping[str, Measurement]
) -> Iterator[tuple[str, int]]:
    """By provider: what the ledger holds for this guest, and the measurement includes."""
    seen = context.view.guests.get(guest.vmid)
    if seen and seen.ref.node != guest.node:
        return
    move = entries.moves.get(guest.consumer_uuid)
    holders = {guest.consumer_uuid, *guest.sync_consumers, move.migration_uuid if move else ""}
    held = [entries.consumers[uuid].allocations for uuid in holders if uuid in entries.consumers]
    waiting = {each.node for each in seen.replicas or () if not each.copied} if seen else set()
    for uuid, amounts in guest.footprint.items():
        if DISK_GB not in amounts or uuid not in found:
            continue
        if seen and (
            seen.disks_since > found[uuid].in_round
            or (waiting and context.provider_map.nodes_of({uuid: {}}) & waiting)
        ):
            continue
        yield uuid, min(amounts[DISK_GB], sum(each.get(uuid, {}).get(DISK_GB, 0) for each in held))


def _being_destroyed(view: ClusterView, entries: Entries) -> Iterator[str]:
    """The providers of guests that are still listed while the service destroys them."""
    for vmid, claim in entries.claims.items():
        if claim.state == State.DESTROYING and vmid in view.guests and vmid in entries.guests:
            yield from entries.guests[vmid].charge or ()
