"""Exchanges with the API, and hooks that interfere with them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any


@dataclass
class Exchange:
    method: str
    path: str  # below /api2/json
    params: dict[str, str] = field(repr=False)  # may hold passwords
    node: str  # the node that was asked, which need not be the one in the path
    status: int | None = None  # None while in flight, and if the connection was dropped
    reason: str = ""
    reply: Any = field(default=None, repr=False)  # the `data` of a success
    errors: dict[str, str] = field(default_factory=dict)


@dataclass
class Hook:
    """Calls `action` on matching exchanges, before or after they take effect."""

    method: str
    path: str
    action: Callable[[Exchange], object]
    after: bool
    times: int | None
    hits: int = 0
    removed: bool = False

    def remove(self) -> None:
        """Stop matching, and let the calls that hang on this hook go on."""
        self.removed = True

    def take(self, exchange: Exchange, after: bool) -> bool:
        """Count a hit if this hook applies."""
        applies = (
            not self.removed
            and self.hits != self.times
            and self.after == after
            and fnmatchcase(exchange.method, self.method)
            and fnmatchcase(exchange.path, self.path)
        )
        self.hits += applies
        return applies
