"""How a route is declared. Dispatch, OpenAPI and the reference are all read off these records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from marshmallow import Schema, fields

from placement.api.versions import LATEST, OLDEST, as_of, schema_as_of
from placement.config.settings import Settings
from placement.ledger.replica import State
from placement.ledger.transactions import Ledger
from placement.service import Service
from placement.tokens import Caller, Role

Shape = type[Schema] | fields.Field[Any]
Field = TypeVar("Field", bound=fields.Field[Any])


class Parameters(dict[str, Any]):
    """A query, as its schema read it. Nothing changes it, so it can be the key of a cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


@dataclass
class Call:
    """What a handler is given, beside the variables of its path."""

    service: Service
    version: int
    caller: Caller
    query: Parameters
    body: Any = None
    sent: Any = None
    """The body as the client wrote it, before the schema read it."""

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    @property
    def state(self) -> State:
        """The providers and vocabulary, with every write acknowledged before the request came."""
        return self.service.ledger.current(self.caller.head)

    @property
    def settings(self) -> Settings:
        return self.service.config.settings


@dataclass
class Reply:
    body: Any = None
    """Dumped through the route's `reply` shape, unless it is bytes already."""
    status: int | None = None
    """By default, the first of the route's `statuses`."""
    location: str | None = None
    modified: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[..., Reply]


@dataclass(frozen=True, eq=False)
class Route:
    method: str
    path: str
    handler: Handler
    role: Role | None
    """The least role that may call it; None if it needs no token."""
    since: int = OLDEST
    until: int = LATEST
    default_version: int = OLDEST
    native: bool = False
    """Ours, not Placement's: it has no versions, and minds no media types."""
    page: bool = False
    """Of the dashboard: it takes the sign-in cookie, and its refusals are pages too."""
    heavy: bool = False
    """It can compute for long, so a project's calls of it run one at a time in each worker."""
    subject: Callable[..., object] | None = None
    """Looks up what the path names, so that its 404 comes before a 400 for the body."""
    query: type[Schema] | None = None
    reuses_query: bool = False
    """Its query means the same at any time, so calls that send the same text share one reading."""
    body: Shape | None = None
    reply: Shape | None = None
    media_type: str = "application/json"
    statuses: tuple[int, ...] = (200,)
    errors: Mapping[int, str] = field(default_factory=dict)
    """When each error arises, beyond those that any route can give."""


ROUTES: list[Route] = []


def route(
    method: str, path: str, role: Role | None, **details: Any
) -> Callable[[Handler], Handler]:
    """Declare a route. The handler's docstring is its text in the reference."""

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, handler, role, **details))
        return handler

    return register


def native(
    method: str, path: str, role: Role | None, **details: Any
) -> Callable[[Handler], Handler]:
    return route(method, path, role, native=True, default_version=LATEST, **details)


def about(description: str, field: Field) -> Field:
    field.metadata = {**field.metadata, "description": description}
    return field


@cache
def field_as_of(version: int, shape: Shape) -> fields.Field[Any]:
    return as_of(version, shape if isinstance(shape, fields.Field) else fields.Nested(shape))


@cache
def parameters_as_of(version: int, schema: type[Schema]) -> dict[str, fields.Field[Any]]:
    bound = schema_as_of(version, schema)().load_fields
    return {field.data_key or name: field for name, field in bound.items()}
