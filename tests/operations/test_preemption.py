import math
import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as some

from placement.planning.victims import EvictionCost, choose
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.query import Group, Preference, Query
from placement.scheduler.snapshot import Snapshot
from tests.operations.support import CONTAINER, sized
from tests.support.api import at_once

URGENT = {"priority": 80, "preempt": True}


def victims(answer):
    return sorted(victim["name"] for victim in answer.ok()["status"].get("victims", ()))


def would_evict(job_lab, memory_gb):
    return victims(job_lab.api.put("/claims/x?dry_run=true", sized(memory_gb, **URGENT)))


@pytest.mark.both_databases
def test_an_urgent_guest_evicts_only_what_it_needs(make_job_lab):
    job_lab = make_job_lab(shutdown_grace="2m")
    job_lab.run_guest("database", 32, priority=90, preemptible=True)
    job_lab.run_guest("reports", 16, priority=20, preemptible=True)
    job_lab.run_guest("ci", 16, priority=10, preemptible=True)
    job_lab.sync()
    assert job_lab.put("polite", 16, priority=80).status == 409
    answer = job_lab.put("checkout", 16, create=CONTAINER, **URGENT)
    assert (answer.status, victims(answer)) == (202, ["ci"])
    job_lab.work()
    assert job_lab.guests() == {"database", "reports", "checkout"}
    [shutdown] = [each for each in job_lab.sim.requests if each.path.endswith("/shutdown")]
    assert shutdown.params == {"timeout": "120", "forceStop": "1"}
    [event] = job_lab.api.get("/events?action=destroyed").ok()["events"]
    assert (event["subject"], event["who"]) == ("ci", "admin")
    assert "checkout" in event["why"]


def test_a_dry_run_names_the_expired_then_the_lowest_priority_then_the_youngest(make_job_lab):
    job_lab = make_job_lab(expiry="on_need")
    job_lab.run_guest("expired", 16, priority=99, max_age="1m")
    job_lab.run_guest("low-old", 16, priority=1, preemptible=True)
    job_lab.run_guest("low-young", 16, priority=1, preemptible=True)
    job_lab.run_guest("high-youngest", 16, priority=2, preemptible=True)
    job_lab.sync(after=60)
    assert would_evict(job_lab, 16) == ["expired"]
    assert would_evict(job_lab, 32) == ["expired", "low-young"]
    assert would_evict(job_lab, 48) == ["expired", "low-old", "low-young"]
    job_lab.work()
    assert (job_lab.jobs(), job_lab.state("x"), len(job_lab.guests())) == ([], None, 4)


def test_nobody_goes_unless_that_is_enough(job_lab):
    job_lab.run_guest("unwilling", 16)
    job_lab.run_guest("equal", 16, priority=80, preemptible=True)
    job_lab.run_guest("willing", 32, preemptible=True)
    assert job_lab.put("x", 33, **URGENT).code == "placement.not_enough_resources"
    assert job_lab.jobs() == []


def test_nobody_goes_if_a_fellow_victim_turns_out_to_be_a_stranger(job_lab):
    job_lab.run_guest("willing", 32, preemptible=True)
    job_lab.run_guest("unmarked", 32, marked=False, preemptible=True)
    assert victims(job_lab.put("x", 64, **URGENT)) == ["unmarked", "willing"]
    job_lab.work()
    assert (job_lab.writes(), job_lab.state("x")) == ([], "failed")


def test_another_victim_is_chosen_if_the_first_cannot_go(job_lab):
    job_lab.run_guest("older", 32, preemptible=True)
    job_lab.run_guest("unmarked", 32, marked=False, preemptible=True)
    assert victims(job_lab.put("x", 32, **URGENT)) == ["unmarked"]
    job_lab.work()
    assert (job_lab.guests(), job_lab.state("x")) == ({"unmarked"}, "held")


def test_all_the_room_is_held_for_the_requester_while_its_victims_go(job_lab):
    slow = job_lab.run_guest("slow", 24, preemptible=True)
    job_lab.run_guest("quick", 24, preemptible=True)
    job_lab.sync()
    job_lab.cluster.task_seconds = math.inf
    job_lab.put("x", 64, **URGENT).ok()
    assert job_lab.put("thief").status == 409, "The 16 GiB that were free are held too."
    job_lab.work()
    job_lab.cluster.finish_tasks()
    job_lab.cluster.configure_guest(slow, lock="backup")
    job_lab.cluster.task_seconds = 0
    job_lab.work()
    job_lab.sync()
    assert (job_lab.guests(), job_lab.state("x"), job_lab.overfilled()) == ({"slow"}, "queued", [])
    assert job_lab.put("thief").status == 409
    assert job_lab.api.allocate({job_lab.lab.uuid("pve1"): {"MEMORY_MB": 1}}).status == 409
    assert job_lab.api.delete("/claims/slow").status == 202
    job_lab.cluster.configure_guest(slow, lock=None)
    job_lab.site.run("jobs")
    assert (job_lab.state("x"), job_lab.lab.used("pve1")["MEMORY_MB"]) == ("held", 65536)


