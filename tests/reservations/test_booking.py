import pytest

from tests.operations.support import sized
from tests.support.api import at_once

NO_CAPACITY, NO_FIT = "placement.not_enough_resources", "placement.reservation_does_not_fit"


def test_nodes_are_set_aside_and_taken_back_while_running(make_booking_lab):
    booking_lab = make_booking_lab(2, aside=["PVE2"])
    api, aside = booking_lab.api, booking_lab.lab.uuid("pve2")
    booking_lab.sync()
    assert booking_lab.node_for("fills-pve1", 64) == "pve1"
    assert "set aside" in booking_lab.put("ordinary").detail
    candidates = api.get("/allocation_candidates?resources=VCPU:1").ok()
    assert list(candidates["provider_summaries"]) == [booking_lab.lab.uuid("pve1")]
    refused = api.allocate({aside: {"VCPU": 1}})
    assert (refused.status, refused.code) == (409, "placement.set_aside")
    assert api.post("/claims/fills-pve1/move", {}).code == NO_CAPACITY
    booking_lab.book("course", 1, 8, 1, 2).ok()
    refused = api.delete(f"/nodes/{aside}/set-aside")
    assert (refused.code, "/course" in refused.detail) == ("placement.node_is_booked", True)
    assert api.put("/nodes/pve9/set-aside").status == 400
    api.delete("/reservations/course").ok()
    api.delete("/nodes/pve2/set-aside").ok()
    assert booking_lab.node_for("ordinary") == "pve2"
    assert booking_lab.actions("lab/pve2")[-2:] == ["set_aside", "taken_back"]
    assert "No node is set aside" in booking_lab.book("course", 1, 8, 1, 2).detail


def test_an_overlap_is_refused_with_the_next_start_that_fits(make_booking_lab):
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"])
    assert booking_lab.book("morning", 2, 40, 1, 3).status == 201
    assert booking_lab.book("morning", 2, 40, 1, 3).status == 200
    booking_lab.book("evening", 2, 40, 4, 6).ok()
    # 48 GiB are left, but 24 on each node. The gap from 3 to 4 is too short.
    refused = booking_lab.book("large", 1, 32, 2, 4)
    assert (refused.code, refused.error["next_start"]) == (NO_FIT, booking_lab.at(6))
    booking_lab.book("large", 1, 32, 6, 8).ok()
    booking_lab.book("gap", 2, 64, 3, 4).ok()
    assert booking_lab.book("huge", 3, 40, 9, 10).error["next_start"] is None
    assert booking_lab.book("morning", 2, 40, 1, 5).code == NO_FIT
    assert booking_lab.booking("morning")["end"] == booking_lab.at(3)
    assert booking_lab.places("morning") == {"pve1": 1, "pve2": 1}


@pytest.mark.both_databases
def test_reservations_are_listed_extended_and_cancelled(booking_lab):
    api = booking_lab.api
    won = at_once(lambda n: booking_lab.book(f"later{n}", 1, 64, 5, 6).status, range(4))
    assert sorted(won) == [201, 409, 409, 409]
    now = sized(64, start=" Now ", duration="1h")
    assert api.put("/reservations/first?dry_run=true", now).ok()["dry_run"]
    assert api.get("/reservations/first").status == 404
    assert api.put("/reservations/first", now).ok()["state"] == "active"
    booking_lab.go_to(0.5)
    assert api.put("/reservations/first", now).ok()["end"] == booking_lab.at(1)
    assert api.post("/reservations/first/extend", {"by": "1h"}).ok()["end"] == booking_lab.at(2)
    refused = api.post("/reservations/first/extend", {"end": booking_lab.at(7)})
    assert (refused.code, refused.error["latest_end"]) == (NO_FIT, booking_lab.at(5))
    listed = api.get("/reservations").ok()["reservations"]
    assert [each["state"] for each in listed] == ["active", "pending"]
    assert api.get("/reservations?project=other").ok()["reservations"] == []
    assert api.put("/claims/x?project=other", sized(reservation="first")).status == 400
    assert [api.delete("/reservations/first").status for _ in range(2)] == [204, 204]
    assert booking_lab.booking("first")["state"] == "cancelled"
    assert api.post("/reservations/first/extend", {"by": "1h"}).status == 409
    booking_lab.book("instead", 1, 64, 1, 2).ok()
    told = ["booked", "started", "extended", "cancelled"]
    assert booking_lab.actions("first") == [f"reservation_{each}" for each in told]


