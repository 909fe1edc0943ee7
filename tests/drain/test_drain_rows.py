"""A drain is a row, and knows its own moves whatever the events say."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from placement.db import schema
from placement.operations import drains
from tests.drain.conftest import DRAIN, by_vmid

MOVE = "/guests/lab/100/move"


@pytest.mark.both_databases
def test_uncordoning_leaves_a_move_that_its_owner_began_after_the_stop(dock):
    dock.add(100)
    dock.sync()
    dock.drain().ok()
    dock.api.delete(DRAIN).ok()
    target = dock.api.post(MOVE).ok()["target"]
    dock.api.delete("/nodes/pve1/cordon").ok()
    assert dock.progress()["state"] == "idle"
    assert dock.api.post(f"{MOVE}/confirm").ok()["state"] == "confirmed"
    assert dock.charged_gb() == {target: 1}


def test_a_drain_outlives_its_events(dock):
    dock.site.configure(event_retention="1h")
    dock.lab.configure(move_hold="1d")
    dock.add(100)
    dock.add(101, 200)
    dock.sync()
    before = dock.drain().ok()
    dock.sync(after=3700)
    dock.site.run("pruning")
    assert dock.api.get("/events?action=drain_planned").ok()["events"] == []
    assert dock.progress() == before
    assert by_vmid(dock.api.delete(DRAIN).ok()["moves"], "state") == {100: "reverted"}
    assert dock.charged_gb() == {"pve1": 201}


@pytest.mark.parametrize(
    ("config", "words"), [({"lock": "backup"}, "locked (backup)"), ({"usb0": "host=1-2"}, "usb0")]
)
def test_a_move_and_a_drain_agree_on_what_cannot_leave(dock, config, words):
    dock.add(100, config=config)
    dock.sync()
    refused = dock.api.post(MOVE)
    assert (refused.status, refused.code) == (409, "placement.cannot_move")
    assert words in refused.detail
    assert words in dock.drain().ok()["stuck"][0]["why"]


@pytest.mark.parametrize("migrate", [False, True])
def test_a_dry_run_answers_as_the_drain_then_does(dock, migrate):
    for vmid, size in ((100, 8), (101, 30), (102, 200)):
        dock.add(vmid, size)
    dock.add(900, template=True)
    dock.sync()
    dry = dock.drain("?dry_run=true", migrate=migrate).ok()
    assert dock.progress()["state"] == "idle"
    assert dry == dock.drain(migrate=migrate).ok() | {"dry_run": True}


@pytest.mark.parametrize("change", ["claim", "cordon", "arrival"])
def test_a_plan_that_others_have_outdated_is_made_again(dock, monkeypatch, change):
    dock.add(100, 20)
    dock.sync()
    evacuate, plans = drains.evacuate, []

    def overtaken(state, node):
        plans.append(evacuate(state, node))
        if len(plans) == 1:
            with ThreadPoolExecutor() as pool:  # Its own thread has the read open.
                pool.submit(interfere).result()
        return plans[-1]

    def interfere():
        if change == "claim":
            dock.api.claim("big", {"MEMORY_MB": "60G"}, nodes=["pve2"]).ok()
        elif change == "cordon":
            dock.api.put("/nodes/pve2/cordon").ok()
        else:
            dock.add(101)
            dock.sync()

    monkeypatch.setattr(drains, "evacuate", overtaken)
    targets = by_vmid(dock.drain().ok()["moves"], "target")
    assert (len(plans), plans[0].moves[0].target.name) == (2, "lab/pve2")
    assert targets.keys() == {100, 101} if change == "arrival" else targets == {100: "pve3"}
    assert dock.overfilled() == []


@pytest.mark.both_databases
@pytest.mark.parametrize("pruned", [False, True])
def test_a_drain_under_way_in_the_released_format_goes_on(dock, pruned):
    for vmid, size in ((100, 1), (101, 200)):
        dock.add(vmid, size)
    dock.add(102, config={"lock": "backup"})
    dock.sync()
    before = dock.drain(migrate=True).ok()
    dock.cluster.guests[102].config.pop("lock")
    dock.sync(after=60)
    dock.api.post("/guests/lab/102/move").ok()
    with schema.changing_schema(dock.site.books.database) as connection:
        for statement in (
            "DROP TABLE plans",
            "ALTER TABLE moves DROP COLUMN plan_uuid",
            "ALTER TABLE claims DROP COLUMN held",
            "UPDATE schema_version SET version_num = '0005'",
            *(["DELETE FROM events"] if pruned else []),
        ):
            connection.execute(text(statement))
    dock.site.restart()
    now = dock.progress()
    assert (now["state"], by_vmid(now["moves"], "state")) == (
        "draining",
        {100: "queued", 102: "held"},
    )
    assert pruned or now["stuck"] == before["stuck"][:1]
    assert by_vmid(dock.api.delete(DRAIN).ok()["moves"], "state") == {100: "reverted", 102: "held"}
