"""Proxmox's loosely typed values, made strict. Everything here raises only BadReply."""

import re
from collections.abc import Mapping

from placement.properties import parse_properties
from placement.proxmox.errors import BadReply

_LARGEST = 2.0**63
_SIZE = re.compile(r"([0-9.]+)(?:([KMGT])(?:iB)?)?")


def _bad(what: str, expected: str, value: object) -> BadReply:
    # Lists and objects are not quoted: they can hold a guest's secrets.
    shown = repr(value)[:60] if isinstance(value, str | float) else type(value).__name__
    return BadReply(f"{what} should be {expected}, not {shown}")


def record(value: object, what: str) -> Mapping[str, object]:
    if not isinstance(value, dict):
        raise _bad(what, "an object", value)
    return value


def items(value: object, what: str) -> list[object]:
    if not isinstance(value, list):
        raise _bad(what, "a list", value)
    return value


def records(value: object, what: str) -> list[Mapping[str, object]]:
    return [record(item, f"each of {what}") for item in items(value, what)]


def text(value: object, what: str) -> str:
    """Return the value as text.

    Perl sends a name or tag that is all digits as a number.
    """
    if not isinstance(value, str | int | float):
        raise _bad(what, "text", value)
    return str(value)


def optional_text(value: object, what: str) -> str | None:
    return None if value is None or value == "" else text(value, what)


def number(value: object, what: str) -> float:
    try:
        if isinstance(value, str | int | float) and 0 <= float(value) < _LARGEST:
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise _bad(what, "a number", value)


def integer(value: object, what: str) -> int:
    return int(number(value, what))


def positive(value: object, what: str) -> int | None:
    """Parse a positive number.

    None where Proxmox gives nothing or 0, which both mean that it does not know.
    """
    return integer(value or 0, what) or None


def flag(value: object) -> bool:
    return value in (1, "1", "on", "yes", "true")


def words(value: object, what: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^;,\s]+", optional_text(value, what) or ""))


def properties(value: object, what: str, first: str = "") -> dict[str, str]:
    """Parse `a,b=1` as `{first: "a", "b": "1"}`."""
    return parse_properties(text(value, what), first)


def size(value: str, what: str) -> int:
    """Parse `32G`, `1.5T` or a bare number into bytes."""
    parts = _SIZE.fullmatch(value)
    if not parts:
        raise _bad(what, "a size", value)
    return int(number(parts[1], what) * 1024 ** " KMGT".index(parts[2] or " "))


def id_ranges(value: str, what: str) -> frozenset[int]:
    """Return the members of `0-3;8`."""
    ids: set[int] = set()
    for part in words(value, what):
        ends = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part)
        if not ends:
            raise _bad(what, "a list of ids", value)
        ids.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return frozenset(ids)
