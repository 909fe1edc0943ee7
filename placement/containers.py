"""Marshmallow's list and dictionary, made to refuse a huge or hopeless one at once."""

from collections.abc import Mapping, Sized
from itertools import islice
from typing import Any

from marshmallow import ValidationError, fields
from marshmallow.validate import Length

MOST_PROBLEMS = 5
"""So many are shown. The members after them are not read."""


def check_length(field: fields.Field[Any], value: object) -> None:
    """Apply the field's upper limit before its members are read. Marshmallow does so after."""
    for each in field.validators if isinstance(value, list | dict) else ():
        most = (each.max or each.equal) if isinstance(each, Length) else None
        if most and isinstance(value, Sized) and len(value) > most:
            raise ValidationError(f"Has {len(value):,} items, and may have at most {most:,}.")


class List(fields.List[Any]):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(value, list | tuple):
            raise self.make_error("invalid")
        check_length(self, value)
        loaded, errors = [], {}
        for index, each in enumerate(value):
            try:
                loaded.append(self.inner.deserialize(each))
            except ValidationError as error:
                errors[index] = error.messages
                if len(errors) == MOST_PROBLEMS:
                    break
        if errors:
            raise ValidationError(errors)
        return loaded


class Dict(fields.Dict):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(value, Mapping):
            raise self.make_error("invalid")
        check_length(self, value)
        loaded: dict[Any, Any] = {}
        entries = iter(value.items())
        while some := dict(islice(entries, MOST_PROBLEMS)):
            loaded |= super()._deserialize(some, *args, **kwargs)  # type: ignore[no-untyped-call]
        return loaded
