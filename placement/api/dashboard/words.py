"""Amounts and times, as pages show them."""

from collections.abc import Callable
from datetime import UTC, datetime

from placement.scheduler.model import Resources
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU
from placement.store.overview import Usage
from placement.units import UNIT_BY_SUFFIX, format_amount, format_duration

_TITLES = {VCPU: "vCPU", MEMORY_MB: "Memory", DISK_GB: "Disk"}


def title(resource_class: str) -> str:
    return _TITLES.get(resource_class, resource_class.removeprefix("CUSTOM_"))


def amount(count: int, resource_class: str) -> str:
    if resource_class[-3:] not in UNIT_BY_SUFFIX or not count:
        return f"{count:,}"
    return format_amount(resource_class, count).replace(" ", "\N{NO-BREAK SPACE}")


def shape(resources: Resources) -> str:
    """Format resources, as in `2 vCPU, 4 GiB memory, 20 GiB disk`."""
    ordered = [
        name for name in (*_TITLES, *sorted(resources.keys() - _TITLES)) if name in resources
    ]
    nouns = {MEMORY_MB: "memory", DISK_GB: "disk"}
    return ", ".join(f"{amount(resources[n], n)} {nouns.get(n, title(n))}" for n in ordered)


def segments(usage: Usage) -> list[tuple[str, float, float]]:
    """Return a bar's parts, with start and width in percent.

    Whatever is beyond capacity is excess.
    """
    whole = max(usage.used + usage.free, 1)
    within = usage.used - usage.excess
    guests = min(usage.used - usage.pending, within)
    spans = (("guests", 0, guests), ("pending", guests, within), ("excess", within, usage.used))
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


FILTERS: dict[str, Callable[..., object]] = {
    "class_title": title,
    "amount": amount,
    "shape": shape,
    "segments": segments,
    "relative": relative,
    "clock": clock,
    "counted": counted,
}
