"""A restored database is out of date, so no deadline in it is acted on until an admin says so."""

import math

import pytest

from placement.units import format_time
from placement.upkeep import audit, backups
from tests.operations.support import CONTAINER, POOL, VM, JobLab, sized
from tests.support.dumps import tables_of

DUTIES = ("leases", "expiry", "queue", "reservations", "moves", "jobs")
DAY = 86400


@pytest.fixture
def job_lab(make_lab):
    return JobLab(make_lab(2, top=POOL, allow_create=True, allow_destroy=True, allow_migrate=True))


def back_up(job_lab):
    folder = job_lab.site.config_file.parent
    path = folder / f"{len(list(folder.glob('*.backup')))}.backup"
    backups.back_up(job_lab.site.ledger.database, path)
    return path


def restore(job_lab, dump):
    """Under the running service, whose leader is deposed by it."""
    backups.restore(job_lab.site.ledger.database, dump, replace=True)
    job_lab.site.term = None


def do_everything(job_lab):
    for _ in range(4):
        job_lab.site.run(*DUTIES)
        job_lab.sync()


@pytest.mark.both_databases
def test_nothing_is_destroyed_migrated_or_lapsed_until_an_admin_resumes(job_lab):
    job_lab.api.add_provider("unsynced", VCPU=1)
    job_lab.api.claim("plain", {"VCPU": 1}, nodes=["unsynced"], hold="1h").ok()
    job_lab.run_guest("victim", 40, nodes=["pve1"], preemptible=True)
    job_lab.run_guest("drained", nodes=["pve2"])
    job_lab.put("drained").ok()
    job_lab.run_guest("old", nodes=["pve1"], max_age="1h")
    job_lab.run_guest("doomed", nodes=["pve1"])
    job_lab.sync()
    restore(job_lab, back_up(job_lab))
    job_lab.sync()
    job_lab.api.delete("/claims/doomed?destroy=true").ok()
    job_lab.api.post("/nodes/pve2/drain", {"migrate": True}).ok()
    job_lab.api.delete("/nodes/pve2/cordon").ok()
    job_lab.put("unbuilt", on_lapse="forget").ok()
    job_lab.put("mover", hold="9d").ok()
    job_lab.api.post("/claims/mover/move").ok()
    job_lab.put("built", nodes=["pve2"], create=CONTAINER).ok()
    job_lab.put("urgent", 40, nodes=["pve1"], priority=1, preempt=True, wait="9d").ok()
    assert {job["kind"] for job in job_lab.jobs("running")} == {"build", "destroy", "migrate"}
    names = ("plain", "victim", "drained", "old", "doomed", "unbuilt", "mover", "built", "urgent")

    def states():
        return {name: job_lab.state(name) for name in names}

    before, usage = states(), job_lab.usage()
    job_lab.clock.advance(2 * DAY)
    do_everything(job_lab)
    assert (states(), job_lab.usage(), job_lab.writes()) == (before, usage, [])

    job_lab.api.post("/jobs/resume").ok()
    do_everything(job_lab)
    job_lab.finish()
    assert states() == {
        **dict.fromkeys(("victim", "old", "doomed", "unbuilt")),
        **dict.fromkeys(("drained", "built"), "bound"),
        **dict.fromkeys(("mover", "urgent"), "held"),
        "plain": "lapsed",
    }
    assert audit.faults(job_lab.site.ledger) == []


def test_an_unfit_round_does_not_open_a_restored_cluster(job_lab):
    restore(job_lab, back_up(job_lab))
    token = job_lab.lab.settings["token"]
    job_lab.lab.configure(token=f"{token}0")
    assert job_lab.lab.sync().problem
    assert job_lab.put("early").code == "placement.cluster_stale"
    job_lab.lab.configure(token=token)
    job_lab.sync()
    assert job_lab.put("early").status == 201


def test_a_guest_is_not_taken_to_have_been_stopped_ever_since_the_backup(job_lab):
    nightly = job_lab.run_guest("nightly", expire_when_stopped="2d")
    job_lab.cluster.stop_guest(nightly)
    job_lab.sync()
    dump = back_up(job_lab)
    for switch in (job_lab.cluster.start_guest, job_lab.cluster.stop_guest):
        switch(nightly)
        job_lab.sync(after=2 * DAY)

    restore(job_lab, dump)
    job_lab.api.post("/jobs/resume").ok()
    do_everything(job_lab)
    assert job_lab.guests() == {"nightly"}
    job_lab.work(after=2 * DAY)
    assert job_lab.guests() == set()


def back_up_in_mid_build(job_lab, create, rounds):
    """Then the build ends."""
    job_lab.cluster.task_seconds = math.inf
    job_lab.put("web", create=create).ok()
    job_lab.work(rounds)
    dump = back_up(job_lab)
    job_lab.cluster.task_seconds = 0
    job_lab.finish()
    assert job_lab.state("web") == "bound"
    return dump


