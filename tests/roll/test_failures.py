"""A roll among faults. `RollLab.check` holds after every round."""

import math
import random
from itertools import count

import pytest

from tests.operations.support import CONTAINER, DEBIAN
from tests.operations.test_faults import crash_at
from tests.roll.conftest import PATCH_NIGHT, PATH, TIED


@pytest.mark.parametrize("after", [False, True])
def test_it_outlives_the_leader_at_every_step(make_roll_lab, after):
    lab = make_roll_lab(64, 64, 64)
    lab.add(100, "pve1", 8)
    lab.add(101, "pve1", 8, config=TIED)
    lab.add(102, "pve2", 8, type="lxc")
    lab.sync()
    before, hit = lab.layout(), set()
    lab.roll(**PATCH_NIGHT, stuck="shutdown", nodes=["pve1", "pve2"]).ok()
    while (found := lab.progress())["state"] == "running":
        # The first leader to reach each write dies in it, and each other one after its round.
        doing = found["node"], found["stage"], len(set(lab.writes()))
        if found["stage"] not in {each[1] for each in hit if each[0] == found["node"]}:
            assert doing not in hit
            if crash_at(lab, 1, after=after):
                hit.add(doing)
        lab.site.restart()
        lab.sync(after=40)
        lab.site.run("jobs", "jobs")
        lab.site.restart()
        lab.site.run("roll")
        lab.check()
    stages = {stage for _, stage, _ in hit}
    assert stages == {"emptying", "shutting_down", "rebooting", "starting", "returning"}
    assert (found["state"], lab.rebooted(), lab.layout()) == ("done", ["pve1", "pve2"], before)


def test_a_node_that_never_returns_stops_it_and_is_not_rebooted_again(three):
    before = three.layout()
    three.cluster.nodes["pve1"].boot_seconds = math.inf
    three.roll(**PATCH_NIGHT).ok()
    failed = three.run(seconds=900)
    assert (failed["state"], failed["node"]) == ("failed", "pve1")
    assert "pve1 has not come back" in failed["message"]
    assert "roll --resume" in failed["message"]
    three.turn()
    assert (three.cordoned(), three.rebooted()) == (["pve1"], ["pve1"])
    three.cluster.revive_node("pve1")
    three.go_on().ok()
    assert (three.run()["state"], three.layout()) == ("done", before)
    assert three.rebooted() == ["pve1", "pve2", "pve3"]


@pytest.mark.parametrize("stage", ["emptying", "returning"])
def test_a_failed_migration_stops_it_until_the_operator_goes_on(three, stage):
    before = three.layout()
    three.roll(**PATCH_NIGHT).ok()
    if stage == "returning":
        three.run(until=three.rebooted)
    three.cluster.plan_task("qmigrate", error="no route to host")
    failed = three.run()
    assert (three.where(), three.cordoned()) == (("failed", "pve1", stage), ["pve1"])
    assert "lab/100" in failed["message"]
    assert "no route to host" in failed["message"]
    three.turn()
    assert len(three.rebooted()) == (stage == "returning")
    three.go_on().ok()
    assert (three.run()["state"], three.layout()) == ("done", before)


def test_a_step_that_no_longer_fits_is_not_begun(three):
    three.roll(**PATCH_NIGHT).ok()
    for node in ("pve2", "pve3"):
        three.claim(f"big-{node}", 40, nodes=[node]).ok()
    assert "pve1 cannot be emptied" in three.run()["message"]
    assert (three.cordoned(), three.writes()) == ([], [])
    three.api.delete("/claims/big-pve2").ok()
    three.api.delete("/claims/big-pve3").ok()
    three.go_on().ok()
    assert three.run()["state"] == "done"


@pytest.mark.parametrize("seed", range(3))
def test_claims_keep_arriving(make_roll_lab, seed):
    lab = make_roll_lab(64, 64, 64, 64, allow_create=True)
    lab.cluster.add_file(DEBIAN)
    lab.cluster.task_seconds = 15
    for vmid in range(100, 108):
        lab.add(vmid, f"pve{vmid % 4 + 1}", 10)
    lab.sync()
    before, chance, numbers = lab.layout(), random.Random(seed), count()

    def arrive():
        name, kind = f"new{next(numbers)}", chance.random()
        if kind < 0.15:
            lab.put(name, create=CONTAINER).ok()
        elif kind < 0.3:
            lab.run_guest(name)
        elif kind < 0.45:
            lab.put(name).ok()

    lab.roll(**PATCH_NIGHT).ok()
    assert (lab.run(until=arrive)["state"], len(lab.rebooted())) == ("done", 4)
    assert len(lab.layout()) > len(before)
    assert before.items() <= lab.layout().items()


