"""Outages and wrong clocks. `jump` leaves a gap in the leader's record, and `advance` does not."""

import pytest

from placement.store import gaps
from tests.operations.support import CONTAINER
from tests.support.metrics import Scrape

HOUR, DAY = 3600, 86400
WAITING = ["placement.destroys_waiting"]


def problems(job_lab):
    return [each["code"] for each in job_lab.api.get("/healthz").ok()["problems"]]


def waits(job_lab, name):
    return "jobs resume" in (job_lab.status(name)["message"] or "")


def jump(job_lab, seconds, noticed=True):
    """The leader works on the new time. Unless `noticed`, it has yet to record that time."""
    job_lab.clock.jump(seconds)
    if noticed:
        job_lab.site.run("clock")
    job_lab.sync()
    job_lab.work()
    job_lab.site.run("pruning")


def resume(job_lab):
    assert job_lab.api.post("/jobs/resume").status == 204
    job_lab.work()


@pytest.mark.both_databases
@pytest.mark.parametrize("noticed", [True, False])
def test_a_destroy_that_falls_due_in_a_gap_waits_for_a_resume(job_lab, noticed):
    job_lab.run_guest("web", max_age="30d")
    jump(job_lab, 400 * DAY, noticed)
    assert (job_lab.writes(), job_lab.state("web"), waits(job_lab, "web")) == ([], "bound", True)
    assert (job_lab.api.get("/healthz").ok()["status"], problems(job_lab)) == ("degraded", WAITING)
    assert Scrape(job_lab.api).values("destroys_waiting") == [1]
    assert job_lab.actions("web").count("spared") == 1

    resume(job_lab)
    assert (job_lab.guests(), problems(job_lab), job_lab.actions("jobs")) == (
        set(),
        [],
        ["resumed"],
    )
    assert Scrape(job_lab.api).values("destroys_waiting") == [0]


def test_it_waits_through_restarts_and_for_longer_than_history_is_kept(job_lab):
    job_lab.run_guest("web", max_age="30m")
    jump(job_lab, HOUR)
    job_lab.site.restart()
    job_lab.work(after=100 * DAY)
    jump(job_lab, 1)
    job_lab.work()
    assert (job_lab.guests(), problems(job_lab)) == ({"web"}, WAITING)


@pytest.mark.both_databases
def test_every_kind_of_expiry_waits(job_lab):
    job_lab.cluster.stop_guest(
        job_lab.run_guest("stopped", expire_when_stopped="1h", max_age="900d")
    )
    job_lab.run_guest("kept", max_age="1m")
    job_lab.api.post("/claims/kept/extend", {"keep": "2d"}).ok()
    job_lab.api.add_provider("by-hand", VCPU=1, CUSTOM_SEAT=1)
    job_lab.api.claim("seat", {"CUSTOM_SEAT": 1}, max_age="1h").ok()
    job_lab.put("lapsed", hold="1m", max_age="1h").ok()
    job_lab.work(after=120)
    names = ("stopped", "kept", "seat", "lapsed")
    before = [job_lab.status(name) for name in names]

    jump(job_lab, 400 * DAY)
    assert [waits(job_lab, name) for name in names] == [True] * 4
    jump(job_lab, -400 * DAY)
    assert [job_lab.status(name) for name in names] == before

    jump(job_lab, 400 * DAY)
    resume(job_lab)
    assert [job_lab.state(name) for name in names] == [None] * 4


@pytest.mark.parametrize(
    ("top", "seconds", "left"),
    [({}, 900, set()), ({}, 901, {"web"}), ({"max_clock_gap": "2h"}, HOUR, set())],
)
def test_only_a_gap_over_the_limit_counts(make_job_lab, top, seconds, left):
    job_lab = make_job_lab(top=top)
    job_lab.run_guest("web", max_age="1m")
    jump(job_lab, seconds)
    assert job_lab.guests() == left


