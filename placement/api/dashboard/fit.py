"""The form that asks where a guest would go."""

from placement.api.dashboard.layout import Typed, page, paged, render
from placement.api.dashboard.shapes import Shape, request_of
from placement.api.routing import Call, Reply
from placement.claims import preview
from placement.errors import Invalid
from placement.forms import Count
from placement.operations import spare
from placement.scheduler.strategies import STRATEGIES
from placement.store import overview


class Question(Shape):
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
                request = request_of(call.query)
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
