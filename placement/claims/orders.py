"""One PUT of a claim, and what is decided about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from placement.errors import Conflict, Invalid
from placement.ledger import capacity
from placement.ledger.capacity import DoesNotFit
from placement.ledger.values import Consumer, Write
from placement.model.claim import Claim
from placement.model.guest import Guest
from placement.model.request import ClaimRequest
from placement.model.state import ClusterState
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

    def __post_init__(self) -> None:
        name = self.name
        if not (0 < len(name) <= 200 and name.isprintable()) or "/" in name or not name.strip(". "):
            raise Invalid("A claim's name has 1 to 200 printable characters, and no slash.")

    def limited(self, *more: Restriction, enters_set_aside: bool = False) -> "Order":
        enters = enters_set_aside or self.enters_set_aside
        return replace(self, restrictions=(*self.restrictions, *more), enters_set_aside=enters)


class CannotChange(Conflict):
    code = "placement.claim_cannot_change"


@dataclass(frozen=True)
class Decision:
    """All that an order is to change. `service.apply` writes it."""

    claim: Claim
    """As it will be."""
    before: Claim | None
    writes: Sequence[Write] = ()
    why: str = ""
    """For its event. Empty if it needs none."""
    adopted: Guest | None = None
    """The guest that it takes over, as that will be."""
    explanation: Mapping[str, Any] | None = None


def fits(state: ClusterState, writes: Sequence[Write], before: Consumer | None) -> bool:
    """Whether the ledger's check would pass these writes. `before` is the consumer that exists."""
    try:
        capacity.check(
            state.snapshot, writes, capacity.growth_of(writes, [before] if before else [])
        )
    except DoesNotFit:
        return False
    return True
