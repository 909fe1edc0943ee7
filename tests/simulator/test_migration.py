import math
import random

import pytest

from .support import log, outcome, refusal, rows

LIVE = {"target": "pve3", "online": 1, "with-local-disks": 1}


def whereabouts(api, id):
    row = rows(api)[id]
    return row["node"], row.get("lock"), row["status"]


def test_a_live_migration_locks_flips_and_unlocks_and_only_the_log_names_the_target(cluster, api):
    cluster.task_seconds = math.inf
    upid = api.nodes("pve1").qemu(100).migrate.post(**LIVE, targetstorage="ceph")
    assert whereabouts(api, "qemu/100") == ("pve1", "migrate", "running")
    assert "starting migration of VM 100 to node 'pve3'" in log(api, upid)
    running = {(task["type"], task["node"]) for task in api.cluster.tasks.get()}
    assert running == {("qmigrate", "pve1"), ("qmstart", "pve3")}
    cluster.step_tasks()
    assert whereabouts(api, "qemu/100") == ("pve3", "migrate", "running")
    cluster.step_tasks()
    assert whereabouts(api, "qemu/100") == ("pve3", None, "running")
    assert cluster.guests[100].config["scsi0"] == "ceph:vm-100-disk-0,size=20G"


def test_a_container_stops_before_it_locks_and_never_moves_live(cluster, api):
    migrate = api.nodes("pve2").lxc(101).migrate.post
    assert refusal(migrate, target="pve3").status_code == 500
    assert "live migration" in log(api, migrate(target="pve3", online=1))
    cluster.task_seconds = math.inf
    assert ":vzmigrate:" in migrate(target="pve3", restart=1)
    assert whereabouts(api, "lxc/101") == ("pve2", None, "stopped")
    cluster.finish_tasks()
    assert whereabouts(api, "lxc/101") == ("pve3", None, "running")


def test_a_running_vm_needs_the_right_options(api):
    migrate = api.nodes("pve1").qemu(100).migrate.post
    assert refusal(migrate, target="pve1").status_code == 400
    assert "--online" in refusal(migrate, target="pve2").content
    assert "with-local-disks" in log(api, migrate(target="pve2", online=1))


def test_a_failed_migration_leaves_the_guest_unlocked_at_home(cluster, api):
    cluster.plan_task("qmigrate", error="no route")
    upid = api.nodes("pve1").qemu(100).migrate.post(**LIVE)
    assert outcome(api, upid) == "migration aborted"
    assert "08:00:00 ERROR: migration aborted (duration 00:00:00): no route" in log(api, upid)
    assert whereabouts(api, "qemu/100") == ("pve1", None, "running")


def test_for_an_ha_guest_the_task_ends_before_anything_moves(cluster, api, clock):
    cluster.add_ha_resource(100)
    upid = api.nodes("pve1").qemu(100).migrate.post(**LIVE, targetstorage="ceph")
    assert ":hamigrate:" in upid
    assert outcome(api, upid) == "OK"
    assert whereabouts(api, "qemu/100") == ("pve1", None, "running")
    clock.now += 10
    assert ":hastop:" in api.nodes("pve3").qemu(100).status.stop.post()
    assert cluster.guests[100].config["scsi0"].startswith("local-lvm:")
    assert cluster.guests[100].running
    cluster.finish_tasks()
    assert not cluster.guests[100].running


@pytest.mark.parametrize("seed", range(3))
def test_however_migrations_overlap_each_guest_is_listed_once_and_ends_unlocked(
    cluster, api, clock, seed
):
    dice = random.Random(seed)
    cluster.task_seconds = 30
    for _ in range(40):
        vmid = dice.choice([100, 101])
        if dice.random() < 0.3:
            cluster.plan_task(dice.choice(["qmigrate", "vzmigrate"]), error="aborted")
        others = [node for node in cluster.nodes if node != cluster.guests[vmid].node]
        cluster.migrate_guest(vmid, dice.choice(others))
        clock.now += dice.uniform(0, 20)
        listed = sorted(row["vmid"] for row in api.cluster.resources.get(type="vm"))
        assert listed == [100, 101, 900, 901]
    cluster.finish_tasks()
    assert whereabouts(api, "qemu/100")[1:] == whereabouts(api, "lxc/101")[1:] == (None, "running")
