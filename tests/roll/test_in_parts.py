"""A large drain is held, queued and called off a few moves to a transaction."""

from collections import Counter

import pytest

from placement.jobs import migration
from placement.operations import drain_stopping, drains, migration_plans, returns
from placement.store import events
from tests.roll.conftest import PATCH_NIGHT

DRAIN = "/nodes/pve1/drain"
GUESTS = range(100, 107)


@pytest.fixture
def lab(make_roll_lab, monkeypatch):
    monkeypatch.setattr(migration_plans, "PART", 2)
    lab = make_roll_lab(32, 16, 16)
    for vmid in GUESTS:
        lab.add(vmid, "pve1", 3)
    lab.sync()
    return lab


def in_each_transaction(lab, action):
    with lab.site.ledger.read() as reading:
        found = events.newest(reading.connection, 1000, action=action)
    return list(Counter(each.revision for each in reversed(found)).values())


def after_the_first_part(monkeypatch, module, act):
    original = module.plan_then_apply

    def interrupted(*arguments):
        monkeypatch.setattr(module, "plan_then_apply", original)
        done = original(*arguments)
        act()
        return done

    monkeypatch.setattr(module, "plan_then_apply", interrupted)


@pytest.mark.both_databases
@pytest.mark.parametrize("end", [DRAIN, "/nodes/pve1/cordon"])
def test_a_drain_begins_and_stops_in_parts(lab, end):
    before = lab.usage()
    assert len(lab.api.post(DRAIN, {"migrate": True}).ok()["moves"]) == 7
    assert in_each_transaction(lab, "move_begun") == [2, 2, 2, 1]
    assert sum(queued := in_each_transaction(lab, "migration_queued")) == 7
    assert max(queued) <= 3
    assert in_each_transaction(lab, "drain_planned") == [1]
    lab.api.delete(end).ok()
    assert in_each_transaction(lab, "move_reverted") == [2, 2, 2, 1]
    lab.finish()
    assert (lab.usage(), lab.calls("/migrate")) == (before, [])


def test_all_or_nothing_gives_its_parts_back_if_others_take_the_room(lab, monkeypatch):
    after_the_first_part(monkeypatch, drains, lambda: lab.api.claim("other", {"MEMORY_MB": 12288}))
    before = lab.usage()
    refused = lab.api.post(DRAIN, {"migrate": True, "all_or_nothing": True})
    assert refused.code == "placement.cannot_move"
    assert in_each_transaction(lab, "move_begun") == [2]
    lab.api.delete("/claims/other").ok()
    assert (lab.usage(), lab.cordoned(), lab.jobs("running")) == (before, [], [])
    assert lab.api.get(DRAIN).ok()["state"] == "idle"


def test_guests_are_brought_back_in_parts(lab):
    layout = lab.layout()
    lab.api.post(DRAIN, {"migrate": True}).ok()
    lab.finish()
    lab.sync(after=20)
    lab.api.delete("/nodes/pve1/cordon?bring_back=true").ok()
    assert in_each_transaction(lab, "move_begun") == [2, 2, 2, 1] * 2
    lab.finish()
    assert (lab.layout(), lab.cordoned()) == (layout, [])


def test_a_roll_moves_out_and_back_in_parts(lab):
    layout = lab.layout()
    lab.roll(**PATCH_NIGHT, nodes=["pve1"]).ok()
    found = lab.run()
    [step] = found["steps"]
    assert (found["state"], len(step["moves"]), len(step["returns"])) == ("done", 7, 7)
    assert in_each_transaction(lab, "move_begun") == [2, 2, 2, 1] * 2
    assert (lab.layout(), lab.rebooted()) == (layout, ["pve1"])


def test_a_stopped_roll_calls_off_every_part(lab):
    before = lab.usage()
    lab.roll(nodes=["pve1"]).ok()
    lab.run(until=lambda: in_each_transaction(lab, "move_begun"))
    [step] = lab.api.delete("/clusters/lab/roll").ok()["steps"]
    assert (in_each_transaction(lab, "move_reverted"), lab.usage()) == ([2, 2, 2, 1], before)
    assert [move["state"] for move in step["moves"]] == ["reverted"] * 7


