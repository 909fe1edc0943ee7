"""Moves of synced guests: where they may go, and how sync ends them."""

import math

import pytest

from placement.units import format_time
from tests.sync.conftest import SMALL, add_small, build


def move(lab, vmid, **request):
    return lab.api.post(f"/guests/lab/{vmid}/move", request)


def usage(lab):
    return [lab.used(node) for node in ("pve1", "pve2", "pve3")]


@pytest.mark.parametrize("strict", [1, 0])
def test_a_move_keeps_to_the_nodes_that_an_ha_rule_names(any_lab, strict):
    lab = any_lab
    add_small(lab, 100, "pve1")
    if lab.cluster.version == 8:
        lab.cluster.add_ha_group("db", "pve1,pve3", restricted=strict)
        lab.cluster.add_ha_resource(100, "db")
    else:
        lab.cluster.add_ha_rule("db", [100], nodes="pve1,pve3", strict=strict)
    lab.sync()
    assert move(lab, 100).ok()["target"] == "pve3"
    assert move(lab, 100, target="pve2").status == 409


def test_guests_that_must_stay_apart_never_share_a_node_or_a_target(make_lab):
    lab = make_lab(4)
    for number in (1, 2, 3):
        add_small(lab, 100 + number, f"pve{number}")
    lab.cluster.add_ha_rule("spread", [101, 102, 103], affinity="negative")
    lab.sync()
    assert "HA rule spread" in move(lab, 101, target="pve2").detail
    assert move(lab, 101).ok()["target"] == "pve4"
    assert move(lab, 102).status == 409


def test_guests_that_must_stay_together_move_only_to_each_other(lab):
    for vmid, node in ((100, "pve1"), (101, "pve3")):
        add_small(lab, vmid, node)
    lab.cluster.add_ha_rule("pair", [100, 101], affinity="positive")
    lab.sync()
    assert "HA rule pair" in move(lab, 100, target="pve2").detail
    assert move(lab, 100).ok()["target"] == "pve3"


def test_a_move_needs_the_guests_bridges_and_devices(lab):
    for node in ("pve1", "pve3"):
        lab.cluster.nodes[node].bridges.append("vmbr7")
    lab.cluster.add_pci_mapping("gpu", {"pve1": 1, "pve3": 1})
    add_small(lab, 100, "pve1", config={"net1": "virtio,bridge=vmbr7"})
    add_small(lab, 101, "pve1", running=False, config={"hostpci0": "mapping=gpu"})
    add_small(lab, 102, "pve1", config={"usb0": "host=1234:5678"})
    lab.sync()
    assert [move(lab, vmid).ok()["target"] for vmid in (100, 101)] == ["pve3", "pve3"]
    assert "usb0 is the host device" in move(lab, 102).detail


@pytest.fixture(params=["claimed", "unclaimed"])
def moving(lab, request):
    """The VMID of a guest on pve1 whose move to pve2 has begun."""
    lab.sync()
    vmid = build(lab, lab.api.claim("web", SMALL).ok())
    lab.sync()
    if request.param == "unclaimed":
        lab.api.delete("/claims/web").ok()
    move(lab, vmid, target="pve2").ok()
    return vmid


def test_sync_confirms_a_move_when_the_guest_arrives(lab, moving):
    lab.cluster.task_seconds = math.inf
    lab.sync()
    lab.cluster.migrate_guest(moving, "pve2")
    lab.sync()
    assert usage(lab) == [SMALL, SMALL, {}]
    lab.cluster.finish_tasks()
    lab.sync()
    assert usage(lab) == [{}, SMALL, {}]
    assert lab.api.post(f"/guests/lab/{moving}/move/revert").status == 409


def test_a_move_fails_when_the_guest_goes_elsewhere(lab, moving):
    lab.cluster.move_guest(moving, "pve3")
    lab.sync()
    assert usage(lab) == [{}, {}, SMALL]
    assert "pve3 instead" in lab.api.post(f"/guests/lab/{moving}/move/confirm").detail


def test_a_move_whose_guest_is_deleted_fails_and_leaves_nothing(lab, moving):
    lab.cluster.remove_guest(moving)
    lab.sync()
    lab.sync(after=300)
    assert usage(lab) == [{}, {}, {}]
    assert lab.api.get("/events?action=move_failed").ok()["events"]


DAY = 86400


def usage_after(lab, seconds):
    lab.sync(after=seconds)
    lab.site.run("moves")
    return usage(lab)


def test_a_move_that_nobody_carries_out_gives_up_its_target(lab, moving):
    assert move(lab, moving).ok()["hold_until"] == format_time(lab.clock() + DAY)
    assert usage_after(lab, DAY - 1) == [SMALL, SMALL, {}]
    assert usage_after(lab, 2) == [SMALL, {}, {}]
    assert "move_hold" in lab.api.post(f"/guests/lab/{moving}/move/confirm").detail


def test_the_clock_alone_ends_no_move(lab, moving):
    lab.sync()
    lab.clock.advance(2 * DAY)
    lab.cluster.move_guest(moving, "pve2")
    lab.site.run("moves")
    assert usage(lab) == [SMALL, SMALL, {}]


def test_a_move_outlasts_its_hold_while_the_guest_is_on_its_way(lab, moving):
    lab.cluster.task_seconds = math.inf
    lab.cluster.migrate_guest(moving, "pve2")
    usage_after(lab, 2 * DAY)
    assert move(lab, moving).ok()["state"] == "moving"
    assert lab.api.get("/events?action=move_failed").ok()["events"] == []
