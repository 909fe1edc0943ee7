"""Finding a target for all of a node's workloads together.

The largest choose first, each by its strategy. If that strands any, the plan is repaired within a
fixed number of steps.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from placement.errors import Refusal, listing
from placement.model import places
from placement.model.move import MoveRequest
from placement.model.state import ClusterState
from placement.model.workload import APART, TOGETHER, Workload
from placement.planning import constraints
from placement.planning.affinity_units import AffinityUnit, Destination
from placement.planning.blockers import blockers
from placement.planning.packing import Item, Packing
from placement.planning.place import Unplaced, place
from placement.planning.plan import Plan, Stuck, after
from placement.planning.query import preference_for, query_for
from placement.planning.rule_units import must_stay_together
from placement.scheduler.model import Provider

REPAIR_STEPS = 60_000
REPAIR_OPTIONS = 100
"""For each unit. With more ways than that to go, it is not the one that needs repair."""

Chosen = dict[AffinityUnit, Destination]


def evacuate(
    state: ClusterState,
    node: Provider,
    request: MoveRequest | None = None,
    *,
    avoided: frozenset[str] = frozenset(),
    forced: bool = False,
) -> Plan:
    """Plan a move for each of the state's workloads that should leave the node and has none.

    A plan that is `forced` passes over blockers, so it is only for a "what if".
    """
    state = replace(state, censuses={})  # Emptying a node is what spare capacity is for.
    leaving = [
        each
        for each in state.workloads.values()
        if not each.is_leaving(node) and not skip_reason(state, each, node)
    ]
    stuck: list[Stuck] = []
    ready = []
    for members in must_stay_together(state.settings, leaving):
        unit = AffinityUnit(members, node, request or MoveRequest(), avoided)
        if blocked := _blocked(state, unit, forced=forced):
            stuck += blocked
        else:
            ready.append(unit)
    ready.sort(key=lambda unit: unit.size(state.snapshot), reverse=True)
    chosen, end = _in_order(state, ready)
    if len(chosen) < len(ready) and (repaired := _repaired(state, ready, chosen)):
        more, end = _in_order(repaired[1], [unit for unit in ready if unit not in repaired[0]])
        chosen = repaired[0] | more
    stuck += [each for unit in ready if unit not in chosen for each in _left_over(end, unit)]
    moves = [move for unit in ready if unit in chosen for move in chosen[unit].moves]
    return Plan(basis=state, moves=moves, unplaced=stuck)


def skip_reason(state: ClusterState, workload: Workload, node: Provider) -> str | None:
    """Why it need not leave."""
    guest = workload.guest
    if guest is None:
        return None
    if guest.missing_since is not None:
        return "It is gone from Proxmox."
    if guest.template:
        return "It is a template: it runs nothing, and may be this node's own copy."
    at_rest = guest.node == places.node_name(node) and guest.facts.running is False
    if at_rest and guest.charge is not None and not state.holds_on(workload, node):
        return "It is stopped, and holds nothing on this node."
    return None


def stuck_reason(
    state: ClusterState, workload: Workload, node: Provider, verb: str = "Try"
) -> str | None:
    """Why a plan cannot move it: a blocker, or that only its owner may."""
    if found := blockers(state, workload, node):
        return found[0].text(verb)
    if workload.guest:
        return None
    if claim := workload.claim:
        # Where sync does not look, no claim ever has a guest.
        return claim.cluster and (
            "The claim has no guest yet, and its owner was told to build on this node. "
            f"{verb} again once it is built, or move or delete the claim."
        )
    if workload.consumer and workload.consumer.owner:
        return f"This capacity is held by {workload.consumer.owner}."
    return "This consumer was made through the Placement API, so only its owner can move it."


def _blocked(state: ClusterState, unit: AffinityUnit, *, forced: bool) -> list[Stuck]:
    """The whole unit with reasons, if any of it cannot leave."""
    reasons = {}
    for demand in unit.demands:
        each = demand.workload
        try:
            if not forced and (why := stuck_reason(state, each, unit.source)):
                reasons[each.uuid] = why
            elif each.claim:  # Its request may name a node or a trait that is gone.
                query_for(state, demand)
                preference_for(state, demand)
        except Refusal as refusal:
            reasons[each.uuid] = refusal.detail
    if not reasons:
        return []
    names = listing(each.label for each in unit.members if each.uuid in reasons)
    tied = f"It must stay with {names}, which cannot move ({_bonds(state, unit)})."
    return [Stuck(each, reasons.get(each.uuid, tied)) for each in unit.members]


def _in_order(state: ClusterState, units: Sequence[AffinityUnit]) -> tuple[Chosen, ClusterState]:
    """Give each unit its best destination, if it has one. Also returns the state after that."""
    chosen = {}
    for unit in units:
        if best := next(unit.destinations(state, 1), None):
            chosen[unit], state = best, after(state, best.moves)
    return chosen, state


def _repaired(
    state: ClusterState, units: Sequence[AffinityUnit], chosen: Chosen
) -> tuple[Chosen, ClusterState] | None:
    """As `_in_order`, with others displaced for stranded units. None if that gains nothing."""

    def item(unit: AffinityUnit) -> Item:
        ways = list(islice(unit.destinations(state, REPAIR_OPTIONS), REPAIR_OPTIONS))
        return Item(ways, unit.rules(state, APART))

    stranded = {unit: item(unit) for unit in units if unit not in chosen}
    hopeful = [each for each in stranded.values() if each.options]
    if not hopeful:
        return None
    items = stranded | {unit: item(unit) for unit in chosen}
    options = [*chosen.values(), *(option for each in items.values() for option in each.options)]
    keys = {key for option in options for key in option.needs}
    packing = Packing({(uuid, name): state.snapshot.free_on(uuid, name) for uuid, name in keys})
    for unit, destination in chosen.items():
        packing.place(items[unit], destination)
    steps = REPAIR_STEPS
    for done, each in enumerate(hopeful):
        share = steps // (len(hopeful) - done)
        steps -= share - packing.squeeze_in(each, share)
    # The packing knows only amounts and who keeps apart, so every constraint is judged again.
    repaired: Chosen = {}
    for unit in units:
        way, rest = packing.chosen.get(items[unit]), state.disregarding(unit.members)
        if isinstance(way, Destination) and all(
            constraints.allow(rest, d, way.node) for d in unit.demands
        ):
            repaired[unit], state = way, after(state, way.moves)
    return (repaired, state) if len(repaired) > len(chosen) else None


def _left_over(state: ClusterState, unit: AffinityUnit) -> list[Stuck]:
    """The reasons of a unit that found no place, given the others' moves."""
    first, *others = unit.members
    if not others and isinstance(found := place(state, unit.demands[0]), Unplaced):
        lead = f"No node can take it from {places.node_name(unit.source)}."
        return [Stuck(first, found.refusal(lead).detail)]
    names = listing(each.label for each in unit.members)
    why = f"No node can take {names}, which must stay together ({_bonds(state, unit)})."
    return [Stuck(each, why) for each in unit.members]


def _bonds(state: ClusterState, unit: AffinityUnit) -> str:
    return listing({str(rule) for rule in unit.rules(state, TOGETHER) if rule.shares_a_node})
