"""A clock that is behind the last healthy round."""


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
    assert lab.api.claim("web", {"VCPU": 1}).status == 409, "Its nodes are still closed."
