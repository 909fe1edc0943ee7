"""Where a guest could move to."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from placement.claims import demand, guest_limits, selection
from placement.config.scheduling import overridden
from placement.config.section import setting
from placement.config.settings import Settings
from placement.errors import Conflict
from placement.forms import Choice, Text
from placement.ledger import consumers
from placement.ledger.books import Reading
from placement.ledger.values import Consumer
from placement.model import places, usage
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.usage import Relocation
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import DISK_GB, SHARES
from placement.scheduler.query import Group, Preference, Query, Restriction
from placement.scheduler.search import Candidates
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.strategies import STRATEGIES


class CannotMove(Conflict):
    code = "placement.cannot_move"


@dataclass(frozen=True, kw_only=True)
class MoveRequest:
    target: str | None = setting(Text(), None, about="A node. Chosen if left out.")
    storage: str | None = setting(
        Text(), None, about="For its local disks. By default each keeps its storage id."
    )
    strategy: str | None = setting(Choice(STRATEGIES), None, about="How to choose the target.")


@dataclass(frozen=True)
class Mover:
    """A consumer that may move, with its claim or its guest or both."""

    consumer: Consumer
    source: Provider
    claim: Claim | None
    guest: Guest | None

    @property
    def subject(self) -> str:
        return self.claim.name if self.claim else self.guest.label if self.guest else ""

    def local(self, snapshot: Snapshot) -> Allocations:
        """What it holds on its node. Shared disks stay where they are."""
        held = self.consumer.allocations
        return {uuid: held[uuid] for uuid in held if SHARES not in snapshot.providers[uuid].traits}


@dataclass(frozen=True)
class Journey:
    """A mover's search for a target."""

    query: Query
    preference: Preference
    origins: dict[str, str]
    """By group suffix, the provider that the group takes over from."""
    replicas: Allocations
    """Room that is the mover's already, should it go there."""

    def relocation(self, found: Candidates, index: int = 0) -> Relocation:
        relocation: dict[str, dict[str, str]] = {}
        for slot, new in zip(found.query.slots, found.providers(index), strict=True):
            old = self.origins[slot.group.suffix]
            relocation.setdefault(old, {}).update(dict.fromkeys(slot.resources, new))
        return relocation


def find_target(
    tx: Reading, settings: Settings, mover: Mover, request: MoveRequest
) -> tuple[Provider, Relocation]:
    journey = plan_journey(tx, settings, mover, request)
    lead = f"No node can take {mover.subject} from {places.node_name(mover.source)}."
    lifted = usage.without(tx.snapshot, journey.replicas, excess=False)
    found = selection.best_place(tx, settings, journey.query, journey.preference, lead, lifted)
    return tx.snapshot.providers[found.root_uuid(0)], journey.relocation(found)


def plan_journey(
    tx: Reading, settings: Settings, mover: Mover, request: MoveRequest, along: Collection[int] = ()
) -> Journey:
    """`along` are VMIDs that leave the node too, so that a keep-together rule lets the first go."""
    snapshot = tx.snapshot
    groups, origins = _groups(snapshot, mover, request.storage)
    if not any(group.resources for group in groups):
        raise CannotMove(f"{mover.subject} holds nothing on its node, so there is nothing to move.")
    restrictions = tuple(_restrictions(snapshot, mover, request))
    if guest := mover.guest:
        if blockers := guest.facts.blockers:
            raise CannotMove(f"{mover.subject} cannot migrate: {'; '.join(blockers)}.")
        restrictions += tuple(guest_limits.restrictions(tx, guest, along))
    query = demand.open_nodes_only(
        Query(groups, restrictions=restrictions, nodes_only=True, hurried=True)
    )
    preference = settings.scheduler.preference
    if claim := mover.claim:
        asked = replace(claim.asked, required=_still_to_bring(tx, mover, claim))
        query = replace(query, groups=tuple(_with_traits(tx, claim, g, origins) for g in groups))
        query, preference = demand.constrained(tx, settings, claim, asked, query)
    held = guest and guest.facts.replicas and consumers.get(tx.connection, guest.replica_consumer)
    replicas = held.allocations if held else {}
    # Going to a replica copies only the changes, and needs no new space.
    demerits = Counter(preference.demerits)
    demerits.subtract({snapshot.providers[uuid].root_uuid for uuid in replicas})
    preference = replace(overridden(preference, vars(request)), demerits=demerits)
    return Journey(query, preference, origins, replicas)


