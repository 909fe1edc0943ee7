"""Sizes, durations and times, read as people type them. Bad text raises `ValueError`."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from fractions import Fraction

Clock = Callable[[], float]
"""Seconds since the epoch. Code asks a clock, never `time.time`, so that tests can steer it."""

MIB = 1024**2
GIB = 1024**3
UNIT_BY_SUFFIX = {"_MB": MIB, "_GB": GIB}
"""The bytes in one unit of a resource class, by how its name ends."""
LONGEST_DURATION = 100 * 365 * 86400

_LEAST_BARE_MEMORY = 512
_UNITS = (("TiB", 1024 * GIB), ("GiB", GIB), ("MiB", MIB))
_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgtp])(?:i?b|i)?)?")
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}


def parse_size(text: str, unit: int) -> int:
    """Parse `8G` or `512MiB` as a count of `unit` bytes, rounded up. A bare number is that count.

    Prefixes are powers of 1024 however they are spelled, as in Proxmox.
    """
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a size such as 512M, 8G or 1.5TiB")
    number, prefix = match.groups()
    scale = 1024 ** ("kmgtp".index(prefix) + 1) if prefix else unit
    return math.ceil(Fraction(number) * scale / unit)


def parse_memory(text: str) -> int:
    """Parse memory that a person typed, in MiB.

    `qm` reads a bare number as MiB, but whoever types 8 or 64 means GiB, so those are refused.
    """
    bare = text.strip()
    if re.fullmatch(r"[0-9]*\.?[0-9]+", bare) and float(bare) < _LEAST_BARE_MEMORY:
        raise ValueError(f"{bare} needs a unit: write {bare}G or {bare}M")
    return parse_size(text, MIB)


def parse_duration(text: str, *, needs_unit: bool = False) -> float:
    """Parse `90m`, `1h 30m` or `2 days` in seconds. A bare number is seconds, or else refused."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        if needs_unit:
            shorter = ", ".join(spelled + unit for unit in "smh")
            raise ValueError(f"{spelled} needs a unit: write {shorter} or {spelled}d")
        spelled += "s"
    parts = _DURATION_PART.findall(spelled) if len(spelled) <= 100 else []
    if not parts or _DURATION_PART.sub("", spelled) or any(u not in _SECONDS for _, u in parts):
        raise ValueError(f"{text[:40]!r} is not a duration such as 30s, 90m, 1h30m or 2d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > LONGEST_DURATION:
        raise ValueError(f"{text[:40]!r} is longer than 100 years")
    return seconds


def counted(count: int, one: str, several: str | None = None) -> str:
    """Format a count with its words: `1 guest`, `2 guests`. Give `several` if it takes no s."""
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def format_amount(resource_class: str, count: int) -> str:
    """Format an amount for a sentence: `8 GiB` of memory, but `4 VCPU`."""
    if not (unit := UNIT_BY_SUFFIX.get(resource_class[-3:])):
        return f"{count:,} {resource_class}"
    name, size = next((each for each in _UNITS if count * unit >= each[1]), _UNITS[-1])
    return f"{count * unit / size:,.1f}".removesuffix(".0") + f" {name}"


def format_duration(seconds: float) -> str:
    """Format a duration in the two largest units: `1h30m`, `45s`."""
    left, parts = round(seconds), []
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
