"""Restored books are out of date, so no deadline in them is acted on until an admin says so."""

import math

import pytest

from placement.upkeep import audit, backups
from tests.lifecycle.support import CONTAINER, Yard

DUTIES = ("leases", "expiry", "queue", "reservations", "moves", "jobs")
DAY = 86400


@pytest.fixture
def yard(make_lab):
    return Yard(make_lab(2, allow_create=True, allow_destroy=True, allow_migrate=True))


def back_up(yard):
    return backups.back_up(yard.site.books.database)


def restore(yard, dump):
    """Under the running service, whose leader is deposed by it."""
    backups.restore(yard.site.books.database, dump, replace=True)
    yard.site.term = None


def do_everything(yard):
    for _ in range(4):
        yard.site.run(*DUTIES)
        yard.sync()


@pytest.mark.both_databases
def test_nothing_is_destroyed_migrated_or_lapsed_until_an_admin_resumes(yard):
    yard.api.add_provider("unsynced", VCPU=1)
    yard.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"], hold="1h").ok()
    yard.run_guest("victim", 40, nodes=["pve1"], preemptible=True)
    yard.run_guest("drained", nodes=["pve2"])
    yard.put("drained").ok()
    yard.run_guest("old", nodes=["pve1"], max_age="1h")
    yard.sync()
    yard.api.post("/nodes/pve2/drain", {"migrate": True}).ok()
    yard.api.delete("/nodes/pve2/cordon").ok()
    yard.put("unbuilt", on_lapse="forget").ok()
    yard.put("mover", hold="9d").ok()
    yard.api.post("/claims/mover/move").ok()
    yard.put("built", nodes=["pve2"], create=CONTAINER).ok()
    yard.put("urgent", 40, nodes=["pve1"], priority=1, preempt=True).ok()
    names = ("plain", "victim", "drained", "old", "unbuilt", "mover", "built", "urgent")

    def states():
        return {name: yard.state(name) for name in names}

    before, usage = states(), yard.usage()
    assert {job["kind"] for job in yard.jobs("running")} == {"build", "destroy", "migrate"}
    restore(yard, back_up(yard))
    yard.clock.advance(2 * DAY)
    do_everything(yard)
    assert (states(), yard.usage(), yard.writes()) == (before, usage, [])

    yard.api.post("/jobs/resume").ok()
    do_everything(yard)
    yard.finish()
    assert states() == {
        **dict.fromkeys(("victim", "old", "unbuilt")),
        **dict.fromkeys(("drained", "built"), "bound"),
        **dict.fromkeys(("mover", "urgent"), "held"),
        "plain": "lapsed",
    }
    assert audit.faults(yard.site.books) == []


def test_an_unfit_round_does_not_open_a_restored_cluster(yard):
    restore(yard, back_up(yard))
    token = yard.lab.settings["token"]
    yard.lab.configure(token=f"{token}0")
    assert yard.lab.sync().problem
    assert yard.put("early").code == "placement.cluster_stale"
    yard.lab.configure(token=token)
    yard.sync()
    assert yard.put("early").status == 201


def test_a_guest_is_not_taken_to_have_been_stopped_ever_since_the_backup(yard):
    nightly = yard.run_guest("nightly", expire_when_stopped="2d")
    yard.cluster.stop_guest(nightly)
    yard.sync()
    dump = back_up(yard)
    for switch in (yard.cluster.start_guest, yard.cluster.stop_guest):
        switch(nightly)
        yard.sync(after=2 * DAY)

    restore(yard, dump)
    yard.api.post("/jobs/resume").ok()
    do_everything(yard)
    assert yard.guests() == {"nightly"}
    yard.work(after=2 * DAY)
    assert yard.guests() == set()


def test_a_build_that_has_ended_since_the_backup_is_never_undone(yard):
    yard.cluster.task_seconds = math.inf
    yard.put("web", create=CONTAINER).ok()
    yard.work()
    dump = back_up(yard)
    yard.cluster.task_seconds = 0
    yard.finish()
    assert yard.state("web") == "bound"

    restore(yard, dump)
    yard.cluster.stop_guest(yard.guest_of("web").vmid)
    yard.cluster.plan_task("vzstart", error="no luck")
    yard.api.post("/jobs/resume").ok()
    yard.sync()
    yard.finish()
    assert (yard.state("web"), yard.guests()) == ("failed", {"web"})
    assert (
        yard.api.get("/usages?project_id=proxmox").ok()["usages"]["INSTANCE"]["MEMORY_MB"] == 1024
    )
