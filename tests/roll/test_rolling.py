"""A roll that goes well: its plan, its pauses, and where the guests end."""

from collections import Counter

import pytest

from tests.roll.conftest import PATCH_NIGHT, PATH, TIED, routes
from tests.support.api import holding


@pytest.mark.both_databases
def test_each_guest_moves_out_and_back_and_the_cluster_ends_as_it_began(three):
    before, used, revision = three.layout(), three.usage(), three.site.ledger.current().revision
    plan = three.plan(**PATCH_NIGHT)
    assert (plan["state"], three.site.ledger.current().revision) == ("planned", revision)
    assert three.progress()["state"] == "idle"
    three.roll(**PATCH_NIGHT).ok()
    assert three.roll().code == "placement.plan_under_way"
    assert three.api.post("/clusters/lab/rebalance").code == "placement.plan_under_way"
    done = three.run()
    assert (done["state"], three.rebooted()) == ("done", ["pve1", "pve2", "pve3"])
    assert (three.layout(), three.usage(), three.cordoned()) == (before, used, [])
    assert Counter(path.split("/")[4] for path in three.calls("/migrate")) == {
        str(vmid): 2 for vmid in before if vmid != 102
    }
    for planned, made in zip(plan["steps"], done["steps"], strict=True):
        for part in ("moves", "returns"):
            assert routes(made[part]) == routes(planned[part]) != []
            assert {move["state"] for move in made[part]} == {"confirmed"}
    assert three.actions("lab") == ["roll_planned", "roll_ended"]
    assert three.api.get("/nodes/pve1/drain").ok()["state"] == "idle"


def test_without_a_reboot_it_waits_for_the_operator_and_keeps_the_room_at_home(three):
    before = three.layout()
    assert three.go_on().code == "placement.roll_not_waiting"
    three.roll(migrate=True, nodes=" PVE2, pve1").ok()
    assert three.go_on().code == "placement.roll_not_waiting"
    assert "pve2 is empty" in three.run()["message"]
    three.turn(7200)
    assert (three.where(), three.cordoned()) == (("waiting", "pve2", "work"), ["pve2"])
    assert three.claim("late", 1, nodes=["pve2"]).status == 409
    direct = holding({three.lab.uuid("pve2"): {"MEMORY_MB": 1}})
    refused = three.api.put("/allocations/44444444-0000-4000-8000-444444444444", direct)
    assert "held for the guests that will return" in refused.detail
    for request in ("PUT /cordon", "DELETE /cordon", "POST /drain", "DELETE /drain"):
        method, path = request.split()
        assert three.api.request(method, f"/nodes/pve2{path}").code == "placement.plan_under_way"
    three.go_on(node="pve2", stage="work").ok()
    three.run()
    assert three.go_on(node="pve2", stage="work").code == "placement.roll_not_waiting"
    assert three.where() == ("waiting", "pve1", "work")
    three.go_on().ok()
    assert (three.run()["state"], three.layout(), three.rebooted()) == ("done", before, [])


def test_without_migrate_it_gives_the_commands_out_and_back(three):
    before, ran = three.layout(), []
    three.roll(nodes=["pve2"], bwlimit=500).ok()
    while (found := three.progress())["state"] != "done":
        [step] = found["steps"]
        for move in (m for m in (*step["moves"], *step["returns"]) if m["command"]):
            ran.append(move["command"])
            three.cluster.move_guest(move["vmid"], move["target"])
        if found["state"] == "waiting":
            three.go_on().ok()
        three.turn()
    assert ran[2:] == [f"qm migrate {vmid} pve2 --online --bwlimit 500" for vmid in (103, 104)]
    assert (three.layout(), three.writes()) == (before, [])


def test_guests_that_do_not_return_go_to_nodes_that_are_done(make_roll_lab):
    lab = make_roll_lab(*[32] * 8)
    for vmid in range(100, 132):
        lab.add(vmid, f"pve{vmid % 8 + 1}", 4)
    lab.sync()
    asked = PATCH_NIGHT | {"return_guests": False}
    planned = sum(len(step["moves"]) for step in lab.plan(**asked)["steps"])
    lab.roll(**asked).ok()
    done = lab.run(seconds=40)
    assert (done["state"], len(lab.rebooted())) == ("done", 8)
    assert len(lab.calls("/migrate")) == planned == 36  # 1.125 for each of the 32 guests.
    assert not any(step["returns"] for step in done["steps"])


def test_it_does_not_start_if_a_node_cannot_be_emptied(three):
    three.add(110, "pve3", 1, config=TIED)
    three.sync()
    plan = three.plan(**PATCH_NIGHT)
    assert (plan["state"], [len(step["stuck"]) for step in plan["steps"]]) == ("stuck", [0, 0, 1])
    refusal = three.roll(**PATCH_NIGHT)
    assert refusal.code == "placement.cannot_move"
    assert "pve3 cannot be emptied of lab/110" in refusal.detail
    assert "hostpci0" in refusal.detail
    assert (three.progress()["state"], three.cordoned()) == ("idle", [])


