"""Events."""

from marshmallow import Schema, fields
from marshmallow.validate import Regexp

from placement.api.native.scope import ScopedReply, Time, project_filter, scoped
from placement.api.routing import Call, Reply, about, native
from placement.forms import Choice, Count, Text
from placement.model.actions import ACTIONS
from placement.store import event_search, events
from placement.tokens import Role


def event_id() -> Text:
    return Text(validate=Regexp(r"^[0-9]{1,18}\.[0-9]{1,9}$"))


class EventView(Schema):
    id = fields.String()
    at = Time()
    who = about("A token's name, or the part of the service that acted.", fields.String())
    action = fields.String()
    subject = about(
        "A claim, reservation or cluster by name, `cluster/vmid`, or `cluster/node`.",
        fields.String(),
    )
    project = fields.String(allow_none=True)
    why = fields.String()


class Events(ScopedReply):
    events = fields.List(fields.Nested(EventView))


class EventFilter(Schema):
    project = about("For an admin, who otherwise sees all: only this project's.", Text())
    subject = about(
        "As events have it. If none has, then a node's or a guest's name, or a VMID.", Text()
    )
    action = Choice(ACTIONS)
    limit = about("Default 100.", Count(1, 1000))
    before = about("An event's `id`.", event_id())


@native("GET", "/events", Role.READER, query=EventFilter, reply=Events)
def list_events(call: Call) -> Reply:
    """List what was done, by whom and why, newest first."""
    query = call.query
    equal: dict[str, str] = {key: query[key] for key in ("subject", "action") if key in query}
    if "project" in query or call.caller.role is not Role.ADMIN:
        equal |= project_filter(call)
    limit, before = query.get("limit", 100), query.get("before")
    with call.ledger.database.read() as connection:
        found = events.newest(connection, limit, before, **equal)
        subject = equal.pop("subject", None)
        scope = {key: value for key, value in equal.items() if key == "project"}
        if found or not subject or events.newest(connection, 1, None, subject=subject, **scope):
            return scoped(call, events=found)
    with call.ledger.read() as reading:
        meant = event_search.subjects(reading, subject, equal.get("project")).condition
        return scoped(call, events=events.newest(reading.connection, limit, before, meant, **equal))
