"""Reads a request's query and body through its route's schemas."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import parse_qs

import orjson
from flask import Request
from marshmallow import Schema, ValidationError, fields
from werkzeug.exceptions import RequestEntityTooLarge

from placement.api.routing import ROUTES, Parameters, Route, field_as_of, parameters_as_of
from placement.api.versions import LATEST, advice, needs
from placement.containers import MOST_PROBLEMS
from placement.errors import Invalid, Refusal, did_you_mean
from placement.forms import problems
from placement.text import NotText, decode

MAX_BODY_BYTES = 1024 * 1024
MAX_DEPTH = 32
RECENT_QUERIES = 128
"""Clients ask for the same few sizes again and again."""
LARGE_BODY_BYTES = 64 * 1024
"""A larger body is heavy work, and is not tried against later versions for the sake of a hint."""
_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_NUL = "Text cannot contain the NUL character."

Parsed = TypeVar("Parsed")


class UnsupportedMediaType(Refusal):
    status = 415


class BodyTooLarge(Refusal):
    status = 413
    code = "placement.body_too_large"


def read_query(request: Request, route: Route, version: int) -> Parameters:
    if "\0" in request.path or b"%00" in request.query_string or b"\0" in request.query_string:
        raise Invalid(_NUL)
    if route.query is None and not (route.native and request.query_string):
        return Parameters()
    parse = _parse_recent_query if route.reuses_query else _parse_query
    return parse(request.query_string, route, version)


def _parse_query(text: bytes, route: Route, version: int) -> Parameters:
    given = parse_qs(text.decode(errors="replace"), keep_blank_values=True)
    if route.native:
        given = {key.strip().lower(): values for key, values in given.items()}
    return _advising(route, version, lambda it, each: _load_query(it.query or Schema, given, each))


_parse_recent_query = lru_cache(RECENT_QUERIES)(_parse_query)


def read_body(request: Request, route: Route) -> bytes:
    if not route.native and request.mimetype != "application/json":
        if request.content_length and not request.mimetype:
            raise Invalid("A body needs the header 'Content-Type: application/json'.")
        detail = "Send a JSON body, with 'Content-Type: application/json'."
        raise UnsupportedMediaType(detail + _without_body(route))
    try:
        raw = request.get_data()
    except RequestEntityTooLarge:
        raw = None
    if raw is None or len(raw) > MAX_BODY_BYTES:
        raise BodyTooLarge(f"The body may have at most {MAX_BODY_BYTES:,} bytes.")
    if len(raw) < (request.content_length or 0):
        raise Invalid("The body ended before its Content-Length.")
    return raw


def read_json(raw: bytes, route: Route) -> Any:
    try:
        text = decode(raw)
        if "\\u0000" in text and _ESCAPED_NUL.search(text):
            raise Invalid(_NUL)
        sent = {} if route.native and not text.strip() else orjson.loads(text)
    except NotText as error:
        raise Invalid(f"The body is {error}. Send it as UTF-8.") from None
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}.{_without_body(route)}") from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        _check_depth(sent)
    return sent


def load_body(sent: Any, route: Route, version: int, *, is_large: bool) -> Any:
    def load(variant: Route, each: int) -> Any:
        if variant.body is None:
            raise ValidationError("Takes no body.")
        return field_as_of(each, variant.body).deserialize(sent)

    return _advising(route, version, load, version if is_large else LATEST)


def _check_depth(sent: Any) -> None:
    """Refuse a body that is nested too deeply.

    The parser takes more levels than Python can print.
    """
    level = [sent]
    for _ in range(MAX_DEPTH + 1):
        holders = [each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        level = [
            item for each in holders for item in (each.values() if isinstance(each, dict) else each)
        ]
    raise Invalid(f"The body may be nested at most {MAX_DEPTH} deep.")


def _without_body(route: Route) -> str:
    later = [each.since for each in _later_variants(route) if each.body is None]
    return f" From version 1.{later[0]} no body is needed. {advice(later[0])}" if later else ""


def _later_variants(route: Route) -> list[Route]:
    """Return the routes that take this one's place in later versions."""
    same = (each for each in ROUTES if (each.path, each.method) == (route.path, route.method))
    return [each for each in same if each.since > route.until]


def _load_query(schema: type[Schema], given: Mapping[str, list[str]], version: int) -> Parameters:
    parameters = parameters_as_of(version, schema)
    loaded, errors = Parameters(), {}
    for key, values in given.items():
        try:
            field = parameters.get(key) or _suffixed(key, parameters)
            loaded[key] = field.deserialize(values if field.metadata.get("repeats") else values[-1])
        except ValidationError as error:
            errors[key] = error.messages
            if len(errors) == MOST_PROBLEMS:
                break
    for key, field in parameters.items():
        if field.required and key not in given:
            errors[key] = ["This parameter is required."]
    if errors:
        raise ValidationError(errors)
    return loaded


def _suffixed(key: str, parameters: Mapping[str, fields.Field[Any]]) -> fields.Field[Any]:
    """Return the field for a key such as `resources1`: one declared as `resources{suffix}`."""
    for name, field in parameters.items():
        stem, pattern = name.removesuffix("{suffix}"), field.metadata.get("suffix")
        if pattern and key.startswith(stem) and pattern.fullmatch(key, len(stem)):
            return field
    names = [name for name in parameters if "{" not in name]
    raise ValidationError(f"Unknown parameter.{did_you_mean(key, names)}")


def _advising(
    route: Route, version: int, parse: Callable[[Route, int], Parsed], last: int = LATEST
) -> Parsed:
    """Parse at the request's version. If a later one would do better, the refusal says so."""
    try:
        return parse(route, version)
    except ValidationError as error:
        found = _problems(error)
    hint, fewest = "", len(found)
    variants = [route, *_later_variants(route)]
    for later in range(version + 1, last + 1):
        variant = next(each for each in variants if each.since <= later <= each.until)
        try:
            parse(variant, later)
        except ValidationError as error:
            if variant.body is not route.body:
                continue  # Another shape has other problems, which is no progress.
            remaining = len(set(found) & set(_problems(error)))
            if remaining < fewest:
                hint, fewest = f" Part of this needs version 1.{later}. {advice(later)}", remaining
        else:
            hint = f" {needs(later)}"
            break
    raise Invalid(" ".join(found) + hint)


def _problems(error: ValidationError) -> list[str]:
    return list(islice(problems(error.messages), MOST_PROBLEMS))
