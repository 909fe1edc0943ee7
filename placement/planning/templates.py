"""Where a guest can be made from a template: a name, a VMID, or a container's ostemplate."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from placement.errors import Invalid, did_you_mean
from placement.model import devices, places
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.guest_spec import is_ostemplate
from placement.model.request import DISK_KEY, ClaimRequest
from placement.model.state import ClusterState
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.planning.sources import Misfit, Source
from placement.scheduler.names import DISK_GB, SHARES
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


def restrictions(
    state: ClusterState, demand: Demand, request: ClaimRequest, pool_bridge: str | None
) -> Iterator[Restriction]:
    """Keep to the nodes where a guest from the template works, and to the storages that suit it."""
    snapshot, name = state.snapshot, request.source
    try:
        found = _buildable(state, request, pool_bridge)
    except Invalid as refusal:
        if not demand.leaves:
            raise
        # One claim whose template has changed must not stop a whole drain.
        reason = f"unable to use the template {name} ({refusal.detail.rstrip('.')})"
        yield Restriction("template", reason, frozenset())
        return
    if demand.mode is Mode.RESTART:  # By then it is built, and needs only what its guest needs.
        able = frozenset(node.uuid for source in found for node in source.restart_nodes)
        yield Restriction("template", f"unable to start a guest from {name}", able)
        return
    reach = frozenset(node.uuid for source in found for node in source.reach)
    yield Restriction("template", f"unable to use the template {name}", reach)
    yield from _misfits(found)
    yield from _storages(snapshot, demand, request, found)
    if request.create and request.create.ha:
        yield _restartable(snapshot, found)


def inherited_devices(state: ClusterState, request: ClaimRequest) -> Counter[str]:
    """Count, by class, the PCI devices that a clone takes whichever copy it is made from."""
    found = _sources(state.snapshot, state.templates, request, None) if request.create else []
    each = [devices.as_resources(s.cloning["devices"]) for s in found if s.cloning]
    return reduce(operator.and_, each) if each else Counter()


def with_source(
    snapshot: Snapshot, known: Sequence[Guest], claim: Claim, request: ClaimRequest
) -> Claim:
    """The claim, naming the template for its place. A copy on that node itself comes first."""
    if request.source is None:
        return claim
    part = claim.parts.get(_main_disk(request))

    def rank(source: Source) -> tuple[object, ...]:
        suits = part is None or part["provider"] in source.storages
        works = suits and claim.root_uuid in source.roots and not source.obstacle
        is_here = source.guest and source.guest.node == claim.node
        vmid = source.guest and source.guest.vmid
        return not works, claim.root_uuid in source.misfits, not is_here, vmid

    sources = _of_type(_sources(snapshot, known, request, claim.details.get("bridge")), request)
    usable = [s for s in sources if any(node.uuid == claim.root_uuid for node in s.reach)]
    best = min(usable, key=rank).guest if usable else None
    found = {
        "template_vmid": best and best.vmid,
        "template_node": best.node if best else claim.node,
    }
    return replace(claim, details={**claim.details, **found})


def _buildable(state: ClusterState, request: ClaimRequest, pool_bridge: str | None) -> list[Source]:
    """Find the sources from which the guest can be made. Raises if there are none."""
    name, create = str(request.source), request.create
    if not (named := _sources(state.snapshot, state.templates, request, pool_bridge)):
        raise _unknown(state, name)
    found = _of_type(named, request)
    if create and not found:
        raise Invalid(f"create.type is {create.type}, but {name} is a {named[0].kind} template.")
    if all(source.obstacle for source in found):
        raise Invalid(f"This guest cannot be built from {name}: {found[0].obstacle}.")
    return [source for source in found if not source.obstacle]


def _misfits(found: Sequence[Source]) -> Iterator[Restriction]:
    """Rule out each node where no source works, for the reason that is nearest to passing."""
    working = {n.uuid for source in found for n in source.reach if n.uuid not in source.misfits}
    reasons: dict[str, Misfit] = {}
    for uuid, misfit in (each for source in found for each in source.misfits.items()):
        if uuid not in working and (uuid not in reasons or misfit.passing):
            reasons[uuid] = misfit
    nodes = defaultdict(set)
    for uuid, misfit in reasons.items():
        nodes[misfit].add(uuid)
    for (rule, reason, passing), uuids in sorted(nodes.items()):
        yield Restriction(rule, reason, frozenset(uuids), keep=False, passing=passing)


def _storages(
    snapshot: Snapshot, demand: Demand, request: ClaimRequest, found: Sequence[Source]
) -> Iterator[Restriction]:
    main, claim = _main_disk(request), demand.workload.claim
    reason = f"without a storage that suits {request.source}"
    pairs = tuple((source.roots, source.storages) for source in found)
    suitable = frozenset().union(*(storages for _, storages in pairs))
    yield ProviderRestriction("template", reason, suitable, pairs=pairs, parts=(main,))
    part = claim.parts.get(main) if claim and demand.leaves else None
    held = snapshot.providers.get(part["provider"]) if part else None
    if held and SHARES in held.traits:  # It stays where it is, so no search judges it.
        able = (roots for roots, storages in pairs if held.uuid in storages)
        yield Restriction("template", reason, frozenset().union(*able))
    if added := tuple(key for key in request.disk_keys if key != main):
        # These are made once the guest is on its node.
        content = {places.CONTENT_FOR[source.kind] for source in found}
        able_to_hold = places.select(
            snapshot, lambda p: content & {*p.labels.get(places.CONTENT, ())}
        )
        reason = "without a storage that takes this type of guest's disks"
        yield ProviderRestriction("template", reason, able_to_hold, parts=added)


def _restartable(snapshot: Snapshot, found: Sequence[Source]) -> Restriction:
    """Keep all disks to shared storages that two nodes reach on which the guest would start."""
    able: set[str] = set()
    for source in found:
        reaching = Counter(
            (node.labels.get(places.CLUSTER), name)
            for node in source.restart_nodes
            for name in node.labels.get(places.SHARED_STORAGES, ())
        )
        # A linked clone's disks stay where the template's are.
        is_linked = source.request.create and not source.request.create.full
        kept = source.cloning["storages"] if source.cloning and is_linked else ()
        for uuid in snapshot.index.uuid_objects[snapshot.index.sharing]:
            labels = snapshot.providers[uuid].labels
            names = (labels.get(places.STORAGE), *kept)
            if all(reaching[labels.get(places.CLUSTER), name] > 1 for name in names):
                able.add(uuid)
    reason = "without a shared storage from which HA could restart it on another node"
    return ProviderRestriction("ha", reason, frozenset(able))


def _main_disk(request: ClaimRequest) -> str:
    """Name the part that holds the template's disks."""
    return DISK_GB if DISK_GB in request.resources else f"{DISK_KEY}0"


