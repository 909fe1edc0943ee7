"""What the service says about itself."""

from placement.client.connection import Connection
from placement.client.results import Event, Health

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
    ) -> list[Event]:
        """What was done, by whom and why, newest first. `before` is an event's `id`."""
        query = self._scoped(project=project, subject=subject, action=action, before=before)
        found: list[Event] = []
        while True:
            query["limit"] = min(limit - len(found), _LARGEST_PAGE)
            page = self._call("GET", "events", query=query).many(Event, "events")
            found += page
            if len(page) < query["limit"] or len(found) >= limit:
                return found
            query["before"] = page[-1].id

    def health(self) -> Health:
        """How well the service sees each cluster. It needs no token."""
        return self._call("GET", "healthz").one(Health)
