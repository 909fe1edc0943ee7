"""Reservations. A time is a `datetime` with a zone, ISO 8601 text with one, or `now`."""

from collections.abc import Collection, Mapping
from datetime import datetime

from placement.client.claims import Duration
from placement.client.connection import Connection, given
from placement.client.node_results import Reservation
from placement.client.reading import ScopedList


class ReservationCalls(Connection):
    def reserve(
        self,
        name: str,
        resources: Mapping[str, int | str],
        *,
        start: datetime | str,
        end: datetime | str | None = None,
        duration: Duration | None = None,
        count: int = 1,
        required: Collection[str] | None = None,
        cluster: str | None = None,
        dry_run: bool = False,
    ) -> Reservation:
        """Book places for `count` guests of this size on set-aside nodes. Safe to repeat."""
        body = given(resources=resources, count=count, required=required, cluster=cluster)
        body |= given(start=start, end=end, duration=duration)
        query = self._scoped(dry_run=dry_run)
        return self._call("PUT", "reservations", name, query=query, body=body).one(Reservation)

    def get_reservation(self, name: str) -> Reservation:
        return self._call("GET", "reservations", name, query=self._scoped()).one(Reservation)

    def reservations(
        self, *, project: str | None = None, state: str | None = None
    ) -> ScopedList[Reservation]:
        query = self._scoped(project=project, state=state)
        return self._call("GET", "reservations", query=query).scoped(Reservation, "reservations")

    def extend_reservation(
        self, name: str, *, by: Duration | None = None, end: datetime | str | None = None
    ) -> Reservation:
        path, body = ("reservations", name, "extend"), given(by=by, end=end)
        return self._call("POST", *path, query=self._scoped(), body=body).one(Reservation)

    def cancel_reservation(self, name: str) -> None:
        """Cancel a reservation.

        Its claims fare as at its end. It also succeeds if there is none.
        """
        self._call("DELETE", "reservations", name, query=self._scoped())
