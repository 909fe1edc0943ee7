"""Who is on the set-aside nodes now, and for how long they count."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from placement.config.settings import Settings
from placement.jobs import consent
from placement.lazy import cached_property
from placement.ledger import consumers
from placement.ledger.transactions import ReadTransaction
from placement.model import places, usage
from placement.model.claim import Claim, State
from placement.model.guest import Guest
from placement.model.move import MoveState
from placement.model.state import ClusterState
from placement.operations.reservations import record
from placement.operations.reservations.record import Reservation
from placement.planning.timetable import Hold, Timetable
from placement.scheduler.model import Allocations, Key
from placement.scheduler.names import DISK_GB, SET_ASIDE
from placement.scheduler.snapshot import Snapshot
from placement.store.claim_rows import CLAIMS
from placement.store.guest_rows import GUESTS
from placement.store.move_rows import MOVES

TIME_TO_DESTROY = 120.0
"""Seconds allowed for an eviction, beside the cluster's `shutdown_grace`."""


def longest_notice(settings: Settings) -> float:
    """Return the most that `Occupancy.notice` can be for any node."""
    return TIME_TO_DESTROY + max((each.shutdown_grace for each in settings.clusters), default=0)


def set_aside(snapshot: Snapshot) -> frozenset[str]:
    index = snapshot.index
    return frozenset(index.uuid_objects[index.with_any_trait([SET_ASIDE]) & index.nodes])


def under(snapshot: Snapshot, nodes: Collection[str]) -> frozenset[str]:
    return places.select(snapshot, lambda provider: provider.root_uuid in nodes)


def keyed(allocations: Allocations) -> Counter[Key]:
    return Counter({(uuid, name): n for uuid, name, n in usage.entries(allocations)})


def nested(amounts: Iterable[tuple[Key, int]]) -> Allocations:
    return usage.total({uuid: {name: amount}} for (uuid, name), amount in amounts)


def _holdings(tx: ReadTransaction, providers: Collection[str]) -> dict[str, Counter[Key]]:
    """By consumer. The source of a move counts as its consumer's, since it may yet go back."""
    under_way = MOVES.all(tx.connection, state=MoveState.MOVING)
    consumer_of = {move.migration_uuid: move.consumer_uuid for move in under_way}
    held: dict[str, Counter[Key]] = defaultdict(Counter)
    for uuid, consumer in consumers.on_providers(tx.connection, providers).items():
        there = {p: amounts for p, amounts in consumer.allocations.items() if p in providers}
        held[consumer_of.get(uuid, uuid)] += keyed(usage.by_space(tx.snapshot, there))
    return held