def test_a_guest_that_is_started_at_the_last_moment_is_moved_first(three):
    three.roll(**PATCH_NIGHT, nodes=["pve1"], pauses=["before"]).ok()
    three.run()
    three.cluster.start_guest(102)
    three.go_on().ok()
    three.site.run("roll", "jobs")
    assert "102 run there" in three.jobs("running")[0]["message"]
    assert (three.run()["state"], three.layout()[102]) == ("done", ("pve1", True))
    assert len(three.calls("/102/migrate")) == 2


def test_a_lock_is_waited_out(three):
    three.roll(**PATCH_NIGHT, nodes=["pve2"]).ok()
    three.cluster.configure_guest(103, lock="backup")
    for _ in range(4):
        three.turn()
    assert ("It is locked (backup)" in three.progress()["message"], three.rebooted()) == (True, [])
    three.cluster.configure_guest(103, lock=None)
    assert three.run()["state"] == "done"


def test_a_guest_that_ignores_its_shutdown_is_not_stopped_hard(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    three.cluster.plan_task("qmshutdown", error="VM quit/powerdown failed - got timeout")
    three.roll(**PATCH_NIGHT, stuck="shutdown").ok()
    assert "powerdown failed" in three.run()["message"]
    assert (three.layout()[110], three.rebooted(), three.calls("/stop")) == (("pve1", True), [], [])
    three.go_on().ok()
    assert (three.run()["state"], three.layout()[110]) == ("done", ("pve1", True))


def test_a_stop_or_a_withdrawn_consent_comes_before_the_reboot(three):
    three.roll(**PATCH_NIGHT, pauses=["work"]).ok()
    three.run()
    three.lab.configure(allow_reboot=False)
    three.go_on().ok()
    assert "allow_reboot is off" in three.run()["message"]
    three.lab.configure(allow_reboot=True)
    three.go_on().ok()
    while three.where()[2] != "rebooting" or not three.jobs("running"):
        three.site.run("roll")
    three.api.delete(PATH).ok()
    three.turn()
    assert (three.rebooted(), three.jobs("running")) == ([], [])


def test_a_node_that_fills_during_its_pause_is_emptied_again_before_the_work(three):
    three.roll(migrate=True).ok()
    three.run()
    three.cluster.start_guest(102)
    three.turn()
    assert "was empty, but is no longer: lab/102" in three.progress()["message"]
    three.go_on(again=True).ok()
    assert "pve1 is empty" in three.run()["message"]
    assert three.layout()[102][0] != "pve1"
    three.cluster.kill_node("pve3")
    three.go_on(again=True).ok()
    assert "quorum needs 2" in three.run()["message"]


def test_claims_do_not_get_a_guest_shut_down_that_was_to_move(three):
    three.roll(**PATCH_NIGHT, stuck="shutdown").ok()
    for node in ("pve2", "pve3"):
        three.claim(f"big-{node}", 40, nodes=[node]).ok()
    assert ("pve1 cannot be emptied" in three.run()["message"], three.writes()) == (True, [])


def test_a_guest_that_was_shut_down_is_started_where_it_has_been_moved(three):
    three.add(110, "pve1", 1, config={"hookscript": "local:snippets/gone.sh"})
    three.sync()
    three.roll(migrate=True, stuck="shutdown", nodes=["pve1"]).ok()
    three.run()
    three.cluster.configure_guest(110, hookscript=None)
    three.cluster.move_guest(110, "pve2")
    three.go_on().ok()
    assert (three.run()["state"], three.layout()[110]) == ("done", ("pve2", True))


def test_a_container_that_did_not_start_elsewhere_runs_again_at_home(three):
    before, bridges = three.layout(), three.cluster.nodes["pve2"].bridges
    three.api.put("/nodes/pve3/cordon").ok()
    three.cluster.plan_task("vzmigrate", before=bridges.clear)
    three.cluster.remove_guest(100)
    three.sync(after=1)
    three.roll(**PATCH_NIGHT, nodes=["pve1"]).ok()
    assert "did not start there" in three.run()["message"]
    three.go_on().ok()
    assert (three.run()["state"], three.layout()[101]) == ("done", before[101])


def test_nothing_returns_to_a_node_that_has_just_been_told_to_reboot(three):
    three.roll(**PATCH_NIGHT).ok()
    three.run(until=three.rebooted)
    three.api.delete(PATH).ok()
    assert "told to reboot" in three.api.delete("/nodes/pve1/cordon?bring_back=true").detail
    three.turn(120)
    three.api.delete("/nodes/pve1/cordon?bring_back=true").ok()
