"""Reads replies into results, by the results' own annotations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints


@dataclass(frozen=True, kw_only=True)
class Result:
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The JSON that this was read from, with any keys that this client does not know."""


AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Listing(Result, Generic[AnyResult]):
    """Results that come with facts about them all."""

    items: tuple[AnyResult, ...]

    def __iter__(self) -> Iterator[AnyResult]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> AnyResult:
        return self.items[index]


class ScopedList(list[AnyResult]):
    """A list of what belongs to projects."""

    only_project: str | None = None
    """The one project that the token sees here. None if it may see all."""
    other_projects: tuple[str, ...] = ()
    """For an admin's listing of one project: the others that have some."""


def read(kind: type[AnyResult], raw: Mapping[str, Any], **derived: Any) -> AnyResult:
    """Build a result from a reply.

    `derived` gives the fields that the reply does not have under their own name.
    """
    given = {**raw, **derived}
    known: type = kind  # Widened, since mypy does not see that a generic class is hashable.
    values = {key: _value(hint, given[key]) for key, hint in _hints(known) if key in given}
    return kind(**values, raw=raw)


@cache
def _hints(kind: type) -> list[tuple[str, Any]]:
    return [(key, hint) for key, hint in get_type_hints(kind).items() if key != "raw"]


def _value(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if value is None or isinstance(value, Result):
        return value
    if origin is UnionType:
        return _value(arguments[0], value)
    if origin is tuple:
        return tuple(_value(arguments[0], each) for each in value)
    if origin is Mapping:
        return {key: _value(arguments[1], each) for key, each in value.items()}
    if hint is datetime:
        return datetime.fromisoformat(value)
    return read(hint, value) if isinstance(hint, type) and issubclass(hint, Result) else value
