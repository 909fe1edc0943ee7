"""Outages and wrong clocks. `jump` leaves a gap in the leader's record, and `advance` does not."""

import pytest

from placement.store import gaps
from tests.lifecycle.support import CONTAINER
from tests.support.metrics import Scrape

HOUR, DAY = 3600, 86400
WAITING = ["placement.destroys_waiting"]


def problems(yard):
    return [each["code"] for each in yard.api.get("/healthz").ok()["problems"]]


def waits(yard, name):
    return "jobs resume" in (yard.status(name)["message"] or "")


def jump(yard, seconds, noticed=True):
    """The leader works on the new time. Unless `noticed`, it has yet to record that time."""
    yard.clock.jump(seconds)
    if noticed:
        yard.site.run("clock")
    yard.sync()
    yard.work()
    yard.site.run("pruning")


def resume(yard):
    assert yard.api.post("/jobs/resume").status == 204
    yard.work()


@pytest.mark.both_databases
@pytest.mark.parametrize("noticed", [True, False])
def test_a_destroy_that_falls_due_in_a_gap_waits_for_a_resume(yard, noticed):
    yard.run_guest("web", max_age="30d")
    jump(yard, 400 * DAY, noticed)
    assert (yard.writes(), yard.state("web"), waits(yard, "web")) == ([], "bound", True)
    assert (yard.api.get("/healthz").ok()["status"], problems(yard)) == ("degraded", WAITING)
    assert Scrape(yard.api).values("destroys_waiting") == [1]
    assert yard.actions("web").count("spared") == 1

    resume(yard)
    assert (yard.guests(), problems(yard), yard.actions("jobs")) == (set(), [], ["resumed"])
    assert Scrape(yard.api).values("destroys_waiting") == [0]


def test_it_waits_through_restarts_and_for_longer_than_history_is_kept(yard):
    yard.run_guest("web", max_age="30m")
    jump(yard, HOUR)
    yard.site.restart()
    yard.work(after=100 * DAY)
    jump(yard, 1)
    yard.work()
    assert (yard.guests(), problems(yard)) == ({"web"}, WAITING)


@pytest.mark.both_databases
def test_every_kind_of_expiry_waits(yard):
    yard.cluster.stop_guest(yard.run_guest("stopped", expire_when_stopped="1h", max_age="900d"))
    yard.run_guest("kept", max_age="1m")
    yard.api.post("/claims/kept/extend", {"keep": "2d"}).ok()
    yard.api.add_provider("by-hand", VCPU=1, CUSTOM_SEAT=1)
    yard.api.claim("seat", {"CUSTOM_SEAT": 1}, max_age="1h").ok()
    yard.put("lapsed", hold="1m", max_age="1h").ok()
    yard.work(after=120)
    names = ("stopped", "kept", "seat", "lapsed")
    before = [yard.status(name) for name in names]

    jump(yard, 400 * DAY)
    assert [waits(yard, name) for name in names] == [True] * 4
    jump(yard, -400 * DAY)
    assert [yard.status(name) for name in names] == before

    jump(yard, 400 * DAY)
    resume(yard)
    assert [yard.state(name) for name in names] == [None] * 4


@pytest.mark.parametrize(
    ("top", "seconds", "left"),
    [({}, 900, set()), ({}, 901, {"web"}), ({"max_clock_gap": "2h"}, HOUR, set())],
)
def test_only_a_gap_over_the_limit_counts(make_yard, top, seconds, left):
    yard = make_yard(top=top)
    yard.run_guest("web", max_age="1m")
    jump(yard, seconds)
    assert yard.guests() == left


def test_all_else_goes_on(yard):
    yard.run_guest("waiting", max_age="1h")
    yard.run_guest("later", max_age="3h")
    yard.run_guest("deleted", max_age="1h")
    yard.run_guest("cheap", 50, max_age="1h", preemptible=True)
    jump(yard, 2 * HOUR)
    assert len(yard.guests()) == 4

    assert yard.api.delete("/claims/deleted?destroy=true").status == 202
    assert yard.put("urgent", 32, priority=1, preempt=True, create=CONTAINER).status == 202
    yard.finish()
    yard.work(after=HOUR)
    assert yard.guests() == {"waiting", "urgent"}


def test_an_extension_takes_a_claim_out_of_waiting(yard):
    yard.run_guest("web", max_age="1h")
    jump(yard, DAY)
    assert waits(yard, "web")
    assert yard.api.post("/claims/web/extend", {"by": "1h"}).ok()["status"]["message"] is None
    assert problems(yard) == []
    yard.work(after=HOUR)
    assert yard.guests() == set()


def test_health_is_silent_if_no_destroy_is_due(make_yard):
    yard = make_yard(allow_destroy=False)
    yard.run_guest("young", max_age="30d")
    yard.run_guest("safe", max_age="1h")
    jump(yard, DAY)
    assert yard.api.get("/healthz").ok()["status"] == "ok"
    yard.lab.configure(allow_destroy=True)
    assert problems(yard) == WAITING


def test_a_request_takes_no_victim_that_expired_in_a_gap_no_leader_has_seen(make_yard):
    yard = make_yard(expiry="on_need", stale_after="500d")
    yard.run_guest("old", 32, max_age="1m")
    yard.run_guest("young", 32, max_age="30d")
    yard.sync(after=120)
    yard.clock.jump(400 * DAY)
    assert yard.put("big", 48, preempt=True).code == "placement.not_enough_resources"
    assert problems(yard) == WAITING
    victims = yard.put("small", 16, wait=True).ok()["status"]["victims"]
    assert [each["name"] for each in victims] == ["old"]