def test_all_else_goes_on(job_lab):
    job_lab.run_guest("waiting", max_age="1h")
    job_lab.run_guest("later", max_age="3h")
    job_lab.run_guest("deleted", max_age="1h")
    job_lab.run_guest("cheap", 50, max_age="1h", preemptible=True)
    jump(job_lab, 2 * HOUR)
    assert len(job_lab.guests()) == 4

    assert job_lab.api.delete("/claims/deleted?destroy=true").status == 202
    assert job_lab.put("urgent", 32, priority=1, preempt=True, create=CONTAINER).status == 202
    job_lab.finish()
    job_lab.work(after=HOUR)
    assert job_lab.guests() == {"waiting", "urgent"}


def test_an_extension_takes_a_claim_out_of_waiting(job_lab):
    job_lab.run_guest("web", max_age="1h")
    jump(job_lab, DAY)
    assert waits(job_lab, "web")
    assert job_lab.api.post("/claims/web/extend", {"by": "1h"}).ok()["status"]["message"] is None
    assert problems(job_lab) == []
    job_lab.work(after=HOUR)
    assert job_lab.guests() == set()


def test_health_is_silent_if_no_destroy_is_due(make_job_lab):
    job_lab = make_job_lab(allow_destroy=False)
    job_lab.run_guest("young", max_age="30d")
    job_lab.run_guest("safe", max_age="1h")
    jump(job_lab, DAY)
    assert job_lab.api.get("/healthz").ok()["status"] == "ok"
    job_lab.lab.configure(allow_destroy=True)
    assert problems(job_lab) == WAITING


def test_a_request_takes_no_victim_that_expired_in_a_gap_no_leader_has_seen(make_job_lab):
    job_lab = make_job_lab(expiry="on_need", stale_after="500d")
    job_lab.run_guest("old", 32, max_age="1m")
    job_lab.run_guest("young", 32, max_age="30d")
    job_lab.sync(after=120)
    job_lab.clock.jump(400 * DAY)
    assert job_lab.put("big", 48, preempt=True).code == "placement.not_enough_resources"
    assert problems(job_lab) == WAITING
    victims = job_lab.put("small", 16, wait=True).ok()["status"]["victims"]
    assert [each["name"] for each in victims] == ["old"]


def test_an_age_reached_in_a_gap_does_not_doom_a_guest_that_was_started_again(make_job_lab):
    job_lab = make_job_lab(expiry="on_need")
    vmid = job_lab.run_guest("ci", 60, max_age="30d", expire_when_stopped="1m")
    job_lab.cluster.stop_guest(vmid)
    job_lab.sync()
    job_lab.sync(after=120)
    jump(job_lab, 400 * DAY)
    job_lab.cluster.start_guest(vmid)
    assert job_lab.put("new", 32, wait=True).ok()["status"]["victims"]
    job_lab.work()
    assert (job_lab.guests(), job_lab.writes()) == ({"ci"}, [])


@pytest.mark.both_databases
@pytest.mark.parametrize("error", [400 * DAY, -400 * DAY])
def test_after_eight_seconds_of_a_wrong_clock_a_guest_expires_on_its_day(job_lab, error):
    job_lab.run_guest("web", max_age="30d")
    job_lab.run_guest("brief", max_age="5s")
    jump(job_lab, error)
    job_lab.work(after=8)
    jump(job_lab, -error)
    # Only a clock that was behind leaves a gap, in which those eight seconds lie.
    assert job_lab.guests() == ({"web"} if error > 0 else {"web", "brief"})
    assert job_lab.api.delete("/claims/brief?destroy=true").status < 300
    assert (job_lab.status("web")["message"], problems(job_lab)) == (None, [])
    job_lab.work(after=30 * DAY - 10)
    assert job_lab.guests() == {"web"}
    job_lab.work(after=1)
    assert job_lab.guests() == set()


def test_a_guest_made_while_the_clock_was_behind_survives_its_correction(job_lab):
    jump(job_lab, -400 * DAY)
    job_lab.run_guest("web", max_age="30d")
    jump(job_lab, 400 * DAY)
    assert (job_lab.guests(), waits(job_lab, "web")) == ({"web"}, True)


