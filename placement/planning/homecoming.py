"""Bringing guests back to the node that they were drained from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from placement.model import places
from placement.model.move import MoveRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning import ha
from placement.planning.blockers import blockers
from placement.planning.emptying import Emptying
from placement.planning.evacuate import evacuate
from placement.planning.plan import Plan, PlannedMove, Stuck, after
from placement.planning.rule_units import must_stay_together
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED, DISK_GB, SET_ASIDE
from placement.scheduler.snapshot import Snapshot


def way_back(snapshot: Snapshot, move: PlannedMove) -> list[str]:
    """List the storages whose ids the move changes, as the `from:to` pairs that undo it."""

    def storage(uuid: str) -> str | None:
        return snapshot.providers[uuid].labels.get(places.STORAGE)

    disks = ((old, new[DISK_GB]) for old, new in move.relocation.items() if DISK_GB in new)
    pairs = ((storage(new), storage(old)) for old, new in disks)
    return [f"{new}:{old}" for new, old in pairs if new and old and new != old]


def bring_home(
    state: ClusterState, home: Provider, storages: Mapping[str, list[str]], bwlimit: int | None
) -> Emptying:
    """Plan the return of the state's workloads. `storages` has the `way_back` of each."""
    moves: list[PlannedMove] = []
    stuck: list[Stuck] = []
    passing: set[str] = set()
    away: dict[str, list[Workload]] = defaultdict(list)
    for each in state.workloads.values():
        guest, node = each.guest, state.node_of(each)
        if node is None or node.uuid == home.uuid:
            continue
        if guest and guest.facts.migrating_to == places.node_name(home):
            stuck.append(Stuck(each, "Proxmox is bringing it back."))
            passing.add(each.uuid)
        elif guest and guest.facts.ha_managed and not ha.is_available(home):
            stuck.append(Stuck(each, f"HA keeps it off {places.node_name(home)} for now."))
        else:
            away[node.uuid].append(each)
    # Its cordon keeps the capacity for these very guests.
    opened = replace(home, traits=home.traits - {DISABLED, SET_ASIDE})
    now = replace(state, snapshot=state.snapshot.updated([opened]))
    units = [
        (state.snapshot.providers[uuid], unit)
        for uuid, workloads in away.items()
        for unit in must_stay_together(state.settings, workloads)
    ]
    # In one order wherever they went, so that a plan and its run leave the same guests out.
    units.sort(key=lambda found: min(each.vmid or 0 for each in found[1]))
    for source, unit in units:
        pairs = ",".join(pair for each in unit for pair in storages[each.uuid])
        request = MoveRequest(target=home.uuid, storage=pairs or None, bwlimit=bwlimit)
        plan = evacuate(replace(now, workloads={w.uuid: w for w in unit}), source, request)
        if any(each.until for w in unit for each in blockers(now, w, source)[:1]):
            passing.update(each.uuid for each in unit)
        moves += plan.moves
        stuck += plan.unplaced
        now = after(now, plan.moves)
    return Emptying(Plan(basis=state, moves=moves, unplaced=stuck), (), passing)
