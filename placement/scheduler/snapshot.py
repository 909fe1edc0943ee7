"""Every provider at one moment. Immutable, so threads share it freely."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from placement.scheduler.model import Provider
from placement.scheduler.names import DISK_GB
from placement.scheduler.provider_index import ProviderIndex, Vector
from placement.scheduler.spaces import Spaces

Result = TypeVar("Result")


class Snapshot:
    """Arrays are built when first asked for, and handed on to successors that can use them."""

    def __init__(self, providers: Iterable[Provider] = ()) -> None:
        self._providers = {provider.uuid: provider for provider in providers}
        self._index: ProviderIndex | None = None
        self._used: dict[str, Vector] = {}
        self._spaces: Spaces | None = None
        self._free_disk: Vector | None = None
        self._memo: dict[Hashable, Any] = {}

    @property
    def providers(self) -> Mapping[str, Provider]:
        return self._providers

    @property
    def index(self) -> ProviderIndex:
        if self._index is None:
            self._index = ProviderIndex(self._providers.values())
        return self._index

    @property
    def spaces(self) -> Spaces:
        if self._spaces is None:
            self._spaces = Spaces([self._providers[uuid] for uuid in self.index.uuids])
        return self._spaces

    def cached(self, key: Hashable, work_out: Callable[[], Result]) -> Result:
        """Work something out once for this snapshot. Callers must not change the result."""
        if key not in self._memo:
            self._memo[key] = work_out()
        result: Result = self._memo[key]
        return result

    def at(self, row: int | np.intp) -> Provider:
        return self._providers[self.index.uuids[row]]

    def used(self, resource_class: str) -> Vector:
        if resource_class not in self._used:
            amounts = [self._providers[u].used.get(resource_class, 0) for u in self.index.uuids]
            self._used[resource_class] = np.array(amounts, np.float64)
        return self._used[resource_class]

    def unallocated(self, resource_class: str) -> Vector:
        """Return what capacity leaves, whether or not it is really free."""
        used = self.used(resource_class)
        if resource_class == DISK_GB:
            used = self.spaces.allocated(used)
        return self.index.inventory(resource_class).capacity - used

    def free(self, resource_class: str) -> Vector:
        """Return what each provider can still give."""
        if resource_class != DISK_GB or not self.spaces:
            return self.unallocated(resource_class)
        if self._free_disk is None:
            really_free = self.spaces.really_free(self.used(DISK_GB))
            self._free_disk = np.minimum(self.unallocated(DISK_GB), really_free)
        return self._free_disk

    def free_on(self, uuid: str, resource_class: str) -> int:
        """Return `free`, for one provider."""
        provider = self._providers[uuid]
        if resource_class != DISK_GB or provider.backing is None:
            return provider.free(resource_class)
        return int(self.free(DISK_GB)[self.index.row[uuid]])

    def disk_free(self, uuid: str) -> tuple[int, int]:
        """Return what is unallocated, and what is really free, on a provider with a backing."""
        row, used = self.index.row[uuid], self.used(DISK_GB)
        return int(self.unallocated(DISK_GB)[row]), int(self.spaces.really_free(used)[row])

    def siblings(self, uuid: str, resource_class: str) -> Mapping[str, float]:
        """Return what one unit from this provider costs each provider on its space, itself
        included.
        """
        provider = self._providers.get(uuid)
        if resource_class != DISK_GB or provider is None or provider.backing is None:
            return {uuid: 1.0}
        costs = self.spaces.siblings.get(self.index.row[uuid], {})
        return {self.index.uuids[row]: cost for row, cost in costs.items()} or {uuid: 1.0}

    def first_on_space(self, uuid: str, resource_class: str) -> str:
        """Return the provider that stands for this one's space, where that must count once."""
        siblings = self.siblings(uuid, resource_class)
        if len(siblings) == 1:
            return uuid
        return max(siblings, key=lambda each: self._providers[each].inventories[DISK_GB].capacity)

    def updated(self, changed: Collection[Provider], removed: Collection[str] = ()) -> "Snapshot":
        """Return the snapshot after these removals, then these changes."""
        if not changed and not removed:
            return self
        successor = Snapshot()
        successor._providers = self._providers.copy()
        for uuid in removed:
            successor._providers.pop(uuid, None)
        successor._providers.update((provider.uuid, provider) for provider in changed)
        index = self._index
        if index and not removed and all(map(self._has_same_shape, changed)):
            successor._index = index
            if all(self._providers[each.uuid].backing == each.backing for each in changed):
                successor._spaces = self._spaces
            for resource_class, before in self._used.copy().items():
                after = successor._used[resource_class] = before.copy()
                for provider in changed:
                    after[index.row[provider.uuid]] = provider.used.get(resource_class, 0)
        return successor

    def emptied(self) -> "Snapshot":
        """Return the same providers with nothing allocated and no disk written, for searches."""
        empty = _Empty()
        empty._providers, empty._index = self._providers, self.index
        empty._spaces = Spaces(())
        return empty

    def reshaped_since(self, earlier: "Snapshot") -> list[Provider]:
        """List the providers that came, went or changed in more than usage, as each has them."""
        if self._index and self._index is earlier._index:
            return []
        return [
            provider
            for one, other in ((self, earlier), (earlier, self))
            for provider in one._providers.values()
            if not other._has_same_shape(provider)
        ]

    def _has_same_shape(self, provider: Provider) -> bool:
        known = self._providers.get(provider.uuid)
        return known is not None and known.shape() == provider.shape()


class _Empty(Snapshot):
    def used(self, resource_class: str) -> Vector:
        return np.zeros(self.index.size)
