import math
import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as some

from placement.planning.victims import Victim, choose
from placement.scheduler.model import Inventory, Provider
from placement.scheduler.query import Group, Preference, Query
from placement.scheduler.snapshot import Snapshot
from tests.lifecycle.support import CONTAINER, sized
from tests.support.api import at_once

URGENT = {"priority": 80, "preempt": True}


def victims(answer):
    return sorted(victim["name"] for victim in answer.ok()["status"].get("victims", ()))


def would_evict(yard, memory_gb):
    return victims(yard.api.put("/claims/x?dry_run=true", sized(memory_gb, **URGENT)))


@pytest.mark.both_databases
def test_an_urgent_guest_evicts_only_what_it_needs(make_yard):
    yard = make_yard(shutdown_grace="2m")
    yard.run_guest("database", 32, priority=90, preemptible=True)
    yard.run_guest("reports", 16, priority=20, preemptible=True)
    yard.run_guest("ci", 16, priority=10, preemptible=True)
    yard.sync()
    assert yard.put("polite", 16, priority=80).status == 409
    answer = yard.put("checkout", 16, create=CONTAINER, **URGENT)
    assert (answer.status, victims(answer)) == (202, ["ci"])
    yard.work()
    assert yard.guests() == {"database", "reports", "checkout"}
    [shutdown] = [each for each in yard.sim.requests if each.path.endswith("/shutdown")]
    assert shutdown.params == {"timeout": "120", "forceStop": "1"}
    [event] = yard.api.get("/events?action=destroyed").ok()["events"]
    assert (event["subject"], event["who"]) == ("ci", "admin")
    assert "checkout" in event["why"]


def test_a_dry_run_names_the_expired_then_the_lowest_priority_then_the_youngest(make_yard):
    yard = make_yard(expiry="on_need")
    yard.run_guest("expired", 16, priority=99, max_age="1m")
    yard.run_guest("low-old", 16, priority=1, preemptible=True)
    yard.run_guest("low-young", 16, priority=1, preemptible=True)
    yard.run_guest("high-youngest", 16, priority=2, preemptible=True)
    yard.sync(after=60)
    assert would_evict(yard, 16) == ["expired"]
    assert would_evict(yard, 32) == ["expired", "low-young"]
    assert would_evict(yard, 48) == ["expired", "low-old", "low-young"]
    yard.work()
    assert (yard.jobs(), yard.state("x"), len(yard.guests())) == ([], None, 4)


def test_nobody_goes_unless_that_is_enough(yard):
    yard.run_guest("unwilling", 16)
    yard.run_guest("equal", 16, priority=80, preemptible=True)
    yard.run_guest("willing", 32, preemptible=True)
    assert yard.put("x", 33, **URGENT).code == "placement.not_enough_resources"
    assert yard.jobs() == []


def test_nobody_goes_if_a_fellow_victim_turns_out_to_be_a_stranger(yard):
    yard.run_guest("willing", 32, preemptible=True)
    yard.run_guest("unmarked", 32, marked=False, preemptible=True)
    assert victims(yard.put("x", 64, **URGENT)) == ["unmarked", "willing"]
    yard.work()
    assert (yard.writes(), yard.state("x")) == ([], "failed")


def test_another_victim_is_chosen_if_the_first_cannot_go(yard):
    yard.run_guest("older", 32, preemptible=True)
    yard.run_guest("unmarked", 32, marked=False, preemptible=True)
    assert victims(yard.put("x", 32, **URGENT)) == ["unmarked"]
    yard.work()
    assert (yard.guests(), yard.state("x")) == ({"unmarked"}, "held")


