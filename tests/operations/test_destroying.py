import math

import pytest

from placement.leader import Term
from placement.simulator import Simulator
from tests.operations.support import sized
from tests.support.lab import with_nodes


@pytest.mark.both_databases
def test_the_room_is_free_only_once_the_guest_is_gone(job_lab):
    job_lab.cluster.guests[job_lab.run_guest("big", 64)].ignores_shutdown = True
    job_lab.sync()
    job_lab.cluster.task_seconds = math.inf
    for _ in range(2):  # The shutdown, then the destroy.
        answer = job_lab.api.delete("/claims/big?destroy=true")
        assert (answer.status, answer.json["status"]["state"]) == (202, "destroying")
        job_lab.work()
        job_lab.sync()
        assert job_lab.put("next").status == 409
        job_lab.cluster.finish_tasks()
    job_lab.work()
    assert job_lab.api.delete("/claims/big?destroy=true").status == 204
    assert (job_lab.guests(), job_lab.usage(), len(job_lab.writes())) == (
        set(),
        job_lab.at_start,
        2,
    )
    assert job_lab.actions("big")[-3:] == ["destroying", "destroyed", "released"]


def test_a_guest_under_ha_is_watched_until_it_has_stopped(job_lab):
    job_lab.cluster.add_ha_resource(job_lab.run_guest("db"))
    job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.finish()
    assert (job_lab.state("db"), job_lab.guests()) == (None, set())


def test_a_guest_that_moved_since_the_last_sync_is_found(make_job_lab):
    job_lab = make_job_lab(2)
    vmid = job_lab.run_guest("db", nodes="pve1")
    job_lab.sync()
    job_lab.cluster.move_guest(vmid, "pve2")
    job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.work()
    assert (job_lab.state("db"), job_lab.guests()) == (None, set())


def test_a_backup_is_waited_for(job_lab):
    vmid = job_lab.run_guest("db")
    job_lab.cluster.configure_guest(vmid, lock="backup")
    job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.work()
    assert "locked (backup)" in job_lab.jobs()[0]["message"]
    assert job_lab.writes() == []
    job_lab.cluster.configure_guest(vmid, lock=None)
    job_lab.work()
    assert job_lab.guests() == set()


def recycle(cluster, vmid):
    name = cluster.remove_guest(vmid).name
    cluster.add_guest(vmid, "pve1", name=name, memory_mb=65536)


def protect(cluster, vmid):
    cluster.configure_guest(vmid, protection=1)


def make_template(cluster, vmid):
    cluster.configure_guest(vmid, template=1)


def expire(job_lab):
    job_lab.clock.advance(3600)


def preempt(job_lab):
    job_lab.put("urgent", 64, priority=5, preempt=True)


def destroy(job_lab):
    assert job_lab.api.delete("/claims/web?destroy=true").status == 202


@pytest.mark.parametrize("threat", [expire, preempt, destroy])
@pytest.mark.parametrize(
    ("change", "cause"), [(recycle, "marker"), (protect, "protected"), (make_template, "template")]
)
def test_a_strangers_guest_survives_and_so_does_a_protected_one(job_lab, threat, change, cause):
    vmid = job_lab.run_guest("web", 64, max_age="1h", preemptible=True)
    job_lab.sync()
    change(job_lab.cluster, vmid)
    for _ in range(2):
        threat(job_lab)
        job_lab.work()
        assert cause in job_lab.status("web")["message"]
        job_lab.sync()
    assert job_lab.cluster.guests[vmid].running
    assert job_lab.writes() == []
    assert job_lab.state("web") == "bound"


def test_a_repeated_destroy_spares_whoever_has_the_vmid_now(job_lab):
    vmid = job_lab.run_guest("web")
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.sim.drop("DELETE", "*", after=True)
    job_lab.work(1)
    job_lab.cluster.add_guest(vmid, "pve1", name="web", running=False)
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.finish()
    assert vmid in job_lab.cluster.guests
    assert [method for method, _ in job_lab.writes()] == ["POST", "DELETE"]


def test_a_copy_that_has_the_marker_on_another_vmid_survives(job_lab):
    vmid = job_lab.run_guest("web")
    marker = job_lab.cluster.guests[vmid].config["description"]
    job_lab.cluster.add_guest(100, "pve1", name="copy", config={"description": marker})
    job_lab.sync()
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.work()
    assert job_lab.guests() == {"copy"}


