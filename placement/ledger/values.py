"""Consumers and writes as plain values, for code that must not import SQL."""

from dataclasses import dataclass, field
from typing import Literal

from placement.scheduler.model import Allocations


@dataclass(frozen=True)
class Consumer:
    """A consumer exists only while it holds something."""

    uuid: str
    project: str
    user: str
    type: str | None
    owner: str | None
    """Who manages it; None for a consumer made through the Placement API."""
    generation: int
    updated_at: float
    revision: int
    """The revision that last wrote it."""
    allocations: dict[str, dict[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Write:
    """All that a consumer is to hold from now on. Holding nothing deletes it."""

    consumer: str
    allocations: Allocations
    project: str = ""
    user: str = ""
    type: str | None = None
    """None keeps the type that it has."""
    owner: str | None = None
    generation: int | Literal["any"] | None = "any"
    """What the writer last read; None for "it does not exist"."""
