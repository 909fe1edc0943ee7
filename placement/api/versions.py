"""Microversions: which one a request asks for, and what a schema looks like in it.

A version is its minor number. Fields declare theirs with `since` and `until`, and nothing below
the API ever sees one.
"""

import copy
import re
from typing import Any, TypeVar

from marshmallow import Schema, fields

from placement.errors import Invalid, Refusal

HEADER = "OpenStack-API-Version"
OLDEST, LATEST = 0, 39

Field = TypeVar("Field", bound=fields.Field[Any])
_NUMBER = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")


class NotAcceptable(Refusal):
    status = 406


def requested_version(header: str) -> int | None:
    """Parse the microversion that a request asks for.

    None if the header, which may list several services, does not name ours.
    """
    for entry in reversed(header.split(",")):
        service, _, version = entry.strip().lower().partition(" ")
        if service == "placement":
            return _parse(version.strip())
    return None


def _parse(text: str) -> int:
    if text == "latest":
        return LATEST
    number = _NUMBER.fullmatch(text)
    if not number:
        raise Invalid(f"{text[:40]!r} is not a version. {advice(LATEST)}")
    if int(number[1]) != 1 or int(number[2]) > LATEST:
        raise NotAcceptable(
            f"Version {text} is not served; 1.{OLDEST} to 1.{LATEST} are.",
            min_version=f"1.{OLDEST}",
            max_version=f"1.{LATEST}",
        )
    return int(number[2])


def advice(version: int) -> str:
    return f"Send the header '{HEADER}: placement 1.{version}'."


def needs(version: int) -> str:
    return f"This needs version 1.{version}. {advice(version)}"


def since(version: int, field: Field) -> Field:
    field.metadata = {**field.metadata, "since": version}
    return field


def until(version: int, field: Field) -> Field:
    """Limit a field to `version` and those before it."""
    field.metadata = {**field.metadata, "until": version}
    return field


def exists_in(version: int, field: fields.Field[Any]) -> bool:
    first, last = field.metadata.get("since", OLDEST), field.metadata.get("until", LATEST)
    return bool(first <= version <= last)


def as_of(version: int, field: Field) -> Field:
    """Return a copy that holds only what the version has, at any depth, and knows its version."""
    copied = copy.copy(field)
    copied.metadata = {**field.metadata, "version": version}
    if isinstance(copied, fields.Nested):
        copied.nested = schema_as_of(version, copied.nested)
    elif isinstance(copied, fields.List):
        copied.inner = as_of(version, copied.inner)
    elif isinstance(copied, fields.Mapping) and copied.value_field:
        copied.value_field = as_of(version, copied.value_field)
    return copied


def schema_as_of(version: int, schema: Any) -> type[Schema]:
    declared = schema._declared_fields
    kept = {name: as_of(version, f) for name, f in declared.items() if exists_in(version, f)}
    meta = type(
        "Meta", (schema.Meta,), {"exclude": list(declared.keys() - kept), "register": False}
    )
    return type(schema.__name__, (schema,), {**kept, "Meta": meta, "__doc__": schema.__doc__})
