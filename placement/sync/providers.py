"""Writes the desired providers into the ledger, around whatever an operator has added."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from placement.claims import cordons
from placement.config.cluster import ClusterSettings
from placement.ledger import custom_names, providers
from placement.ledger.transactions import Ledger, Transaction
from placement.ledger.vocabulary import Kind
from placement.model import places
from placement.model.places import ADDED
from placement.proxmox import ClusterView
from placement.scheduler.model import Backing, Provider
from placement.scheduler.names import (
    CORDONED,
    DISABLED,
    DISABLED_BECAUSE,
    DISK_GB,
    SHARES,
    custom_name,
)
from placement.scheduler.snapshot import Snapshot
from placement.sync.desired_providers import DesiredProvider, DesiredProviders, closed

UNCOUNTED = "still being imported"
BATCH = 20


def sync(
    ledger: Ledger, settings: ClusterSettings, view: ClusterView, *, guests_counted: bool
) -> DesiredProviders:
    """Write the providers that the view calls for.

    Returns what it wrote. A new node looks empty, so it is disabled until `guests_counted`.
    """
    state, owner = ledger.current(), places.sync_owner(settings.name)
    known = state.snapshot.providers
    plan = DesiredProviders(settings, view, known)
    pools = {custom_name("POOL", name) for name in settings.pools}
    if pools - state.vocabulary.names[Kind.TRAIT].keys():
        with ledger.write() as tx:
            custom_names.ensure(tx, Kind.TRAIT, pools)
    plan.warnings += _avoid_taken_names(plan.all, known)
    for each in plan.all:
        before = known.get(each.uuid)
        is_new = before is None or before.labels.get(DISABLED_BECAUSE) == UNCOUNTED
        if is_new and not guests_counted and each.parent_uuid is None:
            each.disabled_because = UNCOUNTED
    wanted = {each.uuid for each in plan.all}
    gone = [p for p in known.values() if p.owner == owner and p.uuid not in wanted]
    changed = [
        each
        for each in (*plan.all, *map(_retired, gone))
        if _merged(each, known.get(each.uuid), owner) != known.get(each.uuid)
    ]
    for start in range(0, len(changed), BATCH):
        with ledger.write() as tx:
            for each in changed[start : start + BATCH]:
                _write(tx, each, owner)
    if guests_counted and any(_removable(ledger.current().snapshot, each.uuid) for each in gone):
        with ledger.write() as tx:
            for old in sorted(gone, key=lambda provider: provider.parent_uuid is None):
                if _removable(tx.snapshot, old.uuid):
                    providers.delete(tx, tx.snapshot.providers[old.uuid])
    return plan


def _avoid_taken_names(
    wanted: Iterable[DesiredProvider], known: Mapping[str, Provider]
) -> Iterator[str]:
    holders = {provider.name: uuid for uuid, provider in known.items()}
    for each in wanted:
        if holders.setdefault(each.name, each.uuid) != each.uuid:
            taken, each.name = each.name, f"{each.name} ({each.uuid[:8]})"
            yield f"Another provider is named {taken}, so the synced one is {each.name}"


def _retired(provider: Provider) -> DesiredProvider:
    """Describe a provider that Proxmox no longer has.

    It keeps its allocations, and its labels say what it was.
    """
    labels = {k: v for k, v in provider.labels.items() if k not in (ADDED, DISABLED_BECAUSE)}
    return DesiredProvider(
        provider.uuid,
        provider.name,
        provider.parent_uuid,
        traits={SHARES} & provider.traits,
        labels=labels,
        disabled_because=places.RETIRED,
    )


def _removable(snapshot: Snapshot, uuid: str) -> bool:
    """Whether a retired provider can be deleted.

    What an operator added keeps it, except the cordon of its drain.
    """
    provider = snapshot.providers.get(uuid)
    if provider is None or provider.used or provider.inventories or provider.aggregates:
        return False
    theirs = provider.traits.difference(provider.labels[ADDED]["traits"], [CORDONED])
    return not theirs and all(other.parent_uuid != uuid for other in snapshot.providers.values())


def _write(tx: Transaction, desired: DesiredProvider, owner: str) -> None:
    before = tx.snapshot.providers.get(desired.uuid)
    if before and before.parent_uuid != desired.parent_uuid:
        before = providers.set_parent(tx, before, desired.parent_uuid)
    after = _merged(desired, before, owner)
    custom_names.ensure(tx, Kind.TRAIT, after.traits)
    custom_names.ensure(tx, Kind.CLASS, after.inventories)
    if before and before.shape() != after.shape():
        after = replace(after, generation=before.generation + 1)
    tx.put(after)


def _backing(desired: DesiredProvider, before: Provider) -> Backing | None:
    """Work out a provider's backing.

    A new storage's has nothing built. `free_space` keeps the figures from then on.
    """
    same = desired.labels.get(places.STORAGE) == before.labels.get(places.STORAGE)
    kept = before.backing if same and DISK_GB in desired.inventories else None
    if desired.measurement is None:
        return kept
    found = desired.measurement.backing
    return replace(found, free=kept.free, built=kept.built) if kept else found


def _merged(desired: DesiredProvider, before: Provider | None, owner: str) -> Provider:
    root_uuid = desired.parent_uuid or desired.uuid
    before = before or Provider(desired.uuid, desired.name, root_uuid)
    added, unknown = before.labels.get(ADDED, {}), tuple(desired.unknown)
    labels = dict(desired.labels)

    traits = desired.traits | {t for t in added.get("traits", ()) if t.startswith(unknown)}
    # The cordon comes last, so that lifting it can tell whether anything else is wrong.
    if reason := desired.disabled_because or (CORDONED in before.traits and cordons.BECAUSE):
        traits.add(DISABLED)
        labels[DISABLED_BECAUSE] = reason
    their_traits = before.traits.difference(added.get("traits", ()))
    their_aggregates = before.aggregates.difference(added.get("aggregates", ()))

    inventories = dict(desired.inventories)
    their_inventories = dict(before.inventories)
    for name in added.get("classes", ()):
        if (old := their_inventories.pop(name, None)) and name not in inventories:
            if name.startswith(unknown):
                inventories[name] = old
            elif name in before.used:
                inventories[name] = closed(old)

    labels[ADDED] = {
        "traits": sorted(traits - their_traits),
        "aggregates": sorted(desired.aggregates - their_aggregates),
        "classes": sorted(inventories),
    }
    return replace(
        before,
        name=desired.name,
        parent_uuid=desired.parent_uuid,
        owner=owner,
        labels=labels,
        backing=_backing(desired, before),
        inventories=their_inventories | inventories,
        traits=their_traits | traits,
        aggregates=their_aggregates | desired.aggregates,
    )
