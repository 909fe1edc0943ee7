"""The best place for one workload, or why there is none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from placement.errors import Conflict
from placement.ledger import capacity
from placement.ledger.capacity import DoesNotFit
from placement.ledger.values import Consumer, Write
from placement.model import places, usage
from placement.model.claim import Part, make_part
from placement.model.state import ClusterState
from placement.model.usage import Relocation
from placement.planning.demand import Demand, Mode
from placement.planning.failover import changes
from placement.planning.failover.admission import Admission, Change, FailoverAtRisk, Risk
from placement.planning.query import origin_of, preference_for, query_for
from placement.scheduler.explain import Explanation, could_ever_fit, explain
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.query import Preference, Query, Restriction, Slot
from placement.scheduler.search import Candidates, roots_that_fit, search
from placement.scheduler.snapshot import Snapshot


class NoCapacity(Conflict):
    code = "placement.not_enough_resources"

    def __init__(
        self, lead: str, explanation: Explanation, *, can_ever_fit: bool, where: str = "every node"
    ) -> None:
        self.can_ever_fit = can_ever_fit
        never = "" if can_ever_fit else f" It would not fit even if {where} were empty."
        super().__init__(
            f"{lead} {explanation.summary}.{never}",
            explanation=explanation.as_dict(),
            can_ever_fit=can_ever_fit,
        )


@dataclass(frozen=True)
class Unplaced:
    """A search that found nothing. It is explained only when asked, since that costs more."""

    state: ClusterState
    demand: Demand
    query: Query
    preference: Preference
    note: str = ""
    """To end its refusal with."""
    risk: Risk | None = None
    """Why the best place was refused, if there were places and each would endanger a failover."""
    advice: Callable[[], str] = str
    """Gives a sentence on what would work instead. It may search, so it is called late."""

    @property
    def snapshot(self) -> Snapshot:
        """As the search saw it."""
        if self.demand.mode is Mode.MOVE:
            return usage.without(self.state.snapshot, self.demand.workload.replicas, excess=False)
        return usage.without(self.state.snapshot, _kept(self.demand))

    def stale_cause(self) -> str | None:
        """Why a cluster that might have taken it is closed, if there is one."""
        snapshot, query = self.state.snapshot, self.query
        arriving = self.demand.mode in (Mode.ARRIVE, Mode.MOVE)
        for name, cause in self.state.closed.items() if arriving else ():
            # What is not known about a stale cluster is how full it is, so its size alone counts.
            there = Restriction("cluster", "elsewhere", places.of_cluster(snapshot, name))
            never_seen = not there.uuids and name in self.state.settings.cluster
            if never_seen and not could_ever_fit(snapshot, query):
                return cause
            if could_ever_fit(snapshot, replace(query, restrictions=(*query.restrictions, there))):
                return cause
        return None

    def refusal(self, lead: str | None = None) -> Conflict:
        """The refusal, with its explanation."""
        snapshot = self.snapshot
        if risk := self.risk:
            # If only one node could ever hold it, that node's loss will never be survived.
            hosts = snapshot.index.uuid_objects[roots_that_fit(snapshot.emptied(), self.query)]
            names = {places.node_name(snapshot.providers[uuid]) for uuid in hosts}
            is_possible = self.demand.mode is not Mode.ARRIVE or not names <= set(risk.nodes)
            lead = "It fits, but only in capacity that a failover needs."
            return FailoverAtRisk(risk, lead, can_ever_fit=is_possible)
        explanation, ever = explain(snapshot, self.query), could_ever_fit(snapshot, self.query)
        where = "its node" if self.demand.mode is Mode.RESIZE else "every node"
        refusal = NoCapacity(lead or self._lead(), explanation, can_ever_fit=ever, where=where)
        if any(only.rule == "project" for group in self.query.groups for _, only in group.only):
            refusal.detail += f" Only quotas.{self.demand.workload.limited_as}.storages were tried."
        refusal.detail = " ".join(filter(None, (refusal.detail, self.note, self.advice())))
        return refusal

    def _lead(self) -> str:
        workload, mode = self.demand.workload, self.demand.mode
        claim, guest = workload.claim, workload.guest
        if mode is Mode.MOVE and (source := self.state.node_of(workload)):
            return f"No node can take {workload.subject} from {places.node_name(source)}."
        if mode is not Mode.ARRIVE and claim and claim.node:
            return f"The claim {claim.name} stays on {claim.node}, where this does not fit."
        if guest:
            return f"The guest {guest.label} is on {guest.node}, where this does not fit."
        return "No node can take this claim."


@dataclass(frozen=True)
class Placed:
    state: ClusterState
    demand: Demand
    preference: Preference
    found: Candidates
    index: int = 0

    @property
    def query(self) -> Query:
        return self.found.query

    @property
    def node(self) -> Provider:
        return self.state.snapshot.providers[self.found.root_uuid(self.index)]

    @property
    def taken(self) -> Allocations:
        """What it takes there, beyond the replicas that it has already."""
        return usage.beyond(self.found.allocations(self.index), self.demand.workload.replicas)

    @property
    def parts(self) -> dict[str, Part]:
        """For a claim."""
        return {
            slot.group.suffix or next(iter(slot.resources)): make_part(
                self.state.snapshot, uuid, slot.resources
            )
            for slot, uuid in self._served()
        }

    def relocation(self, source: Provider) -> Relocation:
        """Which provider takes over from which, in a move."""
        relocation: dict[str, dict[str, str]] = {}
        for slot, new in self._served():
            old = origin_of(slot.group) or source.uuid
            relocation.setdefault(old, {}).update(dict.fromkeys(slot.resources, new))
        return relocation

    def options(self) -> Iterator["Placed"]:
        """Every place that was found, best first."""
        return (replace(self, index=index) for index in range(len(self.found)))

    def withdrawn(self) -> Unplaced:
        """This search as a failure, for a place that the ledger's check then refuses."""
        return Unplaced(self.state, self.demand, self.query, self.preference)

    def _served(self) -> Iterator[tuple[Slot, str]]:
        return zip(self.query.slots, self.found.providers(self.index), strict=True)


