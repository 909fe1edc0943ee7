"""Why a workload cannot leave its node, wherever it might go. Moves and drains both ask here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from placement.model import places, usage
from placement.model.claim import State
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning import compatibility, ha, projects, rules
from placement.planning.demand import Demand, Mode
from placement.scheduler.model import Provider
from placement.scheduler.names import DISABLED_BECAUSE, MEMORY_MB


@dataclass(frozen=True)
class Blocker:
    why: str
    until: str | None = None
    """Completes "Try again once ...", if waiting helps."""
    by_failback: bool = False
    """HA would bring it back, unless the node is in maintenance."""

    def text(self, verb: str = "Try") -> str:
        return f"{self.why} {verb} again once {self.until}." if self.until else self.why


def blockers(state: ClusterState, workload: Workload, node: Provider) -> list[Blocker]:
    """All that keeps it from leaving this node now, the most pressing first."""
    return [
        *_busy(workload, node),
        *_of_guest(workload, node),
        *of_config(state, workload),
        *_empty(state, workload),
    ]


def _busy(workload: Workload, node: Provider) -> Iterator[Blocker]:
    claim, guest = workload.claim, workload.guest
    if workload.moving or (guest and guest.facts.migrating_to == places.node_name(node)):
        yield Blocker("It is on its way to this node.", "it has arrived")
    if claim and claim.state in (State.QUEUED, State.CREATING, State.DESTROYING):
        yield Blocker(f"Its claim is {claim.state}.", "that is over")


def _of_guest(workload: Workload, node: Provider) -> Iterator[Blocker]:
    claim, guest, name = workload.claim, workload.guest, places.node_name(node)
    if guest is None:
        return
    if guest.node != name or (claim and claim.node != name):
        yield Blocker("It is not yet on the node that it is charged to.", "it has settled")
    if node.labels.get(DISABLED_BECAUSE) == places.OFFLINE:
        yield Blocker(f"{name} is offline, and Proxmox migrates only from a node that is up.")
    if target := guest.facts.migrating_to:
        yield Blocker(f"Proxmox is already migrating it to {target}.", "it has arrived")
    if lock := guest.facts.lock:
        yield Blocker(f"It is locked ({lock}).", "the lock is gone")
    held, needed = (usage.by_class(each.allocations) for each in (workload, workload.in_full()))
    if needed.get(MEMORY_MB, 0) > held.get(MEMORY_MB, 0):  # A move holds what the consumer does.
        yield Blocker(
            f"Its linked consumer {workload.uuid} holds less memory than the guest takes.",
            f"that holds {needed[MEMORY_MB]:,} MEMORY_MB, or is unlinked",
        )


def of_config(state: ClusterState, workload: Workload) -> Iterator[Blocker]:
    """Find what keeps a guest on its node for as long as its config and its HA rules stay."""
    if name := rules.pinned_by(state, Demand(workload, Mode.MOVE)):
        yield Blocker(f"The rule {name} pins it to its node.")
    if (guest := workload.guest) is None:
        return
    if guest.charge is None or guest.facts.cpu_models is None:
        yield Blocker("Sync has not read its config yet.", "it has")
    if ties := guest.facts.blockers:
        yield Blocker(f"{workload.subject} cannot migrate: {'; '.join(ties)}.")
    if rule := ha.rule_that_returns(state, guest):
        yield Blocker(
            f"HA would bring it back, since the rule {rule} prefers {guest.node}. Have HA move it "
            f"with `{ha.maintenance_command(guest.node)}`, or turn its failback off.",
            by_failback=True,
        )


def misfit(state: ClusterState, workload: Workload, target: Provider) -> str | None:
    """Say why a move that was planned earlier would no longer work."""
    if blocker := next(of_config(state, workload), None):
        return blocker.why
    demand = Demand(workload, Mode.MOVE)
    for constraint in (*compatibility.CONSTRAINTS, rules.required, projects.nodes):
        for each in constraint(state, demand):
            if (target.uuid in each.uuids) != each.keep:
                return f"Its target {places.node_name(target)} is now {each.reason}."
    return None


def misfit_of_held(state: ClusterState, workload: Workload, target: Provider) -> str | None:
    """As `misfit`, for a target that is held: somebody may have put a member of its rules there."""
    settled = {
        rule: {uuid: each for uuid, each in members.items() if not each.target}
        for rule, members in state.members.items()
        if not rule.together and rule.kind != "ha_rule"
    }
    apart = replace(state, members=settled, policies={})
    for each in rules.affinity(apart, Demand(workload, Mode.MOVE)):
        if (target.uuid in each.uuids) != each.keep:
            return f"Its target {places.node_name(target)} is now {each.reason}."
    return misfit(state, workload, target)


def _empty(state: ClusterState, workload: Workload) -> Iterator[Blocker]:
    if not workload.local(state.snapshot):
        yield Blocker(f"{workload.subject} holds nothing on its node, so there is nothing to move.")