@pytest.mark.both_databases
def test_racing_requests_never_share_a_victim(job_lab):
    for name in "abcd":
        job_lab.run_guest(name, 16, preemptible=True)
    answers = at_once(lambda number: job_lab.put(f"u{number}", 16, **URGENT), range(6))
    assert sorted(answer.status for answer in answers) == [202] * 4 + [409] * 2
    assert sorted(v for each in answers if each.status == 202 for v in victims(each)) == [*"abcd"]
    job_lab.finish()
    assert [job_lab.state(f"u{number}") for number in range(6)].count("held") == 4
    assert job_lab.overfilled() == []


def test_a_victim_is_started_again_if_the_requester_goes_away(job_lab):
    job_lab.run_guest("ci", 48, preemptible=True)
    job_lab.sync()
    before, job_lab.cluster.task_seconds = job_lab.usage(), math.inf
    job_lab.put("x", 64, **URGENT).ok()
    job_lab.work()
    assert job_lab.api.delete("/claims/x").status == 204
    job_lab.finish()
    assert (job_lab.guest_of("ci").running, job_lab.state("ci"), job_lab.usage()) == (
        True,
        "bound",
        before,
    )


@pytest.mark.parametrize("step", ["shutdown", "destroy"])
@pytest.mark.parametrize("change", ["cordon", "set-aside", "rival", "allow_create"])
def test_nobody_is_evicted_for_a_promise_that_can_no_longer_be_kept(make_job_lab, change, step):
    job_lab = make_job_lab()
    job_lab.run_guest("ci", 48, preemptible=True)
    job_lab.sync()
    apart = {"name": "web", "policy": "anti-affinity"}
    lapsed = job_lab.put("rival", group=apart, hold="1s").ok()["placement"]
    job_lab.sync(after=10)
    job_lab.put("x", 32, group=apart, create=CONTAINER, **URGENT).ok()
    if step == "destroy":
        job_lab.cluster.task_seconds = math.inf
        job_lab.work()
    if change == "rival":
        # A claim is kept off the promised place. A guest that turns up there cannot be.
        assert "already holding a member" in job_lab.put("rival", group=apart, hold="1s").detail
        job_lab.cluster.add_guest(lapsed["vmid"], "pve1", name="rival", memory_mb=1024)
        job_lab.sync()
    elif change == "allow_create":
        job_lab.lab.configure(allow_create=False)
    else:
        job_lab.api.put(f"/nodes/pve1/{change}").ok()
    job_lab.finish()
    job_lab.work()
    assert (job_lab.state("ci"), job_lab.guest_of("ci").running) == ("bound", True)
    assert (job_lab.state("x"), len(job_lab.writes())) == ("failed", 0 if step == "shutdown" else 2)


def test_an_eviction_waits_while_the_cluster_is_out_of_sight(job_lab):
    job_lab.run_guest("ci", 64, preemptible=True)
    job_lab.put("x", **URGENT).ok()
    job_lab.clock.advance(600)
    job_lab.work()
    assert job_lab.writes() == []
    job_lab.work(after=1)
    assert (job_lab.guests(), job_lab.state("x")) == (set(), "held")


def test_a_refusal_says_when_only_allow_destroy_stood_in_the_way(make_job_lab):
    job_lab = make_job_lab(allow_destroy=False)
    job_lab.run_guest("ci", 64, preemptible=True)
    refused = job_lab.put("x", **URGENT)
    assert refused.status == 409
    assert "allow_destroy" in refused.detail


@pytest.mark.parametrize("ending", ["evicted", "requester deleted", "fellow victim stays"])
def test_neither_side_learns_the_names_of_the_others_claims(job_lab, ending):
    low, high = job_lab.site.as_role("claimer", "low"), job_lab.site.as_role("claimer", "high")
    job_lab.run_guest("secret-fellow", 32, ending == "evicted", priority=-1, preemptible=True)
    place = low.put("/claims/secret-low", sized(32, priority=-1, preemptible=True)).ok()
    place = place["placement"]
    job_lab.cluster.add_guest(place["vmid"], "pve1", config={"description": place["marker"]})
    asked = sized(64, preempt=True)
    dry, real = (high.put(f"/claims/secret-high?dry_run={flag}", asked).ok() for flag in (1, 0))
    victim = {"project": "low", "name": None, "node": "pve1", "vmid": place["vmid"]}
    assert victim in dry["status"]["victims"]
    if ending == "requester deleted":
        high.delete("/claims/secret-high").ok()
    job_lab.work()
    assert (low.get("/claims/secret-low").status == 404) == (ending == "evicted")
    for project, api, replies in (("low", low, []), ("high", high, [dry, real])):
        replies += [api.get(path).ok() for path in ("/claims", "/events", "/jobs")]
        assert set(re.findall(r"secret-(\w+)", str(replies))) == {project}


