"""What a drain, or one move, shares with a roll."""

from tests.roll.conftest import TIED, routes

DRAIN, BACK = "/nodes/pve1/drain", "/nodes/pve1/cordon?bring_back=true"


def settle(lab):
    for _ in range(4):
        lab.turn()
    return lab.api.get(DRAIN).ok()


def test_guests_are_brought_back_to_their_own_storage_from_wherever_they_are(three):
    three.cluster.add_storage("tank", 500, type="lvmthin")
    three.sync()
    before = three.layout()
    assert "No drain of pve1" in three.api.delete(BACK).detail
    three.api.post(DRAIN, {"migrate": True, "storage": "local-lvm:tank", "bwlimit": "900"}).ok()
    assert settle(three)["state"] == "drained"
    three.api.post(f"/nodes/{three.layout()[100][0]}/drain", {"migrate": True}).ok()
    settle(three)
    back = three.api.delete(BACK).ok()
    assert (back["state"], back["cordoned"], len(back["moves"])) == ("returning", False, 3)
    assert three.claim("late", 43, nodes=["pve1"]).status == 409
    assert settle(three)["state"] == "returned"
    assert all(three.layout()[vmid] == before[vmid] for vmid in (100, 101, 102))
    assert three.cluster.guests[100].config["scsi0"].startswith("local-lvm:")
    limits = [r.params.get("bwlimit") for r in three.sim.requests if "/100/migrate" in r.path]
    assert limits == ["900", None, "900"]
    assert routes(three.api.delete(BACK).ok()["moves"]) == routes(back["moves"])
    assert len(three.calls("/100/migrate")) == 3


def test_nothing_is_brought_back_to_a_node_that_is_down_or_has_no_room(three):
    three.api.post(DRAIN, {"migrate": True, "stopped": "stay"}).ok()
    found = settle(three)
    assert (found["state"], [each["vmid"] for each in found["skipped"]]) == ("drained", [102])
    three.cluster.kill_node("pve1")
    three.sync(after=1)
    assert "pve1 is offline, so it stays cordoned" in three.api.delete(BACK).detail
    three.cluster.revive_node("pve1")
    three.add(110, "pve1", 50)
    three.sync(after=1)
    back = three.api.delete(f"{BACK}&migrate=false").ok()
    assert [each["vmid"] for each in back["stuck"]] == [100]
    assert [move["command"] for move in back["moves"]] == ["pct migrate 101 pve1 --restart"]


def test_a_stuck_guest_is_shut_down_last_and_started_by_the_uncordon(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    assert three.api.post(DRAIN, {"stuck": "refuse"}).code == "placement.cannot_move"
    begun = three.api.post(DRAIN, {"stuck": "shutdown"}).ok()
    assert (begun["stuck"], begun["shutdowns"][0]["state"]) == ([], "planned")
    assert (settle(three)["state"], three.writes()) == ("draining", [])
    for move in begun["moves"]:
        three.cluster.move_guest(move["vmid"], move["target"])
    assert (settle(three)["state"], three.layout()[110]) == ("drained", ("pve1", False))
    assert three.api.post(DRAIN, {}).ok()["state"] == "drained"
    three.api.delete("/nodes/pve1/cordon").ok()
    three.finish()
    assert three.layout()[110] == ("pve1", True)


def test_a_drain_that_is_stopped_or_repeated_without_consent_shuts_nothing_down(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    for withdraw in (lambda: three.api.delete(DRAIN), lambda: three.api.post(DRAIN, {})):
        three.api.post(DRAIN, {"stuck": "shutdown", "migrate": True}).ok()
        withdraw().ok()
        assert 110 in [each["vmid"] for each in settle(three)["stuck"]]
    assert three.calls("/shutdown") == []


def test_one_move_gives_its_command_or_is_made_by_the_service(three):
    path = "/guests/lab/103/move"
    shown = three.api.post(f"{path}?dry_run=true", {"target": "pve3"}).ok()
    assert (shown["command"], shown["job"]) == ("qm migrate 103 pve3 --online", None)
    begun = three.api.post(path, {"target": "pve3", "migrate": True}).ok()
    assert (begun["command"], begun["job"]) == (None, three.jobs()[0]["id"])
    three.finish()
    assert three.layout()[103] == ("pve3", True)
    three.claim("bare", 1).ok()
    assert "no guest" in three.api.post("/claims/bare/move", {"migrate": True}).detail
    three.lab.configure(allow_migrate=False)
    assert three.api.post(path, {"migrate": True}).code == "placement.not_allowed"


def test_bringing_back_calls_off_a_shutdown_that_has_not_begun(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    three.api.post(DRAIN, {"stuck": "shutdown"}).ok()
    three.api.delete(BACK).ok()
    assert (settle(three)["state"], three.writes()) == ("returned", [])


def test_a_start_that_fails_is_told_of_and_tried_again(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    three.api.post(DRAIN, {"stuck": "shutdown", "migrate": True}).ok()
    settle(three)
    three.roll(migrate=True, reboot=True, nodes=["pve1"]).ok()
    assert (three.run()["state"], three.layout()[110]) == ("done", ("pve1", False))
    three.cluster.plan_task("qmstart", error="no device", vmid=110)  # Migrations start VMs too.
    three.api.delete(BACK).ok()
    [stuck] = settle(three)["stuck"]
    assert ("no device" in stuck["reason"], three.actions("lab/110")[-1]) == (True, "start_failed")
    three.api.delete(BACK).ok()
    assert (settle(three)["stuck"], three.layout()[110]) == ([], ("pve1", True))


def test_a_start_waits_for_as_long_as_its_node_is_down(three):
    three.add(110, "pve1", 1, config=TIED)
    three.sync()
    three.api.post(DRAIN, {"stuck": "shutdown", "migrate": True}).ok()
    settle(three)
    three.cluster.kill_node("pve1")
    three.api.delete("/nodes/pve1/cordon").ok()
    for _ in range(3):
        three.turn(3600)
    three.cluster.revive_node("pve1")
    three.turn()
    assert three.layout()[110] == ("pve1", True)
