"""Emptying a node for a drain or a roll: who may stay, who is left to HA, and who must wait."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from placement.model import places
from placement.model.census import Census
from placement.model.claim import State
from placement.model.guest import HIBERNATED
from placement.model.move import MoveRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.blockers import blockers
from placement.planning.evacuate import evacuate, skip_reason
from placement.planning.failover.admission import spare_of
from placement.planning.failover.ha_replay import HaReplay, HaScheduler
from placement.planning.plan import Plan, PlannedMove, Stuck, after
from placement.planning.rule_units import must_stay_together
from placement.scheduler.model import Provider


@dataclass(frozen=True, kw_only=True)
class Terms:
    move: MoveRequest = field(default_factory=MoveRequest)
    stopped_stay: bool = False
    guestless_stay_until: float = -math.inf
    """What has no guest may stay, unless it was claimed after this. Its owner may be building."""
    avoided: frozenset[str] = frozenset()
    ha: tuple[Census, HaScheduler] | None = None
    """Given if the node is to go into HA maintenance."""


@dataclass(frozen=True)
class Emptying:
    plan: Plan
    left_to_ha: Collection[str]
    """The workloads whose moves only hold the capacity that HA will use."""
    passing: Collection[str]
    """Those of the plan's `unplaced` that waiting may free."""

    @property
    def stuck(self) -> list[Stuck]:
        """Those that waiting will not free."""
        return [each for each in self.plan.unplaced if each.workload.uuid not in self.passing]


def empty(state: ClusterState, node: Provider, terms: Terms) -> Emptying:
    """Plan a move for each of the state's workloads that must leave the node and has none."""
    here = [w for w in state.workloads.values() if not w.is_leaving(node)]
    ours: list[Workload] = []
    of_ha: list[list[Workload]] = []
    passing: set[str] = set()
    # One that could stay goes along with those that it must stay with.
    for unit in must_stay_together(
        state.settings, (w for w in here if not skip_reason(state, w, node))
    ):
        if all(why_stays(state, each, node, terms) for each in unit):
            continue
        found = [blockers(state, each, node) for each in unit]
        if any(each[0].until for each in found if each) or any(_is_new(w, terms) for w in unit):
            passing.update(each.uuid for each in unit)
        is_managed = all(each.guest and each.guest.facts.ha_managed for each in unit)
        only_failback = any(found) and all(b.by_failback for each in found for b in each)
        if terms.ha and is_managed and only_failback:
            of_ha.append(unit)
        else:
            ours += unit
    held, refused = _hold_for_ha(state, node, of_ha, terms)
    rest = replace(after(state, held), workloads={each.uuid: each for each in ours})
    own = evacuate(rest, node, terms.move, avoided=terms.avoided)
    plan = Plan(basis=state, moves=[*own.moves, *held], unplaced=[*own.unplaced, *refused])
    return Emptying(plan, {each.workload.uuid for each in held}, passing)


def why_stays(state: ClusterState, workload: Workload, node: Provider, terms: Terms) -> str | None:
    """Say why it need not leave."""
    guest = workload.guest
    if why := skip_reason(state, workload, node):
        return why
    if is_in_the_works(workload) or workload.moving:
        return None
    if guest is None:
        may_stay = terms.guestless_stay_until > -math.inf and not _is_new(workload, terms)
        return "It has no guest, so nothing of it runs." if may_stay else None
    facts = guest.facts
    is_at_rest = facts.running is False and facts.lock in (None, HIBERNATED)
    if is_at_rest and not facts.is_migrating and guest.node == places.node_name(node):
        if guest.tracking.downtime:
            return "It was shut down for the work on this node."
        if terms.stopped_stay:
            return "It is stopped, and stopped guests stay."
    return None


def is_in_the_works(workload: Workload) -> bool:
    """Say whether the service is building or destroying it."""
    return workload.claim is not None and workload.claim.state in (State.CREATING, State.DESTROYING)


def _is_new(workload: Workload, terms: Terms) -> bool:
    consumer = workload.consumer if workload.claim and not workload.guest else None
    return consumer is not None and consumer.updated_at > terms.guestless_stay_until


def _hold_for_ha(
    state: ClusterState, node: Provider, units: Sequence[Sequence[Workload]], terms: Terms
) -> tuple[list[PlannedMove], list[Stuck]]:
    """Hold capacity where HA itself will send these. It does not look at free memory."""
    moves: list[PlannedMove] = []
    stuck: list[Stuck] = []
    if not (units and terms.ha):
        return moves, stuck
    replay = HaReplay(spare_of(state, terms.ha[0]), terms.ha[1])
    targets = replay.targets(node.uuid, (each for unit in units for each in unit))
    state = state.without_node(node.uuid, places.IN_MAINTENANCE)
    for unit in units:
        if (target := targets.get(unit[0].uuid)) is None:
            stuck += [Stuck(each, "Its HA rules leave HA no other node for it.") for each in unit]
            continue
        alone = replace(state, workloads={each.uuid: each for each in unit})
        plan = evacuate(alone, node, MoveRequest(target=target))
        lead = f"HA would send it to {places.node_name(state.snapshot.providers[target])}."
        stuck += [Stuck(each.workload, f"{lead} {each.why}") for each in plan.unplaced]
        moves += plan.moves
        state = after(state, plan.moves)
    return moves, stuck
