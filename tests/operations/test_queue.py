import pytest

from tests.operations.support import CONTAINER, POOL, sized


@pytest.mark.both_databases
def test_waiting_claims_are_served_in_order(job_lab):
    job_lab.put("a", 32).ok()
    job_lab.put("b", 30).ok()
    answers = [job_lab.put(name, size, wait=True) for name, size in [("large", 34), ("small", 1)]]
    assert [(each.status, each.json["held"]) for each in answers] == [(202, False)] * 2
    assert job_lab.put("large", 34, wait=True).status == 202
    job_lab.work()
    assert job_lab.state("small") == "queued", "It fits, but would starve the one before it."
    job_lab.api.delete("/claims/a").ok()
    job_lab.work(1)
    assert (job_lab.state("large"), job_lab.state("small")) == ("held", "queued")
    assert job_lab.put("large", 34, wait=True).status == 200
    job_lab.api.delete("/claims/b").ok()
    job_lab.work(1)
    assert job_lab.actions("small") == ["queued", "claimed"]


def test_a_waiter_holds_up_nobody_who_wants_other_nodes(make_job_lab):
    job_lab = make_job_lab(2)
    job_lab.put("full", 64, nodes="pve1").ok()
    job_lab.put("first", wait=True, nodes="pve1").ok()
    job_lab.put("second", wait=True, create=CONTAINER).ok()
    job_lab.work()
    assert (job_lab.state("first"), job_lab.guest_of("second").node) == ("queued", "pve2")


def test_a_waiter_holds_up_nobody_on_a_node_where_its_disks_fit_only_one_by_one(job_lab):
    job_lab.cluster.add_storage("fast", size_gb=1000, nodes=["pve1"])
    job_lab.cluster.add_node("pve2", disk_gb=3000)
    job_lab.sync()
    job_lab.api.claim("full", {"VCPU": 1, "DISK_GB": 2500}).ok()
    three_disks = {"resources": {"VCPU": 1, "DISK_GB": 600}, "disks": [{"size": 600}] * 2}
    job_lab.api.put("/claims/first", three_disks | {"wait": True}).ok()
    job_lab.put("second", wait=True, nodes="pve1").ok()
    job_lab.work()
    assert (job_lab.state("first"), job_lab.state("second")) == ("queued", "held")


def test_what_can_never_fit_fails_at_once(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"team": {"resources": {"MEMORY_MB": 1024}}}})
    job_lab.put("full", 64).ok()
    job_lab.put("waiting", wait=True).ok()
    refused = job_lab.put("huge", 65, wait=True)
    assert (refused.status, refused.error["can_ever_fit"]) == (409, False)
    assert job_lab.site.as_role("claimer").put("/claims/x", sized(2, wait=True)).status == 409
    assert job_lab.state("huge") is None


def test_a_wait_that_runs_out_fails_with_the_cause(job_lab):
    job_lab.put("full", 64).ok()
    job_lab.put("first", wait=True).ok()
    job_lab.put("brief", wait="1m").ok()
    job_lab.work(after=59)
    assert job_lab.state("brief") == "queued"
    job_lab.work(after=1)
    assert job_lab.state("brief") == "failed"
    assert "in vain" in job_lab.status("brief")["message"]
    assert job_lab.status("brief")["code"] == "placement.not_enough_resources"
    assert job_lab.put("brief", wait="1m").ok()["status"]["code"] is None


def test_a_failed_claim_has_the_code_of_what_it_waited_for(make_job_lab):
    job_lab = make_job_lab(top=POOL)
    for name in "abc":
        job_lab.put(name, ip_pool="ci", wait="1m").ok()
    job_lab.work(after=60)
    assert job_lab.status("c")["code"] == "placement.no_available_ip"


def test_a_deleted_waiter_gives_up_its_turn(job_lab):
    job_lab.put("full", 63).ok()
    job_lab.put("first", 2, wait="yes").ok()
    job_lab.put("second", wait=True).ok()
    assert job_lab.put("first", 3, wait=True).code == "placement.claim_cannot_change"
    assert job_lab.api.delete("/claims/first?destroy=true").status == 204
    job_lab.work(1)
    assert job_lab.state("second") == "held"


def test_a_claim_waits_for_an_address_or_for_a_stale_cluster(make_job_lab):
    job_lab = make_job_lab(top=POOL)
    assert [job_lab.put(name, ip_pool="ci", wait=True).status for name in "abc"] == [201, 201, 202]
    job_lab.api.delete("/claims/a").ok()
    job_lab.clock.advance(600)
    assert job_lab.put("d", wait=True).status == 202
    job_lab.work()
    assert {job_lab.state("c"), job_lab.state("d")} == {"queued"}
    job_lab.work(after=1)
    assert {job_lab.state("c"), job_lab.state("d")} == {"held"}


def test_a_dry_run_joins_no_queue(job_lab):
    job_lab.put("full", 64).ok()
    assert job_lab.api.put("/claims/x?dry_run=true", sized(wait=True)).status == 202
    assert job_lab.state("x") is None
