"""The page of reservations."""

from dataclasses import dataclass

from marshmallow import Schema

from placement.api.dashboard import words
from placement.api.dashboard.layout import own, page, paged, render
from placement.api.routing import Call, Reply, about
from placement.forms import Count, Duration
from placement.operations.reservations import record, views

_HOUR, _DAY = 3600, 86400
_STEPS = [hours * _HOUR for hours in (0.25, 1, 3, 6, 12)] + [n * _DAY for n in (1, 2, 7, 14, 28)]
_MOST_TICKS = 8
_LONGEST_DEFAULT = 30 * _DAY
_PAST = 1 / 8
"""How much of the span ahead is also shown behind now."""


class Horizon(Schema):
    span = about("How far ahead to draw, as in `7d`. By default, as needed.", Duration(_HOUR))
    page = Count(1)


@dataclass(frozen=True)
class Axis:
    start: float
    end: float

    def percent(self, moment: float) -> float:
        return round(100 * min(1, max(0, (moment - self.start) / (self.end - self.start))), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Return the axis's ticks, at round times, in UTC."""
        least = (self.end - self.start) / _MOST_TICKS
        step = int(next((each for each in _STEPS if each >= least), least // _DAY * _DAY))
        moments = range((int(self.start) // step + 1) * step, int(self.end), step)
        date = "%b %Y" if step > _STEPS[-1] else "%b %d"
        return [(self.percent(m), words.clock(m, "%H:%M" if m % _DAY else date)) for m in moments]


@page("/reservations", query=Horizon)
def reservations_page(call: Call) -> Reply:
    """Show reservations on a timeline: those to come by start, then those that are over."""
    with call.ledger.read() as reading:
        found, now = views.listed(reading, **own(call)), reading.now
    coming = [each for each in found if each["state"] in record.OPEN]
    over = [each for each in reversed(found) if each["state"] not in record.OPEN]
    needed = max((each["end"] - now for each in coming), default=_DAY)
    span = call.query.get("span") or min(max(needed * 1.05, _HOUR), _LONGEST_DEFAULT)
    axis = Axis(now - span * _PAST, now + span)
    return render(call, "reservations", reservations=paged(call, coming + over), axis=axis)
