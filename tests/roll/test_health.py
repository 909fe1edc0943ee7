"""What a roll makes sure of before a node goes down, and before it goes on to the next."""

import pytest

from tests.roll.conftest import PATCH_NIGHT, routes


def waits_for(lab):
    for _ in range(8):
        lab.turn()
    found = lab.progress()
    assert found["state"] == "running"
    return found["message"]


def test_it_takes_down_no_node_that_quorum_needs(make_roll_lab):
    lab = make_roll_lab(64, 64)
    lab.add(100, "pve1", 8)
    lab.sync()
    lab.roll(**PATCH_NIGHT, trust_quorum=True).ok()
    assert "would have 1 vote, and quorum needs 2" in lab.run()["message"]
    lab.cluster.qdevice = {"State": "Connect failed"}
    lab.go_on().ok()
    assert "QDevice is not connected" in waits_for(lab)
    assert (lab.cordoned(), lab.writes()) == ([], [])
    lab.cluster.qdevice = {"State": "Connected"}
    assert (lab.run()["state"], lab.rebooted()) == ("done", ["pve1", "pve2"])


def test_a_node_that_dies_meanwhile_keeps_the_emptied_one_up(three):
    three.roll(**PATCH_NIGHT, pauses=["before"]).ok()
    three.run()
    three.cluster.kill_node("pve3")
    three.go_on().ok()
    assert ("quorum needs 2" in three.run()["message"], three.rebooted()) == (True, [])


def test_unknown_votes_need_an_admins_word(three):
    three.sim.fail("GET", "/cluster/config/qdevice", 403, times=None)
    three.roll(**PATCH_NIGHT).ok()
    found = three.run()
    assert (found["state"], "votes are not known" in found["message"]) == ("needs_consent", True)
    assert three.writes() == []
    three.go_on().ok()
    assert three.run()["state"] == "done"


def test_a_node_that_stands_alone_needs_an_admins_word(make_roll_lab):
    lab = make_roll_lab(64, standalone=True)
    lab.add(100, "pve1", 8)
    lab.sync()
    lab.roll(reboot=True, stuck="shutdown").ok()
    assert "pve1 stands alone" in lab.run()["message"]
    lab.go_on().ok()
    assert (lab.run()["state"], lab.layout()) == ("done", {100: ("pve1", True)})
    assert lab.rebooted() == ["pve1"]


def test_the_next_node_waits_for_ceph_but_not_for_noout(three):
    three.cluster.ceph_checks["OSDMAP_FLAGS"] = "noout flag(s) set"
    three.roll(**PATCH_NIGHT, pauses=["after"]).ok()
    three.run()
    assert three.where() == ("waiting", "pve1", "after")
    three.cluster.ceph_checks["PG_DEGRADED"] = "Degraded data redundancy"
    three.go_on().ok()
    assert waits_for(three) == "Ceph is HEALTH_WARN: Degraded data redundancy."
    del three.cluster.ceph_checks["PG_DEGRADED"]
    three.run()
    assert three.where() == ("waiting", "pve2", "after")


def test_work_that_reboots_the_node_is_waited_for(three):
    three.roll(migrate=True, expect_reboot=True, nodes=["pve1"]).ok()
    three.run()
    three.go_on().ok()
    assert waits_for(three) == "pve1 has not restarted yet."
    three.cluster.reboot_node("pve1")
    assert three.run()["state"] == "done"


def test_the_next_node_waits_for_sync(three):
    three.roll(migrate=True).ok()
    three.run()
    hook = three.sim.fail("GET", "/cluster/resources", times=None)
    three.go_on().ok()
    assert "Sync is not healthy" in waits_for(three)
    hook.remove()
    assert three.run()["node"] == "pve2"


@pytest.fixture
def favoured(three):
    """HA wants 100 and 101 on pve1."""
    three.cluster.remove_guest(100)
    three.add(100, "pve1", 16)
    for vmid in (100, 101):
        three.cluster.add_ha_resource(vmid)
    three.cluster.add_ha_rule("home", [100], nodes="pve1:2,pve3:1")
    three.sync(after=1)
    return three


def test_failback_stops_a_roll_unless_ha_is_to_move_the_guest(favoured):
    lab, before = favoured, favoured.layout()
    assert "node-maintenance enable pve1" in lab.roll(**PATCH_NIGHT).detail
    asked = PATCH_NIGHT | {"ha_maintenance": True, "nodes": ["pve1"], "pauses": "before,after"}
    assert (100, "pve1", "pve3") in routes(lab.plan(**asked)["steps"][0]["moves"])
    lab.roll(**asked).ok()
    lab.run()
    assert (lab.where()[2], lab.layout()[100][0]) == ("before", "pve1")
    assert lab.layout()[101][0] != "pve1"
    assert lab.claim("late", 33, nodes=["pve3"]).status == 409
    lab.go_on().ok()
    assert ("waits for HA" in waits_for(lab), lab.rebooted()) == (True, [])
    lab.cluster.nodes["pve1"].maintenance = True
    lab.run()
    assert (lab.where()[2], lab.layout()[100][0], lab.rebooted()) == ("after", "pve3", ["pve1"])
    lab.go_on().ok()
    assert "still in HA maintenance" in waits_for(lab)
    lab.cluster.nodes["pve1"].maintenance = False
    assert (lab.run()["state"], lab.layout(), lab.cordoned()) == ("done", before, [])


def test_it_does_not_start_if_ha_would_overfill_a_node(favoured):
    favoured.claim("big", 40, nodes=["pve3"]).ok()
    refusal = favoured.roll(**PATCH_NIGHT, ha_maintenance=True, nodes=["pve1"])
    assert "HA would send it to pve3" in refusal.detail
