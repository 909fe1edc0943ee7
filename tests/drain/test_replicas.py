"""A replica takes room on its node, and a move to it needs no more."""

import pytest

from placement.upkeep import audit
from tests.drain.conftest import by_vmid

BIG = {"VCPU": 1, "DISK_GB": 500}


@pytest.fixture
def make_replicated(make_dock):
    """A guest of 700 GiB on pve1, replicated to pve2. Each pool has 1,000. pve3 is idle."""

    def make(sparse=1, copied=True, **guest):
        dock = make_dock(64, 256)
        dock.cluster.add_storage("tank", type="zfspool", options={"sparse": sparse})
        dock.add(100, 8, disk_gb=700, storage="tank", **guest)
        dock.cluster.add_replication(100, "pve2", copied)
        dock.sync()
        return dock

    return make


def charged(dock):
    return [dock.usage()[f"lab/pve{n}/tank"].get("DISK_GB", 0) for n in (1, 2, 3)]


def claim_on_pve2(dock, size=500):
    return dock.api.claim(f"new-{size}", BIG | {"DISK_GB": size}, storage="tank", nodes=["pve2"])


@pytest.mark.parametrize("sparse", [0, 1])
@pytest.mark.parametrize("guest", [{}, {"running": False}, {"type": "lxc"}])
def test_its_room_is_not_given_away_and_a_drain_goes_there(make_replicated, sparse, guest):
    dock = make_replicated(sparse, **guest)
    assert claim_on_pve2(dock).code == "placement.not_enough_resources"
    assert claim_on_pve2(dock, 300).status == 201
    assert by_vmid(dock.drain(migrate=True).ok()["moves"], "target") == {100: "pve2"}
    dock.sync()
    assert (charged(dock), dock.overfilled()) == ([700, 1000, 0], [])

    dock.finish()
    for _ in range(2):
        assert (charged(dock), dock.progress()["state"]) == ([700, 1000, 0], "drained")
        assert (dock.progress()["stuck"], audit.faults(dock.site.books)) == ([], [])
        dock.sync()
    assert list(dock.cluster.guests[100].replication) == ["pve1"]


def test_a_move_that_is_called_off_leaves_the_replica_its_room(make_replicated):
    dock = make_replicated()
    assert dock.api.post("/guests/lab/100/move").ok()["target"] == "pve2"
    dock.api.post("/guests/lab/100/move/revert").ok()
    assert charged(dock) == [700, 700, 0]


def test_a_running_vm_goes_only_to_a_replica(make_replicated):
    dock = make_replicated()
    dock.api.put("/nodes/pve2/cordon").ok()
    assert "without a replica" in by_vmid(dock.drain().ok()["stuck"], "why")[100]
    dock.cluster.stop_guest(100)
    dock.sync()
    assert by_vmid(dock.drain().ok()["moves"], "target") == {100: "pve3"}


def test_a_migration_by_hand_is_not_charged_beside_its_replica(make_replicated):
    dock = make_replicated()
    dock.cluster.task_seconds = 60
    dock.cluster.migrate_guest(100, "pve2")
    for after in (1, 100):
        dock.sync(after)
        assert charged(dock) == [700, 700, 0]


def test_a_copy_that_is_yet_to_be_made_counts_against_the_free_space(make_replicated):
    dock = make_replicated(sparse=0, copied=False)
    dock.cluster.storages["tank"].used_gb_on["pve2"] = 200
    dock.sync()
    assert [claim_on_pve2(dock, size).status for size in (101, 100)] == [409, 201]


def test_a_copy_of_unknown_state_counts_as_yet_to_be_made(make_replicated):
    dock = make_replicated(sparse=0, copied=False)
    dock.cluster.storages["tank"].used_gb_on["pve2"] = 200
    dock.sim.fail("GET", "/nodes/*/replication", times=None)
    dock.site.restart()
    dock.sync()
    assert claim_on_pve2(dock, 101).status == 409


def test_a_volume_that_is_not_replicated_takes_no_room_there(make_replicated):
    dock = make_replicated(config={"scsi1": "tank:100,replicate=0"})
    assert charged(dock) == [800, 700, 0]
    [_, pve2, _] = dock.api.get("/nodes").ok()["nodes"]
    assert pve2["resources"]["DISK_GB"]["pending"] == 0


def test_a_replica_stays_charged_while_nothing_can_be_read_and_goes_with_its_job(make_replicated):
    dock = make_replicated()
    dock.site.restart()
    faults = [dock.sim.fail("GET", path, times=None) for path in ("*/replication", "*/pending")]
    dock.sync()
    assert charged(dock) == [700, 700, 0]
    for fault in faults:
        fault.remove()
    dock.cluster.guests[100].replication.clear()
    dock.sync()
    assert charged(dock) == [700, 0, 0]


def test_the_replica_that_a_destroyed_guest_leaves_behind_is_not_free(make_replicated):
    dock = make_replicated(sparse=0)
    dock.cluster.remove_guest(100)
    dock.sync()
    dock.sync(after=400)
    assert (charged(dock), audit.faults(dock.site.books)) == ([0, 0, 0], [])
    assert claim_on_pve2(dock).code == "placement.not_enough_resources"
