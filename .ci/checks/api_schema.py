"""Judge a recorded exchange with the Proxmox API against Proxmox's published schema.

    assert problems_in(sim.requests) == []

An exchange is anything with `method`, `path`, `params` (form strings), `status` and `reply`.
"""

import json
import re
from functools import cache

from needs import reference

SCHEMA_FILE = reference("proxmox/api-schema.json")

# Where real servers differ from their schema: (path, place in the reply) -> (its schema, why).
# `{type}` is qemu or lxc.
_TEXT = {"type": "string", "optional": 1}
_TEXT_OR_NUMBER = {"type": ["string", "number"], "optional": 1}
DEVIATIONS = {
    ("/cluster/nextid", ""): ({"type": "string", "pattern": r"\d+"}, "sent as a string"),
    ("/nodes/{node}/{type}/{vmid}/config", ".cpulimit"): (_TEXT, "sent as written in the config"),
    ("/nodes/{node}/{type}/{vmid}/pending", "[].value"): (_TEXT_OR_NUMBER, "keeps its own type"),
    ("/nodes/{node}/{type}/{vmid}/pending", "[].pending"): (_TEXT_OR_NUMBER, "keeps its own type"),
    ("/cluster/mapping/usb", "[].error"): ({"optional": 1}, "only `check-node` can cause one"),
    ("/nodes/{node}/network", "[].active"): (_TEXT_OR_NUMBER, "a vnet's is a string"),
    ("/nodes/{node}/status", ".memory.available"): (
        {"type": "integer", "optional": 1},
        "the schema is version 9's, and version 8 lacks this",
    ),
    ("/nodes/{node}/qemu/{vmid}/migrate", ".has-dbus-vmstate"): (
        {"type": "boolean", "optional": 1},
        "the schema is version 9's, and version 8 lacks this",
    ),
}

_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
_FORMATS = {
    "dns-name": rf"({_LABEL}\.)*{_LABEL}",
    "pve-node": _LABEL,
    "pve-storage-id": r"[a-zA-Z][\w.-]*[a-zA-Z0-9]",
    "pve-tag-list": r"[;, ]*(\w[\w+.-]*([;, ]+|$))*",
    "urlencoded": r"[-%\w.!~*'()]*",
}
_FORM_TYPES = {
    "integer": (r"[+-]?\d+", int),
    "number": (r"[+-]?\d+(\.\d+)?", float),
    "boolean": (r"[01]", int),
}
_JSON_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (int,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def problems_in(exchanges):
    return [problem for exchange in exchanges for problem in problems(exchange)]


def problems(exchange):
    """What is wrong with the request and, if it succeeded, with the reply."""
    label = f"{exchange.method} {exchange.path}"
    template, variables = find_template(exchange.method, exchange.path)
    if template is None:
        return [f"{label}: no such endpoint"]
    endpoint = _schema()[template][exchange.method]
    found = list(_request_problems(endpoint["parameters"], {**exchange.params, **variables}))
    if exchange.status == 200:
        found += _value_problems(endpoint["returns"], exchange.reply, "", _deviations(template))
    return [f"{label}: {problem}" for problem in found]


def find_template(method, path):
    """The schema's name for a path, and the path's variables."""
    for template, methods in _schema().items():
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template)
        if method in methods and (match := re.fullmatch(pattern, path)):
            return template, match.groupdict()
    return None, {}


@cache
def _schema():
    return json.loads(SCHEMA_FILE.read_text())


def _deviations(template):
    names = (template, re.sub("qemu|lxc", "{type}", template))
    return {place: schema for (path, place), (schema, _) in DEVIATIONS.items() if path in names}


def _property(schema, name):
    known = schema.get("properties", {})
    return known.get(name) or known.get(re.sub(r"\d+$", "[n]", name))


def _request_problems(schema, params):
    for name, declared in schema.get("properties", {}).items():
        if name not in params and not declared.get("optional"):
            yield f"parameter {name} is missing"
    for name, text in params.items():
        declared = _property(schema, name)
        if declared is None:
            yield f"parameter {name} is unknown"
            continue
        pattern, convert = _FORM_TYPES.get(declared.get("type"), (r"(?s).*", str))
        if not re.fullmatch(pattern, text):
            yield f"parameter {name} is not of type {declared['type']}"
            continue
        if (needed := declared.get("requires")) and needed not in params:
            yield f"parameter {name} requires {needed}"
        for fault in (*_broken_limits(declared, convert(text)), *_format_faults(declared, text)):
            yield f"parameter {name} {fault}"


def _format_faults(schema, text):
    format = schema.get("format")
    if isinstance(format, dict):
        for key, equals, _ in (item.partition("=") for item in text.split(",")):
            if equals and key not in format:
                yield f"has the unknown property {key}"
    elif format in _FORMATS and not re.fullmatch(_FORMATS[format], text, re.ASCII):
        yield f"is not a {format}"


def _broken_limits(schema, value):
    if "enum" in schema and value not in schema["enum"]:
        yield "is not one of the allowed values"
    if isinstance(value, str):
        if len(value) > int(schema.get("maxLength", len(value))):
            yield "is too long"
        # Perl writes a compiled pattern as `(?^:...)`.
        pattern = re.sub(r"\(\?\^(\w*):", r"(?\1:", schema.get("pattern", r"(?s).*"))
        if not re.fullmatch(pattern, value):
            yield "does not match its pattern"
    elif isinstance(value, int | float):
        least, most = (float(schema.get(limit, value)) for limit in ("minimum", "maximum"))
        if not least <= float(value) <= most:
            yield "is out of range"


def _has_type(value, name):
    return type(value) in _JSON_TYPES[name] and (name != "boolean" or value in (0, 1))


def _value_problems(schema, value, place, deviations):
    """Keys that the schema does not name pass: it lists only some of what servers send."""
    schema = deviations.get(place, schema)
    declared = schema.get("type", list(_JSON_TYPES))
    if not any(_has_type(value, t) for t in ([declared] if type(declared) is str else declared)):
        yield f"reply{place} is not of type {declared}"
        return
    yield from (f"reply{place} {fault}" for fault in _broken_limits(schema, value))
    if isinstance(value, list):
        for item in value:
            yield from _value_problems(schema.get("items", {}), item, f"{place}[]", deviations)
    elif isinstance(value, dict):
        for name, child in schema.get("properties", {}).items():
            if name not in value and not deviations.get(f"{place}.{name}", child).get("optional"):
                yield f"reply{place}.{name} is missing"
        for name, item in value.items():
            child = _property(schema, name) or {}
            yield from _value_problems(child, item, f"{place}.{name}", deviations)
