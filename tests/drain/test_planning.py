import random
from collections import Counter
from itertools import product

import pytest

from placement.planning.packing import Item, Option, Packing
from tests.drain.conftest import DRAIN, by_vmid


def with_twelve(dock):
    for vmid in range(100, 112):
        dock.add(vmid, 8)
    dock.sync()
    return dock


@pytest.mark.both_databases
def test_twelve_guests_fit_onto_40_40_and_24_while_other_claims_keep_coming(make_dock):
    dock = with_twelve(make_dock(40, 40, 24))
    plan = dock.drain(migrate=True).ok()
    assert (len(plan["moves"]), plan["stuck"], plan["state"]) == (12, [], "draining")
    answers = []
    for number in range(12):
        answers.append(dock.put(f"other{number}", 4).status)
        dock.work(1)
        assert dock.overfilled() == []
    assert answers == [201] * 2 + [409] * 10
    assert dock.nodes() == by_vmid(plan["moves"], "target")
    assert dock.progress()["state"] == "drained"
    assert dock.charged_gb() == {"pve2": 40, "pve3": 40, "pve4": 24}


def test_with_40_24_and_24_the_plan_names_the_one_left_over(make_dock):
    dock = with_twelve(make_dock(40, 24, 24))
    before = dock.usage()
    rehearsal = dock.drain("?dry_run=true", migrate=True).ok()
    refusal = dock.drain(all_or_nothing=True)
    assert (refusal.code, refusal.error["stuck"]) == ("placement.cannot_move", rehearsal["stuck"])
    untouched = dock.progress()
    assert (untouched["state"], untouched["cordoned"]) == ("idle", False)
    assert (dock.usage(), dock.jobs()) == (before, [])

    plan = dock.drain(migrate=True).ok()
    assert plan | {"dry_run": True} == rehearsal
    assert (len(plan["moves"]), dock.writes()) == (11, [])
    [left] = plan["stuck"]
    assert (left["guest"], left["name"]) == ("lab/111", "g111")
    assert "0 of 8,192 free" in left["why"]
    assert (dock.drain(migrate=True).ok(), len(dock.jobs())) == (plan, 11)
    dock.finish()
    assert (dock.progress()["state"], dock.progress()["stuck"]) == ("stuck", [left])
    dock.cluster.add_node("pve5")
    dock.sync()
    dock.drain(migrate=True).ok()
    dock.finish()
    assert (dock.progress()["state"], len(dock.progress()["moves"])) == ("drained", 12)


def test_a_plan_that_largest_first_would_strand_is_repaired(make_dock):
    dock = make_dock(12, 12)
    for vmid, size in enumerate([6, 6, 4, 4, 4], 100):
        dock.add(vmid, size)
    dock.sync()
    assert dock.drain().ok()["stuck"] == []
    assert dock.charged_gb() == {"pve1": 24, "pve2": 12, "pve3": 12}


