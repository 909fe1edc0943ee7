import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, placed, refusal

pytestmark = pytest.mark.usefixtures("nodes")


def join(api, name, policy, size=1, **more):
    return api.claim(name, {"VCPU": size}, group={"name": "web", "policy": policy}, **more)


def test_affinity_stays_together_or_is_refused(api):
    assert [placed(join(api, name, "affinity", 3)) for name in "xy"] == ["a", "a"]
    answer = join(api, "z", "affinity", 3)
    assert (refusal(answer), "affinity group web" in answer.detail) == (NO_CAPACITY, True)


def test_anti_affinity_stays_apart_or_is_refused(api):
    assert [placed(join(api, n, "anti-affinity", strategy="pack")) for n in "wxy"] == list("abc")
    answer = join(api, "z", "anti-affinity")
    assert (refusal(answer), answer.error["can_ever_fit"]) == (NO_CAPACITY, True)
    api.delete("/claims/x").ok()
    assert placed(join(api, "z", "anti-affinity")) == "b"


def test_soft_affinity_outranks_the_strategy_and_then_spills(api):
    assert [placed(join(api, name, "soft-affinity", 3)) for name in "wxyz"] == list("aabb")


def test_soft_anti_affinity_outranks_the_strategy_and_then_doubles_up(api):
    where = [placed(join(api, name, "soft-anti-affinity", strategy="pack")) for name in "uvwxyz"]
    assert where == list("abcabc")


def test_a_group_has_one_policy_and_one_project(site, api):
    join(api, "x", "anti-affinity").ok()
    assert refusal(join(api, "y", "affinity")) == "placement.group_policy_differs"
    assert placed(join(site.as_role("claimer"), "y", "anti-affinity", nodes=["a"])) == "a"


def test_a_claim_joins_a_group_only_if_it_can_stay(api):
    join(api, "x", "anti-affinity").ok()
    api.claim("y", SMALL, nodes=["a"]).ok()
    assert refusal(join(api, "y", "anti-affinity")) == NO_CAPACITY
    assert placed(join(api, "x", "anti-affinity", 2)) == "a"


def test_a_moving_member_keeps_others_off_both_its_nodes(api):
    join(api, "x", "anti-affinity").ok()
    api.post("/claims/x/move").ok()
    assert placed(join(api, "y", "anti-affinity", strategy="pack")) == "c"


def test_nobody_joins_an_affinity_group_until_its_move_has_ended(api):
    join(api, "x", "affinity").ok()
    api.post("/claims/x/move").ok()

    answer = join(api, "y", "affinity")

    assert (refusal(answer), "moving" in answer.detail) == (NO_CAPACITY, True)
    api.post("/claims/x/move/confirm").ok()
    assert placed(join(api, "y", "affinity")) == "b"
