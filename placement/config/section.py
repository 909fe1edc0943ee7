"""Declares each setting once: a dataclass field that carries its marshmallow field."""

import dataclasses
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from marshmallow import Schema, ValidationError, fields, post_load

from placement.forms import Form, Text

config_folder: ContextVar[Path] = ContextVar("config_folder")


def setting(
    reader: fields.Field[Any],
    default: Any = dataclasses.MISSING,
    *,
    key: str | None = None,
    secret: bool = False,
    about: str = "",
) -> Any:
    """Declare a setting.

    Without a default, the setting is required. `key` is its name in the file, if another.
    """
    reader.required, reader.data_key = default is dataclasses.MISSING, key
    if about:
        reader.metadata = {**reader.metadata, "description": about}
    options: dict[str, Any] = {} if reader.required else {"default_factory": lambda: default}
    return dataclasses.field(metadata={"reader": reader}, repr=not secret, **options)


@cache
def schema_of(section: type) -> type[Schema]:
    """Build a schema that loads the section.

    A `ValueError` from its `__post_init__` is a bad value.
    """

    class Builder(Form):
        @post_load
        def build(self, values: Mapping[str, Any], **_: Any) -> Any:
            try:
                return section(**values)
            except ValueError as error:
                raise ValidationError(str(error)) from None

    readers = {field.name: field.metadata["reader"] for field in dataclasses.fields(section)}
    return Builder.from_dict(readers, name=section.__name__)


def table(section: type) -> fields.Nested:
    return fields.Nested(schema_of(section), error_messages={"type": "Must be a table."})


def tables_by_name(section: type) -> fields.Dict:
    return fields.Dict(keys=Text(), values=table(section))


class Location(Text):
    """A path. A relative one starts at the config file's folder."""

    def __init__(self, *, readable_file: bool = True) -> None:
        super().__init__(4096)
        self.readable_file = readable_file

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        try:
            typed = Path(super()._deserialize(value, *args, **kwargs)).expanduser()
            path = config_folder.get(Path.cwd()) / typed
            if self.readable_file:
                path.open("rb").close()
        except OSError as error:
            raise ValidationError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except (RuntimeError, ValueError) as error:
            raise ValidationError(f"Not a usable path: {error}") from None
        return str(path)
