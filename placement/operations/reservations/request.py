"""What a booking may ask for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from marshmallow import ValidationError, fields
from marshmallow.validate import Length

from placement.config.rules import TraitTerms
from placement.config.section import setting
from placement.forms import Amounts, Count, Lifetime, Text

NOW = -math.inf
"""As a start. It is earlier than any moment, and a start in the past means at once."""


class Instant(fields.String):
    """ISO 8601 with a zone, or `now`, as whole seconds since the epoch."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        text = str(value).strip().upper()
        if text == "NOW":
            return NOW
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValidationError("Must be a time such as 2030-01-31T09:00:00Z, or now.") from None
        if moment.tzinfo is None:
            raise ValidationError("Has no time zone. Add Z for UTC, or an offset such as +01:00.")
        if not 1970 < moment.year < 9000:
            raise ValidationError(f"The year {moment.year} is out of range.")
        return float(math.floor(moment.timestamp()))


@dataclass(frozen=True, kw_only=True)
class BookingRequest:
    resources: Mapping[str, int] = setting(
        Amounts(validate=Length(1, 32)), about='For each guest. Sizes such as `"8G"` work.'
    )
    count: int = setting(Count(1, 100_000), 1, about="How many such guests.")
    start: float = setting(Instant(), about="ISO 8601 with a time zone, or `now`.")
    end: float | None = setting(Instant(), None, about="ISO 8601 with a time zone.")
    duration: float | None = setting(Lifetime(1), None, about="Instead of `end`, as in `4h`.")
    required: tuple[str, ...] = setting(TraitTerms(), (), about="Traits, as for a claim.")
    cluster: str | None = setting(Text(), None, about="Only in this cluster.")

    def __post_init__(self) -> None:
        if (self.end is None) == (self.duration is None):
            raise ValueError("Give either end or duration.")
