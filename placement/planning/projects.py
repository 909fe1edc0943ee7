"""The clusters, node pools, storages and IP pools that a project is limited to."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from placement.config.settings import Quota, Settings
from placement.errors import Forbidden, listing
from placement.ledger.values import Consumer, Write
from placement.model import places, usage
from placement.model.state import ClusterState
from placement.planning.demand import Demand, Mode, ProviderRestriction
from placement.planning.rules import with_any_trait
from placement.planning.storage_policy import new_disks
from placement.scheduler.names import DISK_GB, custom_name
from placement.scheduler.query import Query, Restriction
from placement.scheduler.snapshot import Snapshot

_UNLIMITED = Quota()


class OffLimits(Forbidden):
    code = "placement.not_allowed"

    def __init__(self, settings: Settings, project: str, key: str, what: str) -> None:
        allowed = listing(getattr(settings.quotas[project], key))
        super().__init__(
            f"The project {project} may not use {what}. quotas.{project}.{key} allows: {allowed}."
        )


def nodes(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    project, request = demand.workload.limited_as, demand.request
    if request and request.cluster and demand.mode is Mode.ARRIVE:
        _check_named(state.settings, project, "clusters", "the cluster", request.cluster)
    yield from node_limits(state.snapshot, state.settings, project).values()


def storages(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """Keep new disks to the project's storages. One that is elsewhere may move with its guest."""
    snapshot, project = state.snapshot, demand.workload.limited_as
    if (limit := storage_limit(snapshot, state.settings, project)) is None:
        return
    if demand.mode is Mode.MOVE:
        own = (snapshot.providers[uuid] for uuid in demand.workload.allocations)
        ids = [each.labels[places.STORAGE] for each in own if places.STORAGE in each.labels]
        yield ProviderRestriction(limit.rule, limit.reason, limit.uuids | _named(snapshot, ids))
    elif new := new_disks(demand):
        for name in filter(None, new.values()):
            if limit.uuids.isdisjoint(places.storages_named(snapshot, name)):
                raise OffLimits(state.settings, project, "storages", f"the storage {name}")
        yield ProviderRestriction(limit.rule, limit.reason, limit.uuids, parts=tuple(new))


def growth(state: ClusterState, demand: Demand) -> Iterator[Restriction]:
    """What a claim holds outside its project's limits may stay and shrink, but not grow."""
    request, claim, held = demand.request, demand.workload.claim, demand.workload.allocations
    if not (request and claim and claim.project in state.settings.quotas):
        return
    had = usage.by_class(held)
    if demand.mode is Mode.RESIZE and any(n > had.get(c, 0) for c, n in request.totals.items()):
        yield from node_limits(state.snapshot, state.settings, claim.project).values()
    limit = storage_limit(state.snapshot, state.settings, claim.project)
    if limit and demand.mode in (Mode.RESIZE, Mode.STAY):
        sizes = [request.resources[DISK_GB]] if DISK_GB in request.resources else []
        sizes += [disk.size for disk in request.disks]
        asked = dict(zip(request.disk_keys, sizes, strict=True))
        on = {key: claim.parts[key]["provider"] for key in asked if key in claim.parts}
        grown = usage.beyond(usage.total({on[key]: {DISK_GB: asked[key]}} for key in on), held)
        if parts := tuple(key for key in on if on[key] in grown):
            yield ProviderRestriction(limit.rule, limit.reason, limit.uuids, parts=parts)


def limited(query: Query, snapshot: Snapshot, settings: Settings, project: str) -> Query:
    """Leave out the candidates that the project could not allocate."""
    on_nodes = node_limits(snapshot, settings, project).values()
    query = replace(query, restrictions=(*query.restrictions, *on_nodes))
    if disks := storage_limit(snapshot, settings, project):
        groups = (replace(group, only=(*group.only, (DISK_GB, disks))) for group in query.groups)
        return replace(query, groups=tuple(groups))
    return query


def check_ip_pool(settings: Settings, project: str | None, name: str) -> None:
    _check_named(settings, project or "", "ip_pools", "the IP pool", name)


def check_writes(
    snapshot: Snapshot, settings: Settings, writes: Sequence[Write], before: Collection[Consumer]
) -> None:
    """Refuse direct allocations that give a project more of a provider which is off limits.

    `before` are their consumers, as they were. One that changes its project is all new to that.
    """
    for project in sorted({each.project for each in writes} & settings.quotas.keys()):
        held = usage.total(each.allocations for each in before if each.project == project)
        wanted = usage.total(each.allocations for each in writes if each.project == project)
        on_nodes = node_limits(snapshot, settings, project)
        disks = storage_limit(snapshot, settings, project)
        for uuid, grown in usage.beyond(wanted, held).items():
            provider = snapshot.providers[uuid]
            is_on_node = places.is_node(snapshot.providers[provider.root_uuid])
            for key, limit in on_nodes.items():
                if is_on_node and provider.root_uuid not in limit.uuids:
                    raise OffLimits(settings, project, key, provider.name)
            if disks and DISK_GB in grown and uuid not in disks.uuids:
                raise OffLimits(settings, project, "storages", f"the disks of {provider.name}")


def node_limits(snapshot: Snapshot, settings: Settings, project: str) -> dict[str, Restriction]:
    """By the key of the project's quota that sets each."""
    quota, found = settings.quotas.get(project, _UNLIMITED), {}
    for key, kind, names in (
        ("clusters", "CLUSTER", quota.clusters),
        ("pools", "POOL", quota.pools),
    ):
        if names is not None:
            uuids = with_any_trait(snapshot, frozenset(custom_name(kind, each) for each in names))
            found[key] = Restriction("project", f"outside quotas.{project}.{key}", uuids)
    return found


def storage_limit(snapshot: Snapshot, settings: Settings, project: str) -> Restriction | None:
    if (names := settings.quotas.get(project, _UNLIMITED).storages) is None:
        return None
    reason = f"without a storage of quotas.{project}.storages"
    return Restriction("project", reason, _named(snapshot, names))


def _named(snapshot: Snapshot, names: Collection[str]) -> frozenset[str]:
    wanted = {name.lower() for name in names}
    return places.select(
        snapshot, lambda each: each.labels.get(places.STORAGE, each.name).lower() in wanted
    )


def _check_named(settings: Settings, project: str, key: str, what: str, name: str) -> None:
    allowed = getattr(settings.quotas.get(project, _UNLIMITED), key)
    if allowed is not None and name.lower() not in map(str.lower, allowed):
        raise OffLimits(settings, project, key, f"{what} {name}")
