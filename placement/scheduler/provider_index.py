"""Providers as array rows: everything about them but their usage."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from placement.lazy import cached_property
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.names import SHARES, is_device

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Vector = NDArray[np.float64]
Key = TypeVar("Key")

_NO_INVENTORY = Inventory(total=0)


@dataclass(frozen=True)
class InventoryArrays:
    """One resource class's inventories, a row per provider."""

    total: Vector
    capacity: Vector
    min_unit: Vector
    max_unit: Vector
    step_size: Vector

    @cached_property
    def _unrestricted(self) -> tuple[float, float]:
        """The range of amounts that every provider allows; empty if any has a step."""
        if (self.step_size > 1).any():
            return 1, 0
        return self.min_unit.max(initial=1), self.max_unit.min(initial=np.inf)

    def allows(self, amount: int) -> Mask | None:
        """Return where the unit limits allow this amount; None for everywhere."""
        least, most = self._unrestricted
        if least <= amount <= most:
            return None
        allowed: Mask = amount % self.step_size == 0
        return allowed & (self.min_unit <= amount) & (amount <= self.max_unit)


class ProviderIndex:
    """Rows run tree by tree in the order of the roots' names, which is how ties go by name.

    A *link* joins a root to a provider that it can draw on: one in its own tree, or a sharing
    provider in an aggregate with its tree. Links are sorted by root. Filters are masks over them.
    """

    def __init__(self, providers: Iterable[Provider]) -> None:
        by_uuid = {provider.uuid: provider for provider in providers}
        self._providers = sorted(
            by_uuid.values(),
            key=lambda p: (by_uuid[p.root_uuid].name, p.parent_uuid is not None, p.name),
        )
        self.size = len(self._providers)
        self.uuids = [provider.uuid for provider in self._providers]
        self.row = {uuid: row for row, uuid in enumerate(self.uuids)}
        self.parent = [self.row.get(p.parent_uuid or "") for p in self._providers]
        self.root: Rows = np.array([self.row[p.root_uuid] for p in self._providers], np.intp)
        self._inventories: dict[str, InventoryArrays] = {}
        self._by_trait = self._invert(lambda provider: provider.traits)
        self._by_aggregate = self._invert(lambda provider: provider.aggregates)
        self.sharing = self.with_any_trait([SHARES])
        self.link_root, self.link_provider = self._links()
        self.is_flat = np.array_equal(self.link_root, np.arange(self.size))
        """Every provider stands alone, so that links, roots and rows are all the same."""

    def inventory(self, resource_class: str) -> InventoryArrays:
        if resource_class not in self._inventories:
            found = [p.inventories.get(resource_class, _NO_INVENTORY) for p in self._providers]
            table = [(i.total, i.capacity, i.min_unit, i.max_unit, i.step_size) for i in found]
            columns = np.array(table, np.float64).reshape(self.size, 5).T.copy()
            self._inventories[resource_class] = InventoryArrays(*columns)
        return self._inventories[resource_class]

    def has_trait(self, trait: str) -> bool:
        """Whether any provider has it."""
        return trait in self._by_trait

    def with_any_trait(self, traits: Iterable[str]) -> Mask:
        return self._mask(self._by_trait[t] for t in traits if t in self._by_trait)

    def in_any_aggregate(self, aggregates: Iterable[str]) -> Mask:
        return self._mask(self._by_aggregate[a] for a in aggregates if a in self._by_aggregate)

    def among(self, uuids: Iterable[str]) -> Mask:
        return self._mask([[self.row[uuid] for uuid in uuids if uuid in self.row]])

    def owned_by(self, owners: Iterable[str | None]) -> Mask:
        return self._mask(self.by_owner[owner] for owner in owners if owner in self.by_owner)

    def roots_with(self, links: Mask) -> Mask:
        """Return the roots that have at least one of these links."""
        return self._mask([self.link_root[links]])

    def sum_by_root(self, by_link: Vector | Mask) -> Vector:
        return np.bincount(self.link_root, by_link, self.size).astype(np.float64, copy=False)

    @cached_property
    def by_owner(self) -> dict[str | None, Rows]:
        return self._invert(lambda provider: [provider.owner])

    @cached_property
    def uuid_objects(self) -> NDArray[np.object_]:
        """`uuids`, for picking many at once."""
        return np.array(self.uuids, np.object_)

    @cached_property
    def uuid_bytes(self) -> NDArray[np.bytes_]:
        return np.array(self.uuids, "S36")

    @cached_property
    def nodes(self) -> Mask:
        """Roots that can host a guest, as opposed to shared storage."""
        return self._mask([self.root]) & ~self.sharing

    @cached_property
    def device_classes(self) -> tuple[str, ...]:
        offered = {name for provider in self._providers for name in provider.inventories}
        return tuple(sorted(filter(is_device, offered)))

    @cached_property
    def parents(self) -> frozenset[int | None]:
        return frozenset(self.parent)

    def lineage(self, row: int) -> set[int]:
        """Return this row and all its ancestors."""
        line = {row}
        while (above := self.parent[row]) is not None:
            line.add(row := above)
        return line

    def _mask(self, groups: Iterable[Rows | list[int]]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        for rows in groups:
            mask[rows] = True
        return mask

    def _invert(self, keys: Callable[[Provider], Iterable[Key]]) -> dict[Key, Rows]:
        found = defaultdict(list)
        for row, provider in enumerate(self._providers):
            for key in keys(provider):
                found[key].append(row)
        return {key: np.array(rows, np.intp) for key, rows in found.items()}

    def _links(self) -> tuple[Rows, Rows]:
        roots, providers = [self.root], [np.arange(self.size)]
        for row in np.flatnonzero(self.sharing):
            anchors = np.unique(self.root[self.in_any_aggregate(self._providers[row].aggregates)])
            roots.append(anchors[anchors != self.root[row]])
            providers.append(np.full(len(roots[-1]), row))
        all_roots = np.concatenate(roots)
        order = np.argsort(all_roots, kind="stable")
        return all_roots[order], np.concatenate(providers)[order]
