"""`tolerate_node_failures`."""

import random
from uuid import uuid4

import pytest

from placement.simulator import Simulator
from tests.failover.conftest import GB, shape
from tests.support.api import at_once
from tests.support.lab import cluster_settings, with_nodes
from tests.support.server import wait_until

AT_RISK = "placement.failover_at_risk"


@pytest.fixture
def tight(make_failover_lab):
    """Two nodes of 64 GiB with 56 in use, so that 8 more can be borne."""
    lab = make_failover_lab(64, 64, tolerate_node_failures=1, allow_destroy=True)
    lab.add(100, "pve1", 32)
    lab.add(101, "pve2", 24)
    lab.sync()
    return lab


def test_claims_and_resizes_stop_where_the_yes_would_end(tight):
    for query in ("?dry_run=true", ""):
        refused = tight.claim("a", 9, query)
        assert (refused.status, refused.code) == (409, AT_RISK)
    assert f"the loss of {refused.error['node']}:" in refused.detail
    assert tight.claim("a", 65).code == "placement.not_enough_resources"
    tight.claim("a", 4).ok()
    assert tight.claim("a", 9).code == AT_RISK
    tight.claim("a", 8).ok()
    batch = {"claims": [shape(1, name="b"), shape(4, name="c")]}
    tight.claim("a", 4).ok()
    for query in ("?dry_run=true", ""):
        refused = tight.api.post(f"/claims{query}", batch)
        assert (refused.code, refused.error["claim"]) == (AT_RISK, "c")
    # The refused batch has left nothing behind, in the ledger or in memory.
    tight.claim("d", 4).ok()
    assert tight.failover()["survives"]
    tight.lab.configure(tolerate_node_failures=None)
    tight.claim("e", 9).ok()
    assert not tight.failover()["survives"]


def test_a_claim_passes_over_the_best_node_if_that_would_end_the_yes(make_failover_lab):
    lab = make_failover_lab(512, 32, 32, tolerate_node_failures=1)
    for vmid in (100, 101):
        lab.add(vmid, "pve1", 24)
    lab.add(102, "pve2", 4)
    lab.add(103, "pve3", 8)
    lab.sync()
    # Packing wants pve3, which must keep 24 GiB free.
    assert lab.claim("a", 4, strategy="pack").ok()["placement"]["node"] == "pve2"
    lab.lab.configure(tolerate_node_failures=None)
    lab.api.delete("/claims/a").ok()
    assert lab.claim("a", 4, strategy="pack").ok()["placement"]["node"] == "pve3"


def test_candidates_and_direct_allocations_obey_it(tight):
    node = tight.lab.uuid("pve2")
    assert tight.api.candidates(f"resources=MEMORY_MB:{9 * GB}") == []
    assert tight.api.candidates(f"resources=MEMORY_MB:{8 * GB}&limit=1") == ["lab/pve2"]
    assert tight.api.allocate({node: {"MEMORY_MB": 9 * GB}}).code == AT_RISK
    tight.api.allocate({node: {"MEMORY_MB": 8 * GB}}).ok()
    assert tight.api.allocate({node: {"MEMORY_MB": 1}}).code == AT_RISK


def test_giving_up_a_local_disk_needs_spare_room(make_failover_lab):
    lab, consumer = make_failover_lab(64, 16, tolerate_node_failures=1), str(uuid4())
    lab.cluster.storages["ceph"].nodes = {"pve2"}
    lab.sync()
    lab.api.claim("a", {"VCPU": 1, "MEMORY_MB": 20 * GB, "DISK_GB": 5}).ok()
    assert lab.claim("a", 20).code == AT_RISK
    lab.claim("a", 16).ok()
    node = lab.lab.uuid("pve1")
    memory = {node: {"MEMORY_MB": 20 * GB}}
    lab.api.allocate({node: memory[node] | {"DISK_GB": 5}}, consumer).ok()
    assert lab.api.allocate(memory, consumer, generation=1).code == AT_RISK
    assert lab.failover()["survives"]


def test_a_claim_can_wait_for_spare_room(tight):
    assert tight.claim("one", 9, nodes=["pve2"], wait="10m").ok()["status"]["state"] == "queued"
    tight.api.delete("/claims/one").ok()
    assert tight.claim("a", 9, wait="10m").ok()["status"]["state"] == "queued"
    tight.work(1)
    assert "loss of" in tight.status("a")["message"]
    tight.cluster.configure_guest(101, memory=8 * GB)
    tight.work(1, after=1)
    assert tight.state("a") == "held"


def test_preemption_evicts_for_spare_room_and_no_more(tight):
    for name in ("ci-1", "ci-2"):
        tight.clock.advance(1)
        tight.claim(name, 4, preemptible=True, priority=-1).ok()
    made = tight.claim("urgent", 4, preempt=True).ok()
    assert [each["name"] for each in made["status"]["victims"]] == ["ci-2"]
    assert tight.failover()["survives"]
    assert tight.claim("sneak", 1).code == AT_RISK
    tight.finish()
    assert (tight.state("urgent"), tight.state("ci-1")) == ("held", "held")
    assert tight.failover()["survives"]