def test_a_bad_booking_is_told_what_is_wrong(make_booking_lab):
    booking_lab = make_booking_lab(top={"quotas": {"small": {"claims": 2}}})
    for body, cause in [
        ({"start": "2090-01-01 09:00", "duration": "1h"}, "no time zone"),
        ({"start": "tomorrow", "duration": "1h"}, "Must be a time"),
        ({"start": booking_lab.at(-1), "duration": "2h"}, "in the past"),
        ({"start": booking_lab.at(2), "end": booking_lab.at(1)}, "end must be after"),
        ({"start": "now", "end": "now"}, "end must be after"),
        ({"start": "now"}, "either end or duration"),
        ({"start": "now", "duration": "1h", "cluster": "lap"}, "lab"),
    ]:
        answer = booking_lab.api.put("/reservations/bad", sized(**body))
        assert (answer.status, cause in answer.detail) == (400, True), answer.detail
    assert (
        "CUSTOM_CLUSTER_LAB"
        in booking_lab.book("x", 1, 1, 1, 2, required="!custom_cluster_lab").detail
    )
    assert booking_lab.book("x?project=small", 3, 1, 1, 2).code == "placement.quota_exceeded"
    booking_lab.api.put(
        "/reservations/zoned", sized(start="2090-01-01 09:00+02:00", duration="60s")
    ).ok()
    assert booking_lab.booking("zoned")["start"] == "2090-01-01T07:00:00Z"


def test_a_guest_that_sync_finds_counts_and_a_booking_it_breaks_moves_or_says_so(make_booking_lab):
    booking_lab = make_booking_lab(2, aside=["pve1", "pve2"])
    booking_lab.book("course", 2, 32, 5, 6).ok()
    booking_lab.cluster.add_guest(100, "pve1", memory_mb=8192)
    booking_lab.go_to(1)
    assert booking_lab.places("course") == {"pve1": 1, "pve2": 1}
    assert booking_lab.book("two-whole-nodes", 2, 64, 7, 8).error["fitting"] == 1
    booking_lab.cluster.add_guest(101, "pve2", memory_mb=40 * 1024)
    booking_lab.go_to(2)
    assert "8 GiB of memory on lab/pve2" in booking_lab.booking("course")["message"]
    assert booking_lab.actions("course")[1:] == ["reservation_moved", "reservation_at_risk"]


def test_a_past_reservation_is_pruned_once_it_has_no_claims(make_booking_lab):
    booking_lab = make_booking_lab(top={"event_retention": "1h"})
    for name in ("used", "unused"):
        booking_lab.book(name, 1, 1, 0, 1).ok()
    booking_lab.put("stayer", reservation="used", hold="9h").ok()

    def left_at(hours):
        booking_lab.go_to(hours)
        booking_lab.site.run("pruning")
        return {each["name"] for each in booking_lab.api.get("/reservations").ok()["reservations"]}

    assert (left_at(1.5), left_at(3)) == ({"used", "unused"}, {"used"})
    booking_lab.api.delete("/claims/stayer").ok()
    assert left_at(3) == set()


def test_what_a_project_stores_in_bookings_has_limits(booking_lab, monkeypatch):
    monkeypatch.setattr("placement.operations.reservations.booking.MOST_AHEAD", 2)
    padded = sized(start="now" + " " * 5000, duration="1h")
    assert booking_lab.api.put("/reservations/r", padded).code == "placement.request_too_large"
    answers = [booking_lab.book(f"r{n}", 1, 1, n + 1, n + 2) for n in (0, 1, 2, 1)]
    assert [each.status for each in answers] == [201, 201, 409, 200]
    assert "at most 2 reservations" in answers[2].error["detail"]
