import pytest

from tests.lifecycle.support import CONTAINER, POOL, sized


@pytest.mark.both_databases
def test_waiting_claims_are_served_in_order(yard):
    yard.put("a", 32).ok()
    yard.put("b", 30).ok()
    answers = [yard.put(name, size, wait=True) for name, size in [("large", 34), ("small", 1)]]
    assert [(each.status, each.json["held"]) for each in answers] == [(202, False)] * 2
    assert yard.put("large", 34, wait=True).status == 202
    yard.work()
    assert yard.state("small") == "queued", "It fits, but would starve the one before it."
    yard.api.delete("/claims/a").ok()
    yard.work(1)
    assert (yard.state("large"), yard.state("small")) == ("held", "queued")
    assert yard.put("large", 34, wait=True).status == 200
    yard.api.delete("/claims/b").ok()
    yard.work(1)
    assert yard.actions("small") == ["queued", "claimed"]


def test_a_waiter_holds_up_nobody_who_wants_other_nodes(make_yard):
    yard = make_yard(2)
    yard.put("full", 64, nodes="pve1").ok()
    yard.put("first", wait=True, nodes="pve1").ok()
    yard.put("second", wait=True, create=CONTAINER).ok()
    yard.work()
    assert (yard.state("first"), yard.guest_of("second").node) == ("queued", "pve2")


def test_a_waiter_holds_up_nobody_on_a_node_where_its_disks_fit_only_one_by_one(yard):
    yard.cluster.add_storage("fast", size_gb=1000, nodes=["pve1"])
    yard.cluster.add_node("pve2", disk_gb=3000)
    yard.sync()
    yard.api.claim("full", {"VCPU": 1, "DISK_GB": 2500}).ok()
    three_disks = {"resources": {"VCPU": 1, "DISK_GB": 600}, "disks": [{"size": 600}] * 2}
    yard.api.put("/claims/first", three_disks | {"wait": True}).ok()
    yard.put("second", wait=True, nodes="pve1").ok()
    yard.work()
    assert (yard.state("first"), yard.state("second")) == ("queued", "held")


def test_what_can_never_fit_fails_at_once(make_yard):
    yard = make_yard(top={"quotas": {"team": {"resources": {"MEMORY_MB": 1024}}}})
    yard.put("full", 64).ok()
    yard.put("waiting", wait=True).ok()
    refused = yard.put("huge", 65, wait=True)
    assert (refused.status, refused.error["can_ever_fit"]) == (409, False)
    assert yard.site.as_role("claimer").put("/claims/x", sized(2, wait=True)).status == 409
    assert yard.state("huge") is None


def test_a_wait_that_runs_out_fails_with_the_cause(yard):
    yard.put("full", 64).ok()
    yard.put("first", wait=True).ok()
    yard.put("brief", wait="1m").ok()
    yard.work(after=59)
    assert yard.state("brief") == "queued"
    yard.work(after=1)
    assert yard.state("brief") == "failed"
    assert "in vain" in yard.status("brief")["message"]
    assert yard.status("brief")["code"] == "placement.not_enough_resources"
    assert yard.put("brief", wait="1m").ok()["status"]["code"] is None


def test_a_failed_claim_has_the_code_of_what_it_waited_for(make_yard):
    yard = make_yard(top=POOL)
    for name in "abc":
        yard.put(name, ip_pool="ci", wait="1m").ok()
    yard.work(after=60)
    assert yard.status("c")["code"] == "placement.no_available_ip"


def test_a_deleted_waiter_gives_up_its_turn(yard):
    yard.put("full", 63).ok()
    yard.put("first", 2, wait="yes").ok()
    yard.put("second", wait=True).ok()
    assert yard.put("first", 3, wait=True).code == "placement.claim_cannot_change"
    assert yard.api.delete("/claims/first?destroy=true").status == 204
    yard.work(1)
    assert yard.state("second") == "held"


def test_a_claim_waits_for_an_address_or_for_a_stale_cluster(make_yard):
    yard = make_yard(top=POOL)
    assert [yard.put(name, ip_pool="ci", wait=True).status for name in "abc"] == [201, 201, 202]
    yard.api.delete("/claims/a").ok()
    yard.clock.advance(600)
    assert yard.put("d", wait=True).status == 202
    yard.work()
    assert {yard.state("c"), yard.state("d")} == {"queued"}
    yard.work(after=1)
    assert {yard.state("c"), yard.state("d")} == {"held"}


def test_a_dry_run_joins_no_queue(yard):
    yard.put("full", 64).ok()
    assert yard.api.put("/claims/x?dry_run=true", sized(wait=True)).status == 202
    assert yard.state("x") is None
