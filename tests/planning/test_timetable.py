import random
from collections import Counter

import pytest

from placement.planning.timetable import Hold, Timetable

SITES = {node: {"RAM": [node], "DISK": [node, f"{node}/fast"]} for node in "ab"}


def left_at(room, holds, instant):
    left = Counter(room)
    for hold in holds:
        left.subtract(hold.amounts if hold.start <= instant < hold.end else {})
    return left


def most_guests(room, holds, guest, start, length):
    """By looking at every instant, and placing guests one by one."""
    instants = [left_at(room, holds, instant) for instant in range(start, start + length)]
    left, placed = {key: min(each[key] for each in instants) for key in room}, 0
    for givers in SITES.values():
        while all(
            keys := [
                next(((p, name) for p in givers[name] if left[p, name] >= n), None)
                for name, n in guest.items()
            ]
        ):
            placed += 1
            for key in keys:
                left[key] -= guest[key[1]]
    return placed


@pytest.mark.parametrize("seed", range(10))
def test_no_instant_is_overbooked_and_next_start_is_the_first_that_fits(seed):
    dice = random.Random(seed)
    room = {(p, c): dice.randint(4, 12) for s in SITES.values() for c in s for p in s[c]}
    holds, postponed = [], 0
    for _ in range(20):
        guest = {"RAM": dice.randint(1, 5), "DISK": dice.randint(1, 5)}
        count, start, length = dice.randint(1, 4), dice.randrange(12), dice.randint(1, 5)
        table, horizon = Timetable(room, list(holds)), max([start, *(h.end for h in holds)]) + 1
        starts = range(start, horizon)
        first = next(
            (s for s in starts if most_guests(room, holds, guest, s, length) >= count), None
        )
        fit = table.fit(SITES, guest, count, start, start + length)
        assert fit.count == min(count, most_guests(room, holds, guest, start, length))
        if fit.count < count:
            assert table.next_start(SITES, guest, count, start, start + length) == first
            postponed += 1
        if first is not None:
            fit = table.fit(SITES, guest, count, first, first + length)
            assert sum(fit.amounts.values()) == count * sum(guest.values())
            tight = (
                t for t in range(first, 200) if not Counter(fit.amounts) <= left_at(room, holds, t)
            )
            assert table.latest_end(fit.amounts, first, 200) == next(tight, 200)
            holds.append(Hold(first, first + length, fit.amounts))
    assert postponed
    assert all(min(left_at(room, holds, instant).values()) >= 0 for instant in range(120))


@pytest.mark.parametrize("seed", range(10))
def test_a_timetable_that_is_changed_hold_by_hold_agrees_with_every_instant(seed):
    dice = random.Random(seed)
    room = {(node, "RAM"): dice.randint(-2, 12) for node in "ab"}
    table, holds = Timetable(room, []), []
    for _ in range(40):
        earlier, was_spare = table, table.spare(0, 20)
        if holds and dice.random() < 0.4:
            table = table.removing(holds.pop(dice.randrange(len(holds))))
        else:
            start, amounts = dice.randrange(12), {dice.choice([*room]): dice.randint(1, 5)}
            holds.append(Hold(start, start + dice.randint(1, 5), amounts))
            table = table.adding(holds[-1])
        assert earlier.spare(0, 20) == was_spare
        for hold in holds:
            since = dice.randrange(hold.end)
            start = max(since, hold.start)
            instants = [left_at(room, holds, instant) for instant in range(start, hold.end)]
            left = Counter({key: min(each[key] for each in instants) for key in room})
            assert table.spare(start, hold.end) == +left
            assert table.shortfall(hold, since) == -left & Counter(hold.amounts)
