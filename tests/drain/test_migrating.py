import math
from collections import Counter
from itertools import count

import pytest

from tests.drain.conftest import DRAIN, by_vmid
from tests.lifecycle.test_faults import crash_at


def begun(dock, guests=1, ha=False, **more):
    for vmid in range(100, 100 + guests):
        dock.add(vmid, **more)
        if ha:
            dock.cluster.add_ha_resource(vmid)
    dock.sync()
    return dock.drain(migrate=True).ok()


def states(dock):
    return Counter(move["state"] for move in dock.progress()["moves"])


def test_migrations_are_bounded_and_a_stop_reverts_only_those_not_started(make_dock):
    dock = make_dock(64, parallel_migrations=3)
    dock.cluster.task_seconds = math.inf
    begun(dock, 8)
    dock.work()
    assert states(dock) == {"migrating": 3, "queued": 5}
    dock.cluster.finish_tasks()
    dock.work()
    assert states(dock) == {"confirmed": 3, "migrating": 3, "queued": 2}
    dock.api.delete(DRAIN).ok()
    assert states(dock) == {"confirmed": 3, "migrating": 3, "reverted": 2}
    dock.finish()
    assert dock.charged_gb() == dock.really_gb() == {"pve1": 2, "pve2": 6}
    assert (dock.progress()["state"], len(dock.migrate_calls())) == ("stopped", 6)
    assert dock.actions("lab/pve1") == ["cordoned", "drain_planned", "drain_stopped"]
    assert dock.actions("lab/100") == ["move_begun", "migration_queued", "move_confirmed"]
    assert dock.actions("lab/107") == ["move_begun", "migration_queued", "move_reverted"]


def test_a_claims_guest_a_container_and_a_stopped_vm_arrive_as_they_were(make_dock):
    dock = make_dock()
    dock.sync()
    vmid = dock.run_guest("web")
    dock.cluster.add_node("pve2")
    dock.add(101, running=False)
    begun(dock, type="lxc")
    dock.finish()
    running = {key: guest.running for key, guest in dock.cluster.guests.items()}
    assert running == {vmid: True, 100: True, 101: False}
    assert (dock.lab.claimed("web")["placement"]["node"], dock.state("web")) == ("pve2", "bound")
    assert (dock.lab.used("pve1"), dock.charged_gb()) == ({}, {"pve2": 3})


def test_an_ha_guest_is_watched_until_it_has_arrived(dock):
    begun(dock, ha=True)
    dock.work()
    [move] = dock.progress()["moves"]
    assert (move["state"], move["message"]) == ("migrating", "The HA manager has been asked.")
    assert dock.charged_gb() == {"pve1": 1, "pve2": 1}
    dock.clock.advance(11)
    dock.work()
    assert (states(dock), len(dock.migrate_calls())) == ({"confirmed": 1}, 1)


@pytest.mark.parametrize("ha", [False, True])
def test_a_failed_migration_frees_its_target_and_shows_proxmoxs_message(dock, ha):
    dock.cluster.plan_task("qmigrate", error="no route to host")
    begun(dock, ha=ha)
    dock.finish()
    progress = dock.progress()
    assert (progress["state"], states(dock)) == ("stuck", {"failed": 1})
    assert "no route to host" in progress["stuck"][0]["why"]
    assert dock.charged_gb() == {"pve1": 1}
    dock.clock.advance(1)
    dock.drain(migrate=True).ok()
    dock.finish()
    assert dock.charged_gb() == dock.really_gb() == {"pve2": 1}


@pytest.mark.parametrize("arrived", [False, True])
def test_after_a_596_the_guest_migrates_once(dock, arrived):
    dock.cluster.task_seconds = math.inf
    dock.sim.fail("POST", "*/migrate", 596, after=arrived)
    begun(dock)
    dock.work()
    assert (len(dock.migrate_calls()), dock.charged_gb()) == (1, {"pve1": 1, "pve2": 1})
    dock.finish()
    assert len(dock.migrate_calls()) == (1 if arrived else 2)
    assert dock.charged_gb() == dock.really_gb() == {"pve2": 1}


