"""The leader plans without the write lock, and applies only what is still right."""

from collections import Counter

import pytest

from placement.ledger.transactions import Transaction
from placement.operations.reservations import booking, clearing, pacing
from placement.store import pausing
from placement.store.events import EVENTS
from tests.operations.support import sized


def revision(booking_lab):
    """Every write transaction that commits raises it."""
    return booking_lab.site.ledger.current().revision


def per_transaction(booking_lab, action):
    with booking_lab.site.ledger.read() as reading:
        events = EVENTS.all(reading.connection, action=action)
    return sorted(Counter(event.revision for event in events).values(), reverse=True)


def cordon(booking_lab, node="pve1"):
    booking_lab.api.put(f"/nodes/{node}/cordon").ok()


@pytest.fixture
def searches(monkeypatch):
    """For each search for sites or victims, whether it ran under the write lock."""
    locked = []
    for module, name in ((booking, "_sites"), (clearing, "_victims")):
        original = getattr(module, name)

        def spy(tx, *rest, original=original):
            locked.append(isinstance(tx, Transaction))
            return original(tx, *rest)

        monkeypatch.setattr(module, name, spy)
    return locked


@pytest.fixture
def race(monkeypatch):
    """`race(lab, act)` runs a round, with `act` between the plan and its first transaction."""

    def run(booking_lab, act):
        original, acts = pacing.short_write, [act]

        def interrupted(ledger):
            if acts:
                acts.pop()()
            return original(ledger)

        monkeypatch.setattr(pacing, "short_write", interrupted)
        booking_lab.site.run("reservations")
        assert not acts

    return run


@pytest.fixture
def displaced(make_booking_lab):
    """A reservation on a cordoned node, which the next round would move to pve2."""
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"])
    booking_lab.book("course", 1, 40, 1, 2).ok()
    cordon(booking_lab)
    return booking_lab


@pytest.fixture
def backfilled(booking_lab):
    """Three guests, of which the next round would evict two."""
    for name in "abc":
        booking_lab.run_guest(name, 20, preemptible=True)
    booking_lab.book("course", 1, 40, 0.01, 1).ok()
    booking_lab.sync()
    return booking_lab


def test_many_reservations_move_in_batches_after_one_search(make_booking_lab, searches):
    booking_lab = make_booking_lab(3, aside=["pve1", "pve2", "pve3"])
    for number in range(60):
        booking_lab.book(f"r{number}", 1, 16, 1 + number, 5 + number).ok()
    cordon(booking_lab)
    searches.clear()
    booking_lab.site.run("reservations")
    assert searches == [False]
    assert per_transaction(booking_lab, "reservation_moved") == [25, 25, 10]
    assert all(booking_lab.places(f"r{number}") == {"pve2": 1} for number in range(60))

    cordon(booking_lab, "pve2")
    cordon(booking_lab, "pve3")
    booking_lab.site.run("reservations")
    assert per_transaction(booking_lab, "reservation_at_risk") == [25, 25, 10]
    before = revision(booking_lab)
    booking_lab.site.run("reservations")
    assert revision(booking_lab) == before


def test_moves_of_one_round_do_not_take_the_same_room(make_booking_lab):
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"])
    booking_lab.book("first", 1, 32, 1, 3).ok()
    booking_lab.book("second", 1, 32, 2, 4).ok()
    booking_lab.book("there", 1, 32, 1, 4).ok()
    cordon(booking_lab)
    booking_lab.site.run("reservations")
    assert (booking_lab.places("first"), booking_lab.places("second")) == ({"pve2": 1}, {"pve1": 1})
    assert "disabled" in booking_lab.booking("second")["message"]


def test_starts_and_ends_are_recorded_in_batches(booking_lab, monkeypatch):
    monkeypatch.setattr(pacing, "BATCH", 2)
    for number in range(5):
        booking_lab.book(f"r{number}", 8 if number == 0 else 1, 1, 1, 2).ok()
    booking_lab.go_to(1)
    assert per_transaction(booking_lab, "reservation_started") == [2, 2, 1]
    for number in range(5):
        booking_lab.run_guest(f"willing{number}", reservation="r0", max_age="7d")
    for number in range(3):
        booking_lab.run_guest(f"unwilling{number}", reservation="r0")
    booking_lab.sync()
    booking_lab.go_to(2)
    assert max(per_transaction(booking_lab, "destroying")) == 2
    assert booking_lab.guests() == {"unwilling0", "unwilling1", "unwilling2"}
    assert sum(per_transaction(booking_lab, "overstayed")) == 3


