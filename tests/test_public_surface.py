"""What scripts, programs and dashboards rely on. `public_surface.txt` has one promise to a line.

`WRITE_SURFACE=1 pytest tests/test_public_surface.py` adds what is new. It never drops a line.
"""

import dataclasses
import inspect
import os
from pathlib import Path

from marshmallow import fields

from placement import client
from placement.cli.exits import Exit
from placement.cli.main import command
from placement.config.section import schema_of
from placement.config.settings import Settings
from placement.model.actions import ACTIONS
from tests.support import source
from tests.support.metrics import Scrape

LISTING = Path(__file__).with_name("public_surface.txt")


def commands(each, path):
    arguments = [one.name.upper() for one in each.params if one.param_type_name == "argument"]
    yield " ".join(["command", path, *arguments])
    options = [one for one in each.params if one.param_type_name == "option"]
    yield from (f"command {path} {flag}" for one in options for flag in one.opts)
    for name, inner in getattr(each, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def calls(name, function):
    """Positional arguments are promised in their order, and each keyword on its own."""
    positional, keywords = [], []
    for each in list(inspect.signature(function).parameters.values())[1:]:
        shown = str(each.replace(annotation=each.empty))
        (keywords if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else positional).append(
            shown
        )
    yield f"client {name}({', '.join(positional)})"
    yield from (f"client {name}(..., {each})" for each in keywords)


def members(name):
    kind = getattr(client, name)
    if dataclasses.is_dataclass(kind):
        yield from (f"client {name}.{field.name}" for field in dataclasses.fields(kind))
    elif issubclass(kind, list):
        yield f"client {name} inherits list"
        yield from (f"client {name}.{each}" for each in kind.__annotations__)
    elif issubclass(kind, Exception):
        yield f"client {name} inherits {kind.__base__.__name__}"
        inherited = dir(kind.__base__(""))
        own = (each for each in dir(kind("")) if each not in inherited and each[0] != "_")
        yield from (f"client {name}.{each}" for each in own)
    else:
        yield from calls(name, kind.__init__)
        for each, function in inspect.getmembers(kind):
            if each[0] != "_":
                yield from calls(f"{name}.{each}", function)


def keys(field, path):
    match field:
        case fields.Nested():
            for name, inner in field.schema.fields.items():
                yield from keys(inner, f"{path}.{inner.data_key or name}".lstrip("."))
        case fields.List(inner=fields.Nested()):
            yield from keys(field.inner, f"{path}[]")
        case fields.Dict(value_field=fields.Nested()):
            yield from keys(field.value_field, f"{path}.NAME")
        case _:
            yield f"config {path}"


def metrics(lab):
    lab.sync()
    lab.api.claim("web", {"VCPU": 1}).ok()
    for sample in Scrape(lab.api).samples:
        if not sample.name.endswith("_created"):  # Only a single process has these.
            yield f"metric {sample.name}{{{','.join(sorted(sample.labels))}}}"


def test_no_public_name_goes_or_comes_unnoticed(make_lab):
    offered = {
        *commands(command, "pve-placement"),
        *(f"exit {each.value} {each.name}" for each in Exit),
        *(f"variable {name}" for name in source.variables()),
        *(f"error {code}" for code in source.error_codes()),
        *(f"event {action}" for action in ACTIONS),
        *(line for name in client.__all__ for line in members(name)),
        *keys(fields.Nested(schema_of(Settings)), ""),
        *metrics(make_lab(1, pools={"gold": ["pve1"]}, top={"quotas": {"ci": {"claims": 1}}})),
    }
    promised = set(LISTING.read_text().splitlines())
    if os.environ.get("WRITE_SURFACE"):
        promised |= offered
        LISTING.write_text("".join(f"{line}\n" for line in sorted(promised)))
    assert sorted(promised - offered) == [], "These were promised. Users rely on them."
    assert sorted(offered - promised) == [], "To promise these for ever, set WRITE_SURFACE=1."
