"""One PUT of a claim."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from placement.errors import Conflict, Invalid
from placement.model.claim import Claim
from placement.model.request import ClaimRequest
from placement.scheduler.query import Restriction


@dataclass(frozen=True)
class Order:
    """One PUT of a claim."""

    project: str
    name: str
    user: str
    request: ClaimRequest
    sent: Mapping[str, Any]
    explain: bool = False
    restrictions: tuple[Restriction, ...] = ()
    """More limits on where a claim that has no place yet may go."""
    enters_set_aside: bool = False
    """The caller answers for what is promised on set-aside nodes."""
    skips_quota: bool = False
    """Its batch checks the quota once, for all such members."""
    planned: Claim | None = None
    """The claim as a search outside the write lock placed it. No other place is tried."""
    waits_because: str | None = None
    """Why a search outside the write lock queued it. Its batch checks the queue's limit once."""
    uses_default_storage: bool = True
    limit: int = 1
    """How many places to find. The claim takes the first."""

    def __post_init__(self) -> None:
        name = self.name
        if not (0 < len(name) <= 200 and name.isprintable()) or "/" in name or not name.strip(". "):
            raise Invalid("A claim's name has 1 to 200 printable characters, and no slash.")

    def limited(self, *more: Restriction, enters_set_aside: bool = False) -> "Order":
        enters = enters_set_aside or self.enters_set_aside
        return replace(self, restrictions=(*self.restrictions, *more), enters_set_aside=enters)


class CannotChange(Conflict):
    code = "placement.claim_cannot_change"
