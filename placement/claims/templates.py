"""Where a guest can be made from a template: a name, a VMID, or a container's ostemplate."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from sqlalchemy import func

from placement.errors import Invalid, did_you_mean
from placement.ledger.books import Reading
from placement.model import places
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.guest_spec import Blueprint, is_ostemplate
from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB, SHARES
from placement.scheduler.query import Query, Restriction
from placement.scheduler.snapshot import Snapshot
from placement.store.guest_rows import GUESTS

_CONTENT = {"qemu": "images", "lxc": "rootdir"}
_PRESENT = GUESTS.c.template, GUESTS.c.missing_since.is_(None)


@dataclass(frozen=True)
class Source:
    """One template of that name. Often each node has a copy of its own."""

    kind: str
    roots: frozenset[str]
    """The nodes that a guest can be made on."""
    guest: Guest | None = None
    """None for an ostemplate."""


def applied(tx: Reading, template: str, create: Blueprint | None, query: Query) -> Query:
    """The query, held to the nodes that can use the template and the storages that suit it."""
    found = _sources(tx, template)
    if not found:
        raise _unknown(tx, template)
    if create and not any(source.kind == create.type for source in found):
        raise Invalid(
            f"create.type is {create.type}, but {template} is a {found[0].kind} template."
        )
    found = _buildable(found, create)
    roots = frozenset().union(*(source.roots for source in found))
    nodes = Restriction("template", f"unable to use the template {template}", roots)
    suitable = frozenset(uuid for source in found for uuid in _storages(tx.snapshot, source))
    disks = Restriction("template", f"without a storage that suits {template}", suitable)
    groups = tuple(replace(group, only=(*group.only, (DISK_GB, disks))) for group in query.groups)
    return replace(query, groups=groups, restrictions=(*query.restrictions, nodes))


def with_source(tx: Reading, claim: Claim, template: str | None) -> Claim:
    """The claim, naming the template for its node. A copy on that node itself comes first."""
    if template is None or GUESTS.one(tx.connection, consumer_uuid=claim.uuid):
        return claim
    sources = _buildable(_sources(tx, template), claim.asked.create)
    usable = [s.guest for s in sources if s.guest and claim.root_uuid in s.roots]
    best = min(usable, key=lambda guest: (guest.node != claim.node, guest.vmid), default=None)
    found = {
        "template_vmid": best and best.vmid,
        "template_node": best.node if best else claim.node,
    }
    return replace(claim, details={**claim.details, **found})


def _sources(tx: Reading, template: str) -> list[Source]:
    if is_ostemplate(template):
        roots = places.select(tx.snapshot, lambda provider: template in _ostemplates(provider))
        return [Source("lxc", roots)] if roots else []
    is_vmid = template.isascii() and template.isdigit() and len(template) <= 9
    named = (
        GUESTS.c.vmid == int(template) if is_vmid else func.lower(GUESTS.c.name) == template.lower()
    )
    found = GUESTS.where(tx.connection, *_PRESENT, named)
    return [Source(guest.kind, _reach(tx.snapshot, guest), guest) for guest in found]


def _buildable(sources: list[Source], create: Blueprint | None) -> list[Source]:
    """A VM template and a container template may share a name."""
    return [source for source in sources if create is None or source.kind == create.type]


def _unknown(tx: Reading, template: str) -> Invalid:
    known = {guest.name for guest in GUESTS.where(tx.connection, *_PRESENT) if guest.name}
    known.update(*map(_ostemplates, tx.snapshot.providers.values()))
    return Invalid(f"Sync knows no template {template}.{did_you_mean(template, known)}")


def _ostemplates(provider: Provider) -> Collection[str]:
    volumes: Collection[str] = provider.labels.get(places.OSTEMPLATES, ())
    return volumes


def _reach(snapshot: Snapshot, template: Guest) -> frozenset[str]:
    """Proxmox clones to another node only if that node shares every storage of the template."""
    nodes = places.nodes_of(snapshot, template.cluster)
    needed = template.facts.storages

    def can_clone(node: Provider) -> bool:
        if places.node_name(node) == template.node:
            return True
        shared = node.labels.get(places.SHARED_STORAGES, ())
        return needed is not None and all(storage in shared for storage in needed)

    return frozenset(node.uuid for node in nodes if can_clone(node))


def _storages(snapshot: Snapshot, source: Source) -> Iterator[str]:
    """Proxmox clones onto a local storage only on the template's own node."""
    for provider in snapshot.providers.values():
        if _CONTENT[source.kind] not in provider.labels.get(places.CONTENT, ()):
            continue
        root = snapshot.providers[provider.root_uuid]
        if source.guest is None or (
            provider.labels.get(places.CLUSTER) == source.guest.cluster
            and (SHARES in provider.traits or places.node_name(root) == source.guest.node)
        ):
            yield provider.uuid
