"""A drain is a row, and knows its own moves whatever the events say."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from placement.db import schema
from placement.operations import drains
from tests.drain.conftest import DRAIN, by_vmid

MOVE = "/guests/lab/100/move"


@pytest.mark.both_databases
def test_uncordoning_leaves_a_move_that_its_owner_began_after_the_stop(drain_lab):
    drain_lab.add(100)
    drain_lab.sync()
    drain_lab.drain().ok()
    drain_lab.api.delete(DRAIN).ok()
    target = drain_lab.api.post(MOVE).ok()["target"]
    drain_lab.api.delete("/nodes/pve1/cordon").ok()
    assert drain_lab.progress()["state"] == "idle"
    assert drain_lab.api.post(f"{MOVE}/confirm").ok()["state"] == "confirmed"
    assert drain_lab.allocated_gb() == {target: 1}


def test_a_drain_outlives_its_events(drain_lab):
    drain_lab.site.configure(event_retention="1h")
    drain_lab.lab.configure(move_hold="1d")
    drain_lab.add(100)
    drain_lab.add(101, 200)
    drain_lab.sync()
    before = drain_lab.drain().ok()
    drain_lab.sync(after=3700)
    drain_lab.site.run("pruning")
    assert drain_lab.api.get("/events?action=drain_planned").ok()["events"] == []
    assert drain_lab.progress() == before
    assert by_vmid(drain_lab.api.delete(DRAIN).ok()["moves"], "state") == {100: "reverted"}
    assert drain_lab.allocated_gb() == {"pve1": 201}


@pytest.mark.parametrize(
    ("config", "words"), [({"lock": "backup"}, "locked (backup)"), ({"usb0": "host=1-2"}, "usb0")]
)
def test_a_move_and_a_drain_agree_on_what_cannot_leave(drain_lab, config, words):
    drain_lab.add(100, config=config)
    drain_lab.sync()
    refused = drain_lab.api.post(MOVE)
    assert (refused.status, refused.code) == (409, "placement.cannot_move")
    assert words in refused.detail
    assert words in drain_lab.drain().ok()["stuck"][0]["why"]


@pytest.mark.parametrize("migrate", [False, True])
def test_a_dry_run_answers_as_the_drain_then_does(drain_lab, migrate):
    for vmid, size in ((100, 8), (101, 30), (102, 200)):
        drain_lab.add(vmid, size)
    drain_lab.add(900, template=True)
    drain_lab.sync()
    dry = drain_lab.drain("?dry_run=true", migrate=migrate).ok()
    assert drain_lab.progress()["state"] == "idle"
    assert dry == drain_lab.drain(migrate=migrate).ok() | {"dry_run": True}


@pytest.mark.parametrize("change", ["claim", "cordon", "arrival"])
def test_a_plan_that_others_have_outdated_is_made_again(drain_lab, monkeypatch, change):
    drain_lab.add(100, 20)
    drain_lab.sync()
    empty, plans = drains.empty, []

    def overtaken(*given):
        plans.append(empty(*given))
        if len(plans) == 1:
            with ThreadPoolExecutor() as pool:  # Its own thread has the read open.
                pool.submit(interfere).result()
        return plans[-1]

    def interfere():
        if change == "claim":
            drain_lab.api.claim("big", {"MEMORY_MB": "60G"}, nodes=["pve2"]).ok()
        elif change == "cordon":
            drain_lab.api.put("/nodes/pve2/cordon").ok()
        else:
            drain_lab.add(101)
            drain_lab.sync()

    monkeypatch.setattr(drains, "empty", overtaken)
    targets = by_vmid(drain_lab.drain().ok()["moves"], "target")
    assert (len(plans), plans[0].plan.moves[0].target.name) == (2, "lab/pve2")
    assert targets.keys() == {100, 101} if change == "arrival" else targets == {100: "pve3"}
    assert drain_lab.overfilled() == []


@pytest.mark.both_databases
@pytest.mark.parametrize(("pruned", "migrate"), [(False, True), (True, True), (True, False)])
def test_a_drain_under_way_in_the_released_format_goes_on(drain_lab, pruned, migrate):
    for vmid, size in ((100, 1), (101, 200)):
        drain_lab.add(vmid, size)
    drain_lab.add(102, config={"lock": "backup"})
    drain_lab.sync()
    before = drain_lab.drain(migrate=migrate).ok()
    drain_lab.cluster.guests[102].config.pop("lock")
    drain_lab.sync(after=60)
    drain_lab.api.post("/guests/lab/102/move").ok()
    with schema.changing_schema(drain_lab.site.ledger.database) as connection:
        for statement in (
            "DROP TABLE plans",
            "DROP TABLE replicas",
            "ALTER TABLE moves DROP COLUMN plan_uuid",
            "ALTER TABLE moves DROP COLUMN bwlimit",
            *(f"DROP INDEX ix_{table}_revision" for table in ("guests", "claims")),
            *(f"ALTER TABLE claims DROP COLUMN {name}" for name in ("held", "violation")),
            *(f"ALTER TABLE tokens DROP COLUMN {name}_at" for name in ("expires", "last_used")),
            "ALTER TABLE clusters DROP COLUMN violations",
            "UPDATE schema_version SET version_num = '0005'",
            *([f"DELETE FROM events WHERE at < {drain_lab.clock()}"] if pruned else []),
        ):
            connection.execute(text(statement))
    drain_lab.site.restart()
    now = drain_lab.progress()
    assert (now["state"], by_vmid(now["moves"], "state")) == (
        "draining",
        {100: "queued" if migrate else "held", 102: "held"},
    )
    assert pruned or now["stuck"] == before["stuck"][:1]
    assert by_vmid(drain_lab.api.delete(DRAIN).ok()["moves"], "state") == {
        100: "reverted",
        102: "held",
    }


def test_an_owners_move_during_a_drain_stays_in_its_status(drain_lab):
    drain_lab.add(100)
    drain_lab.sync()
    drain_lab.drain().ok()
    for path in (f"{MOVE}/revert", MOVE, f"{MOVE}/revert"):
        drain_lab.api.post(path).ok()
    assert drain_lab.progress()["stuck"][0]["why"] == "Its move to pve2 was reverted."


def test_a_group_that_has_come_to_have_two_policies_stops_only_its_own_moves(drain_lab):
    loose = {"group": {"name": "g", "policy": "soft-affinity"}, "hold": "1s", "nodes": ["pve1"]}
    strict = {"group": {"name": "g", "policy": "anti-affinity"}, "nodes": ["pve2"]}
    drain_lab.add(100)
    drain_lab.sync()
    vmid = drain_lab.put("late", **loose).ok()["placement"]["vmid"]
    drain_lab.sync(after=10)
    drain_lab.put("other", **strict).ok()
    drain_lab.add(vmid)
    drain_lab.sync()
    assert (drain_lab.put("late", **loose).status, drain_lab.put("other", 2, **strict).status) == (
        200,
        200,
    )
    drain = drain_lab.drain().ok()
    assert list(by_vmid(drain["moves"], "state")) == [100]
    assert "has the policy anti-affinity" in by_vmid(drain["stuck"], "why")[vmid]
