import pytest

from placement.store import pausing
from tests.lifecycle.support import CONTAINER, POOL, sized


@pytest.mark.both_databases
def test_a_guest_is_destroyed_when_its_age_is_up(yard):
    yard.run_guest("lasting")
    yard.run_guest("brief", max_age="1h")
    yard.work(after=3599)
    assert yard.guests() == {"brief", "lasting"}
    yard.work(after=1)
    assert (yard.guests(), yard.state("brief")) == ({"lasting"}, None)
    [event] = yard.api.get("/events?action=destroyed").ok()["events"]
    assert (event["who"], event["why"]) == ("expiry", "It has expired (max_age).")


@pytest.mark.both_databases
def test_a_guest_expires_once_it_has_been_stopped_for_long_enough(yard):
    vmid = yard.run_guest("ci", expire_when_stopped="10m")
    yard.work(after=3000)
    yard.cluster.stop_guest(vmid)
    yard.sync()
    yard.work(after=599)
    yard.api.post("/claims/ci/extend", {"by": "1m"}).ok()
    yard.work(after=60)
    assert yard.guests() == {"ci"}
    yard.work(after=1)
    assert yard.guests() == set()


def test_a_guest_that_was_started_again_since_the_last_sync_stays(yard):
    vmid = yard.run_guest("ci", expire_when_stopped="10m")
    yard.cluster.stop_guest(vmid)
    yard.sync()
    yard.sync(after=600)
    yard.cluster.start_guest(vmid)
    yard.work()
    assert yard.cluster.guests[vmid].running
    assert yard.writes() == []


def test_an_extension_moves_both_hold_and_expiry(yard):
    before = yard.put("ci", max_age="2h", hold="1h").ok()["status"]
    after = yard.api.post("/claims/ci/extend", {"BY": "1 day"}).ok()["status"]
    for key in ("hold_until", "expires_at"):
        assert after[key] == before[key].replace("-15T", "-16T") != before[key]
    assert (
        yard.put("ci", max_age="2h", hold="2h").ok()["status"]["expires_at"] == after["expires_at"]
    )
    assert yard.api.post("/claims/ci/extend").status == 400


def test_a_guest_can_be_kept_for_debugging(yard):
    yard.run_guest("ci", max_age="1h")
    kept = yard.api.post("/claims/ci/extend", {"keep": True}).ok()["status"]
    assert (kept["kept_forever"], kept["kept_until"], kept["expires_at"]) == (True, None, None)
    assert yard.api.get("/events").ok()["events"][0]["why"] == "Kept until further notice."
    yard.work(after=365 * 86400)
    assert yard.guests() == {"ci"}
    yard.api.post("/claims/ci/extend", {"keep": False}).ok()
    yard.work()
    assert yard.guests() == set()


def test_without_allow_destroy_an_expired_guest_is_only_reported(make_yard):
    yard = make_yard(allow_destroy=False)
    yard.run_guest("ci", max_age="1h")
    yard.work(after=3600)
    yard.work(after=3600)
    assert "allow_destroy" in yard.status("ci")["message"]
    assert yard.guests() == {"ci"}
    assert yard.actions("ci").count("spared") == 1


def test_a_claim_without_a_guest_is_forgotten_when_it_expires(make_yard):
    yard = make_yard(expiry="on-need")
    yard.api.add_provider("by-hand", VCPU=1, CUSTOM_SEAT=1)
    yard.api.claim("seat", {"CUSTOM_SEAT": 1}, max_age="1h").ok()
    yard.put("lapsed", hold="1m", max_age="1h").ok()
    yard.work(after=3600)
    assert (yard.state("seat"), yard.state("lapsed")) == (None, None)


def test_on_need_only_the_chosen_node_is_cleaned_and_a_free_node_always_wins(make_yard):
    yard = make_yard(3, expiry="on_need")
    yard.run_guest("old", 64, nodes="pve1", max_age="1h")
    yard.run_guest("old-a", 32, nodes="pve2", max_age="1h")
    yard.run_guest("old-b", 32, nodes="pve2", max_age="1h")
    yard.work(after=7200)
    assert yard.put("first", 64, wait=True, strategy="pack").ok()["placement"]["node"] == "pve3"
    assert "send wait" in yard.put("plain", 64).detail
    yard.work()
    assert yard.guests() == {"old", "old-a", "old-b"}
    assert yard.put("second", 64, create=CONTAINER).status == 202
    yard.work()
    assert yard.guests() == {"second", "old-a", "old-b"}


