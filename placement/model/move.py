"""A move from one node to another."""

from dataclasses import dataclass
from enum import StrEnum

from placement.model.usage import Relocation


class MoveState(StrEnum):
    MOVING = "moving"
    CONFIRMED = "confirmed"
    REVERTED = "reverted"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class Move:
    """A consumer's latest move. An ended one is kept, so that its ending can be repeated."""

    consumer_uuid: str
    migration_uuid: str
    state: str = MoveState.MOVING
    message: str | None = None
    source_uuid: str
    target_uuid: str
    source: str
    target: str
    relocation: Relocation
    begun_at: float
    deadline: float | None
    """While it is under way on a synced cluster: when it fails, if its guest has not set out."""
