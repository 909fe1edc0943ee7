"""Leases on providers that sync does not manage."""

import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, names, placed, refusal, used

pytestmark = pytest.mark.usefixtures("nodes")
LEASED = {"hold": "10m", "ip_pool": "prod"}


def wait(site, seconds):
    site.clock.advance(seconds)
    site.run("leases")


def test_nothing_lapses_unless_a_hold_is_given(site, api):
    assert api.claim("web", SMALL).ok()["status"]["hold_until"] is None
    wait(site, 10**8)
    assert api.get("/claims/web").json["held"]


@pytest.mark.both_databases
def test_a_lapse_frees_the_room_and_a_put_takes_the_same_place(site, api):
    first = api.claim("web", SMALL, **LEASED).ok()
    wait(site, 599)
    assert api.get("/claims/web").json["held"]
    wait(site, 2)

    lapsed = api.get("/claims/web").ok()
    assert (lapsed["held"], lapsed["status"]["state"], used(api)) == (False, "lapsed", {})
    assert lapsed["placement"] == first["placement"]
    assert placed(api.claim("db", {"VCPU": 7}, ip_pool="prod"), "ip") != first["placement"]["ip"]

    again = api.claim("web", SMALL, **LEASED)
    assert (again.status, again.json["held"], used(api)) == (200, True, {"a": 8})
    assert again.json["placement"] == first["placement"]
    wait(site, 601)
    assert names(api, "state=lapsed") == ["web"]


def test_a_repeat_does_not_renew_the_hold_but_a_new_hold_does(site, api):
    api.claim("x", SMALL, hold="10m").ok()
    api.claim("y", SMALL, hold="10m").ok()
    wait(site, 500)
    api.claim("x", SMALL, hold="10m").ok()
    api.claim("y", SMALL, hold="5m").ok()
    wait(site, 200)
    assert names(api, "state=lapsed") == ["x"]


@pytest.mark.parametrize("cause", ["capacity", "disabled", "group", "in_place"])
def test_a_retake_says_why_not(site, api, nodes, cause):
    group = {"name": "web", "policy": "anti-affinity"}
    api.claim("web", SMALL, group=group, **LEASED).ok()
    wait(site, 601)
    {
        "capacity": lambda: api.claim("db", {"VCPU": 8}).ok(),
        "disabled": lambda: api.set_on_provider(nodes["a"], "traits", ["COMPUTE_STATUS_DISABLED"]),
        "group": lambda: api.claim("db", SMALL, group=group).ok(),
        "in_place": lambda: api.delete(f"/resource_providers/{nodes['a']}").ok(),
    }[cause]()

    answer = api.claim("web", SMALL, group=group, **LEASED)

    assert refusal(answer) == NO_CAPACITY
    assert cause in [each["rule"] for each in answer.error["explanation"]["removed"]]
    assert api.get("/claims/web").json["held"] is False


def test_a_claim_can_ask_to_be_forgotten(site, api):
    for name in "xyz":
        api.claim(name, SMALL, on_lapse="forget", **LEASED).ok()
    wait(site, 601)
    assert (names(api), used(api)) == ([], {})
    assert api.claim("x", SMALL, **LEASED).status == 201


def test_more_than_one_batch_lapses_in_one_run(site, api):
    claims = [{"name": f"vm{n}", "resources": {"MEMORY_MB": 1}, "hold": 1} for n in range(51)]
    api.post("/claims", {"claims": claims}).ok()
    wait(site, 2)
    assert len(names(api, "state=lapsed")) == 51
