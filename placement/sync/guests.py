"""Writes a view's guests into the ledger. What was written while it was read is left alone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from sqlalchemy import select, union

from placement.claims import leases, linking, moves
from placement.ledger import allocations, consumers
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.ledger.values import Write
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.move import Move
from placement.store import claim_rows, disk_space, events, guest_rows
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.sync import entries as stored
from placement.sync.entries import Entries, Verdict
from placement.sync.observation import SyncContext
from placement.sync.unchanged_cache import UnchangedCache
from placement.sync.verdicts import judge, rehomed

WHO = "sync"
BATCH = 50


@dataclass(frozen=True)
class Baseline:
    """The ledger before the survey began."""

    revision: int
    guests: frozenset[int]
    vmids: frozenset[int]
    """Those of guests and of claims."""

    @classmethod
    def of(cls, tx: ReadTransaction, cluster: str) -> "Baseline":
        known = select(GUESTS.c.vmid).where(GUESTS.c.cluster == cluster)
        either = union(known, select(CLAIMS.c.vmid).where(CLAIMS.c.cluster == cluster))
        read = tx.connection.scalars
        return cls(tx.revision, frozenset(read(known)), frozenset(read(either)))


class GuestSync:
    def __init__(
        self, ledger: Ledger, context: SyncContext, baseline: Baseline, unchanged: UnchangedCache
    ) -> None:
        self._unchanged = unchanged
        self._ledger, self._context, self._baseline = ledger, context, baseline
        self._view, self._cluster = context.view, context.settings.name

    def run(self) -> Entries:
        """Returns what the ledger then says."""
        with self._ledger.read() as reading:
            entries = stored.of_cluster(reading, self._cluster)
        self._unchanged.begin_round(self._context)
        vmids = sorted({*self._view.guests, *entries.guests, *entries.claims})
        due = [
            vmid for vmid in vmids if self._may_touch(entries, vmid) and self._due(entries, vmid)
        ]
        for start in range(0, len(due), BATCH):
            with self._ledger.write() as tx:
                self._write(tx, due[start : start + BATCH])
        if self._view.healthy:
            self._release_orphans(entries)
            self._lapse_overdue()
        if not due:
            return entries
        with self._ledger.read() as reading:
            return stored.of_cluster(reading, self._cluster)

    def _may_touch(self, entries: Entries, vmid: int) -> bool:
        if entries.written_since(vmid, self._baseline.revision):
            return False
        if vmid in entries.guests:
            return self._view.healthy  # An unhealthy view may only add what is new.
        destroyed_since = vmid in self._baseline.guests or (
            vmid in self._baseline.vmids and vmid not in entries.claims
        )
        return not destroyed_since and (self._view.healthy or vmid in self._view.guests)

    def _due(self, entries: Entries, vmid: int) -> bool:
        guest, claim = entries.guests.get(vmid), entries.claims.get(vmid)
        if seen := self._view.guests.get(vmid):
            if self._unchanged.still_holds(entries, seen):
                return False
            verdict = judge(self._context, entries, seen)
            same = (verdict.guest, verdict.claim) == (guest, claim)
            if not same or self._ending_move(entries, vmid) or verdict.changes(entries.consumers):
                return True
            self._unchanged.reached(entries, seen)
            return False
        if guest:
            return self._is_newly_missing(guest) or self._has_vanished(guest, claim)
        return self._waiting(entries, vmid) is not claim

    def _write(self, tx: Transaction, vmids: Collection[int]) -> None:
        entries = stored.of_vmids(tx, self._cluster, vmids, self._view)
        vmids = [vmid for vmid in vmids if self._may_touch(entries, vmid)]
        if ending := {v: move for v in vmids if (move := self._ending_move(entries, v))}:
            for vmid, move in ending.items():
                _end_move(tx, move, self._view.guests[vmid].ref.node)
            entries = stored.of_vmids(tx, self._cluster, vmids, self._view)
        writes = [each for vmid in vmids for each in self._reconcile(tx, entries, vmid)]
        allocations.write(tx, writes, force=True)

    def _reconcile(self, tx: Transaction, entries: Entries, vmid: int) -> list[Write]:
        guest, claim = entries.guests.get(vmid), entries.claims.get(vmid)
        if seen := self._view.guests.get(vmid):
            verdict = judge(self._context, entries, seen)
            _store(tx, verdict, guest, claim)
            entries.linked.add(verdict.guest.consumer_uuid)
            return verdict.changes(entries.consumers)
        if guest:
            if self._is_newly_missing(guest):
                guest = _note_missing(tx, guest, self._context.now)
            if self._has_vanished(guest, claim):
                _release(tx, guest, claim)
        elif (moved := self._waiting(entries, vmid)) and moved is not claim:
            return [claim_rows.save(tx, moved).write(moved.reserved)]
        return []

    def _waiting(self, entries: Entries, vmid: int) -> Claim | None:
        """A claim without a guest, on the providers that stand for its place now."""
        claim = entries.claims.get(vmid)
        if claim and claim.held and claim.node in self._context.provider_map.roots:
            return claim if entries.move_of(vmid) else rehomed(self._context, claim, claim.node)
        return claim

    def _ending_move(self, entries: Entries, vmid: int) -> Move | None:
        """The guest's move, if it has arrived on the target or has gone somewhere else."""
        move, seen = entries.move_of(vmid), self._view.guests.get(vmid)
        if not (move and seen and self._view.healthy) or seen.ref.node == move.source:
            return None
        settled = vmid in entries.guests and (
            vmid not in entries.claims or entries.guests[vmid].tracking.settled
        )
        return move if seen.ref.node == move.target or settled else None

    def _is_newly_missing(self, guest: Guest) -> bool:
        """Whether it is not yet noted as missing, or was so under a clock since set back."""
        return guest.missing_since is None or guest.missing_since > self._context.now

    def _has_vanished(self, guest: Guest, claim: Claim | None) -> bool:
        """Whether a missing guest's grace is over.

        A backup's guest gets no grace, since it may have gone long ago.
        """
        since, is_restored = (
            guest.missing_since,
            self._context.restored or (claim and claim.restored),
        )
        grace = 0 if is_restored else self._context.settings.vanish_grace
        return since is not None and (not grace or self._context.now - since >= grace)

    def _release_orphans(self, entries: Entries) -> None:
        """Release sync's consumers whose guest was forgotten elsewhere, as by a destroy."""
        owner = places.sync_owner(self._cluster)
        labels = {f"{self._cluster}/{vmid}" for vmid in (*entries.guests, *self._view.guests)}
        orphans = [
            uuid
            for uuid, consumer in entries.consumers.items()
            if consumer.owner == owner and consumer.user not in labels
        ]
        if orphans:
            with self._ledger.write() as tx:
                found = consumers.get_many(tx.connection, orphans).values()
                old = [each.uuid for each in found if each.revision <= self._baseline.revision]
                allocations.write(tx, [Write(uuid, {}, owner=owner) for uuid in old], force=True)

    def _lapse_overdue(self) -> None:
        with self._ledger.read() as reading:
            pending = list(self._overdue(reading))
        while pending:
            with self._ledger.write() as tx:
                pending = list(self._overdue(tx))
                for claim in pending:
                    leases.lapse(tx, claim, WHO, leases.NO_GUEST)

    def _overdue(self, tx: ReadTransaction) -> Iterator[Claim]:
        for claim in leases.overdue(tx.connection, self._cluster, self._context.now):
            if claim.revision <= self._baseline.revision and claim.vmid not in self._view.guests:
                yield claim