@pytest.mark.parametrize("all_or_nothing", [False, True])
@pytest.mark.parametrize(("end", "cordoned"), [(DRAIN, ["pve1"]), ("/nodes/pve1/cordon", [])])
def test_a_stop_between_two_parts_stands(lab, monkeypatch, end, cordoned, all_or_nothing):
    after_the_first_part(monkeypatch, drains, lambda: lab.api.delete(end).ok())
    refused = lab.api.post(DRAIN, {"migrate": True, "all_or_nothing": all_or_nothing})
    lab.finish()
    assert "stopped or changed" in refused.error["detail"]
    assert (lab.cordoned(), lab.calls("/migrate")) == (cordoned, [])


def test_a_stop_between_two_parts_of_a_return_stands(lab, monkeypatch):
    lab.api.post(DRAIN, {"migrate": True}).ok()
    lab.finish()
    lab.sync(after=20)
    after_the_first_part(monkeypatch, returns, lambda: lab.api.delete(DRAIN).ok())
    assert lab.api.delete("/nodes/pve1/cordon?bring_back=true").status == 409
    lab.finish()
    assert len(lab.calls("/migrate")) == 7


def test_a_drain_that_a_roll_has_taken_over_is_not_undone(lab, monkeypatch):
    def roll():
        lab.roll(**PATCH_NIGHT, nodes=["pve1"]).ok()
        lab.run(until=lambda: len(in_each_transaction(lab, "move_begun")) > 1)

    after_the_first_part(monkeypatch, drains, roll)
    assert lab.api.post(DRAIN, {"all_or_nothing": True}).code == "placement.plan_under_way"
    assert lab.cordoned() == ["pve1"]
    assert (lab.run()["state"], lab.rebooted()) == ("done", ["pve1"])


def test_a_stop_that_was_cut_short_starts_no_move_and_the_leader_ends_it(lab, monkeypatch):
    before = lab.usage()
    lab.api.post(DRAIN, {"migrate": True}).ok()
    with monkeypatch.context() as patch:
        patch.setattr(drain_stopping, "finish", lambda *_: None)
        lab.api.delete(DRAIN).ok()
    lab.work()
    lab.site.run("stops")
    lab.finish()
    assert (lab.calls("/migrate"), lab.usage()) == ([], before)


def test_an_earlier_stop_calls_off_nothing_of_a_new_drain(lab, monkeypatch):
    lab.api.post(DRAIN, {"migrate": True}).ok()
    original = drain_stopping._call_off_in_parts

    def late(*arguments):
        lab.api.post(DRAIN, {"migrate": True}).ok()
        original(*arguments)

    monkeypatch.setattr(drain_stopping, "_call_off_in_parts", late)
    lab.api.delete(DRAIN).ok()
    lab.finish()
    assert len(lab.calls("/migrate")) == 7


def test_a_stop_holds_back_a_job_that_was_about_to_send(lab, monkeypatch):
    lab.api.post(DRAIN, {"migrate": True}).ok()
    with monkeypatch.context() as patch:
        patch.setattr(drain_stopping, "finish", lambda *_: None)
        patch.setattr(migration, "_check_still_works", lambda *_: lab.api.delete(DRAIN).ok())
        lab.work()
    assert lab.calls("/migrate") == []
    lab.site.run("stops")
    assert sum(in_each_transaction(lab, "move_reverted")) == 7


def test_an_uncordon_calls_off_all_of_a_drain_that_was_begun_again(lab, monkeypatch):
    before, original = lab.usage(), drain_stopping.finish

    def and_begin_again(*arguments):
        original(*arguments)
        lab.api.post(DRAIN, {"migrate": True}).ok()

    lab.api.post(DRAIN, {"migrate": True}).ok()
    with monkeypatch.context() as patch:
        patch.setattr(drain_stopping, "finish", and_begin_again)
        lab.api.delete("/nodes/pve1/cordon").ok()
    lab.finish()
    assert (lab.calls("/migrate"), lab.usage(), lab.cordoned()) == ([], before, [])
