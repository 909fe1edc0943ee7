"""Every provider at one moment. Immutable, so threads share it freely."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from placement.scheduler.layout import Layout, Vector
from placement.scheduler.model import Provider


class Snapshot:
    """Arrays are built when first asked for, and handed on to successors that can use them."""

    def __init__(self, providers: Iterable[Provider] = ()) -> None:
        self._providers = {provider.uuid: provider for provider in providers}
        self._layout: Layout | None = None
        self._used: dict[str, Vector] = {}

    @property
    def providers(self) -> Mapping[str, Provider]:
        return self._providers

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._layout = Layout(self._providers.values())
        return self._layout

    def at(self, row: int | np.intp) -> Provider:
        return self._providers[self.layout.uuids[row]]

    def used(self, resource_class: str) -> Vector:
        if resource_class not in self._used:
            amounts = [self._providers[u].used.get(resource_class, 0) for u in self.layout.uuids]
            self._used[resource_class] = np.array(amounts, np.float64)
        return self._used[resource_class]

    def free(self, resource_class: str) -> Vector:
        return self.layout.stock(resource_class).capacity - self.used(resource_class)

    def updated(self, changed: Collection[Provider], removed: Collection[str] = ()) -> "Snapshot":
        """The snapshot after these removals, then these changes."""
        if not changed and not removed:
            return self
        successor = Snapshot()
        successor._providers = self._providers.copy()
        for uuid in removed:
            successor._providers.pop(uuid, None)
        successor._providers.update((provider.uuid, provider) for provider in changed)
        layout = self._layout
        if layout and not removed and all(map(self._has_same_shape, changed)):
            successor._layout = layout
            for resource_class, before in self._used.copy().items():
                after = successor._used[resource_class] = before.copy()
                for provider in changed:
                    after[layout.row[provider.uuid]] = provider.used.get(resource_class, 0)
        return successor

    def emptied(self) -> "Snapshot":
        """For searches only: the same providers with nothing allocated."""
        empty = _Empty()
        empty._providers, empty._layout = self._providers, self.layout
        return empty

    def _has_same_shape(self, provider: Provider) -> bool:
        known = self._providers.get(provider.uuid)
        return known is not None and known.shape() == provider.shape()


class _Empty(Snapshot):
    def used(self, resource_class: str) -> Vector:
        return np.zeros(self.layout.size)
