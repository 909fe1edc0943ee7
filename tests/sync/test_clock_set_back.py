"""A clock that is behind the last healthy round."""

from tests.operations.support import JobLab


def health(lab):
    return lab.api.get("/healthz").ok()["clusters"]["lab"]


def test_a_clock_behind_the_last_sync_makes_it_stale_until_the_next(lab):
    lab.sync()
    lab.clock.jump(-5)
    assert lab.api.claim("skewed", {"VCPU": 1}).status == 201
    lab.clock.jump(-3600)
    assert lab.api.claim("web", {"VCPU": 1}).code == "placement.cluster_stale"
    assert "set back" in health(lab)["cause"]
    lab.sync()
    assert lab.api.claim("web", {"VCPU": 1}).status == 201


def test_an_unfit_round_after_the_clock_was_set_back_leaves_the_cluster_stale(lab):
    lab.sync()
    lab.sim.fail("GET", "*", 595, times=None)
    lab.clock.jump(-3600)
    assert lab.sync().problem
    assert health(lab)["state"] == "stale"
    lab.clock.advance(3600)
    assert health(lab)["state"] == "stale"
    lab.sync()
    assert lab.api.claim("web", {"VCPU": 1}).code == "placement.cluster_stale"


def test_times_that_a_clock_far_ahead_wrote_do_not_outlive_it(make_lab):
    job_lab = JobLab(make_lab(1, allow_destroy=True))
    stopped, gone = (
        job_lab.run_guest("stopped", expire_when_stopped="1h"),
        job_lab.run_guest("gone"),
    )
    job_lab.sync()
    job_lab.clock.jump(400 * 86400)
    job_lab.cluster.stop_guest(stopped)
    job_lab.cluster.remove_guest(gone)
    job_lab.site.run("clock")
    job_lab.sync()
    job_lab.clock.jump(-400 * 86400)
    job_lab.site.run("clock")
    job_lab.sync()
    job_lab.work(after=3700)
    assert (job_lab.state("stopped"), job_lab.state("gone")) == (None, "lapsed")
