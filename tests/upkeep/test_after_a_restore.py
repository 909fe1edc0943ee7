"""Restored books are out of date, so no deadline in them is acted on until an admin says so."""

import math

import pytest

from placement.units import format_time
from placement.upkeep import audit, backups
from tests.lifecycle.support import CONTAINER, POOL, VM, Yard, sized
from tests.support.dumps import tables_of

DUTIES = ("leases", "expiry", "queue", "reservations", "moves", "jobs")
DAY = 86400


@pytest.fixture
def yard(make_lab):
    return Yard(make_lab(2, top=POOL, allow_create=True, allow_destroy=True, allow_migrate=True))


def back_up(yard):
    folder = yard.site.config_file.parent
    path = folder / f"{len(list(folder.glob('*.backup')))}.backup"
    backups.back_up(yard.site.books.database, path)
    return path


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
    yard.run_guest("doomed", nodes=["pve1"])
    yard.sync()
    restore(yard, back_up(yard))
    yard.sync()
    yard.api.delete("/claims/doomed?destroy=true").ok()
    yard.api.post("/nodes/pve2/drain", {"migrate": True}).ok()
    yard.api.delete("/nodes/pve2/cordon").ok()
    yard.put("unbuilt", on_lapse="forget").ok()
    yard.put("mover", hold="9d").ok()
    yard.api.post("/claims/mover/move").ok()
    yard.put("built", nodes=["pve2"], create=CONTAINER).ok()
    yard.put("urgent", 40, nodes=["pve1"], priority=1, preempt=True, wait="9d").ok()
    assert {job["kind"] for job in yard.jobs("running")} == {"build", "destroy", "migrate"}
    names = ("plain", "victim", "drained", "old", "doomed", "unbuilt", "mover", "built", "urgent")

    def states():
        return {name: yard.state(name) for name in names}

    before, usage = states(), yard.usage()
    yard.clock.advance(2 * DAY)
    do_everything(yard)
    assert (states(), yard.usage(), yard.writes()) == (before, usage, [])

    yard.api.post("/jobs/resume").ok()
    do_everything(yard)
    yard.finish()
    assert states() == {
        **dict.fromkeys(("victim", "old", "doomed", "unbuilt")),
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


def back_up_in_mid_build(yard, create, rounds):
    """Then the build ends."""
    yard.cluster.task_seconds = math.inf
    yard.put("web", create=create).ok()
    yard.work(rounds)
    dump = back_up(yard)
    yard.cluster.task_seconds = 0
    yard.finish()
    assert yard.state("web") == "bound"
    return dump


def resume(yard):
    yard.api.post("/jobs/resume").ok()
    do_everything(yard)
    yard.finish()
    assert audit.faults(yard.site.books) == []


@pytest.mark.parametrize("rounds", [0, 4])
@pytest.mark.parametrize("create", [CONTAINER, VM | {"cipassword": "the-first"}])
def test_a_build_that_has_ended_since_the_backup_writes_nothing_more(yard, create, rounds):
    yard.cluster.configure_guest(900, protection=1)
    dump = back_up_in_mid_build(yard, create, rounds)
    vmid, writes = yard.guest_of("web").vmid, yard.writes()
    yard.cluster.stop_guest(vmid)
    yard.cluster.configure_guest(vmid, memory=8192, protection=1)

    restore(yard, dump)
    assert "the-first" not in repr(tables_of(yard.site.books.database))
    resume(yard)
    assert (yard.state("web"), yard.writes()) == ("bound", writes)
    assert "flagged" in yard.actions("web")
    assert sum(used.get("MEMORY_MB", 0) for used in yard.usage().values()) == 8192


def test_the_owner_can_destroy_a_guest_whose_build_is_in_the_backup(yard):
    restore(yard, back_up_in_mid_build(yard, CONTAINER, 4))
    assert yard.api.delete("/claims/web?destroy=true").status == 202
    resume(yard)
    assert (yard.state("web"), yard.guests()) == (None, set())


def test_a_guest_that_was_built_and_destroyed_since_is_built_again_only_if_asked(yard):
    dump = back_up_in_mid_build(yard, CONTAINER, 0)
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.finish()

    restore(yard, dump)
    resume(yard)
    assert (yard.state("web"), yard.guests(), yard.usage()) == ("lapsed", set(), yard.at_start)
    yard.put("web", create=CONTAINER).ok()
    yard.finish()
    assert (yard.state("web"), yard.guests()) == ("bound", {"web"})


def test_a_repeated_put_does_not_start_that_build_again_before_sync_has_looked(yard):
    restore(yard, back_up_in_mid_build(yard, CONTAINER, 0))
    assert yard.put("web", create=CONTAINER).code == "placement.cluster_stale"
    yard.sync()
    assert yard.put("web", create=CONTAINER).ok()["status"]["state"] == "bound"


@pytest.mark.parametrize("create", [{}, {"create": CONTAINER}])
@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"memory_gb": 1, "ip_pool": "ci"}, "placement.no_available_ip"),
        ({"memory_gb": 40, "nodes": ["pve1"]}, "placement.not_enough_resources"),
    ],
)
def test_what_another_guest_got_since_is_not_handed_out_again(yard, create, asked, code):
    yard.put("bystander", ip_pool="ci", nodes=["pve2"]).ok()  # The pool has two addresses.
    yard.put("web", **asked, **create).ok()
    dump = back_up(yard)
    yard.finish()
    yard.api.delete("/claims/web?destroy=true").ok()
    yard.finish()
    yard.put("other", create=CONTAINER, **asked).ok()
    yard.finish()

    restore(yard, dump)
    yard.sync()
    assert (yard.state("web"), yard.state("bystander")) == ("lapsed", "held")
    assert yard.put("web", **asked, **create).code == code
    resume(yard)
    assert (yard.guests(), yard.overfilled()) == ({"other"}, [])