def test_all_the_room_is_held_for_the_requester_while_its_victims_go(yard):
    slow = yard.run_guest("slow", 24, preemptible=True)
    yard.run_guest("quick", 24, preemptible=True)
    yard.sync()
    yard.cluster.task_seconds = math.inf
    yard.put("x", 64, **URGENT).ok()
    assert yard.put("thief").status == 409, "The 16 GiB that were free are held too."
    yard.work()
    yard.cluster.finish_tasks()
    yard.cluster.configure_guest(slow, lock="backup")
    yard.cluster.task_seconds = 0
    yard.work()
    yard.sync()
    assert (yard.guests(), yard.state("x"), yard.overfilled()) == ({"slow"}, "queued", [])
    assert yard.put("thief").status == 409
    assert yard.api.allocate({yard.lab.uuid("pve1"): {"MEMORY_MB": 1}}).status == 409
    assert yard.api.delete("/claims/slow").status == 202
    yard.cluster.configure_guest(slow, lock=None)
    yard.site.run("jobs")
    assert (yard.state("x"), yard.lab.used("pve1")["MEMORY_MB"]) == ("held", 65536)


@pytest.mark.both_databases
def test_racing_requests_never_share_a_victim(yard):
    for name in "abcd":
        yard.run_guest(name, 16, preemptible=True)
    answers = at_once(lambda number: yard.put(f"u{number}", 16, **URGENT), range(6))
    assert sorted(answer.status for answer in answers) == [202] * 4 + [409] * 2
    assert sorted(v for each in answers if each.status == 202 for v in victims(each)) == [*"abcd"]
    yard.finish()
    assert [yard.state(f"u{number}") for number in range(6)].count("held") == 4
    assert yard.overfilled() == []


def test_a_victim_is_started_again_if_the_requester_goes_away(yard):
    yard.run_guest("ci", 48, preemptible=True)
    yard.sync()
    before, yard.cluster.task_seconds = yard.usage(), math.inf
    yard.put("x", 64, **URGENT).ok()
    yard.work()
    assert yard.api.delete("/claims/x").status == 204
    yard.finish()
    assert (yard.guest_of("ci").running, yard.state("ci"), yard.usage()) == (True, "bound", before)


@pytest.mark.parametrize("step", ["shutdown", "destroy"])
@pytest.mark.parametrize("change", ["cordon", "set-aside", "rival", "allow_create"])
def test_nobody_is_evicted_for_a_promise_that_can_no_longer_be_kept(make_yard, change, step):
    yard = make_yard()
    yard.run_guest("ci", 48, preemptible=True)
    yard.sync()
    apart = {"name": "web", "policy": "anti-affinity"}
    lapsed = yard.put("rival", group=apart, hold="1s").ok()["placement"]
    yard.sync(after=10)
    yard.put("x", 32, group=apart, create=CONTAINER, **URGENT).ok()
    if step == "destroy":
        yard.cluster.task_seconds = math.inf
        yard.work()
    if change == "rival":
        # A claim is kept off the promised place. A guest that turns up there cannot be.
        assert "already holding a member" in yard.put("rival", group=apart, hold="1s").detail
        yard.cluster.add_guest(lapsed["vmid"], "pve1", name="rival", memory_mb=1024)
        yard.sync()
    elif change == "allow_create":
        yard.lab.configure(allow_create=False)
    else:
        yard.api.put(f"/nodes/pve1/{change}").ok()
    yard.finish()
    yard.work()
    assert (yard.state("ci"), yard.guest_of("ci").running) == ("bound", True)
    assert (yard.state("x"), len(yard.writes())) == ("failed", 0 if step == "shutdown" else 2)


def test_an_eviction_waits_while_the_cluster_is_out_of_sight(yard):
    yard.run_guest("ci", 64, preemptible=True)
    yard.put("x", **URGENT).ok()
    yard.clock.advance(600)
    yard.work()
    assert yard.writes() == []
    yard.work(after=1)
    assert (yard.guests(), yard.state("x")) == (set(), "held")


def test_a_refusal_says_when_only_allow_destroy_stood_in_the_way(make_yard):
    yard = make_yard(allow_destroy=False)
    yard.run_guest("ci", 64, preemptible=True)
    refused = yard.put("x", **URGENT)
    assert refused.status == 409
    assert "allow_destroy" in refused.detail


