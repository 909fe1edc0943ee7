"""What all pages share: their declaration, headers, frame, paging and project."""

import math
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from flask import request
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from marshmallow import fields
from marshmallow.validate import Length

from placement.api.dashboard import words
from placement.api.native.scope import path_cluster
from placement.api.routing import Call, Handler, Reply, native
from placement.errors import Refusal
from placement.logs import request_id
from placement.tokens import Role

HTML = "text/html; charset=utf-8"
ROWS = 50
_STYLE = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Row = TypeVar("Row")


class Typed(fields.String):
    """A form's field. Browsers also send those that are left blank."""

    def __init__(self) -> None:
        super().__init__(validate=Length(max=500))

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        return super()._deserialize(value, *args, **kwargs).strip()


@dataclass(frozen=True)
class Paged(Generic[Row]):
    rows: Sequence[Row]
    number: int
    last: int
    total: int


def paged(call: Call, rows: Sequence[Row]) -> Paged[Row]:
    last = max(1, math.ceil(len(rows) / ROWS))
    number = min(call.query.get("page", 1), last)
    return Paged(rows[(number - 1) * ROWS : number * ROWS], number, last, len(rows))


def page(
    path: str, method: str = "GET", role: Role | None = Role.READER, **details: Any
) -> Callable[[Handler], Handler]:
    return native(
        method, f"/ui{path}", role, page=True, heavy=role is not None, media_type=HTML, **details
    )


def own(call: Call) -> dict[str, str]:
    """Return the filter for all that belongs to a project."""
    project = call.caller.only_project
    return {} if project is None else {"project": project}


def chosen_cluster(call: Call) -> str | None:
    """Return the cluster that the query names, or else the first."""
    typed = call.query.get("cluster")
    return path_cluster(call.settings, typed) if typed else next(iter(call.settings.cluster), None)


def home() -> str:
    return f"{request.script_root}/ui"


def render(call: Call, template: str, status: int = 200, **context: Any) -> Reply:
    def link(**changes: object) -> str:
        """Return a link to this page, with some parameters changed.

        Any change starts again at page 1.
        """
        query = call.query | {"page": None} | changes
        return "?" + urlencode({key: value for key, value in query.items() if value})

    def node_name(cluster: str | None, node: str) -> str:
        """Put the cluster first where there are several, since each may have a pve1."""
        return f"{cluster}/{node}" if cluster and len(call.settings.cluster) > 1 else node

    shared = {"viewer": call.caller, "query": call.query, "now": call.ledger.clock(), "link": link}
    return _render(template, status, {}, node_name=node_name, **shared, **context)


def sign_in_form() -> Reply:
    return _render("sign_in", 200, {}, viewer=None, problem=None, next="")


def refusal_page(refusal: Refusal) -> Reply:
    if refusal.status == 401:
        # After signing in, go on to the page that was asked for.
        asked = quote(request.path) + "?" + urlencode(list(request.args.items()))
        onward = refusal.extra.get("next", asked.rstrip("?"))
        problem = refusal.detail if "next" in refusal.extra else None
        headers = {"WWW-Authenticate": "Bearer"}
        return _render("sign_in", 401, headers, viewer=None, problem=problem, next=onward)
    return _render(
        "refusal",
        refusal.status,
        getattr(refusal, "headers", {}),
        viewer=None,
        title=HTTPStatus(refusal.status).phrase,
        detail=refusal.detail,
        request_id=request_id.get(),
    )


def _render(template: str, status: int, headers: dict[str, str], /, **context: Any) -> Reply:
    text = _templates.get_template(f"{template}.html").render(home=home(), **context)
    return Reply(text.encode(errors="replace"), status, headers=_HEADERS | headers)


_templates = Environment(
    loader=PackageLoader("placement.api.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals["style"] = Markup(_STYLE)
_templates.filters |= words.FILTERS
