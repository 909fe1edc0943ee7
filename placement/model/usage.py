"""Arithmetic on allocations."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from placement.model import places
from placement.scheduler.model import Allocations, Provider
from placement.scheduler.names import DISK_GB
from placement.scheduler.snapshot import Snapshot

Relocation = Mapping[str, Mapping[str, str]]
"""By provider and class, the provider that takes it over."""


def total(several: Iterable[Allocations]) -> dict[str, dict[str, int]]:
    summed: dict[str, dict[str, int]] = {}
    for allocations in several:
        for provider, name, amount in entries(allocations):
            held = summed.setdefault(provider, {})
            held[name] = held.get(name, 0) + amount
    return summed


def net(added: Iterable[Allocations], removed: Iterable[Allocations] = ()) -> Allocations:
    """Sum changes of usage. Unlike `total`, it keeps negative amounts."""
    summed: dict[str, dict[str, int]] = {}
    for sign, several in ((1, added), (-1, removed)):
        for provider, changes in (pair for each in several for pair in each.items()):
            held = summed.setdefault(provider, {})
            for name, amount in changes.items():
                held[name] = held.get(name, 0) + sign * amount
    return summed


def by_class(allocations: Allocations) -> dict[str, int]:
    return total({"": held} for held in allocations.values()).get("", {})


def entries(allocations: Allocations) -> list[tuple[str, str, int]]:
    return [(p, name, n) for p, held in allocations.items() for name, n in held.items() if n > 0]


def beyond(wanted: Allocations | None, held: Allocations) -> dict[str, dict[str, int]]:
    """What of `wanted` is not in `held`."""
    return total(
        {uuid: {name: amount - held.get(uuid, {}).get(name, 0)}}
        for uuid, name, amount in entries(wanted or {})
    )


def across_spaces(snapshot: Snapshot, allocations: Allocations) -> Allocations:
    """What these take from each provider, counting those that share another's space."""
    return total(
        {other: {name: math.ceil(amount * cost)}}
        for uuid, name, amount in entries(allocations)
        for other, cost in snapshot.siblings(uuid, name).items()
    )


def by_space(snapshot: Snapshot, allocations: Allocations) -> Allocations:
    """These, with all that is on one space put on the one provider that stands for it."""
    return total(
        {snapshot.first_on_space(uuid, name): {name: amount}}
        for uuid, name, amount in entries(allocations)
    )


def relocate(allocations: Allocations, relocation: Relocation) -> Allocations:
    moved = ((relocation.get(p, {}).get(name, p), name, n) for p, name, n in entries(allocations))
    return total({provider: {name: amount}} for provider, name, amount in moved)


def covering(reserved: Allocations, actual: Allocations | None) -> Allocations:
    """Return a claim's allocations: all that its guest takes, and no less than was claimed.

    Only the shortfall of each class is added, so a disk that was built on another storage than
    the claimed one is not counted twice.
    """
    actual = actual or {}
    elsewhere: dict[str, int] = {}
    for provider, name, amount in entries(actual):
        beyond = amount - reserved.get(provider, {}).get(name, 0)
        # Beyond the claim on its own storage is a larger disk, not the claimed one gone astray.
        if beyond > 0 and not (name == DISK_GB and name in reserved.get(provider, {})):
            elsewhere[name] = elsewhere.get(name, 0) + beyond
    allocated: list[Allocations] = [actual]
    for provider, name, amount in entries(reserved):
        shortfall = max(0, amount - actual.get(provider, {}).get(name, 0))
        met = min(shortfall, elsewhere.get(name, 0))
        elsewhere[name] = elsewhere.get(name, 0) - met
        allocated.append({provider: {name: shortfall - met}})
    return total(allocated)


def without(snapshot: Snapshot, allocations: Allocations, *, excess: bool = True) -> Snapshot:
    """For searches only: the snapshot as if these were released.

    With `excess` off, all that they held is free, even on an overfull provider.
    """
    lighter = []
    for uuid, held in allocations.items():
        provider = snapshot.providers[uuid]
        used = {name: amount - held.get(name, 0) for name, amount in provider.used.items()}
        if not excess:
            used = {name: n + min(0, snapshot.free_on(uuid, name)) for name, n in used.items()}
        lighter.append(replace(provider, used=used))
    return snapshot.updated(lighter)


def vacated(snapshot: Snapshot, disks: Allocations, destroyed: str | None = None) -> list[Provider]:
    """The providers of these disks, no longer counting them as built.

    How much a thin disk had written is not known, so its space returns with the next measurement.
    A thick one's returns now, if `destroyed` names the kind of guest that went with it.
    """
    changed = []
    for uuid, held in disks.items():
        provider = snapshot.providers.get(uuid)
        backing = provider.backing if provider else None
        if provider and backing and (gone := min(held.get(DISK_GB, 0), backing.built)):
            freed = gone if destroyed in provider.labels.get(places.THICK, ()) else 0
            backing = replace(backing, built=backing.built - gone, free=backing.free + freed)
            changed.append(replace(provider, backing=backing))
    return changed
