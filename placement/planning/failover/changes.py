"""What a place would change in its cluster, for admission control to judge."""

from collections.abc import Iterator
from dataclasses import replace

from placement.model import places, usage
from placement.model.move import Move
from placement.model.state import ClusterState
from placement.model.usage import Relocation
from placement.model.workload import Workload
from placement.planning.demand import Demand, Mode
from placement.planning.failover.admission import Change
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import DISABLED, DISK_GB


def of_consumer(taken: Allocations) -> Iterator[Change]:
    """Suppose a new consumer of the Placement API."""
    yield Change([Workload("").holding(taken)], taken)


def of_claim(
    state: ClusterState, demand: Demand, node: Provider, taken: Allocations
) -> Iterator[Change]:
    """Suppose a claim that arrives, or stays and changes."""
    workload = demand.workload
    held = usage.covering(taken, workload.guest.charge if workload.guest else None)
    more = usage.beyond(held, workload.allocations)
    # One that gives up its last local disk may now restart elsewhere, and so needs capacity.
    if demand.mode is Mode.RESIZE and not more and disks(held) == disks(workload.allocations):
        return
    if any(n > state.snapshot.free_on(uuid, name) for uuid, name, n in usage.entries(more)):
        return  # The ledger's check refuses it, with the better reason.
    growth = usage.net([held], [workload.allocations])
    if demand.request and demand.request.reservation:  # What it draws was spoken for already.
        promised = state.censuses[node.labels[places.CLUSTER]].promised
        growth = usage.beyond(more, promised)
    # An adopted guest leaves a consumer of its own behind.
    gone = [workload.consumer.uuid] if workload.consumer else []
    yield Change([workload.holding(held)], growth, gone)


def disks(held: Allocations) -> set[str]:
    """Find the providers on which it holds disk space."""
    return {uuid for uuid, name, amount in usage.entries(held) if name == DISK_GB and amount}


def of_move(
    state: ClusterState,
    workload: Workload,
    source: Provider,
    target: Provider,
    relocation: Relocation,
) -> Iterator[Change]:
    """Suppose a move while it is under way, and once it has ended. A repair is not judged."""
    if DISABLED in source.traits or any(source.free(n) < 0 for n in source.used if n != DISK_GB):
        return
    arrived = workload.moved(state.snapshot, target, relocation)
    moving = under_way(workload, source, target, relocation)
    yield Change([arrived], usage.net([arrived.allocations], [workload.allocations]))
    yield Change([moving], arrived.local(state.snapshot))


def under_way(
    workload: Workload, source: Provider, target: Provider, relocation: Relocation
) -> Workload:
    """Suppose that its move has begun."""
    move = Move(
        consumer_uuid=workload.uuid,
        migration_uuid="",
        source_uuid=source.uuid,
        target_uuid=target.uuid,
        source=places.node_name(source),
        target=places.node_name(target),
        relocation=relocation,
        begun_at=0,
        deadline=None,
    )
    return replace(workload.holding(usage.relocate(workload.allocations, relocation)), move=move)
