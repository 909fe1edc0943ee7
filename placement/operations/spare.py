"""Loading what failover is judged on, and holding writes to `tolerate_node_failures`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from placement.config.settings import Settings
from placement.ledger.transactions import Ledger, ReadTransaction, Transaction
from placement.model import usage
from placement.model.census import Census
from placement.model.state import ClusterState
from placement.operations.reservations import occupancy, record
from placement.operations.reservations.occupancy import Occupancy
from placement.operations.reservations.record import Reservation
from placement.planning.failover import changes
from placement.planning.failover.admission import Admission, FailoverAtRisk, spare_of
from placement.scheduler.model import Allocations
from placement.scheduler.snapshot import Snapshot
from placement.store import promises
from placement.store.census import load_census
from placement.store.workloads import load_workloads


def is_kept(settings: Settings) -> bool:
    return any(each.tolerate_node_failures for each in settings.clusters)


def guarded(tx: ReadTransaction, state: ClusterState) -> ClusterState:
    """Add the censuses by which `place` keeps each cluster's spare capacity."""
    return replace(state, censuses=found) if (found := kept(tx, state.settings)) else state


def kept(
    tx: ReadTransaction, settings: Settings, reservations: Iterable[Reservation] | None = None
) -> dict[str, Census]:
    """Load the clusters that have `tolerate_node_failures`."""
    tolerated = {c.name: n for c in settings.clusters if (n := c.tolerate_node_failures)}
    return censuses(tx, settings, tolerated, reservations) if tolerated else {}


def censuses(
    tx: ReadTransaction,
    settings: Settings,
    tolerated: dict[str, int],
    reservations: Iterable[Reservation] | None = None,
) -> dict[str, Census]:
    """Load these clusters as they will be once the evictions that are under way are done."""
    waiting = promises.places(tx.connection)
    uuids = {uuid for claim, (_, victims) in waiting.items() for uuid in (claim, *victims)}
    involved = load_workloads(tx, uuids) if uuids else []
    coming = [
        each.holding(replace(each.claim, **waiting[each.uuid][0]).reserved)
        for each in involved
        if each.claim and each.uuid in waiting
    ]
    more = [_booked(tx, settings, reservations), *(each.allocations for each in coming)]
    promised = usage.net(more, [each.allocations for each in involved])
    return {
        name: replace(
            load_census(tx, name).replacing(tx.snapshot, uuids, coming),
            tolerate=tolerate,
            promised=promised,
        )
        for name, tolerate in tolerated.items()
    }


def warm(ledger: Ledger, settings: Settings) -> None:
    """Catch up outside the write lock, since a process's first look at a large cluster is slow."""
    if not is_kept(settings):
        return
    with ledger.read() as reading:
        state = ClusterState(reading.snapshot, settings, reading.vocabulary)
        names = (each.name for each in settings.clusters if each.tolerate_node_failures)
        found = [load_census(reading, name) for name in names]
    for census in found:
        spare = spare_of(state, census)
        for lost in spare.losses(1):
            spare.loss(lost)


@contextmanager
def enforced(tx: Transaction, settings: Settings, uuids: Collection[str]) -> Iterator[None]:
    """Refuse the enclosed writes to these consumers if they make any node's loss worse."""

    def disks() -> dict[str, set[str]]:
        found = load_workloads(tx, uuids) if before.censuses else []
        return {each.uuid: changes.disks(each.allocations) for each in found if each.allocations}

    def has_grown(earlier: Snapshot) -> bool:
        pairs = ((earlier.providers[uuid], each) for uuid, each in tx.snapshot.providers.items())
        changed = ((old, new) for old, new in pairs if old is not new)
        return any(
            n > old.used.get(name, 0) for old, new in changed for name, n in new.used.items()
        )

    before = _now(tx, settings)
    had = disks()
    yield
    # One that gives up its last local disk may now restart elsewhere, and so needs capacity.
    is_untied = any(had.get(uuid, now) != now for uuid, now in disks().items())
    if before.censuses and (is_untied or has_grown(before.snapshot)):
        _compare(before, _now(tx, settings))


def check_booking(tx: ReadTransaction, settings: Settings, booked: Reservation) -> None:
    """Refuse a reservation that would take capacity which a failover needs."""
    if is_kept(settings):
        others = [each for each in record.still_open(tx) if each.key != booked.key]
        _compare(_now(tx, settings), _now(tx, settings, [*others, booked]))


def _now(
    tx: ReadTransaction, settings: Settings, reservations: Iterable[Reservation] | None = None
) -> ClusterState:
    found = kept(tx, settings, reservations)
    return ClusterState(tx.snapshot, settings, tx.vocabulary, censuses=found)


def _compare(before: ClusterState, after: ClusterState) -> None:
    admission = Admission(before)
    for census in after.censuses.values():
        if not admission.allows_spare(spare_of(after, census)) and admission.first_risk:
            raise FailoverAtRisk(admission.first_risk)


def _booked(
    tx: ReadTransaction, settings: Settings, reservations: Iterable[Reservation] | None
) -> Allocations:
    """Find what is free on set-aside nodes, but needed by a reservation now or later."""
    if not occupancy.set_aside(tx.snapshot):
        return {}
    seen = Occupancy(tx, settings, reservations)
    spare = seen.timetable(evicting=False).spare(tx.now, float("inf"))
    return occupancy.nested((key, free - spare[key]) for key, free in seen.free.items())
