"""Whose records a request works on, and the fields that native replies share."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.routing import Call, about
from placement.errors import Forbidden, Invalid, NotFound
from placement.forms import Flag, Text
from placement.tokens import Role
from placement.units import format_time

EVERY_PROJECT = "*"
OTHER_PROJECT = "Only an admin may name another project."


class Scope(Schema):
    project = about("For an admin: the project to work in, if not the token's.", Text())


class DryRun(Schema):
    dry_run = about("Answer as it would, but change nothing.", Flag())


class DryRunScope(Scope, DryRun):
    pass


class Time(fields.String):
    """Seconds since the epoch, shown in ISO 8601."""

    def _serialize(self, value: Any, *_: Any, **__: Any) -> str | None:
        return None if value is None else format_time(value)


def project_of(call: Call) -> str:
    project: str = call.query.get("project", call.caller.project)
    if project != call.caller.project and call.caller.role is not Role.ADMIN:
        raise Forbidden(f"This token works only in the project {call.caller.project}.")
    if project == EVERY_PROJECT and project != call.caller.project:
        raise Invalid(f"project={EVERY_PROJECT} is for listings. Name one project.")
    return project


def project_filter(call: Call) -> dict[str, str]:
    """For listings, where an admin may ask for every project with `*`."""
    everything = call.query.get("project") == EVERY_PROJECT and call.caller.role is Role.ADMIN
    return {} if everything else {"project": project_of(call)}


def path_vmid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise NotFound(f"{text[:40]} is not a VMID.")
    return int(text)
