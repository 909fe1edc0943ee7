"""Where a guest can be made from a template: a name, a VMID, or a container's ostemplate."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from placement.errors import Invalid, did_you_mean
from placement.model import places
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.guest_spec import GuestSpec, is_ostemplate
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
from placement.planning.demand import ProviderRestriction
from placement.scheduler.model import Provider
from placement.scheduler.names import SHARES
from placement.scheduler.query import Restriction
from placement.scheduler.snapshot import Snapshot


@dataclass(frozen=True)
class Source:
    """One template of that name. Often each node has a copy of its own."""

    kind: str
    roots: frozenset[str]
    """The nodes that a guest can be made on."""
    guest: Guest | None = None
    """None for an ostemplate."""


def restrictions(
    state: ClusterState, template: str, create: GuestSpec | None
) -> Iterator[Restriction]:
    """Keep to the nodes that can use the template, and to the storages that suit it."""
    found = _sources(state.snapshot, state.templates, template)
    if not found:
        raise _unknown(state, template)
    if create and not any(source.kind == create.type for source in found):
        raise Invalid(
            f"create.type is {create.type}, but {template} is a {found[0].kind} template."
        )
    found = _buildable(found, create)
    roots = frozenset().union(*(source.roots for source in found))
    yield Restriction("template", f"unable to use the template {template}", roots)
    suitable = frozenset(uuid for source in found for uuid in _storages(state.snapshot, source))
    yield ProviderRestriction("template", f"without a storage that suits {template}", suitable)


def with_source(
    snapshot: Snapshot, known: Sequence[Guest], claim: Claim, request: ClaimRequest
) -> Claim:
    """The claim, naming the template for its node. A copy on that node itself comes first."""
    if request.source is None:
        return claim
    sources = _buildable(_sources(snapshot, known, request.source), request.create)
    usable = [s.guest for s in sources if s.guest and claim.root_uuid in s.roots]
    best = min(usable, key=lambda guest: (guest.node != claim.node, guest.vmid), default=None)
    found = {
        "template_vmid": best and best.vmid,
        "template_node": best.node if best else claim.node,
    }
    return replace(claim, details={**claim.details, **found})


def _vmid_of(template: str) -> int | None:
    """The VMID, if the template is named by one."""
    return (
        int(template) if template.isascii() and template.isdigit() and len(template) <= 9 else None
    )


def _sources(snapshot: Snapshot, known: Sequence[Guest], template: str) -> list[Source]:
    if is_ostemplate(template):
        roots = places.select(snapshot, lambda provider: template in _ostemplates(provider))
        return [Source("lxc", roots)] if roots else []
    vmid, name = _vmid_of(template), template.lower()
    return [
        Source(guest.kind, _reach(snapshot, guest), guest)
        for guest in known
        if ((guest.name or "").lower() == name if vmid is None else guest.vmid == vmid)
    ]


def _unknown(state: ClusterState, template: str) -> Invalid:
    known = {guest.name for guest in state.templates if guest.name}
    known.update(*map(_ostemplates, state.snapshot.providers.values()))
    return Invalid(f"Sync knows no template {template}.{did_you_mean(template, known)}")


def _buildable(sources: list[Source], create: GuestSpec | None) -> list[Source]:
    """Keep the sources of the type that is to be built.

    A VM template and a container template may share a name.
    """
    return [source for source in sources if create is None or source.kind == create.type]


def _ostemplates(provider: Provider) -> Collection[str]:
    volumes: Collection[str] = provider.labels.get(places.OSTEMPLATES, ())
    return volumes


def _reach(snapshot: Snapshot, template: Guest) -> frozenset[str]:
    """Find the nodes to which the template can be cloned.

    Proxmox clones to another node only if that node shares every storage of the template.
    """
    nodes = places.nodes_of(snapshot, template.cluster)
    needed = template.facts.storages

    def can_clone(node: Provider) -> bool:
        if places.node_name(node) == template.node:
            return True
        shared = node.labels.get(places.SHARED_STORAGES, ())
        return needed is not None and all(storage in shared for storage in needed)

    return frozenset(node.uuid for node in nodes if can_clone(node))


def _storages(snapshot: Snapshot, source: Source) -> Iterator[str]:
    """Find the storages on which a guest can be made from the source.

    Proxmox clones onto a local storage only on the template's own node.
    """
    for provider in snapshot.providers.values():
        if places.CONTENT_FOR[source.kind] not in provider.labels.get(places.CONTENT, ()):
            continue
        root = snapshot.providers[provider.root_uuid]
        if source.guest is None or (
            provider.labels.get(places.CLUSTER) == source.guest.cluster
            and (SHARES in provider.traits or places.node_name(root) == source.guest.node)
        ):
            yield provider.uuid