@pytest.mark.parametrize(
    "scarce",
    [
        {"vmid_range": [200, 201], "vmid_cooldown": 0},
        {"max_guests": 2},
        {"top": {"quotas": {"admin": {"claims": 2}}}},
        {"top": POOL},
    ],
)
def test_on_need_as_little_goes_as_frees_a_vmid_an_address_or_the_cap(make_yard, scarce):
    yard = make_yard(expiry="on_need", **scarce)
    more = {"ip_pool": "ci"} if scarce.get("top") is POOL else {}
    yard.run_guest("a", max_age="1h", **more)
    yard.run_guest("b", max_age="1h", **more)
    yard.work(after=7200)
    assert yard.put("new", wait=True, **more).status == 202
    yard.work()
    assert (yard.guests(), yard.state("new")) == ({"a"}, "held")


def test_a_victims_vmid_still_cools_down_and_is_kept_for_the_requester(make_yard):
    yard = make_yard(expiry="on_need", vmid_range=[200, 200], vmid_cooldown="10m")
    yard.run_guest("old", max_age="1h")
    yard.work(after=7200)
    yard.put("new", wait=True).ok()
    yard.work()
    assert yard.guests() == set()
    assert "vmid_cooldown" in yard.status("new")["message"]
    yard.sync(after=600)
    assert yard.put("thief").code == "placement.no_available_vm_id"
    yard.work()
    assert yard.lab.claimed("new")["placement"]["vmid"] == 200


def test_a_pause_stops_expiry_preemption_and_jobs_until_an_admin_resumes(yard):
    yard.run_guest("old", 60, max_age="1h", preemptible=True)
    yard.put("new", create=CONTAINER).ok()
    with yard.site.books.write() as tx:
        pausing.pause(tx, "Restored from a backup.")
    yard.site.restart()
    yard.work(after=3600)
    assert "paused" in yard.put("urgent", 32, priority=1, preempt=True).detail
    assert (yard.writes(), yard.state("old")) == ([], "bound")
    assert yard.api.get("/jobs").ok()["paused"]["why"] == "Restored from a backup."
    assert yard.site.as_role("claimer").post("/jobs/resume").status == 403
    assert yard.api.post("/jobs/resume").status == 204
    yard.work()
    assert (yard.guests(), yard.api.get("/jobs").ok()["paused"]) == ({"new"}, None)


def test_ended_jobs_events_and_failed_claims_are_pruned(make_yard):
    yard = make_yard(top={"event_retention": "1d"})
    yard.cluster.plan_task("vzcreate", error="broken")
    yard.put("failed", create=CONTAINER).ok()
    yard.work()
    yard.put("unfinished", create=CONTAINER).ok()
    yard.site.run("pruning")
    assert (len(yard.jobs()), yard.state("failed")) == (2, "failed")
    assert yard.site.as_role("reader").get("/jobs").ok()["jobs"] == []
    yard.clock.advance(86401)
    yard.site.run("pruning")
    assert [job["subject"] for job in yard.jobs()] == ["unfinished"]
    assert (yard.state("failed"), yard.actions("failed")) == (None, [])


def test_a_duration_that_ends_in_destruction_needs_its_unit(yard):
    yard.put("ci", max_age="2h", hold=120, wait=5).ok()
    for bare in (2, "2", " 2.5 "):
        booking = {**sized(), "start": "now", "duration": bare}
        for refused in (
            yard.put("x", max_age=bare),
            yard.put("x", expire_when_stopped=bare),
            yard.api.post("/claims/ci/extend", {"by": bare}),
            yard.api.post("/claims/ci/extend", {"keep": bare}),
            yard.api.put("/reservations/course", booking),
            yard.api.post("/reservations/course/extend", {"by": bare}),
        ):
            assert (refused.status, "needs a unit" in refused.detail) == (400, True)


def test_an_owners_destroy_does_not_depend_on_the_expiry_that_was_under_way(yard):
    vmid = yard.run_guest("ci", expire_when_stopped="10m")
    yard.cluster.stop_guest(vmid)
    yard.sync()
    yard.sync(after=600)
    yard.site.run("expiry")
    assert yard.state("ci") == "destroying"
    yard.cluster.start_guest(vmid)
    assert yard.api.delete("/claims/ci?destroy=true").status == 202
    yard.finish()
    assert (yard.guests(), yard.state("ci")) == (set(), None)
