"""Evicting backfill before a reservation starts."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from placement.claims import moves
from placement.config.settings import Settings
from placement.jobs import engine
from placement.ledger.transactions import Ledger, ReadTransaction
from placement.model import usage
from placement.model.claim import Claim
from placement.operations import preemption
from placement.operations.apply import apply
from placement.operations.reservations import occupancy, pacing, record
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import Reservation
from placement.operations.reservations.request import NOW
from placement.planning import victims
from placement.planning.plan import Eviction, Plan
from placement.planning.timetable import peak
from placement.scheduler.model import Key
from placement.scheduler.names import DISABLED
from placement.store import gaps, move_rows, pausing
from placement.store.gaps import Gaps
from placement.units import format_time

WHO = "reservations"


@dataclass(frozen=True)
class _Clearance:
    """What is to go from one node."""

    node: str
    why: str
    shortfall: Counter[Key]
    victims: Sequence[Claim]
    frees: Mapping[str, Counter[Key]]
    """By the UUID of each victim."""
    moving: Sequence[str]
    """The UUIDs of claims whose moves are to fail, so that the next round can evict them."""


def clear(ledger: Ledger, settings: Settings) -> None:
    """Evict as little backfill as the coming starts need."""
    with ledger.read() as reading:
        if not (coming := _coming(reading, settings)):
            return
        seen = Occupancy(reading, settings, coming)
        skipped = gaps.read(reading.connection, settings, reading.now)
        nodes = sorted(seen.nodes) if seen.yielding else []
        planned = [
            _plan_eviction(reading, settings, skipped, seen, node) for node in pacing.paced(nodes)
        ]
    for eviction in filter(None, planned):
        _evict(ledger, settings, eviction)


def deferred(tx: ReadTransaction, settings: Settings, skipped: Gaps) -> Iterator[Claim]:
    """The claims that would go for a start, had that not fallen due in a gap."""
    if not record.still_open(tx):
        return
    seen = Occupancy(tx, settings)
    for node in sorted(seen.nodes) if seen.yielding else ():
        if _deferred_starts(seen, node, skipped):
            lack = _shortfall(tx, seen, node, ())
            yield from _victims(tx, settings, skipped, seen, lack)[0]


def _coming(tx: ReadTransaction, settings: Settings) -> list[Reservation]:
    """Return the reservations that bear on what has to be evicted now."""
    return record.bearing_on(tx, tx.now, tx.now + occupancy.longest_notice(settings))


def _plan_eviction(
    tx: ReadTransaction, settings: Settings, skipped: Gaps, seen: Occupancy, node: str
) -> _Clearance | None:
    """Choose what is to go from the node, if anything."""
    until, waiting = tx.now + seen.notice(node), _deferred_starts(seen, node, skipped)
    due = [
        each
        for each in seen.open.values()
        if node in each.places and each.start < until and each not in waiting
    ]
    if not due or pausing.paused(tx.connection):
        return None
    last = max(due, key=lambda each: each.start)
    why = (
        f"Evicted for a reservation of the project {last.project}, from {format_time(last.start)}."
    )
    shortfall = _shortfall(tx, seen, node, waiting)
    chosen, shielded = _victims(tx, settings, skipped, seen, shortfall)
    moving = [uuid for uuid in shielded if _is_left_moving(tx, uuid)]
    frees = {claim.uuid: seen.yielding[claim.uuid] for claim in chosen}
    return _Clearance(node, why, shortfall, chosen, frees, moving) if chosen or moving else None


def _is_left_moving(tx: ReadTransaction, uuid: str) -> bool:
    """Say whether a claim has a move that no job will end, which would shield it for ever."""
    moving = move_rows.under_way(tx.connection, uuid)
    return bool(moving) and not engine.active(tx.connection, consumer_uuid=uuid)


def _evict(ledger: Ledger, settings: Settings, eviction: _Clearance) -> None:
    """Carry out an eviction for as long as it is still right. The next round plans the rest."""
    lack = eviction.shortfall
    for claims in pacing.batches(eviction.victims):
        with pacing.short_write(ledger) as tx:
            seen = _if_still_lacking(tx, settings, eviction.node, lack)
            if not (seen and _are_still_victims(tx, settings, seen, eviction, claims)):
                return
            apply(tx, settings, Plan(evictions=[Eviction(c, eviction.why) for c in claims]), WHO)
            for claim in claims:
                lack = lack - eviction.frees[claim.uuid]
    for uuids in pacing.batches(eviction.moving):
        with pacing.short_write(ledger) as tx:
            if not (seen := _if_still_lacking(tx, settings, eviction.node, lack)):
                return
            for uuid in uuids:
                if uuid in seen.yielding and _is_left_moving(tx, uuid):
                    moves.fail(tx, consumer_uuid=uuid, who=WHO, why=eviction.why)


def _if_still_lacking(
    tx: ReadTransaction, settings: Settings, node: str, lack: Counter[Key]
) -> Occupancy | None:
    """Return the occupancy if evictions are allowed and the node lacks at least this much."""
    seen = Occupancy(tx, settings, _coming(tx, settings))
    if node not in seen.nodes or pausing.paused(tx.connection):
        return None
    waiting = _deferred_starts(seen, node, gaps.read(tx.connection, settings, tx.now))
    return seen if lack <= _shortfall(tx, seen, node, waiting) else None


def _are_still_victims(
    tx: ReadTransaction,
    settings: Settings,
    seen: Occupancy,
    eviction: _Clearance,
    claims: Sequence[Claim],
) -> bool:
    """Say whether the claims are unchanged, may still be evicted, and would free as much."""
    skipped, uuids = gaps.read(tx.connection, settings, tx.now), [each.uuid for each in claims]
    able = preemption.candidates(tx, settings, skipped, below=math.inf, among=uuids)
    found = [each.claim for each in able.values()]
    return all(
        claim in found and seen.yielding.get(claim.uuid) == eviction.frees[claim.uuid]
        for claim in claims
    )


def _deferred_starts(seen: Occupancy, node: str, skipped: Gaps) -> list[Reservation]:
    """The reservations on the node whose evictions fell due in a gap."""
    return [
        each
        for each in seen.open.values()
        if skipped and node in each.places
        # Parsing a request is slow, so first see whether either moment is in a gap.
        if each.start in skipped or each.start - seen.notice(node) in skipped
        # One that is booked for now gives no notice.
        if each.start - (0 if each.asked.start == NOW else seen.notice(node)) in skipped
    ]


def _shortfall(
    tx: ReadTransaction, seen: Occupancy, node: str, ignored: Sequence[Reservation]
) -> Counter[Key]:
    """What the node lacks for the coming starts. The `ignored` need only what they have drawn."""
    known = tx.snapshot.providers
    # No claim could take the capacity that is cleared on a disabled node.
    if DISABLED in known[node].traits:
        return Counter()
    until, waiting = tx.now + seen.notice(node), {each.key for each in ignored}
    holds = [
        seen.hold(replace(each, promised={}) if each.key in waiting else each)
        for each in seen.open.values()
        if each.start < until
    ]
    capacity = seen.capacity_without_evicting()
    return Counter(
        {
            key: lack
            for key, needed in peak(holds, tx.now, until).items()
            if key in seen.free and known[key[0]].root_uuid == node
            if (lack := needed - capacity[key] - seen.leaving[key]) > 0
        }
    )


def _victims(
    tx: ReadTransaction, settings: Settings, skipped: Gaps, seen: Occupancy, shortfall: Counter[Key]
) -> tuple[list[Claim], list[str]]:
    """The claims to evict and, if they are too few, the UUIDs of those that cannot go yet."""
    useful = {uuid for uuid, held in seen.yielding.items() if held.keys() & shortfall.keys()}
    if not useful:
        return [], []
    able = preemption.candidates(tx, settings, skipped, below=math.inf)
    found = (able[uuid].cost for uuid in useful & able.keys())
    by_worth = [replace(each, holds=usage.by_space(tx.snapshot, each.holds)) for each in found]
    by_worth.sort(key=lambda victim: victim.worth)
    freed = sum((seen.yielding[victim.uuid] for victim in by_worth), Counter[Key]())
    within_reach = shortfall & freed
    chosen = victims.cheapest(within_reach, by_worth, []) if within_reach else []
    shielded = [] if shortfall <= freed else sorted(useful - able.keys())
    return [able[victim.uuid].claim for victim in chosen], shielded
