from placement.operations import migration_plans, rebalancing
from tests.operations.test_faults import crash_at
from tests.rebalance.conftest import PATH, routes
from tests.roll.test_in_parts import in_each_transaction


def test_a_dry_run_shows_what_is_then_done_and_a_second_run_finds_nothing(lopsided):
    lab, revision = lopsided, lopsided.site.ledger.current().revision
    assert lab.progress()["state"] == "idle"
    plan = lab.plan(migrate=True)
    assert (lab.site.ledger.current().revision, lab.progress()["state"]) == (revision, "idle")
    assert [move["goal"] for move in plan["moves"]] == ["overfull", "load", "load", "load"]
    assert (plan["moves"][0]["gain"], plan["moves"][0]["reason"]) == (
        18.75,
        "pve1 is overfull, at 112%.",
    )
    figures = [
        (plan[k]["peak"], plan[k]["spread"], plan[k]["overfull"]) for k in ("before", "after")
    ]
    assert figures == [(112.5, 112.5, ["pve1"]), (37.5, 0, [])]
    assert (plan["complete"], lab.plan(max_moves=3)["complete"]) == (True, False)

    assert lab.rebalance(migrate=True).ok() | {"dry_run": True} == plan
    for query in ("", "?dry_run=true"):
        assert lab.rebalance(query).code == "placement.plan_under_way"
    assert (lab.run_out()["state"], lab.migrations()) == ("done", 4)
    assert [lab.nodes()[vmid] for vmid, _, _ in routes(plan)] == [to for *_, to in routes(plan)]
    lab.sync()
    again = lab.rebalance().ok()
    assert (again["state"], again["moves"], again["before"]) == ("done", [], plan["after"])
    assert lab.actions("lab") == ["rebalance_planned", "rebalance_ended"]


def test_a_move_waits_for_the_room_that_an_earlier_one_frees(chained):
    begun = chained.rebalance(migrate=True).ok()
    assert routes(begun) == [(101, "pve2", "pve3"), (100, "pve1", "pve2")]
    assert begun["moves"][0]["reason"] == "It frees capacity for lab/100."
    chained.turn()
    assert (chained.states(), chained.migrations()) == (["migrating", "planned"], 1)
    assert (chained.run_out()["state"], chained.overfilled()) == ("done", [])


def test_a_command_is_given_only_once_it_is_safe_to_run(chained):
    def commands():
        chained.sync(after=1)
        chained.turn()
        return [move["command"] for move in chained.progress()["moves"]]

    chained.lab.configure(allow_migrate=False)
    assert chained.rebalance(migrate=True).code == "placement.not_allowed"
    chained.rebalance().ok()
    assert commands() == ["qm migrate 101 pve3 --online", None]
    chained.cluster.move_guest(101, "pve3")
    assert commands() == [None, "qm migrate 100 pve2 --online"]
    chained.cluster.move_guest(100, "pve2")
    assert (commands(), chained.progress()["state"]) == ([None, None], "done")
    assert (chained.migrations(), chained.overfilled()) == (0, [])


def test_a_failed_migration_takes_with_it_only_the_move_that_needed_it(chained):
    chained.cluster.plan_task("qmigrate", error="no route to host")
    before = chained.nodes()
    chained.rebalance(migrate=True).ok()
    found = chained.run_out()
    first, second = (move["message"] for move in found["moves"])
    assert (found["state"], "no route to host" in first) == ("failed", True)
    assert second.startswith("It was not begun. pve2 cannot take lab/100 now.")
    assert (chained.nodes(), chained.lab.used("pve3"), chained.migrations()) == (before, {}, 1)
    chained.clock.advance(1)
    chained.rebalance(migrate=True).ok()
    assert chained.run_out()["state"] == "done"


def test_claims_get_no_held_room_and_a_move_yields_room_that_was_not_held(chained):
    chained.rebalance(migrate=True).ok()
    assert chained.claim("late", 8, nodes=["pve3"]).code == "placement.not_enough_resources"
    chained.claim("late", 30, nodes=["pve2"]).ok()
    assert chained.run_out()["state"] == "failed"
    assert (chained.states(), chained.overfilled()) == (["confirmed", "failed"], ["lab/pve1"])


def test_the_plan_outlives_the_leader_at_every_step(chained):
    chained.rebalance(migrate=True).ok()
    for _ in range(2):
        assert crash_at(chained, 1, after=True)
        chained.site.restart()
        chained.turn()
        chained.cluster.finish_tasks()
        chained.site.restart()
        chained.site.run("jobs", "jobs", "jobs")
        chained.site.restart()
        chained.site.run("rebalance")
    assert (chained.run_out()["state"], chained.migrations()) == ("done", 2)
    assert (chained.nodes()[100], chained.overfilled()) == ("pve2", [])


def test_a_stop_lets_only_started_moves_finish(lopsided):
    lopsided.api.delete(PATH).ok()
    lopsided.rebalance(migrate=True).ok()
    lopsided.turn()
    for _ in range(2):
        assert lopsided.api.delete(PATH).ok()["state"] == "moving"
    assert lopsided.run_out()["state"] == "stopped"
    assert lopsided.states() == ["confirmed", "confirmed", "reverted", "reverted"]
    assert lopsided.lab.used("pve1")["MEMORY_MB"] == 48 * 1024
    lopsided.turn()
    assert lopsided.actions("lab") == ["rebalance_planned", "rebalance_stopped", "rebalance_ended"]


def test_a_stop_calls_moves_off_a_part_at_a_time(lopsided, monkeypatch):
    monkeypatch.setattr(migration_plans, "PART", 3)
    lopsided.rebalance(migrate=True).ok()
    lopsided.api.delete(PATH).ok()
    assert in_each_transaction(lopsided, "move_reverted") == [3, 1]
    assert lopsided.run_out()["state"] == "stopped"


def test_the_leader_ends_a_stop_that_was_cut_off_and_no_guest_moves(lopsided, monkeypatch):
    lopsided.rebalance(migrate=True).ok()
    with monkeypatch.context() as patch:
        patch.setattr(rebalancing, "_advance_in_parts", lambda *_: None)
        assert lopsided.api.delete(PATH).ok()["state"] == "moving"
    assert lopsided.run_out()["state"] == "stopped"
    assert (lopsided.states(), lopsided.migrations()) == (["reverted"] * 4, 0)


def test_a_waiting_move_is_given_up_by_a_stop_a_cordon_or_a_lapsed_hold(chained):
    chained.rebalance().ok()
    assert [m["state"] for m in chained.api.delete(PATH).ok()["moves"]] == ["reverted"] * 2
    chained.rebalance().ok()
    chained.sync(after=86_401)
    chained.site.run("moves", "rebalance")
    assert chained.states() == ["failed"] * 2
    chained.rebalance(migrate=True).ok()
    chained.api.put("/nodes/pve2/cordon").ok()
    assert "cordoned" in chained.run_out()["moves"][1]["message"]
