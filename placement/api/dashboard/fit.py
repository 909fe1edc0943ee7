"""The form that asks where a guest would go."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, ValidationError

from placement.api.dashboard.layout import Typed, page, paged, render
from placement.api.routing import Call, Reply, about
from placement.claims import preview
from placement.errors import Invalid
from placement.forms import Count, problems
from placement.model.request import ClaimRequest, parse
from placement.operations import spare
from placement.scheduler.names import DISK_GB, MEMORY_MB, VCPU, custom_name
from placement.scheduler.strategies import STRATEGIES
from placement.store import overview

_SIZES = {"cpus": VCPU, "memory": MEMORY_MB, "disk": DISK_GB}


class Question(Schema):
    cpus = Typed()
    memory = about("As in `8G`. A bare number is MiB.", Typed())
    disk = about("As in `40G`. A bare number is GiB.", Typed())
    storage = Typed()
    pool = about("By its own name, such as `gold`.", Typed())
    cluster = Typed()
    required = about("Traits, as for a claim, with commas between them.", Typed())
    strategy = Typed()
    page = Count(1)


@page("/fit", query=Question)
def fit_page(call: Call) -> Reply:
    """Show where a claim would go, and why not elsewhere. Nothing is held."""
    settings = call.settings
    request = answer = problem = None
    with call.ledger.read() as reading:
        found = overview.read(reading, settings)
        try:
            if call.query:
                request = _request(call.query)
                answer = preview.of(reading, settings, request, spare.kept(reading, settings))
        except Invalid as error:
            problem = error.detail
    return render(
        call,
        "fit",
        400 if problem else 200,
        asked=request,
        answer=answer,
        verdicts=paged(call, answer.verdicts if answer else []),
        nodes={node.uuid: node for node in found.nodes},
        problem=problem,
        pools=[pool.name for pool in found.pools],
        clusters=list(settings.cluster),
        strategies=list(STRATEGIES),
    )


def _request(typed: Mapping[str, Any]) -> ClaimRequest:
    resources = {name: typed[key] for key, name in _SIZES.items() if typed.get(key)}
    if not resources:
        raise Invalid("Give at least one of vCPUs, memory and disk.")
    required = [typed["required"]] if typed.get("required") else []
    required += [custom_name("POOL", typed["pool"])] if typed.get("pool") else []
    named = {key: typed[key] for key in ("storage", "cluster", "strategy") if typed.get(key)}
    try:
        return parse({"resources": resources, "required": required, **named})
    except ValidationError as error:
        detail = " ".join(problems(error.messages))
        for key, name in _SIZES.items():
            detail = detail.replace(f"resources.{name}:", f"{key.capitalize()}:")
        raise Invalid(detail) from None