def test_an_age_reached_in_a_gap_does_not_doom_a_guest_that_was_started_again(make_yard):
    yard = make_yard(expiry="on_need")
    vmid = yard.run_guest("ci", 60, max_age="30d", expire_when_stopped="1m")
    yard.cluster.stop_guest(vmid)
    yard.sync()
    yard.sync(after=120)
    jump(yard, 400 * DAY)
    yard.cluster.start_guest(vmid)
    assert yard.put("new", 32, wait=True).ok()["status"]["victims"]
    yard.work()
    assert (yard.guests(), yard.writes()) == ({"ci"}, [])


@pytest.mark.both_databases
@pytest.mark.parametrize("error", [400 * DAY, -400 * DAY])
def test_after_eight_seconds_of_a_wrong_clock_a_guest_expires_on_its_day(yard, error):
    yard.run_guest("web", max_age="30d")
    yard.run_guest("brief", max_age="5s")
    jump(yard, error)
    yard.work(after=8)
    jump(yard, -error)
    # Only a clock that was behind leaves a gap, in which those eight seconds lie.
    assert yard.guests() == ({"web"} if error > 0 else {"web", "brief"})
    assert yard.api.delete("/claims/brief?destroy=true").status < 300
    assert (yard.status("web")["message"], problems(yard)) == (None, [])
    yard.work(after=30 * DAY - 10)
    assert yard.guests() == {"web"}
    yard.work(after=1)
    assert yard.guests() == set()


def test_a_guest_made_while_the_clock_was_behind_survives_its_correction(yard):
    jump(yard, -400 * DAY)
    yard.run_guest("web", max_age="30d")
    jump(yard, 400 * DAY)
    assert (yard.guests(), waits(yard, "web")) == ({"web"}, True)


def test_a_retry_that_was_put_off_by_a_wrong_clock_still_comes(make_yard):
    yard = make_yard(allow_destroy=False)
    yard.run_guest("web", max_age="1m")
    yard.work(after=60)
    jump(yard, 400 * DAY)
    jump(yard, -400 * DAY)
    yard.lab.configure(allow_destroy=True)
    yard.work(after=HOUR)
    assert yard.guests() == set()


@pytest.mark.parametrize("error", [400 * DAY, -400 * DAY])
def test_time_in_a_gap_does_not_count_toward_job_timeout(yard, error):
    yard.sim.fail("POST", "/nodes/pve1/lxc/*/status/start", 595, times=None)
    yard.put("ct", create=CONTAINER).ok()
    yard.work()
    for seconds in (error, -error):
        jump(yard, seconds, noticed=False)
        assert (yard.guests(), yard.jobs()[0]["state"]) == ({"ct"}, "running")
        yard.site.run("clock")
    yard.work(after=HOUR)
    assert "job_timeout" in yard.jobs()[0]["error"]


def test_a_wait_that_began_under_a_clock_ahead_still_times_out(yard):
    yard.sim.fail("POST", "/nodes/pve1/lxc", 595, times=None)
    yard.put("ct", create=CONTAINER).ok()
    jump(yard, 400 * DAY)
    jump(yard, -400 * DAY)
    yard.work(after=HOUR)
    assert "job_timeout" in yard.jobs()[0]["error"]


@pytest.mark.parametrize("noticed", [True, False])
def test_time_in_a_gap_does_not_count_toward_retention(yard, noticed):
    yard.cluster.plan_task("vzcreate", error="broken")
    yard.put("failed", create=CONTAINER).ok()
    yard.work()
    before = (yard.jobs(), yard.actions("failed"), "failed")
    jump(yard, 400 * DAY, noticed)
    yard.clock.advance(89 * DAY)
    yard.site.run("pruning")
    assert (yard.jobs(), yard.actions("failed"), yard.state("failed")) == before

    yard.clock.advance(2 * DAY)
    yard.site.run("pruning")
    assert (yard.jobs(), yard.actions("failed"), yard.state("failed")) == ([], [], None)
    with yard.site.books.read() as reading:
        assert not gaps.read(reading.connection, yard.site.service.config.settings, reading.now)


def stopped_for_a_minute(yard):
    yard.cluster.stop_guest(yard.run_guest("db", expire_when_stopped="7d"))
    yard.sync()
    yard.sync(after=60)


@pytest.mark.parametrize("noticed", [True, False])
@pytest.mark.parametrize("back", [7 * DAY - HOUR, 400 * DAY])
def test_a_clock_that_goes_back_and_returns_does_not_lengthen_a_stop(yard, back, noticed):
    stopped_for_a_minute(yard)
    jump(yard, -back, noticed)
    jump(yard, back)
    resume(yard)
    yard.work(after=7 * DAY - HOUR)
    assert yard.guests() == {"db"}
    yard.sync(after=2 * HOUR)
    yard.work()
    assert yard.guests() == set()


@pytest.mark.both_databases
def test_a_stop_is_counted_anew_after_an_outage_in_which_the_guest_may_have_run(yard):
    stopped_for_a_minute(yard)
    jump(yard, 7 * DAY - HOUR)
    yard.work(after=7 * DAY - HOUR)
    assert (yard.guests(), problems(yard)) == ({"db"}, [])
    yard.sync(after=2 * HOUR)
    yard.work()
    assert yard.guests() == set()
