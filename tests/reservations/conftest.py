import pytest

from placement.units import format_time
from tests.operations.support import JobLab, sized

HOUR = 3600


class BookingLab(JobLab):
    """A lab with bookings. Times are hours after it opened, and sizes are in GiB."""

    def __init__(self, lab, aside):
        super().__init__(lab)
        self.opened = int(self.clock())
        for node in aside:
            self.api.put(f"/nodes/{node}/set-aside").ok()

    def at(self, hours):
        return format_time(self.opened + hours * HOUR)

    def book(self, name, count, memory_gb, start, end, **more):
        body = sized(memory_gb, count=count, start=self.at(start), end=self.at(end), **more)
        return self.api.put(f"/reservations/{name}", body)

    def booking(self, name):
        return self.api.get(f"/reservations/{name}").ok()

    def places(self, name):
        return {each["node"]: each["count"] for each in self.booking(name)["nodes"]}

    def node_for(self, name, memory_gb=1, **more):
        return self.put(name, memory_gb, **more).ok()["placement"]["node"]

    def go_to(self, hours, seconds=0):
        self.sync(after=max(0, self.opened + hours * HOUR + seconds - self.clock()))
        self.site.run("reservations")
        self.finish()
        self.site.run("reservations")


@pytest.fixture
def make_booking_lab(make_lab):
    """Each node has 64 GiB."""

    def make(nodes=1, aside=("pve1",), **settings):
        allowed = {"allow_create": True, "allow_destroy": True}
        return BookingLab(make_lab(nodes, **allowed | settings), aside)

    return make


@pytest.fixture
def booking_lab(make_booking_lab):
    return make_booking_lab()
