"""Readers for the scheduler's options, shared by the config file, queries and claims."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marshmallow import ValidationError, fields
from marshmallow.validate import Range

from placement import containers
from placement.forms import Name
from placement.scheduler.query import Preference, Shuffle


class Randomize(fields.Field[Shuffle]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Shuffle:
        try:
            return Shuffle.parse(str(value))
        except ValueError as error:
            raise ValidationError(str(error)) from None


class Weights(containers.Dict):
    def __init__(self, **options: Any) -> None:
        weight = fields.Float(validate=Range(0, 1e6))
        super().__init__(keys=Name(), values=weight, validate=_some_weight, **options)


def _some_weight(weights: Mapping[str, float]) -> None:
    if not any(weights.values()):
        raise ValidationError("At least one weight must be above 0.")


def overridden(preference: Preference, given: Mapping[str, Any]) -> Preference:
    """Return the preference, with whichever of its options a request gives."""
    options = ("strategy", "weights", "keep_room_for", "randomize", "seed")
    changes = {name: given[name] for name in options if given.get(name) is not None}
    return replace(preference, **changes) if changes else preference