@pytest.mark.parametrize("ending", ["evicted", "requester deleted", "fellow victim stays"])
def test_neither_side_learns_the_names_of_the_others_claims(yard, ending):
    low, high = yard.site.as_role("claimer", "low"), yard.site.as_role("claimer", "high")
    yard.run_guest("secret-fellow", 32, ending == "evicted", priority=-1, preemptible=True)
    place = low.put("/claims/secret-low", sized(32, priority=-1, preemptible=True)).ok()
    place = place["placement"]
    yard.cluster.add_guest(place["vmid"], "pve1", config={"description": place["marker"]})
    asked = sized(64, preempt=True)
    dry, real = (high.put(f"/claims/secret-high?dry_run={flag}", asked).ok() for flag in (1, 0))
    victim = {"project": "low", "name": None, "node": "pve1", "vmid": place["vmid"]}
    assert victim in dry["status"]["victims"]
    if ending == "requester deleted":
        high.delete("/claims/secret-high").ok()
    yard.work()
    assert (low.get("/claims/secret-low").status == 404) == (ending == "evicted")
    for project, api, replies in (("low", low, []), ("high", high, [dry, real])):
        replies += [api.get(path).ok() for path in ("/claims", "/events", "/jobs")]
        assert set(re.findall(r"secret-(\w+)", str(replies))) == {project}


def test_a_project_cannot_outrank_its_ceiling(make_yard):
    yard = make_yard(top={"quotas": {"prod": {"max_priority": 50}}})
    team, prod = yard.site.as_role("claimer"), yard.site.as_role("claimer", "prod")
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
        Victim(str(n), {node: {"VCPU": c, "MEMORY_MB": m}}, rank < 0, rank, (n, 0))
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


def test_a_victim_whose_owner_asked_for_its_destruction_does_not_return(yard):
    yard.run_guest("ci", 64, preemptible=True)
    yard.put("x", **URGENT).ok()
    yard.cluster.task_seconds = math.inf

    def insist(_):
        yard.api.delete("/claims/ci?destroy=true").ok()

    owner = yard.sim.hook("GET", "*/status/current", insist)
    yard.work(1)
    owner.remove()
    yard.api.delete("/claims/x").ok()
    yard.finish()
    assert (yard.guests(), yard.state("ci")) == (set(), None)


@pytest.mark.parametrize(
    ("policy", "cheapest", "nodes"),
    [("anti-affinity", "ab", ["pve1", "pve2"]), ("affinity", "ac", ["pve1", "pve1"])],
)
def test_members_of_a_group_evict_only_where_all_can_stand(make_yard, policy, cheapest, nodes):
    yard = make_yard(2)
    for name, node in zip("abcd", ("pve1", "pve1", "pve2", "pve2"), strict=True):
        rank = cheapest.index(name) if name in cheapest else 9
        yard.run_guest(name, 32, nodes=node, priority=rank, preemptible=True)
    group = {"name": "web", "policy": policy}
    batch = [sized(32, name=name, group=group, **URGENT) for name in "xy"]
    yard.api.post("/claims", {"claims": batch}).ok()
    yard.finish()
    assert [yard.lab.claimed(name)["placement"]["node"] for name in "xy"] == nodes
    assert len(yard.jobs()) == 2


def test_nobody_is_evicted_for_more_claims_than_their_quota_takes(make_yard):
    yard = make_yard(top={"quotas": {"team": {"claims": 1}}})
    for name in "ab":
        yard.run_guest(name, 32, priority=-1, preemptible=True)
    team = yard.site.as_role("claimer")
    first, second = (team.put(f"/claims/{name}", sized(32, preempt=True)) for name in "xy")
    assert (first.status, second.code) == (202, "placement.exceeded_number_of_vms")
    yard.finish()
    assert yard.guests() == {"a"}
