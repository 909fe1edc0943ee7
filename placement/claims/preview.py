"""Where a new claim would go, with a verdict on every node. It only reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from placement.claims import choosing, clusters, demand, places
from placement.claims.quotas import TooManyGuests
from placement.claims.record import Claim, State
from placement.claims.request import ClaimRequest
from placement.config.settings import Settings
from placement.ledger.books import Reading
from placement.scheduler import filters
from placement.scheduler.explain import Explanation, could_ever_fit, explain
from placement.scheduler.names import DISABLED_BECAUSE, DISK_GB
from placement.scheduler.query import Query, Restriction, Shuffle
from placement.scheduler.search import Candidates, search
from placement.scheduler.snapshot import Snapshot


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


def place(reading: Reading, settings: Settings, request: ClaimRequest) -> Preview:
    """Quotas, VMIDs and addresses are left aside."""
    snapshot = reading.snapshot
    nobodys = Claim(
        uuid="", project="", name="", user="", request={}, state=State.HELD, marker="", created_at=0
    )
    sized = demand.sized(reading, request)
    query, preference = demand.constrained(reading, settings, nobodys, request, sized)
    query = choosing.restricted(demand.open_nodes_only(query), *_closed(reading, settings))
    fitting = _best_of_each(search(snapshot, query, replace(preference, randomize=Shuffle())))
    others = [each for each in _ruled_out(snapshot, query) if each.node_uuid not in fitting]
    return Preview(
        [*fitting.values(), *reversed(others)],
        explain(snapshot, query),
        preference.strategy,
        preference.randomize != Shuffle(),
        bool(fitting) or could_ever_fit(snapshot, query),
    )


def _closed(reading: Reading, settings: Settings) -> Iterator[Restriction]:
    snapshot = reading.snapshot
    for name in clusters.closed_to_claims(reading.connection, snapshot, settings, reading.now):
        yield clusters.unseen(snapshot, name)
    for cluster in settings.clusters:
        try:
            choosing.check_guest_cap(reading, cluster)
        except TooManyGuests:
            reason = f"in {cluster.name}, which has reached its max_guests"
            uuids = places.of_cluster(snapshot, cluster.name)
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
    """Every node, in the order of the rules. Those that pass each rule alone come last."""
    layout = snapshot.layout
    options = [np.ones(len(layout.link_root), np.bool_) for _ in query.slots]
    alive = layout.nodes.copy()
    for rule in filters.rules(snapshot, query, options):
        before = alive.copy()
        for slot in rule.slots:
            options[slot] &= rule.passes
            alive &= layout.roots_with(options[slot])
        for node in map(snapshot.at, (before & ~alive).nonzero()[0][::-1]):
            own = node.labels.get(DISABLED_BECAUSE) if rule.name == "disabled" else None
            yield Verdict(node.uuid, reason=own or rule.reason)
    for node in map(snapshot.at, alive.nonzero()[0][::-1]):
        yield Verdict(node.uuid, reason="unable to meet all conditions at once")
