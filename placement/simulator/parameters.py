"""Parameter verification. A checker turns a form value into its type or raises ValueError."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .errors import BadParameters
from .volumes import Json

Checker = Callable[[str], Any]
Checkers = Mapping[str, Checker]


def text(value: str) -> str:
    return value


def flag(value: str) -> int:
    if value not in ("0", "1"):
        raise ValueError(f"type check ('boolean') failed - got '{value}'")
    return int(value)


def integer(minimum: int = 0, maximum: int = 2**63) -> Checker:
    def check(value: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]+", value):
            raise ValueError(f"type check ('integer') failed - got '{value}'")
        if int(value) < minimum:
            raise ValueError(f"value must have a minimum value of {minimum}")
        if int(value) > maximum:
            raise ValueError(f"value must have a maximum value of {maximum}")
        return int(value)

    return check


def matching(pattern: str, what: str) -> Checker:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"invalid format - value does not look like a valid {what}")
        return value

    return check


def one_of(*choices: str) -> Checker:
    def check(value: str) -> str:
        if value not in choices:
            listed = ", ".join(choices)
            raise ValueError(f"value '{value}' does not have a value in the enumeration '{listed}'")
        return value

    return check


def description(value: str) -> str:
    if len(value) > 8192:
        raise ValueError("value may only be 8192 characters long")
    return value


def each(checker: Checker, names: str) -> dict[str, Checker]:
    return dict.fromkeys(names.split(), checker)


_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
count = integer()
vmid = integer(100, 999_999_999)
decimal = matching(r"\d+(\.\d+)?", "number")
dns_name = matching(rf"({_LABEL}\.)*{_LABEL}", "DNS name")


def generic_name(name: str) -> str:
    """Give the name under which a key is declared: `net[n]` for `net0`."""
    return re.sub(r"\d+$", "[n]", name)


def verify(given: Mapping[str, str], checkers: Checkers, required: Iterable[str]) -> Json:
    errors = {n: "property is missing and it is not optional" for n in required if n not in given}
    values = {}
    for name, value in given.items():
        checker = checkers.get(name) or checkers.get(generic_name(name))
        if checker is None:
            errors[name] = "property is not defined in schema"
            continue
        try:
            values[name] = checker(value)
        except ValueError as error:
            errors[name] = str(error)
    if errors:
        raise BadParameters(**errors)
    return values
