"""What a caller learns without a valid token."""

import pytest

from tests.guards.routes import TABLE
from tests.support.api import ADMIN_TOKEN


@pytest.mark.parametrize("token", [None, "made-up"])
def test_a_clusters_trouble_is_only_a_state(lab, token):
    lab.sync()
    lab.sim.drop("GET", "*", times=None)
    lab.sync()
    host = "127.0.0.1"
    assert host in lab.site.as_role("reader").get("/healthz").ok()["clusters"]["lab"]["cause"]

    stranger = lab.api.with_token(token)
    assert stranger.get("/healthz").ok() == {
        "status": "degraded",
        "clusters": {"lab": {"state": "failing"}},
        "problems": [],
    }
    for row in TABLE:
        assert host not in row.send(stranger).content.decode(), row


def test_a_problem_names_only_the_claims_that_the_caller_may_see(site):
    site.api.add_provider("pve", VCPU=8)
    red, blue = site.as_role("claimer", "red"), site.as_role("claimer", "blue")
    red.claim("apple", {"VCPU": 1}, max_age="1h").ok()
    blue.claim("berry", {"VCPU": 1}, max_age="1h").ok()
    site.run("clock")
    site.clock.jump(7200)

    def problem(api):
        [only] = api.get("/healthz").ok()["problems"]
        return only

    assert problem(site.api.with_token(None)) == {"code": "placement.destroys_waiting"}
    assert problem(red)["message"].endswith(": red/apple, and 1 claim of other projects.")
    assert problem(site.api)["message"].endswith(": blue/berry, red/apple.")


@pytest.mark.parametrize("backend", ["postgresql"])
def test_the_cause_of_a_database_outage_needs_a_token(site, postgres, caplog):
    postgres.stop()
    try:
        stranger = site.api.with_token("made-up")
        answers = [site.api.with_token(None).get("/healthz")]
        answers += [stranger.get(path) for path in ("/healthz", "/claims", "/ui/", "/nothing")]
        told = site.api.with_token(ADMIN_TOKEN).get("/healthz").detail
    finally:
        postgres.start()
    assert "connection" in told
    assert "connection" in caplog.text
    for answer in answers:
        assert (answer.status, b"connection" in answer.content) == (503, False)