class Occupancy:
    """Amounts on set-aside nodes, `by_space`. Whatever is not listed here stays for ever.

    It reads all that it needs when it is made, so it can be used after its transaction.
    """

    def __init__(
        self,
        tx: ReadTransaction,
        settings: Settings,
        reservations: Iterable[Reservation] | None = None,
        supposed: ClusterState | None = None,
    ) -> None:
        """Count all open reservations, or only the given ones: see `record.bearing_on`.

        With `supposed`, its snapshot, removals and unsaved claims count in place of the real ones.
        """
        tx = tx.seeing(supposed.snapshot) if supposed else tx
        self.snapshot, self.now, self._settings = tx.snapshot, tx.now, settings
        self.nodes = set_aside(tx.snapshot)
        counted = record.still_open(tx) if reservations is None else reservations
        self.open = {each.key: each for each in counted}
        inside = under(tx.snapshot, self.nodes)
        providers = [tx.snapshot.providers[uuid] for uuid in inside]
        self.free = {
            (provider.uuid, name): tx.snapshot.free_on(provider.uuid, name)
            for provider in providers
            for name in provider.inventories
            if tx.snapshot.first_on_space(provider.uuid, name) == provider.uuid
        }
        self.drawn: dict[tuple[str, str], Counter[Key]] = defaultdict(Counter)
        """By open reservation, what its claims have claimed."""
        self._taken: dict[tuple[str, str], Counter[Key]] = defaultdict(Counter)
        """The same, with what their guests take beyond that."""
        self.leaving: Counter[Key] = Counter()
        """What is held by other claims that are being destroyed."""
        self.yielding: dict[str, Counter[Key]] = {}
        """By claim, what would be freed by evicting it."""
        self._thin: Counter[Key] = Counter()
        """What of these two is on thin disks, which free an unknown amount of real space."""
        held = _holdings(tx, inside)
        there = GUESTS.where(tx.connection, GUESTS.c.consumer_uuid.in_(held))
        guests = {guest.consumer_uuid: guest for guest in there}
        claims = {each.uuid: each for each in CLAIMS.where(tx.connection, CLAIMS.c.uuid.in_(held))}
        for uuid, each in supposed.unsaved.items() if supposed else ():
            amounts = {p: there for p, there in each.allocations.items() if p in inside}
            if each.claim and amounts:
                claims[uuid], held[uuid] = each.claim, keyed(usage.by_space(tx.snapshot, amounts))
        for uuid in claims.keys() - {each.uuid for each in (supposed.removed if supposed else ())}:
            self._count(claims[uuid], guests.get(uuid), held[uuid])

    def promised(self, reservation: Reservation) -> Counter[Key]:
        amounts: Counter[Key] = Counter()
        for uuid, name, amount in usage.entries(reservation.promised):
            amounts[self.snapshot.first_on_space(uuid, name), name] += amount
        return amounts

    def hold(self, reservation: Reservation) -> Hold:
        amounts = self.promised(reservation)
        if taken := self._taken.get(reservation.key):
            amounts = (amounts - self.drawn[reservation.key]) + taken
        return Hold(reservation.start, reservation.end, amounts)

    @cached_property
    def _booked(self) -> Timetable:
        return Timetable({}, map(self.hold, self.open.values()))

    def timetable(self, *, but: Reservation | None = None, evicting: bool = True) -> Timetable:
        """Return the open reservations' holds in the `capacity`."""
        timetable = self._booked.with_capacity(self.capacity(evicting=evicting))
        stored = self.open.get(but.key) if but else None
        return timetable.removing(self.hold(stored)) if stored else timetable

    def capacity(self, *, evicting: bool) -> Counter[Key]:
        """Return what there would be if nothing were booked.

        With `evicting`, that includes the resources of all who are going or can be made to.
        """
        capacity = Counter(self.free)
        gone = [self.leaving, *self.yielding.values()] if evicting else []
        for amounts in (*self._taken.values(), *gone):
            capacity.update(amounts)
        for key in self._measured() if evicting else ():
            unallocated, really_free = self.snapshot.disk_free(key[0])
            capacity[key] += min(unallocated, really_free - self._thin[key]) - self.free[key]
        return capacity

    def capacity_without_evicting(self) -> Counter[Key]:
        """As `capacity`, but never short of real space that no eviction is sure to free.

        A disk that is being built can count twice for a while, so holds are left out of that.
        """
        capacity = self.capacity(evicting=False)
        for key in self._measured():
            unallocated, _ = self.snapshot.disk_free(key[0])
            backing = self.snapshot.providers[key[0]].backing
            measured = backing.free if backing and not self._thin[key] else unallocated
            capacity[key] += min(unallocated, measured) - self.free[key]
        return capacity

    def _measured(self) -> list[Key]:
        known = self.snapshot.providers
        return [key for key in self.free if key[1] == DISK_GB and known[key[0]].backing]

    def notice(self, node: str) -> float:
        """How long before a start the node's backfill has to be evicted."""
        name = self.snapshot.providers[node].labels.get(places.CLUSTER, "")
        cluster = self._settings.cluster.get(name)
        return TIME_TO_DESTROY + (cluster.shutdown_grace if cluster else 0)

    def _count(self, claim: Claim, guest: Guest | None, amounts: Counter[Key]) -> None:
        if (key := (claim.project, claim.reservation or "")) in self.open:
            self._taken[key] += amounts
            # A queued claim has no parts yet, but holds resources while its victims go.
            reserved = keyed(usage.by_space(self.snapshot, claim.reserved))
            self.drawn[key] += amounts & reserved if claim.parts else amounts
        elif claim.state == State.DESTROYING:
            self.leaving += amounts
            self._note_thin(guest, amounts)
        elif self._yields(claim, guest):
            self.yielding[claim.uuid] = amounts
            self._note_thin(guest, amounts)

    def _note_thin(self, guest: Guest | None, amounts: Counter[Key]) -> None:
        for (uuid, name), amount in amounts.items() if guest else ():
            thick = self.snapshot.providers[uuid].labels.get(places.THICK, ())
            if guest and name == DISK_GB and guest.kind not in thick:
                self._thin[uuid, name] += amount

    def _yields(self, claim: Claim, guest: Guest | None) -> bool:
        willing = (
            claim.asked.consents_to_end if claim.reservation else claim.yields_above is not None
        )
        cluster = self._settings.cluster.get(claim.cluster or "")
        return (
            willing
            and consent.allows(cluster, consent.ALLOW_DESTROY)
            and not consent.is_untouchable(claim, guest)
            and (claim.spared_until or 0) <= self.now
        )