def test_no_more_claims_lapse_than_the_room_demands(yard):
    for name in ("older", "newer"):
        yard.put(name, 24, nodes=["pve1"]).ok()
        yard.clock.advance(1)
    dump = back_up(yard)
    yard.api.delete("/claims/newer").ok()
    yard.run_guest("other", 24, nodes=["pve1"])

    restore(yard, dump)
    yard.sync()
    assert (yard.state("older"), yard.state("newer"), yard.overfilled()) == ("held", "lapsed", [])


def test_a_guest_that_was_built_and_migrated_since_is_counted_where_it_runs(yard):
    source = yard.put("web", 40, create=CONTAINER).ok()["placement"]["node"]
    dump = back_up(yard)
    yard.finish()
    yard.sync()
    yard.api.post(f"/nodes/{source}/drain", {"migrate": True}).ok()
    yard.finish()

    restore(yard, dump)
    yard.sync()
    target = yard.guest_of("web").node
    assert yard.lab.claimed("web")["placement"]["node"] == target != source
    assert yard.put("new", 40, nodes=[target]).code == "placement.not_enough_resources"


def test_a_guest_with_its_victims_address_is_adopted_once_the_victim_is_released(yard):
    yard.put("bystander", ip_pool="ci").ok()
    yard.put("victim", create=CONTAINER, preemptible=True, ip_pool="ci").ok()
    yard.finish()
    yard.sync()
    yard.put("urgent", create=CONTAINER, ip_pool="ci", priority=1, preempt=True, wait=True).ok()
    dump = back_up(yard)
    yard.finish()
    vmid = yard.guest_of("urgent").vmid

    restore(yard, dump)
    resume(yard)
    yard.sync(after=400)
    yard.api.delete("/claims/victim").ok()
    adopted = yard.put("urgent", adopt=vmid, ip_pool="ci").ok()
    assert adopted["placement"]["ip"] == "192.0.2.11"


