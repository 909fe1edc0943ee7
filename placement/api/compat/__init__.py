"""The routes of the OpenStack Placement API, 1.0 to 1.39."""

from placement.api.compat import (
    aggregates,
    allocations,
    candidates,
    inventories,
    providers,
    reshaper,
    resource_classes,
    root,
    traits,
    usages,
)

__all__ = [
    "aggregates",
    "allocations",
    "candidates",
    "inventories",
    "providers",
    "reshaper",
    "resource_classes",
    "root",
    "traits",
    "usages",
]
