"""Small snapshots, written tersely. A provider's UUID is its name."""

from placement.scheduler.model import Inventory, Provider
from placement.scheduler.names import SHARES
from placement.scheduler.query import Group, Preference, Query
from placement.scheduler.search import search
from placement.scheduler.snapshot import Snapshot


def provider(name, parent=None, traits=(), aggregates=(), owner=None, labels=None, **inventory):
    """A class is given as a total, or as (used, total). A parent must be a root."""
    pairs = {c: n if isinstance(n, tuple) else (0, n) for c, n in inventory.items()}
    return Provider(
        uuid=name,
        name=name,
        root_uuid=parent or name,
        parent_uuid=parent,
        inventories={
            c: total if isinstance(total, Inventory) else Inventory(total)
            for c, (_, total) in pairs.items()
        },
        used={c: used for c, (used, _) in pairs.items()},
        traits=frozenset(traits),
        aggregates=frozenset(aggregates),
        owner=owner,
        labels=labels or {},
    )


def shared(name, aggregate="all", **inventory):
    return provider(name, traits=[SHARES], aggregates=[aggregate], **inventory)


def asking(**resources):
    return Query((Group("", resources),))


def order(providers, query, limit=None, **preference):
    """The candidates, each as its providers joined by `+`."""
    found = search(Snapshot(providers), query, Preference(**preference), limit)
    return ["+".join(sorted(found.allocations(index))) for index in range(len(found))]


def with_devices(nodes, devices):
    for node in (f"pve{number}" for number in range(nodes)):
        yield provider(node, VCPU=64)
        yield from (provider(f"{node}-gpu{n}", node, VGPU=1) for n in range(devices))


def device_groups(count, **options):
    groups = [Group(str(number + 1), {"VGPU": 1}) for number in range(count)]
    return Query((Group("", {"VCPU": 1}), *groups), **options)
