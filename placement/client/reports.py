"""What the service says about itself."""

from placement.client.connection import Connection, given
from placement.client.reading import ScopedList
from placement.client.results import Event, Guest, Health, Job, Jobs
from placement.client.waiting import wait_for

_LARGEST_PAGE = 1000


class ReportCalls(Connection):
    def events(
        self,
        *,
        project: str | None = None,
        subject: str | None = None,
        action: str | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> ScopedList[Event]:
        """List what was done, by whom and why, newest first. `before` is an event's `id`."""
        query = self._scoped(project=project, subject=subject, action=action, before=before)
        found = ScopedList[Event]()
        while True:
            query["limit"] = min(limit - len(found), _LARGEST_PAGE)
            page = self._call("GET", "events", query=query)
            found = page.scoped(Event, "events", found)
            if len(page["events"]) < query["limit"] or len(found) >= limit:
                return found
            query["before"] = found[-1].id

    def jobs(
        self,
        *,
        project: str | None = None,
        state: str | None = None,
        kind: str | None = None,
        cluster: str | None = None,
        subject: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> Jobs:
        """List the work on Proxmox, newest first; at most 1,000. `before` is a job's `id`."""
        query = self._scoped(project=project, state=state, kind=kind, cluster=cluster)
        query |= given(subject=subject, before=before, limit=limit)
        reply = self._call("GET", "jobs", query=query)
        return reply.one(Jobs, items=reply.many(Job, "jobs"))

    def wait_for_job(self, id: int, *, timeout: float | None = None) -> Job:
        """Wait until a job has ended. Only the state `done` means success."""
        return wait_for(
            f"The job {id}",
            lambda: self.jobs(before=id + 1, limit=1)[0],
            lambda job: None if job.ended_at else job.state,
            timeout=timeout,
            longest_outage=self._timeout,
        )

    def resume_jobs(self) -> None:
        """Let expiry, preemption and jobs go on, as after a restore or an outage. For admins."""
        self._call("POST", "jobs", "resume")

    def guests(
        self,
        *,
        cluster: str | None = None,
        node: str | None = None,
        vmid: int | None = None,
        name: str | None = None,
        type: str | None = None,
        template: bool | None = None,
        tag: str | None = None,
        proxmox_pool: str | None = None,
    ) -> list[Guest]:
        """List every guest and template that sync has seen and that matches, by cluster
        and VMID.
        """
        query = given(cluster=cluster, node=node, vmid=vmid, name=name)
        query |= given(tag=tag, proxmox_pool=proxmox_pool)
        return self._every(Guest, "guests", query | given(type=type, template=template))

    def health(self) -> Health:
        """Report how well the service sees each cluster, and its problems. Causes need a token."""
        return self._call("GET", "healthz").one(Health)
