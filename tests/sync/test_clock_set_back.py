"""A clock that is behind the last healthy round."""

from tests.lifecycle.support import Yard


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
    yard = Yard(make_lab(1, allow_destroy=True))
    stopped, gone = yard.run_guest("stopped", expire_when_stopped="1h"), yard.run_guest("gone")
    yard.sync()
    yard.clock.jump(400 * 86400)
    yard.cluster.stop_guest(stopped)
    yard.cluster.remove_guest(gone)
    yard.site.run("clock")
    yard.sync()
    yard.clock.jump(-400 * 86400)
    yard.site.run("clock")
    yard.sync()
    yard.work(after=3700)
    assert (yard.state("stopped"), yard.state("gone")) == (None, "lapsed")