def resume(job_lab):
    job_lab.api.post("/jobs/resume").ok()
    do_everything(job_lab)
    job_lab.finish()
    assert audit.faults(job_lab.site.ledger) == []


@pytest.mark.parametrize("rounds", [0, 4])
@pytest.mark.parametrize("create", [CONTAINER, VM | {"cipassword": "the-first"}])
def test_a_build_that_has_ended_since_the_backup_writes_nothing_more(job_lab, create, rounds):
    job_lab.cluster.configure_guest(900, protection=1)
    dump = back_up_in_mid_build(job_lab, create, rounds)
    vmid, writes = job_lab.guest_of("web").vmid, job_lab.writes()
    job_lab.cluster.stop_guest(vmid)
    job_lab.cluster.configure_guest(vmid, memory=8192, protection=1)

    restore(job_lab, dump)
    assert "the-first" not in repr(tables_of(job_lab.site.ledger.database))
    resume(job_lab)
    assert (job_lab.state("web"), job_lab.writes()) == ("bound", writes)
    assert "flagged" in job_lab.actions("web")
    assert sum(used.get("MEMORY_MB", 0) for used in job_lab.usage().values()) == 8192


def test_the_owner_can_destroy_a_guest_whose_build_is_in_the_backup(job_lab):
    restore(job_lab, back_up_in_mid_build(job_lab, CONTAINER, 4))
    assert job_lab.api.delete("/claims/web?destroy=true").status == 202
    resume(job_lab)
    assert (job_lab.state("web"), job_lab.guests()) == (None, set())


def test_a_guest_that_was_built_and_destroyed_since_is_built_again_only_if_asked(job_lab):
    dump = back_up_in_mid_build(job_lab, CONTAINER, 0)
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.finish()

    restore(job_lab, dump)
    resume(job_lab)
    assert (job_lab.state("web"), job_lab.guests(), job_lab.usage()) == (
        "lapsed",
        set(),
        job_lab.at_start,
    )
    job_lab.put("web", create=CONTAINER).ok()
    job_lab.finish()
    assert (job_lab.state("web"), job_lab.guests()) == ("bound", {"web"})


def test_a_repeated_put_does_not_start_that_build_again_before_sync_has_looked(job_lab):
    restore(job_lab, back_up_in_mid_build(job_lab, CONTAINER, 0))
    assert job_lab.put("web", create=CONTAINER).code == "placement.cluster_stale"
    job_lab.sync()
    assert job_lab.put("web", create=CONTAINER).ok()["status"]["state"] == "bound"


@pytest.mark.parametrize("create", [{}, {"create": CONTAINER}])
@pytest.mark.parametrize(
    ("asked", "code"),
    [
        ({"memory_gb": 1, "ip_pool": "ci"}, "placement.no_available_ip"),
        ({"memory_gb": 40, "nodes": ["pve1"]}, "placement.not_enough_resources"),
    ],
)
def test_what_another_guest_got_since_is_not_handed_out_again(job_lab, create, asked, code):
    job_lab.put("bystander", ip_pool="ci", nodes=["pve2"]).ok()  # The pool has two addresses.
    job_lab.put("web", **asked, **create).ok()
    dump = back_up(job_lab)
    job_lab.finish()
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.finish()
    job_lab.put("other", create=CONTAINER, **asked).ok()
    job_lab.finish()

    restore(job_lab, dump)
    job_lab.sync()
    assert (job_lab.state("web"), job_lab.state("bystander")) == ("lapsed", "held")
    assert job_lab.put("web", **asked, **create).code == code
    resume(job_lab)
    assert (job_lab.guests(), job_lab.overfilled()) == ({"other"}, [])


def test_no_more_claims_lapse_than_the_room_demands(job_lab):
    for name in ("older", "newer"):
        job_lab.put(name, 24, nodes=["pve1"]).ok()
        job_lab.clock.advance(1)
    dump = back_up(job_lab)
    job_lab.api.delete("/claims/newer").ok()
    job_lab.run_guest("other", 24, nodes=["pve1"])

    restore(job_lab, dump)
    job_lab.sync()
    assert (job_lab.state("older"), job_lab.state("newer"), job_lab.overfilled()) == (
        "held",
        "lapsed",
        [],
    )


def test_a_guest_that_was_built_and_migrated_since_is_counted_where_it_runs(job_lab):
    source = job_lab.put("web", 40, create=CONTAINER).ok()["placement"]["node"]
    dump = back_up(job_lab)
    job_lab.finish()
    job_lab.sync()
    job_lab.api.post(f"/nodes/{source}/drain", {"migrate": True}).ok()
    job_lab.finish()

    restore(job_lab, dump)
    job_lab.sync()
    target = job_lab.guest_of("web").node
    assert job_lab.lab.claimed("web")["placement"]["node"] == target != source
    assert job_lab.put("new", 40, nodes=[target]).code == "placement.not_enough_resources"


