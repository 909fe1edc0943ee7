"""The constraints that an operator puts on storages: a cluster's default, and those excluded."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from placement.errors import Forbidden
from placement.model import places
from placement.model.state import ClusterState
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.scheduler.names import DISK_GB, custom_name
from placement.scheduler.query import Group, Restriction
from placement.scheduler.snapshot import Snapshot


@dataclass(frozen=True)
class DefaultStorage(ProviderRestriction):
    """Rules out a cluster's other storages, unless the request itself rules out the default."""

    own: frozenset[str] = frozenset()
    """The default's providers."""

    def gives_way(self, snapshot: Snapshot, group: Group) -> bool:
        """Say whether the default could not serve this group, however empty it were."""
        index = snapshot.index
        left = self.own
        for name, only in group.only:
            if name == DISK_GB:
                left = left & only.uuids if only.keep else left - only.uuids
        usable = index.among(left) & ~index.with_any_trait(group.forbidden)
        for clause in group.required:
            having = index.with_any_trait(clause)
            # A trait that some node has may be the node's own, and then says nothing of disks.
            if not (having & index.nodes).any() and having[index.among(self.uuids)].any():
                usable &= having
        return bool(self.own) and not usable.any()


def default_storage(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Put each new disk that names no storage on its cluster's default."""
    clusters = [each for each in state.settings.clusters if each.default_storage]
    if not (clusters and demand.uses_default_storage):
        return
    parts = tuple(key for key, storage in new_disks(demand).items() if storage is None)
    snapshot, index = state.snapshot, state.snapshot.index
    for cluster in clusters if parts else ():
        name = str(cluster.default_storage)
        own = _providers(snapshot, cluster.name, [name])
        disks = index.owned_by([places.sync_owner(cluster.name)])
        disks &= index.inventory(DISK_GB).total > 0
        others = frozenset(index.uuid_objects[disks]) - own
        reason = f"without the storage {name} (default_storage)"
        yield DefaultStorage("storage", reason, others, keep=False, parts=parts, own=own)


def excluded_storages(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Put no new disk on an excluded storage. A disk that is on one may move with its guest."""
    snapshot, known = state.snapshot, state.snapshot.providers
    excluded = frozenset().union(
        *(
            _providers(snapshot, each.name, each.excluded_storages)
            for each in state.settings.clusters
            if each.excluded_storages
        )
    )
    if not excluded:
        return
    reason = "with no storage for it but those in excluded_storages"
    if demand.mode is Mode.MOVE:
        held = (known[uuid] for uuid in demand.workload.local(snapshot))
        on = {each.labels.get(places.STORAGE) for each in held if _holds_disk(demand, each.uuid)}
        barred = frozenset(
            uuid for uuid in excluded if known[uuid].labels[places.STORAGE] not in on
        )
        yield ProviderRestriction("storage", reason, barred, keep=False)
    elif new := new_disks(demand):
        for name in filter(None, new.values()):
            if places.storages_named(snapshot, name) <= excluded:
                raise Forbidden(
                    f"The storage {name} takes no new disks: it is in excluded_storages.",
                    code="placement.not_allowed",
                )
        yield ProviderRestriction("storage", reason, excluded, keep=False, parts=tuple(new))


def _holds_disk(demand: Demand, provider: str) -> bool:
    return DISK_GB in demand.workload.allocations[provider]


def new_disks(demand: Demand) -> dict[str, str | None]:
    """Find the disks that have no place yet: by part, the storage that the request names."""
    request, claim = demand.request, demand.workload.claim
    if request is None or request.adopt or demand.leaves:
        return {}
    named = [request.storage] * (DISK_GB in request.resources)
    named += [disk.storage for disk in request.disks]
    placed = claim.parts if claim else {}
    asked = zip(request.disk_keys, named, strict=True)
    return {key: storage for key, storage in asked if key not in placed}


def _providers(snapshot: Snapshot, cluster: str, names: Collection[str]) -> frozenset[str]:
    index, wanted = snapshot.index, {name.lower() for name in names}
    found = index.with_any_trait(custom_name("STORAGE", name) for name in names)
    uuids = index.uuid_objects[found & index.owned_by([places.sync_owner(cluster)])]
    # Ids that differ only in punctuation have the same trait.
    labelled = ((uuid, snapshot.providers[uuid].labels.get(places.STORAGE, "")) for uuid in uuids)
    return frozenset(uuid for uuid, name in labelled if name.lower() in wanted)