def test_a_claim_that_was_queued_in_the_backup_is_not_served_twice(yard):
    for name in ("older", "younger"):
        yard.run_guest(name, 28, nodes=["pve1"], preemptible=True)
    yard.sync()
    urgent = {"nodes": ["pve1"], "priority": 1, "preempt": True, "wait": True}
    assert yard.put("urgent", 28, create=CONTAINER, **urgent).status == 202
    dump = back_up(yard)
    yard.finish()
    vmid, writes = yard.guest_of("urgent").vmid, yard.writes()

    restore(yard, dump)
    resume(yard)
    assert (yard.guests(), yard.writes()) == ({"older", "urgent"}, writes)
    assert yard.status("urgent")["code"] == "placement.called_off"
    assert yard.put("urgent", 28, adopt=vmid).ok()["status"]["state"] == "bound"


@pytest.mark.parametrize("rounds", [0, 4])
@pytest.mark.parametrize("ends_on", ["pve1", "pve2"])
def test_a_migration_in_the_backup_is_not_sent_again(yard, rounds, ends_on):
    vmid = yard.run_guest("web", nodes=["pve2"])
    yard.sync()
    yard.put("web").ok()
    yard.cluster.task_seconds = math.inf
    yard.api.post("/nodes/pve2/drain", {"migrate": True}).ok()
    yard.work(rounds)
    dump = back_up(yard)
    yard.finish()
    if ends_on == "pve2":
        yard.cluster.move_guest(vmid, "pve2")
    writes = yard.writes()

    restore(yard, dump)
    assert yard.jobs("running") == []
    resume(yard)
    assert (yard.lab.claimed("web")["placement"]["node"], yard.writes()) == (ends_on, writes)
    assert {name for name, used in yard.usage().items() if used.get("VCPU")} == {f"lab/{ends_on}"}


def test_an_expiry_that_had_begun_in_the_backup_is_decided_anew(yard):
    for name in ("kept", "expired"):
        yard.run_guest(name, max_age="1h")
    yard.sync()
    yard.sync(after=3700)
    yard.site.run("expiry")
    assert yard.state("kept") == yard.state("expired") == "destroying"

    restore(yard, back_up(yard))
    yard.api.post("/claims/kept/extend", {"keep": True}).ok()
    resume(yard)
    assert yard.guests() == {"kept"}


@pytest.fixture
def lost_extension(yard):
    """A reservation that has run out in the restored books, with a guest that would go with it."""
    yard.api.put("/nodes/pve2/set-aside").ok()
    yard.api.put("/reservations/course", sized(40, start="now", duration="8h")).ok()
    yard.run_guest("student", 40, reservation="course", max_age="30d")
    yard.sync()
    dump = back_up(yard)
    yard.clock.advance(DAY)
    restore(yard, dump)
    do_everything(yard)


@pytest.mark.usefixtures("lost_extension")
def test_a_reservation_that_ran_out_can_be_extended_again(yard):
    assert "overstayed" not in yard.actions("student")
    assert yard.api.post("/reservations/course/extend", {"by": "1h"}).status == 400
    assert yard.api.post("/reservations/course/extend", {"by": "7d"}).ok()["state"] == "active"
    resume(yard)
    assert yard.guests() == {"student"}

    yard.clock.advance(7 * DAY)
    resume(yard)
    assert yard.guests() == set()
    refused = yard.api.post("/reservations/course/extend", {"by": "7d"})
    assert refused.code == "placement.reservation_cannot_change"


@pytest.mark.usefixtures("lost_extension")
def test_it_is_not_extended_into_room_that_is_promised_to_another(yard):
    start = format_time(yard.clock() + DAY)
    yard.api.put("/reservations/next", sized(40, start=start, duration="8h")).ok()
    refused = yard.api.post("/reservations/course/extend", {"by": "7d"})
    assert (refused.status, refused.error["latest_end"]) == (409, start)
    assert yard.api.get("/reservations/course").ok()["state"] == "ended"
