import math
from collections import Counter
from itertools import count

import pytest

from tests.drain.conftest import DRAIN, by_vmid
from tests.operations.test_faults import crash_at


def begun(drain_lab, guests=1, ha=False, **more):
    for vmid in range(100, 100 + guests):
        drain_lab.add(vmid, **more)
        if ha:
            drain_lab.cluster.add_ha_resource(vmid)
    drain_lab.sync()
    return drain_lab.drain(migrate=True).ok()


def states(drain_lab):
    return Counter(move["state"] for move in drain_lab.progress()["moves"])


def test_migrations_are_bounded_and_a_stop_reverts_only_those_not_started(make_drain_lab):
    drain_lab = make_drain_lab(64, parallel_migrations=3)
    drain_lab.cluster.task_seconds = math.inf
    begun(drain_lab, 8)
    drain_lab.work()
    assert states(drain_lab) == {"migrating": 3, "queued": 5}
    drain_lab.cluster.finish_tasks()
    drain_lab.work()
    assert states(drain_lab) == {"confirmed": 3, "migrating": 3, "queued": 2}
    drain_lab.api.delete(DRAIN).ok()
    assert states(drain_lab) == {"confirmed": 3, "migrating": 3, "reverted": 2}
    drain_lab.finish()
    assert drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve1": 2, "pve2": 6}
    assert (drain_lab.progress()["state"], len(drain_lab.migrate_calls())) == ("stopped", 6)
    assert drain_lab.actions("lab/pve1") == ["cordoned", "drain_planned", "drain_stopped"]
    assert drain_lab.actions("lab/100") == ["move_begun", "migration_queued", "move_confirmed"]
    assert drain_lab.actions("lab/107") == ["move_begun", "migration_queued", "move_reverted"]


def test_a_claims_guest_a_container_and_a_stopped_vm_arrive_as_they_were(make_drain_lab):
    drain_lab = make_drain_lab()
    drain_lab.sync()
    vmid = drain_lab.run_guest("web")
    drain_lab.cluster.add_node("pve2")
    drain_lab.add(101, running=False)
    begun(drain_lab, type="lxc")
    drain_lab.finish()
    running = {key: guest.running for key, guest in drain_lab.cluster.guests.items()}
    assert running == {vmid: True, 100: True, 101: False}
    assert (drain_lab.lab.claimed("web")["placement"]["node"], drain_lab.state("web")) == (
        "pve2",
        "bound",
    )
    assert (drain_lab.lab.used("pve1"), drain_lab.allocated_gb()) == ({}, {"pve2": 3})


def test_an_ha_guest_is_watched_until_it_has_arrived(drain_lab):
    begun(drain_lab, ha=True)
    drain_lab.work()
    [move] = drain_lab.progress()["moves"]
    assert (move["state"], move["message"]) == ("migrating", "The HA manager has been asked.")
    assert drain_lab.allocated_gb() == {"pve1": 1, "pve2": 1}
    drain_lab.clock.advance(11)
    drain_lab.work()
    assert (states(drain_lab), len(drain_lab.migrate_calls())) == ({"confirmed": 1}, 1)


@pytest.mark.parametrize("ha", [False, True])
def test_a_failed_migration_frees_its_target_and_shows_proxmoxs_message(drain_lab, ha):
    drain_lab.cluster.plan_task("qmigrate", error="no route to host")
    begun(drain_lab, ha=ha)
    drain_lab.finish()
    progress = drain_lab.progress()
    assert (progress["state"], states(drain_lab)) == ("stuck", {"failed": 1})
    assert "no route to host" in progress["stuck"][0]["why"]
    assert drain_lab.allocated_gb() == {"pve1": 1}
    drain_lab.clock.advance(1)
    drain_lab.drain(migrate=True).ok()
    drain_lab.finish()
    assert drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve2": 1}


@pytest.mark.parametrize("arrived", [False, True])
def test_after_a_596_the_guest_migrates_once(drain_lab, arrived):
    drain_lab.cluster.task_seconds = math.inf
    drain_lab.sim.fail("POST", "*/migrate", 596, after=arrived)
    begun(drain_lab)
    drain_lab.work()
    assert (len(drain_lab.migrate_calls()), drain_lab.allocated_gb()) == (1, {"pve1": 1, "pve2": 1})
    drain_lab.finish()
    assert len(drain_lab.migrate_calls()) == (1 if arrived else 2)
    assert drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve2": 1}


