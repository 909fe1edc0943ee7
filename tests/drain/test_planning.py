import random
from collections import Counter
from itertools import product

import pytest

from placement.planning.packing import Item, Option, Packing
from tests.drain.conftest import DRAIN, by_vmid


def with_twelve(drain_lab):
    for vmid in range(100, 112):
        drain_lab.add(vmid, 8)
    drain_lab.sync()
    return drain_lab


@pytest.mark.both_databases
def test_twelve_guests_fit_onto_40_40_and_24_while_other_claims_keep_coming(make_drain_lab):
    drain_lab = with_twelve(make_drain_lab(40, 40, 24))
    plan = drain_lab.drain(migrate=True).ok()
    assert (len(plan["moves"]), plan["stuck"], plan["state"]) == (12, [], "draining")
    answers = []
    for number in range(12):
        answers.append(drain_lab.put(f"other{number}", 4).status)
        drain_lab.work(1)
        assert drain_lab.overfilled() == []
    assert answers == [201] * 2 + [409] * 10
    assert drain_lab.nodes() == by_vmid(plan["moves"], "target")
    assert drain_lab.progress()["state"] == "drained"
    assert drain_lab.allocated_gb() == {"pve2": 40, "pve3": 40, "pve4": 24}


def test_with_40_24_and_24_the_plan_names_the_one_left_over(make_drain_lab):
    drain_lab = with_twelve(make_drain_lab(40, 24, 24))
    before = drain_lab.usage()
    rehearsal = drain_lab.drain("?dry_run=true", migrate=True).ok()
    refusal = drain_lab.drain(all_or_nothing=True)
    assert (refusal.code, refusal.error["stuck"]) == ("placement.cannot_move", rehearsal["stuck"])
    untouched = drain_lab.progress()
    assert (untouched["state"], untouched["cordoned"]) == ("idle", False)
    assert (drain_lab.usage(), drain_lab.jobs()) == (before, [])

    plan = drain_lab.drain(migrate=True).ok()
    assert plan | {"dry_run": True} == rehearsal
    assert (len(plan["moves"]), drain_lab.writes()) == (11, [])
    [left] = plan["stuck"]
    assert (left["guest"], left["name"]) == ("lab/111", "g111")
    assert "0 MiB of memory free, of 8 GiB needed" in left["why"]
    assert (drain_lab.drain(migrate=True).ok(), len(drain_lab.jobs())) == (plan, 11)
    drain_lab.finish()
    assert (drain_lab.progress()["state"], drain_lab.progress()["stuck"]) == ("stuck", [left])
    drain_lab.cluster.add_node("pve5")
    drain_lab.sync()
    drain_lab.drain(migrate=True).ok()
    drain_lab.finish()
    assert (drain_lab.progress()["state"], len(drain_lab.progress()["moves"])) == ("drained", 12)


def test_a_plan_that_largest_first_would_strand_is_repaired(make_drain_lab):
    drain_lab = make_drain_lab(12, 12)
    for vmid, size in enumerate([6, 6, 4, 4, 4], 100):
        drain_lab.add(vmid, size)
    drain_lab.sync()
    assert drain_lab.drain().ok()["stuck"] == []
    assert drain_lab.allocated_gb() == {"pve1": 24, "pve2": 12, "pve3": 12}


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


def test_groups_and_ha_rules_hold_between_the_guests_that_move(make_drain_lab):
    drain_lab = make_drain_lab()
    drain_lab.sync()
    pair = [drain_lab.run_guest(n, 2, group={"name": "p", "policy": "affinity"}) for n in "ab"]
    for vmid in range(100, 108):
        drain_lab.add(vmid)
    drain_lab.cluster.add_ha_rule("apart", [100, 101, 102], affinity="negative")
    drain_lab.cluster.add_ha_rule("close", [103, 104], affinity="positive")
    drain_lab.cluster.add_ha_rule("tied", [105, 106], affinity="positive")
    drain_lab.cluster.configure_guest(106, lock="backup")
    drain_lab.cluster.add_node("pve2", memory_gb=200)
    drain_lab.cluster.add_node("pve3", memory_gb=8)
    drain_lab.cluster.add_ha_rule("only", [107], nodes="pve1,pve3", strict=1)
    drain_lab.sync()
    rivals = {"name": "r", "policy": "anti-affinity"}
    drain_lab.run_guest("stays", group=rivals, nodes=["pve2"])
    drain_lab.api.put("/nodes/pve3/cordon").ok()
    rival = drain_lab.run_guest("goes", group=rivals)
    drain_lab.api.delete("/nodes/pve3/cordon").ok()
    drain_lab.sync()
    assert drain_lab.nodes()[rival] == "pve1"
    plan = drain_lab.drain().ok()
    targets, stuck = by_vmid(plan["moves"], "target"), by_vmid(plan["stuck"], "why")
    assert stuck.keys() == {102, 105, 106}
    assert "against the HA rule apart" in stuck[102]
    assert stuck[105] == "It must stay with lab/106, which cannot move (the HA rule tied)."
    assert targets[100] != targets[101]
    assert (targets[103], targets[pair[0]]) == (targets[104], targets[pair[1]])
    assert targets[107] == targets[rival] == "pve3"


def test_every_kind_of_guest_gets_its_command_or_its_reason(make_drain_lab):
    drain_lab = make_drain_lab(64, allow_migrate=False)
    drain_lab.cluster.add_storage("ceph", shared=True)
    drain_lab.add(100)
    drain_lab.add(101, storage="ceph")
    drain_lab.add(102, running=False)
    drain_lab.add(103, type="lxc")
    drain_lab.add(104, type="lxc", running=False)
    drain_lab.add(105, storage="ceph")
    drain_lab.add(106, type="lxc", storage="ceph")
    drain_lab.add(107, config={"lock": "backup"})
    drain_lab.add(108, config={"hostpci0": "0000:01:00.0"})
    drain_lab.add(109, template=True)
    drain_lab.cluster.add_ha_resource(105)
    drain_lab.cluster.add_ha_resource(106)
    drain_lab.sync()
    unbuilt = drain_lab.put("unbuilt", nodes=["pve1"]).ok()["placement"]["vmid"]
    refusal = drain_lab.drain(migrate=True)
    assert (refusal.status, "allow_migrate" in refusal.detail) == (403, True)
    plan = drain_lab.drain().ok()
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
    drain_lab.work()
    assert (drain_lab.writes(), set(by_vmid(plan["moves"], "state").values())) == ([], {"held"})

    drain_lab.cluster.migrate_guest(100, "pve2")
    drain_lab.sync()
    states = by_vmid(drain_lab.api.delete(DRAIN).ok()["moves"], "state")
    assert Counter(states.values()) == {"confirmed": 1, "reverted": 6}
    assert (drain_lab.allocated_gb()["pve2"], drain_lab.progress()["state"]) == (1, "stopped")


def test_a_node_that_is_offline_or_not_seen_is_not_drained(drain_lab):
    drain_lab.add(100)
    drain_lab.sync()
    drain_lab.cluster.kill_node("pve1")
    drain_lab.sync()
    assert "pve1 is offline" in drain_lab.drain().ok()["stuck"][0]["why"]
    drain_lab.clock.advance(600)
    assert drain_lab.drain().code == "placement.cluster_stale"
