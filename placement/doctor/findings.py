"""What the doctor finds."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    """It would stop the service from doing what the config asks."""


@dataclass(frozen=True)
class Finding:
    level: Level
    check: str
    message: str
    commands: tuple[str, ...] = ()
    """Shell commands that mend it."""
