"""What fits when. Pure. A period includes its start and not its end."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from placement.scheduler.model import Key, Resources

Sites = Mapping[str, Mapping[str, Sequence[str]]]
"""By node, in the order to fill them, and by class: the providers that could give it."""


@dataclass(frozen=True)
class Hold:
    start: float
    end: float
    amounts: Mapping[Key, int]


@dataclass(frozen=True)
class Fit:
    places: Mapping[str, int]
    """By node, how many guests."""
    amounts: Mapping[Key, int]

    @property
    def count(self) -> int:
        return sum(self.places.values())


@dataclass(frozen=True)
class _Profile:
    """How much of one key is held over time. Each level lasts from its moment to the next."""

    moments: Sequence[float] = (-math.inf,)
    levels: Sequence[int] = (0,)

    def peak(self, start: float, end: float) -> int:
        first, last = bisect_right(self.moments, start) - 1, bisect_left(self.moments, end)
        return max(self.levels[first:last], default=0)

    def plus(self, start: float, end: float, amount: int) -> "_Profile":
        moments, levels = list(self.moments), list(self.levels)
        for moment in (start, end):
            at = bisect_right(moments, moment)
            if moments[at - 1] != moment:
                moments.insert(at, moment)
                levels.insert(at, levels[at - 1])
        period = slice(bisect_left(moments, start), bisect_left(moments, end))
        levels[period] = [level + amount for level in levels[period]]
        return _Profile(moments, levels)

    def steps(self) -> Iterator[tuple[float, int]]:
        """Yield each moment, with how much the level rises there."""
        for at in range(1, len(self.moments)):
            yield self.moments[at], self.levels[at] - self.levels[at - 1]


_UNUSED = _Profile()


def _profiles(holds: Iterable[Hold]) -> dict[Key, _Profile]:
    steps: dict[Key, dict[float, int]] = defaultdict(lambda: defaultdict(int, {-math.inf: 0}))
    for hold in holds:
        for key, amount in hold.amounts.items():
            steps[key][hold.start] += amount
            steps[key][hold.end] -= amount
    profiles = {}
    for key, rises in steps.items():
        moments = sorted(rises)
        profiles[key] = _Profile(moments, list(accumulate(rises[each] for each in moments)))
    return profiles


def peak(holds: Iterable[Hold], start: float, end: float) -> Counter[Key]:
    """For each key, the most that is held at any one instant of the period."""
    return Timetable({}, holds).peak(start, end)


class Timetable:
    """Capacity, and what is held of it over time. Immutable.

    The holds are summed once, so a question looks only at the steps within its period.
    """

    def __init__(self, capacity: Mapping[Key, int], holds: Iterable[Hold]) -> None:
        self.capacity = capacity
        """What there would be if nothing were booked."""
        self._profiles = _profiles(holds)

    def with_capacity(self, capacity: Mapping[Key, int]) -> "Timetable":
        """Return the same holds against another capacity."""
        other = copy.copy(self)
        other.capacity = capacity
        return other

    def adding(self, hold: Hold) -> "Timetable":
        """Return the timetable with one more hold, whether or not that fits."""
        return self._plus(hold, 1)

    def removing(self, hold: Hold) -> "Timetable":
        """Return the timetable without one of its holds."""
        return self._plus(hold, -1)

    def _plus(self, hold: Hold, sign: int) -> "Timetable":
        other = copy.copy(self)
        other._profiles = self._profiles | {
            key: self._profiles.get(key, _UNUSED).plus(hold.start, hold.end, sign * amount)
            for key, amount in hold.amounts.items()
        }
        return other

    def peak(self, start: float, end: float) -> Counter[Key]:
        """Return, for each key, the most that is held at any one instant of the period."""
        return +Counter({key: each.peak(start, end) for key, each in self._profiles.items()})

    def spare(self, start: float, end: float) -> Counter[Key]:
        """What is left throughout the period."""
        return Counter(self.capacity) - self.peak(start, end)

    def shortfall(self, hold: Hold, since: float) -> dict[Key, int]:
        """Return what one of its holds lacks from `since` on, if all the others are served."""
        start = max(since, hold.start)
        return {
            key: lack
            for key, amount in hold.amounts.items()
            if (held := self._profiles.get(key, _UNUSED).peak(start, hold.end))
            if (lack := min(amount, held - self.capacity.get(key, 0))) > 0
        }

    def fit(self, sites: Sites, guest: Resources, count: int, start: float, end: float) -> Fit:
        """As many of the guests as fit, each whole on one node for the whole period."""
        spare = self.spare(start, end)
        places: dict[str, int] = {}
        amounts: dict[Key, int] = {}
        for node, givers in sites.items():
            most = (sum(spare[p, name] // n for p in givers[name]) for name, n in guest.items())
            if here := min(count, *most):
                places[node], count = here, count - here
            for name, amount in guest.items():
                left = here
                for provider in givers[name]:
                    if given := min(left, spare[provider, name] // amount):
                        amounts[provider, name], left = given * amount, left - given
        return Fit(places, amounts)

    def next_start(
        self, sites: Sites, guest: Resources, count: int, start: float, end: float
    ) -> float | None:
        """The first later start at which they all fit for as long. Only an end frees anything."""
        for moment in sorted({at for at, rise in self._steps() if rise < 0 and at > start}):
            if self.fit(sites, guest, count, moment, moment + end - start).count == count:
                return moment
        return None

    def latest_end(self, amounts: Mapping[Key, int], start: float, end: float) -> float:
        """Until when, `end` at most, these amounts could be held. Only a start takes anything."""
        starts = {at for at, rise in self._steps() if rise > 0 and start < at < end}
        reached = start
        for moment in sorted({*starts, end}):
            if not Counter(amounts) <= self.spare(reached, moment):
                break
            reached = moment
        return reached

    def _steps(self) -> Iterator[tuple[float, int]]:
        for profile in self._profiles.values():
            yield from profile.steps()
