"""A replica takes room on its node, and a move to it needs no more."""

import pytest

from placement.upkeep import audit
from tests.drain.conftest import by_vmid

BIG = {"VCPU": 1, "DISK_GB": 500}


@pytest.fixture
def make_replicated(make_drain_lab):
    """A guest of 700 GiB on pve1, replicated to pve2. Each pool has 1,000. pve3 is idle."""

    def make(sparse=1, copied=True, **guest):
        drain_lab = make_drain_lab(64, 256)
        drain_lab.cluster.add_storage("tank", type="zfspool", options={"sparse": sparse})
        drain_lab.add(100, 8, disk_gb=700, storage="tank", **guest)
        drain_lab.cluster.add_replication(100, "pve2", copied)
        drain_lab.sync()
        return drain_lab

    return make


def allocated(drain_lab):
    return [drain_lab.usage()[f"lab/pve{n}/tank"].get("DISK_GB", 0) for n in (1, 2, 3)]


def claim_on_pve2(drain_lab, size=500):
    return drain_lab.api.claim(
        f"new-{size}", BIG | {"DISK_GB": size}, storage="tank", nodes=["pve2"]
    )


@pytest.mark.parametrize("sparse", [0, 1])
@pytest.mark.parametrize("guest", [{}, {"running": False}, {"type": "lxc"}])
def test_its_room_is_not_given_away_and_a_drain_goes_there(make_replicated, sparse, guest):
    drain_lab = make_replicated(sparse, **guest)
    assert claim_on_pve2(drain_lab).code == "placement.not_enough_resources"
    assert claim_on_pve2(drain_lab, 300).status == 201
    assert by_vmid(drain_lab.drain(migrate=True).ok()["moves"], "target") == {100: "pve2"}
    drain_lab.sync()
    assert (allocated(drain_lab), drain_lab.overfilled()) == ([700, 1000, 0], [])

    drain_lab.finish()
    for _ in range(2):
        assert (allocated(drain_lab), drain_lab.progress()["state"]) == ([700, 1000, 0], "drained")
        assert (drain_lab.progress()["stuck"], audit.faults(drain_lab.site.ledger)) == ([], [])
        drain_lab.sync()
    assert list(drain_lab.cluster.guests[100].replication) == ["pve1"]


def test_a_move_that_is_called_off_leaves_the_replica_its_room(make_replicated):
    drain_lab = make_replicated()
    assert drain_lab.api.post("/guests/lab/100/move").ok()["target"] == "pve2"
    drain_lab.api.post("/guests/lab/100/move/revert").ok()
    assert allocated(drain_lab) == [700, 700, 0]


def test_a_running_vm_goes_only_to_a_replica(make_replicated):
    drain_lab = make_replicated()
    drain_lab.api.put("/nodes/pve2/cordon").ok()
    assert "without a replica" in by_vmid(drain_lab.drain().ok()["stuck"], "why")[100]
    drain_lab.cluster.stop_guest(100)
    drain_lab.sync()
    assert by_vmid(drain_lab.drain().ok()["moves"], "target") == {100: "pve3"}


def test_a_migration_by_hand_is_not_charged_beside_its_replica(make_replicated):
    drain_lab = make_replicated()
    drain_lab.cluster.task_seconds = 60
    drain_lab.cluster.migrate_guest(100, "pve2")
    for after in (1, 100):
        drain_lab.sync(after)
        assert allocated(drain_lab) == [700, 700, 0]


def test_a_copy_that_is_yet_to_be_made_counts_against_the_free_space(make_replicated):
    drain_lab = make_replicated(sparse=0, copied=False)
    drain_lab.cluster.storages["tank"].used_gb_on["pve2"] = 200
    drain_lab.sync()
    assert [claim_on_pve2(drain_lab, size).status for size in (101, 100)] == [409, 201]


def test_a_copy_of_unknown_state_counts_as_yet_to_be_made(make_replicated):
    drain_lab = make_replicated(sparse=0, copied=False)
    drain_lab.cluster.storages["tank"].used_gb_on["pve2"] = 200
    drain_lab.sim.fail("GET", "/nodes/*/replication", times=None)
    drain_lab.site.restart()
    drain_lab.sync()
    assert claim_on_pve2(drain_lab, 101).status == 409


def test_a_volume_that_is_not_replicated_takes_no_room_there(make_replicated):
    drain_lab = make_replicated(config={"scsi1": "tank:100,replicate=0"})
    assert allocated(drain_lab) == [800, 700, 0]
    [_, pve2, _] = drain_lab.api.get("/nodes").ok()["nodes"]
    assert pve2["resources"]["DISK_GB"]["pending"] == 0


def test_a_replica_stays_charged_while_nothing_can_be_read_and_goes_with_its_job(make_replicated):
    drain_lab = make_replicated()
    drain_lab.site.restart()
    faults = [
        drain_lab.sim.fail("GET", path, times=None) for path in ("*/replication", "*/pending")
    ]
    drain_lab.sync()
    assert allocated(drain_lab) == [700, 700, 0]
    for fault in faults:
        fault.remove()
    drain_lab.cluster.guests[100].replication.clear()
    drain_lab.sync()
    assert allocated(drain_lab) == [700, 0, 0]


def test_the_replica_that_a_destroyed_guest_leaves_behind_is_not_free(make_replicated):
    drain_lab = make_replicated(sparse=0)
    drain_lab.cluster.remove_guest(100)
    drain_lab.sync()
    drain_lab.sync(after=400)
    assert (allocated(drain_lab), audit.faults(drain_lab.site.ledger)) == ([0, 0, 0], [])
    assert claim_on_pve2(drain_lab).code == "placement.not_enough_resources"
