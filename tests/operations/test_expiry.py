import pytest

from placement.store import pausing
from tests.operations.support import CONTAINER, POOL, sized


@pytest.mark.both_databases
def test_a_guest_is_destroyed_when_its_age_is_up(job_lab):
    job_lab.run_guest("lasting")
    job_lab.run_guest("brief", max_age="1h")
    job_lab.work(after=3599)
    assert job_lab.guests() == {"brief", "lasting"}
    job_lab.work(after=1)
    assert (job_lab.guests(), job_lab.state("brief")) == ({"lasting"}, None)
    [event] = job_lab.api.get("/events?action=destroyed").ok()["events"]
    assert (event["who"], event["why"]) == ("expiry", "It has expired (max_age).")


@pytest.mark.both_databases
def test_a_guest_expires_once_it_has_been_stopped_for_long_enough(job_lab):
    vmid = job_lab.run_guest("ci", expire_when_stopped="10m")
    job_lab.work(after=3000)
    job_lab.cluster.stop_guest(vmid)
    job_lab.sync()
    job_lab.work(after=599)
    job_lab.api.post("/claims/ci/extend", {"by": "1m"}).ok()
    job_lab.work(after=60)
    assert job_lab.guests() == {"ci"}
    job_lab.work(after=1)
    assert job_lab.guests() == set()


def test_a_guest_that_was_started_again_since_the_last_sync_stays(job_lab):
    vmid = job_lab.run_guest("ci", expire_when_stopped="10m")
    job_lab.cluster.stop_guest(vmid)
    job_lab.sync()
    job_lab.sync(after=600)
    job_lab.cluster.start_guest(vmid)
    job_lab.work()
    assert job_lab.cluster.guests[vmid].running
    assert job_lab.writes() == []


def test_an_extension_moves_both_hold_and_expiry(job_lab):
    before = job_lab.put("ci", max_age="2h", hold="1h").ok()["status"]
    after = job_lab.api.post("/claims/ci/extend", {"BY": "1 day"}).ok()["status"]
    for key in ("hold_until", "expires_at"):
        assert after[key] == before[key].replace("-15T", "-16T") != before[key]
    assert (
        job_lab.put("ci", max_age="2h", hold="2h").ok()["status"]["expires_at"]
        == after["expires_at"]
    )
    assert job_lab.api.post("/claims/ci/extend").status == 400


def test_a_guest_can_be_kept_for_debugging(job_lab):
    job_lab.run_guest("ci", max_age="1h")
    kept = job_lab.api.post("/claims/ci/extend", {"keep": True}).ok()["status"]
    assert (kept["kept_forever"], kept["kept_until"], kept["expires_at"]) == (True, None, None)
    assert job_lab.api.get("/events").ok()["events"][0]["why"] == "Kept until further notice."
    job_lab.work(after=365 * 86400)
    assert job_lab.guests() == {"ci"}
    job_lab.api.post("/claims/ci/extend", {"keep": False}).ok()
    job_lab.work()
    assert job_lab.guests() == set()


def test_without_allow_destroy_an_expired_guest_is_only_reported(make_job_lab):
    job_lab = make_job_lab(allow_destroy=False)
    job_lab.run_guest("ci", max_age="1h")
    job_lab.work(after=3600)
    job_lab.work(after=3600)
    assert "allow_destroy" in job_lab.status("ci")["message"]
    assert job_lab.guests() == {"ci"}
    assert job_lab.actions("ci").count("spared") == 1


def test_a_claim_without_a_guest_is_forgotten_when_it_expires(make_job_lab):
    job_lab = make_job_lab(expiry="on-need")
    job_lab.api.add_provider("by-hand", VCPU=1, CUSTOM_SEAT=1)
    job_lab.api.claim("seat", {"CUSTOM_SEAT": 1}, max_age="1h").ok()
    job_lab.put("lapsed", hold="1m", max_age="1h").ok()
    job_lab.work(after=3600)
    assert (job_lab.state("seat"), job_lab.state("lapsed")) == (None, None)


def test_on_need_only_the_chosen_node_is_cleaned_and_a_free_node_always_wins(make_job_lab):
    job_lab = make_job_lab(3, expiry="on_need")
    job_lab.run_guest("old", 64, nodes="pve1", max_age="1h")
    job_lab.run_guest("old-a", 32, nodes="pve2", max_age="1h")
    job_lab.run_guest("old-b", 32, nodes="pve2", max_age="1h")
    job_lab.work(after=7200)
    assert job_lab.put("first", 64, wait=True, strategy="pack").ok()["placement"]["node"] == "pve3"
    assert "send wait" in job_lab.put("plain", 64).detail
    job_lab.work()
    assert job_lab.guests() == {"old", "old-a", "old-b"}
    assert job_lab.put("second", 64, create=CONTAINER).status == 202
    job_lab.work()
    assert job_lab.guests() == {"second", "old-a", "old-b"}