def test_a_project_cannot_outrank_its_ceiling(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"prod": {"max_priority": 50}}})
    team, prod = job_lab.site.as_role("claimer"), job_lab.site.as_role("claimer", "prod")
    assert "quotas.team.max_priority" in team.put("/claims/x", sized(priority=1)).detail
    assert prod.put("/claims/x", sized(priority=51)).code == "placement.priority_too_high"
    assert prod.put("/claims/x", sized(priority=50)).status == 201
    assert team.put("/claims/x", sized(priority=-5)).status == 201


guests = some.tuples(
    some.sampled_from("ab"), some.integers(1, 6), some.integers(1, 6), some.integers(-1, 2)
)


@given(some.lists(guests, min_size=1, max_size=8), some.integers(1, 14), some.integers(1, 14))
def test_no_set_of_victims_is_lower_in_priority_or_as_low_and_smaller(running, cpus, memory):
    able = [
        EvictionCost(str(n), {node: {"VCPU": c, "MEMORY_MB": m}}, rank < 0, rank, (n, 0))
        for n, (node, c, m, rank) in enumerate(running)
    ]
    asked = {"VCPU": cpus, "MEMORY_MB": memory}

    def freed(chosen, node):
        return {name: sum(each.frees(node, name) for each in chosen) for name in asked}

    def is_enough(chosen):
        return any(all(freed(chosen, node)[c] >= asked[c] for c in asked) for node in "ab")

    def cost(chosen):
        return max(v.tier for v in chosen), sum(not v.expired for v in chosen), len(chosen)

    full = {node: freed(able, node) for node in "ab"}
    snapshot = Snapshot(
        Provider(node, node, node, None, 0, {c: Inventory(n) for c, n in used.items()}, used)
        for node, used in full.items()
    )
    chosen = choose(snapshot, Query((Group("", asked),)), Preference(), able)
    enough = [s for size in range(1, 9) for s in combinations(able, size) if is_enough(s)]
    if enough:
        assert is_enough(chosen)
        assert cost(chosen) == min(map(cost, enough))
    else:
        assert chosen == []


def test_a_victim_whose_owner_asked_for_its_destruction_does_not_return(job_lab):
    job_lab.run_guest("ci", 64, preemptible=True)
    job_lab.put("x", **URGENT).ok()
    job_lab.cluster.task_seconds = math.inf

    def insist(_):
        job_lab.api.delete("/claims/ci?destroy=true").ok()

    owner = job_lab.sim.hook("GET", "*/status/current", insist)
    job_lab.work(1)
    owner.remove()
    job_lab.api.delete("/claims/x").ok()
    job_lab.finish()
    assert (job_lab.guests(), job_lab.state("ci")) == (set(), None)


@pytest.mark.parametrize(
    ("policy", "cheapest", "nodes"),
    [("anti-affinity", "ab", ["pve1", "pve2"]), ("affinity", "ac", ["pve1", "pve1"])],
)
def test_members_of_a_group_evict_only_where_all_can_stand(make_job_lab, policy, cheapest, nodes):
    job_lab = make_job_lab(2)
    for name, node in zip("abcd", ("pve1", "pve1", "pve2", "pve2"), strict=True):
        rank = cheapest.index(name) if name in cheapest else 9
        job_lab.run_guest(name, 32, nodes=node, priority=rank, preemptible=True)
    group = {"name": "web", "policy": policy}
    batch = [sized(32, name=name, group=group, **URGENT) for name in "xy"]
    job_lab.api.post("/claims", {"claims": batch}).ok()
    job_lab.finish()
    assert [job_lab.lab.claimed(name)["placement"]["node"] for name in "xy"] == nodes
    assert len(job_lab.jobs()) == 2


def test_nobody_is_evicted_for_more_claims_than_their_quota_takes(make_job_lab):
    job_lab = make_job_lab(top={"quotas": {"team": {"claims": 1}}})
    for name in "ab":
        job_lab.run_guest(name, 32, priority=-1, preemptible=True)
    team = job_lab.site.as_role("claimer")
    first, second = (team.put(f"/claims/{name}", sized(32, preempt=True)) for name in "xy")
    assert (first.status, second.code) == (202, "placement.exceeded_number_of_vms")
    job_lab.finish()
    assert job_lab.guests() == {"a"}


def test_nobody_goes_for_a_node_that_the_claim_then_does_not_use(job_lab):
    """With its only member gone, the group no longer holds the claim to the full node."""
    group = {"name": "app", "policy": "affinity"}
    job_lab.run_guest("member", 16, preemptible=True, group=group)
    job_lab.run_guest("bystander", 40, preemptible=True)
    job_lab.cluster.add_node("pve2")
    job_lab.sync()
    job_lab.put("x", 60, group=group, **URGENT).ok()
    job_lab.finish()
    assert (job_lab.guests(), job_lab.lab.claimed("x")["placement"]["node"]) == (
        {"bystander"},
        "pve2",
    )
