"""Resource classes and traits, in the words that reasons and refusals use."""

import re
from collections.abc import Iterable

from placement.scheduler.names import DISK_GB, MEMORY_MB, POOL_PREFIX, VCPU, custom_name
from placement.units import UNIT_BY_SUFFIX, format_amount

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


def having(trait: str) -> str:
    """Complete "3 nodes ..." for those that have the trait."""
    return f"in {_pool(trait)}" if trait.startswith(POOL_PREFIX) else f"with {trait}"


def lacking(traits: Iterable[str]) -> str:
    """Complete "3 nodes ..." for those that have none of the traits."""
    names = sorted(traits)
    if all(name.startswith(POOL_PREFIX) for name in names):
        return f"not in {' or '.join(map(_pool, names))}"
    return f"without {' or '.join(names)}"


def respell_pools(sentence: str, pools: Iterable[str]) -> str:
    """Spell pools as the config does. A trait keeps neither the case nor the hyphens."""
    spelled = {_pool(custom_name("POOL", name)): f"pool {name}" for name in pools}
    return re.sub(r"(?<!IP )\bpool \w+", lambda found: spelled.get(found[0], found[0]), sentence)


def _pool(trait: str) -> str:
    return f"pool {trait.removeprefix(POOL_PREFIX).lower()}"
