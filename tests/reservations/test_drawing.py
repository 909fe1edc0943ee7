import pytest

from placement.store import pausing
from tests.operations.support import CONTAINER

NO_CAPACITY, FIXED = "placement.not_enough_resources", "placement.claim_cannot_change"


def test_the_owners_claims_draw_on_their_reservation_and_on_no_other(make_booking_lab):
    booking_lab = make_booking_lab(2)
    booking_lab.book("ours", 2, 16, 1, 3).ok()
    booking_lab.book("theirs", 1, 32, 1, 3).ok()
    assert (
        booking_lab.put("early", 16, reservation="ours").code == "placement.reservation_not_started"
    )
    assert booking_lab.put("a", 16, reservation="ours", wait=True).status == 202
    assert "Did you mean ours?" in booking_lab.put("typo", reservation="our").detail
    booking_lab.go_to(1)
    assert booking_lab.lab.claimed("a")["placement"]["node"] == "pve1"
    assert booking_lab.node_for("b", 8, reservation="ours", hold="1m") == "pve1"
    assert booking_lab.put("c", 8, reservation="ours").code == NO_CAPACITY  # Both CPUs are drawn.
    assert booking_lab.put("b", 17, reservation="ours", hold="1m").code == NO_CAPACITY
    booking_lab.put("b", 16, reservation="ours", hold="1m").ok()
    assert (
        booking_lab.put("b", 16).code
        == booking_lab.put("b", 16, reservation="theirs").code
        == FIXED
    )
    drawn = {"VCPU": 2, "MEMORY_MB": 32768, "DISK_GB": 20}
    assert booking_lab.booking("ours")["drawn"] == {"claims": 2, "resources": drawn}
    assert booking_lab.book("ours", 1, 16, 1, 3).code == "placement.reservation_cannot_change"
    booking_lab.go_to(1, 120)
    assert booking_lab.state("b") == "lapsed"
    booking_lab.put("c", 16, reservation="ours").ok()
    assert booking_lab.put("b", 16, reservation="ours").code == NO_CAPACITY
    booking_lab.api.delete("/claims/c").ok()
    assert booking_lab.put("b", 16, reservation="ours").ok()["held"]
    assert booking_lab.node_for("d", 32, reservation="theirs") == "pve1"
    assert booking_lab.lab.used("pve1")["MEMORY_MB"] == 65536

    booking_lab.api.post("/claims/b/move", {"target": "pve2"}).ok()
    assert booking_lab.booking("ours")["drawn"] == {"claims": 2, "resources": drawn}
    assert booking_lab.put("c", 16, reservation="ours").code == NO_CAPACITY
    booking_lab.api.post("/claims/b/move/confirm").ok()
    half = {name: amount // 2 for name, amount in drawn.items()}
    assert booking_lab.booking("ours")["drawn"] == {"claims": 1, "resources": half}
    booking_lab.put("c", 16, reservation="ours").ok()
    assert booking_lab.booking("ours")["drawn"] == {"claims": 2, "resources": drawn}


@pytest.mark.both_databases
def test_backfill_is_evicted_in_time_for_the_start_and_no_more_of_it_than_needed(make_booking_lab):
    booking_lab = make_booking_lab(2, shutdown_grace="10m")
    booking_lab.book("course", 2, 16, 2, 3).ok()
    assert booking_lab.node_for("first-choice", 64, preemptible=True, hold="1d") == "pve2"
    assert booking_lab.put("unwilling", max_age="1m").code == NO_CAPACITY
    booking_lab.run_guest("dear", 32, preemptible=True, priority=9)
    booking_lab.run_guest("cheap", 32, preemptible=True)
    assert booking_lab.put("cheap", 32).code == FIXED
    booking_lab.go_to(2, -13 * 60)
    assert booking_lab.guests() == {"dear", "cheap"}
    booking_lab.go_to(2, -11 * 60)
    assert (booking_lab.guests(), booking_lab.booking("course")["state"]) == ({"dear"}, "pending")
    [event] = booking_lab.api.get("/events?action=destroyed").ok()["events"]
    why = f"Evicted for a reservation of the project admin, from {booking_lab.at(2)}."
    assert (event["who"], event["why"]) == ("reservations", why)
    assert booking_lab.put("late", preemptible=True).code == NO_CAPACITY
    assert booking_lab.put("dear", 33, preemptible=True, priority=9).code == NO_CAPACITY
    assert booking_lab.put("patient", 32, preemptible=True, wait=True).status == 202
    booking_lab.go_to(2)
    for name in "ab":
        assert (
            booking_lab.put(name, 16, reservation="course", wait=True, max_age="1d").status == 201
        )
    booking_lab.go_to(3)
    booking_lab.work()
    assert (booking_lab.state("a"), booking_lab.state("patient"), booking_lab.overfilled()) == (
        None,
        "held",
        [],
    )


def test_backfill_stays_while_its_node_could_not_serve_the_reservation(booking_lab):
    booking_lab.run_guest("filler", 64, preemptible=True)
    booking_lab.book("course", 1, 8, 1, 2).ok()
    booking_lab.api.put("/nodes/pve1/cordon").ok()
    booking_lab.go_to(1)
    assert booking_lab.guests() == {"filler"}
    booking_lab.api.delete("/nodes/pve1/cordon").ok()
    booking_lab.go_to(1)
    assert booking_lab.guests() == set()


def test_nothing_backfills_or_is_booked_over_where_it_could_not_be_destroyed(booking_lab):
    booking_lab.run_guest("filler", 64, preemptible=True)
    booking_lab.lab.configure(allow_destroy=False)
    assert booking_lab.book("course", 1, 8, 1, 2).status == 409
    booking_lab.lab.configure(allow_destroy=True)
    booking_lab.api.delete("/claims/filler?destroy=true").ok()
    booking_lab.finish()
    booking_lab.lab.configure(allow_destroy=False)
    assert "set aside" in booking_lab.put("filler", preemptible=True).detail


def test_a_stranger_on_a_backfill_claims_vmid_survives_and_the_booking_says_so(booking_lab):
    booking_lab.run_guest("unmarked", 64, marked=False, preemptible=True)
    booking_lab.book("course", 1, 8, 0.5, 2).ok()
    booking_lab.go_to(0.5, -60)
    assert booking_lab.guests() == {"unmarked"}
    assert "8 GiB of memory" in booking_lab.booking("course")["message"]


def test_at_the_end_those_that_consented_go_and_the_others_count_against_later_bookings(
    booking_lab,
):
    booking_lab.book("course", 2, 32, 0, 1).ok()
    booking_lab.put("willing", 32, reservation="course", max_age="7d", create=CONTAINER).ok()
    booking_lab.run_guest("unwilling", 32, reservation="course")
    booking_lab.go_to(1, -1)
    assert booking_lab.guests() == {"willing", "unwilling"}
    booking_lab.book("next", 1, 64, 2, 3).ok()
    booking_lab.go_to(1)
    booking_lab.go_to(1, 60)
    shown = booking_lab.booking("course")
    assert (shown["state"], shown["overstayers"]) == ("ended", ["unwilling"])
    assert (booking_lab.guests(), booking_lab.actions("unwilling").count("overstayed")) == (
        {"unwilling"},
        1,
    )
    assert booking_lab.put("unwilling", 32, reservation="course").status == 200
    assert booking_lab.put("more", reservation="course").code == "placement.reservation_is_over"
    assert "32 GiB of memory" in booking_lab.booking("next")["message"]
    assert booking_lab.book("later", 2, 32, 4, 5).error["fitting"] == 1
    booking_lab.api.delete("/claims/unwilling?destroy=true").ok()
    booking_lab.go_to(1.5)
    assert (booking_lab.booking("next")["message"], booking_lab.usage()) == (
        None,
        booking_lab.at_start,
    )


def test_the_pause_switch_stops_eviction_and_removal(booking_lab):
    booking_lab.book("dropped", 1, 32, 0, 1).ok()
    booking_lab.run_guest("drawn", 32, reservation="dropped", max_age="7d")
    booking_lab.run_guest("filler", 32, preemptible=True)
    booking_lab.book("course", 1, 64, 1, 2).ok()
    with booking_lab.site.ledger.write() as tx:
        pausing.pause(tx, "Restored.")
    booking_lab.api.delete("/reservations/dropped").ok()
    booking_lab.go_to(1)
    assert (booking_lab.guests(), booking_lab.jobs()) == ({"drawn", "filler"}, [])
    booking_lab.api.post("/jobs/resume").ok()
    booking_lab.go_to(1)
    assert booking_lab.guests() == set()


def test_preemption_takes_no_promised_room(booking_lab):
    urgent = {"priority": 9, "preempt": True}
    booking_lab.book("course", 1, 32, 0, 1).ok()
    booking_lab.run_guest("drawn", 32, reservation="course", preemptible=True)
    booking_lab.run_guest("filler", 32, preemptible=True, priority=5)
    booking_lab.sync()
    assert booking_lab.put("ordinary", 32, **urgent).code == NO_CAPACITY
    assert booking_lab.put("greedy", 64, preemptible=True, **urgent).code == NO_CAPACITY
    for name, right, victim in [
        ("backfill", {"preemptible": True}, "filler"),
        ("owner", {"reservation": "course"}, "drawn"),
    ]:
        victims = booking_lab.put(name, 32, **right, **urgent).ok()["status"]["victims"]
        assert [each["name"] for each in victims] == [victim]
        booking_lab.finish()
        assert booking_lab.state(name) == "held"


def test_a_claim_from_before_the_node_was_set_aside_grows_only_into_unpromised_room(
    make_booking_lab,
):
    booking_lab = make_booking_lab(aside=[])
    booking_lab.put("old", 16).ok()
    booking_lab.api.put("/nodes/pve1/set-aside").ok()
    booking_lab.book("next-month", 1, 32, 700, 701).ok()
    assert booking_lab.put("old", 33).code == NO_CAPACITY
    booking_lab.put("old", 32).ok()


def test_a_claim_that_outgrows_its_reservation_is_told_of_an_ordinary_node(make_booking_lab):
    booking_lab = make_booking_lab(3, aside=["pve1", "pve2"])
    booking_lab.book("ours", 1, 16, 0, 3).ok()
    booking_lab.put("a", 16, reservation="ours").ok()

    refused = booking_lab.put("a", 60, reservation="ours")

    assert refused.detail.endswith("This size would fit on pve3: move the claim there first.")
    booking_lab.api.post("/claims/a/move", {"target": "pve3"}).ok()
    booking_lab.api.post("/claims/a/move/confirm").ok()
    assert booking_lab.node_for("a", 60, reservation="ours") == "pve3"
    assert booking_lab.put("b", 16, reservation="ours").status == 201


def test_a_move_that_is_never_ended_does_not_shield_backfill(make_booking_lab):
    booking_lab = make_booking_lab(2)
    booking_lab.book("course", 1, 64, 0.1, 1).ok()
    booking_lab.run_guest("filler", 32, preemptible=True, nodes="pve1")
    booking_lab.put("filler", 32, preemptible=True).ok()
    booking_lab.sync()
    booking_lab.api.post("/claims/filler/move", {}).ok()
    booking_lab.go_to(0.1, -170)
    booking_lab.finish()
    assert (booking_lab.guests(), booking_lab.booking("course")["message"]) == (set(), None)
    assert "move_failed" in booking_lab.actions("filler")