def test_a_retry_that_was_put_off_by_a_wrong_clock_still_comes(make_job_lab):
    job_lab = make_job_lab(allow_destroy=False)
    job_lab.run_guest("web", max_age="1m")
    job_lab.work(after=60)
    jump(job_lab, 400 * DAY)
    jump(job_lab, -400 * DAY)
    job_lab.lab.configure(allow_destroy=True)
    job_lab.work(after=HOUR)
    assert job_lab.guests() == set()


@pytest.mark.parametrize("error", [400 * DAY, -400 * DAY])
def test_time_in_a_gap_does_not_count_toward_job_timeout(job_lab, error):
    job_lab.sim.fail("POST", "/nodes/pve1/lxc/*/status/start", 595, times=None)
    job_lab.put("ct", create=CONTAINER).ok()
    job_lab.work()
    for seconds in (error, -error):
        jump(job_lab, seconds, noticed=False)
        assert (job_lab.guests(), job_lab.jobs()[0]["state"]) == ({"ct"}, "running")
        job_lab.site.run("clock")
    job_lab.work(after=HOUR)
    assert "job_timeout" in job_lab.jobs()[0]["error"]


def test_a_wait_that_began_under_a_clock_ahead_still_times_out(job_lab):
    job_lab.sim.fail("POST", "/nodes/pve1/lxc", 595, times=None)
    job_lab.put("ct", create=CONTAINER).ok()
    jump(job_lab, 400 * DAY)
    jump(job_lab, -400 * DAY)
    job_lab.work(after=HOUR)
    assert "job_timeout" in job_lab.jobs()[0]["error"]


@pytest.mark.parametrize("noticed", [True, False])
def test_time_in_a_gap_does_not_count_toward_retention(job_lab, noticed):
    job_lab.cluster.plan_task("vzcreate", error="broken")
    job_lab.put("failed", create=CONTAINER).ok()
    job_lab.work()
    before = (job_lab.jobs(), job_lab.actions("failed"), "failed")
    jump(job_lab, 400 * DAY, noticed)
    job_lab.clock.advance(89 * DAY)
    job_lab.site.run("pruning")
    assert (job_lab.jobs(), job_lab.actions("failed"), job_lab.state("failed")) == before

    job_lab.clock.advance(2 * DAY)
    job_lab.site.run("pruning")
    assert (job_lab.jobs(), job_lab.actions("failed"), job_lab.state("failed")) == ([], [], None)
    with job_lab.site.ledger.read() as reading:
        assert not gaps.read(reading.connection, job_lab.site.service.config.settings, reading.now)


def stopped_for_a_minute(job_lab):
    job_lab.cluster.stop_guest(job_lab.run_guest("db", expire_when_stopped="7d"))
    job_lab.sync()
    job_lab.sync(after=60)


@pytest.mark.parametrize("noticed", [True, False])
@pytest.mark.parametrize("back", [7 * DAY - HOUR, 400 * DAY])
def test_a_clock_that_goes_back_and_returns_does_not_lengthen_a_stop(job_lab, back, noticed):
    stopped_for_a_minute(job_lab)
    jump(job_lab, -back, noticed)
    jump(job_lab, back)
    resume(job_lab)
    job_lab.work(after=7 * DAY - HOUR)
    assert job_lab.guests() == {"db"}
    job_lab.sync(after=2 * HOUR)
    job_lab.work()
    assert job_lab.guests() == set()


@pytest.mark.both_databases
def test_a_stop_is_counted_anew_after_an_outage_in_which_the_guest_may_have_run(job_lab):
    stopped_for_a_minute(job_lab)
    jump(job_lab, 7 * DAY - HOUR)
    job_lab.work(after=7 * DAY - HOUR)
    assert (job_lab.guests(), problems(job_lab)) == ({"db"}, [])
    job_lab.sync(after=2 * HOUR)
    job_lab.work()
    assert job_lab.guests() == set()
