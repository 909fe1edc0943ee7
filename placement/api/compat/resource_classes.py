"""Resource classes."""

from typing import Any

from flask import request
from marshmallow import Schema, fields

from placement.api.compat.values import Link, symbol
from placement.api.routing import Call, Reply, about, route
from placement.ledger import custom_names
from placement.ledger.vocabulary import Kind
from placement.tokens import Role

_ONE = "/resource_classes/<name>"
_NO_CLASS = "There is no such class."
_STANDARD = "It is a standard class."


class ClassName(Schema):
    name = about("A custom class's name starts with `CUSTOM_`.", symbol(required=True))


class ResourceClass(ClassName):
    links = fields.List(fields.Nested(Link))


class ResourceClasses(Schema):
    resource_classes = fields.List(fields.Nested(ResourceClass))


@route("GET", "/resource_classes", Role.READER, since=2, reply=ResourceClasses)
def list_classes(call: Call) -> Reply:
    """List the standard and custom resource classes."""
    names = call.state.vocabulary.names[Kind.CLASS]
    return Reply({"resource_classes": [_view(name) for name in names]})


@route(
    "POST",
    "/resource_classes",
    Role.ADMIN,
    since=2,
    body=ClassName,
    statuses=(201,),
    errors={409: "It exists already."},
)
def create_class(call: Call) -> Reply:
    """Create a custom resource class."""
    name = call.body["name"]
    custom_names.check_custom(Kind.CLASS, name)
    with call.ledger.write() as tx:
        custom_names.create(tx, Kind.CLASS, name)
    return Reply(location=f"/resource_classes/{name}")


@route("GET", _ONE, Role.READER, since=2, reply=ResourceClass, errors={404: _NO_CLASS})
def show_class(call: Call, name: str) -> Reply:
    """Show a resource class."""
    made = custom_names.created_at(call.state.vocabulary, Kind.CLASS, name)
    return Reply(_view(name), modified=made)


@route(
    "PUT",
    _ONE,
    Role.ADMIN,
    since=2,
    until=6,
    body=ClassName,
    reply=ResourceClass,
    errors={
        400: _STANDARD,
        404: _NO_CLASS,
        409: "The new name is taken, or a claim or a synced guest holds the class.",
    },
)
def rename_class(call: Call, name: str) -> Reply:
    """Rename a custom resource class."""
    custom_names.check_custom(Kind.CLASS, call.body["name"])
    with call.ledger.write() as tx:
        custom_names.rename_class(tx, name, call.body["name"])
    return Reply(_view(call.body["name"]))


@route("PUT", _ONE, Role.ADMIN, since=7, statuses=(201, 204))
def ensure_class(call: Call, name: str) -> Reply:
    """Create a custom resource class: 201, or 204 if it exists."""
    custom_names.check_custom(Kind.CLASS, name)
    with call.ledger.write() as tx:
        is_new = custom_names.ensure(tx, Kind.CLASS, [name])
    return Reply(status=201 if is_new else 204, location=f"/resource_classes/{name}")


@route(
    "DELETE",
    _ONE,
    Role.ADMIN,
    since=2,
    statuses=(204,),
    errors={400: _STANDARD, 404: _NO_CLASS, 409: "A provider has an inventory of it."},
)
def delete_class(call: Call, name: str) -> Reply:
    """Delete a custom resource class."""
    with call.ledger.write() as tx:
        custom_names.remove(tx, Kind.CLASS, name)
    return Reply()


def _view(name: str) -> dict[str, Any]:
    link = {"rel": "self", "href": f"{request.script_root}/resource_classes/{name}"}
    return {"name": name, "links": [link]}