def test_repair_places_all_whenever_trying_everything_would():
    chance, possible = random.Random(7), 0
    for _ in range(80):
        sizes = sorted((chance.randint(2, 9) for _ in range(6)), reverse=True)
        room = {node: sum(sizes) // 3 + chance.randint(0, 2) for node in "abc"}
        apart = [frozenset("x" * (chance.random() < 0.3)) for _ in sizes]

        def is_valid(nodes, sizes=sizes, room=room, apart=apart):
            loads, rivals = Counter(), Counter()
            for node, size, keys in zip(nodes, sizes, apart, strict=True):
                loads[node] += size
                rivals[node] += len(keys)
            return all(loads[node] <= room[node] and rivals[node] < 2 for node in room)

        packing = Packing({(node, "GB"): free for node, free in room.items()})
        items = [
            Item([Option(node, {(node, "GB"): size}) for node in room], keys)
            for size, keys in zip(sizes, apart, strict=True)
        ]
        for item in items:
            packing.squeeze_in(item, 20_000)
        assert is_valid([item in packing.chosen and packing.chosen[item].node for item in items])
        fits = any(map(is_valid, product(room, repeat=6)))
        assert (len(packing.chosen) == 6) == fits
        possible += fits
    assert 15 < possible < 65


def test_groups_and_ha_rules_hold_between_the_guests_that_move(make_dock):
    dock = make_dock()
    dock.sync()
    pair = [dock.run_guest(n, 2, group={"name": "p", "policy": "affinity"}) for n in "ab"]
    for vmid in range(100, 108):
        dock.add(vmid)
    dock.cluster.add_ha_rule("apart", [100, 101, 102], affinity="negative")
    dock.cluster.add_ha_rule("close", [103, 104], affinity="positive")
    dock.cluster.add_ha_rule("tied", [105, 106], affinity="positive")
    dock.cluster.configure_guest(106, lock="backup")
    dock.cluster.add_node("pve2", memory_gb=200)
    dock.cluster.add_node("pve3", memory_gb=8)
    dock.cluster.add_ha_rule("only", [107], nodes="pve1,pve3", strict=1)
    dock.sync()
    rivals = {"name": "r", "policy": "anti-affinity"}
    dock.run_guest("stays", group=rivals, nodes=["pve2"])
    dock.api.put("/nodes/pve3/cordon").ok()
    rival = dock.run_guest("goes", group=rivals)
    dock.api.delete("/nodes/pve3/cordon").ok()
    dock.sync()
    assert dock.nodes()[rival] == "pve1"
    plan = dock.drain().ok()
    targets, stuck = by_vmid(plan["moves"], "target"), by_vmid(plan["stuck"], "why")
    assert stuck.keys() == {102, 105, 106}
    assert "against the HA rule apart" in stuck[102]
    assert stuck[105] == "It must stay with lab/106, which cannot move (the HA rule tied)."
    assert targets[100] != targets[101]
    assert (targets[103], targets[pair[0]]) == (targets[104], targets[pair[1]])
    assert targets[107] == targets[rival] == "pve3"


def test_every_kind_of_guest_gets_its_command_or_its_reason(make_dock):
    dock = make_dock(64, allow_migrate=False)
    dock.cluster.add_storage("ceph", shared=True)
    dock.add(100)
    dock.add(101, storage="ceph")
    dock.add(102, running=False)
    dock.add(103, type="lxc")
    dock.add(104, type="lxc", running=False)
    dock.add(105, storage="ceph")
    dock.add(106, type="lxc", storage="ceph")
    dock.add(107, config={"lock": "backup"})
    dock.add(108, config={"hostpci0": "0000:01:00.0"})
    dock.add(109, template=True)
    dock.cluster.add_ha_resource(105)
    dock.cluster.add_ha_resource(106)
    dock.sync()
    unbuilt = dock.put("unbuilt", nodes=["pve1"]).ok()["placement"]["vmid"]
    refusal = dock.drain(migrate=True)
    assert (refusal.status, "allow_migrate" in refusal.detail) == (403, True)
    plan = dock.drain().ok()
    assert by_vmid(plan["moves"], "command") == {
        100: "qm migrate 100 pve2 --online --with-local-disks",
        101: "qm migrate 101 pve2 --online",
        102: "qm migrate 102 pve2",
        103: "pct migrate 103 pve2 --restart",
        104: "pct migrate 104 pve2",
        105: "ha-manager migrate vm:105 pve2",
        106: "ha-manager relocate ct:106 pve2",
    }
    assert "cannot migrate live" in by_vmid(plan["moves"], "message")[103]
    stuck = by_vmid(plan["stuck"], "why")
    causes = {107: "locked (backup)", 108: "hostpci0", unbuilt: "no guest yet"}
    assert {vmid: cause for vmid, cause in causes.items() if cause in stuck[vmid]} == causes
    assert (len(stuck), list(by_vmid(plan["skipped"], "why"))) == (3, [109])
    dock.work()
    assert (dock.writes(), set(by_vmid(plan["moves"], "state").values())) == ([], {"held"})

    dock.cluster.migrate_guest(100, "pve2")
    dock.sync()
    states = by_vmid(dock.api.delete(DRAIN).ok()["moves"], "state")
    assert Counter(states.values()) == {"confirmed": 1, "reverted": 6}
    assert (dock.charged_gb()["pve2"], dock.progress()["state"]) == (1, "stopped")


def test_a_node_that_is_offline_or_not_seen_is_not_drained(dock):
    dock.add(100)
    dock.sync()
    dock.cluster.kill_node("pve1")
    dock.sync()
    assert "pve1 is offline" in dock.drain().ok()["stuck"][0]["why"]
    dock.clock.advance(600)
    assert dock.drain().code == "placement.cluster_stale"