def test_an_adopted_guest_is_never_destroyed(job_lab):
    job_lab.cluster.add_guest(100, "pve1", name="old")
    job_lab.sync()
    assert job_lab.put("old", adopt=100, max_age="1s").status == 400
    job_lab.put("old", adopt=100).ok()
    assert "adopted" in job_lab.api.delete("/claims/old?destroy=true").detail
    job_lab.api.put("/claims/old", sized(max_age="1s", preemptible=True)).ok()
    job_lab.work(after=5)
    assert job_lab.put("urgent", 64, priority=5, preempt=True).status == 409
    assert job_lab.guests() == {"old"}
    assert job_lab.writes() == []


@pytest.mark.parametrize(
    "change",
    [
        lambda job_lab, vmid: job_lab.lab.configure(allow_destroy=False),
        lambda job_lab, vmid: protect(job_lab.cluster, vmid),
        lambda job_lab, vmid: recycle(job_lab.cluster, vmid),
    ],
)
def test_consent_and_proof_are_checked_again_before_each_call(job_lab, change):
    vmid = job_lab.run_guest("web")
    job_lab.cluster.task_seconds = math.inf
    job_lab.api.delete("/claims/web?destroy=true").ok()
    job_lab.work()
    job_lab.cluster.finish_tasks()
    change(job_lab, vmid)
    job_lab.finish()
    assert job_lab.cluster.guests[vmid].running, "What was shut down is started again."
    assert "DELETE" not in dict(job_lab.writes())


def test_a_leader_that_is_deposed_during_its_last_look_sends_nothing(job_lab):
    job_lab.run_guest("web")
    job_lab.api.delete("/claims/web?destroy=true").ok()

    def depose_once_intent_is_recorded(_):
        with job_lab.site.ledger.database.read() as connection:
            if connection.exec_driver_sql("SELECT sent_at FROM jobs").scalar():
                Term.win(job_lab.site.ledger, by_force=True)

    hook = job_lab.sim.hook("GET", "*/config", depose_once_intent_is_recorded, times=None)
    job_lab.site.run("jobs")
    assert job_lab.writes() == []
    hook.remove()
    job_lab.site.restart()
    job_lab.finish()
    assert job_lab.guests() == set()


def test_a_claim_whose_guest_vanished_during_a_destroy_that_failed_lapses(job_lab):
    vmid = job_lab.run_guest("db")
    job_lab.sync()
    job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.cluster.remove_guest(vmid)
    job_lab.sync()
    job_lab.sync(after=301)
    job_lab.cluster.revoke("/", "Sys.Audit")
    job_lab.work()
    assert (job_lab.state("db"), job_lab.usage()) == ("lapsed", job_lab.at_start)
    assert "not destroyed" in job_lab.status("db")["message"]


def test_a_lapsed_claim_holds_no_room_after_a_destroy_that_failed(job_lab):
    vmid = job_lab.put("db").ok()["placement"]["vmid"]
    job_lab.sync(after=3601)
    job_lab.api.delete("/claims/db?destroy=true").ok()
    job_lab.cluster.add_guest(vmid, "pve1", name="stranger")
    job_lab.sync()
    job_lab.cluster.remove_guest(vmid)
    job_lab.sync()
    job_lab.sync(after=301)
    job_lab.cluster.revoke("/", "Sys.Audit")
    job_lab.work()
    assert (job_lab.state("db"), job_lab.usage()) == ("lapsed", job_lab.at_start)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_node_that_was_split_off_does_not_prove_a_guest_gone(make_job_lab):
    job_lab = make_job_lab(2)
    vmid = job_lab.run_guest("web", nodes="pve1")
    job_lab.sync()
    job_lab.cluster.move_guest(vmid, "pve2")
    alone = with_nodes(1, standalone=True, clock=job_lab.clock)
    alone.access = job_lab.cluster.access
    with Simulator(alone) as split:
        job_lab.lab.configure(urls=[split.url], verify_tls=False)
        job_lab.api.delete("/claims/web?destroy=true").ok()
        job_lab.work()
        assert (job_lab.state("web"), job_lab.lab.used("pve1")["MEMORY_MB"]) == ("destroying", 1024)
        assert "another cluster" in job_lab.jobs("running")[0]["message"]
    job_lab.lab.configure(urls=job_lab.sim.urls)
    job_lab.finish()
    assert (job_lab.state("web"), job_lab.guests()) == (None, set())
