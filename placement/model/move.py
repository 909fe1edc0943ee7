"""A move from one node to another."""

from dataclasses import dataclass
from enum import StrEnum

from placement.config.section import setting
from placement.errors import Conflict
from placement.forms import Choice, Text
from placement.model.usage import Relocation
from placement.scheduler.strategies import STRATEGIES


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
    plan_uuid: str | None = None
    """The plan that began it. None if its owner did."""


class CannotMove(Conflict):
    code = "placement.cannot_move"


@dataclass(frozen=True, kw_only=True)
class MoveRequest:
    target: str | None = setting(Text(), None, about="A node. Chosen if left out.")
    storage: str | None = setting(
        Text(), None, about="For its local disks. By default each keeps its storage id."
    )
    strategy: str | None = setting(Choice(STRATEGIES), None, about="How to choose the target.")
