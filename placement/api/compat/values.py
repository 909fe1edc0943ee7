"""Field types of the Placement API's bodies, which refuse what our own routes would forgive."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from marshmallow import Schema, ValidationError, fields
from marshmallow.validate import Length, Range, Regexp

from placement import containers
from placement.api.routing import Call, about
from placement.forms import MAX_INT
from placement.ledger import providers
from placement.scheduler.model import Provider

NO_PROVIDER = "There is no such provider."
STALE_PROVIDER = "The generation is stale (`placement.concurrent_update`)."


def canonical_uuid(text: str) -> str | None:
    try:
        return str(UUID(text)) if text.isascii() else None
    except ValueError:
        return None


def path_uuid(text: str) -> str:
    """Normalize a UUID from a path.

    Text that is no UUID stays as it is, and so matches nothing.
    """
    return canonical_uuid(text) or text


def current_provider(call: Call, uuid: str) -> Provider:
    return providers.get(call.state.snapshot, path_uuid(uuid))


def provider_in_path(call: Call, variables: Mapping[str, str]) -> Provider:
    return current_provider(call, variables["uuid"])


class Uuid(fields.String):
    """Loads to the lower-case form with hyphens."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        uuid = canonical_uuid(super()._deserialize(value, *args, **kwargs))
        if uuid is None:
            raise ValidationError("Not a UUID.")
        return uuid


class Number(fields.Float):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> float:
        if isinstance(value, str):
            raise self.make_error("invalid")
        return super()._deserialize(value, *args, **kwargs)


class Whole(fields.Integer):
    """JSON has one kind of number, so 2.0 is as whole as 2."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int:
        if type(value) is int or (type(value) is float and value.is_integer()):
            return int(value)
        raise ValidationError("Must be a whole number.")


class ByUuid(containers.Dict):
    def __init__(self, values: fields.Field[Any], **options: Any) -> None:
        super().__init__(keys=Uuid(), values=values, **options)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = super()._deserialize(value, *args, **kwargs)
        if len(loaded) < len(value):
            raise ValidationError("One UUID is given twice, in two spellings.")
        return loaded


def whole(least: int = 1, **options: Any) -> fields.Integer:
    return Whole(validate=Range(least, MAX_INT), **options)


def text(longest: int = 255, **options: Any) -> fields.String:
    return fields.String(validate=Length(1, longest), **options)


def symbol(**options: Any) -> fields.String:
    """Return a field for the name of a resource class or consumer type."""
    pattern = Regexp(r"^[A-Z0-9_]{1,255}$(?!\n)", error="Use only A-Z, 0-9 and _.")
    return fields.String(validate=pattern, **options)


def amounts(**options: Any) -> fields.Dict:
    return about("Amounts by resource class.", containers.Dict(symbol(), whole(), **options))


def provider_generation(*, required: bool = True) -> fields.Integer:
    field = Whole(required=required, data_key="resource_provider_generation")
    return about("The provider's generation. A write must send the current one.", field)


def no_repeats(items: list[Any]) -> None:
    if len(set(items)) < len(items):
        raise ValidationError("An item is given twice.")


class Link(Schema):
    rel = fields.String()
    href = fields.String()
