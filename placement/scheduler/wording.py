"""Resource classes and traits, in the words that reasons and refusals use."""

from collections.abc import Iterable, Mapping

from placement.scheduler.names import DISK_GB, MEMORY_MB, POOL_PREFIX, VCPU
from placement.units import UNIT_BY_SUFFIX, format_amount

PoolNames = Mapping[str, str]
"""By trait, which keeps neither a name's case nor its hyphens."""

_NOUNS = {VCPU: "vCPUs", MEMORY_MB: "memory", DISK_GB: "disk space"}


def noun(resource_class: str) -> str:
    return _NOUNS.get(resource_class, resource_class)


def figure(resource_class: str, count: int, *, unlike: int | None = None) -> str:
    """Format an amount without its class: `8 GiB`, or `4`.

    It is not rounded if it would then read the same as `unlike`, which it is compared with.
    """
    suffix = resource_class[-3:]
    if suffix not in UNIT_BY_SUFFIX:
        return f"{count:,}"
    rounded = format_amount(resource_class, count)
    is_blurred = unlike not in (None, count) and rounded == format_amount(
        resource_class, unlike or 0
    )
    return f"{count:,} {suffix[1]}iB" if is_blurred or not count else rounded


def quantity(resource_class: str, count: int, *, unlike: int | None = None) -> str:
    """Format an amount with its class: `8 GiB of memory`, or `4 vCPUs`."""
    shown = figure(resource_class, count, unlike=unlike)
    if resource_class[-3:] in UNIT_BY_SUFFIX:
        return f"{shown} of {noun(resource_class)}"
    return f"{shown} {'vCPU' if (resource_class, count) == (VCPU, 1) else noun(resource_class)}"


def having(trait: str, pools: PoolNames) -> str:
    """Complete "3 nodes ..." for those that have the trait."""
    return f"{'in' if trait.startswith(POOL_PREFIX) else 'with'} {named(trait, pools)}"


def lacking(traits: Iterable[str], pools: PoolNames) -> str:
    """Complete "3 nodes ..." for those that have none of the traits."""
    names = sorted(traits)
    lead = "not in" if all(name.startswith(POOL_PREFIX) for name in names) else "without"
    return f"{lead} {' or '.join(named(name, pools) for name in names)}"


def named(trait: str, pools: PoolNames) -> str:
    """Name a trait: `pool gold` for CUSTOM_POOL_GOLD, and any other as it is."""
    return f"pool {pool_name(trait, pools)}" if trait.startswith(POOL_PREFIX) else trait


def pool_name(trait: str, pools: PoolNames) -> str:
    """Name a pool as the config does. A pool may also be a trait that was set by hand."""
    return pools.get(trait) or trait.removeprefix(POOL_PREFIX).lower()
