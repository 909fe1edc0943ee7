"""Jobs."""

from typing import Any

from marshmallow import Schema, fields

from placement.api.native.scope import ScopedReply, Time, project_filter, scoped
from placement.api.routing import Call, Reply, about, native
from placement.forms import Choice, Count, Text
from placement.jobs import engine
from placement.jobs.engine import Job, JobState
from placement.operations import deferral
from placement.operations.tasks import KINDS
from placement.store import pausing
from placement.tokens import Role


class JobView(Schema):
    id = fields.Integer()
    kind = about("Such as `build`, `destroy` or `migrate`.", fields.String())
    state = about(f"One of {', '.join(f'`{state}`' for state in JobState)}.", fields.String())
    step = about("Null once it has ended.", fields.String(allow_none=True))
    cluster = fields.String()
    subject = about("A claim's name, or `cluster/vmid`.", fields.String())
    project = fields.String(allow_none=True)
    who = fields.String()
    why = fields.String()
    task = about("The Proxmox task that it waits for.", fields.String(allow_none=True))
    message = about("What else it waits for.", fields.String(allow_none=True))
    error = about("Why it failed, or is being undone.", fields.String(allow_none=True))
    created_at = Time()
    ended_at = Time(allow_none=True)


class PauseView(Schema):
    since = Time()
    why = fields.String()


class Jobs(ScopedReply):
    jobs = fields.List(fields.Nested(JobView))
    paused = about(
        "Null unless expiry, preemption and jobs are paused.",
        fields.Nested(PauseView, allow_none=True),
    )


class JobFilter(Schema):
    project = about("For an admin, who otherwise sees all: only this project's.", Text())
    state = Choice(JobState)
    kind = Choice(kind.name for kind in KINDS)
    cluster = Text()
    subject = Text()
    limit = about("Default 100.", Count(1, 1000))
    before = about("A job's `id`.", Count())


@native("GET", "/jobs", Role.READER, query=JobFilter, reply=Jobs)
def list_jobs(call: Call) -> Reply:
    """List the work that is being done on Proxmox, or was, newest first."""
    query = call.query
    equal: dict[str, Any] = {
        key: query[key] for key in ("state", "kind", "cluster", "subject") if key in query
    }
    if "project" in query or call.caller.role is not Role.ADMIN:
        equal |= project_filter(call)
    with call.ledger.database.read() as connection:
        found = engine.newest(connection, query.get("limit", 100), query.get("before"), **equal)
        return scoped(call, jobs=list(map(_view, found)), paused=pausing.paused(connection))


@native("POST", "/jobs/resume", Role.ADMIN, statuses=(204,))
def resume_jobs(call: Call) -> Reply:
    """Let expiry, preemption and jobs go on, as after a restore. 204 also if they are running.

    It also lets go the destroys that fell due during an outage or a jump of the clock, so check
    the clock first.
    """
    settings = call.settings
    with call.ledger.write() as tx:
        deferral.resume(tx, settings, call.caller.name)
    return Reply()


def _view(job: Job) -> dict[str, Any]:
    return {**vars(job), "step": next(iter(job.steps), None)}