def place(state: ClusterState, demand: Demand, limit: int | None = 1) -> Placed | Unplaced:
    """Find the best `limit` places that meet every constraint, and keep the spare capacity."""
    query, preference = query_for(state, demand), preference_for(state, demand)
    own = demand.workload.replicas if demand.mode is Mode.MOVE else _kept(demand)
    snapshot = usage.without(state.snapshot, own, excess=False)

    def find(most: int | None) -> Candidates:
        found = search(snapshot, query, preference, most)
        if not len(found) and demand.mode in (Mode.STAY, Mode.RESIZE):
            # Capacity is left to the ledger's check, which lets a claim shrink on an overfull node.
            found = search(snapshot.emptied(), query, preference, most)
        return found

    def changes_by(found: Candidates, index: int) -> Iterator[Change]:
        option, workload = Placed(state, demand, preference, found, index), demand.workload
        if demand.mode is Mode.MOVE and (source := state.node_of(workload)):
            return changes.of_move(state, workload, source, option.node, option.relocation(source))
        return changes.of_claim(state, demand, option.node, found.allocations(index))

    admission = Admission(state)
    found = admission.sift(find, changes_by, limit) if state.censuses else find(limit)
    if len(found):
        return Placed(state, demand, preference, found)
    return Unplaced(state, demand, query, preference, risk=admission.first_risk)


def _kept(demand: Demand) -> Allocations:
    """What a workload that stays may use again."""
    return {} if demand.mode is Mode.ARRIVE else demand.workload.allocations


def fits(state: ClusterState, writes: Sequence[Write], before: Consumer | None) -> bool:
    """Whether the ledger's check would pass these writes. `before` is the consumer that exists."""
    try:
        capacity.check(
            state.snapshot, writes, capacity.growth_of(writes, [before] if before else [])
        )
    except DoesNotFit:
        return False
    return True
