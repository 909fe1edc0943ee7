import pytest

from placement.store import pausing
from tests.lifecycle.support import CONTAINER

NO_ROOM, FIXED = "placement.not_enough_resources", "placement.claim_cannot_change"


def test_the_owners_claims_draw_on_their_reservation_and_on_no_other(make_hall):
    hall = make_hall(2)
    hall.book("ours", 2, 16, 1, 3).ok()
    hall.book("theirs", 1, 32, 1, 3).ok()
    assert hall.put("early", 16, reservation="ours").code == "placement.reservation_not_started"
    assert hall.put("a", 16, reservation="ours", wait=True).status == 202
    assert "Did you mean ours?" in hall.put("typo", reservation="our").detail
    hall.go_to(1)
    assert hall.lab.claimed("a")["placement"]["node"] == "pve1"
    assert hall.node_for("b", 8, reservation="ours", hold="1m") == "pve1"
    assert hall.put("c", 8, reservation="ours").code == NO_ROOM  # Both CPUs are drawn.
    assert hall.put("b", 17, reservation="ours", hold="1m").code == NO_ROOM
    hall.put("b", 16, reservation="ours", hold="1m").ok()
    assert hall.put("b", 16).code == hall.put("b", 16, reservation="theirs").code == FIXED
    drawn = {"VCPU": 2, "MEMORY_MB": 32768, "DISK_GB": 20}
    assert hall.booking("ours")["drawn"] == {"claims": 2, "resources": drawn}
    assert hall.book("ours", 1, 16, 1, 3).code == "placement.reservation_cannot_change"
    hall.go_to(1, 120)
    assert hall.state("b") == "lapsed"
    hall.put("c", 16, reservation="ours").ok()
    assert hall.put("b", 16, reservation="ours").code == NO_ROOM
    hall.api.delete("/claims/c").ok()
    assert hall.put("b", 16, reservation="ours").ok()["held"]
    assert hall.node_for("d", 32, reservation="theirs") == "pve1"
    assert hall.lab.used("pve1")["MEMORY_MB"] == 65536


@pytest.mark.both_databases
def test_backfill_is_evicted_in_time_for_the_start_and_no_more_of_it_than_needed(make_hall):
    hall = make_hall(2, shutdown_grace="10m")
    hall.book("course", 2, 16, 2, 3).ok()
    assert hall.node_for("first-choice", 64, preemptible=True, hold="1d") == "pve2"
    assert hall.put("unwilling", max_age="1m").code == NO_ROOM
    hall.run_guest("dear", 32, preemptible=True, priority=9)
    hall.run_guest("cheap", 32, preemptible=True)
    assert hall.put("cheap", 32).code == FIXED
    hall.go_to(2, -13 * 60)
    assert hall.guests() == {"dear", "cheap"}
    hall.go_to(2, -11 * 60)
    assert (hall.guests(), hall.booking("course")["state"]) == ({"dear"}, "pending")
    [event] = hall.api.get("/events?action=destroyed").ok()["events"]
    why = f"Evicted for a reservation of the project admin, from {hall.at(2)}."
    assert (event["who"], event["why"]) == ("reservations", why)
    assert hall.put("late", preemptible=True).code == NO_ROOM
    assert hall.put("dear", 33, preemptible=True, priority=9).code == NO_ROOM
    assert hall.put("patient", 32, preemptible=True, wait=True).status == 202
    hall.go_to(2)
    for name in "ab":
        assert hall.put(name, 16, reservation="course", wait=True, max_age="1d").status == 201
    hall.go_to(3)
    hall.work()
    assert (hall.state("a"), hall.state("patient"), hall.overfilled()) == (None, "held", [])


def test_backfill_stays_while_its_node_could_not_serve_the_reservation(hall):
    hall.run_guest("filler", 64, preemptible=True)
    hall.book("course", 1, 8, 1, 2).ok()
    hall.api.put("/nodes/pve1/cordon").ok()
    hall.go_to(1)
    assert hall.guests() == {"filler"}
    hall.api.delete("/nodes/pve1/cordon").ok()
    hall.go_to(1)
    assert hall.guests() == set()


def test_nothing_backfills_or_is_booked_over_where_it_could_not_be_destroyed(hall):
    hall.run_guest("filler", 64, preemptible=True)
    hall.lab.configure(allow_destroy=False)
    assert hall.book("course", 1, 8, 1, 2).status == 409
    hall.lab.configure(allow_destroy=True)
    hall.api.delete("/claims/filler?destroy=true").ok()
    hall.finish()
    hall.lab.configure(allow_destroy=False)
    assert "set aside" in hall.put("filler", preemptible=True).detail


