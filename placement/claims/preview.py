"""Where a new claim would go, with a verdict on every node. It only reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from placement.claims import selection
from placement.claims.quotas import TooManyGuests
from placement.config.settings import Settings
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.census import Census
from placement.model.claim import Claim
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.demand import Demand, Mode
from placement.planning.place import Placed, Unplaced, place
from placement.scheduler.explain import Explanation, could_ever_fit, explain, reasons, removals
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Query, Restriction, Shuffle
from placement.scheduler.snapshot import Snapshot
from placement.store.state import load_state


@dataclass(frozen=True)
class Verdict:
    node_uuid: str
    score: float | None = None
    storage: str | None = None
    reason: str | None = None
    """The first rule that it failed, if it does not fit."""


@dataclass(frozen=True)
class Preview:
    verdicts: Sequence[Verdict]
    """The nodes that fit, best first, and then the others, those that got furthest first."""
    explanation: Explanation
    strategy: str
    randomized: bool
    """Whether the config lets a real claim take another of the nodes that fit."""
    can_ever_fit: bool


def of(
    reading: ReadTransaction,
    settings: Settings,
    request: ClaimRequest,
    censuses: Mapping[str, Census],
) -> Preview:
    """Judge every node for this request. Quotas, VMIDs and addresses are left aside."""
    state = load_state(reading, settings, request=request)
    in_order, limits = replace(request, randomize=Shuffle()), tuple(_at_their_cap(reading, state))
    demand = Demand(
        Workload("", claim=Claim.supposed("", "", request)), Mode.ARRIVE, in_order, limits
    )
    if censuses:  # Nodes that lack only spare capacity are then explained as any others are.
        safe = _best_of_each(place(replace(state, censuses=censuses), demand, limit=None))
        risky = frozenset(_best_of_each(place(state, demand, limit=None)).keys() - safe)
        reason = "with only the capacity that a failover needs"
        demand = demand.limited(Restriction("failover", reason, risky, keep=False, passing=True))
    found = place(replace(state, censuses=censuses), demand, limit=None)
    fitting = _best_of_each(found)
    return Preview(
        [*fitting.values(), *_ruled_out(state.snapshot, found.query)],
        explain(state.snapshot, found.query),
        found.preference.strategy,
        (request.randomize or settings.scheduler.preference.randomize) != Shuffle(),
        bool(fitting) or could_ever_fit(state.snapshot, found.query),
    )


def _at_their_cap(reading: ReadTransaction, state: ClusterState) -> Iterator[Restriction]:
    for cluster in state.settings.clusters:
        try:
            selection.check_guest_cap(reading, state, cluster)
        except TooManyGuests:
            reason = f"in {cluster.name}, which has reached its max_guests"
            uuids = places.of_cluster(state.snapshot, cluster.name)
            yield Restriction("cluster", reason, uuids, keep=False, passing=True)


def _best_of_each(placed: Placed | Unplaced) -> dict[str, Verdict]:
    if isinstance(placed, Unplaced):
        return {}
    found, best = placed.found, dict[str, Verdict]()
    for index in range(len(found)):
        if (uuid := found.root_uuid(index)) not in best:
            disks = (p for p, held in found.allocations(index).items() if DISK_GB in held)
            labels = next((found.snapshot.providers[disk].labels for disk in disks), {})
            best[uuid] = Verdict(uuid, float(found.scores[index]), labels.get(places.STORAGE))
    return best


def _ruled_out(snapshot: Snapshot, query: Query) -> Iterator[Verdict]:
    for rule, removed in reversed(list(removals(snapshot, query))):
        uuids = snapshot.index.uuid_objects[removed]
        for uuid, reason in zip(uuids, reasons(snapshot, rule, removed), strict=True):
            yield Verdict(uuid, reason=reason)
