"""Our marshmallow fields as JSON Schema, for the OpenAPI document and the reference."""

from collections.abc import Mapping
from typing import Any, Literal

from apispec import APISpec
from apispec.ext.marshmallow.common import resolve_schema_instance
from apispec.ext.marshmallow.openapi import OpenAPIConverter
from marshmallow import fields

from placement.api.compat import candidate_query, query_fields, traits, values
from placement.api.native.scope import Time
from placement.config.scheduling import Randomize
from placement.forms import (
    Amounts,
    Choice,
    CommaList,
    Count,
    Duration,
    Flag,
    KeepDuration,
    Lifetime,
    Size,
    Text,
    WaitDuration,
)

Json = dict[str, Any]
Use = Literal["query", "body", "reply"]

_ID = "[0-9a-fA-F-]{32,36}"
_NAMES = "!?[^,]+(,!?[^,]+)*"
_PAIR = "[^:,]+:[^:,]+"
_NUMERAL = r"^\s*\+?[0-9._]+([eE][+-]?[0-9]+)?\s*$"
_QUANTITY = r"^\s*[0-9.]+[0-9a-zA-Z. ]*$"
_WITH_UNIT = r"^\s*[0-9.][0-9a-zA-Z. ]*[a-zA-Z]\s*$"
_YES_OR_NO = "^(true|false|yes|no|on|off)$"

_MEANINGS: Mapping[type, Json] = {
    values.Uuid: {"format": "uuid"},
    query_fields.QueryText: {"type": "string"},
    query_fields.Pairs: {"pattern": f"^{_PAIR}(,{_PAIR})*$"},
    query_fields.Traits: {"pattern": f"^{_NAMES}$"},
    query_fields.Aggregates: {"pattern": f"^!?({_ID}|in:{_ID}(,{_ID})*)$"},
    candidate_query.Limit: {"type": "integer", "minimum": 1},
    traits.NameTest: {"pattern": "^(in|startswith):"},
    Randomize: {"type": "string", "pattern": "^(false|true|ties|top:[1-9][0-9]*)$"},
    Duration: {"type": ["number", "string"], "pattern": _QUANTITY},
    Lifetime: {"type": "string", "pattern": _WITH_UNIT},
    WaitDuration: {"type": ["boolean", "number", "string"], "pattern": f"{_QUANTITY}|{_YES_OR_NO}"},
    KeepDuration: {"type": ["boolean", "string"], "pattern": f"{_WITH_UNIT}|{_YES_OR_NO}"},
    Time: {"format": "date-time"},
}
"""What apispec cannot tell from a field's base class and validators. A subclass adds to these."""

_FORGIVEN: Mapping[type, Json] = {
    Text: {"type": ["string", "integer"]},
    Choice: {"type": "string"},
    Count: {"type": ["integer", "string"], "pattern": _NUMERAL},
    Size: {"pattern": _QUANTITY},
    Flag: {"type": ["boolean", "string", "integer"]},
    CommaList: {"type": ["array", "string"]},
    Randomize: {"type": ["string", "boolean"]},
}
"""The other spellings that a body may use."""


class Converter(OpenAPIConverter):
    """Nested schemas become the spec's components. Those of bodies refuse unknown keys."""

    def __init__(self, spec: APISpec, use: Use) -> None:
        super().__init__(spec.openapi_version, lambda _: None, spec)
        self.use = use

    def field2property(self, field: fields.Field[Any]) -> Json:
        found = super().field2property(field)
        for kind in reversed(type(field).__mro__):
            found |= _MEANINGS.get(kind, {})
            if self.use == "body":
                found |= _FORGIVEN.get(kind, {})
        if isinstance(field, fields.Mapping) and field.key_field:
            key = self.field2property(field.key_field)
            found["propertyNames"] = key | {"type": "string"}
            for lengths, counts in (("minLength", "minProperties"), ("maxLength", "maxProperties")):
                if lengths in found:
                    found[counts] = found.pop(lengths)
        if isinstance(field, Duration):  # apispec marks the bounds of what it takes for no number.
            found["minimum"] = found.pop("x-minimum")
        if isinstance(field, Amounts) and self.use == "body":
            found["additionalProperties"] |= _FORGIVEN[Size]
        if values.no_repeats in field.validators:
            found["uniqueItems"] = True
        if field.allow_none and "type" in found:
            types = [found["type"]] if isinstance(found["type"], str) else found["type"]
            found["type"] = list(dict.fromkeys([*types, "null"]))
        return found

    def metadata2properties(self, field: fields.Field[Any], **_: Any) -> Json:
        notes = field.metadata
        found = {f"x-{key}": f"1.{notes[key]}" for key in ("since", "until") if key in notes}
        return found | {key: notes[key] for key in ("description",) if key in notes}

    def resolve_nested_schema(self, schema: Any) -> Json:
        instance = resolve_schema_instance(schema)
        used = instance.dump_fields if self.use == "reply" else instance.load_fields
        found: Json = self.fields2jsonschema(used)  # type: ignore[no-untyped-call]
        name = type(instance).__name__
        if self.use != "reply":
            found["additionalProperties"], name = False, f"{name}Input"
        # Two modules may each have a schema of this name. The second then stays in place.
        if self.spec.components.schemas.setdefault(name, found) != found:
            return found
        return {"$ref": f"#/components/schemas/{name}"}
