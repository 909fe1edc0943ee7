"""A schema's fields as a Markdown table, with all the versions that a route serves."""

from apispec import APISpec
from marshmallow import fields

from placement.api.json_schema import Converter
from placement.api.versions import LATEST, OLDEST

_CONVERTER = Converter(APISpec("", "", "3.1.0"), "query")
_NO_LIMIT = 2**31 - 1


def span(first, last):
    if first == last:
        return f"1.{first}"
    return f"1.{first} and later" if last == LATEST else f"1.{first} to 1.{last}"


def table(headings, rows):
    """Columns with nothing in them are left out."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    head, *body = ([cell.replace("|", "\\|") for cell in row] for row in zip(*columns, strict=True))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def describe(shape, route, *, sent):
    """`sent` is whether the client writes it."""
    field = shape if isinstance(shape, fields.Field) else fields.Nested(shape)
    rows = list(_inside(field, "", (route.since, route.until), sent))
    parts = []
    if not isinstance(field, fields.Nested):
        parts.append(f"Type: {_type(field)}. {field.metadata.get('description', '')}".strip())
    elif (field.nested.__doc__ or "").strip() and not sent:
        parts.append(" ".join(field.nested.__doc__.split()))
    if rows:
        parts.append(table(("Name", "Type", "Required", "Versions", "Description"), rows))
    return "\n\n".join(parts)


def _inside(field, path, versions, sent):
    if isinstance(field, fields.List):
        yield from _inside(field.inner, f"{path}[]", versions, sent)
    elif isinstance(field, fields.Mapping):
        yield from _inside(field.value_field, f"{path}.*".lstrip("."), versions, sent)
    elif isinstance(field, fields.Nested):
        for name, each in field.nested._declared_fields.items():
            first = max(versions[0], each.metadata.get("since", OLDEST))
            last = min(versions[1], each.metadata.get("until", LATEST))
            if first > last or (each.dump_only if sent else each.load_only):
                continue
            key = f"{path}.{each.data_key or name}".lstrip(".")
            yield (
                f"`{key}`",
                _type(each) + (" or null" if each.allow_none and not _is_any(each) else ""),
                "yes" if sent and each.required else "",
                "" if (first, last) == versions else span(first, last),
                each.metadata.get("description", ""),
            )
            yield from _inside(each, key, (first, last), sent)


def _is_any(field):
    return field is None or type(field) is fields.Raw


def _type(field):
    if _is_any(field):
        return "any"
    if isinstance(field, fields.Nested):
        return "object"
    if isinstance(field, fields.List):
        return f"list of {_type(field.inner)}"
    if isinstance(field, fields.Mapping):
        return f"map of {_type(field.value_field)}" if field.value_field else "object"
    schema = _CONVERTER.field2property(field)
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"] if each is not None)
    types = schema.get("format") or schema.get("type", "any")
    name = types if isinstance(types, str) else " or ".join(t for t in types if t != "null")
    if "minimum" not in schema:
        return name
    most = schema.get("maximum", _NO_LIMIT)
    return f"{name} from {schema['minimum']:g}" + (f" to {most:,.0f}" if most < _NO_LIMIT else "")