def test_a_guest_with_its_victims_address_is_adopted_once_the_victim_is_released(job_lab):
    job_lab.put("bystander", ip_pool="ci").ok()
    job_lab.put("victim", create=CONTAINER, preemptible=True, ip_pool="ci").ok()
    job_lab.finish()
    job_lab.sync()
    job_lab.put("urgent", create=CONTAINER, ip_pool="ci", priority=1, preempt=True, wait=True).ok()
    dump = back_up(job_lab)
    job_lab.finish()
    vmid = job_lab.guest_of("urgent").vmid

    restore(job_lab, dump)
    resume(job_lab)
    job_lab.sync(after=400)
    job_lab.api.delete("/claims/victim").ok()
    adopted = job_lab.put("urgent", adopt=vmid, ip_pool="ci").ok()
    assert adopted["placement"]["ip"] == "192.0.2.11"


def test_a_claim_that_was_queued_in_the_backup_is_not_served_twice(job_lab):
    for name in ("older", "younger"):
        job_lab.run_guest(name, 28, nodes=["pve1"], preemptible=True)
    job_lab.sync()
    urgent = {"nodes": ["pve1"], "priority": 1, "preempt": True, "wait": True}
    assert job_lab.put("urgent", 28, create=CONTAINER, **urgent).status == 202
    dump = back_up(job_lab)
    job_lab.finish()
    vmid, writes = job_lab.guest_of("urgent").vmid, job_lab.writes()

    restore(job_lab, dump)
    resume(job_lab)
    assert (job_lab.guests(), job_lab.writes()) == ({"older", "urgent"}, writes)
    assert job_lab.status("urgent")["code"] == "placement.called_off"
    assert job_lab.put("urgent", 28, adopt=vmid).ok()["status"]["state"] == "bound"


@pytest.mark.parametrize("rounds", [0, 4])
@pytest.mark.parametrize("ends_on", ["pve1", "pve2"])
def test_a_migration_in_the_backup_is_not_sent_again(job_lab, rounds, ends_on):
    vmid = job_lab.run_guest("web", nodes=["pve2"])
    job_lab.sync()
    job_lab.put("web").ok()
    job_lab.cluster.task_seconds = math.inf
    job_lab.api.post("/nodes/pve2/drain", {"migrate": True}).ok()
    job_lab.work(rounds)
    dump = back_up(job_lab)
    job_lab.finish()
    if ends_on == "pve2":
        job_lab.cluster.move_guest(vmid, "pve2")
    writes = job_lab.writes()

    restore(job_lab, dump)
    assert job_lab.jobs("running") == []
    resume(job_lab)
    assert (job_lab.lab.claimed("web")["placement"]["node"], job_lab.writes()) == (ends_on, writes)
    assert {name for name, used in job_lab.usage().items() if used.get("VCPU")} == {
        f"lab/{ends_on}"
    }


def test_an_expiry_that_had_begun_in_the_backup_is_decided_anew(job_lab):
    for name in ("kept", "expired"):
        job_lab.run_guest(name, max_age="1h")
    job_lab.sync()
    job_lab.sync(after=3700)
    job_lab.site.run("expiry")
    assert job_lab.state("kept") == job_lab.state("expired") == "destroying"

    restore(job_lab, back_up(job_lab))
    job_lab.api.post("/claims/kept/extend", {"keep": True}).ok()
    resume(job_lab)
    assert job_lab.guests() == {"kept"}


@pytest.fixture
def lost_extension(job_lab):
    """A restored reservation that has run out, with a guest that would go with it."""
    job_lab.api.put("/nodes/pve2/set-aside").ok()
    job_lab.api.put("/reservations/course", sized(40, start="now", duration="8h")).ok()
    job_lab.run_guest("student", 40, reservation="course", max_age="30d")
    job_lab.sync()
    dump = back_up(job_lab)
    job_lab.clock.advance(DAY)
    restore(job_lab, dump)
    do_everything(job_lab)


@pytest.mark.usefixtures("lost_extension")
def test_a_reservation_that_ran_out_can_be_extended_again(job_lab):
    assert "overstayed" not in job_lab.actions("student")
    assert job_lab.api.post("/reservations/course/extend", {"by": "1h"}).status == 400
    assert job_lab.api.post("/reservations/course/extend", {"by": "7d"}).ok()["state"] == "active"
    resume(job_lab)
    assert job_lab.guests() == {"student"}

    job_lab.clock.advance(7 * DAY)
    resume(job_lab)
    assert job_lab.guests() == set()
    refused = job_lab.api.post("/reservations/course/extend", {"by": "7d"})
    assert refused.code == "placement.reservation_cannot_change"


@pytest.mark.usefixtures("lost_extension")
def test_it_is_not_extended_into_room_that_is_promised_to_another(job_lab):
    start = format_time(job_lab.clock() + DAY)
    job_lab.api.put("/reservations/next", sized(40, start=start, duration="8h")).ok()
    refused = job_lab.api.post("/reservations/course/extend", {"by": "7d"})
    assert (refused.status, refused.error["latest_end"]) == (409, start)
    assert job_lab.api.get("/reservations/course").ok()["state"] == "ended"
