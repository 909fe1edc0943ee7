from uuid import uuid4

import pytest

from tests.claims.conftest import NO_CAPACITY, SMALL, names, placed, refusal, set_total, used

pytestmark = pytest.mark.usefixtures("nodes")
CANNOT = "placement.cannot_move"
WEB = {"VCPU": 4, "DISK_GB": 10}


def move(api, step="", name="web", **body):
    return api.post(f"/claims/{name}/move{step}", body or None)


def target(answer):
    return answer.ok()["status"]["move"]["target"]


@pytest.mark.both_databases
@pytest.mark.parametrize(
    ("step", "end", "other"), [("/confirm", "c", "/revert"), ("/revert", "a", "/confirm")]
)
def test_both_nodes_are_charged_until_the_end(api, nodes, step, end, other):
    first = api.claim("web", WEB, ip_pool="prod").ok()["placement"]

    begun = move(api, target="C").ok()

    migration = begun["status"]["move"]["migration_uuid"]
    assert (begun["status"]["state"], begun["placement"]) == ("moving", first)
    assert api.held_by(migration) == {nodes["a"]: WEB}
    assert api.held_by(first["consumer_uuid"]) == {nodes["c"]: WEB}
    assert refusal(api.delete(f"/allocations/{migration}")) == "placement.consumer.managed"
    assert move(api).ok() == move(api, target="c").ok() == begun

    ended = move(api, step).ok()

    assert ended["placement"] == first | {"node": end, "provider_uuid": nodes[end]}
    assert (used(api), used(api, "DISK_GB"), api.held_by(migration)) == ({end: 4}, {end: 10}, {})
    assert (move(api, step).ok(), refusal(move(api, other))) == (ended, CANNOT)
    assert placed(api.claim("web", WEB | SMALL, ip_pool="prod")) == end


def test_a_listing_finds_claims_by_the_state_that_they_show(api):
    api.claim("web", SMALL).ok()
    api.claim("db", SMALL).ok()
    move(api).ok()
    assert (names(api, "state=moving"), names(api, "state=held")) == (["web"], ["db"])


def test_a_shared_disk_is_charged_once_and_must_be_in_reach(api, nodes):
    aggregate = [str(uuid4())]
    api.add_provider("ceph", traits=["MISC_SHARES_VIA_AGGREGATE"], aggregates=aggregate, DISK_GB=10)
    for name in "ac":
        api.set_on_provider(nodes[name], "aggregates", aggregate)
    api.claim("web", WEB, storage="ceph").ok()

    assert refusal(move(api, target="b")) == NO_CAPACITY
    for step in ("/revert", "/confirm"):
        assert target(move(api)) == "c"
        assert (used(api), used(api, "DISK_GB")) == ({"a": 4, "c": 4}, {"ceph": 10})
        move(api, step).ok()
        assert used(api, "DISK_GB") == {"ceph": 10}


@pytest.mark.parametrize(("step", "after"), [("/confirm", {"b": 4}), ("/revert", {"a": 4})])
def test_an_overfull_and_disabled_node_can_be_left_and_gone_back_to(api, nodes, step, after):
    api.claim("web", WEB).ok()
    set_total(api, nodes["a"], VCPU=1)
    api.set_on_provider(nodes["a"], "traits", ["COMPUTE_STATUS_DISABLED"])
    move(api).ok()
    move(api, step).ok()
    assert used(api) == after


@pytest.mark.parametrize(
    "limit",
    [
        {"nodes": ["a", "c"]},
        {"required": ["!HW_CPU_X86_AVX"]},
        {"group": {"name": "g", "policy": "anti-affinity"}},
    ],
)
def test_the_target_meets_the_claims_own_constraints(api, nodes, limit):
    api.set_on_provider(nodes["b"], "traits", ["HW_CPU_X86_AVX"])
    api.claim("web", SMALL, strategy="pack", **limit).ok()
    api.claim("db", SMALL, nodes=["b"], group=limit.get("group")).ok()

    assert refusal(move(api, target="b")) == NO_CAPACITY
    assert target(move(api)) == "c"


@pytest.mark.parametrize(
    "required", ["CUSTOM_FAST", "in:CUSTOM_FAST,HW_CPU_X86_AVX", "!CUSTOM_SLOW"]
)
def test_a_device_on_the_target_has_the_traits_that_were_asked_for(api, nodes, required):
    for name, trait in zip("abc", ("FAST", "SLOW", "FAST"), strict=True):
        api.add_provider(f"{name}-gpu", nodes[name], [f"CUSTOM_{trait}"], VGPU=1)
    api.claim("web", {"VCPU": 1, "VGPU": 1}, required=[required]).ok()
    assert target(move(api)) == "c"


def test_what_cannot_move_is_refused_and_changes_nothing(api, nodes):
    api.claim("web", WEB).ok()
    api.allocate({nodes["b"]: {"VCPU": 5}}).ok()
    assert refusal(move(api, "/confirm")) == refusal(move(api, "/revert")) == CANNOT
    assert refusal(move(api, target="a")) == refusal(move(api, target="b")) == NO_CAPACITY
    assert (move(api, target="d").status, move(api, name="none").status) == (400, 404)
    assert used(api) == {"a": 4, "b": 5}

    move(api).ok()
    assert refusal(move(api, target="b")) == CANNOT
    assert refusal(api.claim("web", SMALL)) == "placement.claim_cannot_change"
    assert api.claim("web", WEB).status == 200


def test_deleting_a_moving_claim_leaves_nothing(api):
    api.claim("web", WEB).ok()
    move(api).ok()
    api.delete("/claims/web").ok()
    assert (used(api), move(api, "/confirm").status) == ({}, 404)


def test_a_lapse_fails_the_move(site, api):
    api.claim("web", WEB, hold=1).ok()
    move(api).ok()
    site.clock.advance(2)
    site.run("leases")
    assert (used(api), api.get("/claims/web").json["status"]["move"]["state"]) == ({}, "failed")
    assert refusal(move(api, "/confirm")) == refusal(move(api)) == CANNOT
