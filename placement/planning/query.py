"""A demand, as a query for the scheduler."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from placement.config.scheduling import overridden
from placement.errors import Invalid, listing
from placement.ledger.vocabulary import Kind
from placement.model import places
from placement.model.claim import CELL_KEY, Part
from placement.model.request import DISK_KEY, ClaimRequest
from placement.model.state import ClusterState
from placement.model.workload import Workload
from placement.planning import constraints, disk_copies, templates
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.planning.storage_policy import DefaultStorage
from placement.scheduler import wording
from placement.scheduler.model import Provider
from placement.scheduler.names import CELL_CLASSES, DISK_GB, POOL_PREFIX, is_device
from placement.scheduler.query import Clauses, Group, Preference, Query, Restriction
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.trait_terms import Terms, read_typed_terms

_STORAGE_PREFIX = "CUSTOM_STORAGE_"
_MOVED_DISK = "_disk"

Limits = tuple[tuple[str, Restriction], ...]


def query_for(state: ClusterState, demand: Demand) -> Query:
    """What the demand takes, under all its constraints."""
    request, typed = demand.request, demand.request.required if demand.request else ()
    if demand.mode is Mode.MOVE:
        groups, typed = _held_groups(state, demand), _still_to_bring(state, demand.workload, typed)
    elif request:
        groups = _asked_groups(state, request, keeps_disks=demand.keeps_disks)
        guest = demand.workload.guest
        if request.create and not (guest and guest.charge):  # Until sync has read the guest.
            taken = templates.inherited_devices(state, request)
            more = {name: n for name, n in taken.items() if n > request.resources.get(name, 0)}
            groups[0] = replace(groups[0], resources={**request.resources, **more})
    else:
        raise ValueError("Only a move needs no request.")
    if typed and demand.mode is not Mode.RESIZE:
        required, forbidden = traits(state, typed)
        # A node has its main storage's trait, so the disk itself must be held to it.
        only = groups[0].only + tuple(_storage_traits(state.snapshot, required))
        groups[0] = replace(groups[0], required=required, forbidden=forbidden, only=only)
    on_nodes = []
    for each in constraints.restrictions(state, demand):
        if isinstance(each, ProviderRestriction):
            groups = [_restricted(state, demand, group, each) for group in groups]
        else:
            on_nodes.append(each)
    if demand.planned or demand.mode in (Mode.STAY, Mode.RESIZE):
        here, groups = _in_place(state, demand, groups)
        on_nodes.insert(0, here)
    return Query(
        tuple(groups),
        restrictions=tuple(on_nodes),
        nodes_only=True,
        skip_disabled="all" if demand.arrives else "none",
        skip_set_aside=demand.arrives and not demand.enters_set_aside,
        low_budget=True,
        pool_names=state.settings.pool_names,
    )


def preference_for(state: ClusterState, demand: Demand) -> Preference:
    """How the demand likes to choose among the nodes that fit."""
    preference, request = state.settings.scheduler.preference, demand.request
    if demand.mode is Mode.RESIZE:
        return preference
    if request:
        classes = [*(request.weights or ()), *(request.keep_room_for or ())]
        state.vocabulary.check(Kind.CLASS, classes)
        preference = overridden(preference, vars(request))
    preference = overridden(preference, vars(demand.move))
    if (devices := state.snapshot.index.device_classes) and not _takes_devices(demand):
        preference = replace(preference, spare=devices)
    penalties = constraints.penalties(state, demand)
    return replace(preference, penalties=penalties) if penalties else preference


def node_traits(state: ClusterState, demand: Demand) -> Terms:
    """Find the trait terms that a leaving workload's next node must meet by itself."""
    typed = demand.request.required if demand.request else ()
    return traits(state, _still_to_bring(state, demand.workload, typed)) if typed else Terms()


def origin_of(group: Group) -> str | None:
    """In a move: the provider that the group takes over from. None for the node itself."""
    return group.suffix.removeprefix(_MOVED_DISK).removeprefix("_") or None


def traits(state: ClusterState, typed: tuple[str, ...]) -> Terms:
    """Read trait terms as people type them. Unlike on Placement routes, refusals name pools."""
    try:
        terms = read_typed_terms(typed)
    except ValueError as error:
        raise Invalid(f"required: {error}") from None
    known, pools = state.vocabulary.names[Kind.TRAIT], state.settings.pool_names
    if both := terms.contradiction:
        named = listing(wording.named(trait, pools) for trait in both)
        raise Invalid(f"required both requires and forbids {named}.")
    for trait in (t for t in terms.names if t.startswith(POOL_PREFIX) and t not in known):
        others = listing(
            (wording.pool_name(t, pools) for t in known if t.startswith(POOL_PREFIX)), 50
        )
        raise Invalid(f"There is no {wording.named(trait[:255], pools)}. Known pools: {others}.")
    state.vocabulary.check(Kind.TRAIT, terms.names)
    return terms


def _restricted(
    state: ClusterState, demand: Demand, group: Group, only: ProviderRestriction
) -> Group:
    """Put the restriction on the group, if that holds one of the parts that it is about."""
    keys, claim = [group.suffix or DISK_GB], demand.workload.claim
    if demand.mode is Mode.MOVE and claim:
        keys = [key for key, part in claim.parts.items() if part["provider"] == origin_of(group)]
    if only.parts is not None and not any(key in only.parts for key in keys):
        return group
    if isinstance(only, DefaultStorage) and only.gives_way(state.snapshot, group):
        return group
    return replace(group, only=(*group.only, *((name, only) for name in only.classes)))


