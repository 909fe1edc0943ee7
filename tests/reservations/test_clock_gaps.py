"""Starts and ends that fall due in a gap in the leader's record."""

import pytest

from tests.operations.test_clock_gaps import DAY, HOUR, WAITING, problems, waits


def keep(booking_lab):
    booking_lab.sync()
    booking_lab.site.run("reservations")
    booking_lab.work()
    booking_lab.site.run("reservations", "pruning")


def jump(booking_lab, seconds):
    booking_lab.clock.jump(seconds)
    keep(booking_lab)


@pytest.fixture
def course(booking_lab):
    booking_lab.book("course", 2, 8, 0, 8).ok()
    booking_lab.run_guest("student", 8, reservation="course", max_age="900d")
    keep(booking_lab)
    return booking_lab


@pytest.mark.both_databases
def test_the_destroys_at_an_end_wait(course):
    course.run_guest("teacher", 8, reservation="course")
    jump(course, DAY)
    assert (course.guests(), problems(course)) == ({"student", "teacher"}, WAITING)
    assert (waits(course, "student"), waits(course, "teacher")) == (True, False)
    assert course.booking("course")["state"] == "ended"

    course.api.post("/jobs/resume")
    keep(course)
    assert (course.guests(), problems(course)) == ({"teacher"}, [])
    assert course.actions("course")[2:] == ["reservation_ended", "reservation_overstayed"]


@pytest.mark.both_databases
@pytest.mark.parametrize("error", [400 * DAY, -400 * DAY])
def test_reservations_outlast_a_wrong_clock(course, error):
    course.book("next", 1, 8, 24, 25).ok()
    jump(course, error)
    course.clock.advance(8)
    jump(course, -error)
    assert [course.booking(name)["state"] for name in ("course", "next")] == ["active", "pending"]
    assert "reservation_started" not in course.actions("next")
    assert (course.status("student")["message"], problems(course)) == (None, [])
    assert course.put("late", 8, reservation="course").status == 201
    course.go_to(8)
    assert course.guests() == set()


def test_a_reservation_that_ended_in_a_gap_can_be_extended(course):
    jump(course, DAY)
    course.api.post("/reservations/course/extend", {"end": course.at(30)}).ok()
    keep(course)
    assert (course.guests(), waits(course, "student"), problems(course)) == ({"student"}, False, [])
    course.go_to(30)
    assert course.guests() == set()


def test_its_owner_can_cancel_a_reservation_that_ended_in_a_gap(course):
    jump(course, DAY)
    assert course.guests() == {"student"}
    course.api.delete("/reservations/course").ok()
    keep(course)
    assert (course.guests(), course.booking("course")["state"]) == (set(), "cancelled")


def test_backfill_waits_for_a_start_in_a_gap_but_not_for_a_later_one(booking_lab):
    booking_lab.book("early", 1, 24, 1, 9).ok()
    booking_lab.book("late", 1, 24, 3, 9).ok()
    booking_lab.run_guest("first", 24, preemptible=True)
    booking_lab.run_guest("second", 24, preemptible=True)
    jump(booking_lab, 2 * HOUR)
    assert (booking_lab.guests(), problems(booking_lab)) == ({"first", "second"}, WAITING)
    assert (waits(booking_lab, "first"), waits(booking_lab, "second")) == (False, True)

    booking_lab.go_to(3)
    assert (booking_lab.guests(), problems(booking_lab)) == ({"first"}, WAITING)
    booking_lab.api.post("/jobs/resume")
    keep(booking_lab)
    assert booking_lab.guests() == set()


def test_a_booking_for_now_right_after_a_gap_evicts_its_backfill(booking_lab):
    booking_lab.run_guest("filler", 48, preemptible=True)
    jump(booking_lab, DAY)
    booking_lab.clock.advance(5)
    booking = {"resources": {"MEMORY_MB": "48G"}, "start": "now", "duration": "1h"}
    booking_lab.api.put("/reservations/urgent", booking).ok()
    keep(booking_lab)
    assert booking_lab.guests() == set()
