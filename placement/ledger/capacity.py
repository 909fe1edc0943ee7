"""The one check of capacity, and the arithmetic of usage. Pure, so that planners share it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from placement.errors import Conflict, listing
from placement.ledger.values import Consumer, Write
from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB, SET_ASIDE
from placement.scheduler.snapshot import Snapshot

Growth = Mapping[str, Mapping[str, int]]
"""The net change of usage, by provider and class."""


class DoesNotFit(Conflict):
    """Its code is the default one, which is what Placement's clients expect here."""


def growth_of(writes: Sequence[Write], before: Iterable[Consumer]) -> Growth:
    """Work out how these writes change usage. `before` are their consumers, as they are."""
    growth: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for sign, holders in ((1, writes), (-1, before)):
        for holder in holders:
            for uuid, resources in holder.allocations.items():
                for name, amount in resources.items():
                    growth[uuid][name] += sign * amount
    return growth


def grown(provider: Provider, changes: Mapping[str, int]) -> Provider:
    """The provider with these amounts added to its usage. They may be negative."""
    sums = {name: provider.used.get(name, 0) + more for name, more in changes.items()}
    used = {name: amount for name, amount in {**provider.used, **sums}.items() if amount}
    backing = provider.backing
    if backing and backing.built > used.get(DISK_GB, 0):
        # Its data may still be there, so giving up an allocation frees no real space.
        backing = replace(backing, built=used.get(DISK_GB, 0))
    return replace(provider, used=used, backing=backing)


def check(snapshot: Snapshot, writes: Sequence[Write], growth: Growth) -> None:
    """Refuse writes that would make or worsen an excess. They may keep or shrink one."""
    known = snapshot.providers
    for each in writes:
        for uuid, resources in each.allocations.items():
            provider = known[uuid]
            for name, amount in resources.items():
                more = growth[uuid][name]
                # What sync found may break the unit limits, and must still be able to change hands.
                if more > 0 or not each.owner:
                    _check_units(provider, name, amount)
                if more > 0:
                    _check_free(snapshot, provider, name, growth)
                if more > 0 and not each.owner and SET_ASIDE in known[provider.root_uuid].traits:
                    raise DoesNotFit(
                        f"{provider.name} is set aside for reservations.",
                        code="placement.set_aside",
                    )


def _check_units(provider: Provider, name: str, amount: int) -> None:
    inventory = provider.inventories.get(name)
    if inventory is None:
        raise DoesNotFit(f"{provider.name} has no inventory of {name}.")
    if not inventory.allows(amount):
        raise DoesNotFit(
            f"{provider.name} gives {name} from {inventory.min_unit:,} to {inventory.max_unit:,} "
            f"in steps of {inventory.step_size:,}, so not {amount:,}."
        )


def _check_free(snapshot: Snapshot, provider: Provider, name: str, growth: Growth) -> None:
    more, free = growth[provider.uuid][name], snapshot.free_on(provider.uuid, name)
    if more > free:
        used, capacity = provider.used.get(name, 0), provider.inventories[name].capacity
        really = f", but only {max(0, free):,} are really free" if free < capacity - used else ""
        raise DoesNotFit(
            f"{provider.name} has no capacity for {more:,} more {name}: "
            f"{used:,} of {capacity:,} are in use{really}."
        )
    costs = snapshot.siblings(provider.uuid, name)
    growing = [uuid for uuid in costs if growth.get(uuid, {}).get(name, 0) > 0]
    if len(growing) > 1:
        together = sum(growth[uuid][name] / costs[uuid] for uuid in growing)
        most = max(snapshot.free_on(uuid, name) / costs[uuid] for uuid in growing)
        if round(together - most, 6) > 0:
            names = listing(snapshot.providers[uuid].name for uuid in growing)
            raise DoesNotFit(
                f"{names} draw on the same space, which has capacity for "
                f"{most:,.0f} more {name}, not {together:,.0f}."
            )