def test_what_changes_after_the_plan_is_minded_before_each_migration(make_drain_lab):
    drain_lab = make_drain_lab(64, 64, parallel_migrations=4)
    plan = begun(drain_lab, 4)
    assert list(by_vmid(plan["moves"], "target").values()) == ["pve2", "pve3"] * 2
    drain_lab.api.put("/nodes/pve3/cordon").ok()
    drain_lab.api.post("/guests/lab/100/move/revert").ok()
    drain_lab.cluster.configure_guest(102, lock="backup")
    drain_lab.work()
    assert "locked (backup)" in by_vmid(drain_lab.progress()["moves"], "message")[102]
    drain_lab.lab.configure(allow_migrate=False)
    drain_lab.work()
    stuck = by_vmid(drain_lab.progress()["stuck"], "why")
    assert ("pve3 is cordoned" in stuck[101], "allow_migrate" in stuck[102]) == (True, True)
    assert (drain_lab.writes(), drain_lab.allocated_gb(), drain_lab.jobs("running")) == (
        [],
        {"pve1": 4},
        [],
    )


@pytest.mark.parametrize(
    ("kind", "ha", "failing", "after"),
    [
        ("qemu", False, False, True),
        ("lxc", False, False, False),
        ("qemu", True, False, True),
        ("qemu", False, True, True),
    ],
)
def test_killing_the_leader_at_each_step_of_a_migration(drain_lab, kind, ha, failing, after):
    """It dies at its nth call to Proxmox, of whatever sort."""
    drain_lab.cluster.plan_task("qmigrate" if failing else "none", error="broken", times=None)
    drain_lab.add(100, type=kind)
    if ha:
        drain_lab.cluster.add_ha_resource(100)
        drain_lab.sim.hook(
            "GET", "*/tasks", lambda _: drain_lab.cluster.finish_tasks(), True, times=None
        )
    for nth in count(1):
        drain_lab.cluster.move_guest(100, "pve1")
        drain_lab.sync(after=1)
        drain_lab.drain(migrate=True).ok()
        crashed = crash_at(drain_lab, nth, after=after, reads=True)
        assert drain_lab.allocated_gb()[drain_lab.nodes()[100]] == 1
        drain_lab.finish()
        assert (
            drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve1" if failing else "pve2": 1}
        )
        assert states(drain_lab) == {"failed" if failing else "confirmed": 1}
        assert drain_lab.cluster.guests[100].running
        if not crashed:
            break
    assert nth > 6


def test_a_move_that_waits_for_its_job_outlasts_its_hold(make_drain_lab):
    drain_lab = make_drain_lab(64, move_hold="1m")
    drain_lab.add(100)
    drain_lab.sync()
    drain_lab.drain(migrate=True).ok()
    drain_lab.sync(after=61)
    drain_lab.site.run("moves")
    drain_lab.finish()
    assert drain_lab.nodes() == {100: "pve2"}


def test_a_claims_owner_cannot_free_the_room_that_a_migration_needs(make_drain_lab):
    drain_lab = make_drain_lab()
    drain_lab.sync()
    drain_lab.run_guest("web")
    drain_lab.cluster.add_node("pve2")
    drain_lab.cluster.task_seconds = math.inf
    begun(drain_lab, 0)
    owner = drain_lab.site.as_role("claimer", "admin")

    assert owner.post("/claims/web/move/confirm").code == "placement.cannot_move"
    drain_lab.work()
    for ending in ("confirm", "revert"):
        assert "The service is migrating it" in owner.post(f"/claims/web/move/{ending}").detail
    assert drain_lab.allocated_gb() == {"pve1": 1, "pve2": 1}
    drain_lab.finish()
    assert drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve2": 1}
    assert owner.post("/claims/web/move/confirm").status == 200


def test_a_claim_deleted_in_mid_migration_leaves_its_guest_the_room_on_both_nodes(make_drain_lab):
    drain_lab = make_drain_lab()
    drain_lab.sync()
    drain_lab.run_guest("web")
    drain_lab.cluster.add_node("pve2")
    drain_lab.cluster.task_seconds = math.inf
    begun(drain_lab, 0)
    drain_lab.work()

    assert drain_lab.api.delete("/claims/web").status == 204
    assert drain_lab.allocated_gb() == {"pve1": 1, "pve2": 1}
    drain_lab.finish()
    drain_lab.sync()
    assert drain_lab.allocated_gb() == drain_lab.really_gb() == {"pve2": 1}