@pytest.mark.parametrize(
    "scarce",
    [
        {"vmid_range": [200, 201], "vmid_cooldown": 0},
        {"max_guests": 2},
        {"top": {"quotas": {"admin": {"claims": 2}}}},
        {"top": POOL},
    ],
)
def test_on_need_as_little_goes_as_frees_a_vmid_an_address_or_the_cap(make_job_lab, scarce):
    job_lab = make_job_lab(expiry="on_need", **scarce)
    more = {"ip_pool": "ci"} if scarce.get("top") is POOL else {}
    job_lab.run_guest("a", max_age="1h", **more)
    job_lab.run_guest("b", max_age="1h", **more)
    job_lab.work(after=7200)
    assert job_lab.put("new", wait=True, **more).status == 202
    job_lab.work()
    assert (job_lab.guests(), job_lab.state("new")) == ({"a"}, "held")


def test_a_victims_vmid_still_cools_down_and_is_kept_for_the_requester(make_job_lab):
    job_lab = make_job_lab(expiry="on_need", vmid_range=[200, 200], vmid_cooldown="10m")
    job_lab.run_guest("old", max_age="1h")
    job_lab.work(after=7200)
    job_lab.put("new", wait=True).ok()
    job_lab.work()
    assert job_lab.guests() == set()
    assert "vmid_cooldown" in job_lab.status("new")["message"]
    job_lab.sync(after=600)
    assert job_lab.put("thief").code == "placement.no_available_vm_id"
    job_lab.work()
    assert job_lab.lab.claimed("new")["placement"]["vmid"] == 200


def test_a_pause_stops_expiry_preemption_and_jobs_until_an_admin_resumes(job_lab):
    job_lab.run_guest("old", 60, max_age="1h", preemptible=True)
    job_lab.put("new", create=CONTAINER).ok()
    with job_lab.site.ledger.write() as tx:
        pausing.pause(tx, "Restored from a backup.")
    job_lab.site.restart()
    job_lab.work(after=3600)
    assert "paused" in job_lab.put("urgent", 32, priority=1, preempt=True).detail
    assert (job_lab.writes(), job_lab.state("old")) == ([], "bound")
    assert job_lab.api.get("/jobs").ok()["paused"]["why"] == "Restored from a backup."
    assert job_lab.site.as_role("claimer").post("/jobs/resume").status == 403
    assert job_lab.api.post("/jobs/resume").status == 204
    job_lab.work()
    assert (job_lab.guests(), job_lab.api.get("/jobs").ok()["paused"]) == ({"new"}, None)


def test_ended_jobs_events_and_failed_claims_are_pruned(make_job_lab):
    job_lab = make_job_lab(top={"event_retention": "1d"})
    job_lab.cluster.plan_task("vzcreate", error="broken")
    job_lab.put("failed", create=CONTAINER).ok()
    job_lab.work()
    job_lab.put("unfinished", create=CONTAINER).ok()
    job_lab.site.run("pruning")
    assert (len(job_lab.jobs()), job_lab.state("failed")) == (2, "failed")
    assert job_lab.site.as_role("reader").get("/jobs").ok()["jobs"] == []
    job_lab.clock.advance(86401)
    job_lab.site.run("pruning")
    assert [job["subject"] for job in job_lab.jobs()] == ["unfinished"]
    assert (job_lab.state("failed"), job_lab.actions("failed")) == (None, [])


def test_a_duration_that_ends_in_destruction_needs_its_unit(job_lab):
    job_lab.put("ci", max_age="2h", hold=120, wait=5).ok()
    for bare in (2, "2", " 2.5 "):
        booking = {**sized(), "start": "now", "duration": bare}
        for refused in (
            job_lab.put("x", max_age=bare),
            job_lab.put("x", expire_when_stopped=bare),
            job_lab.api.post("/claims/ci/extend", {"by": bare}),
            job_lab.api.post("/claims/ci/extend", {"keep": bare}),
            job_lab.api.put("/reservations/course", booking),
            job_lab.api.post("/reservations/course/extend", {"by": bare}),
        ):
            assert (refused.status, "needs a unit" in refused.detail) == (400, True)


def test_an_owners_destroy_does_not_depend_on_the_expiry_that_was_under_way(job_lab):
    vmid = job_lab.run_guest("ci", expire_when_stopped="10m")
    job_lab.cluster.stop_guest(vmid)
    job_lab.sync()
    job_lab.sync(after=600)
    job_lab.site.run("expiry")
    assert job_lab.state("ci") == "destroying"
    job_lab.cluster.start_guest(vmid)
    assert job_lab.api.delete("/claims/ci?destroy=true").status == 202
    job_lab.finish()
    assert (job_lab.guests(), job_lab.state("ci")) == (set(), None)
