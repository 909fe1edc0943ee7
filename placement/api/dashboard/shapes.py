"""The fields in which a form describes a guest."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, ValidationError

from placement.api.dashboard.layout import Typed
from placement.api.routing import about
from placement.errors import Invalid
from placement.forms import problems
from placement.model.request import ClaimRequest, parse
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU, custom_name
from placement.units import parse_memory

_SIZES = {"cpus": (VCPU, "vCPUs"), "memory": (MEMORY_MB, "Memory"), "disk": (DISK_GB, "Disk")}


class Shape(Schema):
    cpus = Typed()
    memory = about("As in `8G`. A bare number is MiB, and is refused below 512.", Typed())
    disk = about("As in `40G`. A bare number is GiB.", Typed())
    storage = Typed()
    pool = about("By its own name, such as `gold`.", Typed())
    cluster = Typed()
    required = about("Traits, as for a claim, with commas between them.", Typed())


def request_of(typed: Mapping[str, Any]) -> ClaimRequest:
    """Read the form. A refusal names a field by its label."""
    resources = {name: typed[key] for key, (name, _) in _SIZES.items() if typed.get(key)}
    if not resources:
        raise Invalid("Give at least one of vCPUs, memory and disk.")
    if typed.get("storage") and DISK_GB not in resources:
        raise Invalid("Storage: Give the disk's size too.")
    required = [typed["required"]] if typed.get("required") else []
    required += [custom_name("POOL", typed["pool"])] if typed.get("pool") else []
    named = {key: typed[key] for key in ("storage", "cluster", "strategy") if typed.get(key)}
    try:
        if MEMORY_MB in resources:
            resources[MEMORY_MB] = parse_memory(resources[MEMORY_MB])
    except ValueError as error:
        raise Invalid(f"Memory: {error}.") from None
    try:
        return parse({"resources": resources, "required": required, **named})
    except ValidationError as error:
        detail = " ".join(problems(error.messages))
        for name, label in _SIZES.values():
            detail = detail.replace(f"resources.{name}:", f"{label}:")
        raise Invalid(detail) from None
