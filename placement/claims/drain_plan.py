"""Holding a target for all of a node's guests together.

The largest choose first, each by its strategy. If that strands any, the plan is repaired within a
fixed number of steps, because all of this keeps other writers waiting.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from placement.claims import groups, moves, parties, residents
from placement.claims.move_targets import MoveRequest, plan_journey
from placement.claims.parties import TOGETHER, Destination, Party, Tie, Traveller
from placement.claims.residents import Resident
from placement.claims.selection import NoRoom
from placement.config.settings import Settings
from placement.errors import Refusal, listing
from placement.ledger.books import Reading, Transaction
from placement.model import places, usage
from placement.planning.packing import Item, Packing
from placement.scheduler.model import Provider
from placement.scheduler.snapshot import Snapshot

REPAIR_STEPS = 60_000
REPAIR_OPTIONS = 100
"""For each party. With more ways than that to go, it is not the one that needs repair."""

Stuck = list[tuple[Resident, str]]


def hold_targets(tx: Transaction, settings: Settings, node: Provider, who: str) -> Stuck:
    """Begin a move for each that should leave and has none. Returns the others, and why."""
    waiting = [
        each
        for each in residents.of(tx, node)
        if not residents.is_leaving(each, node) and not residents.excuse(each, node)
    ]
    stuck: Stuck = []
    ready = []
    for members in parties.inseparable(waiting):
        party, hindered = _party(tx, settings, node, members)
        ready += [party] if party else []
        stuck += hindered
    ready.sort(key=lambda party: party.size, reverse=True)
    plan = _largest_first(tx.snapshot, ready)
    if len(plan) < len(ready):
        plan = _repaired(tx.snapshot, ready, plan)
    for party in filter(plan.__contains__, ready):
        for each, relocation in zip(party.travellers, plan[party].relocations, strict=True):
            target = tx.snapshot.providers[plan[party].node]
            moves.hold_target(tx, settings, each.mover, target, relocation, who)
    for party in (each for each in ready if each not in plan):
        stuck += _left_over(tx, settings, party)
    return stuck


def _party(
    tx: Reading, settings: Settings, node: Provider, members: Sequence[Resident]
) -> tuple[Party | None, Stuck]:
    travellers, hindered = [], {}
    for each in members:
        try:
            if why := residents.hindrance(each, node):
                hindered[each.uuid] = why
            else:
                travellers.append(_traveller(tx, settings, each, members))
        except Refusal as refusal:
            hindered[each.uuid] = refusal.detail
    if not hindered:
        return Party(travellers), []
    names = listing(each.label for each in members if each.uuid in hindered)
    tied = f"It must stay with {names}, which cannot move ({_bonds(members)})."
    return None, [(each, hindered.get(each.uuid, tied)) for each in members]


def _traveller(
    tx: Reading, settings: Settings, resident: Resident, party: Sequence[Resident]
) -> Traveller:
    mover = moves.mover_of(tx, resident.uuid)
    along = [each.guest.vmid for each in party if each.guest]
    journey = plan_journey(tx, settings, mover, MoveRequest(), along)
    if (claim := mover.claim) and claim.asked.group and claim.asked.group.policy == TOGETHER:
        query = groups.following(tx, claim, [each.uuid for each in party], journey.query)
        journey = replace(journey, query=query)
    return Traveller(resident, mover, journey)


def _largest_first(snapshot: Snapshot, ready: Sequence[Party]) -> dict[Party, Destination]:
    plan = {}
    planned: dict[Tie, Counter[str]] = defaultdict(Counter)
    for party in ready:
        if best := next(party.destinations(snapshot, planned, 1), None):
            plan[party], snapshot = best, parties.charged(snapshot, best.taken)
            for tie in party.ties:
                planned[tie][best.node] += 1
    return plan


def _repaired(
    snapshot: Snapshot, ready: Sequence[Party], plan: dict[Party, Destination]
) -> dict[Party, Destination]:
    def item(party: Party) -> Item:
        ways = list(islice(party.destinations(snapshot, {}, REPAIR_OPTIONS), REPAIR_OPTIONS))
        return Item(ways, party.apart)

    stranded = {party: item(party) for party in ready if party not in plan}
    hopeful = [each for each in stranded.values() if each.options]
    if not hopeful:
        return plan
    items = stranded | {party: item(party) for party in plan}
    options = [*plan.values(), *(option for each in items.values() for option in each.options)]
    stocks = {stock for option in options for stock in option.needs}
    packing = Packing({(uuid, name): snapshot.room(uuid, name) for uuid, name in stocks})
    for party, destination in plan.items():
        packing.place(items[party], destination)
    steps = REPAIR_STEPS
    for done, each in enumerate(hopeful):
        share = steps // (len(hopeful) - done)
        steps -= share - packing.squeeze_in(each, share)
    chosen = {party: packing.chosen.get(each) for party, each in items.items()}
    return {party: way for party, way in chosen.items() if isinstance(way, Destination)}


def _left_over(tx: Reading, settings: Settings, party: Party) -> Stuck:
    """The reasons, with the others' targets held."""
    members = [each.resident for each in party.travellers]
    if len(members) > 1:
        names = listing(each.label for each in members)
        why = f"No node can take {names}, which must stay together ({_bonds(members)})."
        return [(each, why) for each in members]
    alone = _traveller(tx, settings, members[0], members)
    lifted = usage.without(tx.snapshot, alone.journey.replicas, excess=False)
    lead = f"No node can take it from {places.node_name(alone.mover.source)}."
    return [(members[0], NoRoom(lead, lifted, alone.journey.query).detail)]


def _bonds(members: Sequence[Resident]) -> str:
    ties = (tie for each in members for tie in parties.ties_of(each))
    return listing({tie.name for tie in ties if tie.policy == TOGETHER})
