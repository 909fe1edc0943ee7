"""Forgiving marshmallow parts for input that people write: the config file and native routes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from marshmallow import Schema, ValidationError, fields, pre_load, validate

from placement import containers
from placement.errors import did_you_mean, listing
from placement.units import (
    LONGEST_DURATION,
    MIB,
    UNIT_BY_SUFFIX,
    format_amount,
    parse_duration,
    parse_size,
)

MAX_INT = 2**31 - 1
_NUMBER = fields.Float()
UNKNOWN_KEY = "Unknown key."


class Form(Schema):
    """A schema whose keys may come in any case, and which names what a wrong key may mean.

    A field's metadata may have `hints`: by wrong key, the advice where spelling would mislead.
    """

    def on_bind_field(self, field_name: str, field_obj: fields.Field[Any]) -> None:
        field_obj.allow_none = not field_obj.required  # Null asks for the default.

    @pre_load
    def _match_keys(self, data: Any, **_: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = [field.data_key or name for name, field in self.load_fields.items()]
        matched, problems = {}, {}
        for typed, value in data.items():
            key = typed.strip().lower()
            if key not in known:
                problems[typed] = [f"{UNKNOWN_KEY}{self._hint(key, known)}"]
            elif key in matched:
                problems[typed] = ["Given twice."]
            matched[key] = value
            if len(problems) >= 5:
                break
        if problems:
            raise ValidationError(problems)
        return {key: value for key, value in matched.items() if value is not None}

    def _hint(self, key: str, known: list[str]) -> str:
        for field in self.load_fields.values():
            if advice := field.metadata.get("hints", {}).get(key):
                return f" {advice}"
        return did_you_mean(key, known) or f" Known: {listing(known, 60)}."


class Text(fields.String):
    """A short string, trimmed. A number counts as its digits."""

    def __init__(self, longest: int = 255, **options: Any) -> None:
        super().__init__(**options)
        self.validators.insert(0, validate.Length(1, longest))

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        text = str(value) if type(value) is int else super()._deserialize(value, *args, **kwargs)
        return text.strip()


class Name(Text):
    """A trait or resource class, in any case."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        return super()._deserialize(value, *args, **kwargs).upper()


class Choice(Text):
    """One of a few words, in any case, with `-` and `_` alike."""

    def __init__(self, choices: Iterable[str], **options: Any) -> None:
        self.choices = list(choices)
        super().__init__(validate=validate.OneOf(self.choices), **options)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        word = super()._deserialize(value, *args, **kwargs)
        for choice in self.choices:
            if word.lower().replace("-", "_") == choice.replace("-", "_"):
                return choice
        hint = did_you_mean(word, self.choices)
        raise ValidationError(f"Must be one of {', '.join(self.choices)}.{hint}")


class _Bounds(validate.Range):
    """A range whose refusal names only the bound that was passed, with its unit."""

    def __init__(self, least: int, most: int, spell: Callable[[int], str]) -> None:
        super().__init__(least, most)
        self._least, self._most, self._spell = least, most, spell

    def __call__(self, value: Any) -> Any:
        if value < self._least:
            raise ValidationError(f"Must be at least {self._spell(self._least)}.")
        if value > self._most == MAX_INT:  # Only the database cares about this bound.
            raise ValidationError("Is far too large.")
        if value > self._most:
            raise ValidationError(f"Must be at most {self._spell(self._most)}.")
        return value


class Count(fields.Integer):
    """A whole number, also as a string. 2.5 is refused, never cut to 2."""

    def __init__(self, least: int = 0, most: int = MAX_INT, **options: Any) -> None:
        super().__init__(validate=_Bounds(least, most, self._spell), **options)

    def _spell(self, count: int) -> str:
        return f"{count:,}"

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> int:
        number = value if type(value) is int else _NUMBER.deserialize(value)
        if number % 1:
            raise ValidationError("Must be a whole number.")
        return int(number)


class Size(Count):
    """A count of `unit` bytes, or a size such as `8G`."""

    def __init__(self, unit: int, least: int = 0, **options: Any) -> None:
        super().__init__(least, **options)
        self.unit = unit

    def _spell(self, count: int) -> str:
        return format_amount("_MB", count * self.unit // MIB) if count else "0"

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> int:
        if not isinstance(value, str):
            return super()._deserialize(value, *args, **kwargs)
        try:
            return parse_size(value, self.unit)
        except ValueError as error:
            raise ValidationError(f"{error}.") from None


class Flag(fields.Boolean):
    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> bool:
        word = value.strip().lower() if isinstance(value, str) else value
        return super()._deserialize(word, *args, **kwargs)


class Duration(fields.Field[float]):
    """Seconds, from a number or from text such as `90m`."""

    needs_unit = False

    def __init__(self, least: float = 0, **options: Any) -> None:
        error = f"Must be at least {least:g} {'second' if least == 1 else 'seconds'}."
        super().__init__(validate=validate.Range(least, error=error), **options)

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> float:
        try:
            return parse_duration(str(value), needs_unit=self.needs_unit)
        except ValueError as error:
            raise ValidationError(f"{error}.") from None


class Lifetime(Duration):
    """A duration after which something is destroyed. Whoever types a bare 2 may mean days."""

    needs_unit = True


class WaitDuration(Duration):
    """A duration, or true for as long as it takes, or false for none."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> float:
        word = str(value).strip().lower()
        if word in ("true", "yes", "on", "false", "no", "off"):
            return float(LONGEST_DURATION) if word in Flag.truthy else 0.0
        return super()._deserialize(value, *args, **kwargs)


class KeepDuration(Lifetime, WaitDuration):
    """A lifetime, or true for no end, or false for none."""


class CommaList(containers.List):
    """A list, or one string with commas between its items."""

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(value, str):
            value = [item for item in value.split(",") if item.strip()]
        return tuple(super()._deserialize(value, *args, **kwargs))


class Amounts(fields.Dict):
    """Resource classes with their amounts. Those measured in MB or GB also take sizes."""

    def __init__(self, least: int = 1, **options: Any) -> None:
        super().__init__(keys=Name(), values=Count(least), **options)
        self._name: fields.Field[Any] = Name()
        self._count: fields.Field[Any] = Count(least)
        self._sizes = {suffix: Size(unit, least) for suffix, unit in UNIT_BY_SUFFIX.items()}

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> dict[str, int]:
        if not isinstance(value, Mapping):
            raise ValidationError('Must map resource classes to amounts, as in {"VCPU": 2}.')
        containers.check_length(self, value)
        amounts: dict[Any, Any] = {}
        for typed, amount in value.items():
            try:
                name = self._name.deserialize(typed)
                if name in amounts:
                    raise ValidationError("Given twice.")
                amounts[name] = self._sizes.get(str(name)[-3:], self._count).deserialize(amount)
            except ValidationError as error:
                raise ValidationError({typed: error.messages}) from None
        return amounts


def problems(messages: Any, path: str = "") -> Iterator[str]:
    """Return marshmallow's nested messages as sentences, each led by where it applies."""
    if isinstance(messages, Mapping):
        # Marshmallow wraps the errors of a mapping's entry in "key" and "value".
        wrapper = bool(path) and set(messages) <= {"key", "value"}
        for key, inner in messages.items():
            if wrapper or key == "_schema":
                yield from problems(inner, path)
            elif isinstance(key, int):
                yield from problems(inner, f"{path}[{key}]")
            else:
                yield from problems(inner, f"{path}.{key[:80]}" if path else key[:80])
    elif isinstance(messages, list):
        for inner in messages:
            yield from problems(inner, path)
    else:
        yield f"{path}: {messages}" if path else str(messages)