def test_where_the_answer_is_no_nothing_may_make_it_worse(make_failover_lab):
    lab = make_failover_lab(256, 64, 64, tolerate_node_failures=1)
    lab.add(100, "pve1", 100)
    lab.add(101, "pve1", 60)
    lab.sync()
    assert lab.no_room() == {"pve1": 1}
    lab.claim("a", 30).ok()
    lab.claim("b", 30).ok()
    refused = lab.claim("c", 30)
    assert (refused.code, "up from 1" in refused.detail) == (AT_RISK, True)
    assert lab.no_room() == {"pve1": 1}


def test_a_move_keeps_the_yes_but_a_drain_may_use_the_spare_room(make_failover_lab):
    lab = make_failover_lab(64, 64, 16, tolerate_node_failures=1)
    lab.add(100, "pve1", 60)
    lab.add(101, "pve3", 8)
    lab.sync()
    refused = lab.api.post("/guests/lab/101/move", {"target": "pve2"})
    assert (refused.code, refused.error["node"]) == (AT_RISK, "pve1")
    [move] = lab.api.post("/nodes/pve3/drain", {}).ok()["moves"]
    assert move["target"] == "pve2"
    assert not lab.failover()["survives"]


def test_a_guest_that_is_moving_is_counted_once(make_failover_lab):
    lab = make_failover_lab(64, 64, tolerate_node_failures=1)
    lab.add(100, "pve1", 60)
    lab.sync()
    lab.api.post("/guests/lab/100/move", {}).ok()
    assert lab.failover()["survives"]
    assert lab.claim("a", 4).status == 201


def test_a_reservation_may_not_take_the_spare_room_and_can_be_drawn_on(make_failover_lab):
    lab = make_failover_lab(64, 64, tolerate_node_failures=1)
    lab.add(100, "pve1", 40)
    lab.sync()
    lab.api.put("/nodes/pve2/set-aside").ok()
    booking = {"start": "now", "duration": "1h"} | shape(12)
    for query in ("?dry_run=true", ""):
        assert lab.api.put(f"/reservations/r{query}", booking | {"count": 3}).code == AT_RISK
    lab.api.put("/reservations/r", booking | {"count": 2}).ok()
    lab.claim("a", 12, reservation="r").ok()
    lab.claim("b", 12, reservation="r").ok()
    assert lab.failover()["survives"]


def test_two_failures_are_tolerated_too(make_failover_lab):
    lab = make_failover_lab(64, 64, 64, 64, tolerate_node_failures=2)
    lab.sync()
    answers = [lab.claim(f"g{number}", 16) for number in range(9)]
    assert [each.status for each in answers] == [201] * 8 + [409]
    assert len(answers[-1].error["nodes"]) == 2
    assert lab.failover("?tolerate_node_failures=2")["survives"]


@pytest.mark.both_databases
def test_what_a_worker_remembers_is_what_a_new_one_would_load(make_failover_lab):
    chance = random.Random(3)
    lab = make_failover_lab(32, 48, 64, tolerate_node_failures=1, vanish_grace=0)
    cluster, nodes = lab.cluster, list(lab.cluster.nodes)
    lab.sync()

    def outside():
        vmid = chance.randrange(100, 105)
        if vmid not in cluster.guests:
            lab.add(vmid, chance.choice(nodes), chance.choice([4, 12]))
        else:
            chance.choice([cluster.stop_guest, cluster.start_guest, cluster.remove_guest])(vmid)
        lab.sync(1)

    def name():
        return f"c{chance.randrange(5)}"

    group = {"group": {"name": "g", "policy": "anti-affinity"}}
    steps = [
        outside,
        lambda: lab.claim(name(), chance.choice([2, 8, 14]), **chance.choice([{}, group])),
        lambda: lab.api.delete(f"/claims/{name()}"),
        lambda: lab.api.post(f"/claims/{name()}/move{chance.choice(['', '', '/confirm'])}", {}),
        lambda: lab.api.post("/claims", {"claims": [shape(1, name=name()), shape(99, name="x")]}),
    ]
    for number in range(1, 61):
        step, before = chance.choice(steps), lab.no_room()
        step()
        if step is not outside:
            assert all(count <= before.get(node, 0) for node, count in lab.no_room().items())
        if number % 15 == 0:
            remembered = lab.failover("?plan=true")
            lab.site.restart()
            assert lab.failover("?plan=true") == remembered


@pytest.mark.both_databases
def test_sixty_racing_claims_at_the_limit_leave_the_yes(serve):
    with Simulator(with_nodes(4)) as sim:
        api = serve({"cluster": [cluster_settings(sim, tolerate_node_failures=1)]}).api
        wait_until(lambda: api.get("/clusters/lab/failover").status == 200)
        answers = at_once(lambda number: api.put(f"/claims/c{number}", shape(8)), range(60))
        assert sum(each.status == 201 for each in answers) == 3 * 64 // 8
        assert {each.code for each in answers if each.status != 201} == {AT_RISK}
        assert api.get("/clusters/lab/failover").ok()["survives"]