def _groups(
    snapshot: Snapshot, mover: Mover, storage: str | None
) -> tuple[tuple[Group, ...], dict[str, str]]:
    """The unsuffixed group for the node itself, and one for each disk, cell or device under it."""
    local, root = mover.local(snapshot), mover.source.uuid
    on_root = {name: amount for name, amount in local.get(root, {}).items() if name != DISK_GB}
    groups, origins = [Group("", on_root)], {"": root}
    for uuid, held in local.items():
        rest = {} if uuid == root else {name: n for name, n in held.items() if name != DISK_GB}
        if rest:
            origins[f"_{uuid}"] = uuid
            groups.append(Group(f"_{uuid}", rest))
        if DISK_GB in held:
            only = _disk_limits(
                snapshot, storage or snapshot.providers[uuid].labels.get(places.STORAGE)
            )
            origins[f"_disk{uuid}"] = uuid
            groups.append(Group(f"_disk{uuid}", {DISK_GB: held[DISK_GB]}, only=only))
    return tuple(groups), origins


def _disk_limits(snapshot: Snapshot, storage: str | None) -> demand.Limits:
    shared = places.select(snapshot, lambda provider: SHARES in provider.traits)
    local_only = Restriction("storage", "without local storage", shared, keep=False)
    return demand.on_storage(snapshot, storage) or ((DISK_GB, local_only),)


def _restrictions(snapshot: Snapshot, mover: Mover, request: MoveRequest) -> Iterator[Restriction]:
    source, layout = mover.source, snapshot.layout
    if request.target:
        yield Restriction(
            "target", "not the one named", places.nodes_named(snapshot, [request.target])
        )
    yield Restriction("source", "where it is now", frozenset([source.uuid]), keep=False)
    same_cluster = places.select(snapshot, lambda provider: provider.owner == source.owner)
    yield Restriction("cluster", "in another cluster", same_cluster)
    for uuid in mover.consumer.allocations.keys() - mover.local(snapshot).keys():
        reaching = layout.uuid_objects[layout.roots_with(layout.link_provider == layout.row[uuid])]
        reason = f"unable to reach {snapshot.providers[uuid].name}"
        yield Restriction("storage", reason, frozenset(reaching))


def _still_to_bring(tx: Reading, mover: Mover, claim: Claim) -> tuple[str, ...]:
    """The claim's trait terms, less those that only its disks or devices answer for."""
    held = mover.consumer.allocations
    theirs = frozenset().union(*(tx.snapshot.providers[uuid].traits for uuid in held))

    def is_theirs(term: str) -> bool:
        required, _ = demand.traits(tx, (term,))
        return any(
            all(trait.startswith("CUSTOM_STORAGE_") for trait in clause)
            or (clause & theirs and not clause & mover.source.traits)
            for clause in required
        )

    return tuple(term for term in claim.asked.required if not is_theirs(term))


def _with_traits(tx: Reading, claim: Claim, group: Group, origins: dict[str, str]) -> Group:
    """A device's stand-in on the target must meet the claim's terms that the device met."""
    if not group.suffix or DISK_GB in group.resources:
        return group
    required, forbidden = demand.traits(tx, claim.asked.required)
    has = tx.snapshot.providers[origins[group.suffix]].traits
    return replace(group, required=tuple(c for c in required if c & has), forbidden=forbidden)
