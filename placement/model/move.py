"""A move from one node to another."""

from dataclasses import dataclass
from enum import StrEnum

from placement.config.section import setting
from placement.errors import Conflict
from placement.forms import Choice, Count, Text
from placement.model.usage import Relocation
from placement.scheduler.strategies import STRATEGIES

STORAGE_HELP = (
    "For local disks: one id for all, or pairs as in `local-lvm:fast,tank:slow`. "
    "By default each keeps its storage id."
)
BWLIMIT_HELP = "For each migration, in KiB/s. Proxmox passes over it for a guest under HA."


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
    bwlimit: int | None = None
    """In KiB/s, as Proxmox takes it."""


class CannotMove(Conflict):
    code = "placement.cannot_move"


@dataclass(frozen=True, kw_only=True)
class MoveRequest:
    target: str | None = setting(Text(), None, about="A node. Chosen if left out.")
    storage: str | None = setting(Text(), None, about=STORAGE_HELP)
    strategy: str | None = setting(Choice(STRATEGIES), None, about="How to choose the target.")
    bwlimit: int | None = setting(Count(1), None, about=BWLIMIT_HELP)

    def storage_for(self, own: str | None) -> str | None:
        """Name the storage that is to take the disks of this one."""
        targets = {old.lower(): new for old, new in self._pairs}
        return targets.get((own or "").lower()) or targets.get("") or own

    @property
    def storages_named(self) -> list[str]:
        return [name for pair in self._pairs for name in pair if name]

    @property
    def _pairs(self) -> list[tuple[str, str]]:
        pairs = (each.rpartition(":") for each in (self.storage or "").split(","))
        return [(old.strip(), new.strip()) for old, _, new in pairs]