def test_what_changes_after_the_plan_is_minded_before_each_migration(make_dock):
    dock = make_dock(64, 64, parallel_migrations=4)
    plan = begun(dock, 4)
    assert list(by_vmid(plan["moves"], "target").values()) == ["pve2", "pve3"] * 2
    dock.api.put("/nodes/pve3/cordon").ok()
    dock.api.post("/guests/lab/100/move/revert").ok()
    dock.cluster.configure_guest(102, lock="backup")
    dock.work()
    assert "locked (backup)" in by_vmid(dock.progress()["moves"], "message")[102]
    dock.lab.configure(allow_migrate=False)
    dock.work()
    stuck = by_vmid(dock.progress()["stuck"], "why")
    assert ("pve3 is cordoned" in stuck[101], "allow_migrate" in stuck[102]) == (True, True)
    assert (dock.writes(), dock.charged_gb(), dock.jobs("running")) == ([], {"pve1": 4}, [])


@pytest.mark.parametrize(
    ("kind", "ha", "failing", "after"),
    [
        ("qemu", False, False, True),
        ("lxc", False, False, False),
        ("qemu", True, False, True),
        ("qemu", False, True, True),
    ],
)
def test_killing_the_leader_at_each_step_of_a_migration(dock, kind, ha, failing, after):
    """It dies at its nth call to Proxmox, of whatever sort."""
    dock.cluster.plan_task("qmigrate" if failing else "none", error="broken", times=None)
    dock.add(100, type=kind)
    if ha:
        dock.cluster.add_ha_resource(100)
        dock.sim.hook("GET", "*/tasks", lambda _: dock.cluster.finish_tasks(), True, times=None)
    for nth in count(1):
        dock.cluster.move_guest(100, "pve1")
        dock.sync(after=1)
        dock.drain(migrate=True).ok()
        crashed = crash_at(dock, nth, after=after, reads=True)
        assert dock.charged_gb()[dock.nodes()[100]] == 1
        dock.finish()
        assert dock.charged_gb() == dock.really_gb() == {"pve1" if failing else "pve2": 1}
        assert states(dock) == {"failed" if failing else "confirmed": 1}
        assert dock.cluster.guests[100].running
        if not crashed:
            break
    assert nth > 6


def test_a_move_that_waits_for_its_job_outlasts_its_hold(make_dock):
    dock = make_dock(64, move_hold="1m")
    dock.add(100)
    dock.sync()
    dock.drain(migrate=True).ok()
    dock.sync(after=61)
    dock.site.run("moves")
    dock.finish()
    assert dock.nodes() == {100: "pve2"}


def test_a_claims_owner_cannot_free_the_room_that_a_migration_needs(make_dock):
    dock = make_dock()
    dock.sync()
    dock.run_guest("web")
    dock.cluster.add_node("pve2")
    dock.cluster.task_seconds = math.inf
    begun(dock, 0)
    owner = dock.site.as_role("claimer", "admin")

    assert owner.post("/claims/web/move/confirm").code == "placement.cannot_move"
    dock.work()
    for ending in ("confirm", "revert"):
        assert "The service is migrating it" in owner.post(f"/claims/web/move/{ending}").detail
    assert dock.charged_gb() == {"pve1": 1, "pve2": 1}
    dock.finish()
    assert dock.charged_gb() == dock.really_gb() == {"pve2": 1}
    assert owner.post("/claims/web/move/confirm").status == 200


def test_a_claim_deleted_in_mid_migration_leaves_its_guest_the_room_on_both_nodes(make_dock):
    dock = make_dock()
    dock.sync()
    dock.run_guest("web")
    dock.cluster.add_node("pve2")
    dock.cluster.task_seconds = math.inf
    begun(dock, 0)
    dock.work()

    assert dock.api.delete("/claims/web").status == 204
    assert dock.charged_gb() == {"pve1": 1, "pve2": 1}
    dock.finish()
    dock.sync()
    assert dock.charged_gb() == dock.really_gb() == {"pve2": 1}