def _end_move(tx: Transaction, move: Move, node: str) -> None:
    if node == move.target:
        moves.confirm(tx, move.consumer_uuid, WHO)
    else:
        moves.fail(tx, move.consumer_uuid, WHO, f"The guest went to {node} instead.")


def _store(tx: Transaction, verdict: Verdict, before: Guest | None, claim: Claim | None) -> None:
    guest = verdict.guest
    if before is None or before.missing_since is not None:
        # It may be another guest on the same VMID.
        guest = linking.without_link(guest) if guest.consumer_uuid == guest.own_consumer else guest
        guest = guest.tracked(appeared=tx.revision)
    if guest != before:
        guest_rows.save(tx, guest)
        guest_rows.hold_identifiers(tx, guest, before)
    if before:
        disk_space.vacate(tx, usage.beyond(before.footprint, guest.footprint))
    if verdict.claim and claim and verdict.claim.state != claim.state:
        why = f"Its guest {guest.label} is on {guest.node}."
        claim_rows.transition(tx, claim, verdict.claim, WHO, why)
    elif verdict.claim and verdict.claim != claim:
        claim_rows.save(tx, verdict.claim)
    for action, why in verdict.events:
        if claim:
            claim_rows.note(tx, claim, WHO, action, why)
        else:
            events.record(tx, WHO, action, guest.label, why)


def _note_missing(tx: Transaction, guest: Guest, now: float) -> Guest:
    """Note that a guest is missing.

    Its resources are kept for the grace, but a project that released it stops paying at once.
    """
    missing = guest_rows.save(tx, replace(guest.tracked(released_by=None), missing_since=now))
    if guest.tracking.released_by and (own := consumers.get(tx.connection, guest.own_consumer)):
        allocations.write(tx, [missing.own_write(own.allocations)], force=True)
    return missing


def _release(tx: Transaction, guest: Guest, claim: Claim | None) -> None:
    why = f"The guest {guest.label} is gone from Proxmox."
    moves.fail(tx, guest.consumer_uuid, WHO, why)
    events.record(tx, WHO, "vanished", guest.label, why, claim.project if claim else None)
    guest_rows.forget(tx, guest)
    writes = [guest.own_write({}), guest.arrival_write({})]
    if claim is None:
        moves.forget(tx, guest.consumer_uuid)
    elif claim.state == State.BOUND:
        leases.lapse(tx, claim, WHO, why)
    else:
        writes.append(claim.write(claim.reserved if claim.held else {}))
    allocations.write(tx, writes, force=True)
