"""Whose records a request works on, and the fields that native replies share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from marshmallow import Schema, fields
from sqlalchemy import Connection, select

from placement.api.routing import Call, Reply, about
from placement.config.settings import Settings, look_up
from placement.db.records import Records
from placement.errors import Forbidden, Invalid, NotFound, did_you_mean, listing
from placement.forms import Flag, Text
from placement.model import places
from placement.tokens import Role
from placement.units import format_time

Item = TypeVar("Item")

EVERY_PROJECT = "*"
OTHER_PROJECT = "Only an admin may name another project."
NO_CLUSTER = {404: "The config has no such cluster."}


class Scope(Schema):
    project = about("For an admin: the project to work in, if not the token's.", Text())


class ScopedReply(Schema):
    only_project = about(
        "The one project that this token sees here. Null if it may see all.",
        fields.String(allow_none=True),
    )


class OneProjectReply(ScopedReply):
    other_projects = about(
        "For an admin who names no project, or one that has none: the others that have some. "
        "Only on the first page.",
        fields.List(fields.String()),
    )


class DryRun(Schema):
    dry_run = about("Answer as it would, but change nothing.", Flag())


class DryRunScope(Scope, DryRun):
    pass


class Time(fields.String):
    """Seconds since the epoch, shown in ISO 8601."""

    def _serialize(self, value: Any, *_: Any, **__: Any) -> str | None:
        return None if value is None else format_time(value)


def scoped(call: Call, **body: Any) -> Reply:
    """Make a `ScopedReply`, so that an empty listing is not taken for an idle cluster."""
    return Reply({**body, "only_project": call.caller.only_project})


def project_of(call: Call) -> str:
    project: str = call.query.get("project", call.caller.project)
    if project != call.caller.project and call.caller.role is not Role.ADMIN:
        raise Forbidden(f"This token works only in the project {call.caller.project}.")
    if project == EVERY_PROJECT and project != call.caller.project:
        raise Invalid(f"project={EVERY_PROJECT} is for listings. Name one project.")
    return project


def project_filter(call: Call) -> dict[str, str]:
    """Return the project filter for listings, where an admin may ask for every project with `*`."""
    everything = call.query.get("project") == EVERY_PROJECT and call.caller.role is Role.ADMIN
    return {} if everything else {"project": project_of(call)}


def other_projects(call: Call, having: Callable[[], Iterable[str]], *, is_empty: bool) -> list[str]:
    """Name the projects whose records an admin may have expected in a listing of one project."""
    named = call.query.get("project")
    if call.caller.only_project or named == EVERY_PROJECT or "after" in call.query:
        return []
    return sorted(set(having()) - {project_of(call)}) if is_empty or not named else []


def require(
    call: Call, connection: Connection, records: Records[Item], what: str, name: str
) -> Item:
    """Find the project's record by name. If it has none, an admin is told who has."""
    project = project_of(call)
    if (found := records.one(connection, project=project, name=name)) is not None:
        return found
    missing = f"The project {project} has no {what} {name[:255]}."
    having = select(records.c.project).where(records.c.name == name)
    if not call.caller.only_project and (others := sorted(connection.scalars(having))):
        raise NotFound(f"{missing} There is one in {listing(others)}.", other_projects=others)
    raise NotFound(missing)


def place_filter(call: Call, records: Records[Any]) -> dict[str, str]:
    """Return `cluster` and `node` as the records spell them.

    A typo must not look like an empty node.
    """
    equal: dict[str, str] = {
        key: call.query[key] for key in ("cluster", "node") if key in call.query
    }
    if not equal:
        return equal
    with call.ledger.read() as reading:
        # Records can outlive their cluster or node, so their own spelling always works.
        unseen = {
            key: typed
            for key, typed in equal.items()
            if not records.where(reading.connection, records.c[key] == typed, limit=1)
        }
        snapshot = reading.snapshot
    if "cluster" in unseen:
        equal["cluster"], _ = look_up("cluster", unseen["cluster"], call.settings.cluster)
    if "node" in unseen:
        uuid, *namesakes = places.nodes_named(snapshot, [unseen["node"]])
        node = snapshot.providers[uuid]
        equal["node"] = places.node_name(node)
        cluster = None if namesakes else node.labels.get(places.CLUSTER)
        if cluster and equal.setdefault("cluster", cluster) != cluster:
            raise Invalid(f"The node {node.name} is not in the cluster {equal['cluster']}.")
    return equal


def path_cluster(settings: Settings, typed: str) -> str:
    """Find the configured cluster that a path names, in any case."""
    for name in settings.cluster:
        if name.lower() == typed.strip().lower():
            return name
    raise NotFound(
        f"The config has no cluster {typed[:80]}.{did_you_mean(typed, settings.cluster)}"
    )


def path_vmid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise NotFound(f"{text[:40]} is not a VMID.")
    return int(text)
