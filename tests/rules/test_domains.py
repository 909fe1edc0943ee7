"""Policies across racks, and losing a whole rack."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.failover.conftest import reasons
from tests.rules.conftest import ETCD, RACKS


def group(policy):
    return {"name": "g", "policy": policy, "across": "rack"}


def rack(node):
    return RACKS[node].lower()


@pytest.mark.both_databases
@pytest.mark.parametrize("by_rule", [False, True])
def test_racing_members_each_get_a_rack_of_their_own(racks, by_rule):
    racks.rule(**{"etcd": ETCD | {"across": "RACK"}} if by_rule else {})
    more = {} if by_rule else {"group": group("anti-affinity")}
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda n: racks.claim(f"etcd-{n}", 1, **more), range(12)))
    placed = [rack(each.ok()["placement"]["node"]) for each in answers if each.status == 201]
    assert sorted(placed) == ["a", "b", "c"]
    refused = next(each.detail for each in answers if each.status != 201)
    assert "1 without the label rack" in refused
    assert "5 in a rack that already holds a member" in refused


def test_members_share_a_rack_and_move_within_it(racks):
    nodes = [racks.node_of(f"m{n}", 50, group=group("affinity")) for n in range(3)]
    assert sorted(nodes) == ["pve1", "pve2", "pve2"]
    assert "outside the rack of" in racks.claim("m3", 50, group=group("affinity")).detail
    plain = racks.claim("m3", 1, group={"name": "g", "policy": "affinity"})
    assert "has the policy affinity across rack, not affinity" in plain.detail
    racks.api.delete("/claims/m0").ok()
    name = "m1" if nodes[1] == "pve1" else "m2"
    assert racks.api.post(f"/claims/{name}/move", {}).ok()["status"]["move"]["target"] == "pve2"
    assert racks.claim("m4", 1, group=group("affinity")).status == 201


def test_a_soft_policy_spreads_over_racks_and_refuses_no_node(racks):
    nodes = [racks.node_of(f"m{n}", group=group("soft-anti-affinity")) for n in range(5)]
    assert sorted(RACKS.get(node, "").lower() for node in nodes[:4]) == ["", "a", "b", "c"]


def test_the_loss_of_a_rack_is_judged_with_its_nodes_gone_together(racks):
    racks.api.put("/nodes/pve6/cordon").ok()
    racks.add(100, "pve3", 90)
    racks.add(101, "pve4", 90)
    racks.sync()
    assert racks.failover()["survives"]
    found = racks.failover("?across=Rack&plan=true")
    assert [(d["name"], d["nodes"], d["survives"]) for d in found["domains"]] == [
        ("a", ["pve1", "pve2"], True),
        ("b", ["pve3", "pve4"], False),
        ("c", ["pve5"], True),
    ]
    assert (found["survives"], list(reasons(found["domains"][1]["no_room"]))) == (False, [101])
    assert "Did you mean rack?" in racks.api.get("/clusters/lab/failover?across=rak").detail
    assert racks.api.get("/nodes").ok()["nodes"][0]["labels"] == {"rack": "a"}


@pytest.mark.parametrize(("policy", "count"), [("anti-affinity", 2), ("affinity", 1)])
def test_members_that_are_lost_together_restart_as_their_rule_says(racks, policy, count):
    racks.add(100, "pve1", 30, name="etcd-1")
    racks.add(101, "pve2", 30, name="etcd-2")
    racks.rule(etcd=ETCD | {"policy": policy, "across": "rack"})
    plan = racks.failover("?across=rack&plan=true")["domains"][0]["plan"]
    assert (len(plan), len({rack(each["target"]) for each in plan})) == (2, count)
