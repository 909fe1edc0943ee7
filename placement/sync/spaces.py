"""Which storages draw on the same space. No field of Proxmox says so.

Their definitions often show it. Where they cannot, equal free space is taken for it: to join two
by mistake only holds capacity back, and only until one of them is written to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from placement.proxmox.resources import Storage
from placement.proxmox.storage_replies import CephPool, Definition
from placement.units import GIB, MIB

_TOLERANCE = 256 * MIB
"""Proxmox measures one storage after another, while guests write."""
_DIRECTORIES = {"dir", "btrfs"}
_SHARES = {"nfs", "cifs"}
_USUAL_COPIES = (2, 3, 4)

Pools = Mapping[str, CephPool]


@dataclass(frozen=True)
class Share:
    """One storage's view of its space."""

    first: str
    """The first storage on that space, by name."""
    weight: float
    total_bytes: int
    """With what the others hold of it. 0 if it is not known."""


def shares(storages: Sequence[Storage], pools: Pools) -> dict[str, Share]:
    """By name, for the local storages of one node, or for a cluster's shared ones."""
    groups = {each.name: [each] for each in storages}
    for one, other in combinations(storages, 2):
        if groups[one.name] is not groups[other.name] and _on_one_space(one, other, pools):
            joined = sorted(groups[one.name] + groups[other.name], key=lambda each: each.name)
            groups |= {each.name: joined for each in joined}
    return {each.name: _share(each, groups[each.name], pools) for each in storages}


def _share(storage: Storage, group: Sequence[Storage], pools: Pools) -> Share:
    measured = [each for each in group if each.total_bytes]
    if not storage.total_bytes:
        return Share(group[0].name, 1.0, 0)
    weights = _weights(measured, pools)
    distinct: list[Storage] = []
    for each in sorted(measured, key=lambda each: len(_definition(each).dataset)):
        if not any(_includes(outer, each) for outer in distinct):
            distinct.append(each)
    used = sum(each.used_bytes * weights[each.name] for each in distinct) / weights[storage.name]
    total = storage.total_bytes - storage.used_bytes + round(used)
    return Share(group[0].name, weights[storage.name], total)


def _on_one_space(one: Storage, other: Storage, pools: Pools) -> bool:
    here, there, types = _definition(one), _definition(other), {one.type, other.type}
    if here.server != there.server:
        return False
    if len(types) == 1 and here.device and here.device == there.device:
        return True
    if types == {"rbd"}:
        return _on_the_same_osds(one, other, pools)
    if not (one.total_bytes and other.total_bytes and _agree(one.free_bytes, other.free_bytes)):
        return False
    is_unknown = len(types) == 1 and not (one.definition and other.definition)
    is_on_zfs = bool(types & _DIRECTORIES) and types <= {*_DIRECTORIES, "zfspool"}
    return is_unknown or is_on_zfs or types <= _SHARES


def _on_the_same_osds(one: Storage, other: Storage, pools: Pools) -> bool:
    """Whether two Ceph storages share their disks.

    Each pool reports all the free space, divided by its own number of copies.
    """
    here, there = _pool(one, pools), _pool(other, pools)
    if here and there and here.rule == there.rule:
        return True
    # Two rules may still overlap. Two empty sets of like disks are no sign of that.
    if here and there and one.used_bytes + other.used_bytes < GIB:
        return False
    copies = ([pool.copies] if pool and pool.copies else _USUAL_COPIES for pool in (here, there))
    return bool(one.total_bytes and other.total_bytes) and any(
        _agree(one.free_bytes * mine / theirs, other.free_bytes)
        for mine, theirs in product(*copies)
    )


def _weights(group: Sequence[Storage], pools: Pools) -> dict[str, float]:
    if len(group) == 1 or group[0].type != "rbd":
        return {each.name: 1.0 for each in group}
    known = {
        each.name: pool.copies for each in group if (pool := _pool(each, pools)) and pool.copies
    }
    if len(known) == len(group):
        return {name: float(copies) for name, copies in known.items()}
    most = max(each.free_bytes for each in group)
    # A pool's quota lowers its free space too, so the ratio is believed only so far.
    ratios = {each.name: most / each.free_bytes if each.free_bytes else 1.0 for each in group}
    return {name: round(min(ratio, max(_USUAL_COPIES)), 3) for name, ratio in ratios.items()}


def _includes(outer: Storage, inner: Storage) -> bool:
    """Whether what the one reports as used covers the other's."""
    above, below = _definition(outer).dataset, _definition(inner).dataset
    if above and below:
        return f"{below}/".startswith(f"{above}/")
    return _agree(outer.used_bytes, inner.used_bytes)


def _pool(storage: Storage, pools: Pools) -> CephPool | None:
    definition = _definition(storage)
    return None if definition.server else pools.get(definition.device)


def _definition(storage: Storage) -> Definition:
    return storage.definition or Definition()


def _agree(one: float, other: float) -> bool:
    return abs(one - other) <= _TOLERANCE
