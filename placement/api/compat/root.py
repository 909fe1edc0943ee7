"""Version discovery."""

from marshmallow import Schema, fields

from placement.api.compat.values import Link
from placement.api.routing import Call, Reply, route
from placement.api.versions import LATEST, OLDEST


class ApiVersion(Schema):
    id = fields.String()
    min_version = fields.String()
    max_version = fields.String()
    status = fields.String()
    links = fields.List(fields.Nested(Link))


class ApiVersions(Schema):
    versions = fields.List(fields.Nested(ApiVersion))


@route("GET", "/", None, reply=ApiVersions)
def list_versions(call: Call) -> Reply:
    """List the versions that are served."""
    span = {"min_version": f"1.{OLDEST}", "max_version": f"1.{LATEST}"}
    links = [{"rel": "self", "href": ""}]
    return Reply({"versions": [{"id": "v1.0", "status": "CURRENT", "links": links, **span}]})