@pytest.mark.both_databases
def test_a_booking_that_wins_the_race_keeps_its_room(displaced, race):
    race(displaced, lambda: displaced.book("rival", 1, 40, 1.5, 3).ok())
    assert (displaced.places("course"), displaced.places("rival")) == ({"pve1": 1}, {"pve2": 1})
    displaced.site.run("reservations")
    assert displaced.actions("course")[1:] == ["reservation_at_risk"]
    assert displaced.booking("rival")["message"] is None


def test_a_guest_that_sync_finds_meanwhile_keeps_its_room(displaced, race):
    displaced.cluster.add_guest(100, "pve2", memory_mb=40 * 1024)
    race(displaced, displaced.sync)
    assert displaced.places("course") == {"pve1": 1}


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("put", "/nodes/pve2/cordon"),
        ("delete", "/nodes/pve2/set-aside"),
        ("delete", "/nodes/pve1/cordon"),
        ("delete", "/reservations/course"),
    ],
)
def test_a_move_is_dropped_if_its_grounds_have_changed(displaced, race, method, path):
    race(displaced, lambda: getattr(displaced.api, method)(path).ok())
    assert displaced.places("course") == {"pve1": 1}
    assert "reservation_moved" not in displaced.actions("course")


def test_an_extension_is_not_overwritten_by_a_move(displaced, race):
    race(displaced, lambda: displaced.api.post("/reservations/course/extend", {"by": "1h"}).ok())
    displaced.site.run("reservations")
    assert displaced.booking("course")["end"] == displaced.at(3)
    assert displaced.places("course") == {"pve2": 1}


def test_nothing_moves_to_a_node_that_has_left_its_pool(make_booking_lab, race):
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"], pools={"gold": ["pve1", "pve2"]})
    booking_lab.book("course", 1, 40, 1, 2, required="CUSTOM_POOL_GOLD").ok()
    cordon(booking_lab)
    booking_lab.lab.configure(pools={"gold": ["pve1"]})
    race(booking_lab, booking_lab.sync)
    assert booking_lab.places("course") == {"pve1": 1}


def test_a_reservation_that_is_drawn_on_meanwhile_stays(make_booking_lab, race):
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"])
    booking_lab.book("course", 2, 32, 0, 1).ok()
    booking_lab.site.run("reservations")
    booking_lab.cluster.add_guest(100, "pve1", memory_mb=8192)
    booking_lab.sync()
    race(booking_lab, lambda: booking_lab.put("student", 32, reservation="course").ok())
    assert booking_lab.places("course") == {"pve1": 2}


def test_victims_are_chosen_without_the_lock_and_go_in_batches(backfilled, searches, monkeypatch):
    monkeypatch.setattr(pacing, "BATCH", 1)
    backfilled.site.run("reservations")
    assert searches == [False]
    assert per_transaction(backfilled, "destroying") == [1, 1]


def pause(booking_lab):
    with booking_lab.site.ledger.write() as tx:
        pausing.pause(tx, "Restored.")


@pytest.mark.parametrize(
    "act",
    [
        lambda booking_lab: booking_lab.api.delete("/reservations/course").ok(),
        lambda booking_lab: booking_lab.book("course", 1, 20, 0.01, 1).ok(),
        lambda booking_lab: booking_lab.api.delete("/claims/a?destroy=true").ok(),
        lambda booking_lab: booking_lab.api.post("/claims/c/extend", {"keep": "1d"}).ok(),
        cordon,
        pause,
    ],
    ids=["cancelled", "shrunk", "another left", "victim changed", "cordoned", "paused"],
)
def test_an_eviction_is_dropped_if_its_grounds_have_changed(backfilled, race, act):
    race(backfilled, lambda: act(backfilled))
    assert [backfilled.state(name) for name in "bc"] == ["bound", "bound"]


def test_a_dry_run_of_a_booking_takes_no_write_lock(booking_lab):
    booking_lab.book("course", 1, 40, 1, 2).ok()
    with booking_lab.site.ledger.write():
        answers = [
            booking_lab.api.put(f"/reservations/{name}?dry_run=true", sized(size, **period))
            for period in [{"count": 1, "start": booking_lab.at(1), "end": booking_lab.at(2)}]
            for name, size in (("new", 8), ("course", 40), ("course", 64), ("large", 40))
        ]
    assert [answer.status for answer in answers] == [201, 200, 200, 409]
    assert booking_lab.actions("course") == ["reservation_booked"]
    assert booking_lab.api.get("/reservations/new").status == 404