def _vmid_of(template: str) -> int | None:
    """The VMID, if the template is named by one."""
    return (
        int(template) if template.isascii() and template.isdigit() and len(template) <= 9 else None
    )


def _sources(
    snapshot: Snapshot, known: Sequence[Guest], request: ClaimRequest, pool_bridge: str | None
) -> list[Source]:
    template = str(request.source)
    if is_ostemplate(template):
        source = Source(snapshot, request, pool_bridge)
        return [source] if source.reach else []
    vmid, name = _vmid_of(template), template.lower()
    return [
        Source(snapshot, request, pool_bridge, guest)
        for guest in known
        if ((guest.name or "").lower() == name if vmid is None else guest.vmid == vmid)
    ]


def _unknown(state: ClusterState, template: str) -> Invalid:
    known = {guest.name for guest in state.templates if guest.name}
    known.update(*(p.labels.get(places.OSTEMPLATES, ()) for p in state.snapshot.providers.values()))
    return Invalid(f"Sync knows no template {template}.{did_you_mean(template, known)}")


def _of_type(sources: list[Source], request: ClaimRequest) -> list[Source]:
    """Keep the sources of the type that is to be built.

    A VM template and a container template may share a name.
    """
    create = request.create
    return [source for source in sources if create is None or source.kind == create.type]
