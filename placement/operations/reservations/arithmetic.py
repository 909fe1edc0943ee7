"""What fits when. Pure. A period includes its start and not its end."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from placement.scheduler.model import Resources

Key = tuple[str, str]
"""A provider and a class."""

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


def peak(holds: Iterable[Hold], start: float, end: float) -> Counter[Key]:
    """For each key, the most that is held at any one instant of the period."""
    within = [hold for hold in holds if hold.start < end and start < hold.end]
    changes = [(hold.start, 1, hold) for hold in within] + [(hold.end, -1, hold) for hold in within]
    level: Counter[Key] = Counter()
    highest: Counter[Key] = Counter()
    for _, sign, hold in sorted(changes, key=lambda change: change[:2]):
        for key, amount in hold.amounts.items():
            level[key] += sign * amount
            highest[key] = max(highest[key], level[key])
    return highest


@dataclass(frozen=True)
class Timetable:
    room: Mapping[Key, int]
    """What there would be if nothing were booked."""
    holds: Sequence[Hold]

    def spare(self, start: float, end: float) -> Counter[Key]:
        """What is left throughout the period."""
        return Counter(self.room) - peak(self.holds, start, end)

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
        for moment in sorted({hold.end for hold in self.holds if hold.end > start}):
            if self.fit(sites, guest, count, moment, moment + end - start).count == count:
                return moment
        return None

    def latest_end(self, amounts: Mapping[Key, int], start: float, end: float) -> float:
        """Until when, `end` at most, these amounts could be held. Only a start takes anything."""
        starts = {hold.start for hold in self.holds if start < hold.start < end}
        reached = start
        for moment in sorted({*starts, end}):
            if not Counter(amounts) <= self.spare(reached, moment):
                break
            reached = moment
        return reached
