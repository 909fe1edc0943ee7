"""One Markdown page for each module of routes."""

import inspect
from collections import defaultdict

from generator import NOTICE
from generator.examples import steadied
from generator.tables import describe, span, table
from placement.api.openapi import resource, template
from placement.api.routing import ROUTES
from placement.api.versions import LATEST


def render(examples):
    """The pages' text, by file name."""
    by_page = defaultdict(list)
    for route in ROUTES:
        by_page[resource(route)].append(route)
    pages = {f"{name}.md": _page(name, routes, examples) for name, routes in by_page.items()}
    return pages | {"routes.md": _index(by_page)}


def without_example(examples):
    # A route with no `statuses` only refuses.
    shown = {e.route for e in examples if e.answer.status < 400 or not e.route.statuses}
    return [_heading(route) for route in ROUTES if route not in shown]


def _heading(route):
    """A route that a version replaces is told from its successor by its versions."""
    name = f"{route.method} {template(route)}"
    return name if route.until == LATEST else f"{name} ({span(route.since, route.until)})"


def _text(route):
    return inspect.getdoc(route.handler)


def _index(by_page):
    rows = [
        (
            f"[`{route.method} {template(route)}`]({name}.md#{_anchor(_heading(route))})",
            "" if route.native else span(route.since, route.until),
            str(route.role or "none"),
            " ".join(_text(route).partition("\n\n")[0].split()),
        )
        for name, routes in sorted(by_page.items())
        for route in routes
    ]
    return _joined(NOTICE, "# All routes", table(("Route", "Versions", "Role", "Purpose"), rows))


def _anchor(heading):
    return "".join(c for c in heading.lower().replace(" ", "-") if c.isalnum() or c in "-_")


def _page(name, routes, examples):
    title = "OpenAPI" if name == "openapi" else name.replace("-", " ").capitalize()
    return _joined(
        NOTICE,
        f"# {title}",
        "Tokens, versions and the errors that any route can give are in the [overview](README.md).",
        *(_section(route, [e for e in examples if e.route is route]) for route in routes),
    )


def _section(route, examples):
    facts = "Needs no token." if route.role is None else f"Role: `{route.role}`."
    if not route.native:
        facts += f" Versions: {span(route.since, route.until)}."
    if route.statuses:
        facts += f" Success: {' or '.join(map(str, route.statuses))}."
    parts = [f"## {_heading(route)}", _text(route), facts]
    for title, shape in (("Query", route.query), ("Body", route.body), ("Reply", route.reply)):
        if shape:
            parts += [f"### {title}", describe(shape, route, sent=title != "Reply")]
    if route.errors:
        rows = [(str(status), cause) for status, cause in sorted(route.errors.items())]
        parts += ["### Errors", table(("Status", "When"), rows)]
    for example in examples:
        title = "Example" if example.answer.status < 400 else "Example of a refusal"
        parts += [f"### {title}", *(f"```\n{t}\n```" for t in (example.request(), example.reply()))]
    return steadied("\n\n".join(parts), _heading(route))


def _joined(*parts):
    return "\n\n".join(parts) + "\n"
