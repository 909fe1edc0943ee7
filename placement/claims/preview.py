"""Where a new claim would go, with a verdict on every node. It only reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from placement.claims import selection
from placement.claims.quotas import TooManyGuests
from placement.config.settings import Settings
from placement.ledger.transactions import ReadTransaction
from placement.model import places
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning.demand import Demand, Mode
from placement.planning.place import Placed, place
from placement.scheduler.explain import Explanation, could_ever_fit, explain, reasons, removals
from placement.scheduler.names import DISK_GB
from placement.scheduler.query import Query, Restriction, Shuffle
from placement.scheduler.search import Candidates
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


def of(reading: ReadTransaction, settings: Settings, request: ClaimRequest) -> Preview:
    """Judge every node for this request. Quotas, VMIDs and addresses are left aside."""
    state = load_state(reading, settings, request=request)
    in_order, limits = replace(request, randomize=Shuffle()), tuple(_at_their_cap(reading, state))
    found = place(state, Demand(Workload(""), Mode.ARRIVE, in_order, limits), limit=None)
    fitting = _best_of_each(found.found) if isinstance(found, Placed) else {}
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


def _best_of_each(found: Candidates) -> dict[str, Verdict]:
    best: dict[str, Verdict] = {}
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