def test_a_stranger_on_a_backfill_claims_vmid_survives_and_the_booking_says_so(hall):
    hall.run_guest("unmarked", 64, marked=False, preemptible=True)
    hall.book("course", 1, 8, 0.5, 2).ok()
    hall.go_to(0.5, -60)
    assert hall.guests() == {"unmarked"}
    assert "8,192 MEMORY_MB" in hall.booking("course")["message"]


def test_at_the_end_those_that_consented_go_and_the_others_count_against_later_bookings(hall):
    hall.book("course", 2, 32, 0, 1).ok()
    hall.put("willing", 32, reservation="course", max_age="7d", create=CONTAINER).ok()
    hall.run_guest("unwilling", 32, reservation="course")
    hall.go_to(1, -1)
    assert hall.guests() == {"willing", "unwilling"}
    hall.book("next", 1, 64, 2, 3).ok()
    hall.go_to(1)
    hall.go_to(1, 60)
    shown = hall.booking("course")
    assert (shown["state"], shown["overstayers"]) == ("ended", ["unwilling"])
    assert (hall.guests(), hall.actions("unwilling").count("overstayed")) == ({"unwilling"}, 1)
    assert hall.put("unwilling", 32, reservation="course").status == 200
    assert hall.put("more", reservation="course").code == "placement.reservation_is_over"
    assert "32,768 MEMORY_MB" in hall.booking("next")["message"]
    assert hall.book("later", 2, 32, 4, 5).error["fitting"] == 1
    hall.api.delete("/claims/unwilling?destroy=true").ok()
    hall.go_to(1.5)
    assert (hall.booking("next")["message"], hall.usage()) == (None, hall.at_start)


def test_the_pause_switch_stops_eviction_and_removal(hall):
    hall.book("dropped", 1, 32, 0, 1).ok()
    hall.run_guest("drawn", 32, reservation="dropped", max_age="7d")
    hall.run_guest("filler", 32, preemptible=True)
    hall.book("course", 1, 64, 1, 2).ok()
    with hall.site.books.write() as tx:
        pausing.pause(tx, "Restored.")
    hall.api.delete("/reservations/dropped").ok()
    hall.go_to(1)
    assert (hall.guests(), hall.jobs()) == ({"drawn", "filler"}, [])
    hall.api.post("/jobs/resume").ok()
    hall.go_to(1)
    assert hall.guests() == set()


def test_preemption_takes_no_promised_room(hall):
    urgent = {"priority": 9, "preempt": True}
    hall.book("course", 1, 32, 0, 1).ok()
    hall.run_guest("drawn", 32, reservation="course", preemptible=True)
    hall.run_guest("filler", 32, preemptible=True, priority=5)
    hall.sync()
    assert hall.put("ordinary", 32, **urgent).code == NO_ROOM
    assert hall.put("greedy", 64, preemptible=True, **urgent).code == NO_ROOM
    for name, right, victim in [
        ("backfill", {"preemptible": True}, "filler"),
        ("owner", {"reservation": "course"}, "drawn"),
    ]:
        victims = hall.put(name, 32, **right, **urgent).ok()["status"]["victims"]
        assert [each["name"] for each in victims] == [victim]
        hall.finish()
        assert hall.state(name) == "held"


def test_a_claim_from_before_the_node_was_set_aside_grows_only_into_unpromised_room(make_hall):
    hall = make_hall(aside=[])
    hall.put("old", 16).ok()
    hall.api.put("/nodes/pve1/set-aside").ok()
    hall.book("next-month", 1, 32, 700, 701).ok()
    assert hall.put("old", 33).code == NO_ROOM
    hall.put("old", 32).ok()


def test_a_move_that_is_never_ended_does_not_shield_backfill(make_hall):
    hall = make_hall(2)
    hall.book("course", 1, 64, 0.1, 1).ok()
    hall.run_guest("filler", 32, preemptible=True, nodes="pve1")
    hall.put("filler", 32, preemptible=True).ok()
    hall.sync()
    hall.api.post("/claims/filler/move", {}).ok()
    hall.go_to(0.1, -170)
    hall.finish()
    assert (hall.guests(), hall.booking("course")["message"]) == (set(), None)
    assert "move_failed" in hall.actions("filler")