def test_what_is_not_allowed_or_not_there_is_refused(three):
    assert "Did you mean pve1?" in three.roll(nodes=["pv1"]).detail
    three.cluster.kill_node("pve3")
    three.sync(after=1)
    assert "pve3 is offline" in three.roll().detail
    three.lab.configure(allow_migrate=False, allow_reboot=False)
    for asked in ({"migrate": True}, {"stuck": "shutdown"}, {"reboot": True}):
        assert three.roll(nodes=["pve1"], **asked).code == "placement.not_allowed"


def test_a_guest_that_cannot_move_is_down_only_for_the_work(make_roll_lab):
    lab = make_roll_lab(64, 64, 64, allow_destroy=True, count_stopped_guests=False)
    lab.add(100, "pve1", 8)
    lab.add(101, "pve1", 8, config=TIED, running=False)
    lab.sync()
    vmid = lab.run_guest("tied", 4, nodes=["pve1"], expire_when_stopped="1m")
    lab.cluster.configure_guest(vmid, **TIED)
    lab.sync(after=1)
    before = lab.layout()
    lab.roll(migrate=True, stuck="shutdown", nodes=["pve1"]).ok()
    [step] = lab.run()["steps"]
    assert [(each["vmid"], each["state"]) for each in step["stuck"]] == [(vmid, "stopped")]
    assert [path.rpartition("/")[2] for _, path in lab.writes()] == ["migrate", "shutdown"]
    assert not any(r.params.get("forceStop") == "1" for r in lab.sim.requests)
    lab.work(after=600)
    lab.work(after=600)
    assert (lab.state("tied"), lab.lab.used("pve1")["MEMORY_MB"]) == ("bound", 4096)
    lab.go_on().ok()
    assert (lab.run()["state"], lab.layout()) == ("done", before)
    assert lab.actions("tied")[-2:] == ["shut_down", "started_again"]

    lab.sync(after=1)
    lab.cluster.stop_guest(vmid)
    lab.work(after=1)
    lab.work(after=600)
    assert lab.state("tied") is None


def test_a_node_that_was_cordoned_gets_its_guests_back_and_stays_cordoned(three):
    before = three.layout()
    three.api.put("/nodes/pve1/cordon").ok()
    three.roll(**PATCH_NIGHT, nodes=["pve1"]).ok()
    assert (three.run()["state"], three.layout(), three.cordoned()) == ("done", before, ["pve1"])


def test_a_stop_leaves_the_node_closed_until_its_guests_are_brought_back(three):
    before = three.layout()
    three.roll(migrate=True).ok()
    three.run()
    stopped = three.api.delete(PATH).ok()
    assert "uncordon pve1 --bring-back" in stopped["message"]
    three.turn()
    assert (three.progress()["state"], three.cordoned()) == ("stopped", ["pve1"])
    three.api.delete("/nodes/pve1/cordon?bring_back=true").ok()
    three.finish()
    assert (three.layout(), three.cordoned()) == (before, [])


def test_a_new_roll_takes_over_the_node_of_a_stopped_one(three):
    before = three.layout()
    three.roll(migrate=True).ok()
    three.run()
    three.api.delete(PATH).ok()
    three.roll(**PATCH_NIGHT).ok()
    assert (three.run()["state"], three.layout(), three.cordoned()) == ("done", before, [])


def test_guests_that_must_stay_together_leave_and_return_together(three):
    group = {"name": "pair", "policy": "affinity"}
    pair = [three.run_guest(name, group=group) for name in ("a", "b")]
    three.cluster.stop_guest(pair[1])
    three.sync(after=1)
    before = three.layout()
    home = before[pair[0]][0]
    three.roll(migrate=True, nodes=[home]).ok()
    three.run()
    assert three.layout()[pair[0]][0] == three.layout()[pair[1]][0] != home
    three.go_on().ok()
    assert (three.run()["state"], three.layout()) == ("done", before)


def test_the_plan_says_who_cannot_return_to_an_overfull_node(make_roll_lab):
    lab = make_roll_lab(32, 64, 64)
    for vmid in (100, 101, 102):
        lab.add(vmid, "pve1", 12)
    lab.sync()
    [planned] = lab.plan(**PATCH_NIGHT, nodes=["pve1"])["steps"]
    lab.roll(**PATCH_NIGHT, nodes=["pve1"]).ok()
    while (found := lab.progress())["state"] == "running":
        lab.sync(after=20)
        lab.site.run("roll", "jobs", "jobs")
    for step in (planned, *found["steps"]):
        assert ([each["vmid"] for each in step["not_returned"]], len(step["returns"])) == ([102], 2)


def test_a_job_that_has_yet_to_report_is_told_in_words(three):
    told = set()

    def look():
        three.site.run("roll")
        told.add(three.progress()["message"])

    three.roll(**PATCH_NIGHT, nodes="pve3").ok()
    look()
    assert three.run(until=look)["state"] == "done"
    assert {"Checking pve3 and the cluster.", "Rebooting pve3."} <= told
