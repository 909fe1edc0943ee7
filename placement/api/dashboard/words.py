"""Amounts and times, as pages show them."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

from markupsafe import Markup

from placement.scheduler.model import Resources
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.store.overview import Usage
from placement.units import UNIT_BY_SUFFIX, counted, format_amount, format_duration

_TITLES = {VCPU: "vCPU", MEMORY_MB: "Memory", DISK_GB: "Disk"}
_MOST_NAMED = 4


def title(resource_class: str) -> str:
    return _TITLES.get(resource_class, resource_class.removeprefix("CUSTOM_"))


def amount(count: int, resource_class: str) -> str:
    if resource_class[-3:] not in UNIT_BY_SUFFIX or not count:
        return f"{count:,}"
    return format_amount(resource_class, count).replace(" ", "\N{NO-BREAK SPACE}")


def by_title(resources: Resources) -> list[tuple[str, int]]:
    """List the classes with their amounts: vCPUs, memory, disk, and then the rest."""
    names = (*_TITLES, *sorted(resources.keys() - _TITLES))
    return [(name, resources[name]) for name in names if name in resources]


def shape(resources: Resources) -> str:
    """Format resources, as in `2 vCPU, 4 GiB memory, 20 GiB disk`."""
    nouns = {MEMORY_MB: "memory", DISK_GB: "disk"}
    return ", ".join(f"{amount(n, c)} {nouns.get(c, title(c))}" for c, n in by_title(resources))


def segments(usage: Usage) -> list[tuple[str, float, float]]:
    """Return a bar's parts, with start and width in percent.

    Whatever is beyond capacity is excess. What is neither allocated nor free is `other`, such as
    backups on a storage.
    """
    whole = max(usage.capacity + usage.excess, usage.used + usage.free, 1)
    within = usage.used - usage.excess
    guests = min(usage.used - usage.pending, within)
    spans = (
        ("guests", 0, guests),
        ("pending", guests, within),
        ("excess", within, usage.used),
        ("other", usage.used, whole - usage.free),
    )
    return [
        (kind, round(100 * start / whole, 2), round(100 * (end - start) / whole, 2))
        for kind, start, end in spans
        if end > start
    ]


def relative(moment: float, now: float) -> str:
    gap = format_duration(abs(moment - now))
    return f"in {gap}" if moment > now else f"{gap} ago"


def clock(moment: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(form)


def some(names: Iterable[str], conjunction: str, noun: str) -> str:
    """Name a few, as in `a, b or c` and `a, b, c or 5 other nodes`."""
    told = sorted(names, key=natural)
    if len(told) > _MOST_NAMED:
        told[_MOST_NAMED - 1 :] = [counted(len(told) - _MOST_NAMED + 1, f"other {noun}")]
    return f" {conjunction} ".join(filter(None, (", ".join(told[:-1]), *told[-1:])))


def natural(name: str) -> str:
    """Return a key by which pve2 sorts before pve10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name.lower())


def verdict(reason: str) -> str:
    """Say of one node what a reason says of several: `is in pool gold`, `has only 32 threads`."""
    first, _, rest = reason.partition(" ")
    return {"with": f"has {rest}", "without": f"lacks {rest}"}.get(first, f"is {reason}")


def prose(text: str) -> Markup:
    """Escape a message, and set what it has in backticks as code."""
    parts = enumerate(re.split(r"`([^`]+)`", text))
    return Markup().join(Markup("<code>%s</code>") % part if n % 2 else part for n, part in parts)


def against_limit(quota: Mapping[str, int]) -> Usage:
    limit, used = quota["limit"], quota["used"]
    return Usage(limit, used, free=max(0, limit - used), excess=max(0, used - limit))


FILTERS: dict[str, Callable[..., object]] = {
    "class_title": title,
    "amount": amount,
    "shape": shape,
    "by_title": by_title,
    "segments": segments,
    "relative": relative,
    "clock": clock,
    "duration": format_duration,
    "counted": counted,
    "some": some,
    "verdict": verdict,
    "prose": prose,
    "against_limit": against_limit,
}