def _takes_devices(demand: Demand) -> bool:
    asked = demand.request.resources if demand.request else {}
    held = (name for each in demand.workload.allocations.values() for name in each)
    return any(map(is_device, (*asked, *held)))


def _asked_groups(state: ClusterState, request: ClaimRequest, *, keeps_disks: bool) -> list[Group]:
    def on(storage: str | None) -> Limits:
        return () if keeps_disks else _on_storage(state.snapshot, storage)

    state.vocabulary.check(Kind.CLASS, request.resources)
    groups = [Group("", request.resources, only=on(request.storage))]
    # The largest choose first, or the small ones would take the only places that suit them.
    for index, disk in sorted(enumerate(request.disks), key=lambda each: -each[1].size):
        groups.append(Group(f"{DISK_KEY}{index}", {DISK_GB: disk.size}, only=on(disk.storage)))
    if request.numa:
        pinned = {CELL_CLASSES[c]: n for c, n in request.resources.items() if c in CELL_CLASSES}
        groups.append(Group(CELL_KEY, pinned))
    return groups


def _held_groups(state: ClusterState, demand: Demand) -> list[Group]:
    """The unsuffixed group for the node itself, and one for each disk, cell or device under it."""
    snapshot, groups = state.snapshot, [Group()]
    required, forbidden = traits(state, demand.request.required if demand.request else ())
    for uuid, held in demand.workload.local(snapshot).items():
        provider = snapshot.providers[uuid]
        rest = {name: amount for name, amount in held.items() if name != DISK_GB}
        if provider.parent_uuid is None:
            groups[0] = Group("", rest)
        elif rest:  # A device's stand-in must meet the claim's terms that the device met.
            met = tuple(clause for clause in required if clause & provider.traits)
            same_cell = _on_same_cell(snapshot, provider, rest) if demand.migrant else ()
            groups.append(Group(f"_{uuid}", rest, met, forbidden, only=same_cell))
        if DISK_GB in held:
            only = tuple((DISK_GB, r) for r in disk_copies.restrictions(snapshot, demand, provider))
            groups.append(Group(f"{_MOVED_DISK}{uuid}", {DISK_GB: held[DISK_GB]}, only=only))
    return groups


def _still_to_bring(
    state: ClusterState, workload: Workload, typed: tuple[str, ...]
) -> tuple[str, ...]:
    """The trait terms for a move's target: all but those that only disks or devices answer for."""
    source, known = state.node_of(workload), state.snapshot.providers
    theirs = frozenset().union(*(known[uuid].traits for uuid in workload.allocations))

    def is_theirs(term: str) -> bool:
        required, _ = traits(state, (term,))
        return any(
            all(trait.startswith(_STORAGE_PREFIX) for trait in clause)
            or (clause & theirs and not (source and clause & source.traits))
            for clause in required
        )

    return tuple(term for term in typed if not is_theirs(term))


def _in_place(
    state: ClusterState, demand: Demand, groups: list[Group]
) -> tuple[Restriction, list[Group]]:
    """Hold a claim to its node and each part to its provider, or an adoption to its guest."""
    claim, guest = demand.planned or demand.workload.claim, demand.workload.guest
    if claim and claim.root_uuid:
        here = Restriction("in_place", f"other than {claim.node}", frozenset([claim.root_uuid]))
        return here, [_pinned(group, claim.parts) for group in groups]
    if guest is None:
        raise ValueError("It has no place to stay in.")
    root = places.roots_named(state.snapshot, guest.cluster, [guest.node])
    if in_use := frozenset(uuid for uuid, held in (guest.charge or {}).items() if DISK_GB in held):
        own_disks = ((DISK_GB, Restriction("in_place", "without the guest's storages", in_use)),)
        groups = [replace(group, only=group.only or own_disks) for group in groups]
    return Restriction("in_place", f"other than {guest.node}", root), groups


def _pinned(group: Group, parts: Mapping[str, Part]) -> Group:
    pins = []
    for name in group.resources:
        if part := parts.get(group.suffix or name):
            reason = f"unable to keep its {', '.join(part['resources'])} where it is"
            pins.append((name, Restriction("in_place", reason, frozenset([part["provider"]]))))
    return replace(group, only=(*group.only, *pins))


def _on_same_cell(snapshot: Snapshot, provider: Provider, classes: Iterable[str]) -> Limits:
    """Keep a VM to the cell that its config names by number."""
    if (cell := provider.labels.get(places.CELL)) is None:
        return ()
    uuids = places.select(snapshot, lambda other: other.labels.get(places.CELL) == cell)
    only = Restriction("numa", f"without the NUMA cell {cell}", uuids)
    return tuple((name, only) for name in classes)


def _on_storage(snapshot: Snapshot, name: str | None) -> Limits:
    if name is None:
        return ()
    uuids = places.storages_named(snapshot, name)
    return ((DISK_GB, Restriction("storage", f"without the storage {name}", uuids)),)


def _storage_traits(snapshot: Snapshot, required: Clauses) -> Iterator[tuple[str, Restriction]]:
    index = snapshot.index
    for clause in required:
        if all(trait.startswith(_STORAGE_PREFIX) for trait in clause):
            uuids = frozenset(index.uuid_objects[index.with_any_trait(clause)])
            yield DISK_GB, Restriction("required", f"without {' or '.join(sorted(clause))}", uuids)
