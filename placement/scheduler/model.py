"""Providers and their inventories, as immutable values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_UNIT = 2**31 - 1
MAX_CAPACITY = 2**53  # The search counts in floats, which are exact up to here.

Resources = Mapping[str, int]
"""Amounts by resource class."""

Allocations = Mapping[str, Resources]
"""Resources by provider UUID."""

Key = tuple[str, str]
"""A provider's UUID and a resource class."""


@dataclass(frozen=True, slots=True)
class Inventory:
    total: int
    reserved: int = 0
    min_unit: int = 1
    max_unit: int = MAX_UNIT
    step_size: int = 1
    allocation_ratio: float = 1.0

    @property
    def capacity(self) -> int:
        return int(min((self.total - self.reserved) * self.allocation_ratio, MAX_CAPACITY))

    def allows(self, amount: int) -> bool:
        """Whether one consumer may hold this amount, whatever is free."""
        return self.min_unit <= amount <= self.max_unit and amount % self.step_size == 0


@dataclass(frozen=True, slots=True)
class Backing:
    """The real space behind a provider's DISK_GB, as last measured. It moves no generation."""

    space: str
    """Providers that name the same one draw on the same space."""
    weight: float
    """How much of the space one unit takes, as with a Ceph pool's replicas."""
    free: int
    built: int
    """How much of what is allocated the measurement includes. The rest is yet to be written."""


@dataclass(frozen=True, slots=True)
class Provider:
    uuid: str
    name: str
    root_uuid: str
    parent_uuid: str | None = None
    generation: int = 0
    inventories: Mapping[str, Inventory] = field(default_factory=dict)
    used: Resources = field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()
    owner: str | None = None
    """Who manages it; None for a provider made through the Placement API."""
    labels: Mapping[str, Any] = field(default_factory=dict)
    """The owner's notes."""
    backing: Backing | None = None
    updated_at: float = 0.0
    stamp: int = 0
    """The random stamp of the revision that last wrote it."""
    memo: dict[Any, bytes] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Renderings of this very value. A changed provider is a new object, so none goes stale."""

    def free(self, resource_class: str) -> int:
        """Return what the inventory leaves; negative when overfull. See also `Snapshot.free`."""
        inventory = self.inventories.get(resource_class)
        return (inventory.capacity if inventory else 0) - self.used.get(resource_class, 0)

    def shape(self) -> tuple[object, ...]:
        """Return all that a `ProviderIndex` is built from: what an allocation leaves alone."""
        return (
            self.name,
            self.parent_uuid,
            self.root_uuid,
            self.owner,
            self.inventories,
            self.traits,
            self.aggregates,
        )
