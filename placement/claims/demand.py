"""A claim's request, as a query for the scheduler."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from placement.claims import addresses, groups, templates
from placement.config.scheduling import overridden
from placement.config.settings import Settings, look_up
from placement.errors import Invalid
from placement.ledger.books import Reading
from placement.ledger.vocabulary import Kind
from placement.model import places
from placement.model.claim import Claim, Part, make_part
from placement.model.request import ClaimRequest
from placement.scheduler.names import CELL_CLASSES, DISK_GB, NUMA_MEMORY_MB, NUMA_VCPU
from placement.scheduler.query import Clauses, Group, Preference, Query, Restriction, Slot
from placement.scheduler.search import Candidates
from placement.scheduler.snapshot import Snapshot
from placement.scheduler.trait_terms import ANY_OF, Terms, read_terms
from placement.store.guest_rows import GUESTS

CELL_KEY = "_cell"
DISK_KEY = "_disk"
_STORAGE_PREFIX = "CUSTOM_STORAGE_"
_SPACED_NOT = re.compile(r"!\s+")

Limits = tuple[tuple[str, Restriction], ...]


def slot_key(slot: Slot) -> str:
    """Names a part of a claim: by its class, or as `_cell`, `_disk0`, `_disk1` and so on."""
    return slot.group.suffix or next(iter(slot.resources))


def parts_of(found: Candidates) -> dict[str, Part]:
    """Those of the best candidate."""
    served = zip(found.query.slots, found.providers(0), strict=True)
    return {
        slot_key(slot): make_part(found.snapshot, uuid, slot.resources) for slot, uuid in served
    }


def sized(tx: Reading, request: ClaimRequest) -> Query:
    """What the claim takes, wherever it stands."""
    tx.vocabulary.check(Kind.CLASS, request.resources)
    wanted = [Group("", request.resources, only=on_storage(tx.snapshot, request.storage))]
    # The largest choose first, or the small ones would take the only places that suit them.
    for index, disk in sorted(enumerate(request.disks), key=lambda each: -each[1].size):
        only = on_storage(tx.snapshot, disk.storage)
        wanted.append(Group(f"{DISK_KEY}{index}", {DISK_GB: disk.size}, only=only))
    if request.numa:
        pinned = {CELL_CLASSES[c]: n for c, n in request.resources.items() if c in CELL_CLASSES}
        wanted.append(Group(CELL_KEY, pinned))
    return Query(tuple(wanted), nodes_only=True, hurried=True)


def constrained(
    tx: Reading, settings: Settings, claim: Claim, request: ClaimRequest, query: Query
) -> tuple[Query, Preference]:
    """The query, under the claim's limits on where it may stand, and how it likes to choose."""
    required, forbidden = traits(tx, request.required)
    main, *rest = query.groups
    # A node has its main storage's trait, and must not pass for it while the disk goes elsewhere.
    only = main.only + tuple(_storage_traits(tx.snapshot, required))
    main = replace(main, required=required, forbidden=forbidden, only=only)
    restrictions = (*query.restrictions, *_named_places(tx.snapshot, settings, request))
    if request.ip_pool and not claim.ip:
        restrictions += tuple(addresses.restrictions(tx.snapshot, settings, request.ip_pool))
    query = replace(query, groups=(main, *rest), restrictions=restrictions)
    if request.source and not GUESTS.one(tx.connection, consumer_uuid=claim.uuid):
        query = templates.applied(tx, request.source, request.create, query)
    tx.vocabulary.check(Kind.CLASS, [*(request.weights or ()), *(request.keep_room_for or ())])
    preference = overridden(settings.scheduler.preference, vars(request))
    return groups.applied(tx, claim, request.group, query, preference)


def open_nodes_only(query: Query, *, set_aside_too: bool = False) -> Query:
    """For a claim that arrives on a node, as opposed to one that is there already."""
    return replace(query, skip_disabled="all", skip_set_aside=not set_aside_too)


def in_place(query: Query, claim: Claim) -> Query:
    """The query, held to the claim's node, and each part that it has to its provider."""

    def pinned(group: Group) -> Group:
        keys = {name: group.suffix or name for name in group.resources}
        pins = [
            (name, _staying(claim.parts[key])) for name, key in keys.items() if key in claim.parts
        ]
        return replace(group, only=(*group.only, *pins))

    here = Restriction("in_place", f"other than {claim.node}", frozenset([claim.root_uuid or ""]))
    restrictions = (here, *query.restrictions)
    return replace(query, groups=tuple(map(pinned, query.groups)), restrictions=restrictions)


def on_storage(snapshot: Snapshot, name: str | None) -> Limits:
    if name is None:
        return ()
    uuids = places.storages_named(snapshot, name)
    return ((DISK_GB, Restriction("storage", f"without the storage {name}", uuids)),)


def _staying(part: Part) -> Restriction:
    reason = f"unable to keep its {', '.join(part['resources'])} where it is"
    return Restriction("in_place", reason, frozenset([part["provider"]]))


def _named_places(
    snapshot: Snapshot, settings: Settings, request: ClaimRequest
) -> Iterator[Restriction]:
    if request.cluster:
        name, _ = look_up("cluster", request.cluster, settings.cluster)
        yield Restriction(
            "cluster", f"outside the cluster {name}", places.of_cluster(snapshot, name)
        )
    if request.nodes:
        uuids = places.nodes_named(snapshot, request.nodes)
        yield Restriction("nodes", "not among those named", uuids)


def traits(tx: Reading, typed: tuple[str, ...]) -> Terms:
    tidy = (_SPACED_NOT.sub("!", term.upper()).replace("IN:", ANY_OF, 1) for term in typed)
    try:
        terms = read_terms(tidy)
    except ValueError as error:
        raise Invalid(f"required: {error}") from None
    tx.vocabulary.check_terms("required", terms)
    return terms


def _storage_traits(snapshot: Snapshot, required: Clauses) -> Iterator[tuple[str, Restriction]]:
    layout = snapshot.layout
    for clause in required:
        if all(trait.startswith(_STORAGE_PREFIX) for trait in clause):
            uuids = frozenset(layout.uuid_objects[layout.with_any_trait(clause)])
            yield DISK_GB, Restriction("required", f"without {' or '.join(sorted(clause))}", uuids)


def disks_of(parts: Mapping[str, Part]) -> list[Part]:
    """In the order of the request."""
    keys = (key for key in parts if key.startswith(DISK_KEY))
    return [parts[key] for key in sorted(keys, key=lambda key: int(key.removeprefix(DISK_KEY)))]


def numa_option(cell: Part) -> str:
    """Proxmox's `numaN` value that binds a VM to the cell of this part."""
    cpus, memory = cell["resources"].get(NUMA_VCPU, 1), cell["resources"].get(NUMA_MEMORY_MB)
    span = f"0-{cpus - 1}" if cpus > 1 else "0"
    size = f",memory={memory}" if memory else ""
    return f"cpus={span},hostnodes={cell['cell']}{size},policy=bind"
